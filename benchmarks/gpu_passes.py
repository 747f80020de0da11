"""Passes a second through the scheduler, from samples to tokens, on a checkpoint from gpu_shapes.py.

A pass is noise in a 10 s window (or a 30 s one), decoded greedily to 25 tokens. Prints a JSON line for each.
`ctranslate2` is the bare library, in batches of 16, with its spectrograms made beforehand.
"""

import argparse
import json
import queue
import statistics
import subprocess
import time
from dataclasses import replace

import numpy as np

from benchmarks.gpu_shapes import TOKENS
from whisper_live.audio import to_samples
from whisper_live.audio.mel import log_mel
from whisper_live.engine.registry import BACKENDS, import_loader
from whisper_live.engine.scheduler import Scheduler
from whisper_live.engine.settings import BackendSettings
from whisper_live.whisper.checkpoint import Checkpoint
from whisper_live.whisper.files import locate
from whisper_live.whisper.recognizer import Priority, Request
from whisper_live.whisper.windows import FRAMES_PER_S, PARTIAL_PADDING_S


def used_gb(device):
    """All that is in use on the first GPU, as the driver counts it."""
    if device != "cuda":
        return 0
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return round(int(subprocess.check_output(query)) * 2**20 / 1e9, 2)


def checked(pending):
    hypothesis = pending.result()
    assert len(hypothesis.tokens) == TOKENS, f"a pass gave {len(hypothesis.tokens)} tokens"
    return hypothesis


def alone_ms(scheduler, request, seconds):
    times, until = [], time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < until:
        began = time.perf_counter()
        checked(scheduler.submit(request))
        times.append(time.perf_counter() - began)
    return round(1000 * statistics.median(times), 1)


def passes_per_s(scheduler, requests, seconds):
    """Keep all of `requests` in flight for so long. The time runs until the last one is answered."""
    answered, began, submitted = queue.SimpleQueue(), time.perf_counter(), len(requests)
    for request in requests:
        scheduler.submit(request).add_done_callback(answered.put)
    done = 0
    while done < submitted:
        checked(answered.get())
        done += 1
        if time.perf_counter() < began + seconds:
            scheduler.submit(requests[done % len(requests)]).add_done_callback(answered.put)
            submitted += 1
    return round(done / (time.perf_counter() - began), 1)


def noise(count):
    return np.random.default_rng(0).normal(0, 0.1, (count, to_samples(10 - PARTIAL_PADDING_S))).astype(np.float32)


def measure_ctranslate2(window_s, arguments):
    import ctranslate2

    from whisper_live.backends.faster_whisper.convert import converted
    from whisper_live.backends.faster_whisper.cuda import load_cuda_libraries

    cache, on_gpu = BackendSettings().cache_path, arguments.device == "cuda"
    checkpoint, precision = Checkpoint(locate(arguments.folder, cache)), "float16" if on_gpu else "float32"
    if on_gpu:
        load_cuda_libraries()
    model = ctranslate2.models.Whisper(str(converted(checkpoint, precision, cache)), arguments.device)
    mels = np.stack([log_mel(samples, model.n_mels, window_s * FRAMES_PER_S) for samples in noise(16)])
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]

    def median_s(count):
        times = []
        for _ in range(6):
            began = time.perf_counter()
            results = model.generate(ctranslate2.StorageView.from_array(mels[:count]), [prompt] * count, beam_size=1)
            times.append(time.perf_counter() - began)
            assert all(len(result.sequences_ids[0]) == TOKENS for result in results)
        return statistics.median(times[1:])

    figures = {"backend": f"ctranslate2 {ctranslate2.__version__}", "window_s": window_s}
    return figures | {"alone_ms": round(1000 * median_s(1), 1), "passes_per_s": round(16 / median_s(16), 1)}


def measure(backend, window_s, arguments):
    if backend == "ctranslate2":
        return measure_ctranslate2(window_s, arguments)
    settings = BackendSettings(arguments.device, gpu_memory_gb=arguments.gpu_memory)
    files, began = locate(arguments.folder, settings.cache_path), time.perf_counter()
    scheduler = Scheduler(weights := import_loader(backend)(files, settings), full_window=window_s == 30)
    figures = {
        "backend": backend,
        "device": weights.capabilities.device,
        "model": f"{files.folder.name} (random weights)",
    }
    figures |= {
        "window_s": window_s,
        "budget_gb": arguments.gpu_memory,
        "load_s": round(time.perf_counter() - began, 1),
    }
    requests = [Request(samples, Priority.PARTIAL, ("en",)) for samples in noise(arguments.in_flight)]
    passes_per_s(scheduler, requests, arguments.seconds / 2)
    figures["alone_ms"] = alone_ms(scheduler, requests[0], arguments.seconds / 8)
    figures["passes_per_s"] = passes_per_s(scheduler, requests, arguments.seconds)
    if weights.capabilities.checks_drafts:
        draft = checked(scheduler.submit(requests[0])).tokens[:-3]
        drafted = [replace(request, draft=draft) for request in requests]
        figures["drafted_alone_ms"] = alone_ms(scheduler, drafted[0], arguments.seconds / 8)
        figures["drafted_passes_per_s"] = passes_per_s(scheduler, drafted, arguments.seconds / 2)
    figures["used_gb"] = used_gb(arguments.device)
    scheduler.close()
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--backends", nargs="+", choices=[*BACKENDS, "ctranslate2"], default=["torch", "ctranslate2"])
    parser.add_argument("--windows", nargs="+", type=int, choices=[10, 30], default=[10])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--gpu_memory", type=float)
    parser.add_argument("--in_flight", type=int, default=128)
    parser.add_argument("--seconds", type=float, default=4)
    arguments = parser.parse_args()
    for backend in arguments.backends:
        for window_s in arguments.windows:
            print(json.dumps(measure(backend, window_s, arguments)), flush=True)
