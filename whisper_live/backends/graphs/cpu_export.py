"""Exporting a checkpoint as the ONNX graphs that CPUs run. Their file and tensor names are part of the cache format.

The encoder is split into stages, just before each attention. Within a stage no position depends on another, so a stage
can run on any chunk of positions: threads share a window, a chunk fits in a core's cache, and work can stop in between.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from whisper_live.backends.graphs.builder import Graph, Value
from whisper_live.backends.graphs.cpu_layers import WINDOW_BIAS, CpuLayers
from whisper_live.models.whisper.checkpoint import Checkpoint, Shape

OUTPUT_PREFIX = "next_"
DECODER = "decoder.onnx"
TOKEN_TABLE = "tokens.npy"
POSITION_TABLE = "positions.npy"


def encoder_files(shape: Shape) -> list[str]:
    return [f"encoder{stage}.onnx" for stage in range(shape.encoder_layers + 1)]


def progress_steps(shape: Shape) -> int:
    """How often `export_graphs` calls `advance`."""
    return shape.encoder_layers + 1 + shape.decoder_layers


def export_graphs(checkpoint: Checkpoint, layers: type[CpuLayers], folder: Path, advance: Callable[[], None]) -> None:
    for stage, name in enumerate(encoder_files(checkpoint.shape)):
        graph = Graph(folder / name)
        _encoder_stage(layers(graph, checkpoint), stage)
        graph.save()
        advance()
    graph = Graph(folder / DECODER)
    _decoder(layers(graph, checkpoint, advance=advance))
    graph.save()
    np.save(folder / TOKEN_TABLE, checkpoint.tensor("decoder.embed_tokens.weight").astype(np.float16))
    np.save(folder / POSITION_TABLE, checkpoint.tensor("decoder.embed_positions.weight"))


def _encoder_stage(layers: CpuLayers, stage: int) -> None:
    """Stage 0 reads the spectrogram. A stage's outputs are named as the next one's inputs, after OUTPUT_PREFIX."""
    graph, shape = layers.graph, layers.shape
    chunk = 1, "run", shape.width
    if stage == 0:
        mel = graph.input("mel", np.float32, [1, shape.mel_bins, "frames"])
        positions = graph.input("positions", np.int64, [1, "run"])
        x = layers.convolve(mel, graph.input("inner", np.int64, ["run"]))
        x = layers.add(x, graph.op("Gather", layers.weight("encoder.embed_positions.weight"), positions))
    else:
        x, queries = graph.input("x", np.float32, chunk), graph.input("queries", np.float32, chunk)
        graph.input(WINDOW_BIAS, np.float32, [1, 1, 1, "window"])
        x = layers.encoder_layer_end(x, layers.attend_in_encoder(queries), stage - 1)
    if stage < shape.encoder_layers:
        name = f"encoder.layers.{stage}.self_attn"
        normed = layers.norm(x, f"{name}_layer_norm")
        graph.output(x, f"{OUTPUT_PREFIX}x", np.float32, chunk)
        graph.output(layers.linear(normed, f"{name}.q_proj"), f"{OUTPUT_PREFIX}queries", np.float32, chunk)
        layers.output_for_encoder(normed, name, OUTPUT_PREFIX)
    else:
        encoded = layers.norm(x, "encoder.layer_norm")
        for layer in range(shape.decoder_layers):
            layers.output_keys_and_values(
                encoded, f"decoder.layers.{layer}.encoder_attn", f"{OUTPUT_PREFIX}cross{layer}_"
            )


def _decoder(layers: CpuLayers) -> None:
    """The decoder takes any tokens of several jobs, so that they share the reading of its weights.

    The tokens lie end to end. Only for attention are they laid out by job, padded to the most that one job has.
    `mask` says which of its job's cache entries and new tokens each token sees. The graph only reads the caches, so
    no call has to copy them. It outputs the new entries for the caller to store.
    """
    graph, shape, op = layers.graph, layers.shape, layers.graph.op
    x = graph.input("x", np.float32, [1, "tokens", shape.width])
    by_job = graph.input("by_job", np.int64, ["jobs", "each"])  # Indices into the tokens.
    end_to_end = graph.input("end_to_end", np.int64, [1, "tokens"])  # Indices into the flattened `by_job`.
    mask = graph.input("mask", np.float32, ["jobs", 1, "each", "seen"])
    graph.input(WINDOW_BIAS, np.float32, ["jobs", 1, 1, "window"])
    parts = graph.input("parts", np.int64, [2])  # The numbers of cache entries and of new tokens, for each job.
    entries: list[Value] = []
    alignment: list[Value] = []

    def arranged(tokens: Value, indices: Value, width: int = shape.width) -> Value:
        return op("Gather", op("Reshape", tokens, [-1, width]), indices)

    def self_attention(layer: int, joined: Value) -> Value:
        sizes = "jobs", shape.heads, "entries", layers.head_width
        old_keys, old_values = (graph.input(f"self{layer}_{part}", np.float32, sizes) for part in ("keys", "values"))
        joined = arranged(joined, by_job, 3 * shape.width)
        heads = op("Transpose", op("Reshape", joined, [0, 0, 3 * shape.heads, layers.head_width]), perm=[0, 2, 1, 3])
        queries, keys, values = graph.ops(3, "Split", heads, [shape.heads] * 3, axis=1)
        entries.extend((keys, values))
        scores = op("Concat", layers.scores(queries, old_keys), layers.scores(queries, keys), axis=3)
        old, new = graph.ops(2, "Split", op("Softmax", layers.add(scores, mask), axis=-1), parts, axis=3)
        attended = layers.from_heads(layers.add(op("MatMul", old, old_values), op("MatMul", new, values)))
        return arranged(attended, end_to_end)

    def cross_attention(layer: int, queries: Value) -> Value:
        scores, attended = layers.attend_to_inputs(arranged(queries, by_job), f"cross{layer}_", "jobs")
        if heads := [head for number, head in shape.alignment_heads if number == layer]:
            alignment.append(op("Gather", scores, heads, axis=1))
        return arranged(attended, end_to_end)

    x = layers.decoder(x, self_attention, cross_attention)
    logits = layers.linear(op("Gather", x, graph.input("wanted", np.int64, ["wanted"]), axis=1), "proj_out")
    graph.output(logits, "logits", np.float32, [1, "wanted", shape.vocabulary_size])
    entry_dimensions = "jobs", len(entries) * shape.heads, "each", layers.head_width
    graph.output(op("Concat", *entries, axis=1), "entries", np.float32, entry_dimensions)
    graph.output(op("Concat", *alignment, axis=1), "alignment", np.float32, ["jobs", "heads", "each", "window"])
