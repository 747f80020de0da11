"""`decoding.alignment.fit` on the device, with the lengths as data, so that it fits in a graph."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import numpy.typing as npt
import torch

from whisper_live.backends.pytorch.graphs import Buckets, Graphs, Staged
from whisper_live.whisper.alignment import MEDIAN_POSITIONS, SMALLEST_SPREAD, median_of_seven
from whisper_live.whisper.vocabulary import MAX_POSITIONS
from whisper_live.whisper.windows import FULL_WINDOW_FRAMES

_HEADS_AT_ONCE = 8
"""A checkpoint that lists no alignment heads has hundreds."""


class Aligner:
    def __init__(
        self, queries: torch.Tensor, keys: torch.Tensor, heads: Sequence[tuple[int, int]], graphs: Graphs
    ) -> None:
        """`queries` is [layers, tokens, heads, head width], and `keys` is [layers, cells, heads, head width]."""
        self._queries, self._keys, self._graphs = queries, keys, graphs
        self._heads = torch.tensor(heads, device=keys.device)
        self._tokens = Buckets(MAX_POSITIONS, step=64, per_octave=1)
        self._positions = Buckets(FULL_WINDOW_FRAMES // 2, step=512, per_octave=1)
        self._ask = Staged((3,), torch.int64, keys.device)
        self._out = Staged((self._tokens.largest * self._positions.largest,), torch.float32, keys.device)

    def warm_up(self) -> None:
        for tokens in self._tokens:
            for positions in self._positions:
                self(tokens, 0, positions)

    def __call__(self, tokens: int, first_cell: int, positions: int) -> npt.NDArray[np.float32]:
        """The fit of the first `tokens` queries to the keys from `first_cell` on."""
        self._ask.host[:] = tokens, first_cell, positions
        rows, columns = self._graphs.size(self._tokens, tokens), self._graphs.size(self._positions, positions)
        self._graphs.run(("align", rows, columns), partial(self._fit, rows, columns))
        self._graphs.wait()
        return self._out.host[: rows * columns].reshape(rows, columns)[:tokens, :positions]

    def _fit(self, rows: int, columns: int) -> None:
        tokens, first_cell, positions = self._ask.upload(3)
        edge, last = MEDIAN_POSITIONS // 2, positions - 1
        row = torch.arange(rows, device=tokens.device)
        column = torch.arange(-edge, columns + edge, device=tokens.device)
        # Columns beyond the edges read reflected cells, which is the median's padding. They have no part in the sum.
        cells = first_cell + (last - (last - column.abs()).abs()).clamp(min=0)
        heard, read = (column >= 0) & (column <= last), (row < tokens)[:, None]
        total = self._out.device[: rows * columns].view(rows, columns).zero_()
        for some in self._heads.split(_HEADS_AT_ONCE):  # type: ignore[no-untyped-call]
            layer, head = some[:, :1], some[:, 1:]
            queries, keys = self._queries[layer, row.minimum(tokens - 1), head], self._keys[layer, cells, head]
            scores = queries.float() @ keys.float().mT * keys.shape[2] ** -0.5
            weights = (scores - scores.where(heard, -torch.inf).logsumexp(2, keepdim=True)).exp()
            weights -= (weights * read).sum(1, keepdim=True) / tokens
            weights /= ((weights.square() * read).sum(1, keepdim=True) / tokens).sqrt().clamp(min=SMALLEST_SPREAD)
            shifted = [weights[..., at : at + columns] for at in range(MEDIAN_POSITIONS)]
            total += median_of_seven(shifted, torch.minimum, torch.maximum).sum(0) / len(self._heads)
        self._out.download(rows * columns)
