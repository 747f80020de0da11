"""What Parakeet's folder holds: its encoder as an ONNX graph for TensorRT, and the decoder's weights."""

from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor
from torch.nn import functional

from whisper_live.backends.graphs.builder import Graph, Value
from whisper_live.backends.parakeet_torch.decoder import weight_names
from whisper_live.backends.parakeet_torch.encoder import Attention, Convolution, EncoderWeights, FeedForward
from whisper_live.backends.parakeet_torch.operations import Depthwise
from whisper_live.backends.parakeet_torch.packing import ROW_COUNTS, ROW_FRAMES
from whisper_live.backends.pytorch.operations import Linear, Norm
from whisper_live.backends.tensorrt.export import Range
from whisper_live.models.parakeet.checkpoint import NORM_EPSILON, Checkpoint
from whisper_live.models.parakeet.features import SUBSAMPLING

RANGES = {"rows": Range(min(ROW_COUNTS), 9, max(ROW_COUNTS))}


def export_encoder(checkpoint: Checkpoint, precision: str, file: Path) -> None:
    """Each row of the inputs has ROW_FRAMES, and holds several windows, end to end, with unused frames between them.

    `inside` is 1 for a mel frame of a window and 0 for an unused one. `mask`, which is added to the attention scores,
    keeps the windows of a row apart.
    """
    graph, shape, mel_frames = Graph(file), checkpoint.shape, SUBSAMPLING * ROW_FRAMES
    weights = EncoderWeights(checkpoint, torch.device("cpu"), getattr(torch, precision))
    layers, op = _Layers(graph, weights), graph.op
    mel = graph.input("mel", precision, ["rows", 1, mel_frames, shape.mel_bins])
    inside = graph.input("inside", precision, ["rows", 1, mel_frames, 1])
    mask = graph.input("mask", precision, ["rows", 1, ROW_FRAMES, ROW_FRAMES])
    x, frames_inside = layers.subsample(mel, inside), op("Squeeze", layers.every(SUBSAMPLING, inside), [1])
    for layer in map(weights.layer, range(shape.encoder_layers)):
        x = op("Add", x, layers.feed_forward(x, layer.before))
        x = op("Add", x, layers.attend(x, layer.attention, mask))
        x = op("Add", x, layers.convolve(x, layer.convolution, frames_inside))
        x = layers.norm(op("Add", x, layers.feed_forward(x, layer.after)), layer.norm)
    encoded = layers.linear(x, weights.projection())
    graph.output(encoded, "encoded", precision, ["rows", ROW_FRAMES, shape.decoder_width])
    graph.save()


def export_decoder_weights(checkpoint: Checkpoint, file: Path) -> None:
    """They stay in float32, as the checkpoint has them: they are few."""
    file.write_bytes(save({name: torch.tensor(checkpoint.tensor(name)) for name in weight_names(checkpoint.shape)}))


class _Layers:
    """The torch backend's layers in ONNX operators. Activations are [rows, frames, width]."""

    def __init__(self, graph: Graph, weights: EncoderWeights) -> None:
        self._graph, self._op, self._weights, self._shape = graph, graph.op, weights, weights.shape

    def subsample(self, mel: Value, inside: Value) -> Value:
        op, weights = self._op, self._weights.subsampling()
        x = op("Relu", self._halve(mel, weights.first, groups=1))
        for step, kernel, mix in (2, weights.second, weights.second_mix), (4, weights.third, weights.third_mix):
            x = self._halve(op("Mul", x, self.every(step, inside)), kernel, self._shape.subsampling_channels)
            x = op("Relu", op("Conv", x, self._constant(mix.weight[..., None, None]), self._constant(mix.bias)))
        return self.linear(op("Reshape", op("Transpose", x, perm=[0, 2, 3, 1]), [0, 0, -1]), weights.out)

    def every(self, step: int, inside: Value) -> Value:
        return self._op("Slice", inside, [0], [SUBSAMPLING * ROW_FRAMES], [2], [step])

    def feed_forward(self, x: Value, weights: FeedForward) -> Value:
        return self.linear(self._swish(self.linear(self.norm(x, weights.norm), weights.widen)), weights.narrow)

    def attend(self, x: Value, weights: Attention, mask: Value) -> Value:
        op, heads, distances = self._op, self._shape.heads, 2 * ROW_FRAMES - 1
        parts = self._split(self.linear(self.norm(x, weights.norm), weights.query_key_value), 3)
        queries, keys, values = (
            op("Transpose", op("Reshape", part, [0, 0, heads, -1]), perm=[0, 2, 1, 3]) for part in parts
        )
        shifted = op("Add", queries, self._constant(weights.positions.query_shift.view(1, heads, 1, -1)))
        # With one column more than there are distances, reading the scores in rows of `distances` shifts each
        # query's by one more column, which turns the distances into keys.
        padded = functional.pad(weights.positions.keys, (0, 0, 0, 1)).view(1, distances + 1, heads, -1)
        by_distance = op("Reshape", op("MatMul", shifted, self._constant(padded.permute(0, 2, 3, 1))), [0, 0, -1])
        skewed = op("Slice", by_distance, [ROW_FRAMES - 1], [ROW_FRAMES - 1 + ROW_FRAMES * distances], [2])
        by_key = op("Slice", op("Reshape", skewed, [0, 0, ROW_FRAMES, distances]), [0], [ROW_FRAMES], [3])
        scores = op("Add", op("MatMul", queries, op("Transpose", keys, perm=[0, 1, 3, 2])), op("Add", by_key, mask))
        mixed = op("Transpose", op("MatMul", op("Softmax", scores, axis=-1), values), perm=[0, 2, 1, 3])
        return self.linear(op("Reshape", mixed, [0, 0, -1]), weights.out)

    def convolve(self, x: Value, weights: Convolution, inside: Value) -> Value:
        """The depthwise convolution is a sum of shifted copies, which needs no other layout and fuses in one kernel."""
        op, reach = self._op, self._shape.kernel_frames // 2
        values, gates = self._split(self.linear(self.norm(x, weights.norm), weights.gate), 2)
        signal = op("Pad", op("Mul", op("Mul", values, op("Sigmoid", gates)), inside), [0, reach, 0] * 2)
        total = self._constant(weights.kernel.bias)
        for tap, factors in enumerate(weights.kernel.weight):
            near = op("Slice", signal, [tap], [tap + ROW_FRAMES], [1])
            total = op("Add", op("Mul", near, self._constant(factors)), total)
        return self.linear(self._swish(total), weights.out)

    def linear(self, x: Value, weights: Linear) -> Value:
        product = self._op("MatMul", x, self._constant(weights.weight.T))
        return self._op("Add", product, self._constant(weights.bias)) if weights.bias.any() else product

    def norm(self, x: Value, weights: Norm) -> Value:
        return self._op("LayerNormalization", x, *map(self._constant, weights), axis=-1, epsilon=NORM_EPSILON)

    def _halve(self, image: Value, kernel: Depthwise, groups: int) -> Value:
        weight, bias = self._constant(kernel.weight.T.reshape(-1, 1, 3, 3)), self._constant(kernel.bias)
        return self._op("Conv", image, weight, bias, pads=[1] * 4, strides=[2, 2], group=groups)

    def _swish(self, x: Value) -> Value:
        return self._op("Mul", x, self._op("Sigmoid", x))

    def _split(self, x: Value, count: int) -> list[Value]:
        return self._graph.ops(count, "Split", x, [self._shape.width] * count, axis=-1)

    def _constant(self, tensor: Tensor) -> Value:
        return self._graph.constant(tensor.contiguous().numpy())
