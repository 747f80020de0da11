"""What the socket between a front end and its engine adds to a request. Prints one JSON line.

    python -m benchmarks.boundary

The same requests go to an engine in this process and to one in a process of its own, in turns. The model is replaced by
one that answers at once, so the times are those of the path alone, and their difference is that of the boundary.
"""

import argparse
import asyncio
import json
import os
import socket
import time
from functools import partial
from importlib import import_module

import numpy as np
import uvloop

from whisper_live.audio import to_samples
from whisper_live.engine import host
from whisper_live.engine.client import EngineClient, Vocabularies
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.core import Engine
from whisper_live.engine.messages import FromEngine
from whisper_live.engine.metrics import PassMetrics
from whisper_live.engine.process import run_engine
from whisper_live.engine.settings import EngineSettings
from whisper_live.runtime.link import Failed, LocalLink, SocketLink
from whisper_live.runtime.process import spawn
from whisper_live.runtime.shared_memory import SharedAudio
from whisper_live.whisper.checkpoint import Checkpoint
from whisper_live.whisper.job import Output
from whisper_live.whisper.recognizer import Capabilities, Priority, Request

TEXT = " It was a bright cold morning, and the first train had not yet left the little station by the river."
SETTINGS = EngineSettings(model="tiny", device="cpu")


class InstantModel:
    def __init__(self, files, settings):
        vocabulary = Checkpoint(files).vocabulary
        self.loaded = LoadedModel(Capabilities("instant", "cpu", frozenset({"en"}), False), vocabulary, [self])
        tokens = vocabulary.encode(TEXT)
        self._output = Output(tokens, -0.1, 0.0, token_probabilities=(0.9,) * len(tokens))

    def serve(self, feed):
        for ticket in feed.take(1):
            feed.finish(ticket, self._output)

    def close(self):
        pass


def use_instant_model():
    host.import_loader = lambda name: lambda files, settings: InstantModel(files, settings).loaded


async def local_client():
    engine = Engine(SETTINGS)
    await engine.start()
    return EngineClient(LocalLink.to(engine.attach), Vocabularies(), False, PassMetrics())


async def remote_client():
    setup = import_module("benchmarks.boundary").use_instant_model  # The child cannot import `__main__`.
    child = _, _, handoff = await spawn("engine", partial(run_engine, SETTINGS), Failed, setup)
    (near, far), memory = socket.socketpair(), SharedAudio.create()
    handoff.give(far.fileno(), memory)
    link = SocketLink(FromEngine, audio := SharedAudio(memory))
    await link.connect(near)
    return EngineClient(link, Vocabularies(), False, PassMetrics(), audio), child


async def measure(arguments):
    use_instant_model()
    remote, _child = await remote_client()
    await remote.describe()
    reservations = {"in_process": await (await local_client()).open(None, 1), "socket": await remote.open(None, 1)}
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, to_samples(arguments.seconds)).astype(np.float32)
    times_ms = {name: [] for name in reservations}
    for _ in range(arguments.requests):
        for name, reservation in reservations.items():
            await asyncio.sleep(0.005)  # Both ends fall asleep, as they do between a lone stream's requests.
            result, began_s = asyncio.get_running_loop().create_future(), time.perf_counter()
            reservation.submit(Request(noise, Priority.PARTIAL, ("en",)), time.monotonic(), result.set_result)
            assert (await result).text == TEXT, result
            times_ms[name].append(1000 * (time.perf_counter() - began_s))
    figures = {f"{name}_ms_p50_p95": np.percentile(ms, [50, 95]).round(2).tolist() for name, ms in times_ms.items()}
    added_ms = np.median(times_ms["socket"]) - np.median(times_ms["in_process"])
    return {
        "audio_s": arguments.seconds,
        "load_average": round(os.getloadavg()[0], 1),
        **figures,
        "added_ms": round(added_ms, 2),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=300)
    parser.add_argument("--seconds", type=float, default=10, help="of audio in each request")
    print(json.dumps(uvloop.run(measure(parser.parse_args()))))
