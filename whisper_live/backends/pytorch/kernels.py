# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""Operations as Triton kernels. They read their tables on the device, so one graph serves any mix of rows."""

import torch
import triton
import triton.language as tl

from whisper_live.backends.pytorch.operations import NORM_EPSILON, Norm, Operations, Table


class Kernels(Operations):
    fused = True
    encoder_tile = 128
    decoder_tile = 16

    def attend(
        self, queries: torch.Tensor, memory: torch.Tensor, heads: int, tiles: Table, tile: int, causal: bool = False
    ) -> torch.Tensor:
        result = queries.new_empty(queries.shape)
        wide, single = tile > self.decoder_tile, queries.dtype == torch.float32
        _attend[heads, len(tiles.device)](
            queries,
            memory,
            result,
            tiles.device,
            queries.stride(0),
            memory.stride(0),
            tiles.device.stride(0),
            WIDTH=queries.shape[1],
            HEAD=queries.shape[1] // heads,
            TILE=tile,
            BLOCK=32 if single else 64 if wide else 128,
            CAUSAL=causal,
            num_warps=8 if wide else 4,
            num_stages=3,
        )
        return result

    def add_norm(self, stream: torch.Tensor, change: torch.Tensor, norm: Norm) -> torch.Tensor:
        result, width = torch.empty_like(stream), stream.shape[1]
        _add_norm[(len(stream),)](stream, change, *norm, result, NORM_EPSILON, width, triton.next_power_of_2(width))
        return result

    def copy_cells(self, cache: torch.Tensor, copies: Table) -> None:
        table = copies.device
        _copy_cells[len(table), len(cache)](cache, table, table.stride(0), *cache.shape[1:], BLOCK=8192, num_warps=8)


@triton.jit
def _attend(
    queries,
    memory,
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
        first_cell = memory + tl.load(tile + 2) * cell_stride
        scale: tl.constexpr = 1.4426950408889634 * HEAD**-0.5  # With log2(e), for exp2.

        peak = tl.full((TILE,), -float("inf"), tl.float32)
        total = tl.zeros((TILE,), tl.float32)
        mixed = tl.zeros((TILE, HEAD), tl.float32)
        for first in range(0, cells, BLOCK):
            at = first + block
            keys = first_cell + (at[:, None] * cell_stride + columns)
            scores = tl.dot(asked, tl.trans(tl.load(keys, at[:, None] < cells, 0.0)), input_precision="ieee")
            scores = tl.where(at[None, :] < seen, scores * scale, -float("inf"))
            higher = tl.maximum(peak, tl.max(scores, 1))
            weights, fade = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
            values = tl.load(keys + WIDTH, at[:, None] < cells, 0.0)
            mixed = tl.dot(weights.to(values.dtype), values, mixed * fade[:, None], input_precision="ieee")
            total = total * fade + tl.sum(weights, 1)
            peak = higher
        tl.store(result + tokens * WIDTH + columns, mixed / total[:, None], rows[:, None] < count)


@triton.jit
def _add_norm(stream, change, weight, bias, result, epsilon, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside, at = columns < WIDTH, tl.program_id(0) * WIDTH + columns
    row = tl.load(stream + at, inside, 0.0).to(tl.float32) + tl.load(change + at, inside, 0.0).to(tl.float32)
    tl.store(stream + at, row, inside)
    row = tl.where(inside, row - tl.sum(row) / WIDTH, 0.0)
    row *= tl.rsqrt(tl.sum(row * row) / WIDTH + epsilon)
    tl.store(result + at, row * tl.load(weight + columns, inside) + tl.load(bias + columns, inside), inside)


@triton.jit(do_not_specialize=["layer_cells"])
def _copy_cells(cache, copies, copy_stride: tl.constexpr, layer_cells, CELL: tl.constexpr, BLOCK: tl.constexpr):
    copy = copies + tl.program_id(0) * copy_stride
    layer = tl.program_id(1).to(tl.int64) * layer_cells
    source, target = cache + (layer + tl.load(copy)) * CELL, cache + (layer + tl.load(copy + 1)) * CELL
    size = tl.load(copy + 2).to(tl.int32) * CELL
    for first in range(0, size, BLOCK):
        at = first + tl.arange(0, BLOCK)
        tl.store(target + at, tl.load(source + at, at < size), at < size)
