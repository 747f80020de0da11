"""What the decoder learns of a recording reaches the caller of an upload or a socket."""

import asyncio
import io
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import AsyncMock

import httpx2
import numpy as np
import pytest
import soundfile
import soxr

from tests.audio.recordings import piped, wav
from tests.servers import http_url, talk
from tests.support import sample
from whisper_live.audio.format import CONTAINER, AudioFormat
from whisper_live.protocols.base import Setup
from whisper_live.server.connection.audio_input import AudioInput
from whisper_live.session.options import SessionOptions


def upload(url, data, name="a", **options):
    fields = {key: str(value).lower() for key, value in options.items()} | {"language": "en"}
    route = f"{http_url(url)}/v1/audio/transcriptions"
    answer = httpx2.post(route, files={"file": (name, data)}, data=fields, timeout=120).raise_for_status().json()
    return answer["text"].lower(), answer.get("warnings", [])


def send(url, data, **options):
    heard = asyncio.run(talk(url, data, **options))
    return "".join(segment["text"] for segment in heard.finals).lower(), heard.statuses("WARNING")


by_each_route = pytest.mark.parametrize("route", [upload, send])


@by_each_route
def test_a_second_track_is_mentioned_and_can_be_chosen(server_url, route):
    data = piped([sample("thanks").audio, sample("yes").audio], "matroska", "flac", 16_000)
    text, [warning] = route(server_url, data)
    assert ("thank" in text, "audio_track" in warning) == (True, True)
    text, warnings = route(server_url, data, audio_track=2)
    assert ("yes" in text, "thank" in text, warnings) == (True, False, [])


@by_each_route
def test_the_same_sound_on_separate_channels_is_transcribed_once(server_url, route):
    speech = np.r_[sample("sentence").audio, sample("thanks").audio]
    text, [warning] = route(server_url, wav(np.c_[speech, speech]), separate_channels=True)
    assert text.count("thank") == 1
    assert "channel 2 repeats channel 1" in warning


def test_an_uploads_name_tells_the_encoding_of_a_telephone_recording(server_url):
    file = io.BytesIO()
    soundfile.write(file, soxr.resample(sample("thanks").audio, 16_000, 8000), 8000, "ULAW", format="RAW")
    assert "thank" in upload(server_url, file.getvalue(), "call.ulaw")[0]


async def test_live_webm_is_decoded_while_uploads_hold_every_shared_thread():
    loop, released, stream = asyncio.get_running_loop(), threading.Event(), AsyncMock()
    stream.options = SessionOptions()
    loop.set_default_executor(ThreadPoolExecutor(1))
    loop.run_in_executor(None, released.wait)
    try:
        with closing(AudioInput(Setup(SessionOptions(), AudioFormat(CONTAINER)), [stream], AsyncMock(), None)) as audio:
            await asyncio.wait_for(audio.push(piped([sample("thanks").audio], "webm", "libopus")), 30)
    finally:
        released.set()
    assert sum(len(call.args[0]) for call in stream.feed.await_args_list) > 8000
