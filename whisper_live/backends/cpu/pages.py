"""The memory behind the page table of `steps/past.py`: the encoder's keys and values for live streams, in 8 bits."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from whisper_live.backends.graphs.builder import Array
from whisper_live.backends.graphs.cpu_layers import position_axis
from whisper_live.models.whisper.windows import PAGE_POSITIONS

_STEPS = 127
"""A vector's largest element is stored as this integer."""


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
        fields = {
            (stage, name): _packed(name, tensor)
            for stage, tensors in enumerate(stages)
            for name, tensor in tensors.items()
        }
        self.count = budget_bytes and budget_bytes // sum(part.nbytes for parts in fields.values() for part in parts)
        self._fields = {
            (stage, name): [_Paged(part, position_axis(name), self.count) for part in parts]
            for (stage, name), parts in fields.items()
        }
        self.mel_peaks = np.zeros(self.count, np.float32)
        """For each page, the highest value in its window's spectrogram at the time that it was written."""

    def read(self, pages: Sequence[int], stage: int, name: str) -> Array:
        """A stage's output `name`, at the positions of these pages."""
        stored, *steps = (part.read(pages) for part in self._fields[stage, name])
        return stored * steps[0] if steps else stored

    def write(self, pages: Sequence[int], stage: int, name: str, tensor: Array) -> None:
        """Fill the pages from the first positions of a stage's output `name`."""
        wanted = tensor[(slice(None),) * position_axis(name) + (slice(len(pages) * PAGE_POSITIONS),)]
        for field, part in zip(self._fields[stage, name], _packed(name, wanted), strict=True):
            field.write(pages, np.ascontiguousarray(part))


def _packed(name: str, tensor: Array) -> list[Array]:
    """Float keys or values as integers and a step for each vector. Any other tensor stays as it is."""
    if tensor.dtype != np.float32 or not name.endswith(("keys", "values")):
        return [tensor]
    peaks = np.abs(tensor).max(axis=2 if name.endswith("keys") else 3, keepdims=True)
    steps = np.maximum(peaks / _STEPS, np.finfo(np.float32).tiny)
    return [np.rint(tensor / steps).astype(np.int8), steps]
