"""Whisper's layers for CPUs: in float32, in int8 with standard operators, and in int8 with ONNX Runtime's own."""

from typing import NamedTuple

import numpy as np

from whisper_live.backends.graphs.builder import CONTRIB, Array, Dimensions, Value, element_type
from whisper_live.backends.graphs.layers import NORM_EPSILON, Layers

WINDOW_BIAS = "window_bias"
"""The graph input that is added to the attention scores of a window's positions."""

_WEIGHT_STEPS = 64
"""Weights use 7 bits. Without VNNI, x86 adds pairs of byte products in 16 bits, which 2 * 255 * 64 just fits."""
_INPUT_STEPS = 127
_GELU_FLOOR = 0.17
"""GELU's output is never below minus this."""
_GELU_ZERO = 24


def position_axis(name: str) -> int:
    """The axis that counts positions in the output `name` of `output_keys_and_values`."""
    return 2 if name.endswith("values") else 3


class CpuLayers(Layers):
    def parameters(self, name: str) -> tuple[Array, Array]:
        weight, bias = super().parameters(name)
        if name.endswith("v_proj"):
            # Attention is a weighted mean of the values, so their bias can be folded into that of out_proj.
            bias = np.zeros_like(bias)
        elif name.endswith("out_proj"):
            bias = bias + (weight * super().parameters(name.replace("out_proj", "v_proj"))[1]).sum(axis=1)
        elif name == "proj_out":
            # The mean over all tokens changes no probability, but would use up most of the int8 range.
            weight = weight - weight.mean(axis=0)
        return weight, bias

    def convolve(self, mel: Value, kept: Value) -> Value:
        """The `kept` positions after both convolutions. The second is a `dense`, so that it can be quantized."""
        op = self.graph.op
        x = op("Pad", op("Transpose", self.convolution(mel, "encoder.conv1", 1), perm=[0, 2, 1]), [0, 1, 0, 0, 0, 0])
        frames = op("Add", op("Mul", op("Unsqueeze", kept, [1]), 2), [0, 1, 2])
        x = op("Reshape", op("Gather", x, frames, axis=1), [0, 0, 3 * self.shape.width])
        weight, bias = (self.checkpoint.tensor(f"encoder.conv2.{part}") for part in ("weight", "bias"))
        return self.gelu(self.dense(x, weight.transpose(0, 2, 1).reshape(len(weight), -1), bias))

    def output_keys_and_values(self, x: Value, name: str, prefix: str) -> None:
        """Add graph outputs for the keys and values that the attention layer `name` computes from the chunk `x`."""
        heads, width = self.shape.heads, self.head_width
        keys = self.graph.op("Reshape", self.linear(x, f"{name}.k_proj"), [0, 0, heads, width])
        keys = self.graph.op("Transpose", keys, perm=[0, 2, 3, 1])
        self.graph.output(keys, f"{prefix}keys", np.float32, [1, heads, width, "run"])
        values = self.to_heads(self.linear(x, f"{name}.v_proj"))
        self.graph.output(values, f"{prefix}values", np.float32, [1, heads, "run", width])

    def attend_to_inputs(self, queries: Value, prefix: str, jobs: int | str) -> tuple[Value, Value]:
        """Attend to new graph inputs that hold a window's keys and values for each job. Returns scores and result."""
        heads, width = self.shape.heads, self.head_width
        keys = self.graph.input(f"{prefix}keys", np.float32, (jobs, heads, width, "window"))
        values = self.graph.input(f"{prefix}values", np.float32, (jobs, heads, "window", width))
        scores = self.graph.op("MatMul", self.to_heads(queries), keys)
        return scores, self.mix(self.add(scores, WINDOW_BIAS), values)

    def output_for_encoder(self, x: Value, name: str, prefix: str) -> None:
        """As `output_keys_and_values`, for the encoder's own attention."""
        self.output_keys_and_values(x, name, prefix)

    def attend_in_encoder(self, queries: Value) -> Value:
        """Attend to new graph inputs that hold a whole window's `output_for_encoder`."""
        return self.attend_to_inputs(queries, "", jobs=1)[1]


class Quantized(NamedTuple):
    """Integers that stand for `(integers - zero) / steps * peaks`, with a peak for each vector on the last axis."""

    integers: Value
    peaks: Value
    zero: int
    steps: int


def quantize_weight(weight: Array) -> tuple[Array, Array]:
    """Returns the weight as integers of at most _WEIGHT_STEPS in magnitude, and a scale for each row."""
    scales = np.maximum(np.abs(weight).max(axis=1) / _WEIGHT_STEPS, np.finfo(np.float32).tiny)
    return np.rint(weight / scales[:, None]).astype(np.int8), scales.astype(np.float32)


class Int8Layers(CpuLayers):
    """Quantizes each position with its own scale, so that no position's outliers or presence affect another."""

    _last_input: tuple[Value, Quantized] | None = None  # So that layers with the same input quantize it once.
    _last_gelu: Value = ""
    _norm_divisors: Array = np.ones(1, np.float32)  # What the latest `norm` divided each channel by.
    _query_steps = 1  # The keys' scales are divided by this, for queries that are quantized.

    def norm(self, x: Value, name: str) -> Value:
        """Scale large channels down, as SmoothQuant does. `parameters` scales the next layer's weights up to match."""
        gain, bias = (self.checkpoint.tensor(f"{name}.{part}") for part in ("weight", "bias"))
        magnitude = np.hypot(gain, bias)
        self._norm_divisors = np.sqrt(np.maximum(magnitude, magnitude.mean() / 100))
        operands = x, gain / self._norm_divisors, bias / self._norm_divisors
        return self.graph.op("LayerNormalization", *operands, axis=-1, epsilon=NORM_EPSILON)

    def parameters(self, name: str) -> tuple[Array, Array]:
        weight, bias = super().parameters(name)
        return (weight, bias) if name.endswith(("out_proj", "fc2")) else (weight * self._norm_divisors, bias)

    def dense(self, x: Value, weight: Array, bias: Array | None) -> Value:
        if not self._last_input or self._last_input[0] != x:
            self._last_input = x, self._quantize_input(x)
        integers, scales = quantize_weight(weight)
        product = self._multiply(self._last_input[1], integers.T, scales / self._last_input[1].steps)
        return product if bias is None else self.graph.op("Add", product, bias)

    def gelu(self, x: Value) -> Value:
        self._last_gelu = super().gelu(x)
        return self._last_gelu

    def output_for_encoder(self, x: Value, name: str, prefix: str) -> None:
        """Output them in int8. A live pass gathers many times more than it computes, from its past and from silence."""
        op, output, heads, width = self.graph.op, self.graph.output, self.shape.heads, self.head_width
        parts: list[tuple[str, list[int], Dimensions, int]] = [
            ("key", [0, 2, 3, 1], [1, heads, width, "run"], _WEIGHT_STEPS * self._query_steps),
            ("value", [0, 2, 1, 3], [1, heads, "run", width], _WEIGHT_STEPS),
        ]
        for part, order, dimensions, divisor in parts:
            vectors = op("Reshape", self.linear(x, f"{name}.{part[0]}_proj"), [0, 0, heads, width])
            quantized = self._quantize(vectors, self._peaks(vectors), 0, _WEIGHT_STEPS, np.int8)
            output(op("Transpose", quantized.integers, perm=order), f"{prefix}{part}s", np.int8, dimensions)
            scales = op("Transpose", op("Div", quantized.peaks, np.array(divisor, np.float32)), perm=[0, 2, 3, 1])
            output(scales, f"{prefix}{part}_scales", np.float32, [1, heads, 1, "run"])

    def attend_in_encoder(self, queries: Value) -> Value:
        """The weights stay in float32, because they are spread too thinly for 8 bits."""
        op, (keys, values, key_scales, value_scales) = self.graph.op, self._int8_inputs("", jobs=1)
        values = op("Mul", self._as_float(values), op("Reshape", value_scales, [0, 0, -1, 1]))
        return self.mix(self.add(self._int8_scores(self.to_heads(queries), keys, key_scales), WINDOW_BIAS), values)

    def _int8_scores(self, query_heads: Value, keys: Value, key_scales: Value) -> Value:
        return self.graph.op("MatMul", query_heads, self.graph.op("Mul", self._as_float(keys), key_scales))

    def _as_float(self, integers: Value) -> Value:
        return self.graph.op("Cast", integers, to=element_type(np.float32))

    def _int8_inputs(self, prefix: str, jobs: int | str) -> list[Value]:
        """New graph inputs for what `output_for_encoder` gives: keys, values, and the scales of each."""
        add_input, heads, width = self.graph.input, self.shape.heads, self.head_width
        return [
            add_input(f"{prefix}keys", np.int8, (jobs, heads, width, "window")),
            add_input(f"{prefix}values", np.int8, (jobs, heads, "window", width)),
            *(add_input(f"{prefix}{part}_scales", np.float32, (jobs, heads, 1, "window")) for part in ("key", "value")),
        ]

    def _quantize_input(self, x: Value) -> Quantized:
        if x != self._last_gelu:
            return self._quantize(x, self._peaks(x), 128, _INPUT_STEPS)
        # GELU is hardly ever negative, so nearly all steps go to the positive side.
        op, steps = self.graph.op, 255 - _GELU_ZERO
        peaks = op("Max", op("ReduceMax", x, axes=[-1]), np.array(_GELU_FLOOR * steps / _GELU_ZERO, np.float32))
        return self._quantize(x, peaks, _GELU_ZERO, steps)

    def _peaks(self, x: Value) -> Value:
        return self.graph.op("ReduceMax", self.graph.op("Abs", x), axes=[-1])

    def _quantize(self, x: Value, peaks: Value, zero: int, steps: int, dtype: type[np.integer] = np.uint8) -> Quantized:
        scale = np.array(1 / steps, np.float32)
        integers = self.graph.op("QuantizeLinear", self.graph.op("Div", x, peaks), scale, np.array(zero, dtype))
        return Quantized(integers, peaks, zero, steps)

    def _multiply(self, x: Quantized, integers: Array, scales: Array) -> Value:
        """`scales` are those of the columns of `integers`, divided by `x.steps`."""
        op = self.graph.op
        left = op("DequantizeLinear", x.integers, np.array(1 / x.steps, np.float32), np.array(x.zero, np.uint8))
        return op("Mul", op("MatMul", left, op("DequantizeLinear", integers, scales * x.steps, axis=1)), x.peaks)


class FusedInt8Layers(Int8Layers):
    """Uses ONNX Runtime's MatMulIntegerToFloat, which can also multiply two activations, as attention does."""

    _query_steps = _INPUT_STEPS

    def output_keys_and_values(self, x: Value, name: str, prefix: str) -> None:
        """Output them in int8, which a decoder step reads three times as fast as float32."""
        self.output_for_encoder(x, name, prefix)

    def attend_to_inputs(self, queries: Value, prefix: str, jobs: int | str) -> tuple[Value, Value]:
        op, (keys, values, key_scales, value_scales) = self.graph.op, self._int8_inputs(prefix, jobs)
        scores = self._int8_scores(self.to_heads(queries), keys, key_scales)
        weights = op("Mul", op("Softmax", self.add(scores, WINDOW_BIAS), axis=-1), value_scales)
        quantized = self._quantize(weights, op("ReduceMax", weights, axes=[-1]), 0, 255)
        return scores, self.from_heads(self._multiply(quantized, values, np.array(1 / 255, np.float32)))

    def _int8_scores(self, query_heads: Value, keys: Value, key_scales: Value) -> Value:
        quantized = self._quantize(query_heads, self._peaks(query_heads), 128, _INPUT_STEPS)
        return self._multiply(quantized, keys, key_scales)

    def _multiply(self, x: Quantized, integers: Value | Array, scales: Value | Array) -> Value:
        operands = x.integers, integers, x.peaks, scales, np.array(x.zero, np.uint8)
        return self.graph.op("MatMulIntegerToFloat", *operands, domain=CONTRIB)
