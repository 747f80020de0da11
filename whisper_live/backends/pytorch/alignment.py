"""Token times from the decoder's cross-attention, for many texts in one call."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.nn import functional

from whisper_live.backends.pytorch.graphs import Graphs, Staged
from whisper_live.models.whisper.alignment import MEDIAN_POSITIONS, SMALLEST_SPREAD, token_starts
from whisper_live.models.whisper.windows import POSITION_SAMPLES

TEXTS_AT_ONCE = 32
_HEADS_AT_ONCE = 8
"""Without Triton, this bounds the work space: a checkpoint that lists no alignment heads has hundreds."""


class AlignedText(NamedTuple):
    first_query: int
    tokens: int
    timed: int
    """How many of the last tokens get a time."""
    first_cell: int
    positions: int


class Aligner:
    def __init__(
        self, queries: torch.Tensor, keys: torch.Tensor, heads: Sequence[tuple[int, int]], graphs: Graphs, fused: bool
    ) -> None:
        """`queries` is [layers, tokens, heads, head width], and `keys` is [layers, cells, heads, head width].

        If `fused`, Triton's kernels do all the work. Otherwise the host finds each text's best path.
        """
        self._queries, self._keys, self._graphs, self._fused = queries, keys, graphs, fused
        self._heads = torch.tensor(heads, device=keys.device)
        self._texts = Staged((TEXTS_AT_ONCE, len(AlignedText._fields)), torch.int64, keys.device)
        self._starts = Staged((queries.shape[1],), torch.int32, keys.device)

    def warm_up(self) -> None:
        if self._fused:
            self._graphs.run("align", self._align)
        else:
            self._fits(AlignedText(0, 2, 2, 0, MEDIAN_POSITIONS))
        self._graphs.wait()

    def __call__(self, texts: Sequence[AlignedText]) -> list[tuple[int, ...]]:
        """The sample at which each timed token of each text begins. This waits for the device."""
        if not self._fused:
            fits = [self._fits(text).to("cpu", non_blocking=True) for text in texts]
            self._graphs.wait()
            return [token_starts(one.numpy()) for one in fits]
        results = []
        for first in range(0, len(texts), TEXTS_AT_ONCE):
            some = texts[first : first + TEXTS_AT_ONCE]
            self._texts.host[: len(some)], self._texts.host[len(some) :] = some, 0
            self._graphs.run("align", self._align)
            self._graphs.wait()
            for text in some:
                starts = self._starts.host[text.first_query : text.first_query + text.tokens][-text.timed :]
                results.append(tuple((starts * POSITION_SAMPLES).tolist()))
        return results

    def _align(self) -> None:
        from whisper_live.backends.pytorch.alignment_kernels import align

        align(self._queries, self._keys, self._heads, self._texts.upload(TEXTS_AT_ONCE), self._starts.device)
        self._starts.download(len(self._starts.host))

    def _fits(self, text: AlignedText) -> torch.Tensor:
        """`whisper.alignment.alignment_scores` of the text's timed tokens, on the device."""
        total = self._keys.new_zeros((text.timed, text.positions), dtype=torch.float32)
        for heads in torch.split(self._heads, _HEADS_AT_ONCE):
            layer, head = heads.T
            queries = self._queries[layer, text.first_query : text.first_query + text.tokens, head]
            keys = self._keys[layer, text.first_cell : text.first_cell + text.positions, head]
            weights = (queries.float() @ keys.float().mT).mul_(keys.shape[2] ** -0.5).softmax(2)
            spread, mean = torch.std_mean(weights, 1, correction=0, keepdim=True)
            weights = (weights[:, -text.timed :] - mean).div_(spread.clamp_(min=SMALLEST_SPREAD))
            neighbours = functional.pad(weights, (MEDIAN_POSITIONS // 2,) * 2, "reflect").unfold(2, MEDIAN_POSITIONS, 1)
            total += neighbours.sort().values[..., MEDIAN_POSITIONS // 2].sum(0)
        return total.div_(len(self._heads))
