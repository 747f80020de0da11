"""Linking embeddings to speakers, by agglomerative clustering.

The embedding of a short stretch of speech is noisy, which lowers its cosine with every other. So a cosine is divided
by what two samples of one voice would give at those durations, and two voices count as different only if the result
is clearly below the threshold. One word therefore joins the nearest speaker, and a sentence can start a new one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from whisper_live.enrich.speakers.models import Floats

_HALF_NOISE_S = 1.5
"""At this duration, half of an embedding is noise."""
_MARGIN = 0.07
"""How far below the threshold a similarity must be, for each unit of noise in it."""
_SHORTEST_S = 0.7
"""Less speech than this is too noisy to shape the clusters. It joins the nearest one at the end."""
_NARROWBAND_RAISE = 0.45
"""A telephone line makes all voices more alike, so the threshold is raised by this share of the way to 1."""
_TWO_PARTY_RAISE = 0.9
"""The same for the last two speakers, because a call seldom has only one."""
_PARTY_S = 1.5
"""A cluster with this much speech counts as a party to the call."""
_SAME_VOICE_COSINE = 0.82
"""From this cosine on, even the last two are one speaker. Otherwise a long voicemail would be split."""
_BATCH = 256
"""A long recording is clustered so many embeddings at a time, which keeps time and memory linear."""


@dataclass(frozen=True, slots=True)
class Voiceprint:
    """The embeddings of some speech, added up with their durations as weights."""

    vector: Floats
    seconds: float
    narrowband_seconds: float
    """How much of the speech was telephone audio."""

    def __add__(self, other: Self) -> "Voiceprint":
        return Voiceprint(
            self.vector + other.vector, self.seconds + other.seconds, self.narrowband_seconds + other.narrowband_seconds
        )


def total(prints: Sequence[Voiceprint]) -> Voiceprint:
    return sum(prints[1:], prints[0])


def cluster(prints: Sequence[Voiceprint], distinct: int, threshold: float, most: int) -> list[list[int]]:
    """Group the prints by speaker into at most `most` lists of indices, each in order.

    The first `distinct` prints are of different people. They stay apart, and their groups come first.
    """

    def speakers() -> list[Voiceprint]:
        return [total([prints[index] for index in group]) for group in groups]

    groups = [[index] for index in range(distinct)]
    others = range(distinct, len(prints))
    long = [index for index in others if prints[index].seconds >= _SHORTEST_S] or list(others[: not distinct])
    for start in range(0, len(long), _BATCH):
        groups += [[index] for index in long[start : start + _BATCH]]
        groups = _merge(
            groups, _table(speakers()), distinct, threshold, most if start + _BATCH >= len(long) else _BATCH
        )
    # This places the short prints, and corrects early merges now that the speakers are known.
    nearest = similarities(prints, speakers()).argmax(axis=1)
    nearest[:distinct] = range(distinct)
    return [found for at in range(len(groups)) if (found := np.flatnonzero(nearest == at).tolist())]


def similarities(prints: Sequence[Voiceprint], speakers: Sequence[Voiceprint]) -> Floats:
    """The cosines as [prints, speakers]."""
    return _cosines(_table(prints), _table(speakers))


def _merge(groups: list[list[int]], table: Floats, distinct: int, threshold: float, most: int) -> list[list[int]]:
    """Join the two most alike groups that may be one speaker, until there are none and few enough remain."""
    scores = _merge_scores(table, table, threshold, _NARROWBAND_RAISE)
    scores[:distinct, :distinct] = -np.inf
    np.fill_diagonal(scores, -np.inf)
    remains = np.ones(len(groups), bool)
    while True:
        first, second = sorted(divmod(int(scores.argmax()), len(groups)))
        too_many = remains.sum() > most
        if scores[first, second] == -np.inf or (scores[first, second] < 0 and not too_many):
            return [group for group, kept in zip(groups, remains, strict=True) if kept]
        if not too_many and np.flatnonzero(remains & (table[:, -2] >= _PARTY_S)).tolist() == [first, second]:
            score = _merge_scores(table[[first]], table[[second]], threshold, _TWO_PARTY_RAISE).item()
            if score < 0 and _cosines(table[[first]], table[[second]]).item() < _SAME_VOICE_COSINE:
                scores[first, second] = scores[second, first] = score
                continue
        groups[first] += groups[second]
        table[first] += table[second]
        remains[second] = False
        row = np.where(remains, _merge_scores(table[[first]], table, threshold, _NARROWBAND_RAISE)[0], -np.inf)
        row[first] = -np.inf
        row[: distinct if first < distinct else 0] = -np.inf
        scores[first] = scores[:, first] = row
        scores[second] = scores[:, second] = -np.inf


def _merge_scores(some: Floats, others: Floats, threshold: float, narrowband_raise: float) -> Floats:
    """Positive for pairs that may be one speaker, and higher for those to merge sooner."""
    seconds, other_seconds = some[:, -2, None], others[:, -2]
    expected = np.sqrt(seconds / (seconds + _HALF_NOISE_S) * other_seconds / (other_seconds + _HALF_NOISE_S))
    narrowband = np.minimum(some[:, -1, None] / seconds, others[:, -1] / other_seconds)
    needed = threshold + (1 - threshold) * narrowband_raise * narrowband
    cosines = _cosines(some, others)
    excess = cosines / expected + _MARGIN * np.sqrt(1 / expected**2 - 1) - needed
    return np.where(excess >= 0, np.maximum(0, cosines) / expected, excess)


def _table(prints: Sequence[Voiceprint]) -> Floats:
    """A row for each print: its vector, and its two durations. Rows add up as prints do."""
    durations = [(each.seconds, each.narrowband_seconds) for each in prints]
    return np.hstack([[each.vector for each in prints], durations], dtype=np.float32)


def _cosines(some: Floats, others: Floats) -> Floats:
    left, right = (rows[:, :-2] / np.linalg.norm(rows[:, :-2], axis=1, keepdims=True) for rows in (some, others))
    return np.asarray(np.einsum("ad,bd->ab", left, right))
