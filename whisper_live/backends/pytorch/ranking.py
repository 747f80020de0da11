"""From the decoder's last states to Scores. Logits are computed where they are needed, and stay on the device."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from whisper_live.backends.pytorch.graphs import Buckets, Graphs, Staged
from whisper_live.backends.steps.runner import MAX_BEAM_SIZE, DecoderInput, Scores, Slot, probed_tokens
from whisper_live.models.whisper.vocabulary import Vocabulary

_FIRST, _ALWAYS = 1, 2
"""A token's rule: it is suppressed only as the first token of a text, or everywhere."""
_REQUEST_FIELDS = 4
"""See `ranking_kernels.rank`."""
_ROWS_AT_ONCE = 128
"""Without Triton, this many rows of logits are ranked at once, which bounds the work space."""


class Ranker:
    def __init__(
        self,
        states: torch.Tensor,
        projection: torch.Tensor,
        size: int,
        vocabulary: Vocabulary,
        graphs: Graphs,
        fused: bool,
    ) -> None:
        """The decoder leaves its normalised output in `states`, [most tokens, width].

        `projection` is [tokens, width]. Rows beyond `size` are padding: a multiple of 64 is much faster.
        If `fused`, Triton's kernels rank the logits, and otherwise PyTorch's own operations.
        """
        self._states, self._projection, self._size, self._graphs = states, projection, size, graphs
        self._fused = fused
        self._probed = probed_tokens(vocabulary)
        self._buckets = Buckets(len(states), step=1, per_octave=2)
        self._rules = torch.zeros(size, dtype=torch.int8, device=states.device)
        self._rules[list(vocabulary.suppressed_first)] = _FIRST
        self._rules[list(vocabulary.suppressed(size))] = _ALWAYS
        self._requests = Staged((len(states), _REQUEST_FIELDS), torch.float32, states.device)
        self._out = Staged((len(states), 16 + self._probed.stop - self._probed.start), torch.float32, states.device)

    def warm_up(self) -> None:
        for size in self._buckets:
            self._graphs.run(("rank", size), partial(self._rank, size))

    def __call__(self, inputs: Sequence[DecoderInput[Slot]], firsts: Sequence[int]) -> Scores:
        """Rank, and wait for the device. `firsts` has the row of `states` for each input's first token."""
        requests: list[float] = []
        probes: list[int] = []
        for given, first in zip(inputs, firsts, strict=True):
            if given.probe is not None:
                probes.append(len(requests) // _REQUEST_FIELDS)
                requests += first + given.probe, 0, _ALWAYS, -1
            level = _FIRST if given.suppress_first else _ALWAYS
            after = first + len(given.tokens)
            for row in range(after - given.scored, after):
                target = given.targets[row - after] if given.targets else -1
                requests += row, given.candidates, level, target
                level = _ALWAYS
        count = len(requests) // _REQUEST_FIELDS
        size = self._graphs.size(self._buckets, count)
        self._requests.host.ravel()[: len(requests)] = requests
        self._requests.host[count:size] = 0
        self._graphs.run(("rank", size), partial(self._rank, size))
        self._graphs.wait()

        out, wanted = self._out.host[:count], max(given.candidates for given in inputs)
        scored = np.delete(out[:, :16], probes, axis=0) if probes else out
        return Scores(scored[:, :wanted].astype(np.int64), scored[:, 8 : 8 + wanted], out[probes, 16:])

    def _rank(self, size: int) -> None:
        requests = self._requests.upload(size)
        logits = functional.linear(self._states.index_select(0, requests[:, 0].int()), self._projection)
        if self._fused:
            from whisper_live.backends.pytorch.ranking_kernels import rank

            rank(logits, self._size, self._rules, requests, self._probed, self._out.device)
        else:
            for first in range(0, size, _ROWS_AT_ONCE):
                some = slice(first, min(size, first + _ROWS_AT_ONCE))
                self._rank_plainly(logits[some], requests[some], self._out.device[some])
        self._out.download(size)

    def _rank_plainly(self, logits: torch.Tensor, requests: torch.Tensor, out: torch.Tensor) -> None:
        """What `ranking_kernels.rank` does, without Triton. It reports the most candidates that any read may want."""
        _, _, level, target = requests[:, :, None].unbind(1)
        raw = logits[:, : self._size].log_softmax(1, torch.float32)
        allowed = raw.masked_fill(self._rules >= level, -torch.inf)
        tokens = allowed.topk(count := MAX_BEAM_SIZE + 1).indices
        tokens = tokens.where(target < 0, target.long())
        out[:, :count] = tokens
        out[:, 8 : 8 + count] = raw.gather(1, tokens) - allowed.logsumexp(1, keepdim=True)
        out[:, 16:] = raw[:, self._probed]
