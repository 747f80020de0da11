"""The errors and the speed on files, for each set of recordings: ours, and the offline yardsticks'.

    python -m benchmarks.accuracy FOLDER --model base --runs default faster_whisper
    python -m benchmarks.accuracy FOLDER --model turbo --device cuda --runs float16 fp8 transformers

Each run prints a JSON line. It is one of YARDSTICKS, each for one family, or this project in a compute type or by
`default`. Errors are counted as by `whisper-live evaluate`, but by character outside English. After the first run,
`p_values` says for each set how often chance would give as large a difference from that run.
"""

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np

from benchmarks import corpus
from benchmarks.support import diffs_of, errors
from whisper_live import Model
from whisper_live.audio import SAMPLE_RATE, to_seconds
from whisper_live.engine.settings import BackendSettings
from whisper_live.evaluation import p_value
from whisper_live.models.files import locate
from whisper_live.models.parakeet.family import Parakeet

FILES_AT_ONCE = 16


@contextmanager
def ours(arguments, compute_type):
    """Like the yardsticks, it loads a model and yields a function from recordings to their texts."""
    settings = {"backend": arguments.backend, "device": arguments.device}
    settings |= {} if compute_type == "default" else {"compute_type": compute_type}
    with Model(arguments.model, **settings) as model, ThreadPoolExecutor(FILES_AT_ONCE) as threads:
        yield partial(threads.map, lambda one: model.transcribe(one.audio, language=one.language).text)


@contextmanager
def faster_whisper(arguments, batched=False):
    """In int8 on the CPU, with a beam of 5."""
    from faster_whisper import BatchedInferencePipeline

    whisper = corpus.offline_model(arguments.model)
    transcribe = (BatchedInferencePipeline(whisper) if batched else whisper).transcribe
    yield partial(map, lambda one: "".join(part.text for part in transcribe(one.audio, language=one.language)[0]))


@contextmanager
def transformers(arguments):
    """Its own decoding of each whole recording, with a beam of 5."""
    import torch
    from tokenizers import Tokenizer
    from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

    folder = locate(arguments.model, BackendSettings().cache_path).folder
    dtype = torch.half if arguments.device == "cuda" else None
    model = WhisperForConditionalGeneration.from_pretrained(folder, dtype=dtype).to(arguments.device)
    features = WhisperFeatureExtractor(model.config.num_mel_bins)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    end_of_text = tokenizer.token_to_id("<|endoftext|>")

    def transcribe(speech):
        audio = [one.audio for one in speech]
        padding = "longest" if max(map(len, audio)) > features.n_samples else "max_length"
        whole = {"truncation": False, "padding": padding, "return_attention_mask": True}
        inputs = features(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt", **whole).to(model.device, model.dtype)
        rows = model.generate(**inputs, language=[one.language for one in speech], return_timestamps=True, num_beams=5)
        return [tokenizer.decode([token for token in row if token < end_of_text]) for row in rows.tolist()]

    yield transcribe


@contextmanager
def transformers_parakeet(arguments):
    """Its own greedy decoding of each whole recording."""
    from transformers import ParakeetFeatureExtractor, ParakeetForTDT

    folder = locate(arguments.model, BackendSettings().cache_path).folder
    model = ParakeetForTDT.from_pretrained(folder).to(arguments.device)
    features = ParakeetFeatureExtractor(model.config.encoder_config.num_mel_bins)
    vocabulary = Parakeet.read_vocabulary(folder / "tokenizer.json")

    def transcribe(speech):
        inputs = features([one.audio for one in speech], sampling_rate=SAMPLE_RATE, return_tensors="pt")
        return map(vocabulary.decode, model.generate(**inputs.to(model.device)).sequences.tolist())

    yield transcribe


YARDSTICKS = {
    "faster_whisper": faster_whisper,
    "faster_whisper_batched": partial(faster_whisper, batched=True),
    "transformers": transformers,
    "transformers_parakeet": transformers_parakeet,
}


def p_values(speech, first, second):
    sets = {one.set: [at for at, other in enumerate(speech) if other.set == one.set] for one in speech}
    return {
        name or "errors": round(p_value([first[at] for at in members], [second[at] for at in members]), 3)
        for name, members in sets.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    corpus.add_arguments(parser)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--backend", help="for this project's runs")
    parser.add_argument("--runs", nargs="+", default=["default"], help=f"compute types, or {', '.join(YARDSTICKS)}")
    parser.add_argument("--joined", action="store_true", help="join the recordings into one long English file")
    arguments = parser.parse_args()
    speech, first = corpus.recordings(arguments.folder, arguments.prefix), None
    if arguments.joined:
        speech = [
            corpus.Recording("", np.concatenate([one.audio for one in speech]), " ".join(one.text for one in speech))
        ]
    audio_s = sum(to_seconds(len(one.audio)) for one in speech)
    for run in arguments.runs:
        with YARDSTICKS.get(run, partial(ours, compute_type=run))(arguments) as transcribe:
            began = time.perf_counter()
            texts = list(transcribe(speech))
            took_s = time.perf_counter() - began
        figures = {"run": run, **errors(speech, texts), "times_real_time": round(audio_s / took_s, 1)}
        diffs = diffs_of(speech, texts)
        print(json.dumps(figures | ({"p_values": p_values(speech, first, diffs)} if first else {})), flush=True)
        first = first or diffs


if __name__ == "__main__":
    main()
