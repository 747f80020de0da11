"""What Whisper's folder holds: its encoder as ONNX graphs for TensorRT, and the decoder's weights."""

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


RANGES = {"positions": Range(32, 4096, 16_384), "frames": Range(64, 8192, 32_768)}


def export_piece(checkpoint: Checkpoint, precision: str, index: int, file: Path) -> None:
    """All of the encoder that lies between the attention of layer `index - 1` and that of layer `index`.

    The positions of all windows lie end to end. The first piece reads the spectrogram: `inside` is 1 for a frame of a
    window and 0 for one between them, and `positions` counts from each window's start. The others read the `residual`
    and the attention's `mixed` values. Each gives the `next_residual`, and the queries, keys and values, `joined`.
    The last gives the `encoded` positions instead.
    """
    graph, shape = Graph(file), checkpoint.shape
    layers, op, activations = EngineLayers(graph, checkpoint, precision), graph.op, ("positions", shape.width)
    if index:
        residual, mixed = (graph.input(name, precision, activations) for name in ("residual", "mixed"))
        x = layers.encoder_layer_end(residual, mixed, index - 1)
    else:
        mel, inside = (
            op("Unsqueeze", op("Transpose", graph.input(name, precision, ["frames", width])), [0])
            for name, width in (("mel", shape.mel_bins), ("inside", 1))
        )
        positions = graph.input("positions", np.int32, ["positions"])
        x = layers.convolution(op("Mul", layers.convolution(mel, "encoder.conv1", 1), inside), "encoder.conv2", 2)
        embedded = op("Gather", layers.weight("encoder.embed_positions.weight"), positions)
        x = layers.add(op("Transpose", op("Squeeze", x, [0])), embedded)
    if index < shape.encoder_layers:
        graph.output(x, "next_residual", precision, activations)
        graph.output(layers.joined(x, index), "joined", precision, ["positions", 3 * shape.width])
    else:
        graph.output(layers.norm(x, "encoder.layer_norm"), "encoded", precision, activations)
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
    def joined(self, x: Value, layer: int) -> Value:
        return self._queries_keys_values(x, f"encoder.layers.{layer}")

    def parameters(self, name: str) -> tuple[Array, Array]:
        """The torch backend's attention scales the queries itself."""
        weight, bias = super().parameters(name)
        factor = self.head_width**0.5 if name.endswith("q_proj") else 1.0
        return weight * factor, bias * factor

    def dense(self, x: Value, weight: Array, bias: Array | None) -> Value:
        product = self.graph.op("MatMul", x, _narrowed(weight, np.dtype(self.dtype).name).T.contiguous().numpy())
        return product if bias is None else self.graph.op("Add", product, bias.astype(self.dtype))


def _narrowed(weight: Array, precision: str) -> torch.Tensor:
    # PyTorch converts and transposes many times as fast as numpy, which shows at a billion weights.
    return torch.from_numpy(weight).to(getattr(torch, precision))
