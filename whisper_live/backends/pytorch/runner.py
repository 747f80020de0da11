"""The step loop's runner for PyTorch and TensorRT: it turns jobs and decoder inputs into the model's tables."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import numpy.typing as npt
import torch

from whisper_live.backends.pytorch.alignment import AlignedText, Aligner
from whisper_live.backends.pytorch.encoding import Encoding, PackedEncoder
from whisper_live.backends.pytorch.graphs import Buckets, Graphs, Staged, return_unused_memory, uploading
from whisper_live.backends.pytorch.memory import Arena
from whisper_live.backends.pytorch.model import TextDecoder
from whisper_live.backends.pytorch.operations import Table
from whisper_live.backends.pytorch.pages import Pages, Window, runs
from whisper_live.backends.pytorch.ranking import Ranker
from whisper_live.backends.steps.past import Visit
from whisper_live.backends.steps.runner import AlignmentInput, DecoderInput, Limits, Scores, row_count, row_length
from whisper_live.models.whisper.job import Job
from whisper_live.models.whisper.vocabulary import MAX_POSITIONS, Vocabulary

# The columns of the decoder's table. A row of zeros is padding, which writes to cell 0.
_TOKENS, _SELF_TILES, _CROSS_TILES = slice(0, 3), slice(4, 8), slice(8, 12)
_COPIED_CELLS = 256
"""How many cells of forked beams are copied at once. This bounds the copy's work space."""


@dataclass(eq=False, slots=True)
class Cells:
    """A job's part of the cache: first the window's positions, and then its rows of tokens."""

    job: Job
    run: range
    positions: int
    row_length: int
    encoded: torch.cuda.Event | None = None
    """Set while the encoder's stream may still be writing the window."""


class TorchRunner:
    """On a GPU the encoder has a stream of its own, so it keeps the GPU busy while the host handles a decoder step."""

    def __init__(
        self,
        encoder: PackedEncoder,
        decoder: TextDecoder,
        vocabulary: Vocabulary,
        limits: Limits,
        cells: int,
        pages: Pages | None = None,
    ) -> None:
        """`pages` are the encoder's. Their part of the decoder's cache follows the `cells` for jobs."""
        self.limits = limits
        self.past = pages.table if pages else None
        self._decoder = decoder
        shape, device, fused = decoder.shape, decoder.device, decoder.operations.fused
        self._graphs = graphs = Graphs(device, captures=device.type == "cuda", urgent=True)
        self._arena = Arena(range(1, cells))
        self._sizes = Buckets(max(limits.decode_tokens, MAX_POSITIONS), step=1, per_octave=2)
        with graphs.active():
            empty = partial(torch.empty, dtype=decoder.dtype, device=device)
            self._cache = empty((shape.decoder_layers, pages.end_cell if pages else cells, 2 * shape.width))
            self._queries = empty((shape.decoder_layers, self._sizes.largest, shape.width))
            self._states = empty((self._sizes.largest, shape.width))
            self._table = Staged((self._sizes.largest, _CROSS_TILES.stop), torch.int64, device)
            self._ranker = Ranker(self._states, decoder.projection, shape.vocabulary_size, vocabulary, graphs, fused)
            queries = self._queries.view(*self._queries.shape[:2], shape.heads, -1)
            keys = self._cache.view(*self._cache.shape[:2], 2 * shape.heads, -1)[:, :, : shape.heads]
            self._aligner = Aligner(queries, keys, shape.alignment_heads, graphs, fused)
            graphs.wait()
        self._encoding = Encoding(encoder, decoder, self._cache, graphs.captures, pages)

    def warm_up(self) -> None:
        """Capture every CUDA graph now, so that no request meets a shape for the first time."""
        if self._graphs.captures:
            self._encoding.warm_up()
            with self._graphs.active():
                for size in self._sizes:
                    self._graphs.run(("decode", size), partial(self._decode, size))
                self._ranker.warm_up()
                self._aligner.warm_up()

    def reserve(self, job: Job) -> Cells | None:
        positions, length = (job.window_frames + job.stored_frames) // 2, row_length(job)
        run = self._arena.take(positions + row_count(job) * length)
        return Cells(job, run, positions, length) if run else None

    def release(self, slot: Cells) -> None:
        # The encoder may still be writing here. The next owner's window is encoded after that, on the same stream.
        self._arena.give_back(slot.run)

    def encode(self, slots: Sequence[Cells], should_stop: Callable[[], bool], visits: Sequence[Visit]) -> bool:
        windows = [Window.of(slot.job, slot.run.start, visit) for slot, visit in zip(slots, visits, strict=True)]
        started = self._encoding.start(windows, should_stop)
        if stream := self._encoding.graphs.stream:
            event = stream.record_event()
            for slot in slots:
                slot.encoded = event
        return started

    def is_encoded(self, slot: Cells, wait: bool) -> bool:
        if slot.encoded is not None:
            with self._graphs.explaining_errors():
                if wait:
                    slot.encoded.synchronize()
                return bool(slot.encoded.query())  # type: ignore[no-untyped-call]
        return True

    def decode(self, inputs: Sequence[DecoderInput[Cells]]) -> Scores:
        with self._graphs.active():
            return self._ranker(inputs, self._start_decoder(inputs))

    def token_starts(self, texts: Sequence[AlignmentInput[Cells]]) -> list[tuple[int, ...]]:
        with self._graphs.active():
            firsts = self._start_decoder([DecoderInput(text.slot, text.tokens, 0) for text in texts])
            return self._aligner(
                [
                    AlignedText(first, len(text.tokens), text.timed, text.slot.run.start, text.positions)
                    for first, text in zip(firsts, texts, strict=True)
                ]
            )

    def close(self) -> None:
        with suppress(RuntimeError):  # A lost device runs nothing any more.
            self._encoding.graphs.wait()
            self._graphs.wait()
        self._graphs.close()
        self._encoding.close()
        del self._encoding, self._decoder, self._cache, self._queries, self._states, self._ranker, self._aligner
        return_unused_memory()

    def _start_decoder(self, inputs: Sequence[DecoderInput[Cells]]) -> list[int]:
        """Return the place of each input's first token among all the tokens of the call."""
        reads, tokens, copies, previous = list[int](), list[int](), list[tuple[int, int]](), None
        for given in inputs:
            slot = given.slot
            if slot.encoded is not None:
                slot.encoded.wait()
                slot.encoded = None
            row = slot.run.start + slot.positions + given.row * slot.row_length
            reads += given.start, len(given.tokens), row, slot.run.start, slot.positions, slot is not previous
            tokens += given.tokens
            previous = slot
            if given.fork:
                source, agreed = given.fork
                source_row = row + (source - given.row) * slot.row_length
                copies += ((source_row + position, row + position) for position in range(agreed, given.start))

        size = self._graphs.size(self._sizes, len(tokens))
        firsts = _fill(self._table.host[:size], reads, tokens, self._decoder.operations.decoder_tile)
        for at in range(0, len(copies), _COPIED_CELLS):
            self._copy_cells(copies[at : at + _COPIED_CELLS])
        self._graphs.run(("decode", size), partial(self._decode, size))
        return firsts

    def _copy_cells(self, copies: Sequence[tuple[int, int]]) -> None:
        """Copy each (source, target) in every layer."""
        cache = self._cache.view(torch.int64)  # PyTorch copies element by element, so wider elements are faster.
        with uploading(cells := cache.new_empty((len(copies), 2))) as table:
            table[:] = copies
        cache[:, cells[:, 1]] = cache[:, cells[:, 0]]

    def _decode(self, size: int) -> None:
        host, table = self._table.host[:size], self._table.upload(size)
        self_tiles, cross_tiles = (Table(host[:, part], table[:, part]) for part in (_SELF_TILES, _CROSS_TILES))
        self._states[:size] = self._decoder(table[:, _TOKENS], self_tiles, cross_tiles, self._cache, self._queries)


def _fill(table: npt.NDArray[np.int64], reads: list[int], tokens: list[int], tile: int) -> list[int]:
    """Write the decoder's table, and return the place of each read's first token.

    `reads` has six numbers for each: its start, its count of tokens, the first cells of its row and of its window, the
    window's positions, and whether it is its job's first read.
    """
    start, count, row, window, positions, leads = np.fromiter(reads, np.int64, len(reads)).reshape(-1, 6).T
    firsts = count.cumsum() - count
    table[:] = 0
    places = runs(start, count)
    table[: len(tokens), _TOKENS].T[:] = np.fromiter(tokens, np.int64, len(tokens)), places, places + row.repeat(count)

    tile_counts = -(-count // tile)
    read, at = np.arange(len(count)).repeat(tile_counts), runs(0 * count, tile_counts, tile)
    first, some = firsts[read] + at, np.minimum(tile, count[read] - at)
    table[: len(read), _SELF_TILES].T[:] = first, some, row[read], start[read] + at + some
    # Beams share a tile, and so read their window once.
    own = leads[read].nonzero()[0]
    shared, leader = np.add.reduceat(some, own), read[own]
    table[: len(own), _CROSS_TILES].T[:] = first[own], shared, window[leader], positions[leader]
    return list(firsts.tolist())
