"""Encoder layers whose matrix products run in 8-bit floating point.

No calibration is needed. A normalised vector has the length sqrt(width), which bounds the input of every product in a
layer. Each input is scaled so that its bound is the largest fp8 number, so nothing overflows on any audio. Because fp8
is a floating-point format, values far below the bound keep their relative precision.
"""

import math

import torch
from torch import Tensor

from whisper_live.backends.pytorch.model import Layer
from whisper_live.backends.pytorch.operations import Fp8Scales, Linear, Norm

FP8 = torch.float8_e4m3fn
LARGEST = 448.0
_EXACT_LAYERS = 2
"""The encoder's first layers stay in float16. In turbo they cause a third of what fp8 changes in the tokens' odds."""


def mostly_fp8(index: int, layer: Layer) -> Layer:
    """The encoder's layer at this index, as `--compute_type fp8` runs it."""
    return layer if index < _EXACT_LAYERS else to_fp8(layer)


def to_fp8(layer: Layer) -> Layer:
    width = len(layer.attention_norm.weight)
    attention_norm, attention_scale = _scaled_norm(layer.attention_norm)
    network_norm, network_scale = _scaled_norm(layer.network_norm)
    # Attention averages the values, so their bound holds for its result. Scaling the values scales that result.
    value_scale = output_bounds(layer.attention_norm, layer.query_key_value)[2 * width :].max() / LARGEST
    factors = torch.ones_like(layer.query_key_value.bias, dtype=torch.float32)
    factors[2 * width :] /= value_scale
    weight, bias, _ = layer.query_key_value
    query_key_value = Linear(weight * factors[:, None], (bias * factors).to(bias.dtype))
    # GELU never makes a value larger.
    hidden_scale = output_bounds(layer.network_norm, layer.widen).max() / LARGEST
    return Layer(
        attention_norm,
        quantised(query_key_value, attention_scale),
        quantised(layer.attention_out, value_scale),
        network_norm,
        quantised(layer.widen, network_scale),
        quantised(layer.narrow, hidden_scale),
    )


def _scaled_norm(norm: Norm) -> tuple[Norm, Tensor]:
    """The norm with its output divided by a scale, and that scale."""
    weight, bias = norm.weight.float(), norm.bias.float()
    scale = (weight.abs() * len(weight) ** 0.5 + bias.abs()).max() / LARGEST
    return Norm(weight / scale, bias / scale), scale


def output_bounds(norm: Norm, linear: Linear) -> Tensor:
    """The largest magnitude that each output of `linear` can reach after `norm`, by the Cauchy-Schwarz inequality."""
    weight = linear.weight.float()
    lengths: Tensor = torch.linalg.vector_norm(weight * norm.weight, dim=1)
    return lengths * math.sqrt(len(norm.weight)) + (weight @ norm.bias.float() + linear.bias).abs()


def quantised(linear: Linear, input_scale: Tensor) -> Linear:
    weight = linear.weight.float()
    scale = weight.abs().max() / LARGEST
    return Linear((weight / scale).to(FP8), linear.bias, Fp8Scales(input_scale, scale))
