"""What Whisper's folder holds: its encoder as two ONNX graphs for TensorRT, and the weights.

The graphs are all of the encoder but its attention, and the positions of all windows lie end to end in them. Each ends
with the `next_residual` and the next attention's queries, keys and values, `joined`.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.numpy import save

from whisper_live.backends.graphs.builder import Array, Graph, Value
from whisper_live.backends.graphs.layers import NORM_EPSILON, Layers
from whisper_live.models.whisper.checkpoint import Checkpoint


class Range(NamedTuple):
    """The sizes of one dimension that an engine is built for. TensorRT chooses its kernels for the usual one."""

    smallest: int
    usual: int
    largest: int


RANGES = {"positions": Range(32, 4096, 16_384), "frames": Range(64, 8192, 32_768)}


def export_stem(checkpoint: Checkpoint, precision: str, file: Path) -> None:
    """From the spectrogram to the first attention.

    `inside` is 1 for a frame of a window and 0 for one between them. `positions` counts from each window's start.
    """
    graph, shape = Graph(file), checkpoint.shape
    layers, op = Layers(graph, checkpoint, precision), graph.op
    mel, inside = (
        op("Unsqueeze", op("Transpose", graph.input(name, precision, ["frames", width])), [0])
        for name, width in (("mel", shape.mel_bins), ("inside", 1))
    )
    positions = graph.input("positions", np.int32, ["positions"])
    x = layers.convolution(op("Mul", layers.convolution(mel, "encoder.conv1", 1), inside), "encoder.conv2", 2)
    embedded = op("Gather", layers.weight("encoder.embed_positions.weight"), positions)
    x = op("Add", op("Transpose", op("Squeeze", x, [0])), embedded)
    weights = _before_attention(checkpoint, precision, 0)
    _finish(graph, x, {name: graph.constant(array) for name, array in weights.items()}, precision, shape.width)


def export_layer(checkpoint: Checkpoint, precision: str, file: Path) -> None:
    """From one attention to the next: it reads the `residual` and the attention's `mixed` values.

    Its weights are inputs too, so that one engine serves all layers. TensorRT-RTX compiles each engine for each size
    of call, which would take minutes with an engine for each layer. The last layer's `normed` is the encoder's result.
    """
    graph, width = Graph(file), checkpoint.shape.width
    residual, mixed = (graph.input(name, precision, ["positions", width]) for name in ("residual", "mixed"))
    example = _after_attention(checkpoint, precision, 0) | _before_attention(checkpoint, precision, 0)
    weights = {name: graph.input(name, precision, array.shape) for name, array in example.items()}
    x = graph.op("Add", residual, _linear(graph, mixed, weights, "attention_out"))
    hidden = _linear(graph, _norm(graph, x, weights, "network_norm"), weights, "widen")
    x = graph.op("Add", x, _linear(graph, Layers(graph, checkpoint, precision).gelu(hidden), weights, "narrow"))
    _finish(graph, x, weights, precision, width)


def export_layer_weights(checkpoint: Checkpoint, precision: str, file: Path) -> None:
    """Each is named by its layer's index and by its input in the graph of `export_layer`, as in `3.widen.bias`."""
    tensors: dict[str, Array] = {}
    for layer in range(checkpoint.shape.encoder_layers):
        weights = _after_attention(checkpoint, precision, layer) | _before_attention(checkpoint, precision, layer + 1)
        tensors |= {f"{layer}.{name}": array for name, array in weights.items()}
    file.write_bytes(save(tensors))


def export_decoder_weights(checkpoint: Checkpoint, precision: str, file: Path) -> None:
    attentions = "self_attn", "encoder_attn"
    parts = ["fc1", "fc2", *(f"{name}_layer_norm" for name in ("final", *attentions))]
    parts += [f"{name}.{part}_proj" for name in attentions for part in ("q", "k", "v", "out")]
    modules = [f"decoder.layers.{layer}.{part}" for layer in range(checkpoint.shape.decoder_layers) for part in parts]
    modules += "decoder.embed_tokens", "decoder.embed_positions", "decoder.layer_norm", "proj_out"
    names = [name for module in modules for name in (f"{module}.weight", f"{module}.bias") if name in checkpoint]
    file.write_bytes(save({name: _narrowed(checkpoint.tensor(name), precision) for name in names}))


def _after_attention(checkpoint: Checkpoint, precision: str, layer: int) -> dict[str, Array]:
    modules = {
        "attention_out": "self_attn.out_proj",
        "network_norm": "final_layer_norm",
        "widen": "fc1",
        "narrow": "fc2",
    }
    return _weights(checkpoint, precision, {role: [f"encoder.layers.{layer}.{name}"] for role, name in modules.items()})


def _before_attention(checkpoint: Checkpoint, precision: str, layer: int) -> dict[str, Array]:
    """After the last layer, the norm is the encoder's own, and there is no product."""
    if layer == checkpoint.shape.encoder_layers:
        return _weights(checkpoint, precision, {"next_norm": ["encoder.layer_norm"]})
    name = f"encoder.layers.{layer}.self_attn"
    modules = {"next_norm": [f"{name}_layer_norm"], "query_key_value": [f"{name}.{part}_proj" for part in "qkv"]}
    return _weights(checkpoint, precision, modules)


def _weights(checkpoint: Checkpoint, precision: str, modules: dict[str, list[str]]) -> dict[str, Array]:
    """For each role, the weights of its modules side by side, as [inputs, outputs], and their biases."""
    tensors = {}
    for role, names in modules.items():
        weights = [checkpoint.tensor(f"{name}.weight") for name in names]
        biases = [
            checkpoint.tensor(f"{name}.bias") if f"{name}.bias" in checkpoint else np.zeros(len(weight), np.float32)
            for name, weight in zip(names, weights, strict=True)
        ]
        tensors[f"{role}.weight"] = _narrowed(np.concatenate(weights).T, precision)
        tensors[f"{role}.bias"] = _narrowed(np.concatenate(biases), precision)
    return tensors


def _finish(graph: Graph, x: Value, weights: dict[str, Value], precision: str, width: int) -> None:
    normed = _norm(graph, x, weights, "next_norm")
    graph.output(x, "next_residual", precision, ["positions", width])
    graph.output(normed, "normed", precision, ["positions", width])
    graph.output(_linear(graph, normed, weights, "query_key_value"), "joined", precision, ["positions", 3 * width])
    graph.save()


def _linear(graph: Graph, x: Value, weights: dict[str, Value], role: str) -> Value:
    return graph.op("Add", graph.op("MatMul", x, weights[f"{role}.weight"]), weights[f"{role}.bias"])


def _norm(graph: Graph, x: Value, weights: dict[str, Value], role: str) -> Value:
    gain, bias = weights[f"{role}.weight"], weights[f"{role}.bias"]
    return graph.op("LayerNormalization", x, gain, bias, axis=-1, epsilon=NORM_EPSILON)


def _narrowed(weight: Array, precision: str) -> Array:
    # PyTorch converts and transposes many times as fast as numpy, which shows at a billion weights.
    return torch.from_numpy(weight).to(getattr(torch, precision)).contiguous().numpy()
