"""Running the graphs of `export.py`: the encoder in stages that idle cores share, and the greedy search."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from whisper_live.audio import Samples
from whisper_live.backends.cpu.core_pool import CorePool
from whisper_live.backends.cpu.model import CompiledGraph, Tensors
from whisper_live.backends.graphs.builder import Array
from whisper_live.backends.parakeet_cpu import export
from whisper_live.models.parakeet.checkpoint import Shape
from whisper_live.models.parakeet.features import SUBSAMPLING, frame_count, log_mel
from whisper_live.models.parakeet.job import MAX_FRAMES, Output
from whisper_live.models.parakeet.search import greedy_steps

_MAX_CHUNK_FRAMES = 100
"""A longer chunk would not fit in a core's cache."""
_MIN_CHUNK_FRAMES = 12
"""A shorter chunk would spend most of its time reading weights."""


class CpuParakeet:
    """A model's compiled graphs, which all its contexts share."""

    def __init__(self, folder: Path, shape: Shape, compile_graph: Callable[[Path], CompiledGraph], cores: int) -> None:
        self.shape = shape
        self.pool = CorePool(cores)
        names = *export.encoder_files(shape), export.PREDICTOR, export.JOINT
        self._graphs = {name: compile_graph(folder / name) for name in names}

    def encode(self, samples: Samples, go_on: Callable[[], bool]) -> Array | None:
        """The window as [frames, decoder width], or None if `go_on`, which is asked before each stage, says no."""
        frames, cores = frame_count(len(samples)), self.pool.cores
        count = min(cores * math.ceil(frames / cores / _MAX_CHUNK_FRAMES), math.ceil(frames / _MIN_CHUNK_FRAMES))
        chunks = [range(*ends) for ends in pairwise(frames * at // count for at in range(count + 1))]
        window: Tensors = {"mel": log_mel(samples, self.shape.mel_bins)}
        layouts = {chunk: self._layout(chunk, frames) for chunk in chunks}
        for name in export.encoder_files(self.shape):
            if not go_on():
                return None
            window = self._run_stage(self._graphs[name], window, layouts)
        return window["x"]

    def search(self, encoded: Array) -> Output:
        """Decode greedily, by the rule of `Job`."""
        if not np.isfinite(encoded).all():
            raise FloatingPointError("its output is not a number")
        prediction, state = self._predict(self.shape.blank)

        def logits_at(frame: int) -> Array:
            return self._logits(encoded[frame] + prediction).ravel()

        steps = []
        for step in greedy_steps(len(encoded), self.shape, logits_at):
            steps.append(step)
            prediction, state = self._predict(step.token, state)
        return Output(*zip(*steps, strict=True))

    def joint(self, encoded: Array, tokens: Sequence[int], first: int, frames: range) -> Array:
        """With `encoded` given, this is a `hotwords.Joint`."""
        predictions, state = [], None
        for token in (self.shape.blank, *tokens):
            prediction, state = self._predict(token, state)
            predictions.append(prediction)
        sums = encoded[frames, None] + np.concatenate(predictions[first:])
        return self._logits(sums.reshape(-1, sums.shape[2])).reshape(*sums.shape[:2], -1)

    def close(self) -> None:
        self.pool.close()
        self._graphs.clear()

    def _layout(self, chunk: range, frames: int) -> tuple[slice, Tensors]:
        """The frames that a layer reads for a chunk, and the inputs that say where those lie in the window."""
        margin = self.shape.kernel_frames // 2
        start, stop = max(0, chunk.start - margin), min(frames, chunk.stop + margin)
        rows = MAX_FRAMES - 1 - (np.arange(start, stop)[:, None] - np.arange(frames))
        return slice(start, stop), {
            "inner": np.array(chunk, np.int64) - start,
            "reach": np.arange(rows.min(), rows.max() + 1),
            "distances": np.tile(rows - rows.min(), (self.shape.heads, 1, 1)),
        }

    def _run_stage(self, stage: CompiledGraph, window: Tensors, layouts: dict[range, tuple[slice, Tensors]]) -> Tensors:
        outputs: dict[range, Tensors] = {}

        def run(chunk: range) -> None:
            if "mel" in window:
                first = max(0, chunk.start - 1)  # The subsampling reaches back into one frame, and not ahead.
                mel = window["mel"][SUBSAMPLING * first : SUBSAMPLING * chunk.stop]
                outputs[chunk] = stage({"mel": mel, "inner": np.array(chunk, np.int64) - first})
            else:
                read, layout = layouts[chunk]
                outputs[chunk] = stage({**window, **layout, "x": window["x"][read], "queries": window["queries"][read]})

        self.pool.share(run, layouts, lambda: False)
        parts = [outputs[chunk] for chunk in layouts]
        return {
            name.removeprefix(export.OUTPUT_PREFIX): np.concatenate([part[name] for part in parts]) for name in parts[0]
        }

    def _predict(self, token: int, state: Array | None = None) -> tuple[Array, Array]:
        if state is None:
            state = np.zeros((2 * self.shape.decoder_layers, self.shape.decoder_width), np.float32)
        outputs = self._graphs[export.PREDICTOR]({"token": np.array([token], np.int64), "state": state})
        return outputs["prediction"], outputs[f"{export.OUTPUT_PREFIX}state"]

    def _logits(self, sums: Array) -> Array:
        return self._graphs[export.JOINT]({"sums": sums})["logits"]
