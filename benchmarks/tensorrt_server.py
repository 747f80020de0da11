"""`run_server.py` on TensorRT, measured over its WebSocket. Run it from the source folder.

python -m benchmarks.tensorrt_server accuracy ENGINES CHECKPOINT   (recordings from WHISPER_LIVE_SPEECH)
python -m benchmarks.tensorrt_server clients ENGINES               (on a GPU that runs nothing else)
"""

import argparse
import asyncio
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

import websockets

from tests.servers import Talk, hello, metric, process_server, talk
from tests.support import recordings, sample, wer


def accuracy(arguments):
    """The same recordings, streamed all at once, to three servers side by side."""
    speeches = recordings("read")[: arguments.streams]
    engines = "-b", "tensorrt", "-trt", arguments.engines
    servers = {
        "torch": ("-b", "torch", "--model", arguments.checkpoint),
        "tensorrt": engines,
        "tensorrt --no_single_model": (*engines, "--no_single_model"),
    }

    async def stream(url):
        return await asyncio.gather(*(talk(url, speech.audio, speed=arguments.speed) for speech in speeches))

    def measure(name):
        with process_server(*servers[name], "--gpu_memory", "8") as server:
            talks = asyncio.run(stream(server.url))
            assert all(one.partials and one.close_code == 1000 for one in talks), server.log
        reference = " ".join(speech.text for speech in speeches)
        score = 100 * wer(reference, " ".join(one.text for one in talks))
        print(json.dumps({"server": name, "words": len(reference.split()), "wer": round(score, 2)}), flush=True)

    with ThreadPoolExecutor() as threads:
        list(threads.map(measure, servers))


def clients(arguments):
    """How long each further client waits for SERVER_READY, and what it adds to the GPU's memory."""

    async def connect(url):
        waits = []
        async with AsyncExitStack() as connections:
            for _ in range(arguments.streams):
                began = time.perf_counter()
                connection = await connections.enter_async_context(websockets.connect(url))
                await connection.send(hello())
                heard = await Talk().hear(connection, lambda talk: "SERVER_READY" in str(talk.messages))
                assert heard.close_code is None, heard
                waits.append(time.perf_counter() - began)
            return {"clients": len(waits), "slowest_ready_s": round(max(waits), 4), "connected_mb": used_mb() - empty}

    async def speak(url):
        talks = await asyncio.gather(*(talk(url, sample("yes").audio) for _ in range(arguments.streams)))
        assert all(one.close_code == 1000 for one in talks), talks

    empty, began = used_mb(), time.perf_counter()
    with process_server("-b", "tensorrt", "-trt", arguments.engines, "--gpu_memory", "12") as server:
        report = {"start_s": round(time.perf_counter() - began, 1), "idle_mb": used_mb() - empty}
        report |= asyncio.run(connect(server.url))
        print(json.dumps(report), flush=True)
        asyncio.run(speak(server.url))
        print(json.dumps({"after_speech_mb": used_mb() - empty, "models": metric(server.url, "models_loaded")}))


def used_mb():
    query = "nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"
    return round(int(subprocess.check_output(query)) * 2**20 / 1e6)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["accuracy", "clients"])
    parser.add_argument("engines")
    parser.add_argument("checkpoint", nargs="?")
    parser.add_argument("--streams", type=int, default=16)
    parser.add_argument("--speed", type=float, default=1, help="a multiple of real time")
    arguments = parser.parse_args()
    {"accuracy": accuracy, "clients": clients}[arguments.measure](arguments)
