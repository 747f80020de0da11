"""Whisper's layers as a CPU runs them, in float32."""

import numpy as np

from whisper_live.backends.graphs.builder import Array, Value
from whisper_live.backends.graphs.layers import Layers


def window_axis(name: str) -> int:
    """Along which axis the tensors that `store` gives for several runs of positions are joined."""
    return 2 if name.endswith("values") else 3


class CpuLayers(Layers):
    def parameters(self, name: str) -> tuple[Array, Array]:
        weight, bias = super().parameters(name)
        if name.endswith("v_proj"):
            # Attention takes a mean of the values, so their bias can wait for the next layer's, which saves a pass.
            bias = np.zeros_like(bias)
        elif name.endswith("out_proj"):
            bias = bias + (weight * super().parameters(name.replace("out_proj", "v_proj"))[1]).sum(axis=1)
        elif name == "proj_out":
            # What all tokens have in common changes no probability, and would take most of an integer's range.
            weight = weight - weight.mean(axis=0)
        return weight, bias

    def convolve(self, mel: Value, kept: Value) -> Value:
        """The `kept` positions of `convolutions`. The second one is a `dense`, and can so be done in integers."""
        op = self.graph.op
        x = op("Pad", op("Transpose", self.convolution(mel, "encoder.conv1", 1), perm=[0, 2, 1]), [0, 1, 0, 0, 0, 0])
        frames = op("Add", op("Mul", op("Unsqueeze", kept, [1]), 2), [0, 1, 2])
        x = op("Reshape", op("Gather", x, frames, axis=1), [0, 0, 3 * self.shape.width])
        weight, bias = (self.checkpoint.tensor(f"encoder.conv2.{part}") for part in ("weight", "bias"))
        return self.gelu(self.dense(x, weight.transpose(0, 2, 1).reshape(len(weight), -1), bias))

    def store(self, x: Value, name: str, prefix: str) -> None:
        """Give the keys and values that the attention layer `name` makes of a run of positions, as outputs."""
        heads, width = self.shape.heads, self.head_width
        keys = self.graph.op("Reshape", self.linear(x, f"{name}.k_proj"), [0, 0, heads, width])
        keys = self.graph.op("Transpose", keys, perm=[0, 2, 3, 1])
        self.graph.output(keys, f"{prefix}keys", np.float32, [1, heads, width, "run"])
        values = self.to_heads(self.linear(x, f"{name}.v_proj"))
        self.graph.output(values, f"{prefix}values", np.float32, [1, heads, "run", width])

    def recall(self, queries: Value, prefix: str) -> tuple[Value, Value]:
        """Attend to inputs that hold what `store` gave for a whole window. Returns the scores, and the activations."""
        heads, width = self.shape.heads, self.head_width
        keys = self.graph.input(f"{prefix}keys", np.float32, [1, heads, width, "window"])
        values = self.graph.input(f"{prefix}values", np.float32, [1, heads, "window", width])
        scores = self.graph.op("MatMul", self.to_heads(queries), keys)
        return scores, self.mix(scores, values)
