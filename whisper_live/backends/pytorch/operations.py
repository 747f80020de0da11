"""The operations that rows of different lengths need, in plain PyTorch. kernels.py has them for CUDA graphs."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor
from torch.nn import functional

NORM_EPSILON = 1e-5


class Table(NamedTuple):
    """The same rows of integers on the host and on the device. A row of zeros is padding."""

    host: npt.NDArray[np.int64]
    device: Tensor


class Norm(NamedTuple):
    weight: Tensor
    bias: Tensor


class Fp8Scales(NamedTuple):
    """What the fp8 numbers in a product's input and weight must be multiplied by to give their true values."""

    input: Tensor
    weight: Tensor


class Linear(NamedTuple):
    weight: Tensor
    bias: Tensor
    scales: Fp8Scales | None = None

    def __call__(self, rows: Tensor) -> Tensor:
        if self.scales is None:
            return functional.linear(rows, self.weight, self.bias)
        return torch._scaled_mm(
            rows, self.weight.T, *self.scales, bias=self.bias, out_dtype=self.bias.dtype, use_fast_accum=True
        )


class Operations:
    """These loop on the host, so they run on any device, but not in a CUDA graph."""

    fused = False
    encoder_tile = decoder_tile = 1 << 20
    """The most queries in a tile."""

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
        """Attention of [tokens, width] to [cells, key and value], as `dtype` or else in the queries' type.

        A tile is (first query, queries, first cell, cells). If `causal`, its last query sees all those cells, and
        each earlier query sees one cell fewer. The result is undefined for a query that is in no tile.
        """
        result = queries.new_zeros(queries.shape)
        for first, count, first_cell, cells in tiles.host[tiles.host[:, 1] > 0].tolist():
            some = queries[first : first + count].view(1, count, heads, -1).transpose(1, 2)
            seen = keys_values[first_cell : first_cell + cells]
            keys, values = seen.view(1, cells, 2, heads, -1).permute(2, 0, 3, 1, 4)
            mask = some.new_ones((count, cells), dtype=torch.bool).tril(cells - count) if causal and count > 1 else None
            mixed = functional.scaled_dot_product_attention(some, keys, values, mask)
            result[first : first + count].view(count, heads, -1).copy_(mixed[0].transpose(0, 1))
        return result.to(dtype or result.dtype)

    def add_norm(self, residual: Tensor, change: Tensor, norm: Norm, dtype: torch.dtype | None = None) -> Tensor:
        """Add `change` to `residual` in place, and return the sum normalised, as `dtype` or else in its own type."""
        total = residual.add_(change).to(norm.weight.dtype)
        return functional.layer_norm(total, total.shape[1:], *norm, NORM_EPSILON).to(dtype or residual.dtype)

    def feed_forward(self, rows: Tensor, widen: Linear, narrow: Linear) -> Tensor:
        hidden = functional.gelu(widen(rows))
        return narrow((hidden / narrow.scales.input).to(rows.dtype) if narrow.scales else hidden)

    def copy_cells(self, cache: Tensor, copies: Table) -> None:
        """Copy each (source, target, count) in every layer of [layers, cells, key and value]."""
        for source, target, count in copies.host[copies.host[:, 2] > 0].tolist():
            cache[:, target : target + count] = cache[:, source : source + count]
