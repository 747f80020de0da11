"""A voice agent with its own voice detector: it sends Deepgram's `Finalize` in each pause, and waits for the text."""

import asyncio
import json
import time
from itertools import pairwise

import numpy as np
from websockets.asyncio.client import connect

from tests.harness import silence
from whisper_live.client.bench import FRAME_S, as_frames

PAUSE_S = 0.4
"""The agent takes a gap this long between two words for the end of a turn."""
DETECTION_S = 0.2
"""It knows that this long after the last word."""


async def finalize_waits(url, audio, words, delay_s):
    """Play the audio, and return the seconds from each `Finalize` to the result that answers it."""
    ends_s = [word[2] for word, following in pairwise(words) if following[1] - word[2] >= PAUSE_S]
    due = {round((end_s + DETECTION_S) / FRAME_S) for end_s in ends_s}
    asked_s = []

    async def send():
        began = time.monotonic()
        for count, frame in enumerate(as_frames(np.concatenate([audio, silence(1)])), 1):
            await asyncio.sleep(began + count * FRAME_S - time.monotonic())
            await socket.send(frame)
            if count in due:
                asked_s.append(time.monotonic())
                await socket.send(json.dumps({"type": "Finalize"}))
        await socket.send(json.dumps({"type": "CloseStream"}))

    await asyncio.sleep(delay_s)
    query = "encoding=linear16&sample_rate=16000&language=en&interim_results=true"
    async with connect(f"{url.rstrip('/')}/v1/listen?{query}") as socket:
        sender = asyncio.create_task(send())
        answered_s = [time.monotonic() async for message in socket if json.loads(message).get("from_finalize")]
        await sender
    return [answered - asked for asked, answered in zip(asked_s, answered_s, strict=True)]
