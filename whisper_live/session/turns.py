"""Decides from the words whether a speaker who pauses has finished."""

import re

from whisper_live.audio import to_samples
from whisper_live.session.events import TurnEnded, TurnEvent, TurnPaused, TurnResumed, TurnStarted
from whisper_live.session.options import SemanticTurns
from whisper_live.whisper.recognizer import Hypothesis

_OPEN_ENDING = re.compile(
    r"\b(an?|the|and|or|but|of|to|for|with|from|at|by|as|if|than|which|while|because|my|your|our|their|uh|um)\.$",
    re.IGNORECASE,
)
"""English words after which a sentence nearly always goes on, though Whisper puts a full stop at a pause."""
_GROUP_ENDING = re.compile(
    r"(?<![$\u20ac\u00a3\d,:])(\d[ -]?){3,}\.$|\d+ (\w+ ){1,3}(Street|Avenue|Road|Lane|Drive)\.$"
)
"""A group of digits or a street, after which more of a number or an address may follow."""
_OPEN_CONFIDENCE = 0.1
_GROUP_CONFIDENCE = 0.3
_FALSE_STOP_CONFIDENCE = 0.2


def finish_confidence(hypothesis: Hypothesis) -> float:
    """How likely it is that the speaker has finished, if a pause follows this text."""
    text = hypothesis.text
    limit = _OPEN_CONFIDENCE if _OPEN_ENDING.search(text) else _GROUP_CONFIDENCE if _GROUP_ENDING.search(text) else 1
    return min(hypothesis.full_stop_probability, limit)


def has_false_stop(hypothesis: Hypothesis, options: SemanticTurns | None) -> bool:
    """Whether the text ends in dots that mark only a pause. In later context, the model would imitate them."""
    least = min(options.threshold, 1) if options else _FALSE_STOP_CONFIDENCE
    return hypothesis.text.endswith(".") and finish_confidence(hypothesis) < least


class TurnJudge:
    """Turns the segmenter's turns, which end at any long pause, into turns that end when the speaker has finished."""

    def __init__(self, options: SemanticTurns) -> None:
        self._threshold = options.threshold
        self._max_pause_samples = to_samples(options.max_pause_ms / 1000)
        self._confidence = 1.0
        """Of the turn's last text. A turn without text is not kept open."""
        self.paused: TurnPaused | None = None
        self._closed_sample = -1

    def is_sure(self, hypothesis: Hypothesis) -> bool:
        """Whether to end the turn after this text at once. Short pauses are many, so this takes more confidence."""
        return bool(hypothesis.text) and finish_confidence(hypothesis) >= (1 + self._threshold) / 2

    def hear(self, hypothesis: Hypothesis) -> None:
        """Take the result of a final."""
        if hypothesis.text:
            self._confidence = finish_confidence(hypothesis)

    def close(self, at_sample: int) -> None:
        """Note that the audio has stopped here, so a turn that paused before it is not waited for."""
        self._closed_sample = at_sample

    def translate(self, event: TurnStarted | TurnEnded) -> list[TurnEvent]:
        if isinstance(event, TurnStarted):
            expired = self.wait_until(event.at_sample)
            paused, self.paused = self.paused, None
            return [TurnResumed(event.at_sample)] if paused else [*expired, event]
        self.paused = TurnPaused(event.at_sample, self._confidence)
        if self._confidence >= self._threshold or event.at_sample <= self._closed_sample:
            return self._end(self.paused)
        return [self.paused]

    def wait_until(self, sample: int) -> list[TurnEvent]:
        """Note that there was no speech up to here, and end a turn whose pause has lasted too long."""
        paused = self.paused
        if paused and (sample - paused.at_sample >= self._max_pause_samples or paused.at_sample <= self._closed_sample):
            return self._end(paused)
        return []

    def _end(self, paused: TurnPaused) -> list[TurnEvent]:
        self.paused, self._confidence = None, 1.0
        return [TurnEnded(paused.at_sample, paused.confidence)]
