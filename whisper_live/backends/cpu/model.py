"""Running the graphs of `graphs/cpu_export.py`: the encoder in interruptible stages, and the decoder with its cache."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TypeAlias

import numpy as np

from whisper_live.audio.mel import log_mel
from whisper_live.backends.cpu.core_pool import CorePool
from whisper_live.backends.cpu.silence import StoredSilence
from whisper_live.backends.graphs import cpu_export
from whisper_live.backends.graphs.builder import Array
from whisper_live.backends.graphs.cpu_layers import position_axis
from whisper_live.backends.steps.runner import DecoderInput, Slot
from whisper_live.models.whisper.checkpoint import Shape
from whisper_live.models.whisper.job import Job

Tensors: TypeAlias = Mapping[str, Array]
CompiledGraph: TypeAlias = Callable[[Tensors], Tensors]
"""Computes all of a graph's outputs from its inputs, without copying them. Several threads may call it at once."""
Compiler: TypeAlias = Callable[[Path, int, int], CompiledGraph]
"""Loads a graph, given its file, the threads that one call may use, and the most calls that will run at once."""

_MAX_CHUNK_POSITIONS = 256
"""The encoder can stop only between chunks, so a longer one would keep an urgent job waiting."""
_MIN_CHUNK_POSITIONS = 24
"""A shorter chunk would spend most of its time reading weights."""
_MAX_DECODER_THREADS = 8
"""The matrix products of a decoder step are too small to gain from more threads."""
_SPARE_CACHE_ENTRIES = 24
_MASKED = -1e30


class EncoderPass:
    """One window's progress through the encoder's stages. It can be stopped, and resumed on any thread."""

    def __init__(
        self, job: Job, shape: Shape, stages: Sequence[CompiledGraph], pool: CorePool, silence: StoredSilence | None
    ) -> None:
        self.job = job
        self._silence = silence if job.stored_frames else None
        self._stages = stages
        self._pool = pool
        length = job.window_frames // 2
        chunks_per_core = math.ceil(length / pool.cores / _MAX_CHUNK_POSITIONS)
        count = min(pool.cores * chunks_per_core, math.ceil(length / _MIN_CHUNK_POSITIONS))
        self._chunks = [range(*ends) for ends in pairwise(length * at // count for at in range(count + 1))]
        self._remaining = self._chunks
        self._stage = 0
        self._mel = log_mel(job.samples, shape.mel_bins, 2 * length)
        self._outputs: dict[range, dict[str, Array]] = {}  # Of the latest stage that each chunk went through.
        self._keys_and_values: dict[str, Array] = {}  # Of the whole window, for the next stage to attend to.

    def finish(self, should_stop: Callable[[], bool]) -> Tensors | None:
        """Return the decoder's cross-attention keys and values, or None if `should_stop` interrupted the work."""
        for _ in self.stages(should_stop):
            pass
        return self._keys_and_values if self._stage == len(self._stages) else None

    def stages(self, should_stop: Callable[[], bool]) -> Iterator[Tensors]:
        """Yield the keys and values of each remaining stage, until `should_stop` interrupts the work."""
        while self._stage < len(self._stages):
            self._remaining = self._pool.share(self._run_stage, self._remaining, should_stop)
            if self._remaining:
                return
            names = sorted(self._outputs[self._chunks[0]].keys() - {"x", "queries"})
            self._keys_and_values = {name: self._joined(name) for name in names}
            self._stage, self._remaining = self._stage + 1, self._chunks
            yield self._keys_and_values

    def _joined(self, name: str) -> Array:
        parts = [self._outputs[chunk].pop(name) for chunk in self._chunks]
        if self._silence:
            parts.append(self._silence.after(self.job, self._stage, name))
        return np.concatenate(parts, position_axis(name))

    def _run_stage(self, chunk: range) -> None:
        inputs: dict[str, Array]
        if self._stage == 0:
            first = max(0, chunk.start - 1)  # The convolutions need one more position on each side.
            positions = np.arange(chunk.start, chunk.stop, dtype=np.int64)
            mel = np.ascontiguousarray(self._mel[None, :, 2 * first : 2 * (chunk.stop + 1)])
            inputs = {"mel": mel, "inner": positions - first, "positions": positions[None]}
        else:
            inputs = self._outputs[chunk] | self._keys_and_values
        outputs = self._stages[self._stage](inputs)
        self._outputs[chunk] = {name.removeprefix(cpu_export.OUTPUT_PREFIX): value for name, value in outputs.items()}


class SelfAttentionCache:
    """The keys and values of one job's tokens. Each row lists its entries, so beams share their common beginning."""

    def __init__(self, shape: Shape) -> None:
        self.entries = np.zeros((2 * shape.decoder_layers, shape.heads, 1, shape.width // shape.heads), np.float32)
        """[each layer's keys and then its values, heads, entries, head width]"""
        self._used = 0
        self._rows: dict[int, Array] = {}

    def attention_mask(self, reads: Sequence[DecoderInput[Slot]]) -> Array:
        """Rewind and fork the rows as `reads` ask. Returns the additive mask, as [new tokens, entries + new tokens]."""
        for read in reads:
            source = read.fork[0] if read.fork else read.row
            self._rows[read.row] = self._rows[source][: read.start] if read.start else np.arange(0)
        size, count = self.entries.shape[2], sum(len(read.tokens) for read in reads)
        mask = np.full((count, size + count), _MASKED, np.float32)
        first = 0
        for read in reads:
            after = first + len(read.tokens)
            mask[first:after, self._rows[read.row]] = 0
            for token in range(first, after):
                mask[token, size + first : size + token + 1] = 0
            first = after
        return mask

    def append(self, reads: Sequence[DecoderInput[Slot]], entries: Array) -> None:
        """Store the entries that the decoder computed for `reads`. `attention_mask` must have been called first."""
        count = entries.shape[2]
        if self._used + count > self.entries.shape[2]:
            self._reallocate(count + _SPARE_CACHE_ENTRIES)
        self.entries[:, :, self._used : self._used + count] = entries
        for read in reads:
            added = np.arange(self._used, self._used + len(read.tokens))
            self._rows[read.row] = np.concatenate((self._rows[read.row], added))
            self._used += len(added)

    def _reallocate(self, free_entries: int) -> None:
        """Drop the entries that no row uses and add few new ones, because every step attends to the whole array."""
        kept = np.unique(np.concatenate(list(self._rows.values())))
        parts, heads, _, head_width = self.entries.shape
        entries = np.zeros((parts, heads, len(kept) + free_entries, head_width), np.float32)
        entries[:, :, : len(kept)] = self.entries.take(kept, axis=2)
        self.entries, self._used = entries, len(kept)
        self._rows = {row: np.searchsorted(kept, indices) for row, indices in self._rows.items()}


class CpuModel:
    """A model's compiled graphs and embedding tables, which all its contexts share."""

    def __init__(self, folder: Path, shape: Shape, compile_graph: Compiler, cores: int, contexts: int) -> None:
        self.shape = shape
        self.pool = CorePool(cores)
        self.silence: StoredSilence | None = None
        stage_files = cpu_export.encoder_files(shape)
        self._stages = [compile_graph(folder / name, 1, max(cores, contexts)) for name in stage_files]
        # A graph's thread count is fixed when it is loaded. So the decoder is loaded twice: with one thread for when
        # all contexts are busy, and with many for when cores are idle.
        self._decoder_threads = min(_MAX_DECODER_THREADS, cores)
        callers = {self._decoder_threads: 1} | ({1: contexts} if contexts > 1 else {})
        self._decoders = {n: compile_graph(folder / cpu_export.DECODER, n, callers[n]) for n in callers}
        self._tokens = np.load(folder / cpu_export.TOKEN_TABLE, mmap_mode="r").view(np.ndarray)
        self._positions = np.load(folder / cpu_export.POSITION_TABLE)
        self._interrupted: deque[EncoderPass] = deque(maxlen=contexts)
        self._lock = threading.Lock()

    def encode(self, job: Job, should_stop: Callable[[], bool]) -> Tensors | None:
        """As `EncoderPass.finish`. A job that was interrupted resumes where it stopped, in any context."""
        with self._lock:
            if encoder_pass := next((other for other in self._interrupted if other.job is job), None):
                self._interrupted.remove(encoder_pass)
        encoder_pass = encoder_pass or EncoderPass(job, self.shape, self._stages, self.pool, self.silence)
        if (window := encoder_pass.finish(should_stop)) is None:
            with self._lock:
                self._interrupted.append(encoder_pass)
        return window

    def encode_stages(self, job: Job) -> Iterator[Tensors]:
        """The keys and values of every stage of the encoder."""
        with self.pool.borrowing(1):
            yield from EncoderPass(job, self.shape, self._stages, self.pool, None).stages(lambda: False)

    def decode(
        self, window: Tensors, cache: SelfAttentionCache, reads: Sequence[DecoderInput[Slot]], wanted: Sequence[int]
    ) -> tuple[Array, Array]:
        """Run the decoder on one job's reads. Returns logits at the `wanted` token indices, and alignment scores."""
        tokens = [token for read in reads for token in read.tokens]
        positions = [read.start + at for read in reads for at in range(len(read.tokens))]
        inputs = {
            "x": (self._tokens[tokens] + self._positions[positions])[None],
            "mask": cache.attention_mask(reads),
            "parts": np.array([cache.entries.shape[2], len(tokens)], np.int64),
            "wanted": np.array(wanted, np.int64),
            **window,
        }
        for layer in range(self.shape.decoder_layers):
            inputs[f"self{layer}_keys"] = cache.entries[None, 2 * layer]
            inputs[f"self{layer}_values"] = cache.entries[None, 2 * layer + 1]
        with self.pool.borrowing(self._decoder_threads - 1) as borrowed:
            outputs = self._decoders[self._decoder_threads if borrowed else min(self._decoders)](inputs)
        cache.append(reads, outputs["entries"])
        return outputs["logits"][0], outputs["alignment"][0]

    def close(self) -> None:
        self.pool.close()
        self._stages.clear()
        self._decoders.clear()
        self._interrupted.clear()
        self._tokens, self.silence = np.empty(0), None
