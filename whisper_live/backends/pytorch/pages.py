"""The encoder's past on the device: its pages, the stored silence, and the tables that tell a call where they are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from whisper_live.audio import Samples
from whisper_live.backends.pytorch.graphs import uploading
from whisper_live.backends.pytorch.operations import KeptLayer, Table
from whisper_live.backends.steps.past import NO_VISIT, PastCache, Visit
from whisper_live.models.whisper.checkpoint import Shape
from whisper_live.models.whisper.job import Job
from whisper_live.models.whisper.windows import (
    FULL_WINDOW_FRAMES,
    PAGE_POSITIONS,
    POSITION_SAMPLES,
    SHORTEST_WINDOW_FRAMES,
)

SILENCE_POSITIONS = FULL_WINDOW_FRAMES // 2
LEAD_POSITIONS = 2
"""The convolutions reach this far back. So these kept positions go through the encoder again, and are thrown away."""


class Window(NamedTuple):
    """The part of a job's window that is to be encoded."""

    samples: Samples
    positions: int
    first_cell: int
    """Where the whole window starts in the decoder's cache."""
    start: int = 0
    """The position in the whole window at which this part starts."""
    visit: Visit = NO_VISIT
    stored_positions: int = 0

    @classmethod
    def of(cls, job: Job, first_cell: int, visit: Visit) -> "Window":
        start = max(0, visit.kept_positions - LEAD_POSITIONS)
        samples, positions = job.samples[start * POSITION_SAMPLES :], job.window_frames // 2 - start
        return cls(samples, positions, first_cell, start, visit, job.stored_frames // 2)

    @property
    def lead(self) -> int:
        """How many of its first positions are kept ones."""
        return self.visit.kept_positions - self.start


def page_bytes(shape: Shape, dtype: torch.dtype) -> int:
    """What one page takes: the encoder's keys and values in int8 with their scales, and the decoder's."""
    encoder = shape.encoder_layers * 2 * (shape.width + shape.heads * dtype.itemsize)
    return PAGE_POSITIONS * (encoder + shape.decoder_layers * 2 * shape.width * dtype.itemsize)


def silence_bytes(shape: Shape, dtype: torch.dtype) -> int:
    return SILENCE_POSITIONS * (shape.encoder_layers + shape.decoder_layers) * 2 * shape.width * dtype.itemsize


class Pages:
    """One context's pages. Their part for the decoder lies in the decoder's own cache, from `first_cell` on."""

    def __init__(
        self, shape: Shape, count: int, first_cell: int, most_positions: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        """`most_positions` is the size of the encoder's largest call."""
        self.table = PastCache(count)
        self.silence_cell = first_cell
        self._page_cell = first_cell + SILENCE_POSITIONS
        self.end_cell = self._page_cell + count * PAGE_POSITIONS
        # The page after the last takes the writes of a table's padding.
        rows = shape.encoder_layers, count + 1, 2 * shape.heads, PAGE_POSITIONS
        numbers = torch.empty((*rows, shape.width // shape.heads), dtype=torch.int8, device=device)
        scales = torch.empty(rows, dtype=dtype, device=device)
        silence = torch.zeros((shape.encoder_layers, SILENCE_POSITIONS, 2 * shape.width), dtype=dtype, device=device)
        self.layers = [KeptLayer(*parts) for parts in zip(numbers, scales, silence, strict=True)]
        self.peaks = torch.zeros(count + 1, device=device)
        """For each page, the spectrogram's peak in its window up to then. The floor of what follows depends on it."""
        most_kept = most_positions // (SHORTEST_WINDOW_FRAMES // 2) * (SILENCE_POSITIONS // PAGE_POSITIONS)
        self.kept = _table((most_kept,), device)
        """The kept pages of a call's windows, end to end."""
        self._written = _table((most_positions // PAGE_POSITIONS, 2), device)

    def written(self, positions: int) -> Tensor:
        """For each page that a call of this size fills: its first position in the call, and the page."""
        return self._written.device[: positions // PAGE_POSITIONS]

    def prepare(self, placed: Sequence[tuple[Window, int]]) -> None:
        """Upload the tables for a call. Each of its windows comes with its first position there."""
        kept, firsts, written = list[int](), list[int](), list[int]()
        for window, first in placed:
            kept += window.visit.kept
            written += window.visit.written
            firsts += _starts(first + window.lead, len(window.visit.written))
        self.kept.host[: len(kept)] = kept
        self._written.host[:] = 0, self.table.page_count
        self._written.host.T[:, : len(written)] = firsts, written
        for table, rows in (self.kept, len(kept)), (self._written, len(self._written.host)):
            with uploading(table.device[:rows]) as target:
                target[:] = table.host[:rows]

    def copies(self, windows: Sequence[Window]) -> npt.NDArray[np.int64]:
        """The (source, target) cells of the pages to copy in the decoder's cache, once these windows are encoded.

        A window gets its kept pages and its silence, and the pages to fill get what was encoded for them.
        """
        pages, numbers = list[int](), list[int]()
        for _, positions, first_cell, start, visit, stored_positions in windows:
            pages += visit.kept
            pages += visit.written
            numbers += first_cell, len(visit.kept), len(visit.written), start + positions, stored_positions
        first_cells, kept, written, ends, stored = np.array(numbers, np.int64).reshape(-1, 5).T
        homes = self._page_cell + PAGE_POSITIONS * np.fromiter(pages, np.int64, len(pages))
        cells = runs(first_cells, kept + written, PAGE_POSITIONS)
        fills = runs(-kept, kept + written) >= 0
        silent = [
            runs(first + ends, stored // PAGE_POSITIONS, PAGE_POSITIONS) for first in (self.silence_cell, first_cells)
        ]
        return np.hstack([np.where(fills, (cells, homes), (homes, cells)), silent]).T


def runs(firsts: npt.NDArray[np.int64], counts: npt.NDArray[np.int64], step: int = 1) -> npt.NDArray[np.int64]:
    """For each first number, a range of that count and step. They are joined end to end."""
    ends = counts.cumsum()
    shifts: npt.NDArray[np.int64] = firsts - step * (ends - counts)
    return shifts.repeat(counts) + np.arange(0, step * int(ends[-1]), step)


def _starts(first: int, pages: int) -> range:
    return range(first, first + pages * PAGE_POSITIONS, PAGE_POSITIONS)


def _table(shape: tuple[int, ...], device: torch.device) -> Table:
    return Table(np.zeros(shape, np.int64), torch.zeros(shape, dtype=torch.int64, device=device))
