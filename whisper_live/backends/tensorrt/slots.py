"""Where a job's keys and values lie in the cache, and which jobs share a call of an engine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from whisper_live.backends.steps.runner import DecoderInput, row_count, row_length
from whisper_live.backends.tensorrt.export import RANGES
from whisper_live.whisper.job import Job

STEP_TOKENS = 8
"""Jobs that read up to this many tokens share a call, at next to no cost for the padding."""
CALL_TOKENS = 1024
CALL_POSITIONS = 8000
_CALL_PADDING_POSITIONS = 400
"""Encoding this much padding takes about as long as starting another call."""
_HEARD_SIZES = 1500, 1100, 800, 650, 500, 400, 300, 200
ENCODER_SHAPES = [
    (count, size) for count in (16, 8, 4, 2, 1) for size in _HEARD_SIZES if count * size <= CALL_POSITIONS
]
"""Windows and positions. TensorRT-RTX may compile for a second at a new shape, so there are few, all warmed up."""


class Slot:
    """A run of cells: the window's positions, the forced tokens, and then for each position one cell for every row.

    A cell of a beam is written once, and a bit for each row says who sees it. So a fork copies nothing on the GPU, and
    all beams are queries of one attention, which reads their window and their prompt once.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        self.heard = job.window_frames // 2
        self._rows = row_count(job)
        self._forced = row_length(job) - job.max_tokens
        self.beam_mask = np.full(self.cell(0, row_length(job)), -1, np.int32)
        self.run = range(self.heard + len(self.beam_mask))

    def cell(self, row: int, position: int) -> int:
        """Counted from the end of the window."""
        return position if position < self._forced else self._forced + (position - self._forced) * self._rows + row

    def record(self, read: DecoderInput["Slot"]) -> None:
        if self._rows == 1:
            return
        bit = 1 << read.row
        if read.fork:
            self.beam_mask[:] = self.beam_mask & ~bit | (self.beam_mask >> read.fork[0] & 1) << read.row
        for position in range(max(read.start, self._forced), read.start + len(read.tokens)):
            first = self.cell(0, position)
            self.beam_mask[first : first + self._rows] &= ~bit
            self.beam_mask[first + read.row] |= bit


@dataclass(slots=True)
class Entry:
    """A job's part of a decoder call."""

    slot: Slot
    past: int
    """The cells that lie before the reads."""
    first_state: int
    """Where its tokens begin, among those of all the reads."""
    tokens: int = 0
    reads: list[DecoderInput[Slot]] = field(default_factory=list)


def encoder_batches(slots: Sequence[Slot]) -> Iterator[tuple[int, list[Slot]]]:
    """Windows of like length, the longest first, and the length to pad them to: together, one of ENCODER_SHAPES."""
    left = sorted(slots, key=lambda slot: -slot.heard)
    while left:
        heard = min(size for size in _HEARD_SIZES if size >= left[0].heard)
        count = max(
            count
            for count, size in ENCODER_SHAPES
            if size == heard
            and count <= len(left)
            and sum(left[0].heard - slot.heard for slot in left[:count]) <= _CALL_PADDING_POSITIONS
        )
        yield heard, left[:count]
        del left[:count]


def decoder_batches(reads: Sequence[DecoderInput[Slot]]) -> Iterator[list[Entry]]:
    """Long reads by their length, and then the steps by the length of their windows."""
    entries: list[Entry] = []
    states = 0
    for read in reads:
        if not entries or entries[-1].slot is not read.slot:
            entries.append(Entry(read.slot, read.slot.cell(0, read.start), states))
        entries[-1].reads.append(read)
        entries[-1].tokens += len(read.tokens)
        states += len(read.tokens)
    long = sorted((entry for entry in entries if entry.tokens > STEP_TOKENS), key=lambda entry: -entry.tokens)
    while long:
        count = min(RANGES["jobs"].largest, CALL_TOKENS // long[0].tokens)
        yield long[:count]
        del long[:count]
    steps = sorted((entry for entry in entries if entry.tokens <= STEP_TOKENS), key=lambda entry: -entry.slot.heard)
    for first in range(0, len(steps), RANGES["jobs"].largest):
        yield steps[first : first + RANGES["jobs"].largest]
