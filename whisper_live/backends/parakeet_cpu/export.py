"""Exporting a Parakeet checkpoint as ONNX graphs. Their file and tensor names are part of the cache format.

The encoder is split into stages, just before each attention, as Whisper's is. A stage runs on any chunk of frames, so
threads can share a window, work can stop in between, and no more than one layer's weights are ever read at once.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from whisper_live.backends.graphs.builder import CONTRIB, Array, Graph, Value
from whisper_live.backends.graphs.cpu_layers import quantize_weight
from whisper_live.models.parakeet.checkpoint import NORM_EPSILON, Checkpoint, Shape
from whisper_live.models.parakeet.features import relative_positions
from whisper_live.models.parakeet.job import MAX_FRAMES

PREDICTOR = "predictor.onnx"
JOINT = "joint.onnx"
OUTPUT_PREFIX = "next_"

_SILU_FLOOR = 0.2785
"""SiLU's output is never below minus this."""
_STEPS_BELOW_ZERO = 16
"""Of the 255 steps in which SiLU's output is quantized."""
_TINY = 1e-20
"""It keeps a divisor from being zero."""


def encoder_files(shape: Shape) -> list[str]:
    return [f"encoder{stage}.onnx" for stage in range(shape.encoder_layers + 1)]


def export_graphs(checkpoint: Checkpoint, int8: bool, folder: Path, advance: Callable[[], None]) -> None:
    """Write the graphs, and call `advance` after each of `encoder_files`."""
    for stage, name in enumerate(encoder_files(checkpoint.shape)):
        layers = _Layers(Graph(folder / name), checkpoint, int8)
        layers.encoder_stage(stage)
        layers.graph.save()
        advance()
    for name, add in ((PREDICTOR, _Layers.predictor), (JOINT, _Layers.joint)):
        add(layers := _Layers(Graph(folder / name), checkpoint, int8))
        layers.graph.save()


class _Layers:
    """Adds a checkpoint's layers to one graph. Activations are [frames, width]."""

    def __init__(self, graph: Graph, checkpoint: Checkpoint, int8: bool) -> None:
        self.graph = graph
        self._op = graph.op
        self._checkpoint = checkpoint
        self._tensor = checkpoint.tensor
        self._shape = checkpoint.shape
        self._int8 = int8

    def encoder_stage(self, stage: int) -> None:
        """Stage 0 reads the spectrogram. A stage's outputs are named as the next one's inputs, after OUTPUT_PREFIX.

        Convolutions need frames on both sides of a chunk. `inner` lists those of the input that belong to the chunk.
        """
        graph, shape = self.graph, self._shape
        inner = graph.input("inner", np.int64, ["chunk"])
        x = self._layer_end(stage - 1, inner) if stage else self._subsample(inner)
        if stage == shape.encoder_layers:
            outputs = {"x": self._float_dense(x, *self._parameters("encoder_projector"))}
        else:
            layer = f"encoder.layers.{stage}"
            x = self._feed_forward(x, layer, "feed_forward1")
            parts = [self._parameters(f"{layer}.self_attn.{part}_proj") for part in "qkv"]
            joined = self._normed_dense(x, f"{layer}.norm_self_att", *map(np.concatenate, zip(*parts, strict=True)))
            queries, keys, values = graph.ops(3, "Split", joined, axis=1)
            outputs = {"x": x, "queries": queries, "keys": keys, "values": values}
        for name, value in outputs.items():
            graph.output(value, OUTPUT_PREFIX + name, np.float32, ["chunk", f"{name}_width"])

    def predictor(self) -> None:
        """One step of the prediction network. Its state is each layer's output and then its cell."""
        graph, op, shape = self.graph, self._op, self._shape
        dimensions = 2 * shape.decoder_layers, shape.decoder_width
        x = op("Gather", self._tensor("decoder.embedding.weight"), graph.input("token", np.int64, [1]))
        state = graph.ops(dimensions[0], "Split", graph.input("state", np.float32, dimensions), axis=0)
        for layer in range(shape.decoder_layers):
            gates = []
            for source, kind in ((x, "ih"), (state[2 * layer], "hh")):
                weight, bias = (self._tensor(f"decoder.lstm.{part}_{kind}_l{layer}") for part in ("weight", "bias"))
                gates.append(self._dense(source, weight, bias))
            admit, keep, update, emit = graph.ops(4, "Split", op("Add", *gates), axis=1)
            kept = op("Mul", op("Sigmoid", keep), state[2 * layer + 1])
            cell = op("Add", kept, op("Mul", op("Sigmoid", admit), op("Tanh", update)))
            x = op("Mul", op("Sigmoid", emit), op("Tanh", cell))
            state[2 * layer : 2 * layer + 2] = x, cell
        prediction = self._float_dense(x, *self._parameters("decoder.decoder_projector"))
        graph.output(prediction, "prediction", np.float32, [1, shape.decoder_width])
        graph.output(op("Concat", *state, axis=0), f"{OUTPUT_PREFIX}state", np.float32, dimensions)

    def joint(self) -> None:
        """The logits for any number of sums of an encoded frame and a prediction."""
        shape, (weight, bias) = self._shape, self._parameters("joint.head")
        x = self._op("Relu", self.graph.input("sums", np.float32, ["pairs", shape.decoder_width]))
        for group in (weight[: shape.vocabulary_size], weight[shape.vocabulary_size :]):
            group -= np.median(group, axis=0)  # What all share changes no probability, but would use up the int8 range.
        self.graph.output(self._dense(x, weight, bias, floor=0), "logits", np.float32, ["pairs", len(weight)])

    def _subsample(self, inner: Value) -> Value:
        op, shape = self._op, self._shape

        def convolve(x: Value, index: int, **attributes: Any) -> Value:
            name = f"encoder.subsampling.layers.{index}"
            return op("Conv", x, self._tensor(f"{name}.weight"), self._tensor(f"{name}.bias"), **attributes)

        halving: dict[str, Any] = {"strides": [2, 2], "pads": [1] * 4}
        x = op("Unsqueeze", self.graph.input("mel", np.float32, ["mel_frames", shape.mel_bins]), [0, 1])
        x = op("Relu", convolve(x, 0, **halving))
        for index in (2, 5):
            x = op("Relu", convolve(convolve(x, index, group=shape.subsampling_channels, **halving), index + 1))
        x = op("Gather", op("Flatten", op("Transpose", x, perm=[2, 0, 1, 3])), inner)
        weight, bias = self._parameters("encoder.subsampling.linear")
        return self._float_dense(x, weight * shape.input_scale, bias * shape.input_scale)

    def _layer_end(self, index: int, inner: Value) -> Value:
        """A Conformer layer from its attention on."""
        op, layer, shape = self._op, f"encoder.layers.{index}", self._shape
        x = self.graph.input("x", np.float32, ["frames", shape.width])
        x = op(
            "Add", x, self._dense(self._attend(f"{layer}.self_attn"), *self._parameters(f"{layer}.self_attn.o_proj"))
        )
        doubled = self._normed_dense(x, f"{layer}.norm_conv", *self._parameters(f"{layer}.conv.pointwise_conv1"))
        signal, gate = self.graph.ops(2, "Split", doubled, axis=1)
        gated = op("Mul", signal, op("Sigmoid", gate))
        kernels, bias = self._checkpoint.depthwise_convolution(index)
        # As an image of one column, because ONNX Runtime's fast depthwise convolution has two dimensions.
        image = op("Unsqueeze", op("Transpose", gated), [0, 2])
        pads = [0, shape.kernel_frames // 2] * 2
        image = op("Conv", image, kernels[:, None, None], bias, group=shape.width, pads=pads)
        convolved = self._silu(op("Gather", op("Transpose", op("Squeeze", image, [0, 2])), inner))
        convolved = self._dense(convolved, *self._parameters(f"{layer}.conv.pointwise_conv2"), floor=_SILU_FLOOR)
        x = self._feed_forward(op("Add", op("Gather", x, inner), convolved), layer, "feed_forward2")
        return self._norm(x, self._tensor(f"{layer}.norm_out.weight"), self._tensor(f"{layer}.norm_out.bias"))

    def _attend(self, name: str) -> Value:
        """Attention with relative positions, from the chunk's queries to the whole window.

        `reach` lists the rows of `relative_positions(MAX_FRAMES, ...)` that are needed, and `distances` says which
        of those lies between each query and each key.
        """
        graph, op, shape = self.graph, self._op, self._shape
        head_width = shape.width // shape.heads

        def heads(x: Value, order: list[int]) -> Value:
            return op("Transpose", op("Reshape", x, [0, shape.heads, head_width]), perm=order)

        queries = graph.input("queries", np.float32, ["frames", shape.width])
        keys, values = (graph.input(part, np.float32, ["window", shape.width]) for part in ("keys", "values"))
        table = relative_positions(MAX_FRAMES, shape.width) @ self._tensor(f"{name}.relative_k_proj.weight").T
        positions = op("Gather", table, graph.input("reach", np.int64, ["reach"]))
        by_content, by_distance = (
            op("MatMul", heads(op("Add", queries, self._tensor(bias).ravel()), [1, 0, 2]), heads(other, [1, 2, 0]))
            for bias, other in ((f"{name}.bias_u", keys), (f"{name}.bias_v", positions))
        )
        distances = graph.input("distances", np.int64, [shape.heads, "frames", "window"])
        scores = op("Add", by_content, op("GatherElements", by_distance, distances, axis=2))
        weights = op("Softmax", op("Mul", scores, np.array(head_width**-0.5, np.float32)), axis=-1)
        return op("Flatten", op("Transpose", op("MatMul", weights, heads(values, [1, 0, 2])), perm=[1, 0, 2]))

    def _feed_forward(self, x: Value, layer: str, name: str) -> Value:
        hidden = self._normed_dense(x, f"{layer}.norm_{name}", *self._parameters(f"{layer}.{name}.linear1"))
        weight, bias = self._parameters(f"{layer}.{name}.linear2")
        return self._op("Add", x, self._dense(self._silu(hidden), weight / 2, bias / 2, floor=_SILU_FLOOR))

    def _silu(self, x: Value) -> Value:
        return self._op("Mul", x, self._op("Sigmoid", x))

    def _norm(self, x: Value, gain: Array, shift: Array) -> Value:
        return self._op("LayerNormalization", x, gain, shift, axis=-1, epsilon=NORM_EPSILON)

    def _normed_dense(self, x: Value, norm: str, weight: Array, bias: Array) -> Value:
        """A layer norm and a dense layer.

        A few of the norm's channels are large and hardly used, and would take up the int8 range. So each channel is
        scaled by the size of the weights that read it, and those weights by the inverse.
        """
        gain, shift = self._tensor(f"{norm}.weight"), self._tensor(f"{norm}.bias")
        sizes = np.linalg.norm(weight, axis=0) + _TINY
        return self._dense(self._norm(x, gain * sizes, np.zeros_like(shift)), weight / sizes, bias + weight @ shift)

    def _parameters(self, name: str) -> tuple[Array, Array]:
        """The weight, as [outputs, inputs], and the bias of a dense layer or a pointwise convolution."""
        weight, bias = self._tensor(f"{name}.weight"), self._checkpoint.bias(name)
        return weight.reshape(len(weight), -1), np.zeros(len(weight), np.float32) if bias is None else bias

    def _float_dense(self, x: Value, weight: Array, bias: Array) -> Value:
        return self._op("Gemm", x, weight, bias, transB=1)

    def _dense(self, x: Value, weight: Array, bias: Array, floor: float | None = None) -> Value:
        """In int8, each frame has its own scale. `floor` says that no input is below minus that."""
        if not self._int8:
            return self._float_dense(x, weight, bias)
        op = self._op
        if floor is None:
            peaks, zero = op("ReduceMax", op("Abs", x), axes=[-1]), 128
        else:  # Nearly all steps go to the positive side.
            peaks, zero = op("ReduceMax", x, axes=[-1]), _STEPS_BELOW_ZERO if floor else 0
        steps = 255 - zero
        peaks = op("Max", peaks, np.array((floor or 0) * steps / _STEPS_BELOW_ZERO + _TINY, np.float32))
        integers = op("QuantizeLinear", op("Div", x, peaks), np.array(1 / steps, np.float32), np.array(zero, np.uint8))
        weights, scales = quantize_weight(weight)
        operands = integers, weights.T, peaks, scales / steps, np.array(zero, np.uint8)
        product = op("MatMulIntegerToFloat", *operands, domain=CONTRIB)
        return op("Add", product, bias) if bias.any() else product
