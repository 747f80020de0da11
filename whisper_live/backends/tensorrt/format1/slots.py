"""Where a job's keys and values lie in the cache, and which jobs share a call of an engine.

Neither engine holds state. The keys and values of all jobs lie in one cache on the GPU, a cell for each position. The
decoder is told which cells each job reads, so any jobs can share a call, and returns what is to be stored.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from whisper_live.backends.steps.runner import DecoderInput, row_count, row_length
from whisper_live.models.whisper.job import Job

# The largest sizes that the engines were built for.
MOST_JOBS, MOST_CELLS = 64, 2**19
MOST_HEARD, MOST_PAST, MOST_SEEN = 1500, 2240, 2688
"""A window's positions, a job's cached tokens, and those together with its new ones."""

STEP_TOKENS = 8
"""Jobs that read up to this many tokens share a call, at next to no cost for the padding."""
CALL_TOKENS = 1024
CALL_POSITIONS = 8000
_CALL_PADDING_POSITIONS = 400
"""Encoding this much padding takes about as long as starting another call."""
_WINDOW_POSITIONS = 1500, 1100, 800, 650, 500, 400, 300, 200
ENCODER_SHAPES = [
    (count, size) for count in (16, 8, 4, 2, 1) for size in _WINDOW_POSITIONS if count * size <= CALL_POSITIONS
]
"""Windows and positions. TensorRT-RTX may compile for a second at a new shape, so there are few, all warmed up."""


class Slot:
    """A run of cells: the window's positions, the forced tokens, and then for each position one cell for every row.

    A cell of a beam is written once, and `beam_mask` has a bit for each row that sees it. So a fork copies nothing
    on the GPU, and all beams are queries of one attention, which reads their window and their prompt once.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        self.positions = job.window_frames // 2
        self._rows = row_count(job)
        self._forced = row_length(job) - job.max_tokens
        self.beam_mask = np.full(self.cell(0, row_length(job)), -1, np.int32)
        self.run = range(self.positions + len(self.beam_mask))

    def cell(self, row: int, position: int) -> int:
        """Counted from the end of the window."""
        return position if position < self._forced else self._forced + (position - self._forced) * self._rows + row

    def record(self, given: DecoderInput["Slot"]) -> None:
        if self._rows == 1:
            return
        bit = 1 << given.row
        if given.fork:
            self.beam_mask[:] = self.beam_mask & ~bit | (self.beam_mask >> given.fork[0] & 1) << given.row
        for position in range(max(given.start, self._forced), given.start + len(given.tokens)):
            first = self.cell(0, position)
            self.beam_mask[first : first + self._rows] &= ~bit
            self.beam_mask[first + given.row] |= bit


@dataclass(slots=True)
class Entry:
    """A job's part of a decoder call."""

    slot: Slot
    past: int
    """The cells that lie before the inputs."""
    first_state: int
    """Where its tokens begin, among those of all the inputs."""
    tokens: int = 0
    inputs: list[DecoderInput[Slot]] = field(default_factory=list)


def encoder_batches(slots: Sequence[Slot]) -> Iterator[tuple[int, list[Slot]]]:
    """Windows of like length, the longest first, and the length to pad them to: together, one of ENCODER_SHAPES."""
    left = sorted(slots, key=lambda slot: -slot.positions)
    while left:
        length = min(size for size in _WINDOW_POSITIONS if size >= left[0].positions)
        count = max(
            count
            for count, size in ENCODER_SHAPES
            if size == length
            and count <= len(left)
            and sum(left[0].positions - slot.positions for slot in left[:count]) <= _CALL_PADDING_POSITIONS
        )
        yield length, left[:count]
        del left[:count]


def decoder_batches(inputs: Sequence[DecoderInput[Slot]]) -> Iterator[list[Entry]]:
    """Long inputs by their length, and then the steps by the length of their windows."""
    entries: list[Entry] = []
    states = 0
    for given in inputs:
        if not entries or entries[-1].slot is not given.slot:
            entries.append(Entry(given.slot, given.slot.cell(0, given.start), states))
        entries[-1].inputs.append(given)
        entries[-1].tokens += len(given.tokens)
        states += len(given.tokens)
    long = sorted((entry for entry in entries if entry.tokens > STEP_TOKENS), key=lambda entry: -entry.tokens)
    while long:
        count = min(MOST_JOBS, CALL_TOKENS // long[0].tokens)
        yield long[:count]
        del long[:count]
    steps = sorted((entry for entry in entries if entry.tokens <= STEP_TOKENS), key=lambda entry: -entry.slot.positions)
    for first in range(0, len(steps), MOST_JOBS):
        yield steps[first : first + MOST_JOBS]
