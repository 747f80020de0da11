"""From jobs' samples to their cross-attention caches, many windows in a call, on a stream of its own."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from whisper_live.backends.pytorch.graphs import Buckets, Graphs, uploading
from whisper_live.backends.pytorch.mel import GAP_FRAMES, Mel
from whisper_live.backends.pytorch.model import Attend, TextDecoder
from whisper_live.backends.pytorch.operations import Operations, Table
from whisper_live.backends.pytorch.pages import LEAD_POSITIONS, SILENCE_POSITIONS, Pages, Window
from whisper_live.backends.steps.past import silence_job
from whisper_live.models.whisper.checkpoint import Shape
from whisper_live.models.whisper.windows import FULL_WINDOW_FRAMES, PAGE_POSITIONS, SHORTEST_WINDOW_FRAMES

GAP_POSITIONS = GAP_FRAMES // 2
_FEWEST_POSITIONS = SHORTEST_WINDOW_FRAMES // 2


class CallShape(NamedTuple):
    """The size of one call of the encoder. Each row holds whole windows, end to end."""

    rows: int
    row_positions: int

    @property
    def positions(self) -> int:
        return self.rows * self.row_positions


class Call(NamedTuple):
    shape: CallShape
    places: list[tuple[int, int]]
    """For each of its windows, in order: its index among those that were packed, and its first position in the call."""


class PackedEncoder(Protocol):
    """An encoder with a fixed set of shapes. PyTorch's is below, and the TensorRT backend has another."""

    @property
    def shapes(self) -> Sequence[CallShape]:
        """The largest comes first."""

    def pack(self, windows: Sequence[Window]) -> Iterable[Call]:
        """Place the windows, leaving GAP_POSITIONS after each."""

    def prepare(self, call: Call, windows: Sequence[Window]) -> None:
        """Upload what the next run needs to know of its windows."""

    def storing_silence(self) -> AbstractContextManager[None]:
        """With pages: within this, a run of one full window leaves each layer's keys and values as their silence."""

    def run(
        self, shape: CallShape, mel: Tensor, windows: Tensor, positions: Tensor, should_stop: Callable[[], bool]
    ) -> Tensor | None:
        """Encode what Mel gives to [positions, width], or return None if stopped. It fits in a CUDA graph."""

    def close(self) -> None: ...


class Encoding:
    def __init__(
        self, encoder: PackedEncoder, decoder: TextDecoder, cache: Tensor, captures: bool, pages: Pages | None
    ) -> None:
        self._encoder, self._decoder, self._cache, self._pages = encoder, decoder, cache, pages
        self.graphs = Graphs(cache.device, captures)
        most = max(shape.positions for shape in encoder.shapes)
        with self.graphs.active():
            self._mel = Mel(decoder.shape.mel_bins, 2 * most, cache.device)
            # By the window's number: its first cell, its start and its last kept page. Padding has the number 0.
            self._windows = cache.new_zeros((1 + self._mel.most_windows, 3), dtype=torch.int64)
            if pages:
                self._store_silence(pages)

    def warm_up(self) -> None:
        """Capture the graph of every shape."""
        with self.graphs.active():
            for shape in self._encoder.shapes:
                self._start(Call(shape, []), [], bool)
            if self._pages:
                self._copy(np.zeros((1, 2), np.int64))
            self.graphs.wait()

    def start(self, windows: Sequence[Window], should_stop: Callable[[], bool]) -> bool:
        """Start filling the windows' cells, and return False if `should_stop` cut that short."""
        with self.graphs.active():
            if not all(self._start(call, windows, should_stop) for call in self._encoder.pack(windows)):
                return False
            if self._pages and len(copies := self._pages.copies(windows)):
                self._copy(copies)
            return True

    def close(self) -> None:
        self.graphs.close()
        self._encoder.close()

    def _store_silence(self, pages: Pages) -> None:
        window = Window(silence_job().samples, SILENCE_POSITIONS, pages.silence_cell)
        [call] = self._encoder.pack([window])
        self._upload(call, [window])
        with self._encoder.storing_silence():
            self._run(call.shape, bool)
        self.graphs.wait()

    def _copy(self, copies: npt.NDArray[np.int64]) -> None:
        with uploading(table := self._windows.new_empty(copies.shape)) as rows:
            rows[:] = copies
        self._decoder.operations.copy_pages(self._cache, table, PAGE_POSITIONS)

    def _start(self, call: Call, windows: Sequence[Window], should_stop: Callable[[], bool]) -> bool:
        self._upload(call, windows)
        if not self.graphs.captures:
            return self._run(call.shape, should_stop)
        self.graphs.run(call.shape, partial(self._run, call.shape, bool))
        return True

    def _upload(self, call: Call, windows: Sequence[Window]) -> None:
        placed = [(windows[index], first) for index, first in call.places]
        self._mel.upload([(window.samples, 2 * first, 2 * window.positions) for window, first in placed])
        with uploading(self._windows[: 1 + len(placed)]) as table:
            table[:] = (0, 0, 0), *((one.first_cell, one.start, (one.visit.kept or [0])[-1]) for one, _ in placed)
        if self._pages:
            self._pages.prepare(placed)
        self._encoder.prepare(call, windows)

    def _run(self, shape: CallShape, should_stop: Callable[[], bool]) -> bool:
        first_cells, starts, last_pages = self._windows.T
        pages = self._pages
        earlier_peaks = pages.peaks[last_pages].where(starts > 0, -torch.inf) if pages else None
        mel, windows, offsets, peaks = self._mel(2 * shape.positions, earlier_peaks)
        numbers = windows[::2]
        positions = offsets[::2] // 2 + starts[numbers]
        encoded = self._encoder.run(shape, mel, windows, positions, should_stop)
        if encoded is None:
            return False
        self._decoder.store_windows(encoded, first_cells[numbers] + positions, self._cache)
        if pages:
            firsts, written = pages.written(shape.positions).T
            pages.peaks[written] = peaks[numbers[firsts]]
        return True


def call_sizes(most_frames: int, few: bool = False) -> Buckets:
    """The sizes of TorchEncoder's calls, in positions. With `few`, a call has more padding."""
    most = max(most_frames, FULL_WINDOW_FRAMES) // 2
    largest = most + most // _FEWEST_POSITIONS * (GAP_POSITIONS + LEAD_POSITIONS)
    return Buckets(largest, step=512, per_octave=4) if few else Buckets(largest, step=128, per_octave=8)


class EncoderModel(Protocol):
    """The encoder apart from its attention: an AudioEncoder, or TensorRT's engines."""

    shape: Shape
    operations: Operations
    compiles_each_size: bool
    """Whether each size of call makes the first start longer."""

    def __call__(
        self, mel: Tensor, inside: Tensor, positions: Tensor, attend: Attend, should_stop: Callable[[], bool]
    ) -> Tensor | None: ...

    def close(self) -> None: ...


class TorchEncoder:
    """Packs all windows in one row. A table tells the attention kernel where each lies, so padding is all it wastes."""

    def __init__(self, model: EncoderModel, most_frames: int, device: torch.device, pages: Pages | None = None) -> None:
        self._model, self._tile, self._pages = model, model.operations.encoder_tile, pages
        self._sizes = call_sizes(most_frames, few=model.compiles_each_size)
        self.shapes = [CallShape(1, size) for size in self._sizes]
        table_shape = self._most_tiles(self._sizes.largest), 8
        self._tiles = Table(np.zeros(table_shape, np.int64), torch.zeros(table_shape, dtype=torch.int64, device=device))
        self._stores_silence = False

    def pack(self, windows: Sequence[Window]) -> Iterator[Call]:
        # A long window's tiles take the longest, so they start first.
        order = sorted(range(len(windows)), key=lambda index: -windows[index].positions - windows[index].start)
        *firsts, size = np.cumsum([0, *(windows[index].positions + GAP_POSITIONS for index in order)]).tolist()
        size = self._sizes.above(size) if self._tiles.device.is_cuda else size
        yield Call(CallShape(1, size), list(zip(order, firsts, strict=True)))

    def prepare(self, call: Call, windows: Sequence[Window]) -> None:
        tiles, first_page = list[int](), 0
        for index, first in call.places:
            window = windows[index]
            first, after, pages = first + window.lead, first + window.positions, len(window.visit.kept)
            seen = first, after - first, first_page, pages, window.start + window.positions, window.stored_positions
            for at in range(first, after, self._tile):
                tiles += at, min(self._tile, after - at), *seen
            first_page += pages
        self._tiles.host[:] = 0
        self._tiles.host.flat[: len(tiles)] = tiles
        with uploading(self._tiles.device) as table:
            table[:] = self._tiles.host

    @contextmanager
    def storing_silence(self) -> Iterator[None]:
        self._stores_silence = True
        yield
        self._stores_silence = False

    def run(
        self, shape: CallShape, mel: Tensor, windows: Tensor, positions: Tensor, should_stop: Callable[[], bool]
    ) -> Tensor | None:
        count, operations, pages = self._most_tiles(shape.positions), self._model.operations, self._pages
        columns = slice(None if pages else 4)
        tiles = operations.arrange(Table(self._tiles.host[:count, columns], self._tiles.device[:count, columns]))

        def attend(index: int, queries: Tensor, keys_values: Tensor, dtype: torch.dtype) -> Tensor:
            if not pages:
                return operations.attend(queries, keys_values, self._model.shape.heads, tiles, self._tile, dtype=dtype)
            layer = pages.layers[index]
            if self._stores_silence:
                layer.silence.copy_(keys_values[:SILENCE_POSITIONS])
            operations.keep(keys_values, layer, pages.written(shape.positions))
            return operations.attend_with_past(queries, keys_values, layer, pages.kept, tiles, dtype)

        return self._model(mel, windows[:, None] > 0, positions, attend, should_stop)

    def close(self) -> None:
        self._model.close()
        del self._model, self._pages

    def _most_tiles(self, positions: int) -> int:
        """Each window may end in a tile that is not full."""
        return positions // self._tile + positions // _FEWEST_POSITIONS
