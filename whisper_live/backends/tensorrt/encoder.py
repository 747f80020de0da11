"""Whisper's encoder on two engines, with the torch backend's attention between their calls.

That attention reads the pages of the encoder's past where they lie. An engine without plug-ins would need each window's
keys and values copied together at every layer, and padded to one length.
"""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from torch import Tensor

from whisper_live.backends.pytorch.model import Attend
from whisper_live.backends.pytorch.operations import Operations
from whisper_live.models.whisper.checkpoint import Shape

Start: TypeAlias = Callable[[dict[str, Tensor]], dict[str, Tensor]]
"""Starts an engine on the current stream, which may be capturing a CUDA graph."""


class ChainedEncoder:
    """An EncoderModel. export.py describes its engines and its weights."""

    compiles_each_size = True

    def __init__(
        self,
        stem: Start,
        layer: Start,
        weights: Mapping[str, Tensor],
        shape: Shape,
        operations: Operations,
        release: Callable[[], None],
    ) -> None:
        """`release` gives the engines' execution contexts back."""
        self.shape, self.operations = shape, operations
        self._stem, self._layer, self._release = stem, layer, release
        self._dtype = next(iter(weights.values())).dtype
        self._weights: list[dict[str, Tensor]] = [{} for _ in range(shape.encoder_layers)]
        for name, tensor in weights.items():
            index, role = name.split(".", 1)
            self._weights[int(index)][role] = tensor
        # No attention follows the last layer, so nobody reads its last product, and any weights will do for that.
        for role, size in ("weight", (shape.width, 3 * shape.width)), ("bias", (3 * shape.width,)):
            self._weights[-1][f"query_key_value.{role}"] = tensor.new_zeros(size)

    def __call__(
        self, mel: Tensor, inside: Tensor, positions: Tensor, attend: Attend, should_stop: Callable[[], bool]
    ) -> Tensor:
        dtype, width = self._dtype, self.shape.width
        outputs = self._stem({"mel": mel.to(dtype), "inside": inside.to(dtype), "positions": positions.int()})
        for index, weights in enumerate(self._weights):
            mixed = attend(index, outputs["joined"][:, :width], outputs["joined"][:, width:], dtype)
            outputs = self._layer({"residual": outputs["next_residual"], "mixed": mixed, **weights})
        return outputs["normed"]

    def close(self) -> None:
        del self._stem, self._layer, self._weights
        self._release()
