"""What was said last, kept so that the next words are decoded as their continuation."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from whisper_live.audio import Samples, to_samples
from whisper_live.whisper.recognizer import Word

_HISTORY_CHARACTERS = 400
_PHRASE_SAMPLES = to_samples(1)


@dataclass(frozen=True, slots=True)
class Phrase:
    samples: Samples = field(repr=False)
    text: str


@dataclass(frozen=True, slots=True)
class Lead:
    """What goes before new audio in a request."""

    phrases: Sequence[Phrase] = ()
    history: str = ""
    """The text before the phrases."""


class DecodeContext:
    def __init__(self, keep_s: float, history: str = "") -> None:
        self._keep_samples = to_samples(keep_s)
        self._phrases: deque[Phrase] = deque()
        self._history = history[-_HISTORY_CHARACTERS:]

    def add(self, samples: Samples, text: str, words: Sequence[Word]) -> None:
        """Remember final speech. With `words`, placed within `samples`, a part of it can be recalled."""
        marks = [(0, 0)]  # samples, characters
        characters = 0
        for word, following in pairwise(words):
            characters += len(word.text)
            between = (word.end_sample + following.start_sample) // 2
            if marks[-1][0] + _PHRASE_SAMPLES <= between <= len(samples) - _PHRASE_SAMPLES:
                marks.append((between, characters))
        for (start, first), (end, last) in pairwise([*marks, (len(samples), len(text))]):
            self._phrases.append(Phrase(samples[start:end].copy(), text[first:last]))
        self._keep(self._keep_samples)

    def forget_audio(self) -> None:
        self._keep(0)

    def forget(self) -> None:
        self._phrases.clear()
        self._history = ""

    def recall(self, room_samples: int) -> Lead:
        """The last phrases that fit."""
        phrases = list(self._phrases)
        first = len(phrases)
        while first and (room_samples := room_samples - len(phrases[first - 1].samples)) >= 0:
            first -= 1
        return Lead(phrases[first:], _last_words(self._history + "".join(phrase.text for phrase in phrases[:first])))

    def _keep(self, sample_count: int) -> None:
        kept = self.recall(sample_count)
        self._phrases, self._history = deque(kept.phrases), kept.history


def _last_words(text: str) -> str:
    if len(text) <= _HISTORY_CHARACTERS:
        return text
    tail = text[-_HISTORY_CHARACTERS:]
    return tail[max(0, tail.find(" ")) :]
