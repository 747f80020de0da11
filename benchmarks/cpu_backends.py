"""The CPU backends side by side, each in a process of its own. Prints a JSON line for each.

    python -m benchmarks.cpu_backends live FOLDER     time for a stream's requests, alone and eight at once
    python -m benchmarks.cpu_backends files FOLDER    speed and word error rate on windows of up to 30 s

FOLDER holds English speech at 16 kHz, and a manifest.jsonl with a `path` and a `text` in each line. For `files`, the
backend `batched` is faster-whisper's own batched pipeline, on the same windows.
"""

import argparse
import json
import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.support import wer
from whisper_live.audio import to_samples, to_seconds
from whisper_live.engine.registry import import_loader
from whisper_live.engine.scheduler import Scheduler
from whisper_live.engine.settings import BackendSettings
from whisper_live.runtime.cores import usable_cores
from whisper_live.whisper.files import locate
from whisper_live.whisper.recognizer import Priority, Request

STREAMS = 8


def recordings(arguments):
    rows = map(json.loads, (arguments.folder / "manifest.jsonl").read_text().splitlines())
    rows = [row for row in rows if row["path"].startswith(arguments.prefix)][: arguments.count]
    return [(soundfile.read(arguments.folder / row["path"], dtype="float32")[0], row["text"]) for row in rows]


def quietest(audio, first, after):
    size = to_samples(0.2)
    return min(range(first, after - size, size // 4), key=lambda at: np.square(audio[at : at + size]).sum()) + size // 2


def windows(audio):
    cuts = [0]
    while len(audio) - cuts[-1] > to_samples(30):
        cuts.append(quietest(audio, cuts[-1] + to_samples(24), cuts[-1] + to_samples(30)))
    return list(pairwise([*cuts, len(audio)]))


def timed(scheduler, requests):
    """The seconds until all are answered, and their texts."""
    began = time.perf_counter()
    texts = [pending.result().text for pending in [scheduler.submit(request) for request in requests]]
    return time.perf_counter() - began, texts


def live(scheduler, speech):
    """A partial is 7 s with a draft that lacks 3 tokens. A final is 15 s, about half of it known, with a beam of 5."""
    partials, finals = [], []
    for audio, _ in speech:
        partial = Request(audio[: to_samples(7)], Priority.PARTIAL, ("en",))
        heard = scheduler.submit(partial).result()
        partials.append(replace(partial, draft=heard.tokens[:-3]))
        known = {"prefix": heard.text.rpartition(" ")[0], "prefix_samples": to_samples(6)}
        finals.append(Request(audio[: to_samples(15)], languages=("en",), beam_size=5, **known))
    figures = {}
    for name, requests in (("partial", partials), ("final", finals)):
        figures[f"{name}_ms"] = round(1000 * statistics.median(timed(scheduler, [one])[0] for one in requests))
        seconds, _ = timed(scheduler, [requests[stream % len(requests)] for stream in range(STREAMS)])
        figures[f"{name}s_per_s"] = round(STREAMS / seconds, 1)
    return figures


def files(scheduler, speech, beam_size):
    cut = [[audio[first:after] for first, after in windows(audio)] for audio, _ in speech]
    requests = [Request(piece, Priority.FILE, ("en",), beam_size=beam_size) for pieces in cut for piece in pieces]
    return scored(speech, *timed(scheduler, requests))


def batched(model_files, settings, speech, beam_size):
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    from whisper_live.backends.faster_whisper.convert import converted
    from whisper_live.whisper.checkpoint import Checkpoint

    compute_type = settings.compute_type or "int8"
    folder = converted(Checkpoint(model_files), compute_type, settings.cache_path)
    pipeline = BatchedInferencePipeline(
        WhisperModel(str(folder), "cpu", compute_type=compute_type, cpu_threads=settings.threads)
    )
    clips, offset = [], 0
    for audio, _ in speech:
        clips += [{"start": to_seconds(offset + a), "end": to_seconds(offset + b)} for a, b in windows(audio)]
        offset += len(audio)
    joined, began = np.concatenate([audio for audio, _ in speech]), time.perf_counter()
    segments, _ = pipeline.transcribe(joined, "en", beam_size=beam_size, clip_timestamps=clips)
    texts = [segment.text for segment in segments]
    return scored(speech, time.perf_counter() - began, texts)


def scored(speech, seconds, texts):
    audio_s = to_seconds(sum(len(audio) for audio, _ in speech))
    errors = wer(" ".join(text for _, text in speech), " ".join(texts))
    return {"audio_s": round(audio_s), "times_real_time": round(audio_s / seconds, 1), "wer_%": round(100 * errors, 2)}


def measure(backend, arguments):
    settings = BackendSettings(compute_type=arguments.compute_type, threads=arguments.threads)
    model_files, speech = locate(arguments.model, settings.cache_path), recordings(arguments)
    figures = {"backend": backend, "model": arguments.model, "threads": arguments.threads}
    if backend == "batched":
        figures |= batched(model_files, settings, speech, arguments.beam_size)
    else:
        began = time.perf_counter()
        scheduler = Scheduler(import_loader(backend)(model_files, settings))
        figures["load_s"] = round(time.perf_counter() - began, 1)
        figures |= (
            live(scheduler, speech) if arguments.work == "live" else files(scheduler, speech, arguments.beam_size)
        )
        scheduler.close()
    return figures | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", choices=["live", "files"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--prefix", default="", help="use the recordings whose path starts with this")
    parser.add_argument("--count", type=int, help="use only the first recordings")
    parser.add_argument("--backends", nargs="+", default=["onnxruntime", "openvino", "faster_whisper"])
    parser.add_argument("--model", default="base")
    parser.add_argument("--compute_type")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--beam_size", type=int, default=5, help="for files")
    arguments = parser.parse_args()
    for backend in arguments.backends:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(json.dumps(process.submit(measure, backend, arguments).result()), flush=True)
