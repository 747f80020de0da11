"""The CPU time that the engine's own Python takes for each job, with a stand-in for the model.

    python -m benchmarks.engine_overhead --streams 1100

Another process plays the front end, over a socket and shared audio. The engine's time is taken from the model's thread,
since both need the interpreter lock.
"""

import argparse
import asyncio
import gc
import math
import multiprocessing
import os
import socket
import time
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import uvloop

from whisper_live.engine import messages
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.core import EngineCore
from whisper_live.engine.settings import EngineSettings
from whisper_live.models.whisper.checkpoint import Checkpoint
from whisper_live.models.whisper.family import Whisper
from whisper_live.models.whisper.job import Job, Output
from whisper_live.recognition.requests import Capabilities, Priority
from whisper_live.runtime.link import SocketLink, batch_interval_s
from whisper_live.runtime.shared_memory import SharedAudio

STEP_S = 0.02
"""How long the stand-in takes for a batch, without the interpreter lock."""
INTERVAL_S = 0.25
"""From a stream's result to its next job."""


class StandIn:
    """Takes tickets one by one, as the step loop does, and gives each the same output."""

    finished = 0

    def load(self, files, settings):
        capabilities = Capabilities("stand-in", "cpu", frozenset({"en"}), translates=False)
        return LoadedModel(Whisper, capabilities, Checkpoint(files).vocabulary, [self])

    def serve(self, feed):
        output = Output(tuple(range(1000, 1008)), -0.2, 0.01)
        while feed.peek():
            tickets = []
            while ticket := feed.peek():
                tickets += feed.take(1, lambda waiting, wanted=ticket: waiting is wanted)
            feed.count_batch(len(tickets))
            time.sleep(STEP_S)
            for ticket in tickets:
                feed.finish(ticket, output)
            self.finished += len(tickets)

    def close(self):
        pass


async def front_end(connection, memory, streams):
    link, loop = SocketLink(messages.FromEngine, audio := SharedAudio(memory)), asyncio.get_running_loop()
    await link.connect(connection)
    await link.ask(messages.Describe(), messages.Catalog)
    link.batch_interval_s = batch_interval_s(streams)
    tokens, running = tuple(range(1000, 1030)), {}
    job = Job(np.zeros(0), 600, tokens[:10], (50259,), (50359, 50363), 30, prefix=tokens, draft=tokens[:6])
    job = replace(job, samples=audio.store(np.zeros(80000, np.float32)))

    def submit(reservation):
        running[id := next(link.ids)] = reservation
        link.send(messages.Submit(id, reservation, job, Priority.PARTIAL, time.monotonic()))

    def receive(message):
        if isinstance(message, messages.Done):
            loop.call_later(INTERVAL_S, submit, running.pop(message.id))

    link.on_message = receive
    opened = await asyncio.gather(*(link.ask(messages.Open(None, 1), messages.Opened) for _ in range(streams)))
    for index, each in enumerate(opened):
        loop.call_later(INTERVAL_S * index / streams, submit, each.id)
    while not link.closed:
        await asyncio.sleep(0.1)


async def measure(connection, memory, seconds):
    engine, model = EngineCore(EngineSettings(model="tiny", device="cpu", max_lag=math.inf)), StandIn()
    engine.attach(link := SocketLink(messages.ToEngine, SharedAudio(memory)))
    await link.connect(connection)
    with patch("whisper_live.engine.host.import_loader", lambda backend: model.load):
        await engine.start()
    gc.freeze()  # As in the engine's process.
    gc.set_threshold(20_000)
    await asyncio.sleep(2)
    before = np.array([time.process_time(), time.thread_time(), model.finished])
    await asyncio.sleep(seconds)
    all_s, loop_s, jobs = np.array([time.process_time(), time.thread_time(), model.finished]) - before
    print(
        f"{jobs / seconds:.0f} jobs a second, {all_s / jobs * 1e6:.1f} µs each "
        f"({loop_s / jobs * 1e6:.1f} on the event loop): {all_s / seconds:.1%} of a core"
    )
    link.close()
    await engine.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--streams", type=int, default=1100)
    parser.add_argument("--seconds", type=float, default=8)
    arguments = parser.parse_args()
    (ours, theirs), memory = socket.socketpair(), SharedAudio.create()
    multiprocessing.get_context("fork").Process(
        target=lambda: uvloop.run(front_end(theirs, os.dup(memory), arguments.streams)), daemon=True
    ).start()
    uvloop.run(measure(ours, memory, arguments.seconds))


if __name__ == "__main__":
    main()
