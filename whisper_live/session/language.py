"""Settling on a session's language."""

from collections import defaultdict

from whisper_live.session.events import LanguageDetected
from whisper_live.whisper.recognizer import Hypothesis

_SURE_PROBABILITY = 0.85
_SURE_SPEECH_S = 2.0
_ENOUGH_EVIDENCE_S = 8.0
"""Seconds of speech, weighted by probability: noisy audio never gives one sure guess."""


class LanguageTracker:
    """Detects on each pass until the guess is sure, so that a weak first guess is revisited."""

    def __init__(self, candidates: tuple[str, ...], per_turn: bool) -> None:
        self._candidates = candidates
        self._given = len(candidates) == 1
        self.per_turn = per_turn and not self._given
        self._settled = self._announced = candidates[0] if self._given else None
        self._evidence_s: defaultdict[str, float] = defaultdict(float)

    @property
    def settled(self) -> bool:
        return self._settled is not None

    @property
    def candidates(self) -> tuple[str, ...]:
        return (self._settled,) if self._settled else self._candidates

    def announce(self, hypothesis: Hypothesis) -> list[LanguageDetected]:
        """What the client must hear before this text."""
        if self._given or not hypothesis.text or hypothesis.language == self._announced:
            return []
        self._announced = hypothesis.language
        return [LanguageDetected(hypothesis.language, hypothesis.language_probability)]

    def weigh(self, final: Hypothesis, speech_s: float, unbroken: bool) -> None:
        if self.settled or not final.text:
            return
        self._evidence_s[final.language] += final.language_probability * speech_s
        sure = final.language_probability >= _SURE_PROBABILITY and speech_s >= _SURE_SPEECH_S
        if sure or unbroken or self._evidence_s[final.language] >= _ENOUGH_EVIDENCE_S:
            self._settled = final.language

    def end_turn(self) -> None:
        if self.per_turn:
            self._settled = None
            self._evidence_s.clear()
