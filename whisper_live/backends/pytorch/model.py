"""Whisper's layers. There is no batch dimension: the tokens of all rows lie end to end, and tables tell them apart."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor
from torch.nn import functional

from whisper_live.backends.pytorch.operations import Linear, Norm, Operations, Table
from whisper_live.models.whisper.checkpoint import Shape

_VOCABULARY_MULTIPLE = 64
"""The token table is padded to this, because a matrix product of an odd width cannot use the fast kernels."""

Attend: TypeAlias = Callable[[int, Tensor, Tensor, torch.dtype], Tensor]
"""The encoder's attention. It takes a layer's index, its queries, its keys and values, and the result's type."""


class NamedWeights(Protocol):
    """Weights by the names that transformers gives them, as a Checkpoint has them."""

    def __contains__(self, name: str) -> bool: ...

    def tensor(self, name: str) -> npt.NDArray[np.float32]: ...


class Layer(NamedTuple):
    """Self-attention and the feed-forward network."""

    attention_norm: Norm
    query_key_value: Linear
    attention_out: Linear
    network_norm: Norm
    widen: Linear
    narrow: Linear


class CrossAttention(NamedTuple):
    norm: Norm
    query: Linear
    key_value: Linear
    out: Linear


class WeightLoader:
    """Copies weights to a device, joining those that are applied in one product."""

    def __init__(self, weights: NamedWeights, shape: Shape, device: torch.device, dtype: torch.dtype) -> None:
        self.weights, self.shape, self.device, self.dtype = weights, shape, device, dtype

    def tensor(self, *names: str) -> Tensor:
        return torch.cat([torch.tensor(self.weights.tensor(name), device=self.device).to(self.dtype) for name in names])

    def linear(self, *names: str) -> Linear:
        no_bias = torch.zeros(self.shape.width, dtype=self.dtype, device=self.device)
        biases = [no_bias if name.endswith("k_proj") else self.tensor(f"{name}.bias") for name in names]
        return Linear(self.tensor(*(f"{name}.weight" for name in names)), torch.cat(biases))

    def norm(self, name: str) -> Norm:
        return Norm(self.tensor(f"{name}.weight"), self.tensor(f"{name}.bias"))

    def convolution(self, name: str) -> Linear:
        return Linear(self.tensor(f"{name}.weight").transpose(1, 2).flatten(1), self.tensor(f"{name}.bias"))

    def token_table(self, name: str) -> Tensor:
        return functional.pad(self.tensor(name), (0, 0, 0, -self.shape.vocabulary_size % _VOCABULARY_MULTIPLE))

    def layer(self, name: str) -> Layer:
        return Layer(
            self.norm(f"{name}.self_attn_layer_norm"),
            self.linear(*(f"{name}.self_attn.{part}_proj" for part in "qkv")),
            self.linear(f"{name}.self_attn.out_proj"),
            self.norm(f"{name}.final_layer_norm"),
            self.linear(f"{name}.fc1"),
            self.linear(f"{name}.fc2"),
        )

    def cross_attention(self, name: str) -> CrossAttention:
        query, key_value = self.linear(f"{name}.q_proj"), self.linear(f"{name}.k_proj", f"{name}.v_proj")
        return CrossAttention(self.norm(f"{name}_layer_norm"), query, key_value, self.linear(f"{name}.out_proj"))


class AudioEncoder:
    compiles_each_size = False

    def __init__(
        self, load: WeightLoader, operations: Operations, convert: Callable[[int, Layer], Layer] | None
    ) -> None:
        """`convert` is given each layer's index, and changes its number format as it is loaded."""
        self.operations, self.shape, self._dtype = operations, load.shape, load.dtype
        self._convolutions = load.convolution("encoder.conv1"), load.convolution("encoder.conv2")
        self._positions = load.tensor("encoder.embed_positions.weight")
        layers = (load.layer(f"encoder.layers.{at}") for at in range(load.shape.encoder_layers))
        self._layers = [convert(at, layer) if convert else layer for at, layer in enumerate(layers)]
        self._norm = load.norm("encoder.layer_norm")

    @property
    def weight_bytes(self) -> int:
        return tensor_bytes(self._convolutions, self._positions, self._layers)

    def __call__(
        self, mel: Tensor, inside: Tensor, positions: Tensor, attend: Attend, should_stop: Callable[[], bool]
    ) -> Tensor | None:
        """Encode [frames, mel bins] to [frames / 2, width], or return None as soon as `should_stop` is true.

        `inside` says which frames lie in a window, and `positions` has each result's position within its window.
        """
        operations, width = self.operations, self.shape.width
        frames = _convolve(mel.to(self._dtype), self._convolutions[0], stride=1) * inside
        residual, change = _convolve(frames, self._convolutions[1], stride=2), self._positions[positions]
        for index, layer in enumerate(self._layers):
            if should_stop():
                return None
            dtype = layer.widen.weight.dtype
            joined = layer.query_key_value(operations.add_norm(residual, change, layer.attention_norm, dtype))
            mixed = attend(index, joined[:, :width], joined[:, width:], dtype)
            normed = operations.add_norm(residual, layer.attention_out(mixed), layer.network_norm, dtype)
            change = operations.feed_forward(normed, layer.widen, layer.narrow)
        return operations.add_norm(residual, change, self._norm)

    def close(self) -> None:
        """Nothing is needed: replicas share the weights, which go with the last of them."""


class TextDecoder:
    """Its cache is [layers, cells, key and value]. A cell holds one position, of a window or of a row of tokens."""

    def __init__(self, load: WeightLoader, operations: Operations) -> None:
        self.shape, self.device, self.dtype, self.operations = load.shape, load.device, load.dtype, operations
        self._tokens = load.token_table("decoder.embed_tokens.weight")
        self._positions = load.tensor("decoder.embed_positions.weight")
        names = [f"decoder.layers.{at}" for at in range(self.shape.decoder_layers)]
        self._layers = [(load.layer(name), load.cross_attention(f"{name}.encoder_attn")) for name in names]
        self._norm = load.norm("decoder.layer_norm")
        self.projection = load.token_table("proj_out.weight") if "proj_out.weight" in load.weights else self._tokens

    @property
    def weight_bytes(self) -> int:
        own_projection = None if self.projection is self._tokens else self.projection
        return tensor_bytes(self._tokens, self._positions, self._layers, own_projection)

    def store_windows(self, encoded: Tensor, cells: Tensor, cache: Tensor) -> None:
        """Write the cross-attention's keys and values for each position of the encoder's output."""
        for (_, cross), keys_values in zip(self._layers, cache, strict=True):
            _store(keys_values, cells, cross.key_value(encoded))

    def __call__(self, places: Tensor, self_tiles: Table, cross_tiles: Table, cache: Tensor, queries: Tensor) -> Tensor:
        """The last state of each (token, position, cell). Each layer leaves its cross-attention `queries` behind."""
        operations, width, heads = self.operations, self.shape.width, self.shape.heads
        residual, change = self._tokens[places[:, 0]], self._positions[places[:, 1]]
        tile, self_tiles, cross_tiles = operations.decoder_tile, *map(operations.arrange, (self_tiles, cross_tiles))
        for (layer, cross), keys_values, asked in zip(self._layers, cache, queries[:, : len(places)], strict=True):
            joined = layer.query_key_value(operations.add_norm(residual, change, layer.attention_norm))
            _store(keys_values, places[:, 2], joined[:, width:])
            mixed = operations.attend(joined[:, :width], keys_values, heads, self_tiles, tile, causal=True)
            normed = operations.add_norm(residual, layer.attention_out(mixed), cross.norm)
            torch.addmm(cross.query.bias, normed, cross.query.weight.T, out=asked)
            mixed = operations.attend(asked, keys_values, heads, cross_tiles, tile)
            normed = operations.add_norm(residual, cross.out(mixed), layer.network_norm)
            change = operations.feed_forward(normed, layer.widen, layer.narrow)
        return operations.add_norm(residual, change, self._norm)


def _convolve(frames: Tensor, kernel: Linear, stride: int) -> Tensor:
    """Three neighbouring frames are consecutive in memory, so a convolution is one matrix product."""
    channels = frames.shape[1]
    threes = functional.pad(frames, (0, 0, 1, 1)).flatten().unfold(0, 3 * channels, stride * channels)
    return functional.gelu(kernel(threes.contiguous()))


def _store(keys_values: Tensor, cells: Tensor, rows: Tensor) -> None:
    # PyTorch copies element by element, so the copy is faster with wider elements.
    keys_values.view(torch.int64).index_copy_(0, cells, rows.view(torch.int64))


def tensor_bytes(*parts: object) -> int:
    """The size of all tensors in these nested lists and tuples."""
    nested = sum(tensor_bytes(*part) for part in parts if isinstance(part, list | tuple))
    return nested + sum(part.nbytes for part in parts if isinstance(part, Tensor))
