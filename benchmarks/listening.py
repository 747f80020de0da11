"""The benchmarks' way to stream on the native protocol. The client is that of `whisper-live bench`."""

import asyncio
import time

import numpy as np

from tests.harness import silence
from whisper_live.client import lag
from whisper_live.client.bench import FRAME_S, as_frames, play
from whisper_live.client.connection import Endpoint

CLOSE_WAIT_S = 600
"""How long the last words may take. A server can be minutes behind audio that was sent fast."""


async def stream(url, frames, on_message=None, **options):
    """Send int16 frames, and return the Playback. A list goes at the pace of speech, and an async source at its own."""
    handshake = {"language": "en", "audio_format": "int16"} | options
    playback = await play(Endpoint(url), handshake, frames, wait_s=CLOSE_WAIT_S, on_message=on_message)
    assert not playback.fault, playback.fault
    return playback


async def at_speed(audio, speed=None):
    """Yield the frames of `audio` at that multiple of real time, or as fast as they are taken."""
    began = time.monotonic()
    for count, frame in enumerate(as_frames(audio), 1):
        await asyncio.sleep(began + count * FRAME_S / speed - time.monotonic() if speed else 0)
        yield frame


async def hear(url, recording, **options):
    """Stream a recording in real time, with a pause after it."""
    return await stream(url, as_frames(np.concatenate([recording.audio, silence(3)])), **options)


def lags(speech, playbacks):
    return lag.summary([lag.score(each.views, one.words) for one, each in zip(speech, playbacks, strict=True)])


def turn_ends(found):
    """Return an `on_message` that adds to `found`, for each turn, where its speech ended and the time of the signal."""

    def on_message(message):
        if message.get("end_of_turn"):
            end_s = max(float(segment["end"]) for segment in message["segments"] if segment["completed"])
            found.append((end_s, time.monotonic()))

    return on_message
