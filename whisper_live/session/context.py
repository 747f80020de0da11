"""What a session knows from its earlier speech: the language, and the audio and text that precede the next request."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

import numpy as np

from whisper_live.audio import Samples, to_samples, to_seconds
from whisper_live.recognition.languages import SURE_LANGUAGE_PROBABILITY, SURE_LANGUAGE_S
from whisper_live.recognition.requests import Hypothesis, Word
from whisper_live.recognition.sentences import ends_sentence
from whisper_live.session.events import LanguageDetected
from whisper_live.session.utterance import Utterance

MAX_CONTEXT_SAMPLES = to_samples(16)
"""How much of its final speech a session keeps for later windows."""

_HISTORY_CHARACTERS = 400
_MAX_PREFIX_TOKENS = 80
"""A pass has 224 tokens for its prefix and its new text. This many are 20 s of English, but only 4 s of Bengali."""
_SHORTFALL_WEIGHT = 3
"""Too little context costs words, and too much only costs time, so a shortfall counts this many times."""
_WITHIN_SENTENCE_SAMPLES = to_samples(6)
"""A window starts within a sentence only to avoid more than this much needless context."""
_ENOUGH_EVIDENCE_S = 6.0
"""Seconds of speech, weighted by probability, that settle the language. Noisy audio never gives one sure guess."""


@dataclass(frozen=True, slots=True)
class Phrase:
    """A piece of audio whose text is known."""

    samples: Samples = field(repr=False)
    text: str
    token_count: int
    start_sample: int = 0


def phrases(utterance: Utterance, words: Sequence[Word], end_sample: int) -> list[Phrase]:
    """The utterance up to `end_sample`, as one phrase for each of its words."""
    cuts = [utterance.start_sample, *(between(word, following) for word, following in pairwise(words)), end_sample]
    offsets = [max(0, min(cut, end_sample) - utterance.start_sample) for cut in cuts]
    spans = zip(words, pairwise(offsets), strict=False)
    return [
        Phrase(utterance.samples[start:end], word.text, word.token_count, utterance.start_sample + start)
        for word, (start, end) in spans
    ]


def between(word: Word, following: Word) -> int:
    """The position at which to cut the audio between two words."""
    return (word.end_sample + following.start_sample) // 2


class DecodeContext:
    """The latest final speech, kept so that the next words are decoded as its continuation."""

    def __init__(self, history: str) -> None:
        self._phrases: list[Phrase] = []
        self._history = _last_words(history)

    def add(self, spoken: Sequence[Phrase]) -> None:
        # A view is copied, because it would keep all the audio that it is a part of.
        copies = [replace(phrase, samples=np.require(phrase.samples, requirements=["OWNDATA"])) for phrase in spoken]
        self._history, self._phrases = self.recall(MAX_CONTEXT_SAMPLES, copies)

    def forget_audio(self) -> None:
        self._history, self._phrases = self.recall(-1)

    def forget(self) -> None:
        self._history, self._phrases = "", []

    def recall(
        self, room_samples: int, newer: Sequence[Phrase] = (), since: int = 0, room_tokens: int = _MAX_PREFIX_TOKENS
    ) -> tuple[str, list[Phrase]]:
        """The last phrases that fit a prefix of `room_samples`, counting `newer` ones, and the text before them.

        None starts before the position `since`.
        """
        known = [*self._phrases, *newer]
        first = len(known)
        for phrase in reversed(known):
            room_samples, room_tokens = room_samples - len(phrase.samples), room_tokens - phrase.token_count
            if min(room_samples, room_tokens, phrase.start_sample - since) < 0:
                break
            first -= 1
        return _last_words(self._history + "".join(phrase.text for phrase in known[:first])), known[first:]


def sentence_start(history: str, known: Sequence[Phrase], wanted_samples: int) -> int:
    """The position among these phrases at which to start a window, for a model that reads best from a sentence's start.

    It is the sentence start that leaves the nearest to `wanted_samples` of them, unless all are too far from that.
    """
    offsets = [0, *accumulate(len(phrase.samples) for phrase in known)]

    def misfit(first: int) -> int:
        excess = offsets[-1] - offsets[first] - wanted_samples
        before = known[first - 1].text if first else history
        within_sentence = bool(before) and not ends_sentence(before)
        return max(excess, -excess * _SHORTFALL_WEIGHT) + within_sentence * _WITHIN_SENTENCE_SAMPLES

    best = min(range(len(known) + 1), key=misfit)
    return known[best].start_sample if best < len(known) else sys.maxsize


def _last_words(text: str) -> str:
    if len(text) <= _HISTORY_CHARACTERS:
        return text
    tail = text[-_HISTORY_CHARACTERS:]
    return tail[max(0, tail.find(" ")) :]


class LanguageTracker:
    """Follows the language. Each pass detects it until one guess is sure, and each later turn is checked once."""

    def __init__(self, candidates: tuple[str, ...], per_turn: bool) -> None:
        self.candidates = candidates
        self._given = len(candidates) == 1
        self.per_turn = per_turn and not self._given
        self.current = self._announced = candidates[0] if self._given else ""
        """The language that is being spoken. It is empty until there is enough evidence."""
        self.confirmed = self._given
        """Whether `current` is known to hold for this turn. No word is committed before that."""
        self._evidence_s: defaultdict[str, float] = defaultdict(float)

    def announce(self, hypothesis: Hypothesis) -> list[LanguageDetected]:
        """The event that must precede this text, if its language is new to the client."""
        if self._given or not hypothesis.text or hypothesis.language == self._announced:
            return []
        self._announced = hypothesis.language
        return [LanguageDetected(hypothesis.language, hypothesis.language_probability)]

    def weigh(self, hypothesis: Hypothesis, speech_samples: int, final: bool) -> bool:
        """Take the result of a pass that could detect the language. Return whether the speaker has changed language."""
        if self._given or not hypothesis.text:
            return False
        speech_s, before = to_seconds(speech_samples), self.current
        evidence_s = self._evidence_s[hypothesis.language] + hypothesis.language_probability * speech_s
        if final:  # Earlier passes over the same speech would count it twice.
            self._evidence_s[hypothesis.language] = evidence_s
        sure = hypothesis.language_probability >= SURE_LANGUAGE_PROBABILITY or bool(before)
        if (sure and speech_s >= SURE_LANGUAGE_S) or max(evidence_s, speech_s / 2) >= _ENOUGH_EVIDENCE_S:
            self.current, self.confirmed = hypothesis.language, True
        return before not in ("", self.current)

    def end_turn(self) -> None:
        self.confirmed = self._given
        if self.per_turn:
            self.current = ""
            self._evidence_s.clear()
