# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""The operations as Triton kernels. They read their tables on the device, so one graph serves any mix of rows."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from whisper_live.backends.pytorch.operations import NORM_EPSILON, GpuOperations, Linear, Norm, Table

_GELU_BLOCK = 4096


class Kernels(GpuOperations):
    fused = True
    decoder_tile = 16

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
