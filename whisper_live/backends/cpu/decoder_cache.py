"""The decoder's keys and values: those of one job's tokens, and those of several jobs stacked for one call."""

from collections.abc import Mapping, Sequence

import numpy as np

from whisper_live.backends.graphs.builder import Array
from whisper_live.backends.graphs.cpu_layers import WINDOW_BIAS, position_axis
from whisper_live.backends.steps.runner import DecoderInput, Slot
from whisper_live.models.whisper.checkpoint import Shape

MASKED = -1e30
"""An attention score that gets no weight."""
_SPARE_ENTRIES = 24
"""The room that a cache gains when it grows. It is small because every step attends to the whole array."""


class SelfAttentionCache:
    """The keys and values of one job's tokens. Each row lists its entries, so beams share their common beginning."""

    def __init__(self, shape: Shape) -> None:
        self.entries = np.zeros((2 * shape.decoder_layers, shape.heads, 1, shape.width // shape.heads), np.float32)
        """[each layer's keys and then its values, heads, entries, head width]"""
        self._used = 0
        self._rows: dict[int, Array] = {}

    def first_entries(self, count: int) -> Array:
        """A copy of the entries of row 0's first tokens."""
        return self.entries.take(self._rows[0][:count], axis=2)

    def start_with(self, entries: Array, free_entries: int) -> None:
        """Hold just these entries, in row 0, and room for more."""
        parts, heads, count, head_width = entries.shape
        self.entries = np.zeros((parts, heads, count + free_entries + _SPARE_ENTRIES, head_width), np.float32)
        self.entries[:, :, :count] = entries
        self._used, self._rows = count, {0: np.arange(count)}

    def unmask(self, reads: Sequence[DecoderInput[Slot]], mask: Array) -> None:
        """Rewind and fork the rows as `reads` ask, and zero what they may see of [new tokens, entries + new tokens]."""
        for read in reads:
            source = read.fork[0] if read.fork else read.row
            self._rows[read.row] = self._rows[source][: read.start] if read.start else np.arange(0)
        size, first = self.entries.shape[2], 0
        for read in reads:
            after = first + len(read.tokens)
            mask[first:after, self._rows[read.row]] = 0
            for token in range(first, after):
                mask[token, size + first : size + token + 1] = 0
            first = after

    def append(self, reads: Sequence[DecoderInput[Slot]], entries: Array) -> None:
        """Store the entries that the decoder computed for `reads`. `unmask` must have been called first."""
        count = entries.shape[2]
        if self._used + count > self.entries.shape[2]:
            self._drop_unused(free_entries=count)
        self.entries[:, :, self._used : self._used + count] = entries
        for read in reads:
            added = np.arange(self._used, self._used + len(read.tokens))
            self._rows[read.row] = np.concatenate((self._rows[read.row], added))
            self._used += len(added)

    def _drop_unused(self, free_entries: int) -> None:
        kept = np.unique(np.concatenate(list(self._rows.values())))
        rows = {row: np.searchsorted(kept, indices) for row, indices in self._rows.items()}
        self.start_with(self.entries.take(kept, axis=2), free_entries)
        self._rows = rows


class Stack:
    """The caches of one call's jobs as the decoder's inputs, padded to one length. Each job has its own index in them.

    Successive steps mostly serve the same jobs, so the arrays are built again only when the jobs change.
    """

    def __init__(self) -> None:
        self._windows: Sequence[Mapping[str, Array]] = ()
        self._cross: dict[str, Array] = {}
        self._parts: Sequence[Array] = ()
        self._entries: Array = np.empty(0)

    def cross_attention(self, windows: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
        """The windows' keys, values and biases. The biases mask the padding."""
        if not _identical(windows, self._windows):
            self._windows, self._cross = windows, {}
            for name in windows[0]:
                fill = MASKED if name == WINDOW_BIAS else 0
                self._cross[name] = _padded([each[name][0] for each in windows], position_axis(name) - 1, fill=fill)
        return self._cross

    def self_attention(self, caches: Sequence[SelfAttentionCache]) -> dict[str, Array]:
        """The caches' keys and values. The caches then hold views of these, so what they append needs no new copy."""
        if not _identical([cache.entries for cache in caches], self._parts):
            self._entries = _padded([cache.entries for cache in caches], axis=2, stacked_axis=1)
            self._parts = list(self._entries.swapaxes(0, 1))
            for cache, part in zip(caches, self._parts, strict=True):
                cache.entries = part
        return {f"self{at // 2}_{('keys', 'values')[at % 2]}": part for at, part in enumerate(self._entries)}


def window_length(window: Mapping[str, Array]) -> int:
    """How many positions an encoded window has."""
    return int(window[WINDOW_BIAS].size)


def _identical(some: Sequence[object], others: Sequence[object]) -> bool:
    return list(map(id, some)) == list(map(id, others))


def _padded(arrays: Sequence[Array], axis: int, stacked_axis: int = 0, fill: float = 0) -> Array:
    """As `np.stack`, for arrays that differ in their length on `axis`. A lone array is not copied."""
    if len(arrays) == 1:
        return np.expand_dims(arrays[0], stacked_axis)
    shape = list(max(arrays, key=np.size).shape)
    shape.insert(stacked_axis, len(arrays))
    stacked = np.full(shape, fill, arrays[0].dtype)
    for part, array in zip(np.moveaxis(stacked, stacked_axis, 0), arrays, strict=True):
        part[(slice(None),) * axis + (slice(array.shape[axis]),)] = array
    return stacked
