# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""The operations as Triton kernels. They read their tables on the device, so one graph serves any mix of rows."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from whisper_live.backends.pytorch.operations import (
    NORM_EPSILON,
    SMALLEST_PEAK,
    GpuOperations,
    KeptLayer,
    Linear,
    Norm,
    Table,
)

_GELU_BLOCK = _COPY_BLOCK = 4096
_HEADS_AT_ONCE = 8


class Kernels(GpuOperations):
    fused = keeps_past = True
    encoder_tile, decoder_tile = 128, 16

    def arrange(self, tiles: Table) -> Table:
        return tiles

    def attend(
        self,
        queries: Tensor,
        keys_values: Tensor,
        heads: int,
        tiles: Table,
        tile: int,
        causal: bool = False,
        dtype: torch.dtype | None = None,
    ) -> Tensor:
        result = queries.new_empty(queries.shape, dtype=dtype)
        encoder, single = tile > self.decoder_tile, queries.dtype == torch.float32
        _attend[heads, len(tiles.device)](
            queries,
            keys_values,
            result,
            tiles.device,
            queries.stride(0),
            keys_values.stride(0),
            tiles.device.stride(0),
            WIDTH=queries.shape[1],
            HEAD=queries.shape[1] // heads,
            TILE=tile,
            BLOCK=32 if single else 64 if encoder else 128,
            CAUSAL=causal,
            num_warps=4,
            num_stages=3,
        )
        return result

    def attend_with_past(
        self, queries: Tensor, keys_values: Tensor, layer: KeptLayer, pages: Table, tiles: Table, dtype: torch.dtype
    ) -> Tensor:
        result, (_, halves, positions, head) = queries.new_empty(queries.shape, dtype=dtype), layer.numbers.shape
        _attend_with_past[halves // 2, len(tiles.device)](
            queries,
            keys_values,
            *layer,
            pages.device,
            result,
            tiles.device,
            queries.stride(0),
            HEADS=halves // 2,
            HEAD=head,
            PAGE=positions,
            TILE=self.encoder_tile,
            BLOCK=32 if queries.dtype == torch.float32 else 64,
            num_warps=4,
            num_stages=3,
        )
        return result

    def keep(self, keys_values: Tensor, layer: KeptLayer, written: Tensor) -> None:
        pages, halves, positions, head = layer.numbers.shape
        sizes = halves, head, positions, _HEADS_AT_ONCE
        _keep[triton.cdiv(halves, _HEADS_AT_ONCE), len(written)](
            keys_values, layer.numbers, layer.scales, written, pages - 1, keys_values.stride(0), SMALLEST_PEAK, *sizes
        )

    def copy_pages(self, cache: Tensor, copies: Tensor, positions: int) -> None:
        layers, cells, width = cache.shape
        _copy_pages[len(copies), layers](cache, copies, cells, width, positions * width, _COPY_BLOCK)

    def add_norm(self, residual: Tensor, change: Tensor, norm: Norm, dtype: torch.dtype | None = None) -> Tensor:
        result, width = torch.empty_like(residual, dtype=dtype), residual.shape[1]
        block = triton.next_power_of_2(width)
        _add_norm[(len(residual),)](residual, change, *norm, result, NORM_EPSILON, width, block)
        return result

    def feed_forward(self, rows: Tensor, widen: Linear, narrow: Linear) -> Tensor:
        if not narrow.scales:
            return super().feed_forward(rows, widen, narrow)
        hidden = widen(rows)
        scaled, size = torch.empty_like(hidden, dtype=rows.dtype), hidden.numel()
        _gelu[(triton.cdiv(size, _GELU_BLOCK),)](hidden, narrow.scales.input, scaled, size, _GELU_BLOCK)
        return narrow(scaled)


@triton.jit
def _attend(
    queries,
    keys_values,
    result,
    tiles,
    query_stride: tl.constexpr,
    cell_stride: tl.constexpr,
    tile_stride: tl.constexpr,
    WIDTH: tl.constexpr,
    HEAD: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK: tl.constexpr,
    CAUSAL: tl.constexpr,
):
    """One head of one tile, with a running softmax over blocks of cells."""
    tile = tiles + tl.program_id(1) * tile_stride
    count = tl.load(tile + 1).to(tl.int32)
    if count > 0:
        cells = tl.load(tile + 3).to(tl.int32)
        rows, block = tl.arange(0, TILE), tl.arange(0, BLOCK)
        tokens = (tl.load(tile) + rows)[:, None]
        columns = (tl.program_id(0) * HEAD + tl.arange(0, HEAD))[None, :]
        asked = tl.load(queries + tokens * query_stride + columns, rows[:, None] < count, 0.0)
        seen = tl.minimum(cells - count + 1 + rows, cells)[:, None] if CAUSAL else cells
        keys = keys_values + tl.load(tile + 2) * cell_stride + (block[:, None] * cell_stride + columns)
        scale: tl.constexpr = 1.4426950408889634 * HEAD**-0.5  # With log2(e), for exp2.

        peak = tl.full((TILE,), -float("inf"), tl.float32)
        total = tl.zeros((TILE,), tl.float32)
        mixed = tl.zeros((TILE, HEAD), tl.float32)
        # The blocks that every query sees whole need no mask, which makes them faster.
        unmasked = (cells - count + 1 if CAUSAL else cells) // BLOCK * BLOCK
        for first in range(0, unmasked, BLOCK):
            at = keys + first * cell_stride
            scores = tl.dot(asked, tl.trans(tl.load(at)), input_precision="ieee")
            peak, total, mixed = _add_block(scores, scale, tl.load(at + WIDTH), peak, total, mixed)
        for first in tl.range(unmasked, cells, BLOCK, num_stages=1):
            at, stored = keys + first * cell_stride, (first + block)[:, None] < cells
            scores = tl.dot(asked, tl.trans(tl.load(at, stored, 0.0)), input_precision="ieee")
            scores = tl.where((first + block)[None, :] < seen, scores, -float("inf"))
            peak, total, mixed = _add_block(scores, scale, tl.load(at + WIDTH, stored, 0.0), peak, total, mixed)
        tl.store(result + tokens * WIDTH + columns, mixed / total[:, None], rows[:, None] < count)


@triton.jit
def _attend_with_past(
    queries,
    keys_values,
    numbers,
    scales,
    silence,
    pages,
    result,
    tiles,
    stride: tl.constexpr,
    HEADS: tl.constexpr,
    HEAD: tl.constexpr,
    PAGE: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """One head of one tile of the encoder, with one running softmax over its own positions, silence and kept pages."""
    tile, head = tiles + tl.program_id(1) * 8, tl.program_id(0)
    count = tl.load(tile + 1).to(tl.int32)
    if count > 0:
        WIDTH: tl.constexpr = HEADS * HEAD
        scale: tl.constexpr = 1.4426950408889634 * HEAD**-0.5
        rows, block, columns = tl.arange(0, TILE)[:, None], tl.arange(0, BLOCK), tl.arange(0, HEAD)[None, :]
        tokens = tl.load(tile) + rows
        asked = tl.load(queries + tokens * stride + head * HEAD + columns, rows < count, 0.0)
        peak = tl.full((TILE,), -float("inf"), tl.float32)
        total = tl.zeros((TILE,), tl.float32)
        mixed = tl.zeros((TILE, HEAD), tl.float32)
        own = keys_values + tl.load(tile + 2) * stride + head * HEAD + columns
        peak, total, mixed = _add_run(asked, own, tl.load(tile + 3), stride, scale, peak, total, mixed, WIDTH, BLOCK)
        silent = silence + tl.load(tile + 6) * 2 * WIDTH + head * HEAD + columns
        length = tl.load(tile + 7)
        peak, total, mixed = _add_run(asked, silent, length, 2 * WIDTH, scale, peak, total, mixed, WIDTH, BLOCK)

        ids, kept = pages + tl.load(tile + 4), tl.load(tile + 5).to(tl.int32) * PAGE
        for first in range(0, kept, BLOCK):
            # The last block repeats the last position, which then gets no weight.
            at = tl.minimum(first + block, kept - 1)
            row = (tl.load(ids + at // PAGE) * (2 * HEADS) + head) * PAGE + at % PAGE
            keys = tl.load(numbers + row[:, None] * HEAD + columns).to(asked.dtype)
            scores = tl.dot(asked, tl.trans(keys), input_precision="ieee") * tl.load(scales + row)[None, :]
            scores = tl.where((first + block)[None, :] < kept, scores, -float("inf"))
            row += HEADS * PAGE
            values = tl.load(numbers + row[:, None] * HEAD + columns).to(asked.dtype) * tl.load(scales + row)[:, None]
            peak, total, mixed = _add_block(scores, scale, values, peak, total, mixed)
        tl.store(result + tokens * WIDTH + head * HEAD + columns, mixed / total[:, None], rows < count)


@triton.jit
def _add_run(asked, keys, length, stride, scale, peak, total, mixed, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """Add consecutive rows of keys and values to a running softmax."""
    block, length = tl.arange(0, BLOCK), length.to(tl.int32)
    keys += block[:, None] * stride
    unmasked = length // BLOCK * BLOCK
    for first in range(0, unmasked, BLOCK):
        at = keys + first * stride
        scores = tl.dot(asked, tl.trans(tl.load(at)), input_precision="ieee")
        peak, total, mixed = _add_block(scores, scale, tl.load(at + WIDTH), peak, total, mixed)
    for first in tl.range(unmasked, length, BLOCK, num_stages=1):
        at, stored = keys + first * stride, (first + block)[:, None] < length
        scores = tl.dot(asked, tl.trans(tl.load(at, stored, 0.0)), input_precision="ieee")
        scores = tl.where((first + block)[None, :] < length, scores, -float("inf"))
        peak, total, mixed = _add_block(scores, scale, tl.load(at + WIDTH, stored, 0.0), peak, total, mixed)
    return peak, total, mixed


@triton.jit
def _keep(
    keys_values,
    numbers,
    scales,
    written,
    padding_page,
    stride: tl.constexpr,
    smallest: tl.constexpr,
    HALVES: tl.constexpr,
    HEAD: tl.constexpr,
    PAGE: tl.constexpr,
    SOME: tl.constexpr,
):
    """Round some heads of one page to int8."""
    page = tl.load(written + tl.program_id(1) * 2 + 1)
    if page != padding_page:
        row, columns = tl.program_id(0) * SOME * PAGE + tl.arange(0, SOME * PAGE), tl.arange(0, HEAD)[None, :]
        inside = row < HALVES * PAGE
        source = (tl.load(written + tl.program_id(1) * 2) + row % PAGE) * stride + row // PAGE * HEAD
        heads = tl.load(keys_values + source[:, None] + columns, inside[:, None], 0.0).to(tl.float32)
        scale = tl.maximum(tl.max(tl.abs(heads), 1), smallest) / 127
        row = page * (HALVES * PAGE) + row
        tl.store(numbers + row[:, None] * HEAD + columns, tl.floor(heads / scale[:, None] + 0.5), inside[:, None])
        tl.store(scales + row, scale, inside)


@triton.jit
def _copy_pages(cache, copies, cells, WIDTH: tl.constexpr, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    layer = tl.program_id(1).to(tl.int64) * cells
    source = cache + (layer + tl.load(copies + tl.program_id(0) * 2)) * WIDTH
    target = cache + (layer + tl.load(copies + tl.program_id(0) * 2 + 1)) * WIDTH
    for first in tl.static_range(0, SIZE, BLOCK):
        at = first + tl.arange(0, BLOCK)
        tl.store(target + at, tl.load(source + at, at < SIZE), at < SIZE)


@triton.jit
def _add_block(scores, scale, values, peak, total, mixed):
    higher = tl.maximum(peak, tl.max(scores, 1) * scale)
    weights, fade = tl.exp2(scores * scale - higher[:, None]), tl.exp2(peak - higher)
    mixed = tl.dot(weights.to(values.dtype), values, mixed * fade[:, None], input_precision="ieee")
    return higher, total * fade + tl.sum(weights, 1), mixed


@triton.jit
def _gelu(hidden, scale, result, size, BLOCK: tl.constexpr):
    """GELU in its tanh form, divided by `scale`."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(hidden + at, at < size).to(tl.float32)
    tl.store(result + at, x * tl.sigmoid(x * (1.5957691 + 0.0713548 * x * x)) * (1 / tl.load(scale)), at < size)


@triton.jit
def _add_norm(residual, change, weight, bias, result, epsilon, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside, at = columns < WIDTH, tl.program_id(0) * WIDTH + columns
    row = tl.load(residual + at, inside, 0.0).to(tl.float32) + tl.load(change + at, inside, 0.0).to(tl.float32)
    tl.store(residual + at, row, inside)
    row = tl.where(inside, row - tl.sum(row) / WIDTH, 0.0)
    row *= tl.rsqrt(tl.sum(row * row) / WIDTH + epsilon)
    tl.store(result + at, row * tl.load(weight + columns, inside) + tl.load(bias + columns, inside), inside)
