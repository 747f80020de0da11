# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""`alignment_scores` and `token_starts` of whisper/alignment.py as Triton kernels.

Each reads a table whose rows are AlignedText.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from whisper_live.models.whisper.alignment import SMALLEST_SPREAD

_HEADS_AT_ONCE = 8
"""This bounds the work space: a checkpoint that lists no alignment heads has hundreds."""
_POSITIONS = 1536
"""The length of each token's row in the work space: a whole window, and at least one more."""
_TOKEN_BLOCK, _POSITION_BLOCK = 16, 128


def align(queries: Tensor, keys: Tensor, heads: Tensor, texts: Tensor, starts: Tensor) -> None:
    """Write each timed token's first position into `starts`, at the index of its query."""
    tokens, head_width, count = queries.shape[1], queries.shape[3], len(texts)
    weights = queries.new_empty((min(len(heads), _HEADS_AT_ONCE), tokens, _POSITIONS), dtype=torch.float32)
    fits, best = weights.new_empty((2, tokens, _POSITIONS))
    blocks, sizes = _POSITIONS // _POSITION_BLOCK, (tokens, _POSITIONS, _TOKEN_BLOCK, _POSITION_BLOCK)
    strides = *queries.stride()[:2], *keys.stride()[:2]
    for first in range(0, len(heads), _HEADS_AT_ONCE):
        some = heads[first : first + _HEADS_AT_ONCE]
        _softmax[count, len(some), 4](texts, some, queries, keys, weights, *strides, head_width, *sizes)
        _standardise[count, len(some), blocks](texts, weights, SMALLEST_SPREAD, *sizes)
        _add_medians[count, 4, blocks](texts, weights, fits, len(some), len(heads), first > 0, *sizes)
    _best_path[(count,)](texts, fits, best, starts, _POSITIONS, triton.next_power_of_2(_POSITIONS), num_warps=8)


@triton.jit
def _text(texts):
    """The first query, the token count and the position count of this program's text."""
    row = texts + tl.program_id(0) * 5
    return tl.load(row).to(tl.int32), tl.load(row + 1).to(tl.int32), tl.load(row + 4).to(tl.int32)


@triton.jit
def _softmax(
    texts,
    heads,
    queries,
    keys,
    weights,
    query_layer_stride,
    query_stride: tl.constexpr,
    key_layer_stride,
    key_stride: tl.constexpr,
    HEAD: tl.constexpr,
    TOKENS: tl.constexpr,
    POSITIONS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """One head's attention weights for a share of one text's tokens."""
    first, tokens, positions = _text(texts)
    layer, head = tl.load(heads + 2 * tl.program_id(1)), tl.load(heads + 2 * tl.program_id(1) + 1)
    features = (head * HEAD + tl.arange(0, HEAD))[None, :]
    queries += layer * query_layer_stride + first * query_stride
    keys += layer * key_layer_stride + tl.load(texts + tl.program_id(0) * 5 + 3) * key_stride
    weights += (tl.program_id(1) * TOKENS + first) * POSITIONS
    for top in range(tl.program_id(2) * ROWS, tokens, tl.num_programs(2) * ROWS):
        rows = (top + tl.arange(0, ROWS))[:, None]
        asked = tl.load(queries + rows * query_stride + features, rows < tokens, 0.0)
        peak, total = tl.full((ROWS,), -float("inf"), tl.float32), tl.zeros((ROWS,), tl.float32)
        for left in range(0, positions, COLUMNS):
            scores = _scores(asked, keys, features, left + tl.arange(0, COLUMNS), positions, key_stride, HEAD)
            higher = tl.maximum(peak, tl.max(scores, 1))
            total = total * tl.exp(peak - higher) + tl.sum(tl.exp(scores - higher[:, None]), 1)
            peak = higher
        for left in range(0, positions, COLUMNS):
            columns = left + tl.arange(0, COLUMNS)
            scores = _scores(asked, keys, features, columns, positions, key_stride, HEAD)
            at = weights + rows * POSITIONS + columns[None, :]
            tl.store(at, tl.exp(scores - peak[:, None]) / total[:, None], rows < tokens)


@triton.jit
def _scores(asked, keys, features, columns, positions, key_stride: tl.constexpr, HEAD: tl.constexpr):
    block = tl.load(keys + columns[:, None] * key_stride + features, columns[:, None] < positions, 0.0)
    scores = tl.dot(asked, tl.trans(block), input_precision="ieee") * HEAD**-0.5
    return tl.where(columns[None, :] < positions, scores, -float("inf"))


@triton.jit
def _standardise(
    texts,
    weights,
    smallest_spread,
    TOKENS: tl.constexpr,
    POSITIONS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Give each position's weights a mean of 0 and a deviation of 1 over the text's tokens."""
    first, tokens, positions = _text(texts)
    if tl.program_id(2) * COLUMNS < positions:
        rows = tl.arange(0, ROWS)[:, None]
        columns = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        block = weights + (tl.program_id(1) * TOKENS + first + rows) * POSITIONS + columns
        sums, squares = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
        for top in range(0, tokens, ROWS):
            sums += tl.load(block + top * POSITIONS, top + rows < tokens, 0.0)
        mean = tl.sum(sums, 0)[None, :] / tokens
        for top in range(0, tokens, ROWS):
            centred = tl.load(block + top * POSITIONS, top + rows < tokens, 0.0) - mean
            squares += tl.where(top + rows < tokens, centred * centred, 0.0)
        spread = tl.maximum(tl.sqrt(tl.sum(squares, 0)[None, :] / tokens), smallest_spread)
        for top in range(0, tokens, ROWS):
            at = block + top * POSITIONS
            tl.store(at, (tl.load(at, top + rows < tokens, 0.0) - mean) / spread, top + rows < tokens)


@triton.jit
def _ordered(a, b):
    return tl.minimum(a, b), tl.maximum(a, b)


@triton.jit
def _reflected(row, columns, last, inside):
    return tl.load(row + tl.maximum(last - tl.abs(last - tl.abs(columns)), 0), inside, 0.0)


@triton.jit
def _add_medians(
    texts,
    weights,
    fits,
    HEADS: tl.constexpr,
    ALL_HEADS: tl.constexpr,
    ADD: tl.constexpr,
    TOKENS: tl.constexpr,
    POSITIONS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Take the median of each seven neighbouring positions, and average that over the heads."""
    first, tokens, positions = _text(texts)
    if tl.program_id(2) * COLUMNS < positions:
        columns, last = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)[None, :], positions - 1
        for top in range(tl.program_id(1) * ROWS, tokens, tl.num_programs(1) * ROWS):
            rows = (top + tl.arange(0, ROWS))[:, None]
            inside, at = (rows < tokens) & (columns < positions), fits + (first + rows) * POSITIONS + columns
            total = tl.load(at, inside, 0.0) if ADD else tl.zeros((ROWS, COLUMNS), tl.float32)
            for head in range(HEADS):
                row = weights + (head * TOKENS + first + rows) * POSITIONS
                a, b = _reflected(row, columns - 3, last, inside), _reflected(row, columns - 2, last, inside)
                c, d = _reflected(row, columns - 1, last, inside), _reflected(row, columns, last, inside)
                e, f = _reflected(row, columns + 1, last, inside), _reflected(row, columns + 2, last, inside)
                g = _reflected(row, columns + 3, last, inside)
                # A selection network, after which d is the median.
                a, f = _ordered(a, f)
                a, d = _ordered(a, d)
                b, g = _ordered(b, g)
                c, e = _ordered(c, e)
                a, b = _ordered(a, b)
                d, f = _ordered(d, f)
                c, g = _ordered(c, g)
                c, d = _ordered(c, d)
                d, g = _ordered(d, g)
                e, f = _ordered(e, f)
                b, e = _ordered(b, e)
                b, d = _ordered(b, d)
                total += tl.minimum(d, e) / ALL_HEADS
            tl.store(at, total, inside)


@triton.jit
def _larger(a, b):
    return tl.maximum(a, b)


@triton.jit
def _best_path(texts, fits, best, starts, POSITIONS: tl.constexpr, BLOCK: tl.constexpr):
    """Find the monotonic path as `token_starts` does. Each row of `fits` is replaced by the path's entry scores."""
    first, tokens, positions = _text(texts)
    timed = tl.load(texts + tl.program_id(0) * 5 + 2).to(tl.int32)
    if timed > 0:
        first += tokens - timed
        fits, best, columns = fits + first * POSITIONS, best + first * POSITIONS, tl.arange(0, BLOCK)
        inside = columns < positions
        above = tl.cumsum(tl.load(fits + columns, inside, 0.0), 0)
        tl.store(best + columns, above, inside)
        for row in range(1, timed):
            tl.debug_barrier()  # Each thread reads what its neighbour stored.
            above_left = tl.load(best + (row - 1) * POSITIONS + columns - 1, inside & (columns > 0), -float("inf"))
            own = tl.load(fits + row * POSITIONS + columns, inside, 0.0)
            sums = tl.cumsum(own, 0)
            entries = tl.maximum(above, above_left) - (sums - own)
            above = tl.associative_scan(entries, 0, _larger) + sums
            tl.store(fits + row * POSITIONS + columns, entries, inside)
            tl.store(best + row * POSITIONS + columns, above, inside)
        tl.debug_barrier()

        last = positions - 1
        for back in range(1, timed):
            row = timed - back
            entries = tl.load(fits + row * POSITIONS + columns, columns <= last, -float("inf"))
            last = tl.minimum(tl.argmax(entries, 0).to(tl.int32), last)  # With a NaN, the index could be any.
            tl.store(starts + first + row, last)
            straight = best + (row - 1) * POSITIONS + last
            last -= ((last > 0) & (tl.load(straight - 1, last > 0, 0.0) >= tl.load(straight))).to(tl.int32)
        tl.store(starts + first, 0)
