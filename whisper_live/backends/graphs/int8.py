"""Whisper's layers with 8-bit matrix products."""

from typing import NamedTuple

import numpy as np

from whisper_live.backends.graphs.builder import CONTRIB, Array, Dimensions, Value
from whisper_live.backends.graphs.cpu_layers import CpuLayers
from whisper_live.backends.graphs.layers import NORM_EPSILON

_WEIGHT_STEPS = 64
"""Without VNNI, x86 adds pairs of byte products in 16 bits. 2 * 255 * 64 is the most that cannot overflow."""
_INPUT_STEPS = 127
_GELU_FLOOR = 0.17
_GELU_ZERO = 24


class Rounded(NamedTuple):
    """Bytes that stand for `(integers - zero) / steps * peaks`, with a peak for each vector on the last axis."""

    integers: Value
    peaks: Value
    zero: int
    steps: int


def quantize(weight: Array) -> tuple[Array, Array]:
    """Each row as integers within _WEIGHT_STEPS of zero, and the rows' scales."""
    scales = np.maximum(np.abs(weight).max(axis=1) / _WEIGHT_STEPS, np.finfo(np.float32).tiny)
    return np.rint(weight / scales[:, None]).astype(np.int8), scales.astype(np.float32)


class Int8Layers(CpuLayers):
    """Each position gets its own scale: one with outliers costs the others nothing, and none depends on another."""

    # What the latest `dense` read, what the latest `gelu` gave, and by how much the latest `norm` shrank each channel.
    _last: tuple[Value, Rounded] | None = None
    _activated: Value = ""
    _shrunk: Array = np.ones(1, np.float32)

    def norm(self, x: Value, name: str) -> Value:
        """The loud channels come out quieter, and the next weights make up for it: both round better."""
        gain, bias = (self.checkpoint.tensor(f"{name}.{part}") for part in ("weight", "bias"))
        loudness = np.hypot(gain, bias)
        self._shrunk = np.sqrt(np.maximum(loudness, loudness.mean() / 100))
        operands = x, gain / self._shrunk, bias / self._shrunk
        return self.graph.op("LayerNormalization", *operands, axis=-1, epsilon=NORM_EPSILON)

    def parameters(self, name: str) -> tuple[Array, Array]:
        weight, bias = super().parameters(name)
        return (weight, bias) if name.endswith(("out_proj", "fc2")) else (weight * self._shrunk, bias)

    def dense(self, x: Value, weight: Array, bias: Array | None) -> Value:
        if not self._last or self._last[0] != x:
            self._last = x, self._round_input(x)
        integers, scales = quantize(weight)
        product = self._multiply(self._last[1], integers.T, scales / self._last[1].steps)
        return product if bias is None else self.graph.op("Add", product, bias)

    def gelu(self, x: Value) -> Value:
        self._activated = super().gelu(x)
        return self._activated

    def _round_input(self, x: Value) -> Rounded:
        if x != self._activated:
            return self._round(x, self._peaks(x), 128, _INPUT_STEPS)
        # GELU is hardly ever negative, so nearly all steps go to the positive side.
        op, steps = self.graph.op, 255 - _GELU_ZERO
        peaks = op("Max", op("ReduceMax", x, axes=[-1]), np.array(_GELU_FLOOR * steps / _GELU_ZERO, np.float32))
        return self._round(x, peaks, _GELU_ZERO, steps)

    def _peaks(self, x: Value) -> Value:
        return self.graph.op("ReduceMax", self.graph.op("Abs", x), axes=[-1])

    def _round(self, x: Value, peaks: Value, zero: int, steps: int, dtype: type[np.integer] = np.uint8) -> Rounded:
        scale = np.array(1 / steps, np.float32)
        integers = self.graph.op("QuantizeLinear", self.graph.op("Div", x, peaks), scale, np.array(zero, dtype))
        return Rounded(integers, peaks, zero, steps)

    def _multiply(self, x: Rounded, integers: Array, scales: Array) -> Value:
        """`scales` are those of the columns of `integers`, divided by `x.steps`."""
        op = self.graph.op
        left = op("DequantizeLinear", x.integers, np.array(1 / x.steps, np.float32), np.array(x.zero, np.uint8))
        return op("Mul", op("MatMul", left, op("DequantizeLinear", integers, scales * x.steps, axis=1)), x.peaks)


class FusedInt8Layers(Int8Layers):
    """With ONNX Runtime's own product, which also takes two activations."""

    def store(self, x: Value, name: str, prefix: str) -> None:
        """In bytes, which a step reads three times as fast."""
        op, output, heads, width = self.graph.op, self.graph.output, self.shape.heads, self.head_width
        parts: list[tuple[str, list[int], Dimensions, int]] = [  # With the steps of what each will be multiplied by.
            ("key", [0, 2, 3, 1], [1, heads, width, "run"], _INPUT_STEPS),
            ("value", [0, 2, 1, 3], [1, heads, "run", width], 1),
        ]
        for part, order, dimensions, other_steps in parts:
            vectors = op("Reshape", self.linear(x, f"{name}.{part[0]}_proj"), [0, 0, heads, width])
            rounded = self._round(vectors, self._peaks(vectors), 0, _WEIGHT_STEPS, np.int8)
            output(op("Transpose", rounded.integers, perm=order), f"{prefix}{part}s", np.int8, dimensions)
            scales = op("Div", rounded.peaks, np.array(_WEIGHT_STEPS * other_steps, np.float32))
            scales = op("Transpose", scales, perm=[0, 2, 3, 1])
            output(scales, f"{prefix}{part}_scales", np.float32, [1, heads, 1, "run"])

    def recall(self, queries: Value, prefix: str) -> tuple[Value, Value]:
        graph, op, heads, width = self.graph, self.graph.op, self.shape.heads, self.head_width
        keys = graph.input(f"{prefix}keys", np.int8, [1, heads, width, "window"])
        values = graph.input(f"{prefix}values", np.int8, [1, heads, "window", width])
        key_scales = graph.input(f"{prefix}key_scales", np.float32, [1, heads, 1, "window"])
        value_scales = graph.input(f"{prefix}value_scales", np.float32, [1, heads, 1, "window"])
        queries = self.to_heads(queries)
        scores = self._multiply(self._round(queries, self._peaks(queries), 128, _INPUT_STEPS), keys, key_scales)
        weights = op("Mul", op("Softmax", scores, axis=-1), value_scales)
        rounded = self._round(weights, op("ReduceMax", weights, axes=[-1]), 0, 255)
        return scores, self.from_heads(self._multiply(rounded, values, np.array(1 / 255, np.float32)))

    def _multiply(self, x: Rounded, integers: Value | Array, scales: Value | Array) -> Value:
        operands = x.integers, integers, x.peaks, scales, np.array(x.zero, np.uint8)
        return self.graph.op("MatMulIntegerToFloat", *operands, domain=CONTRIB)
