"""What a stream asks of the engine while the model is stalled."""

import asyncio
import time

import pytest

from tests.engine.test_engine import until
from tests.support import sample
from whisper_live.audio import to_samples
from whisper_live.server.service.service import Service
from whisper_live.server.settings import ServerSettings
from whisper_live.session.options import SessionOptions

SPEECH = sample("unbroken").audio
OPTIONS = SessionOptions(languages=("en",))


@pytest.fixture
async def service(backend):
    await (service := Service(ServerSettings(model="tiny", max_lag=600))).start()
    backend.running.clear()
    backend.ticket = None
    yield service
    backend.running.set()
    await service.close()


async def test_a_waiting_partial_takes_newer_audio_and_keeps_its_turn_and_a_closed_stream_frees_the_model(
    service, backend
):
    (monitor,) = service.engines.own.host.monitors.values()

    def waiting():
        return [ticket for tickets in monitor.unanswered.values() for ticket in tickets if not ticket.started_at]

    async with (
        service.admissions.admit() as place,
        place.open_stream(OPTIONS) as first,
        place.open_stream(OPTIONS) as second,
    ):
        await first.feed(SPEECH[: to_samples(1)])
        await until(lambda: backend.ticket)
        await second.feed(SPEECH[: to_samples(1)])
        await until(waiting)
        (older,), running = waiting(), backend.ticket
        await asyncio.gather(*(stream.feed(SPEECH[to_samples(1) : to_samples(2.2)]) for stream in (first, second)))
        await until(lambda: older.cancelled)
        (newer,) = waiting()
        assert len(newer.job.samples) > len(older.job.samples)
        assert time.monotonic() - newer.since > 1, "its speech has been unshown for longer than that"
        assert not running.cancelled
    await until(lambda: running.cancelled and newer.cancelled)


@pytest.mark.parametrize(("asked", "languages"), [({}, ("de",)), ({"detect_language": True}, ())])
async def test_the_servers_language_gives_way_to_a_request_for_detection(backend, asked, languages):
    backend.languages = frozenset({"en", "de"})
    await (service := Service(ServerSettings(model="tiny", max_lag=600, language=("de",)))).start()
    async with service.admissions.admit() as place, place.open_stream(SessionOptions(**asked)) as stream:
        assert stream.options.languages == languages
    await service.close()
