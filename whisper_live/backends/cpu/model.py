"""The loaded graphs, which all of a model's contexts share."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from whisper_live.backends.cpu.crew import CorePool
from whisper_live.backends.cpu.encoding import Encoding
from whisper_live.backends.cpu.rows import Rows
from whisper_live.backends.cpu.runtime import Runtime, Tensors
from whisper_live.backends.graphs import pieces
from whisper_live.backends.graphs.builder import Array
from whisper_live.backends.steps.runner import DecoderInput, Slot
from whisper_live.whisper.checkpoint import Shape
from whisper_live.whisper.job import Job

_MOST_DECODER_THREADS = 8
"""A step's products are too small for more."""


class Model:
    def __init__(self, folder: Path, shape: Shape, runtime: Runtime, cores: int, contexts: int) -> None:
        self.shape = shape
        self.crew = CorePool(cores)
        self._pieces = [runtime.compile(folder / name, 1, max(cores, contexts)) for name in pieces.encoder_files(shape)]
        # A runtime fixes a graph's threads when it loads it. So there is a second decoder, for when cores are idle.
        self._widest = min(_MOST_DECODER_THREADS, cores)
        callers = {self._widest: 1} | ({1: contexts} if contexts > 1 else {})
        self._decoders = {width: runtime.compile(folder / pieces.DECODER, width, callers[width]) for width in callers}
        self._tokens = np.load(folder / pieces.TOKEN_TABLE, mmap_mode="r").view(np.ndarray)
        self._positions = np.load(folder / pieces.POSITION_TABLE)
        self._interrupted: deque[Encoding] = deque(maxlen=contexts)
        self._lock = threading.Lock()

    def encode(self, job: Job, should_stop: Callable[[], bool]) -> Tensors | None:
        """As `Encoding.finish`. A job that made way for a final goes on where it stopped, on whichever context."""
        with self._lock:
            if encoding := next((other for other in self._interrupted if other.job is job), None):
                self._interrupted.remove(encoding)
        encoding = encoding or Encoding(job, self.shape, self._pieces, self.crew)
        if (window := encoding.finish(should_stop)) is None:
            with self._lock:
                self._interrupted.append(encoding)
        return window

    def decode(
        self, window: Tensors, rows: Rows, reads: Sequence[DecoderInput[Slot]], wanted: Sequence[int]
    ) -> Sequence[Array]:
        """The logits after the `wanted` ones among one job's tokens, and all tokens' alignment scores."""
        tokens = [token for read in reads for token in read.tokens]
        positions = [read.start + at for read in reads for at in range(len(read.tokens))]
        inputs = {
            "x": (self._tokens[tokens] + self._positions[positions])[None],
            "mask": rows.mask(reads),
            "parts": np.array([rows.entries.shape[2], len(tokens)], np.int64),
            "wanted": np.array(wanted, np.int64),
            **window,
        }
        for layer in range(self.shape.decoder_layers):
            inputs[f"self{layer}_keys"] = rows.entries[None, 2 * layer]
            inputs[f"self{layer}_values"] = rows.entries[None, 2 * layer + 1]
        with self.crew.borrowing(self._widest - 1) as wide:
            outputs = self._decoders[self._widest if wide else min(self._decoders)](inputs)
        rows.append(reads, outputs["entries"])
        return outputs["logits"][0], outputs["alignment"][0]

    def close(self) -> None:
        self.crew.close()
        self._pieces.clear()
        self._decoders.clear()
        self._interrupted.clear()
        self._tokens = np.empty(0)
