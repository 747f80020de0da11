"""Whisper cut into the graphs that a CPU runs.

The encoder is cut before each attention. Between two cuts no position needs another's result, so a piece takes any run
of positions: threads can share a window, what they work on stays in their caches, and they can stop at any cut.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from whisper_live.backends.graphs.builder import Graph, Value
from whisper_live.backends.graphs.layers import Layers
from whisper_live.models.checkpoint import Checkpoint, Shape

DECODER = "decoder.onnx"
TOKEN_TABLE = "tokens.npy"
POSITION_TABLE = "positions.npy"


def encoder_files(shape: Shape) -> list[str]:
    return [f"encoder{cut}.onnx" for cut in range(shape.encoder_layers + 1)]


def piece_count(shape: Shape) -> int:
    """How often `write_pieces` calls `advance`."""
    return shape.encoder_layers + 1 + shape.decoder_layers


def write_pieces(checkpoint: Checkpoint, flavour: type[Layers], folder: Path, advance: Callable[[], None]) -> None:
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


def _encoder_piece(layers: Layers, cut: int) -> None:
    """The first piece reads the spectrogram, and the last gives the decoder's keys and values."""
    graph, shape = layers.graph, layers.shape
    run = 1, "run", shape.width
    if cut == 0:
        x = layers.convolutions(graph.input("mel", np.float32, [1, shape.mel_bins, "frames"]))
        positions = graph.input("positions", np.int64, [1, "run"])
        x = layers.add(x, graph.op("Gather", layers.weight("encoder.embed_positions.weight"), positions))
    else:
        x, queries = graph.input("x", np.float32, run), graph.input("queries", np.float32, run)
        keys, values = _cache_inputs(layers, "", "window")
        attended = layers.mix(layers.scores(layers.to_heads(queries), keys), values)
        x = layers.encoder_layer_end(x, attended, cut - 1)
    if cut < shape.encoder_layers:
        graph.output(x, "next_x", np.float32, run)
        graph.output(layers.encoder_layer_start(x, cut), "projected", np.float32, [1, "run", 3 * shape.width])
    else:
        names = [f"decoder.layers.{n}.encoder_attn.{part}_proj" for n in range(shape.decoder_layers) for part in "kv"]
        projected = layers.linear(layers.norm(x, "encoder.layer_norm"), *names)
        graph.output(projected, "projected", np.float32, [1, "run", len(names) * shape.width])


def _decoder(layers: Layers) -> None:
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
        old_keys, old_values = _cache_inputs(layers, f"self{layer}_", "entries")
        heads = op("Transpose", op("Reshape", joined, [0, 0, 3 * shape.heads, layers.head_width]), perm=[0, 2, 1, 3])
        queries, keys, values = graph.ops(3, "Split", heads, [shape.heads] * 3, axis=1)
        entries.extend((keys, values))
        scores = op("Concat", layers.scores(queries, old_keys), layers.scores(queries, keys), axis=3)
        old, new = graph.ops(2, "Split", op("Softmax", layers.add(scores, mask), axis=-1), parts, axis=3)
        return layers.from_heads(layers.add(op("MatMul", old, old_values), op("MatMul", new, values)))

    def cross_attention(layer: int, queries: Value) -> Value:
        keys, values = _cache_inputs(layers, f"cross{layer}_", "window")
        scores = layers.scores(layers.to_heads(queries), keys)
        if heads := [head for number, head in shape.alignment_heads if number == layer]:
            alignment.append(op("Gather", scores, heads, axis=1))
        return layers.mix(scores, values)

    x = layers.decoder(x, self_attention, cross_attention)
    logits = layers.linear(op("Gather", x, graph.input("wanted", np.int64, ["wanted"]), axis=1), "proj_out")
    graph.output(logits, "logits", np.float32, [1, "wanted", shape.vocabulary_size])
    entry_dimensions = len(entries), shape.heads, "tokens", layers.head_width
    graph.output(op("Concat", *entries, axis=0), "entries", np.float32, entry_dimensions)
    graph.output(op("Concat", *alignment, axis=1), "alignment", np.float32, [1, "heads", "tokens", "window"])


def _cache_inputs(layers: Layers, prefix: str, length: str) -> list[Value]:
    dimensions = 1, layers.shape.heads, length, layers.head_width
    return [layers.graph.input(prefix + part, np.float32, dimensions) for part in ("keys", "values")]
