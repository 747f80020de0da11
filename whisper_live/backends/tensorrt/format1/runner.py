"""The step loop's runner: it turns jobs and inputs into calls of the two engines."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

import numpy as np
import torch

from whisper_live.backends.pytorch.alignment import AlignedText, Aligner
from whisper_live.backends.pytorch.devices import operations_for
from whisper_live.backends.pytorch.graphs import Buckets, Graphs, return_unused_memory
from whisper_live.backends.pytorch.mel import GAP_FRAMES, Mel
from whisper_live.backends.pytorch.memory import Arena
from whisper_live.backends.pytorch.ranking import Ranker
from whisper_live.backends.steps.past import PastCache, Visit
from whisper_live.backends.steps.runner import AlignmentInput, DecoderInput, Limits, Scores
from whisper_live.backends.tensorrt.execution import Tensors
from whisper_live.backends.tensorrt.format1.slots import (
    CALL_POSITIONS,
    CALL_TOKENS,
    ENCODER_SHAPES,
    MOST_CELLS,
    MOST_HEARD,
    MOST_JOBS,
    MOST_PAST,
    MOST_SEEN,
    STEP_TOKENS,
    Entry,
    Slot,
    decoder_batches,
    encoder_batches,
)
from whisper_live.backends.tensorrt.format2 import MASKED
from whisper_live.models.whisper.checkpoint import Shape
from whisper_live.models.whisper.job import Job
from whisper_live.models.whisper.vocabulary import MAX_POSITIONS, Vocabulary
from whisper_live.models.whisper.windows import FULL_WINDOW_FRAMES, SHORTEST_WINDOW_FRAMES

_CELL_MULTIPLE = 128
"""It keeps each plane of the cache at an address that TensorRT accepts."""
# A job's row in the decoder's table: its window's first cell and length, five numbers a token, and its beam mask.
_WINDOW_COLUMNS = 2
_TOKEN_COLUMNS = 5


@dataclass(frozen=True, slots=True)
class Model:
    """One context of each engine. A call starts work on the current stream."""

    encoder: Callable[[Tensors], Tensors]
    decoder: Callable[[Tensors], Tensors]
    embeddings: Tensors
    shape: Shape
    release: Callable[[], None]


def work_bytes(shape: Shape, dtype: torch.dtype) -> int:
    """The memory that the engines' largest calls take beyond the cache."""
    encoded = CALL_POSITIONS * 2 * shape.decoder_layers
    gathered = 4 * MOST_JOBS * (MOST_HEARD + MOST_PAST)
    return (encoded + gathered) * shape.width * dtype.itemsize


class EngineRunner:
    past: PastCache | None = None

    def __init__(self, model: Model, vocabulary: Vocabulary, limits: Limits, cells: int) -> None:
        self.limits = replace(limits, decode_tokens=min(limits.decode_tokens, CALL_TOKENS), steps_per_encode=4)
        self._model = model
        shape, table = model.shape, model.embeddings["tokens"]
        device, empty = table.device, table.new_empty
        cells = min(cells + -cells % _CELL_MULTIPLE, MOST_CELLS)
        self._arena = Arena(range(1, cells))  # Padding writes to cell 0.
        self._graphs = Graphs(device, captures=device.type == "cuda")
        self._jobs = Buckets(MOST_JOBS, step=1, per_octave=2)
        self._tokens = Buckets(MAX_POSITIONS, step=STEP_TOKENS, per_octave=1)
        self._seen = Buckets(MOST_SEEN, step=64, per_octave=1)
        self._lengths = Buckets(MOST_HEARD, step=256, per_octave=2)
        frames = max(limits.encode_frames, FULL_WINDOW_FRAMES)
        with self._graphs.active():
            self._cache = empty((2 * shape.decoder_layers, cells, shape.width))
            # The decoder's inputs that hold the cache, in the order of both engines' output `planes`.
            names = [f"{part}_{layer}" for layer in range(shape.decoder_layers) for part in ("keys", "values")]
            self._planes = dict(zip(names, self._cache, strict=True))
            self._states = empty((1 + max(limits.decode_tokens, MAX_POSITIONS), shape.width))  # Row 0 is for padding.
            self._queries = empty((MAX_POSITIONS, shape.decoder_layers, shape.width))
            columns = _WINDOW_COLUMNS + _TOKEN_COLUMNS * MAX_POSITIONS + self._seen.largest
            self._table = empty(self._jobs.largest * columns, dtype=torch.int32)
            self._counting = torch.arange(FULL_WINDOW_FRAMES, dtype=torch.int32, device=device)
            self._masked = table.new_tensor(MASKED)
            self._mel = Mel(shape.mel_bins, frames + frames // SHORTEST_WINDOW_FRAMES * GAP_FRAMES, device)
            fused = operations_for(device).fused
            projection, size = model.embeddings.get("projection", table), shape.vocabulary_size
            self._ranker = Ranker(self._states[1:], projection, size, vocabulary, self._graphs, fused)
            queries = self._queries.view(MAX_POSITIONS, shape.decoder_layers, shape.heads, -1).transpose(0, 1)
            keys = self._cache.view(len(self._cache), cells, shape.heads, -1)[::2]
            self._aligner = Aligner(queries, keys, shape.alignment_heads, self._graphs, fused)

    def warm_up(self) -> None:
        """Load the kernels now, not while the first client waits. A decoder graph is captured when it is first used."""
        if self._graphs.captures:
            self._try_all_shapes()
        slot = self.reserve(Job(np.zeros(0, np.float32), SHORTEST_WINDOW_FRAMES, (0,), (), (), max_tokens=1))
        assert slot is not None
        self.encode([slot], bool)
        self.decode([DecoderInput(slot, (0,), 0)])
        self.release(slot)
        if self._graphs.captures:
            with self._graphs.active():
                self._ranker.warm_up()
                self._aligner.warm_up()

    def reserve(self, job: Job) -> Slot | None:
        slot = Slot(job)
        if (run := self._arena.take(len(slot.run))) is None:
            return None
        slot.run = run
        return slot

    def release(self, slot: Slot) -> None:
        self._arena.give_back(slot.run)

    def encode(self, slots: Sequence[Slot], should_stop: Callable[[], bool], visits: Sequence[Visit] = ()) -> bool:
        batches = list(encoder_batches(slots))
        with self._graphs.active():
            ordered = [slot for _, batch in batches for slot in batch]
            lengths = [2 * slot.positions + GAP_FRAMES for slot in ordered]
            places = zip(ordered, accumulate(lengths, initial=0), strict=False)
            self._mel.upload([(slot.job.samples, first, 2 * slot.positions) for slot, first in places])
            mels = iter(torch.split(self._mel(sum(lengths)).mel, lengths))
            for length, batch in batches:
                inputs = self._encoder_inputs(len(batch), length)
                for at, slot in enumerate(batch):
                    inputs["mel"][at, :, : 2 * slot.positions] = next(mels)[:-GAP_FRAMES].T
                    if slot.positions < length:
                        inputs["mask"][at, ..., slot.positions :] = self._masked
                planes = self._model.encoder(inputs)["planes"]
                for slot, window in zip(batch, planes, strict=True):
                    first = slot.run.start
                    _wide(self._cache)[:, first : first + slot.positions] = self._by_plane(window[: slot.positions])
        return True

    def is_encoded(self, slot: Slot, wait: bool) -> bool:
        return True  # The decoder follows the encoder on the same stream.

    def decode(self, inputs: Sequence[DecoderInput[Slot]]) -> Scores:
        firsts = np.cumsum([0, *(len(given.tokens) for given in inputs[:-1])]).tolist()
        with self._graphs.active():
            for batch in decoder_batches(inputs):
                self._start_decoder(batch)
            return self._ranker(inputs, firsts)

    def token_starts(self, texts: Sequence[AlignmentInput[Slot]]) -> list[tuple[int, ...]]:
        starts = []
        with self._graphs.active():
            for text in texts:
                self._start_decoder(next(decoder_batches([DecoderInput(text.slot, text.tokens, 0)])))
                aligned = AlignedText(0, len(text.tokens), text.timed, text.slot.run.start, text.positions)
                starts += self._aligner([aligned])
        return starts

    def close(self) -> None:
        with suppress(RuntimeError):  # A lost device runs nothing any more.
            self._graphs.wait()
        self._graphs.close()
        release = self._model.release
        del self._model, self._cache, self._planes, self._states, self._queries, self._table
        del self._mel, self._ranker, self._aligner
        release()
        return_unused_memory()

    def _try_all_shapes(self) -> None:
        """Run each shape that changes the size of a matrix product, because TensorRT compiles kernels by that."""
        with self._graphs.active():
            for windows, length in ENCODER_SHAPES:
                self._model.encoder(self._encoder_inputs(windows, length))
                self._graphs.wait()
            for tokens in *self._tokens, 1:
                most = self._jobs.above(CALL_TOKENS // (tokens // 2 + 1))  # The shortest input in this bucket.
                for jobs in (jobs for jobs in self._jobs if jobs <= most):
                    padding = self._table.new_zeros((jobs, _WINDOW_COLUMNS + _TOKEN_COLUMNS * tokens + 64))
                    self._decode(padding, tokens, self._lengths.above(1))
                    self._graphs.wait()
        return_unused_memory()

    def _encoder_inputs(self, windows: int, length: int) -> Tensors:
        zeros = self._cache.new_zeros
        return {"mel": zeros((windows, self._model.shape.mel_bins, 2 * length)), "mask": zeros((windows, 1, 1, length))}

    def _start_decoder(self, batch: Sequence[Entry]) -> None:
        """Start one call of the decoder, in the smallest CUDA graph that holds it."""
        most = max(entry.tokens for entry in batch)
        jobs, tokens = self._jobs.above(len(batch)), most if most == 1 else self._tokens.above(most)
        past = min(self._seen.above(max(1, *(e.past for e in batch)) + tokens) - tokens, MOST_PAST)
        length = self._lengths.above(max(entry.slot.positions for entry in batch))
        mask_at = _WINDOW_COLUMNS + _TOKEN_COLUMNS * tokens
        staged = torch.zeros((jobs, mask_at + past), dtype=torch.int32, pin_memory=self._table.is_cuda)
        for entry, row in zip(batch, staged.numpy(), strict=False):
            slot, state = entry.slot, entry.first_state
            values, first = [slot.run.start, slot.positions], slot.run.start + slot.positions
            for given in entry.inputs:
                slot.record(given)
                for position, token in enumerate(given.tokens, given.start):
                    state += 1
                    values += token, position, 1 << given.row, first + slot.cell(given.row, position), state
            row[: len(values)] = values
            row[mask_at : mask_at + entry.past] = slot.beam_mask[: entry.past]
        table = self._table[: staged.numel()].view(staged.shape).copy_(staged, non_blocking=True)
        self._graphs.run(("decode", jobs, tokens, past, length), partial(self._decode, table, tokens, length))

    def _decode(self, table: torch.Tensor, count: int, window_size: int) -> None:
        mask_at = _WINDOW_COLUMNS + _TOKEN_COLUMNS * count
        window, length, beam_mask = table[:, :1], table[:, 1:2], table[:, mask_at:]
        by_token = table[:, _WINDOW_COLUMNS:mask_at].view(len(table), count, _TOKEN_COLUMNS).permute(2, 0, 1)
        tokens, positions, bits, cells, states = by_token.long().contiguous()
        order, audible = self._counting[:count], self._counting[:window_size] < length
        # A token sees itself, and those of its own row before it. Padding is of no row.
        sees_new = (bits[:, :, None] == bits[:, None]) & (order[:, None] >= order)
        sees = torch.cat([(beam_mask[:, None] & bits[:, :, None]) != 0, sees_new], dim=2)
        past_cells = window + length + self._counting[: beam_mask.shape[1]]
        # A masked cell is still read, and another job's may hold a NaN, so the job's first cell is read instead.
        inputs = {
            "embedded": self._model.embeddings["tokens"][tokens],
            "positions": positions.int(),
            "past_cells": past_cells.where(sees[..., :-count].any(dim=1), window),
            "seen_mask": torch.where(sees, 0, self._masked)[:, None],
            "heard_cells": window + self._counting[:window_size] * audible,
            "heard_mask": torch.where(audible, 0, self._masked)[:, None, None],
        }
        outputs = self._model.decoder(inputs | self._planes)
        _wide(self._cache).index_copy_(1, cells.flatten(), self._by_plane(outputs["planes"].flatten(0, 1)))
        self._states.index_copy_(0, states.flatten(), outputs["states"].flatten(0, 1))
        if len(table) == 1:  # This may be an alignment, which needs the queries without the engine's scale.
            scale = (self._model.shape.width // self._model.shape.heads) ** 0.5
            torch.mul(outputs["queries"][0], scale, out=self._queries[:count].flatten(1))

    def _by_plane(self, positions: torch.Tensor) -> torch.Tensor:
        return _wide(positions).view(len(positions), len(self._cache), -1).transpose(0, 1)


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    """A strided copy goes element by element, and so is faster in wide ones."""
    return tensor.view(torch.int64)
