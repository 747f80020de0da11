"""What a folder of format 2 holds: Whisper's encoder as an ONNX graph for TensorRT, and the decoder's weights."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.numpy import save

from whisper_live.backends.graphs.builder import Array, Graph, Value
from whisper_live.backends.graphs.layers import Layers
from whisper_live.models.whisper.checkpoint import Checkpoint


class Range(NamedTuple):
    """The sizes of one dimension that an engine is built for. TensorRT chooses its kernels for the usual one."""

    smallest: int
    usual: int
    largest: int


ROW_COUNTS = {256: (1,), 512: (1, 2), 768: (1, 2, 3, 4, 5, 6, 7, 9, 11), 1024: (1, 2, 3, 4, 6, 8), 1536: (1, 2, 3, 5)}
"""All the shapes that the encoder runs at: for each length of a row, in positions, the numbers of rows."""

RANGES = {
    "rows": Range(1, 5, max(map(max, ROW_COUNTS.values()))),
    "positions": Range(min(ROW_COUNTS), 768, max(ROW_COUNTS)),
    "frames": Range(2 * min(ROW_COUNTS), 1536, 2 * max(ROW_COUNTS)),
}


def export_encoder(checkpoint: Checkpoint, precision: str, file: Path, advance: Callable[[], None]) -> None:
    """Each row of the inputs holds several windows, end to end, with unused frames between them.

    `inside` is 1 for a frame of a window and 0 for an unused one. `positions` counts from each window's start, and
    `mask`, which is added to the attention scores, keeps the windows of a row apart.
    """
    graph, shape = Graph(file), checkpoint.shape
    layers, op = EngineLayers(graph, checkpoint, precision, advance), graph.op
    mel = graph.input("mel", precision, ["rows", shape.mel_bins, "frames"])
    inside = graph.input("inside", precision, ["rows", 1, "frames"])
    positions = graph.input("positions", np.int32, ["rows", "positions"])
    mask = graph.input("mask", precision, ["rows", 1, "positions", "positions"])
    x = layers.convolution(op("Mul", layers.convolution(mel, "encoder.conv1", 1), inside), "encoder.conv2", 2)
    embedded = op("Gather", layers.weight("encoder.embed_positions.weight"), positions)
    x = layers.add(op("Transpose", x, perm=[0, 2, 1]), embedded)
    graph.output(layers.encoder_layers(x, mask), "encoded", precision, ["rows", "positions", shape.width])
    graph.save()


def export_decoder_weights(checkpoint: Checkpoint, precision: str, file: Path) -> None:
    attentions = "self_attn", "encoder_attn"
    parts = ["fc1", "fc2", *(f"{name}_layer_norm" for name in ("final", *attentions))]
    parts += [f"{name}.{part}_proj" for name in attentions for part in ("q", "k", "v", "out")]
    modules = [f"decoder.layers.{layer}.{part}" for layer in range(checkpoint.shape.decoder_layers) for part in parts]
    modules += "decoder.embed_tokens", "decoder.embed_positions", "decoder.layer_norm", "proj_out"
    names = [name for module in modules for name in (f"{module}.weight", f"{module}.bias") if name in checkpoint]
    file.write_bytes(save({name: _narrowed(checkpoint.tensor(name), precision).numpy() for name in names}))


class EngineLayers(Layers):
    def dense(self, x: Value, weight: Array, bias: Array | None) -> Value:
        product = self.graph.op("MatMul", x, _narrowed(weight, np.dtype(self.dtype).name).T.contiguous().numpy())
        return product if bias is None else self.graph.op("Add", product, bias.astype(self.dtype))


def _narrowed(weight: Array, precision: str) -> torch.Tensor:
    # PyTorch converts and transposes many times as fast as numpy, which shows at a billion weights.
    return torch.from_numpy(weight).to(getattr(torch, precision))
