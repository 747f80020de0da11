"""Streaming recordings to any server of WhisperLive's protocol in real time, and scoring what its user would see."""

import asyncio
import json
import re
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field

import jiwer
import numpy as np
import websockets
from rapidfuzz.distance import Levenshtein

from benchmarks.corpus import Recording
from tests.support import silence, words
from whisper_live.audio import to_samples, to_seconds

FRAME_SAMPLES = to_samples(0.1)
TURN_PAUSE_S = 0.8
TAIL_S = 3
CLOSE_WAIT_S = 120


@dataclass
class Hearing:
    recording: Recording
    ready_s: float = 0.0
    screens: list = field(default_factory=list)
    """At each change: the seconds since the audio began, the completed text, and the partial."""

    @property
    def text(self):
        return "".join(self.screens[-1][1:]) if self.screens else ""


async def hear(url, recording, **options):
    hearing, opened = Hearing(recording), time.monotonic()
    audio = np.concatenate([recording.audio, silence(TAIL_S)])
    async with websockets.connect(url, ping_interval=None, compression=None) as connection:
        hello = {"uid": uuid.uuid4().hex, "language": "en", "task": "transcribe", "use_vad": True}
        await connection.send(json.dumps(hello | options))
        if json.loads(await connection.recv()).get("message") != "SERVER_READY":
            return hearing
        began = time.monotonic()
        hearing.ready_s = began - opened

        async def speak():
            with suppress(websockets.ConnectionClosed):
                for end in range(FRAME_SAMPLES, len(audio) + 1, FRAME_SAMPLES):
                    await asyncio.sleep(began + to_seconds(end) - time.monotonic())
                    await connection.send(audio[end - FRAME_SAMPLES : end].tobytes())
                await connection.send(b"END_OF_AUDIO")
                await asyncio.sleep(CLOSE_WAIT_S)
                await connection.close()

        speaking, done = asyncio.create_task(speak()), {}
        with suppress(websockets.ConnectionClosed):
            async for data in connection:
                if segments := json.loads(data).get("segments"):
                    done.update(((part["start"], part["end"]), part["text"]) for part in segments if part["completed"])
                    partial = "" if segments[-1]["completed"] else " " + segments[-1]["text"]
                    hearing.screens.append((time.monotonic() - began, "".join(done.values()), partial))
        speaking.cancel()
    return hearing


async def hear_all(url, speech, streams, **options):
    """`streams` recordings at a time, the first ones starting a quarter of a second apart."""
    waiting, hearings = list(reversed(speech)), []

    async def lane(number):
        await asyncio.sleep(number / 4)
        while waiting:
            hearings.append(await hear(url, waiting.pop(), **options))

    await asyncio.gather(*map(lane, range(streams)))
    return hearings


def spelled(text):
    return re.findall(r"[\w']+", text.lower())


def agreeing(reference, text):
    """The runs of `reference` that `text` has, as ranges of its positions."""
    blocks = Levenshtein.opcodes(reference, spelled(text)).as_matching_blocks()
    return [range(block.a, block.a + block.size) for block in blocks]


def word_lags(hearing):
    """For each word that is right in the end: when it first was, when it was final, and whether it ends a turn."""
    timed = [
        ("".join(spelled(text)), start, end) for text, start, end in hearing.recording.words or () if spelled(text)
    ]
    reference, starts = [word[0] for word in timed], [word[1] for word in timed]
    right = {at for run in agreeing(reference, hearing.text) for at in run}
    shown_s, final_s = {}, {}
    for now_s, done, partial in hearing.screens:
        begun = reference[: np.searchsorted(starts, now_s, side="right")]
        for times, text in ((shown_s, done + partial), (final_s, done)):
            for run in agreeing(begun, text):
                # A word counts only after its neighbour, or a stray "the" would pass for one that is still to come.
                for at in run[run.start - 1 in right :]:
                    times.setdefault(at, max(0.0, now_s - timed[at][2]))
    pauses = np.append(starts[1:], np.inf) - [word[2] for word in timed] if timed else []
    return [(shown_s.get(at), final_s.get(at), pauses[at] >= TURN_PAUSE_S) for at in right]


def error_rate(speech, texts):
    """In percent, after Whisper's English normalisation."""
    pairs = [
        (" ".join(words(one.text)), " ".join(words(text))) for one, text in zip(speech, texts, strict=True) if one.text
    ]
    return round(100 * jiwer.wer(*map(list, zip(*pairs, strict=True))), 2) if pairs else None


def score(hearings):
    lags = [lag for hearing in hearings for lag in word_lags(hearing)]
    series = {
        "shown": [shown for shown, _, _ in lags],
        "final": [final for _, final, _ in lags],
        "turn": [final for _, final, ends_turn in lags if ends_turn],
    }
    figures = {"wer": error_rate([hearing.recording for hearing in hearings], [hearing.text for hearing in hearings])}
    for name, values in series.items():
        if known := [value for value in values if value is not None]:
            figures |= {f"{name}_p{rank}_s": round(float(np.percentile(known, rank)), 2) for rank in (50, 95)}
    return figures | {
        "never_final": round(100 * series["final"].count(None) / max(1, len(lags)), 1),
        "words_from_noise": sum(len(hearing.text.split()) for hearing in hearings if not hearing.recording.text),
        "refused": sum(not hearing.ready_s for hearing in hearings),
        "ready_s": round(max(hearing.ready_s for hearing in hearings), 3),
    }
