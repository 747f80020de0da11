"""Decides from the words whether a speaker who pauses has finished."""

import re
from dataclasses import replace

from whisper_live.audio import to_samples
from whisper_live.recognition.requests import Hypothesis
from whisper_live.session.events import TurnEnded, TurnEvent, TurnPaused, TurnResumed, TurnStarted
from whisper_live.session.options import SemanticTurns

_SURE_SHARE = 2 / 3
"""A turn ends as soon as its pause begins if the confidence is this far from the threshold towards 1."""

_OPEN_WORDS = {
    "en": "an?|the|and|or|but|of|to|for|with|from|at|by|as|if|than|which|while|because|my|your|our|their|uh|um"
    "|(number|name|address|code) is",
    "de": "und|oder|aber|sondern|weil|dass|ob|wenn|für|von|vom|zum|zur|im|beim|des|ähm?|\\w*(nummer|name|adresse) ist",
    "es": "y|o|pero|porque|que|de|del|al|el|la|los|las|en|con|para|por|mi|su|(número|nombre|dirección) es",
    "fr": "et|ou|mais|que|de|du|des|à|aux?|le|la|les|dans|chez|mon|ma|mes|votre|notre|euh|(numéro|nom|adresse) est",
    "it": "e|o|ma|che|di|del|della|da|il|lo|la|gli|in|con|per|(numero|nome|indirizzo) è",
    "nl": "en|of|omdat|als|de|een|mijn|jouw|onze|uw|eh|(\\w*nummer|naam|adres) is",
    "pt": "e|ou|mas|que|de|do|da|o|os|as|em|no|na|com|por|(número|nome|endereço) é",
    "ru": "и|или|но|если|чтобы|в|на|из|для|к",
}
"""By language: words after which a sentence nearly always goes on, though Whisper puts a full stop at a pause."""
_OPEN_ENDINGS = {code: re.compile(rf"(?<![\w-])({words})\.?$", re.IGNORECASE) for code, words in _OPEN_WORDS.items()}
_OPEN_CONFIDENCE = 0.1

_DIGIT_GROUP = r"(?<![$\u20ac\u00a3\d,.:])(\d(, |[ -])?){3,}|(?<![:.,])\b0\d|(number|code) is \d+"
_SPELLED_GROUP = r"(\b(zero|oh|one|two|three|four|five|six|seven|eight|nine)\b[, -]*){3}"
_STREET = r"\d+,? (\w+ ){1,3}(street|st|avenue|ave|road|rd|lane|drive|boulevard|blvd)"
_GROUP_ENDING = re.compile(rf"({_DIGIT_GROUP}|{_SPELLED_GROUP}|{_STREET})[.,]?$", re.IGNORECASE)
"""A group of digits or a street, after which more of a number or an address may follow."""
_GROUP_CONFIDENCE = 0.35
_MAX_GROUP_WORDS = 3
"""After a group, this few words are taken for the next one, such as a town or two more digits."""


def finish_confidence(hypothesis: Hypothesis, prefix: str = "") -> float:
    """How likely it is that the speaker has finished, if a pause follows this text. `prefix` is the text before it."""
    text, open_ending = prefix + hypothesis.text, _OPEN_ENDINGS.get(hypothesis.language)
    if open_ending and open_ending.search(text):
        return min(hypothesis.full_stop_probability, _OPEN_CONFIDENCE)
    return min(hypothesis.full_stop_probability, _GROUP_CONFIDENCE if _GROUP_ENDING.search(text) else 1)


def has_false_stop(hypothesis: Hypothesis) -> bool:
    """Whether the text ends in dots that mark only a pause. In later context, the model would imitate them."""
    # A client's high threshold must not strip every full stop, or the model would stop writing them.
    return hypothesis.text.endswith(".") and finish_confidence(hypothesis) < SemanticTurns().threshold


class TurnJudge:
    """Joins the segmenter's turns, which end at any long pause, into turns that end when the speaker has finished."""

    def __init__(self, options: SemanticTurns | None, translated: bool = False) -> None:
        """Without options, it changes nothing. With `translated`, the text is English whichever language is spoken."""
        self._translated = translated
        self._judges = options is not None
        options = options or SemanticTurns()
        self._threshold, self._max_pause_samples = options.threshold, to_samples(options.max_pause_ms / 1000)
        self._confidence = 1.0
        """The confidence that the turn's last text is finished. A turn without text is not kept open."""
        self._in_groups = False
        """Whether the turn's last text was a part of a number or an address."""
        self.paused: TurnPaused | None = None
        self._closed_sample = -1

    def is_sure(self, hypothesis: Hypothesis, prefix: str) -> bool:
        """Whether to end the turn at once after this text. Short pauses are frequent, so this takes more confidence."""
        sure = self._threshold + _SURE_SHARE * (1 - self._threshold)
        return self._judges and bool(hypothesis.text) and self._judge(hypothesis, prefix)[0] >= sure

    def hear(self, hypothesis: Hypothesis, prefix: str) -> None:
        """Take the result of a final, and the known text that it continues."""
        if self._judges and hypothesis.text:
            self._confidence, self._in_groups = self._judge(hypothesis, prefix)

    def close(self, at_sample: int) -> None:
        """Note that the audio has stopped here, so a turn that paused before it is not waited for."""
        self._closed_sample = at_sample

    def translate(self, event: TurnStarted | TurnEnded) -> list[TurnEvent]:
        """The events to send in place of one of the segmenter's. All text before it must have been heard."""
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

    def _judge(self, hypothesis: Hypothesis, prefix: str) -> tuple[float, bool]:
        """The confidence that the speaker has finished, and whether the text is a group of a number or an address."""
        confidence = finish_confidence(replace(hypothesis, language="en") if self._translated else hypothesis, prefix)
        next_group = self._in_groups and len(hypothesis.text.split()) <= _MAX_GROUP_WORDS
        if next_group or _GROUP_ENDING.search(prefix + hypothesis.text):
            return min(confidence, _GROUP_CONFIDENCE), True
        return confidence, False

    def _end(self, paused: TurnPaused) -> list[TurnEvent]:
        self.paused, self._confidence, self._in_groups = None, 1.0, False
        return [TurnEnded(paused.at_sample, paused.confidence if self._judges else None)]
