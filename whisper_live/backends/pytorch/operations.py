"""The operations that rows of different lengths need, in plain PyTorch. kernels.py has them for CUDA graphs."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch.nn import functional

NORM_EPSILON = 1e-5


class Table(NamedTuple):
    """The same rows of integers on both sides. A row of zeros stands for nothing."""

    host: npt.NDArray[np.int64]
    device: torch.Tensor


class Norm(NamedTuple):
    weight: torch.Tensor
    bias: torch.Tensor


class Operations:
    """These loop on the host, so they run on any device but in no graph."""

    fused = False
    encoder_tile = decoder_tile = 1 << 20
    """The most queries in a tile."""

    def attend(
        self, queries: torch.Tensor, memory: torch.Tensor, heads: int, tiles: Table, tile: int, causal: bool = False
    ) -> torch.Tensor:
        """Attention of [tokens, width] to a memory of [cells, key and value].

        A tile is (first query, queries, first cell, cells). If `causal`, its last query sees all those cells, and
        each earlier one a cell less. The result is undefined for a query that is in no tile.
        """
        result = queries.new_zeros(queries.shape)
        for first, count, first_cell, cells in tiles.host[tiles.host[:, 1] > 0].tolist():
            some = queries[first : first + count].view(1, count, heads, -1).transpose(1, 2)
            keys, values = memory[first_cell : first_cell + cells].view(1, cells, 2, heads, -1).permute(2, 0, 3, 1, 4)
            mask = some.new_ones((count, cells), dtype=torch.bool).tril(cells - count) if causal and count > 1 else None
            mixed = functional.scaled_dot_product_attention(some, keys, values, mask)
            result[first : first + count].view(count, heads, -1).copy_(mixed[0].transpose(0, 1))
        return result

    def add_norm(self, stream: torch.Tensor, change: torch.Tensor, norm: Norm) -> torch.Tensor:
        """Add `change` to the residual stream in place, and return the sum normalised."""
        return functional.layer_norm(stream.add_(change), stream.shape[1:], *norm, NORM_EPSILON)

    def copy_cells(self, cache: torch.Tensor, copies: Table) -> None:
        """Copy each (source, target, count) in every layer of [layers, cells, key and value]."""
        for source, target, count in copies.host[copies.host[:, 2] > 0].tolist():
            cache[:, target : target + count] = cache[:, source : source + count]
