"""Where the windows of one encoder call lie: end to end in rows, with a gap after each."""

from collections.abc import Sequence
from typing import NamedTuple

from whisper_live.models.parakeet.checkpoint import Shape

ROW_FRAMES = 416
"""A row of this length holds the longest window, which has 32 s, and its gap."""
ROW_COUNTS = 20, 16, 12, 9, 6, 4, 3, 2, 1
"""How many such rows a call may have. More would make live text wait, and gain no speed."""


class CallShape(NamedTuple):
    """The size of one call of the encoder."""

    rows: int
    row_frames: int

    @property
    def frames(self) -> int:
        return self.rows * self.row_frames


def gap_frames(shape: Shape) -> int:
    """The unused frames after each window, which keep the convolutions from reaching the next one."""
    return max(1, shape.kernel_frames // 2)


class Packing:
    """One call as it is filled. Each window goes into the first row that has room for it."""

    def __init__(self, shapes: Sequence[CallShape], gap: int) -> None:
        """`shapes` has the largest first. They differ either in their rows or, with one row, in its length."""
        self._shapes, self._gap = shapes, gap
        self._used = [0] * shapes[0].rows
        self.firsts: list[int] = []
        """For each window, its first frame in the call."""

    def add(self, frames: int) -> bool:
        """Place a window, or return False if there is no room."""
        row_frames, needed = self._shapes[0].row_frames, frames + self._gap
        for row, used in enumerate(self._used):
            if used + needed <= row_frames:
                self._used[row] += needed
                self.firsts.append(row * row_frames + used)
                return True
        return False

    @property
    def shape(self) -> CallShape:
        """The smallest that holds the windows."""
        rows, longest = sum(map(bool, self._used)), max(self._used)
        return next(shape for shape in reversed(self._shapes) if shape.rows >= rows and shape.row_frames >= longest)
