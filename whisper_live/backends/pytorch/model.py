"""Whisper's layers. There is no batch dimension: the tokens of all rows lie end to end, and tables tell them apart."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor
from torch.nn import functional

from whisper_live.backends.pytorch.operations import Norm, Operations, Table
from whisper_live.whisper.checkpoint import Checkpoint


class Linear(NamedTuple):
    weight: Tensor
    bias: Tensor

    def __call__(self, rows: Tensor) -> Tensor:
        return functional.linear(rows, self.weight, self.bias)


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


class Whisper:
    """The weights on one device. A cache is [decoder layers, cells, key and value], for both kinds of attention."""

    def __init__(
        self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, operations: Operations
    ) -> None:
        self.shape, self.operations = checkpoint.shape, operations
        self.device, self.dtype = device, dtype
        self.weight_bytes = 0

        def placed(*arrays: npt.NDArray[np.float32]) -> Tensor:
            tensor = torch.cat([torch.tensor(array, device=device).to(dtype) for array in arrays])
            self.weight_bytes += tensor.nbytes
            return tensor

        def linear(*names: str) -> Linear:
            none = np.zeros(self.shape.width, np.float32)
            biases = [none if name.endswith("k_proj") else checkpoint.tensor(f"{name}.bias") for name in names]
            return Linear(placed(*(checkpoint.tensor(f"{name}.weight") for name in names)), placed(*biases))

        def norm(name: str) -> Norm:
            return Norm(*linear(name))

        def convolution(name: str) -> Linear:
            weight, bias = linear(name)
            return Linear(weight.transpose(1, 2).flatten(1), bias)

        def layer(name: str) -> Layer:
            return Layer(
                norm(f"{name}.self_attn_layer_norm"),
                linear(*(f"{name}.self_attn.{part}_proj" for part in "qkv")),
                linear(f"{name}.self_attn.out_proj"),
                norm(f"{name}.final_layer_norm"),
                linear(f"{name}.fc1"),
                linear(f"{name}.fc2"),
            )

        def cross_attention(name: str) -> CrossAttention:
            query, out = linear(f"{name}.q_proj"), linear(f"{name}.out_proj")
            return CrossAttention(norm(f"{name}_layer_norm"), query, linear(f"{name}.k_proj", f"{name}.v_proj"), out)

        def embedding(name: str) -> Tensor:
            return placed(checkpoint.tensor(name), np.zeros((-self.shape.vocabulary_size % 64, self.shape.width), "f"))

        self._convolutions = convolution("encoder.conv1"), convolution("encoder.conv2")
        self._encoder_positions = placed(checkpoint.tensor("encoder.embed_positions.weight"))
        self._encoder = [layer(f"encoder.layers.{at}") for at in range(self.shape.encoder_layers)]
        self._encoder_norm = norm("encoder.layer_norm")
        self._tokens = embedding("decoder.embed_tokens.weight")
        self._decoder_positions = placed(checkpoint.tensor("decoder.embed_positions.weight"))
        names = [f"decoder.layers.{at}" for at in range(self.shape.decoder_layers)]
        self._decoder = [(layer(name), cross_attention(f"{name}.encoder_attn")) for name in names]
        self._decoder_norm = norm("decoder.layer_norm")
        self.projection = embedding("proj_out.weight") if "proj_out.weight" in checkpoint else self._tokens

    def encode(
        self,
        mel: Tensor,
        inside: Tensor,
        places: Tensor,
        tiles: Table,
        cache: Tensor,
        should_stop: Callable[[], bool] = bool,
    ) -> bool:
        """Write the cross-attention's keys and values. `places` has (position, cell) for every two frames of `mel`."""
        operations, width = self.operations, self.shape.width
        frames = _convolve(mel.to(self.dtype), self._convolutions[0], stride=1) * inside
        stream, change = _convolve(frames, self._convolutions[1], stride=2), self._encoder_positions[places[:, 0]]
        for layer in self._encoder:
            if should_stop():
                return False
            all_three = layer.query_key_value(operations.add_norm(stream, change, layer.attention_norm))
            queries, memory = all_three[:, :width], all_three[:, width:]
            mixed = operations.attend(queries, memory, self.shape.heads, tiles, operations.encoder_tile)
            change = self._feed_forward(layer, stream, layer.attention_out(mixed))
        encoded = operations.add_norm(stream, change, self._encoder_norm)
        for (_, cross), memory in zip(self._decoder, cache, strict=True):
            _store(memory, places[:, 1], cross.key_value(encoded))
        return True

    def decode(self, places: Tensor, own: Table, heard: Table, cache: Tensor, cross_queries: Tensor) -> Tensor:
        """The last state of each (token, position, cell). Every layer leaves its queries in `cross_queries`."""
        operations, width, heads = self.operations, self.shape.width, self.shape.heads
        stream, change = self._tokens[places[:, 0]], self._decoder_positions[places[:, 1]]
        for (layer, cross), memory, queries in zip(self._decoder, cache, cross_queries[:, : len(places)], strict=True):
            all_three = layer.query_key_value(operations.add_norm(stream, change, layer.attention_norm))
            _store(memory, places[:, 2], all_three[:, width:])
            mixed = operations.attend(all_three[:, :width], memory, heads, own, operations.decoder_tile, causal=True)
            normed = operations.add_norm(stream, layer.attention_out(mixed), cross.norm)
            torch.addmm(cross.query.bias, normed, cross.query.weight.T, out=queries)
            mixed = operations.attend(queries, memory, heads, heard, operations.decoder_tile)
            change = self._feed_forward(layer, stream, cross.out(mixed))
        return operations.add_norm(stream, change, self._decoder_norm)

    def _feed_forward(self, layer: Layer, stream: Tensor, change: Tensor) -> Tensor:
        return layer.narrow(functional.gelu(layer.widen(self.operations.add_norm(stream, change, layer.network_norm))))


def _convolve(frames: Tensor, kernel: Linear, stride: int) -> Tensor:
    """Three neighbouring frames are consecutive in memory, so a convolution is one matrix product."""
    channels = frames.shape[1]
    threes = functional.pad(frames, (0, 0, 1, 1)).flatten().unfold(0, 3 * channels, stride * channels)
    return functional.gelu(kernel(threes.contiguous()))


def _store(memory: Tensor, cells: Tensor, rows: Tensor) -> None:
    # The copy goes element by element, and so is faster in wide ones.
    memory.view(torch.int64).index_copy_(0, cells, rows.view(torch.int64))
