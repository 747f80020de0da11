"""The memory behind the page table of `steps/past.py`: the encoder's keys and values for live streams."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from whisper_live.backends.graphs.builder import Array
from whisper_live.backends.graphs.cpu_layers import position_axis


class _Paged:
    """One tensor's pages. Each is contiguous, so the system backs only those that have been used."""

    def __init__(self, page: Array, axis: int, count: int) -> None:
        self._dtype, self._before, self._after = page.dtype, page.shape[:axis], page.shape[axis + 1 :]
        # A page is a run of bytes for each index before the position axis. NumPy moves a run fastest as one element.
        self._rows = math.prod(self._before)
        run_bytes = page.nbytes // self._rows
        self._runs = np.empty((count, self._rows), np.int64 if run_bytes == 8 else f"V{run_bytes}")

    def read(self, pages: Sequence[int]) -> Array:
        runs = np.ascontiguousarray(self._runs.take(pages, axis=0).T)
        return runs.view(self._dtype).reshape(*self._before, -1, *self._after)

    def write(self, pages: Sequence[int], tensor: Array) -> None:
        """Fill the pages from the tensor's first positions."""
        self._runs[pages] = tensor.reshape(self._rows, -1).view(self._runs.dtype)[:, : len(pages)].T


class Pages:
    """As many pages as fit a budget. Threads may use different pages at once."""

    def __init__(self, stages: Iterable[Mapping[str, Array]], budget_bytes: int) -> None:
        """`stages` are the encoder's keys and values for a window of one page."""
        page = {(stage, name): tensor for stage, tensors in enumerate(stages) for name, tensor in tensors.items()}
        self.count = budget_bytes and budget_bytes // sum(tensor.nbytes for tensor in page.values())
        self._fields = {key: _Paged(tensor, position_axis(key[1]), self.count) for key, tensor in page.items()}
        self.mel_peaks = np.zeros(self.count, np.float32)
        """For each page, the highest value in its window's spectrogram at the time that it was written."""

    def read(self, pages: Sequence[int], stage: int, name: str) -> Array:
        """A stage's output `name`, at the positions of these pages."""
        return self._fields[stage, name].read(pages)

    def write(self, pages: Sequence[int], stage: int, name: str, tensor: Array) -> None:
        """Fill the pages from the first positions of a stage's output `name`, which has a whole number of pages."""
        self._fields[stage, name].write(pages, tensor)
