"""Whisper's encoder as a chain of engines, with the torch backend's attention between them.

That attention reads the pages of the encoder's past where they lie. An engine without plug-ins would need each window's
keys and values copied together at every layer, and padded to one length.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from whisper_live.backends.pytorch.model import Attend
from whisper_live.backends.pytorch.operations import Operations
from whisper_live.models.whisper.checkpoint import Shape

Piece: TypeAlias = Callable[[dict[str, Tensor]], dict[str, Tensor]]
"""Starts one of the graphs of `export_piece` on the current stream, which may be capturing a CUDA graph."""


class ChainedEncoder:
    """An EncoderModel."""

    def __init__(
        self,
        pieces: Sequence[Piece],
        shape: Shape,
        dtype: torch.dtype,
        operations: Operations,
        release: Callable[[], None],
    ) -> None:
        """`release` gives the pieces' execution contexts back."""
        self.shape, self.operations = shape, operations
        self._pieces, self._dtype, self._release = pieces, dtype, release

    def __call__(
        self, mel: Tensor, inside: Tensor, positions: Tensor, attend: Attend, should_stop: Callable[[], bool]
    ) -> Tensor:
        dtype, width = self._dtype, self.shape.width
        outputs = self._pieces[0]({"mel": mel.to(dtype), "inside": inside.to(dtype), "positions": positions.int()})
        for index, piece in enumerate(self._pieces[1:]):
            mixed = attend(index, outputs["joined"][:, :width], outputs["joined"][:, width:], dtype)
            outputs = piece({"residual": outputs["next_residual"], "mixed": mixed})
        return outputs["encoded"]

    def close(self) -> None:
        del self._pieces
        self._release()
