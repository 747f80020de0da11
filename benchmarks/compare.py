"""This server and WhisperLive side by side: lag and word error rate against the number of live streams.

    python -m benchmarks.compare FOLDER --peer_python VENV/bin/python --plot compare.png

VENV has whisper-live==0.10.0. Each server is started anew for each count. Prints a JSON line for each run.
"""

import argparse
import asyncio
import json
import os
import shlex
import socket
import subprocess
import threading
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

import psutil

from benchmarks import corpus
from benchmarks.listening import hear_all, score
from tests.harness import free_port, process_server, until
from whisper_live.audio import to_seconds
from whisper_live.runtime.cores import usable_cores
from whisper_live.server.settings import ServerSettings

OURS = "whisper_live"
PEERS = {"WhisperLive 0.10.0": False, "WhisperLive 0.10.0, batching": True}
PEER_PROGRAM = """
import sys
from whisper_live.server import TranscriptionServer
TranscriptionServer().run(
    "127.0.0.1", int(sys.argv[1]), "faster_whisper", sys.argv[2], single_model=True,
    batch_enabled=sys.argv[3] == "True",
    max_clients=1000, max_connection_time=36000, batch_max_queue_wait_s=3600,
)
"""


@contextmanager
def our_server(model, flags=""):
    with process_server("--model", model, "--max_lag", str(ServerSettings().max_lag), *shlex.split(flags)) as server:
        yield server.url, server.process.pid


@contextmanager
def peer_server(python, folder, batching):
    """WhisperLive on a CTranslate2 folder, with every core, and with nobody turned away."""
    port = free_port()
    quiet = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
    command = [python, "-I", "-c", PEER_PROGRAM, str(port), folder, str(batching)]
    environment = os.environ | quiet | {"OMP_NUM_THREADS": str(usable_cores())}
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def listening():
        assert process.poll() is None, f"WhisperLive did not start in {python}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        until(listening, timeout_s=120)
        yield f"ws://127.0.0.1:{port}", process.pid
    finally:
        process.kill()
        process.wait()


def measure(url, pid, speech, streams, **options):
    parent, finished, peak = psutil.Process(pid), threading.Event(), 0
    processes = [parent, *parent.children(recursive=True)]

    def cpu_s():
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    def watch():
        nonlocal peak
        while not finished.wait(0.5):
            peak = max(peak, sum(process.memory_info().rss for process in processes))

    threading.Thread(target=watch, daemon=True).start()
    cpu_before_s = cpu_s()
    hearings = asyncio.run(hear_all(url, speech, streams, **options))
    finished.set()
    cpu = (cpu_s() - cpu_before_s) / sum(to_seconds(len(one.audio)) for one in speech)
    return {"streams": streams, **score(hearings), "cpu_per_audio": round(cpu, 3), "peak_mb": round(peak / 2**20)}


def plot(results, file):
    import matplotlib.pyplot as plt

    panels = {
        "shown_p50_s": "Until a word is shown, median (s)",
        "shown_p95_s": "Until a word is shown, p95 (s)",
        "wer": "Word error rate (%)",
    }
    figure, axes = plt.subplots(1, len(panels), figsize=(11, 3.6), layout="constrained")
    counts = sorted({result["streams"] for result in results})
    for axis, (key, title) in zip(axes, panels.items(), strict=True):
        for server in dict.fromkeys(result["server"] for result in results):
            points = [(run["streams"], run[key]) for run in results if run["server"] == server and key in run]
            axis.plot(*zip(*points, strict=True), marker="o", label=server, linewidth=3 if server == OURS else 1.5)
        axis.set_xscale("log", base=2)
        axis.set_xticks(counts, map(str, counts))
        axis.set(title=title, xlabel="live streams", ylim=(0, None))
        axis.spines[["top", "right"]].set_visible(False)
        axis.grid(axis="y", alpha=0.3)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(file, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    corpus.add_arguments(parser)
    parser.add_argument("--streams", type=int, nargs="+", default=[1, 4, 8, 16])
    parser.add_argument("--count", type=int, help="recordings in each run (default: one a stream, and at least two)")
    parser.add_argument("--peer_python", help="without it, only this server runs")
    parser.add_argument("--flags", default="", help="for this server, as in --flags='--latency low'")
    parser.add_argument("--options", type=json.loads, default={}, help="further handshake keys, as JSON")
    parser.add_argument("--plot", type=Path, metavar="PNG")
    arguments = parser.parse_args()

    speech = corpus.with_word_times(corpus.recordings(arguments.folder, arguments.prefix), arguments.model)
    results = []
    for streams in arguments.streams:
        chosen = list(islice(cycle(speech), arguments.count or max(2, streams)))
        servers = {OURS: our_server(arguments.model, arguments.flags)}
        if arguments.peer_python:
            folder = corpus.ctranslate2_folder(arguments.model)
            servers |= {name: peer_server(arguments.peer_python, folder, mode) for name, mode in PEERS.items()}
        for name, server in servers.items():
            with server as (url, pid):
                figures = measure(url, pid, chosen, streams, model=arguments.model, **arguments.options)
            results.append({"server": name, **figures})
            print(json.dumps(results[-1]), flush=True)
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
