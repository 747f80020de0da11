"""Says how far chance may move an error rate, and whether two models differ by more than chance.

Errors come in clusters, since a hard speaker is hard throughout. So we resample whole recordings, never single words.
Where there are too few recordings for that, passages of them stand in.
"""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from whisper_live.evaluation.scoring import Diff

SIGNIFICANCE = 0.05
"""A difference with a lower p-value counts as more than chance. An interval leaves out this share."""
FEWEST_SAMPLES = 10
"""With fewer recordings than this, the samples are passages."""
_PASSAGE_LENGTH = 50
"""The words or characters in a passage. Passages are shorter if there would be under FEWEST_SAMPLES of them."""
_RESAMPLES = 10_000
"""How many random draws an interval or a p-value rests on. They are seeded, so a result can be repeated."""


def interval(diffs: Sequence[Diff]) -> tuple[float, float] | None:
    """Return the error rate's 95% bootstrap interval in percent, or None for under two words."""
    errors, lengths = _samples(diffs)
    if np.count_nonzero(lengths) < 2:
        return None
    if not errors.any():  # Resampling would claim that an error can never occur.
        return 0.0, float(100 * (1 - SIGNIFICANCE ** (1 / lengths.sum())))
    random, count = np.random.default_rng(0), len(errors)
    # Drawing one sample fewer than there are makes up for the bootstrap's too small variance.
    draws = (random.integers(count, size=count - 1) for _ in range(_RESAMPLES))
    rates = [100 * errors[drawn].sum() / length for drawn in draws if (length := lengths[drawn].sum())]
    low, high = np.quantile(rates, [SIGNIFICANCE / 2, 1 - SIGNIFICANCE / 2])
    return float(low), float(high)


def p_value(first: Sequence[Diff], second: Sequence[Diff]) -> float:
    """Return how often two equally good models would differ this much on the same recordings.

    This is a paired permutation test: in each sample, the two models' texts may change places.
    """
    differences = _samples(first)[0] - _samples(second)[0]
    random, observed = np.random.default_rng(0), abs(differences.sum())
    signs = (2 * random.integers(2, size=len(differences)) - 1 for _ in range(_RESAMPLES))
    return (1 + sum(bool(abs(each @ differences) >= observed) for each in signs)) / (1 + _RESAMPLES)


def corrected(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's correction. Without it, some pair among many equal models would often seem to differ."""
    results, least = list(p_values), 0.0
    for rank, at in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        results[at] = least = max(least, min(1.0, (len(p_values) - rank) * p_values[at]))
    return results


def _samples(diffs: Sequence[Diff]) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.int64]]:
    """Return each sample's errors and length. The cuts depend on the transcripts alone, so models share them."""
    lengths = [len(each.reference) for each in diffs]
    if len(diffs) >= FEWEST_SAMPLES:
        return np.array([each.errors for each in diffs]), np.array(lengths)
    passage_length = min(max(sum(lengths) // FEWEST_SAMPLES, 1), _PASSAGE_LENGTH)
    passage_errors, passage_lengths = [], []
    for each, length in zip(diffs, lengths, strict=True):
        cuts = np.linspace(0, length, max(length // passage_length, 1) + 1).round().astype(np.int64)
        passages = cuts[1:-1].searchsorted([edit.src_pos for edit in each.edits], side="right")
        passage_errors.append(np.bincount(passages, minlength=len(cuts) - 1))
        passage_lengths.append(np.diff(cuts))
    return np.concatenate(passage_errors), np.concatenate(passage_lengths)
