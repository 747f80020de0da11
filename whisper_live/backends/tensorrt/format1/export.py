"""Whisper as two ONNX graphs, and the shapes that their engines are built for.

Neither graph holds state. The keys and values of all jobs lie in one cache on the GPU, a cell for each position. The
decoder is told which cells each job reads, so any jobs can share a call, and returns what is to be stored.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from whisper_live.backends.graphs.builder import Graph, Value
from whisper_live.backends.steps.runner import MAX_BEAM_SIZE
from whisper_live.backends.tensorrt.export import EngineLayers, Range
from whisper_live.whisper.checkpoint import Checkpoint
from whisper_live.whisper.vocabulary import MAX_POSITIONS
from whisper_live.whisper.windows import FULL_WINDOW_FRAMES

RANGES = {
    "windows": Range(1, 4, 16),
    "frames": Range(2, 1000, FULL_WINDOW_FRAMES),
    "heard": Range(1, 500, FULL_WINDOW_FRAMES // 2),
    "jobs": Range(1, 16, 64),
    "tokens": Range(1, 1, MAX_POSITIONS),
    "past": Range(1, 63, MAX_BEAM_SIZE * MAX_POSITIONS),
    "seen": Range(2, 64, (MAX_BEAM_SIZE + 1) * MAX_POSITIONS),
    "cells": Range(1, 2**14, 2**19),
}
"""By the dimension's name, which is part of the format. `heard` counts a window's positions, `past` a job's cached
tokens, and `seen` those and its new ones. At the largest, no tensor of large-v3 reaches TensorRT's limit of
2**31 elements."""

_VOCABULARY_MULTIPLE = 64
"""A matrix product of an odd width cannot use the fast kernels."""


def cache_names(decoder_layers: int) -> list[str]:
    """The decoder's inputs that hold the cache, in the order of the planes in both graphs' output `planes`."""
    return [f"{part}_{layer}" for layer in range(decoder_layers) for part in ("keys", "values")]


def export_encoder(checkpoint: Checkpoint, precision: str, file: Path, advance: Callable[[], None]) -> None:
    """A window that is shorter than the batch's longest has zeros in `mel` after its end, and is cut off by `mask`."""
    graph, shape = Graph(file), checkpoint.shape
    layers = EngineLayers(graph, checkpoint, precision, advance)
    mel = graph.input("mel", precision, ["windows", shape.mel_bins, "frames"])
    encoded = layers.encoder(mel, graph.input("mask", precision, ["windows", 1, 1, "heard"]))
    names = [f"decoder.layers.{at}.encoder_attn.{part}_proj" for at in range(shape.decoder_layers) for part in "kv"]
    graph.output(layers.linear(encoded, *names), "planes", precision, ["windows", "heard", len(names) * shape.width])
    graph.save()


def export_decoder(checkpoint: Checkpoint, precision: str, file: Path, advance: Callable[[], None]) -> None:
    """From embedded tokens to the states that give the logits. `seen` is a job's `past` cells, then its new tokens."""
    graph, shape = Graph(file), checkpoint.shape
    layers, op = EngineLayers(graph, checkpoint, precision, advance), graph.op
    embedded = graph.input("embedded", precision, ["jobs", "tokens", shape.width])
    positions = graph.input("positions", np.int32, ["jobs", "tokens"])
    past_cells = graph.input("past_cells", np.int32, ["jobs", "past"])
    seen_mask = graph.input("seen_mask", precision, ["jobs", 1, "tokens", "seen"])
    heard_cells = graph.input("heard_cells", np.int32, ["jobs", "heard"])
    heard_mask = graph.input("heard_mask", precision, ["jobs", 1, 1, "heard"])
    cache = [graph.input(name, precision, ["cells", shape.width]) for name in cache_names(shape.decoder_layers)]
    planes: list[Value] = []
    cross_queries: list[Value] = []

    def stored(layer: int, cells: Value) -> list[Value]:
        return [op("Gather", plane, cells) for plane in cache[2 * layer : 2 * layer + 2]]

    def self_attention(layer: int, joined: Value) -> Value:
        queries, *new = layers.split(joined, 3)
        planes.extend(new)
        keys, values = (op("Concat", *pair, axis=1) for pair in zip(stored(layer, past_cells), new, strict=True))
        return layers.attend(queries, keys, values, seen_mask)

    def cross_attention(layer: int, queries: Value) -> Value:
        cross_queries.append(queries)
        keys, values = stored(layer, heard_cells)
        return layers.attend(queries, keys, values, heard_mask)

    x = layers.add(embedded, op("Gather", layers.weight("decoder.embed_positions.weight"), positions))
    states = layers.decoder(x, self_attention, cross_attention)
    for name, parts in ("states", [states]), ("planes", planes), ("queries", cross_queries):
        graph.output(op("Concat", *parts, axis=2), name, precision, ["jobs", "tokens", len(parts) * shape.width])
    graph.save()


def export_embeddings(checkpoint: Checkpoint, precision: str, file: Path) -> None:
    """The token table stays outside the engines, where one copy serves both the decoder's input and its output."""
    sources = {"tokens": "decoder.embed_tokens.weight", "projection": "proj_out.weight"}
    padding = [(0, -checkpoint.shape.vocabulary_size % _VOCABULARY_MULTIPLE), (0, 0)]
    tables = {name: checkpoint.tensor(source) for name, source in sources.items() if source in checkpoint}
    file.write_bytes(save({name: np.pad(table.astype(precision), padding) for name, table in tables.items()}))
