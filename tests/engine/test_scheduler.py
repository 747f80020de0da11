import threading
import time
from contextlib import closing

import pytest

from tests.support import silence
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.scheduler import Scheduler
from whisper_live.errors import DeviceLostError, ModelError
from whisper_live.whisper.job import Output
from whisper_live.whisper.recognizer import Capabilities, Priority, Request


class Context:
    """Takes one job at a time once it is let go. A job is known by its length in seconds."""

    def __init__(self, errors):
        self.go, self.served, self.errors = threading.Event(), [], errors

    def serve(self, feed):
        self.go.wait()
        for ticket in feed.take(1):
            self.served.append(len(ticket.job.samples) // 16000)
            if error := self.errors.get(self.served[-1]):
                raise error
            feed.finish(ticket, Output((440,), 0.0, 0.0))

    def close(self):
        pass


def scheduled(vocabulary, errors=None):
    context = Context(errors or {})
    return context, Scheduler(LoadedModel(Capabilities("fake", "cpu", frozenset({"en"}), True), vocabulary, [context]))


def test_finals_go_first_but_nothing_starves(tiny_vocabulary):
    context, scheduler = scheduled(tiny_vocabulary)
    with closing(scheduler):
        order = [Priority.FILE, Priority.PARTIAL, Priority.FINAL, Priority.FINAL]
        futures = [scheduler.submit(Request(silence(n), priority)) for n, priority in enumerate(order, 1)]
        futures.append(scheduler.submit(Request(silence(5), Priority.FILE), since=time.monotonic() - 600))
        assert futures.pop(3).cancel()
        context.go.set()
        assert [future.result(30).text for future in futures] == [" The"] * 4
    assert context.served == [5, 3, 2, 1]


def test_one_overdue_window_of_a_file_goes_before_live_audio_not_all_of_them(tiny_vocabulary):
    context, scheduler = scheduled(tiny_vocabulary)
    with closing(scheduler):
        futures = [scheduler.submit(Request(silence(n), Priority.FILE), since=time.monotonic() - 600) for n in (1, 2)]
        futures.append(scheduler.submit(Request(silence(3), Priority.PARTIAL)))
        context.go.set()
        for future in futures:
            future.result(30)
    assert context.served == [1, 3, 2]


def test_an_error_fails_its_request_alone_and_frees_the_lock(tiny_vocabulary):
    context, scheduler = scheduled(tiny_vocabulary, {1: RuntimeError("out of luck")})
    with closing(scheduler):
        bad, good = (scheduler.submit(Request(silence(n))) for n in (1, 2))
        context.go.set()
        with pytest.raises(ModelError, match="out of luck"):
            bad.result(30)
        assert good.result(30).text == " The"


def test_a_lost_device_fails_every_request_at_once(tiny_vocabulary):
    context, scheduler = scheduled(tiny_vocabulary, {1: DeviceLostError("gone")})
    with closing(scheduler):
        futures = [scheduler.submit(Request(silence(n))) for n in (1, 2)]
        context.go.set()
        assert all(isinstance(future.exception(30), DeviceLostError) for future in futures)
        assert isinstance(scheduler.submit(Request(silence(3))).exception(30), DeviceLostError)
