"""A quick share of what `python -m tests.fuzz` tries."""

import asyncio

from tests.audio.fuzzing import decode
from tests.fuzz import send_recording
from tests.server.faults import FaultyBackend
from tests.servers import metric, thread_server


def test_damaged_recordings_give_audio_or_an_audio_error():
    assert {decode(seed) for seed in range(200)} == {"audio", "error"}


async def test_a_server_answers_damaged_recordings_with_text_or_a_clear_error(monkeypatch):
    FaultyBackend(monkeypatch)
    with thread_server() as url:
        outcomes = await asyncio.gather(*(send_recording(seed, url) for seed in range(24)))
        assert metric(url, "errors_total", type="internal") == 0
    assert {200, 400, 1000} <= set(outcomes)
