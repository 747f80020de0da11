"""Whisper's layers with 8-bit matrix products, in ONNX Runtime's operators."""

import numpy as np

from whisper_live.backends.graphs.builder import CONTRIB, Array, Value
from whisper_live.backends.graphs.layers import Layers

WEIGHT_STEPS = 64
"""Without VNNI, x86 adds pairs of byte products in 16 bits. 2 * 255 * 64 is the most that cannot overflow."""
_GELU_FLOOR = 0.17
_GELU_ZERO = 24


def quantize(weight: Array, steps: int) -> tuple[Array, Array]:
    """Each row as integers within `steps` of zero, and the rows' scales."""
    scales = np.maximum(np.abs(weight).max(axis=1), np.finfo(np.float32).tiny * steps) / steps
    return np.rint(weight / scales[:, None]).astype(np.int8), scales.astype(np.float32)


class Int8Layers(Layers):
    """Each position gets its own scale: one with outliers costs the others nothing, and none depends on another."""

    _activated = ""

    def dense(self, x: Value, weight: Array, bias: Array | None) -> Value:
        op = self.graph.op
        if x == self._activated:
            # GELU is hardly ever negative, so nearly all steps go to the positive side.
            zero, steps = _GELU_ZERO, 255 - _GELU_ZERO
            peaks = op("Max", op("ReduceMax", x, axes=[2]), np.array(_GELU_FLOOR * steps / zero, np.float32))
        else:
            zero, steps = 128, 127
            peaks = op("ReduceMax", op("Abs", x), axes=[2])
        rounded = op("QuantizeLinear", op("Div", x, peaks), np.array(1 / steps, np.float32), np.array(zero, np.uint8))
        integers, scales = quantize(weight, WEIGHT_STEPS)
        operands = rounded, integers.T, peaks, scales / steps, np.array(zero, np.uint8)
        product = op("MatMulIntegerToFloat", *operands, domain=CONTRIB)
        return product if bias is None else op("Add", product, bias)

    def gelu(self, x: Value) -> Value:
        self._activated = self.graph.op("Gelu", x, domain=CONTRIB)
        return self._activated
