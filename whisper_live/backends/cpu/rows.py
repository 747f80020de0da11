"""The self-attention cache of one job."""

from collections.abc import Sequence

import numpy as np

from whisper_live.backends.graphs.builder import Array
from whisper_live.backends.steps.runner import DecoderInput, Slot
from whisper_live.whisper.checkpoint import Shape

_SPARE_ENTRIES = 24
_UNSEEN = -1e30


class Rows:
    """One heap of entries for all rows. A row is a list of places in it, so beams share what they have in common."""

    def __init__(self, shape: Shape) -> None:
        self.entries = np.zeros((2 * shape.decoder_layers, shape.heads, 1, shape.width // shape.heads), np.float32)
        """Each layer's keys, and then its values."""
        self._used = 0
        self._places: dict[int, Array] = {}

    def mask(self, reads: Sequence[DecoderInput[Slot]]) -> Array:
        """Rewind and fork the rows as `reads` say. Returns what their tokens see: [tokens, entries and then tokens]."""
        for read in reads:
            source = read.fork[0] if read.fork else read.row
            self._places[read.row] = self._places[source][: read.start] if read.start else np.arange(0)
        size, count = self.entries.shape[2], sum(len(read.tokens) for read in reads)
        mask = np.full((count, size + count), _UNSEEN, np.float32)
        first = 0
        for read in reads:
            after = first + len(read.tokens)
            mask[first:after, self._places[read.row]] = 0
            for token in range(first, after):
                mask[token, size + first : size + token + 1] = 0
            first = after
        return mask

    def append(self, reads: Sequence[DecoderInput[Slot]], entries: Array) -> None:
        """Store the entries of the tokens of `reads`, after `mask`."""
        count = entries.shape[2]
        if self._used + count > self.entries.shape[2]:
            self._make_room(count + _SPARE_ENTRIES)
        self.entries[:, :, self._used : self._used + count] = entries
        for read in reads:
            added = np.arange(self._used, self._used + len(read.tokens))
            self._places[read.row] = np.concatenate((self._places[read.row], added))
            self._used += len(added)

    def _make_room(self, count: int) -> None:
        """A step costs by the size of the heap, so it is kept small, and what no row holds is dropped."""
        kept = np.unique(np.concatenate(list(self._places.values())))
        parts, heads, _, head_width = self.entries.shape
        entries = np.zeros((parts, heads, len(kept) + count, head_width), np.float32)
        entries[:, :, : len(kept)] = self.entries.take(kept, axis=2)
        self.entries, self._used = entries, len(kept)
        self._places = {row: np.searchsorted(kept, places) for row, places in self._places.items()}
