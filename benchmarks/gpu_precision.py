"""Errors on each set of recordings, transcribed as files, in each compute type. Prints a JSON line for each type.

`offline` is not this project: it is transformers' own long-form decoding, with a beam of 5. English is scored by
words, after Whisper's normalisation, and other languages by characters.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import corpus
from benchmarks.simulation import errors, offline_texts
from whisper_live import Model


def ours(speech, compute_type, arguments):
    model = Model(arguments.model, backend="torch", device=arguments.device, compute_type=compute_type)
    with model, ThreadPoolExecutor(16) as threads:
        return list(threads.map(lambda one: model.transcribe(one.audio, language=one.language).text, speech))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="speech with transcripts: see benchmarks/corpus.py")
    parser.add_argument("--model", default="turbo")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--types", nargs="+", default=["float16", "fp8", "offline"])
    arguments = parser.parse_args()
    speech = corpus.recordings(arguments.folder)
    for kind in arguments.types:
        texts = offline_texts(speech, arguments) if kind == "offline" else ours(speech, kind, arguments)
        print(json.dumps({"type": kind} | errors(speech, texts)), flush=True)
