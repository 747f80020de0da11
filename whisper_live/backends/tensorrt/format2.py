"""Serving a folder of format 2, whose one engine is the whole encoder, and so cannot use the encoder's past.

It runs at a fixed set of shapes. Each shape has its own execution context and its own CUDA graph.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from whisper_live.backends.pytorch.encoding import GAP_POSITIONS, Call, CallShape
from whisper_live.backends.pytorch.pages import Window
from whisper_live.backends.tensorrt.execution import CONTEXT_BYTES, FixedContext
from whisper_live.models.whisper.checkpoint import Shape

ROW_COUNTS = {256: (1,), 512: (1, 2), 768: (1, 2, 3, 4, 5, 6, 7, 9, 11), 1024: (1, 2, 3, 4, 6, 8), 1536: (1, 2, 3, 5)}
"""All the shapes that the encoder runs at: for each length of a row, in positions, the numbers of rows."""
MASKED = -30_000.0
"""Not minus infinity, which makes a fused attention's running softmax undefined if its first block is all masked."""
_CALL_COST_POSITIONS = 500
"""Starting a call costs about as much as encoding this many more positions."""
_ATTENTION_DOUBLES_AT_POSITIONS = 2200
"""In a row this long, attention would take as much time as all the rest of a layer."""


def call_shapes(shared: bool) -> list[CallShape]:
    """The largest comes first. A model for one connection encodes one window at a time, and so needs only one row."""
    shapes = (CallShape(rows, length) for length, counts in ROW_COUNTS.items() for rows in counts)
    return sorted((shape for shape in shapes if shared or shape.rows == 1), key=lambda shape: -shape.positions)


class EngineEncoder:
    """A PackedEncoder. Its calls follow each other on one stream, so all its contexts share the same memory.

    Each row of the engine's inputs holds several windows, end to end. `inside` is 1 for a frame of a window and 0 for
    one between them. `positions` counts from each window's start, and `mask` is added to the attention scores.
    """

    def __init__(
        self,
        contexts: Mapping[CallShape, FixedContext],
        model: Shape,
        device: torch.device,
        dtype: torch.dtype,
        release: Callable[[], None],
    ) -> None:
        """`release` gives the contexts back."""
        self.shapes = list(contexts)
        self._contexts, self._release = contexts, release
        sizes = {shape: _tensor_shapes(shape, model) for shape in contexts}
        buffers = {}
        for name in sizes[self.shapes[0]]:
            most = max(math.prod(by_name[name]) for by_name in sizes.values())
            buffers[name] = torch.zeros(most, dtype=torch.int32 if name == "positions" else dtype, device=device)
        self._tensors = {
            shape: {name: buffers[name][: math.prod(size)].view(size) for name, size in by_name.items()}
            for shape, by_name in sizes.items()
        }
        needed_bytes = max(context.bind(self._tensors[shape]) for shape, context in contexts.items())
        self._activations = torch.empty(max(1, needed_bytes), dtype=torch.uint8, device=device)
        tensors = self._activations, *buffers.values()
        self.memory_bytes = len(contexts) * CONTEXT_BYTES + sum(tensor.nbytes for tensor in tensors)

    def pack(self, windows: Sequence[Window]) -> list[Call]:
        """Try each length of row, and take the one whose calls cost the least."""
        lengths = [window.positions for window in windows]
        row_lengths = {shape.row_positions for shape in self.shapes}
        plans = [list(self._calls(lengths, row)) for row in row_lengths if row >= max(lengths) + GAP_POSITIONS]
        return min(plans, key=lambda calls: sum(_cost(call.shape) for call in calls))

    def prepare(self, call: Call, windows: Sequence[Window]) -> None:
        """Nothing is needed: the mask follows from the frames' window numbers."""

    def storing_silence(self) -> AbstractContextManager[None]:
        return nullcontext()

    def run(
        self, shape: CallShape, mel: Tensor, windows: Tensor, positions: Tensor, should_stop: Callable[[], bool]
    ) -> Tensor:
        tensors, windows = self._tensors[shape], windows.view(shape.rows, 1, -1)
        tensors["mel"].copy_(mel.view(shape.rows, 2 * shape.row_positions, -1).mT)
        tensors["inside"].copy_(windows > 0)
        tensors["positions"].copy_(positions.reshape(shape))
        by_position = windows[..., ::2].short()
        tensors["mask"].zero_().masked_fill_(by_position[..., None] != by_position[..., None, :], MASKED)
        self._contexts[shape].start(self._activations)
        return tensors["encoded"].flatten(0, 1)

    def close(self) -> None:
        del self._contexts, self._tensors, self._activations
        self._release()

    def _calls(self, lengths: Sequence[int], row_positions: int) -> Iterator[Call]:
        """Put each window, the longest first, in the first row that has room. Then divide the rows among calls."""
        rows: list[list[tuple[int, int]]] = []
        used: list[int] = []
        for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
            needed = lengths[index] + GAP_POSITIONS
            row = next((row for row, taken in enumerate(used) if taken + needed <= row_positions), len(rows))
            if row == len(rows):
                rows.append([])
                used.append(0)
            rows[row].append((index, used[row]))
            used[row] += needed
        counts = [shape.rows for shape in self.shapes if shape.row_positions == row_positions]
        while rows:
            count = min((count for count in counts if count >= len(rows)), default=max(counts))
            places = [
                (index, at * row_positions + first) for at, row in enumerate(rows[:count]) for index, first in row
            ]
            yield Call(CallShape(count, row_positions), places)
            del rows[:count]


def _cost(shape: CallShape) -> float:
    return _CALL_COST_POSITIONS + shape.positions * (1 + shape.row_positions / _ATTENTION_DOUBLES_AT_POSITIONS)


def _tensor_shapes(shape: CallShape, model: Shape) -> dict[str, tuple[int, ...]]:
    rows, positions = shape
    return {
        "mel": (rows, model.mel_bins, 2 * positions),
        "inside": (rows, 1, 2 * positions),
        "positions": (rows, positions),
        "mask": (rows, 1, positions, positions),
        "encoded": (rows, positions, model.width),
    }
