"""The step loop's runner: it turns jobs and reads into the model's tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import numpy.typing as npt
import torch

from whisper_live.backends.pytorch.alignment import Aligner
from whisper_live.backends.pytorch.arena import Arena
from whisper_live.backends.pytorch.graphs import Buckets, Graphs, Staged, return_unused_memory
from whisper_live.backends.pytorch.mel import GAP_FRAMES, Mel
from whisper_live.backends.pytorch.model import Whisper
from whisper_live.backends.pytorch.operations import Table
from whisper_live.backends.pytorch.ranking import Ranker
from whisper_live.backends.steps.runner import DecoderInput, Limits, Scores, row_count, row_length
from whisper_live.whisper.job import Job
from whisper_live.whisper.vocabulary import MAX_POSITIONS, Vocabulary
from whisper_live.whisper.windows import FULL_WINDOW_FRAMES, SHORTEST_WINDOW_FRAMES

_GAP_POSITIONS = GAP_FRAMES // 2
_FEWEST_POSITIONS = SHORTEST_WINDOW_FRAMES // 2
# The columns of the encoder's table, and those of the decoder's. Zeros are padding, which writes to cell 0.
_PLACES, _TILES = slice(0, 2), slice(2, 6)
_TOKENS, _OWN, _HEARD, _COPIES = slice(0, 3), slice(4, 8), slice(8, 12), slice(12, 15)


@dataclass(frozen=True, slots=True)
class Cells:
    """A job's part of the cache: the window's positions, and then the rows."""

    job: Job
    run: range
    positions: int
    row_length: int


class TorchRunner:
    def __init__(self, model: Whisper, vocabulary: Vocabulary, limits: Limits, cells: int) -> None:
        self.limits = limits
        self._model = model
        shape, device, fused = model.shape, model.device, model.operations.fused
        self._graphs = Graphs(device, captures=fused and device.type == "cuda")
        self._arena = Arena(range(1, cells))
        positions = max(limits.encode_frames, FULL_WINDOW_FRAMES) // 2
        positions += positions // _FEWEST_POSITIONS * _GAP_POSITIONS
        self._positions = Buckets(positions, step=128, per_octave=8)
        self._tokens = Buckets(max(limits.decode_tokens, MAX_POSITIONS), step=1, per_octave=2)
        with self._graphs.active():
            empty = partial(torch.empty, dtype=model.dtype, device=device)
            self._cache = empty((shape.decoder_layers, cells, 2 * shape.width))
            self._queries = empty((shape.decoder_layers, self._tokens.largest, shape.width))
            self._states = empty((self._tokens.largest, shape.width))
            self._mel = Mel(shape.mel_bins, 2 * positions, device)
            self._windows = Staged((positions, 6), torch.int64, device)
            self._reads = Staged((self._tokens.largest, 16), torch.int64, device)
            self._ranker = Ranker(
                self._states, model.projection, shape.vocabulary_size, vocabulary, self._graphs, fused
            )
            by_head = self._queries.unflatten(2, (shape.heads, -1))  # type: ignore[no-untyped-call]
            keys = self._cache[..., : shape.width].unflatten(2, (shape.heads, -1))  # type: ignore[no-untyped-call]
            self._aligner = Aligner(by_head, keys, shape.alignment_heads, self._graphs)

    def warm_up(self) -> None:
        """Capture every graph now. Otherwise each is captured when it is first used."""
        if self._graphs.captures:
            with self._graphs.active():
                for size in self._positions:
                    self._graphs.run(("encode", size), partial(self._encode, size))
                for size in self._tokens:
                    self._graphs.run(("decode", size), partial(self._decode, size))
                self._ranker.warm_up()
                self._aligner.warm_up()

    def reserve(self, job: Job) -> Cells | None:
        positions, length = job.window_frames // 2, row_length(job)
        run = self._arena.take(positions + row_count(job) * length)
        return Cells(job, run, positions, length) if run else None

    def release(self, slot: Cells) -> None:
        self._arena.give_back(slot.run)

    def encode(self, slots: Sequence[Cells], should_stop: Callable[[], bool]) -> bool:
        with self._graphs.active():
            self._graphs.wait()  # If the last batch was cancelled, its upload may not have been waited for.
            self._mel.stage([(slot.job.samples, 2 * slot.positions) for slot in slots])
            size = self._graphs.size(self._positions, sum(slot.positions + _GAP_POSITIONS for slot in slots))
            table, tile = self._windows.host[:size], self._model.operations.encoder_tile
            table[:] = 0
            first, tiles = 0, list[int]()
            for slot in slots:
                after = first + slot.positions
                table[first:after, _PLACES] = np.arange(slot.positions)[:, None] + (0, slot.run.start)
                for at in range(first, after, tile):
                    tiles += at, min(tile, after - at), first, slot.positions
                first = after + _GAP_POSITIONS
            table[:, _TILES].flat[: len(tiles)] = tiles
            if not self._graphs.captures:
                return self._encode(size, should_stop)
            self._graphs.run(("encode", size), partial(self._encode, size))
            return True

    def decode(self, reads: Sequence[DecoderInput[Cells]]) -> Scores:
        with self._graphs.active():
            return self._ranker(reads, self._read(reads))

    def align(self, slot: Cells, tokens: Sequence[int], positions: int) -> npt.NDArray[np.float32]:
        with self._graphs.active():
            self._read([DecoderInput(slot, tokens, 0)])
            return self._aligner(len(tokens), slot.run.start, positions)

    def close(self) -> None:
        self._graphs.close()
        del self._model, self._cache, self._queries, self._states, self._mel, self._ranker, self._aligner
        return_unused_memory()

    def _read(self, reads: Sequence[DecoderInput[Cells]]) -> list[int]:
        """Start the decoder, and return the place of each read's first token."""
        tile = self._model.operations.decoder_tile
        firsts, tokens, own, heard, copies = list[int](), list[int](), list[int](), list[int](), list[int]()
        first, previous = 0, None
        for read in reads:
            slot, start, count = read.slot, read.start, len(read.tokens)
            window = slot.run.start
            row = window + slot.positions + read.row * slot.row_length
            for position, token in enumerate(read.tokens, start):
                tokens += token, position, row + position
            for at in range(0, count, tile):
                some = min(tile, count - at)
                own += first + at, some, row, start + at + some
                if slot is previous:  # Beams share a tile, and so read their window once.
                    heard[-3] += 1
                else:
                    heard += first + at, some, window, slot.positions
            if read.fork:
                source, agreed = read.fork
                copies += row + (source - read.row) * slot.row_length + agreed, row + agreed, start - agreed
            firsts.append(first)
            first, previous = first + count, slot

        size = self._graphs.size(self._tokens, first)
        table = self._reads.host[:size]
        table[:] = 0
        for columns, values in (_TOKENS, tokens), (_OWN, own), (_HEARD, heard), (_COPIES, copies):
            table[:, columns].flat[: len(values)] = values
        self._graphs.run(("decode", size), partial(self._decode, size))
        return firsts

    def _encode(self, size: int, should_stop: Callable[[], bool] = bool) -> bool:
        table = self._windows.upload(size)
        # Each window may end in a tile that is not full.
        most = size // self._model.operations.encoder_tile + size // _FEWEST_POSITIONS
        tiles = Table(self._windows.host[:size][:most, _TILES], table[:most, _TILES])
        return self._model.encode(*self._mel(2 * size), table[:, _PLACES], tiles, self._cache, should_stop)

    def _decode(self, size: int) -> None:
        table = self._reads.upload(size)
        own, heard, copies = (Table(self._reads.host[:size, part], table[:, part]) for part in (_OWN, _HEARD, _COPIES))
        if size > 1:
            self._model.operations.copy_cells(self._cache, copies)
        self._states[:size] = self._model.decode(table[:, _TOKENS], own, heard, self._cache, self._queries)
