"""What a backend does in a second, on the mix of passes that live sessions really ask for. Prints a JSON line each.

Sessions first hear real speech on a simulated clock, and their jobs are recorded: partials and finals, with their
windows, prompts, drafts and word times. Those jobs are then run in random order, many at once, with no server around.
"""

import argparse
import json
import queue
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from types import SimpleNamespace

import numpy as np

from benchmarks import corpus
from benchmarks.simulation import Costs, simulate
from whisper_live.audio import to_samples
from whisper_live.audio.vad import Vad, VadStream
from whisper_live.engine.registry import import_loader
from whisper_live.engine.scheduler import Scheduler
from whisper_live.engine.settings import BackendSettings
from whisper_live.session.options import SessionOptions
from whisper_live.whisper.files import locate
from whisper_live.whisper.windows import FRAMES_PER_S


def live_jobs(scheduler, clips):
    """The jobs of one session for each clip."""
    jobs, vad = [], Vad()

    def run(job):
        jobs.append(job)
        return scheduler.run(job).result()

    def hear(audio):
        (probabilities,) = vad.score([(VadStream(), audio)])
        model = SimpleNamespace(run=run, capabilities=scheduler.capabilities, vocabulary=scheduler.vocabulary)
        simulate(model, audio, probabilities, SessionOptions(languages=("en",)), Costs(speedup=20))

    with ThreadPoolExecutor(len(clips)) as threads:
        list(threads.map(hear, clips))
    random.Random(0).shuffle(jobs)
    return jobs


def run_for(scheduler, jobs, in_flight, seconds):
    """Keep so many jobs in flight. Return the jobs that were run, and the time until the last was answered."""
    answered, started, began = queue.SimpleQueue(), [], time.perf_counter()
    for job in cycle(jobs):
        if len(started) >= in_flight:
            answered.get().result()
            if time.perf_counter() > began + seconds:
                break
        started.append(job)
        scheduler.run(job).add_done_callback(answered.put)
    for _ in range(in_flight - 1):
        answered.get().result()
    return started, time.perf_counter() - began


def measure(scheduler, jobs, in_flight, seconds):
    alone_s = [run_for(scheduler, [job], 1, 0)[1] for job in jobs[:50]]
    started, took_s = run_for(scheduler, jobs, in_flight, seconds)
    return {
        "alone_ms": round(1000 * statistics.median(alone_s), 1),
        "passes_per_s": round(len(started) / took_s),
        "window_s_per_s": round(sum(job.window_frames for job in started) / FRAMES_PER_S / took_s),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    corpus.add_arguments(parser)
    parser.add_argument("--backends", nargs="+", default=["torch"], help="each as BACKEND[,COMPUTE_TYPE[,MODEL]]")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--speech_s", type=float, default=20, help="of each recording")
    parser.add_argument("--in_flight", type=int, default=128)
    parser.add_argument("--seconds", type=float, default=4)
    arguments, jobs = parser.parse_args(), None
    speech = corpus.recordings(arguments.folder, arguments.prefix)
    for choice in arguments.backends:
        backend, compute_type, model = [*choice.split(","), "", ""][:3]
        settings = BackendSettings(arguments.device, compute_type or None)
        scheduler = Scheduler(import_loader(backend)(locate(model or arguments.model, settings.cache_path), settings))
        if jobs is None:
            jobs = live_jobs(scheduler, [one.audio[: to_samples(arguments.speech_s)] for one in speech])
            windows_s = np.percentile([job.window_frames / FRAMES_PER_S for job in jobs], [5, 50, 95]).tolist()
            print(json.dumps({"jobs": len(jobs), "window_s_p5_p50_p95": windows_s}))
        figures = measure(scheduler, jobs, arguments.in_flight, arguments.seconds)
        print(json.dumps({"backend": backend, "device": scheduler.capabilities.device} | figures), flush=True)
        scheduler.close()
