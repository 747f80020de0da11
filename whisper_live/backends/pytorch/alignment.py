"""Token times from the decoder's cross-attention, for many texts in one call."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from whisper_live.backends.pytorch.graphs import Graphs, Staged
from whisper_live.whisper.alignment import alignment_scores, token_starts
from whisper_live.whisper.windows import POSITION_SAMPLES

TEXTS_AT_ONCE = 32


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

        Unless `fused`, which needs Triton, the host does most of the work.
        """
        self._queries, self._keys, self._graphs, self._fused = queries, keys, graphs, fused
        self._heads = torch.tensor(heads, device=keys.device)
        self._texts = Staged((TEXTS_AT_ONCE, len(AlignedText._fields)), torch.int64, keys.device)
        self._starts = Staged((queries.shape[1],), torch.int32, keys.device)

    def warm_up(self) -> None:
        self._graphs.run("align", self._align)
        self._graphs.wait()

    def __call__(self, texts: Sequence[AlignedText]) -> list[tuple[int, ...]]:
        """The sample at which each timed token of each text begins. This waits for the device."""
        if not self._fused:
            return [self._on_host(text) for text in texts]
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

    def _on_host(self, text: AlignedText) -> tuple[int, ...]:
        layer, head = self._heads.T
        queries = self._queries[layer, text.first_query : text.first_query + text.tokens, head]
        keys = self._keys[layer, text.first_cell : text.first_cell + text.positions, head]
        scores = queries.float() @ keys.float().mT * keys.shape[2] ** -0.5
        return token_starts(alignment_scores(scores.cpu().numpy())[-text.timed :])
