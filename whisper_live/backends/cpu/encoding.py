"""Encoding one window, a run of positions at a time."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from whisper_live.audio.mel import log_mel
from whisper_live.backends.cpu.crew import CorePool
from whisper_live.backends.cpu.runtime import Program, Tensors
from whisper_live.backends.graphs.builder import Array
from whisper_live.backends.graphs.cpu_layers import window_axis
from whisper_live.backends.graphs.pieces import NEXT
from whisper_live.whisper.checkpoint import Shape
from whisper_live.whisper.job import Job

_LONGEST_RUN = 256
_SHORTEST_RUN = 24
"""In positions. A longer run keeps a final waiting, and a shorter one spends its time reading weights."""


class Encoding:
    """A window on its way through the encoder's pieces. It can be left and taken up again, on any thread."""

    def __init__(self, job: Job, shape: Shape, pieces: Sequence[Program], crew: CorePool) -> None:
        self.job = job
        self._pieces = pieces
        self._crew = crew
        length = job.window_frames // 2
        count = min(crew.cores * math.ceil(length / crew.cores / _LONGEST_RUN), math.ceil(length / _SHORTEST_RUN))
        self._runs = [range(*ends) for ends in pairwise(length * at // count for at in range(count + 1))]
        self._left = self._runs
        self._cut = 0
        self._mel = log_mel(job.samples, shape.mel_bins, 2 * length)
        self._given: dict[int, dict[str, Array]] = {}  # What the pieces gave for the run that starts there.
        self._caches: dict[str, Array] = {}

    def finish(self, should_stop: Callable[[], bool]) -> Tensors | None:
        """The decoder's inputs that hold the window, or None if it was stopped."""
        while True:
            self._left = self._crew.share(self._advance, self._left, should_stop)
            if self._left:
                return None
            given = [self._given[run.start] for run in self._runs]
            names = given[0].keys() - {"x", "queries"}
            self._caches = {name: np.concatenate([one.pop(name) for one in given], window_axis(name)) for name in names}
            if self._cut == len(self._pieces) - 1:
                return self._caches
            self._cut += 1
            self._left = self._runs

    def _advance(self, run: range) -> None:
        inputs: dict[str, Array]
        if self._cut == 0:
            first = max(0, run.start - 1)  # The convolutions see one position to each side.
            positions = np.arange(run.start, run.stop, dtype=np.int64)
            mel = np.ascontiguousarray(self._mel[None, :, 2 * first : 2 * (run.stop + 1)])
            inputs = {"mel": mel, "inner": positions - first, "positions": positions[None]}
        else:
            inputs = self._given[run.start] | self._caches
        outputs = self._pieces[self._cut](inputs)
        self._given[run.start] = {name.removeprefix(NEXT): output for name, output in outputs.items()}
