"""The operations that rows of different lengths need, in plain PyTorch. kernels.py has faster ones in Triton."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor
from torch.nn import functional

NORM_EPSILON = 1e-5
SMALLEST_PEAK = 1e-2
"""A head's keys or values are rounded to int8 as if their peak were at least this, so that its scale fits float16."""
_NO_MASK, _CAUSAL_FROM_THE_END = 0, 2
"""The kinds of mask of PyTorch's memory-efficient attention."""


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


class KeptLayer(NamedTuple):
    """What one layer of the encoder attends to, apart from the positions that it encodes."""

    numbers: Tensor
    """The kept keys and values in int8: [pages, heads of keys and then of values, positions, head width]."""
    scales: Tensor
    """What each head's numbers at each position must be multiplied by."""
    silence: Tensor
    """[positions of a full window, key and value]."""


class Operations:
    """The operations for a CPU. Attention loops over its tiles on the host, so it does not fit in a CUDA graph."""

    fused = False
    """Whether these are Triton's kernels."""
    keeps_past = True
    """Whether `attend_with_past` and `keep` can serve the encoder."""
    encoder_tile = decoder_tile = 1 << 20
    """The most queries in a tile."""

    def arrange(self, tiles: Table) -> Table:
        """Put a table of tiles in the form that `attend` reads. One result serves all layers.

        A tile is (first query, queries, first cell, cells). Tiles are in the order of their queries. Padding is last.
        """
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
        """Attention of [tokens, width] to [cells, key and value], as `dtype` or else in the queries' type.

        If `causal`, a tile's last query sees all its cells, each earlier query sees one cell fewer, and no query may
        lie between two tiles. The result is undefined for a query that is in no tile.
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

    def attend_with_past(
        self, queries: Tensor, keys_values: Tensor, layer: KeptLayer, pages: Table, tiles: Table, dtype: torch.dtype
    ) -> Tensor:
        """Like `attend`, but a tile also sees kept pages and stored silence.

        It has four more columns: where its pages start in `pages` and their count, and the same for the silence.
        """
        result, heads = queries.new_zeros(queries.shape), layer.numbers.shape[1] // 2
        for first, count, cell, cells, page, page_count, silent, silent_count in tiles.host.tolist():
            if count:
                ids = pages.device[page : page + page_count]
                kept = (layer.numbers[ids] * layer.scales[ids, ..., None]).transpose(1, 2).flatten(0, 1).flatten(1)
                seen = torch.cat([kept, keys_values[cell : cell + cells], layer.silence[silent:][:silent_count]])
                whole = Table(np.array([[0, count, 0, len(seen)]]), tiles.device)
                result[first : first + count] = Operations.attend(self, queries[first:][:count], seen, heads, whole, 0)
        return result.to(dtype)

    def keep(self, keys_values: Tensor, layer: KeptLayer, written: Tensor) -> None:
        """Fill each (first row of `keys_values`, page) in `written`."""
        _, halves, positions, _ = layer.numbers.shape
        rows = keys_values[written[:, :1] + torch.arange(positions, device=written.device)]
        rows = rows.view(*rows.shape[:2], halves, -1).transpose(1, 2).float()
        scales = rows.abs().amax(3).clamp_(min=SMALLEST_PEAK) / 127
        layer.numbers[written[:, 1]] = (rows / scales[..., None]).round_().to(torch.int8)
        layer.scales[written[:, 1]] = scales.to(layer.scales.dtype)

    def copy_pages(self, cache: Tensor, copies: Tensor, positions: int) -> None:
        """In each layer of the decoder's cache, copy this many cells for each (source, target)."""
        cells = copies[:, :, None] + torch.arange(positions, device=copies.device)
        cache[:, cells[:, 1]] = cache[:, cells[:, 0]]

    def add_norm(self, residual: Tensor, change: Tensor, norm: Norm, dtype: torch.dtype | None = None) -> Tensor:
        """Add `change` to `residual` in place, and return the sum normalised, as `dtype` or else in its own type."""
        total = residual.add_(change).to(norm.weight.dtype)
        return functional.layer_norm(total, total.shape[1:], *norm, NORM_EPSILON).to(dtype or residual.dtype)

    def feed_forward(self, rows: Tensor, widen: Linear, narrow: Linear) -> Tensor:
        hidden = functional.gelu(widen(rows))
        return narrow((hidden / narrow.scales.input).to(rows.dtype) if narrow.scales else hidden)


class GpuOperations(Operations):
    """The operations for any NVIDIA GPU, with no Triton and no compiler. They fit in a CUDA graph."""

    keeps_past = False
    encoder_tile = decoder_tile = 64

    def arrange(self, tiles: Table) -> Table:
        """PyTorch wants the table's columns, and takes each tile to reach up to the next one's first query."""
        columns = functional.pad(tiles.device, (0, 0, 0, 1)).T.int().contiguous()
        first, count = columns[:2]
        first.copy_(first.where(count > 0, (first + count).max()))
        return Table(tiles.host, columns)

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
        # This is the kernel behind scaled_dot_product_attention, which cannot pass it the places of the keys.
        first, _, first_cell, cells = tiles.device
        keys, values = keys_values.view(1, len(keys_values), 2, heads, -1).unbind(2)
        mixed: Tensor = torch.ops.aten._efficient_attention_forward(
            queries.view(1, len(queries), heads, -1),
            keys,
            values,
            bias=None,
            cu_seqlens_q=first,
            cu_seqlens_k=first_cell,
            max_seqlen_q=tile,
            max_seqlen_k=len(keys_values),
            dropout_p=0.0,
            custom_mask_type=_CAUSAL_FROM_THE_END if causal else _NO_MASK,
            seqlen_k=cells[:-1],
        )[0]
        return mixed.view(queries.shape).to(dtype or mixed.dtype)

    def feed_forward(self, rows: Tensor, widen: Linear, narrow: Linear) -> Tensor:
        if narrow.scales or rows.dtype == torch.float32:
            return super().feed_forward(rows, widen, narrow)
        # cuBLAS applies GELU as it writes the product. Its tanh form differs by less than half precision's rounding.
        return narrow(torch._addmm_activation(widen.bias, rows, widen.weight.T, use_gelu=True))
