"""The time that each CPU backend takes for a live stream's requests, alone and eight at once.

    python -m benchmarks.cpu_backends FOLDER --prefix read --count 8

Each backend runs in a process of its own, and gives a JSON line.
"""

import argparse
import json
import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from benchmarks import corpus
from whisper_live.audio import to_samples
from whisper_live.engine.registry import import_loader
from whisper_live.engine.scheduler import Scheduler
from whisper_live.engine.settings import BackendSettings
from whisper_live.models.files import locate
from whisper_live.recognition.requests import Kind, Request
from whisper_live.runtime.cores import usable_cores

STREAMS = 8


def timed(scheduler, requests):
    """The seconds until all are answered."""
    began = time.perf_counter()
    for pending in [scheduler.submit(request) for request in requests]:
        pending.result()
    return time.perf_counter() - began


def live(scheduler, speech):
    """A partial is 7 s with a draft that lacks 3 tokens. A final is 15 s, about half of it known, with a beam of 5."""
    partials, finals = [], []
    for audio in speech:
        partial = Request(audio[: to_samples(7)], Kind.PARTIAL, ("en",))
        heard = scheduler.submit(partial).result()
        partials.append(replace(partial, draft=heard.text.rsplit(" ", 2)[0]))
        known = {"prefix": heard.text.rpartition(" ")[0], "prefix_samples": to_samples(6)}
        finals.append(Request(audio[: to_samples(15)], languages=("en",), beam_size=5, **known))
    figures = {}
    for name, requests in (("partial", partials), ("final", finals)):
        figures[f"{name}_ms"] = round(1000 * statistics.median(timed(scheduler, [one]) for one in requests))
        seconds = timed(scheduler, [requests[stream % len(requests)] for stream in range(STREAMS)])
        figures[f"{name}s_per_s"] = round(STREAMS / seconds, 1)
    return figures


def measure(backend, arguments):
    settings = BackendSettings(compute_type=arguments.compute_type, threads=arguments.threads)
    speech = corpus.recordings(arguments.folder, arguments.prefix)[: arguments.count]
    files, began = locate(arguments.model, settings.cache_path), time.perf_counter()
    scheduler = Scheduler(import_loader(backend)(files, settings))
    figures = {"backend": backend, "model": arguments.model, "threads": arguments.threads}
    figures["load_s"] = round(time.perf_counter() - began, 1)
    figures |= live(scheduler, [recording.audio for recording in speech])
    scheduler.close()
    return figures | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    corpus.add_arguments(parser)
    parser.add_argument("--count", type=int, help="use only the first recordings")
    parser.add_argument("--backends", nargs="+", default=["onnxruntime", "openvino", "faster_whisper"])
    parser.add_argument("--compute_type")
    parser.add_argument("--threads", type=int, default=usable_cores())
    arguments = parser.parse_args()
    for backend in arguments.backends:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(json.dumps(process.submit(measure, backend, arguments).result()), flush=True)
