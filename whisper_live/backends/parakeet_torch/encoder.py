"""Parakeet's Conformer. There is no batch dimension: the frames of all windows lie end to end."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from whisper_live.backends.parakeet_torch.features import Windows
from whisper_live.backends.parakeet_torch.operations import Depthwise, Operations, Positions
from whisper_live.backends.parakeet_torch.packing import ROW_FRAMES, CallShape
from whisper_live.backends.pytorch import fp8
from whisper_live.backends.pytorch.operations import Linear, Norm
from whisper_live.models.parakeet.checkpoint import Checkpoint
from whisper_live.models.parakeet.features import relative_positions

Encoder: TypeAlias = Callable[[Windows, CallShape], Tensor]
"""The Conformer below, or TensorRT's engine. It gives [frames, decoder width], and fits in a CUDA graph."""


class FeedForward(NamedTuple):
    norm: Norm
    widen: Linear
    narrow: Linear
    """It includes the factor of a half."""


class Attention(NamedTuple):
    norm: Norm
    query_key_value: Linear
    positions: Positions
    out: Linear


class Convolution(NamedTuple):
    norm: Norm
    gate: Linear
    kernel: Depthwise
    out: Linear


class Layer(NamedTuple):
    before: FeedForward
    attention: Attention
    convolution: Convolution
    after: FeedForward
    norm: Norm


class Subsampling(NamedTuple):
    first: Depthwise
    second: Depthwise
    second_mix: Linear
    third: Depthwise
    third_mix: Linear
    out: Linear
    """It reads the channels of one frequency after another, and includes the input's scale."""


class EncoderWeights:
    """Copies weights to a device, joined and scaled so that as little as possible is left to do between products."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        self.shape, self._checkpoint, self._device, self._dtype = checkpoint.shape, checkpoint, device, dtype
        self._sinusoids = torch.tensor(relative_positions(ROW_FRAMES, self.shape.width), device=device)

    def subsampling(self) -> Subsampling:
        name = "encoder.subsampling"
        first, second, second_mix, third, third_mix = (self._exact(f"{name}.layers.{at}") for at in (0, 2, 3, 5, 6))
        weight, bias = (self.shape.input_scale * part for part in self._exact(f"{name}.linear"))
        weight = weight.view(len(weight), self.shape.subsampling_channels, -1).mT.flatten(1)
        return Subsampling(
            self._depthwise(*first),
            self._depthwise(*second),
            self._linear(*second_mix),
            self._depthwise(*third),
            self._linear(*third_mix),
            self._linear(weight, bias),
        )

    def layer(self, index: int) -> Layer:
        name = f"encoder.layers.{index}"
        kernel = (torch.tensor(part, device=self._device) for part in self._checkpoint.depthwise_convolution(index))
        gate, out = (self._linear(*self._exact(f"{name}.conv.pointwise_conv{number}")) for number in (1, 2))
        return Layer(
            self._feed_forward(name, 1),
            self._attention(name),
            Convolution(self._norm(f"{name}.norm_conv"), gate, self._depthwise(*kernel), out),
            self._feed_forward(name, 2),
            self._norm(f"{name}.norm_out"),
        )

    def projection(self) -> Linear:
        return self._linear(*self._exact("encoder_projector"))

    def _feed_forward(self, layer: str, number: int) -> FeedForward:
        widen, narrow = (self._exact(f"{layer}.feed_forward{number}.linear{part}") for part in (1, 2))
        norm = self._norm(f"{layer}.norm_feed_forward{number}")
        return FeedForward(norm, self._linear(*widen), self._linear(narrow[0] / 2, narrow[1] / 2))

    def _attention(self, layer: str) -> Attention:
        name, width, scale = f"{layer}.self_attn", self.shape.width, (self.shape.width // self.shape.heads) ** -0.5
        weight, bias = map(torch.cat, zip(*(self._exact(f"{name}.{part}_proj") for part in "qkv"), strict=True))
        for_content, for_distance = (self._tensor(f"{name}.bias_{part}").flatten() for part in "uv")
        bias[:width] = (bias[:width] + for_content) * scale
        weight[:width] *= scale
        keys = self._sinusoids @ self._tensor(f"{name}.relative_k_proj.weight").T
        positions = Positions(keys.to(self._dtype), ((for_distance - for_content) * scale).to(self._dtype))
        out = self._linear(*self._exact(f"{name}.o_proj"))
        return Attention(self._norm(f"{layer}.norm_self_att"), self._linear(weight, bias), positions, out)

    def _tensor(self, name: str) -> Tensor:
        return torch.tensor(self._checkpoint.tensor(name), device=self._device)

    def _exact(self, name: str) -> tuple[Tensor, Tensor]:
        """A module's weight as a matrix and its bias, in float32."""
        weight = self._tensor(f"{name}.weight").flatten(1)
        has_bias = f"{name}.bias" in self._checkpoint
        return weight, self._tensor(f"{name}.bias") if has_bias else weight.new_zeros(len(weight))

    def _linear(self, weight: Tensor, bias: Tensor) -> Linear:
        return Linear(weight.to(self._dtype), bias.to(self._dtype))

    def _depthwise(self, weight: Tensor, bias: Tensor) -> Depthwise:
        return Depthwise(weight.T.to(self._dtype).contiguous(), bias.to(self._dtype))

    def _norm(self, name: str) -> Norm:
        return Norm(*(self._tensor(f"{name}.{part}").to(self._dtype) for part in ("weight", "bias")))


class Conformer:
    def __init__(self, weights: EncoderWeights, operations: Operations, in_fp8: bool) -> None:
        self._operations, self._heads = operations, weights.shape.heads
        self.subsampling, self.projection = weights.subsampling(), weights.projection()
        layers = map(weights.layer, range(weights.shape.encoder_layers))
        self.layers = list(map(to_fp8, layers) if in_fp8 else layers)

    def __call__(self, windows: Windows, call: CallShape) -> Tensor:
        operations, change = self._operations, self._subsample(windows)
        residual, last = torch.zeros_like(change), None
        arranged = operations.arrange(windows, call, change.dtype)
        for before, attention, convolution, after, norm in self.layers:
            hidden = before.widen(operations.add_norm(residual, change, before.norm, before.widen, last))
            change = before.narrow(operations.swish(hidden, before.narrow))

            normed = operations.add_norm(residual, change, attention.norm, attention.query_key_value)
            joined = attention.query_key_value(normed)
            change = attention.out(operations.attend(joined, attention.positions, self._heads, arranged, attention.out))

            gated = convolution.gate(operations.add_norm(residual, change, convolution.norm, convolution.gate))
            change = convolution.out(operations.convolve(gated, windows, convolution.kernel, convolution.out))

            hidden = after.widen(operations.add_norm(residual, change, after.norm, after.widen))
            change, last = after.narrow(operations.swish(hidden, after.narrow)), norm
        return self.projection(operations.add_norm(residual, change, self.layers[-1].norm, self.projection))

    def _subsample(self, windows: Windows) -> Tensor:
        operations, weights = self._operations, self.subsampling
        image = weights.second_mix(operations.first_convolutions(windows, weights.first, weights.second))
        image = weights.third_mix(operations.halve(image, windows.inside[::4], weights.third))
        return weights.out(image.relu_().flatten(1))


def to_fp8(layer: Layer) -> Layer:
    """The layer with its products in fp8. As for Whisper, the weights bound each input, so no audio overflows it."""

    def quantised(linear: Linear, input_bounds: Tensor) -> Linear:
        return fp8.quantised(linear, input_bounds.max() / fp8.LARGEST)

    def after_norm(norm: Norm, linear: Linear) -> Linear:
        return quantised(linear, norm.weight.float().abs() * len(norm.weight) ** 0.5 + norm.bias.abs())

    def feed_forward(norm: Norm, widen: Linear, narrow: Linear) -> FeedForward:
        # Neither the swish nor a gate makes a value larger.
        return FeedForward(norm, after_norm(norm, widen), quantised(narrow, fp8.output_bounds(norm, widen)))

    norm, joined, positions, out = layer.attention
    value_bounds = fp8.output_bounds(norm, joined).chunk(3)[2]
    attention = Attention(norm, after_norm(norm, joined), positions, quantised(out, value_bounds))
    norm, gate, kernel, out = layer.convolution
    mixed_bounds = fp8.output_bounds(norm, gate).chunk(2)[0] * kernel.weight.float().abs().sum(0) + kernel.bias.abs()
    convolution = Convolution(norm, after_norm(norm, gate), kernel, quantised(out, mixed_bounds))
    return Layer(feed_forward(*layer.before), attention, convolution, feed_forward(*layer.after), layer.norm)
