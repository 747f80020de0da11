"""Running the graphs of `graphs/cpu_export.py`: the encoder in interruptible stages, and the decoder on a batch."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from whisper_live.audio.mel import DYNAMIC_RANGE_DECADES, log_mel
from whisper_live.backends.cpu.core_pool import CorePool
from whisper_live.backends.cpu.decoder_cache import MASKED, SelfAttentionCache, Stack, window_length
from whisper_live.backends.cpu.pages import Pages
from whisper_live.backends.cpu.silence import StoredSilence
from whisper_live.backends.graphs import cpu_export
from whisper_live.backends.graphs.builder import Array
from whisper_live.backends.graphs.cpu_layers import WINDOW_BIAS, position_axis
from whisper_live.backends.steps.past import NO_VISIT, Visit
from whisper_live.backends.steps.runner import DecoderInput
from whisper_live.models.whisper.checkpoint import Shape
from whisper_live.models.whisper.job import Job
from whisper_live.models.whisper.windows import PAGE_POSITIONS, PAGE_SAMPLES, POSITION_SAMPLES

Tensors: TypeAlias = Mapping[str, Array]
CompiledGraph: TypeAlias = Callable[[Tensors], Tensors]
"""Computes all of a graph's outputs from its inputs, without copying them. Several threads may call it at once."""
Compiler: TypeAlias = Callable[[Path, int, int], CompiledGraph]
"""Loads a graph, given its file, the threads that one call may use, and the most calls that will run at once."""

_MAX_CHUNK_POSITIONS = 256
"""The encoder can stop only between chunks, so a longer one would keep an urgent job waiting."""
_MIN_CHUNK_POSITIONS = 24
"""A shorter chunk would spend most of its time reading weights."""
_SMALL_MODEL_WIDTH = 512
"""That of whisper-base."""
_SMALL_MODEL_CHUNK_POSITIONS = 64
"""In place of _MIN_CHUNK_POSITIONS for a small model, whose partials are quick enough on one core."""
_MAX_DECODER_THREADS = 8
"""The matrix products of a decoder step are too small to gain from more threads."""
_MEL_MARGIN_POSITIONS = 2
"""The spectrogram starts this long before the first encoded position, which then sees no edge in the audio."""
_MEL_RANGE = DYNAMIC_RANGE_DECADES / 4
"""How far below its peak a spectrogram is cut off, on the scale of `log_mel`'s result."""


def is_small(shape: Shape) -> bool:
    """Whether the model is whisper-base or smaller. Its passes are short, and bear a rougher cache of the past."""
    return shape.width <= _SMALL_MODEL_WIDTH


class EncoderPass:
    """One window's progress through the encoder's stages. It can be stopped, and resumed on any thread.

    It encodes the positions after the kept ones. They attend to the kept pages, to each other and to stored silence.
    """

    def __init__(self, job: Job, model: "CpuModel", visit: Visit = NO_VISIT) -> None:
        self.job = job
        self.first = visit.kept_positions
        self._model = model
        length, cores = job.window_frames // 2 - self.first, 1 + model.pool.idle_cores
        chunks_per_core = math.ceil(length / cores / _MAX_CHUNK_POSITIONS)
        count = min(cores * chunks_per_core, max(1, length // model.min_chunk_positions))
        cuts = [self.first + length * at // count for at in range(count + 1)]
        self._remaining = self._chunks = [range(*ends) for ends in pairwise(cuts)]
        self._stage = 0
        self._mel_start = max(0, self.first - _MEL_MARGIN_POSITIONS)
        samples, frames = job.samples[self._mel_start * POSITION_SAMPLES :], job.window_frames - 2 * self._mel_start
        self._mel = log_mel(samples, model.shape.mel_bins, frames)
        self._mel_peak = self._mel.max(initial=model.pages.mel_peaks[visit.kept[-1]] if visit.kept else -np.inf)
        np.maximum(self._mel, self._mel_peak - _MEL_RANGE, out=self._mel)
        silence = [model.silence.log_weights(job)] if job.stored_frames else []
        bias = np.concatenate([np.zeros(job.window_frames // 2, np.float32), *silence])
        self._bias = {WINDOW_BIAS: bias[None, None, None]}
        self._outputs: dict[range, dict[str, Array]] = {}  # Of the latest stage that each chunk went through.
        self._keys_and_values: dict[str, Array] = {}  # Of the whole window, for the next stage to attend to.
        self._unstored: list[tuple[int, str, Array]] = []  # Each stage's outputs, at the encoded positions.

    def finish(self, should_stop: Callable[[], bool], visit: Visit = NO_VISIT) -> Tensors | None:
        """Return the decoder's cross-attention keys and values, or None if `should_stop` interrupted the work.

        A resumed pass is given other pages to fill, so they are all written at the end.
        """
        for _ in self.stages(should_stop, visit.kept):
            pass
        if self._stage < len(self._model.stages):
            return None
        if visit.written:
            self._model.pages.mel_peaks[visit.written] = self._mel_peak
            for stage, name, tensor in self._unstored:
                self._model.pages.write(visit.written, stage, name, tensor)
        return self._keys_and_values | self._bias

    def stages(self, should_stop: Callable[[], bool] = bool, kept: Sequence[int] = ()) -> Iterator[Tensors]:
        """Yield the keys and values of each remaining stage, until `should_stop` interrupts the work."""
        while self._stage < len(self._model.stages):
            self._remaining = self._model.pool.share(self._run_stage, self._remaining, should_stop)
            if self._remaining:
                return
            names = sorted(self._outputs[self._chunks[0]].keys() - {"x", "queries"})
            self._keys_and_values = {name: self._joined(name, kept) for name in names}
            self._stage, self._remaining = self._stage + 1, self._chunks
            yield self._keys_and_values

    def _joined(self, name: str, kept: Sequence[int]) -> Array:
        parts = [self._outputs[chunk].pop(name) for chunk in self._chunks]
        if self.job.past:
            parts = [np.concatenate(parts, position_axis(name))] if len(parts) > 1 else parts
            self._unstored.append((self._stage, name, parts[0]))
        if kept:
            parts.insert(0, self._model.pages.read(kept, self._stage, name))
        if self.job.stored_frames:
            parts += self._model.silence.after(self.job, self._stage, name)
        return np.concatenate(parts, position_axis(name))

    def _run_stage(self, chunk: range) -> None:
        inputs: dict[str, Array]
        if self._stage == 0:
            first = max(0, chunk.start - 1)  # The convolutions need one more position on each side.
            positions = np.arange(chunk.start, chunk.stop, dtype=np.int64)
            mel = self._mel[None, :, 2 * (first - self._mel_start) : 2 * (chunk.stop + 1 - self._mel_start)]
            inputs = {"mel": np.ascontiguousarray(mel), "inner": positions - first, "positions": positions[None]}
        else:
            inputs = self._outputs[chunk] | self._keys_and_values | self._bias
        outputs = self._model.stages[self._stage](inputs)
        self._outputs[chunk] = {name.removeprefix(cpu_export.OUTPUT_PREFIX): value for name, value in outputs.items()}


class Decoding(NamedTuple):
    """One job's part of a decoder call."""

    window: Tensors
    cache: SelfAttentionCache
    reads: Sequence[DecoderInput[Any]]
    wanted: Sequence[int]
    """The indices into the reads' tokens at which logits are needed."""


class CpuModel:
    """A model's compiled graphs, embedding tables and pages, which all its contexts share."""

    silence: StoredSilence
    """The loader sets it, since this model is needed to compute it."""

    def __init__(
        self, folder: Path, shape: Shape, compile_graph: Compiler, cores: int, contexts: int, page_bytes: int = 0
    ) -> None:
        """`page_bytes` is the memory for the encoder's past."""
        self.shape = shape
        self.pool = CorePool(cores)
        small = is_small(shape)
        self.min_chunk_positions = _SMALL_MODEL_CHUNK_POSITIONS if small else _MIN_CHUNK_POSITIONS
        stage_files = cpu_export.encoder_files(shape)
        self.stages = [compile_graph(folder / name, 1, max(cores, contexts)) for name in stage_files]
        # A graph's thread count is fixed when it is loaded. So the decoder is loaded twice: with one thread for when
        # all contexts are busy, and with many for when cores are idle. In a small model, further threads would
        # mostly spin.
        self._decoder_threads = 1 if small else min(_MAX_DECODER_THREADS, cores)
        callers = {self._decoder_threads: 1} | ({1: contexts} if contexts > 1 else {})
        self._decoders = {n: compile_graph(folder / cpu_export.DECODER, n, callers[n]) for n in callers}
        self._tokens = np.load(folder / cpu_export.TOKEN_TABLE, mmap_mode="r").view(np.ndarray)
        self._positions = np.load(folder / cpu_export.POSITION_TABLE)
        self._interrupted: deque[EncoderPass] = deque(maxlen=contexts)
        self._lock = threading.Lock()
        one_page = Job(np.zeros(PAGE_SAMPLES, np.float32), 2 * PAGE_POSITIONS, (), (), (), max_tokens=0)
        self.pages: Pages = Pages(self.encode_stages(one_page), page_bytes)

    def encode(self, job: Job, should_stop: Callable[[], bool], visit: Visit = NO_VISIT) -> Tensors | None:
        """As `EncoderPass.finish`. A job that was interrupted resumes where it stopped, in any context."""
        with self._lock:
            if encoder_pass := next((other for other in self._interrupted if other.job is job), None):
                self._interrupted.remove(encoder_pass)
        if not encoder_pass or encoder_pass.first != visit.kept_positions:
            encoder_pass = EncoderPass(job, self, visit)
        if (window := encoder_pass.finish(should_stop, visit)) is None:
            with self._lock:
                self._interrupted.append(encoder_pass)
        return window

    def encode_stages(self, job: Job) -> Iterator[Tensors]:
        """The keys and values of every stage of the encoder."""
        with self.pool.borrowing(1):
            yield from EncoderPass(job, self).stages()

    def decode(self, jobs: Sequence[Decoding], stack: Stack) -> tuple[Array, list[Array]]:
        """Run the decoder once for all jobs. Pass the same `stack` to successive calls.

        Returns the wanted logits, and each job's alignment scores as [heads, tokens, positions].
        """
        reads = [read for job in jobs for read in job.reads]
        tokens = [token for read in reads for token in read.tokens]
        positions = [read.start + at for read in reads for at in range(len(read.tokens))]
        counts = [sum(len(read.tokens) for read in job.reads) for job in jobs]
        firsts, each = list(accumulate(counts[:-1], initial=0)), max(counts)
        inputs = stack.cross_attention([job.window for job in jobs]) | stack.self_attention([job.cache for job in jobs])
        size = jobs[0].cache.entries.shape[2]
        mask = np.full((len(jobs), 1, each, size + each), MASKED, np.float32)
        for job, job_mask in zip(jobs, mask, strict=True):
            job.cache.unmask(job.reads, job_mask[0])
        by_job = [
            [first + min(at, count - 1) for at in range(each)] for first, count in zip(firsts, counts, strict=True)
        ]
        end_to_end = [index * each + at for index, count in enumerate(counts) for at in range(count)]
        inputs |= {
            "x": (self._tokens[tokens] + self._positions[positions])[None],
            "by_job": np.array(by_job, np.int64),
            "end_to_end": np.array([end_to_end], np.int64),
            "mask": mask,
            "parts": np.array([size, each], np.int64),
            "wanted": np.array(
                [first + at for first, job in zip(firsts, jobs, strict=True) for at in job.wanted], np.int64
            ),
        }
        with self.pool.borrowing(self._decoder_threads - 1) as borrowed:
            outputs = self._decoders[self._decoder_threads if borrowed else min(self._decoders)](inputs)
        alignments = []
        for job, count, entries, scores in zip(jobs, counts, outputs["entries"], outputs["alignment"], strict=True):
            job.cache.append(job.reads, entries.reshape(-1, self.shape.heads, *entries.shape[1:])[:, :, :count])
            alignments.append(scores[:, :count, : window_length(job.window)])
        return outputs["logits"][0], alignments

    def close(self) -> None:
        self.pool.close()
        self.stages.clear()
        self._decoders.clear()
        self._interrupted.clear()
        self._tokens, self.pages = np.empty(0), Pages([], 0)
        vars(self).pop("silence", None)
