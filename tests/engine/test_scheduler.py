import threading
import time
from contextlib import closing

import pytest

from tests.support import silence
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.scheduler import Scheduler
from whisper_live.errors import DeviceLostError, ModelError
from whisper_live.models.whisper.family import Whisper
from whisper_live.models.whisper.job import Output
from whisper_live.recognition.requests import Capabilities, Kind, Request


class Context:
    """Takes a batch at a time once `go` is set. A job is known by its length in seconds."""

    def __init__(self, errors, batch_size):
        self.go, self.served, self.errors, self.batch_size = threading.Event(), [], errors, batch_size

    def serve(self, feed):
        self.go.wait()
        for ticket in feed.take(self.batch_size):
            self.served.append(len(ticket.job.samples) // 16000)
            if error := self.errors.get(self.served[-1]):
                raise error
            feed.finish(ticket, Output((440,), 0.0, 0.0))

    def close(self):
        pass


def scheduled(vocabulary, errors=None, batch_size=1):
    context = Context(errors or {}, batch_size)
    return context, Scheduler(
        LoadedModel(Whisper, Capabilities("fake", "cpu", frozenset({"en"}), True), vocabulary, [context])
    )


def test_finals_go_first_but_nothing_starves(tiny_vocabulary):
    context, scheduler = scheduled(tiny_vocabulary)
    with closing(scheduler):
        order = [Kind.FILE, Kind.PARTIAL, Kind.FINAL, Kind.FINAL]
        futures = [scheduler.submit(Request(silence(n), kind)) for n, kind in enumerate(order, 1)]
        futures.append(scheduler.submit(Request(silence(5), Kind.FILE), since=time.monotonic() - 600))
        assert futures.pop(3).cancel()
        context.go.set()
        assert [future.result(30).text for future in futures] == [" The"] * 4
    assert context.served == [5, 3, 2, 1]


def test_one_overdue_window_of_a_file_goes_before_live_audio_not_all_of_them(tiny_vocabulary):
    context, scheduler = scheduled(tiny_vocabulary)
    with closing(scheduler):
        futures = [scheduler.submit(Request(silence(n), Kind.FILE), since=time.monotonic() - 600) for n in (1, 2)]
        futures.append(scheduler.submit(Request(silence(3), Kind.PARTIAL)))
        context.go.set()
        for future in futures:
            future.result(30)
    assert context.served == [1, 3, 2]


def test_a_context_that_raises_fails_only_the_jobs_that_it_still_holds(tiny_vocabulary):
    context, scheduler = scheduled(tiny_vocabulary, {2: RuntimeError("out of luck")}, batch_size=3)
    with closing(scheduler):
        finished, bad, beside_it, waiting = (scheduler.submit(Request(silence(n))) for n in (1, 2, 3, 4))
        context.go.set()
        for future in (bad, beside_it):
            with pytest.raises(ModelError, match="out of luck"):
                future.result(30)
        assert finished.result(30).text == waiting.result(30).text == " The"


def test_a_lost_device_fails_every_request_at_once(tiny_vocabulary):
    context, scheduler = scheduled(tiny_vocabulary, {1: DeviceLostError("gone")})
    with closing(scheduler):
        futures = [scheduler.submit(Request(silence(n))) for n in (1, 2)]
        context.go.set()
        assert all(isinstance(future.exception(30), DeviceLostError) for future in futures)
        assert isinstance(scheduler.submit(Request(silence(3))).exception(30), DeviceLostError)
