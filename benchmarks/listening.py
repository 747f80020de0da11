"""Streams recordings in real time to any server of WhisperLive's protocol, and scores what its user would see."""

import asyncio
import uuid
from typing import NamedTuple

import numpy as np

from benchmarks.corpus import Recording
from benchmarks.support import error_rate
from tests.harness import silence
from whisper_live.audio import to_samples
from whisper_live.client import lag
from whisper_live.client.bench import FRAME_S, Playback, play
from whisper_live.client.connection import Endpoint

FRAME_SAMPLES = to_samples(FRAME_S)
TAIL_S = 3
CLOSE_WAIT_S = 120


class Hearing(NamedTuple):
    recording: Recording
    playback: Playback


def whisperlive_handshake(**options):
    return {"uid": uuid.uuid4().hex, "language": "en", "task": "transcribe", "use_vad": True} | options


async def hear(url, recording, **options):
    """Stream one recording as WhisperLive's own client does: float32, with only the keys that it knows."""
    audio = np.concatenate([recording.audio, silence(TAIL_S)])
    frames = [audio[at : at + FRAME_SAMPLES].tobytes() for at in range(0, len(audio), FRAME_SAMPLES)]
    handshake = whisperlive_handshake(**options)
    return Hearing(recording, await play(Endpoint(url), handshake, frames, wait_s=CLOSE_WAIT_S))


async def hear_all(url, speech, streams, **options):
    """Stream `streams` recordings at a time. The first ones start a quarter of a second apart."""
    waiting, hearings = list(reversed(speech)), []

    async def take_turns(number):
        await asyncio.sleep(number / 4)
        while waiting:
            hearings.append(await hear(url, waiting.pop(), **options))

    await asyncio.gather(*map(take_turns, range(streams)))
    return hearings


def score(hearings):
    speech, playbacks = zip(*hearings, strict=True)
    return {
        "wer": error_rate(speech, [playback.text for playback in playbacks]),
        **lag.summary([lag.score(playback.views, recording.words or ()) for recording, playback in hearings]),
        "words_from_noise": sum(len(playback.text.split()) for recording, playback in hearings if not recording.text),
        "refused": sum(playback.ready_s is None for playback in playbacks),
        "ready_s": round(max(playback.ready_s or 0 for playback in playbacks), 3),
    }
