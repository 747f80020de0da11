"""Encoding one window, a run of positions at a time."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from whisper_live.audio.mel import log_mel
from whisper_live.backends.cpu.crew import Crew
from whisper_live.backends.cpu.runtime import Program
from whisper_live.backends.graphs.builder import Array
from whisper_live.decoding.job import Job
from whisper_live.models.checkpoint import Shape

_LONGEST_RUN = 160
_SHORTEST_RUN = 24
"""In positions. Longer runs outgrow a core's cache, and shorter ones spend their time reading weights."""


class Encoding:
    """A window on its way through the encoder's pieces. It can be left and taken up again, on any thread."""

    def __init__(self, job: Job, shape: Shape, pieces: Sequence[Program], crew: Crew) -> None:
        self.job = job
        self._shape = shape
        self._pieces = pieces
        self._crew = crew
        self._length = length = job.window_frames // 2
        count = min(crew.cores * math.ceil(length / crew.cores / _LONGEST_RUN), math.ceil(length / _SHORTEST_RUN))
        self._runs = [slice(*ends) for ends in pairwise(length * at // count for at in range(count + 1))]
        self._left = self._runs
        self._cut = 0
        self._mel = log_mel(job.samples, shape.mel_bins, 2 * length)
        self._states: dict[int, dict[str, Array]] = {}
        self._read = self._written = self._new_cache()

    def finish(self, should_stop: Callable[[], bool]) -> Array | None:
        """The decoder's keys and values by turns, as [2 * layers, heads, positions, head width]. None if stopped."""
        while True:
            self._left = self._crew.share(self._advance, self._left, should_stop)
            if self._left:
                return None
            if self._cut == len(self._pieces) - 1:
                return self._written
            self._cut += 1
            self._left, self._read, self._written = self._runs, self._written, self._new_cache()

    def _new_cache(self) -> Array:
        shape = self._shape
        count = 2 if self._cut < shape.encoder_layers else 2 * shape.decoder_layers
        return np.empty((count, shape.heads, self._length, shape.width // shape.heads), np.float32)

    def _advance(self, run: slice) -> None:
        if self._cut == 0:
            # The convolutions see one position to each side.
            first, after = max(0, run.start - 1), min(self._length, run.stop + 1)
            mel = np.ascontiguousarray(self._mel[None, :, 2 * first : 2 * after])
            outputs = self._pieces[0]({"mel": mel, "positions": np.arange(first, after, dtype=np.int64)[None]})
            outputs = [output[:, run.start - first : run.stop - first] for output in outputs]
        else:
            inputs = self._states.pop(run.start) | {"keys": self._read[:1], "values": self._read[1:]}
            outputs = self._pieces[self._cut](inputs)
        projected = outputs[-1]
        if self._cut < self._shape.encoder_layers:
            queries, projected = np.split(projected, [self._shape.width], axis=2)
            self._states[run.start] = {"x": outputs[0], "queries": queries.copy()}
        count, heads, _, head_width = self._written.shape
        self._written[:, :, run] = projected.reshape(-1, count, heads, head_width).transpose(1, 2, 0, 3)
