"""Ranking the next tokens on the CPU, for runners whose logits are in host memory."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from whisper_live.backends.steps.runner import DecoderInput, Scores, Slot, probed_tokens
from whisper_live.models.whisper.vocabulary import Vocabulary


def needed_positions(read: DecoderInput[Slot]) -> list[int]:
    """The indices into a read's tokens at which logits are needed: the probe's, and then the scored ones."""
    count = len(read.tokens)
    return [*(() if read.probe is None else (read.probe,)), *range(count - read.scored, count)]


class Ranking:
    def __init__(self, vocabulary: Vocabulary, vocabulary_size: int) -> None:
        self._suppressed = np.array(vocabulary.suppressed(vocabulary_size))
        self._suppressed_first = list(vocabulary.suppressed_first)
        self._probed = probed_tokens(vocabulary)

    def __call__(self, reads: Sequence[DecoderInput[Slot]], logits: npt.NDArray[np.float32]) -> Scores:
        """`logits` has a row for each of the reads' `needed_positions`, in order. This overwrites it."""
        shape = sum(read.scored for read in reads), max(read.candidates for read in reads)
        tokens, logprobs = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
        probes, rows, at = [], iter(logits), 0
        for read in reads:
            if read.probe is not None:
                row = next(rows)
                probes.append(row[self._probed] - _log_sum_exp(row))
            for position in range(read.scored):
                row = next(rows)
                target_logit = row[read.targets[position]] if read.targets else 0.0
                row[self._suppressed] = -np.inf
                if read.suppress_first and not position:
                    row[self._suppressed_first] = -np.inf
                total = _log_sum_exp(row)
                if read.targets:
                    tokens[at, 0], logprobs[at, 0] = read.targets[position], target_logit - total
                else:
                    # For so few candidates, this is several times as fast as a partition.
                    for rank in range(read.candidates):
                        tokens[at, rank] = token = row.argmax()
                        logprobs[at, rank] = row[token] - total
                        row[token] = -np.inf
                at += 1
        return Scores(tokens, logprobs, np.array(probes, np.float32))


def _log_sum_exp(row: npt.NDArray[np.float32]) -> float:
    peak = row.max()
    return float(peak + np.log(np.exp(row - peak).sum()))
