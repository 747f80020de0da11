"""Errors on each set of recordings, transcribed as files, in each compute type. Prints a JSON line for each type.

`offline` is not this project: it is transformers' own long-form decoding, in float16. English is scored by words,
after Whisper's normalisation, and other languages by characters.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import corpus
from benchmarks.simulation import errors
from whisper_live import Model
from whisper_live.audio import SAMPLE_RATE
from whisper_live.whisper.cache import DEFAULT_CACHE_PATH
from whisper_live.whisper.files import locate


def ours(speech, compute_type, arguments):
    model = Model(arguments.model, backend="torch", device=arguments.device, compute_type=compute_type)
    with model, ThreadPoolExecutor(16) as threads:
        return list(threads.map(lambda one: model.transcribe(one.audio, language=one.language).text, speech))


def offline(speech, arguments):
    import torch
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    folder = locate(arguments.model, Path(DEFAULT_CACHE_PATH)).folder
    processor, dtype = WhisperProcessor.from_pretrained(folder), torch.half if arguments.device == "cuda" else None
    model = WhisperForConditionalGeneration.from_pretrained(folder, dtype=dtype).to(arguments.device)
    audio = [one.audio for one in speech]
    whole = {"truncation": False, "padding": "longest", "return_attention_mask": True}
    inputs = processor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt", **whole).to(arguments.device, model.dtype)
    tokens = model.generate(**inputs, language=[one.language for one in speech], return_timestamps=True)
    return processor.batch_decode(tokens, skip_special_tokens=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="speech with transcripts: see benchmarks/corpus.py")
    parser.add_argument("--model", default="turbo")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--types", nargs="+", default=["float16", "fp8", "offline"])
    arguments = parser.parse_args()
    speech = [one for one in corpus.recordings(arguments.folder) if one.text]
    for kind in arguments.types:
        texts = offline(speech, arguments) if kind == "offline" else ours(speech, kind, arguments)
        print(json.dumps({"type": kind} | errors(speech, texts)), flush=True)
