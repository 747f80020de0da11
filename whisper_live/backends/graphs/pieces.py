"""Whisper cut into the graphs that a CPU runs.

The encoder is cut before each attention. Between two cuts no position needs another's result, so a piece takes any run
of positions: threads can share a window, what they work on stays in their caches, and they can stop at any cut.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from whisper_live.backends.graphs.builder import Graph, Value
from whisper_live.backends.graphs.cpu_layers import CpuLayers
from whisper_live.whisper.checkpoint import Checkpoint, Shape

NEXT = "next_"
DECODER = "decoder.onnx"
TOKEN_TABLE = "tokens.npy"
POSITION_TABLE = "positions.npy"


def encoder_files(shape: Shape) -> list[str]:
    return [f"encoder{cut}.onnx" for cut in range(shape.encoder_layers + 1)]


def piece_count(shape: Shape) -> int:
    """How often `write_pieces` calls `advance`."""
    return shape.encoder_layers + 1 + shape.decoder_layers


def write_pieces(checkpoint: Checkpoint, flavour: type[CpuLayers], folder: Path, advance: Callable[[], None]) -> None:
    for cut, name in enumerate(encoder_files(checkpoint.shape)):
        graph = Graph(folder / name)
        _encoder_piece(flavour(graph, checkpoint), cut)
        graph.save()
        advance()
    graph = Graph(folder / DECODER)
    _decoder(flavour(graph, checkpoint, advance=advance))
    graph.save()
    np.save(folder / TOKEN_TABLE, checkpoint.tensor("decoder.embed_tokens.weight").astype(np.float16))
    np.save(folder / POSITION_TABLE, checkpoint.tensor("decoder.embed_positions.weight"))


def _encoder_piece(layers: CpuLayers, cut: int) -> None:
    """The first piece reads the spectrogram. Each gives what the next reads, under its names with NEXT before them."""
    graph, shape = layers.graph, layers.shape
    run = 1, "run", shape.width
    if cut == 0:
        mel = graph.input("mel", np.float32, [1, shape.mel_bins, "frames"])
        positions = graph.input("positions", np.int64, [1, "run"])
        x = layers.convolve(mel, graph.input("inner", np.int64, ["run"]))
        x = layers.add(x, graph.op("Gather", layers.weight("encoder.embed_positions.weight"), positions))
    else:
        x, queries = graph.input("x", np.float32, run), graph.input("queries", np.float32, run)
        _, attended = CpuLayers.recall(layers, queries, "")
        x = layers.encoder_layer_end(x, attended, cut - 1)
    if cut < shape.encoder_layers:
        name = f"encoder.layers.{cut}.self_attn"
        normed = layers.norm(x, f"{name}_layer_norm")
        graph.output(x, f"{NEXT}x", np.float32, run)
        graph.output(layers.linear(normed, f"{name}.q_proj"), f"{NEXT}queries", np.float32, run)
        CpuLayers.store(layers, normed, name, NEXT)
    else:
        encoded = layers.norm(x, "encoder.layer_norm")
        for layer in range(shape.decoder_layers):
            layers.store(encoded, f"decoder.layers.{layer}.encoder_attn", f"{NEXT}cross{layer}_")


def _decoder(layers: CpuLayers) -> None:
    """It reads any tokens of one job: `mask` says which of the cache's entries, and which of each other, they see.

    The caches are only read, so no call copies them. The caller stores the new entries.
    """
    graph, shape, op = layers.graph, layers.shape, layers.graph.op
    x = graph.input("x", np.float32, [1, "tokens", shape.width])
    mask = graph.input("mask", np.float32, ["tokens", "seen"])
    parts = graph.input("parts", np.int64, [2])  # How many of the seen are entries, and how many are tokens.
    entries: list[Value] = []
    alignment: list[Value] = []

    def self_attention(layer: int, joined: Value) -> Value:
        heap = 1, shape.heads, "entries", layers.head_width
        old_keys, old_values = (graph.input(f"self{layer}_{part}", np.float32, heap) for part in ("keys", "values"))
        heads = op("Transpose", op("Reshape", joined, [0, 0, 3 * shape.heads, layers.head_width]), perm=[0, 2, 1, 3])
        queries, keys, values = graph.ops(3, "Split", heads, [shape.heads] * 3, axis=1)
        entries.extend((keys, values))
        scores = op("Concat", layers.scores(queries, old_keys), layers.scores(queries, keys), axis=3)
        old, new = graph.ops(2, "Split", op("Softmax", layers.add(scores, mask), axis=-1), parts, axis=3)
        return layers.from_heads(layers.add(op("MatMul", old, old_values), op("MatMul", new, values)))

    def cross_attention(layer: int, queries: Value) -> Value:
        scores, attended = layers.recall(queries, f"cross{layer}_")
        if heads := [head for number, head in shape.alignment_heads if number == layer]:
            alignment.append(op("Gather", scores, heads, axis=1))
        return attended

    x = layers.decoder(x, self_attention, cross_attention)
    logits = layers.linear(op("Gather", x, graph.input("wanted", np.int64, ["wanted"]), axis=1), "proj_out")
    graph.output(logits, "logits", np.float32, [1, "wanted", shape.vocabulary_size])
    entry_dimensions = len(entries), shape.heads, "tokens", layers.head_width
    graph.output(op("Concat", *entries, axis=0), "entries", np.float32, entry_dimensions)
    graph.output(op("Concat", *alignment, axis=1), "alignment", np.float32, [1, "heads", "tokens", "window"])
