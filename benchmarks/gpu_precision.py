"""Errors on each set of recordings, transcribed as files, in each compute type. Prints a JSON line for each type.

`offline` is not this project: it is transformers' own long-form decoding, in float16. English is scored by words,
after Whisper's normalisation, and other languages by characters.
"""

import argparse
import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jiwer
import numpy as np

from benchmarks.support import words
from whisper_live import Model
from whisper_live.audio import SAMPLE_RATE
from whisper_live.client import AudioFile
from whisper_live.whisper.cache import DEFAULT_CACHE_PATH
from whisper_live.whisper.files import locate


def read_rows(folder):
    """The rows of all manifests in the folder that have speech."""
    lines = [line for file in sorted(folder.glob("*.jsonl")) for line in file.read_text("utf-8-sig").splitlines()]
    rows = [row for row in map(json.loads, filter(str.strip, lines)) if row["text"]]
    return [row | {"path": folder / row["path"], "language": row["language"][:2]} for row in rows]


def ours(rows, compute_type, arguments):
    model = Model(arguments.model, backend="torch", device=arguments.device, compute_type=compute_type)
    with model, ThreadPoolExecutor(16) as threads:
        return list(threads.map(lambda row: model.transcribe(row["path"], language=row["language"]).text, rows))


def offline(rows, arguments):
    import torch
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    folder = locate(arguments.model, Path(DEFAULT_CACHE_PATH)).folder
    processor, dtype = WhisperProcessor.from_pretrained(folder), torch.half if arguments.device == "cuda" else None
    model = WhisperForConditionalGeneration.from_pretrained(folder, dtype=dtype).to(arguments.device)
    audio = [np.concatenate(list(AudioFile(row["path"]))) for row in rows]
    whole = {"truncation": False, "padding": "longest", "return_attention_mask": True}
    inputs = processor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt", **whole).to(arguments.device, model.dtype)
    tokens = model.generate(**inputs, language=[row["language"] for row in rows], return_timestamps=True)
    return processor.batch_decode(tokens, skip_special_tokens=True)


def error_rates(rows, texts):
    def units(text, language):
        return " ".join(words(text) if language == "en" else filter(str.isalnum, text.lower()))

    pairs = defaultdict(list)
    for row, text in zip(rows, texts, strict=True):
        pairs[row["set"]].append((units(row["text"], row["language"]), units(text, row["language"])))
    return {name: round(100 * jiwer.wer(*map(list, zip(*both, strict=True))), 2) for name, both in pairs.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with manifests whose lines have a path, set, language and text")
    parser.add_argument("--model", default="turbo")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--types", nargs="+", default=["float16", "fp8", "offline"])
    arguments = parser.parse_args()
    rows = read_rows(arguments.folder)
    for kind in arguments.types:
        texts = offline(rows, arguments) if kind == "offline" else ours(rows, kind, arguments)
        print(json.dumps({"type": kind} | error_rates(rows, texts)), flush=True)
