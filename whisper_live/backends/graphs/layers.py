"""Whisper's layers in plain ONNX operators. A runtime with better ones overrides `dense`, `norm` or `gelu`.

Activations are [batch, positions, width], and "heads" are [batch, heads, positions, head width].
"""

import math
from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from whisper_live.backends.graphs.builder import Array, Graph, Value
from whisper_live.models.whisper.checkpoint import Checkpoint

SelfAttention = Callable[[int, Value], Value]
"""Computes a decoder layer's self-attention, given the layer's index and its concatenated queries, keys and values."""
CrossAttention = Callable[[int, Value], Value]
"""Computes a decoder layer's cross-attention, given the layer's index and its queries."""

NORM_EPSILON = 1e-5


class Layers:
    """Adds layers to `graph`. The query weights include the scale, so attention is just softmax(QK')V."""

    def __init__(
        self,
        graph: Graph,
        checkpoint: Checkpoint,
        dtype: npt.DTypeLike = np.float32,
        advance: Callable[[], None] = lambda: None,
    ) -> None:
        """`advance` is called after each layer of `decoder`."""
        self.graph = graph
        self.checkpoint = checkpoint
        self.shape = checkpoint.shape
        self.head_width = self.shape.width // self.shape.heads
        self.dtype = dtype
        self._advance = advance

    def encoder_layer_end(self, x: Value, attended: Value, layer: int) -> Value:
        """The part of an encoder layer that follows its attention."""
        name = f"encoder.layers.{layer}"
        return self._feed_forward(self.add(x, self.linear(attended, f"{name}.self_attn.out_proj")), name)

    def convolution(self, x: Value, name: str, stride: int) -> Value:
        weight, bias = self.weight(f"{name}.weight"), self.weight(f"{name}.bias")
        return self.gelu(self.graph.op("Conv", x, weight, bias, kernel_shape=[3], pads=[1, 1], strides=[stride]))

    def decoder(self, x: Value, self_attention: SelfAttention, cross_attention: CrossAttention) -> Value:
        """Decode embedded tokens. `linear(result, "proj_out")` gives the logits. The caller keeps the caches."""
        for layer in range(self.shape.decoder_layers):
            name = f"decoder.layers.{layer}"
            attended = self_attention(layer, self._queries_keys_values(x, name))
            x = self.add(x, self.linear(attended, f"{name}.self_attn.out_proj"))
            queries = self.linear(self.norm(x, f"{name}.encoder_attn_layer_norm"), f"{name}.encoder_attn.q_proj")
            x = self.add(x, self.linear(cross_attention(layer, queries), f"{name}.encoder_attn.out_proj"))
            x = self._feed_forward(x, name)
            self._advance()
        return self.norm(x, "decoder.layer_norm")

    def linear(self, x: Value, *names: str) -> Value:
        """Apply the checkpoint's linear layers `names` in one product. Their outputs are concatenated."""
        weight, bias = map(np.concatenate, zip(*map(self.parameters, names), strict=True))
        return self.dense(x, weight, bias if bias.any() else None)

    def parameters(self, name: str) -> tuple[Array, Array]:
        """A linear layer's weight and bias."""
        weight = self.checkpoint.tensor(f"{name}.weight")
        has_bias = f"{name}.bias" in self.checkpoint
        bias = self.checkpoint.tensor(f"{name}.bias") if has_bias else np.zeros(len(weight), np.float32)
        scale = self.head_width**-0.5 if name.endswith("q_proj") else 1.0
        return weight * scale, bias * scale

    def dense(self, x: Value, weight: Array, bias: Array | None) -> Value:
        """`weight` is [outputs, inputs]."""
        product = self.graph.op("MatMul", x, weight.T.astype(self.dtype))
        return product if bias is None else self.graph.op("Add", product, bias.astype(self.dtype))

    def scores(self, query_heads: Value, key_heads: Value) -> Value:
        return self.graph.op("MatMul", query_heads, self.graph.op("Transpose", key_heads, perm=[0, 1, 3, 2]))

    def mix(self, scores: Value, value_heads: Value) -> Value:
        """The mean of the values, weighted by the softmax of `scores`, as activations."""
        return self.from_heads(self.graph.op("MatMul", self.graph.op("Softmax", scores, axis=-1), value_heads))

    def to_heads(self, x: Value) -> Value:
        split = self.graph.op("Reshape", x, [0, 0, self.shape.heads, self.head_width])
        return self.graph.op("Transpose", split, perm=[0, 2, 1, 3])

    def from_heads(self, heads: Value) -> Value:
        return self.graph.op("Reshape", self.graph.op("Transpose", heads, perm=[0, 2, 1, 3]), [0, 0, self.shape.width])

    def split(self, x: Value, count: int) -> list[Value]:
        """Split `count` concatenated activations."""
        return self.graph.ops(count, "Split", x, [self.shape.width] * count, axis=-1)

    def norm(self, x: Value, name: str) -> Value:
        gain, bias = self.weight(f"{name}.weight"), self.weight(f"{name}.bias")
        return self.graph.op("LayerNormalization", x, gain, bias, axis=-1, epsilon=NORM_EPSILON)

    def gelu(self, x: Value) -> Value:
        """GELU, as the pattern of operators that runtimes recognise and fuse."""
        op = self.graph.op
        gate = op("Add", op("Erf", op("Div", x, np.array(math.sqrt(2), self.dtype))), np.array(1, self.dtype))
        return op("Mul", op("Mul", x, gate), np.array(0.5, self.dtype))

    def add(self, x: Value, y: Value) -> Value:
        return self.graph.op("Add", x, y)

    def weight(self, name: str) -> Value:
        return self.graph.constant(self.checkpoint.tensor(name).astype(self.dtype))

    def _queries_keys_values(self, x: Value, layer_name: str) -> Value:
        normed = self.norm(x, f"{layer_name}.self_attn_layer_norm")
        return self.linear(normed, *(f"{layer_name}.self_attn.{part}_proj" for part in "qkv"))

    def _feed_forward(self, x: Value, layer_name: str) -> Value:
        hidden = self.gelu(self.linear(self.norm(x, f"{layer_name}.final_layer_norm"), f"{layer_name}.fc1"))
        return self.add(x, self.linear(hidden, f"{layer_name}.fc2"))
