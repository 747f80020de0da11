"""A backend whose model a test can stall or break. It hears one word in any audio."""

import threading
from dataclasses import replace

from whisper_live.engine.context import LoadedModel
from whisper_live.errors import DeviceLostError
from whisper_live.models.whisper.checkpoint import Checkpoint
from whisper_live.models.whisper.family import Whisper
from whisper_live.models.whisper.job import Output
from whisper_live.recognition.requests import Capabilities


class FaultyBackend:
    """A session with the prompt `fail` makes the model raise, and one with `lose` takes the device with it."""

    languages = frozenset({"en"})

    def __init__(self, monkeypatch):
        self.running = threading.Event()
        self.running.set()
        self.loads, self.jobs, self.ticket = [], [], None
        monkeypatch.setattr("whisper_live.engine.host.import_loader", lambda name: self.load)

    def load(self, files, settings):
        self.loads.append(files.name)
        self.vocabulary = Checkpoint(files).vocabulary
        return LoadedModel(
            Whisper, Capabilities("faulty", "cpu", self.languages, translates=False), self.vocabulary, [self]
        )

    def serve(self, feed):
        for ticket in feed.take(1):
            self.ticket, job = ticket, ticket.job
            self.running.wait()
            self.jobs.append(replace(job, samples=job.samples.copy()))
            if (prompt := self.vocabulary.decode(job.head).split()[:1]) in (["fail"], ["lose"]):
                raise RuntimeError("injected") if prompt == ["fail"] else DeviceLostError("the GPU fell off the bus")
            times = ((len(job.samples) - 4000, len(job.samples)), (1.0,)) if job.align else ()
            feed.finish(ticket, Output(self.vocabulary.encode(" word"), 0.0, 0.0, job.languages[0], 1.0, *times))

    def close(self):
        pass
