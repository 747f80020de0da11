"""Giving each word of a segment to a speaker, and splitting the segment where the speaker changes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np

from whisper_live.audio import to_samples, to_seconds
from whisper_live.enrich.speakers.models import Floats
from whisper_live.enrich.speakers.steps import Voice
from whisper_live.recognition.requests import Word
from whisper_live.recognition.sentences import ends_sentence
from whisper_live.session.events import Segment

_REACH_SAMPLES = to_samples(2)
"""A word with no voice this near gets no label of its own."""
_CHANGE_COST = 0.15
"""What a change of speaker must gain, in cosine times seconds. Word times are too rough to follow every change."""
_SENTENCE_CHANGE_COST = 0.02
"""The same after a sentence's end or a pause."""
_PAUSE_SAMPLES = to_samples(0.3)


class Timeline:
    """Who talks when."""

    def __init__(self, voices: Sequence[Voice], similarities: Floats) -> None:
        """`similarities` has a row for each voice, and a column for each speaker."""
        self._starts, self._ends = np.array([span for voice in voices for span in voice.spans]).T
        self._similarities = similarities.repeat([len(voice.spans) for voice in voices], axis=0)

    def scores(self, start_sample: int, end_sample: int) -> Floats:
        """For each speaker, how well they fit this stretch. All are zero if no voice is near it."""
        overlaps = np.minimum(self._ends, end_sample) - np.maximum(self._starts, start_sample)
        if (shared := np.flatnonzero(overlaps > 0)).size:
            return np.asarray((self._similarities[shared] * to_seconds(1) * overlaps[shared, None]).sum(axis=0))
        nearest = overlaps.argmax()
        return np.asarray(self._similarities[nearest] * 0.01 * (overlaps[nearest] > -_REACH_SAMPLES))


def split_by_speaker(segment: Segment, timeline: Timeline) -> list[tuple[Segment, int | None]]:
    """The parts of a segment, each with its speaker's column in the timeline. Their texts add up to the segment's."""
    words = segment.words
    has_words = bool(words) and segment.text.endswith("".join(word.text for word in words))
    stretches: Sequence[Word | Segment] = words if has_words else [segment]
    scores = np.array([timeline.scores(each.start_sample, each.end_sample) for each in stretches])
    if not segment.text or not scores.any():
        return [(segment, None)]
    speakers = _best_path(scores, [_change_cost(*pair) for pair in pairwise(words)] if has_words else [])
    if len(set(speakers)) == 1:
        return [(segment, speakers[0])]

    parts: list[tuple[Segment, int | None]] = []
    for speaker, indices in groupby(range(len(words)), speakers.__getitem__):
        own = tuple(words[index] for index in indices)
        part = replace(segment, text="".join(word.text for word in own), words=own, tokens=())
        parts.append((replace(part, start_sample=own[0].start_sample, end_sample=own[-1].end_sample), speaker))
    (first, first_speaker), *middle, (last, last_speaker) = parts
    text = segment.text.removesuffix("".join(part.text for part, _ in parts[1:]))
    first = replace(first, start_sample=segment.start_sample, text=text)
    return [(first, first_speaker), *middle, (replace(last, end_sample=segment.end_sample), last_speaker)]


def _change_cost(before: Word, after: Word) -> float:
    if before.text[-1:].isascii() and not after.text.startswith(" ") and after.text[:1].isascii():
        return np.inf  # These are two parts of one word, as in "Bye-bye" or "3.5".
    at_break = ends_sentence(before.text, after.text) or after.start_sample - before.end_sample >= _PAUSE_SAMPLES
    return _SENTENCE_CHANGE_COST if at_break else _CHANGE_COST


def _best_path(scores: Floats, change_costs: Sequence[float]) -> list[int]:
    """Viterbi's algorithm: the speaker for each word that gives the highest sum of scores, less the costs."""
    totals, origins = scores[0], []
    for row, cost in zip(scores[1:], change_costs, strict=True):
        origins.append(np.where(totals >= totals.max() - cost, np.arange(len(totals)), totals.argmax()))
        totals = np.maximum(totals, totals.max() - cost) + row
    path = [int(totals.argmax())]
    for origin in reversed(origins):
        path.append(int(origin[path[-1]]))
    return path[::-1]
