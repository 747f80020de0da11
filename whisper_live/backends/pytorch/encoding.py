"""From jobs' samples to their cross-attention caches, many windows in a call, on a stream of its own."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from whisper_live.audio import Samples
from whisper_live.backends.pytorch.graphs import Buckets, Graphs, uploading
from whisper_live.backends.pytorch.mel import GAP_FRAMES, Mel
from whisper_live.backends.pytorch.model import AudioEncoder, TextDecoder
from whisper_live.backends.pytorch.operations import Table
from whisper_live.models.whisper.windows import FULL_WINDOW_FRAMES, SHORTEST_WINDOW_FRAMES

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

    def pack(self, lengths: Sequence[int]) -> Iterable[Call]:
        """Place windows of these lengths, in positions, leaving GAP_POSITIONS after each."""

    def prepare(self, call: Call, lengths: Sequence[int]) -> None:
        """Upload what the next run needs to know of its windows."""

    def run(
        self, shape: CallShape, mel: Tensor, windows: Tensor, positions: Tensor, should_stop: Callable[[], bool]
    ) -> Tensor | None:
        """Encode what Mel gives to [positions, width], or return None if stopped. It fits in a CUDA graph."""

    def close(self) -> None: ...


class Window(NamedTuple):
    samples: Samples
    positions: int
    first_cell: int


class Encoding:
    def __init__(self, encoder: PackedEncoder, decoder: TextDecoder, cache: Tensor, captures: bool) -> None:
        self._encoder, self._decoder, self._cache = encoder, decoder, cache
        self.graphs = Graphs(cache.device, captures)
        most = encoder.shapes[0].positions
        with self.graphs.active():
            self._mel = Mel(decoder.shape.mel_bins, 2 * most, cache.device)
            # By the window's number. Padding has the number 0, and writes to cell 0.
            self._first_cells = cache.new_zeros(1 + self._mel.most_windows, dtype=torch.int64)

    def warm_up(self) -> None:
        """Capture the graph of every shape."""
        with self.graphs.active():
            for shape in self._encoder.shapes:
                self._start(Call(shape, []), [], bool)
            self.graphs.wait()

    def start(self, windows: Sequence[Window], should_stop: Callable[[], bool]) -> bool:
        """Start filling the windows' cells, and return False if `should_stop` cut that short."""
        with self.graphs.active():
            calls = self._encoder.pack([window.positions for window in windows])
            return all(self._start(call, windows, should_stop) for call in calls)

    def close(self) -> None:
        self.graphs.close()
        self._encoder.close()

    def _start(self, call: Call, windows: Sequence[Window], should_stop: Callable[[], bool]) -> bool:
        placed = [(windows[index], first) for index, first in call.places]
        self._mel.upload([(window.samples, 2 * first, 2 * window.positions) for window, first in placed])
        with uploading(self._first_cells[: 1 + len(placed)]) as first_cells:
            first_cells[:] = 0, *(window.first_cell for window, _ in placed)
        self._encoder.prepare(call, [window.positions for window in windows])
        if not self.graphs.captures:
            return self._run(call.shape, should_stop)
        self.graphs.run(call.shape, partial(self._run, call.shape, bool))
        return True

    def _run(self, shape: CallShape, should_stop: Callable[[], bool]) -> bool:
        mel, windows, offsets = self._mel(2 * shape.positions)
        positions = offsets[::2] // 2
        encoded = self._encoder.run(shape, mel, windows, positions, should_stop)
        if encoded is not None:
            self._decoder.store_windows(encoded, self._first_cells[windows[::2]] + positions, self._cache)
        return encoded is not None


class TorchEncoder:
    """Packs all windows in one row. A table tells the attention kernel where each lies, so padding is all it wastes."""

    def __init__(self, model: AudioEncoder, most_frames: int, device: torch.device) -> None:
        self._model, self._tile = model, model.operations.encoder_tile
        most = max(most_frames, FULL_WINDOW_FRAMES) // 2
        self._sizes = Buckets(most + most // _FEWEST_POSITIONS * GAP_POSITIONS, step=128, per_octave=8)
        self.shapes = [CallShape(1, size) for size in self._sizes]
        table_shape = self._most_tiles(self._sizes.largest), 4
        self._tiles = Table(np.zeros(table_shape, np.int64), torch.zeros(table_shape, dtype=torch.int64, device=device))

    def pack(self, lengths: Sequence[int]) -> Iterator[Call]:
        # A long window's tiles take the longest, so they start first.
        order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
        *firsts, size = np.cumsum([0, *(lengths[index] + GAP_POSITIONS for index in order)]).tolist()
        size = self._sizes.above(size) if self._tiles.device.is_cuda else size
        yield Call(CallShape(1, size), list(zip(order, firsts, strict=True)))

    def prepare(self, call: Call, lengths: Sequence[int]) -> None:
        tiles = list[int]()
        for index, first in call.places:
            after = first + lengths[index]
            for at in range(first, after, self._tile):
                tiles += at, min(self._tile, after - at), first, lengths[index]
        self._tiles.host[:] = 0
        self._tiles.host.flat[: len(tiles)] = tiles
        with uploading(self._tiles.device) as table:
            table[:] = self._tiles.host

    def run(
        self, shape: CallShape, mel: Tensor, windows: Tensor, positions: Tensor, should_stop: Callable[[], bool]
    ) -> Tensor | None:
        count = self._most_tiles(shape.positions)
        tiles = Table(self._tiles.host[:count], self._tiles.device[:count])
        return self._model(mel, windows[:, None] > 0, positions, tiles, should_stop)

    def close(self) -> None:
        del self._model

    def _most_tiles(self, positions: int) -> int:
        """Each window may end in a tile that is not full."""
        return positions // self._tile + positions // _FEWEST_POSITIONS
