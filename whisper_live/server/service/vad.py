"""Runs the voice detector for all streams of a front end, in rounds. A round scores all the audio that waits."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import numpy as np

from whisper_live.audio import Samples
from whisper_live.audio.vad import Probabilities, Vad, VadStream

_GAP_PER_STREAM_S = 0.0005
"""A round has a fixed cost, about that of ten streams' audio. With many streams, a gap between rounds spreads it."""
_MOST_GAP_FOR_STREAMS_S = 0.05
_GAPS_BY_LOAD_LEVEL_S = {2: 0.03, 3: 0.05, 4: 0.1}
"""Text that waits for the model anyway gains more from the CPU time that a longer gap leaves to the model."""


class Intake:
    """One stream's audio that waits for the voice detector. Under load it is scored in longer pieces."""

    def __init__(self) -> None:
        self.sample_count = 0
        self._pieces: list[Samples] = []
        self._scoring = False

    @property
    def drained(self) -> bool:
        return not self.sample_count and not self._scoring

    def put(self, samples: Samples) -> None:
        self._pieces.append(samples)
        self.sample_count += len(samples)

    def take(self, most: int) -> Samples:
        samples = self._pieces[0] if len(self._pieces) == 1 else np.concatenate(self._pieces)
        self._pieces = [samples[most:]] if len(samples) > most else []
        self.sample_count, self._scoring = max(0, len(samples) - most), True
        return samples[:most]

    def done(self) -> None:
        self._scoring = False


class Listener(Protocol):
    @property
    def load_level(self) -> int: ...

    def unscored(self) -> tuple[VadStream, Samples] | None:
        """Return the audio to score, or None to skip this round."""

    def scored(self, samples: Samples, probabilities: Probabilities | Exception) -> None: ...


class VadBatcher:
    def __init__(self, vad: Vad) -> None:
        self._vad = vad
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="vad")
        self._waiting: dict[Listener, None] = {}
        self._running: asyncio.Task[None] | None = None
        self._active: set[int] = set()
        """The streams that have sent audio since `_counted_s`."""
        self._counted_s = self._gap_s = self._next_round_s = 0.0

    def ask(self, listener: Listener) -> None:
        """Include the listener in the next round."""
        self._waiting[listener] = None
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._run())

    def close(self) -> None:
        self._waiting.clear()
        self._thread.shutdown(wait=False)

    async def _run(self) -> None:
        while self._waiting:
            if (wait_s := self._next_round_s - time.monotonic()) > 0.001:
                await asyncio.sleep(wait_s)
            listeners, self._waiting = self._waiting, {}
            self._pace(listeners)
            pieces = {listener: piece for listener in listeners if (piece := listener.unscored())}
            scores: list[Probabilities] | list[Exception]
            try:
                scores = await asyncio.wrap_future(self._thread.submit(self._vad.score, list(pieces.values())))
            except Exception as error:
                scores = [error] * len(pieces)
            for index, (listener, (_, samples)) in enumerate(pieces.items()):
                listener.scored(samples, scores[index])

    def _pace(self, listeners: dict[Listener, None]) -> None:
        now_s = time.monotonic()
        if now_s - self._counted_s > 1:
            self._gap_s = min(_MOST_GAP_FOR_STREAMS_S, _GAP_PER_STREAM_S * len(self._active))
            self._active, self._counted_s = set(), now_s
        self._active.update(map(id, listeners))
        level = min((listener.load_level for listener in listeners), default=0)
        self._next_round_s = now_s + max(self._gap_s, _GAPS_BY_LOAD_LEVEL_S.get(level, 0))
