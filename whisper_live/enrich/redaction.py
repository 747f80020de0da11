"""Removing card numbers, social security numbers or all long numbers from the text.

Whisper drops and doubles digits, so a checksum or an exact length would let real numbers through. Numbers are judged
by how many digits are spoken close together, across segments, and by what was said just before.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from whisper_live.audio import to_samples
from whisper_live.enrich import Enricher
from whisper_live.enrich.edits import Edit, edited
from whisper_live.enrich.numbers import NUMBER_WORD_LANGUAGES, Number, find_numbers
from whisper_live.session.events import Event, Final, Flushed, Notice, Partial, Progress
from whisper_live.whisper.languages import LANGUAGE_NAMES, UNSPACED_LANGUAGES

MARK = "[REDACTED]"
_UNDECIDED_MARK = "…"
_FEWEST_DIGITS = 3
"""Shorter numbers are removed only as a part of a longer sequence."""
_MAX_WORDS_BETWEEN = 4
_MAX_PAUSE_SAMPLES = to_samples(5)
"""A sequence ends after more words than the former, or a longer pause than the latter."""
_ALERT_SAMPLES = to_samples(20)
"""How long after a cue word, or a removed number, even short numbers are removed."""


class Kind(NamedTuple):
    digits: int
    """A number with this many digits is removed. A sequence that has ordinary words in it needs two more."""
    cues: str
    """A pattern for words that announce such a number."""


KINDS = {
    "aggressive_numbers": Kind(1, "(?!)"),
    "numbers": Kind(_FEWEST_DIGITS, "(?!)"),
    "pci": Kind(8, r"\b(cards?|visa|master ?card|amex|american express|c\W?v\W?[vc]|security code|expir\w+)\b"),
    "ssn": Kind(7, r"\b(social|s\W?s\W?n)\b"),
}


@dataclass(slots=True)
class _Sequence:
    """Numbers that follow each other closely enough to be the parts of one."""

    digits: int = 0
    unbroken_digits: int = 0
    """The digits since the last ordinary word."""
    words_after: int = 0
    private: bool = False


@dataclass(slots=True)
class _Held:
    event: Event
    numbers: list[tuple[Number, _Sequence]] = field(default_factory=list)


class Redactor(Enricher):
    """Holds back a segment whose last number may yet grow into a private one, and all events after that segment.

    Partials show no number at all, since a later pass may hear the words around it differently.
    """

    def __init__(self, kinds: Collection[str], start_sample: int = 0, history: str = "") -> None:
        """`history` is the text before `start_sample`, in a stream that is resumed."""
        self._digits = min(KINDS[kind].digits for kind in kinds)
        self._cues = re.compile("|".join(KINDS[kind].cues for kind in kinds), re.IGNORECASE)
        alert = MARK in history or self._cues.search(history)
        self._alert_until_sample = start_sample + _ALERT_SAMPLES if alert else -1
        self._sequence: _Sequence | None = None
        self._spoken_until_sample = start_sample
        self._held: list[_Held] = []
        self._known_languages = {*NUMBER_WORD_LANGUAGES, "zh", "ja"}
        """Those whose numbers are recognised, and those that the client has been warned of."""

    @property
    def holding(self) -> bool:
        return bool(self._held)

    async def process(self, events: list[Event]) -> list[Event]:
        passed: list[Event] = []
        for event in events:
            if isinstance(event, Notice):
                passed.append(event)
            elif isinstance(event, Partial):
                passed += self._partial(event)
            elif isinstance(event, Final):
                passed += self._final(event)
            else:
                self._held.append(_Held(event))
                if isinstance(event, Progress):
                    self._end_sequence_by(event.until_sample)
                passed += await self.release(last=False) if isinstance(event, Flushed) else self._decided()
        return passed

    async def release(self, last: bool) -> list[Event]:
        # If more may follow, what is held could be the start of a private number.
        if not last and self._held and self._sequence and self._sequence.digits >= _FEWEST_DIGITS:
            self._sequence.private = True
        return self._pass(len(self._held))

    def _final(self, final: Final) -> list[Event]:
        segment = final.segment
        self._end_sequence_by(segment.start_sample)
        if self._cues.search(segment.text):
            self._alert_until_sample = segment.end_sample + _ALERT_SAMPLES
        numbers, words_after = find_numbers(segment.text, segment.language)
        self._held.append(_Held(final, [(number, self._extend(number, final)) for number in numbers]))
        self._count_words(words_after)
        self._spoken_until_sample = segment.end_sample if segment.text else self._spoken_until_sample
        passed = self._decided()
        if self._held and self._held[0].event is final:
            passed.append(_without_numbers(Partial(segment, len(segment.text), len(segment.text))))
        if segment.text and segment.language not in self._known_languages:
            self._known_languages.add(segment.language)
            name = LANGUAGE_NAMES[segment.language].title()
            passed.insert(0, Notice(f"In {name}, only numbers that are written as digits are redacted"))
        return passed

    def _partial(self, partial: Partial) -> list[Event]:
        segment = partial.segment
        self._end_sequence_by(segment.start_sample)
        if self._held and self._sequence:
            numbers, _ = find_numbers(segment.text, segment.language)
            _, settled_words = find_numbers(segment.text[: partial.settled], segment.language)
            if not numbers and self._sequence.words_after + settled_words > _MAX_WORDS_BETWEEN:
                self._sequence = None
        passed = self._decided()
        return passed if self._held else [*passed, _without_numbers(partial)]

    def _extend(self, number: Number, final: Final) -> _Sequence:
        """Add a number to the open sequence, or start a new one with it."""
        self._count_words(number.words_before)
        sequence = self._sequence = self._sequence or _Sequence()
        sequence.unbroken_digits = number.digits + (0 if sequence.words_after else sequence.unbroken_digits)
        sequence.digits += number.digits
        sequence.words_after = 0
        alert = final.segment.start_sample <= self._alert_until_sample
        needed = min(_FEWEST_DIGITS, self._digits) if alert else self._digits
        if sequence.private or sequence.unbroken_digits >= needed or sequence.digits >= needed + 2:
            sequence.private = True
            self._alert_until_sample = final.segment.end_sample + _ALERT_SAMPLES
        return sequence

    def _count_words(self, count: int) -> None:
        if self._sequence:
            self._sequence.words_after += count
            if self._sequence.words_after > _MAX_WORDS_BETWEEN:
                self._sequence = None

    def _end_sequence_by(self, at_sample: int) -> None:
        if at_sample - self._spoken_until_sample > _MAX_PAUSE_SAMPLES:
            self._sequence = None

    def _decided(self) -> list[Event]:
        """Pass on everything before the first segment that has a part of an undecided sequence."""
        last = self._sequence
        # A short number with words after it, as in "two tickets", is too common to be worth a delay.
        undecided = last and not last.private and (not last.words_after or last.digits >= _FEWEST_DIGITS)
        waiting = (at for at, held in enumerate(self._held) if undecided and any(s is last for _, s in held.numbers))
        return self._pass(next(waiting, len(self._held)))

    def _pass(self, count: int) -> list[Event]:
        passed, self._held = self._held[:count], self._held[count:]
        return [
            edited(held.event, [Edit(n.start, n.end, MARK) for n, sequence in held.numbers if sequence.private])
            if isinstance(held.event, Final)
            else held.event
            for held in passed
        ]


def _without_numbers(partial: Partial) -> Partial:
    text = partial.segment.text
    numbers, _ = find_numbers(text, partial.segment.language)
    if not numbers:
        return partial
    first = numbers[0].start
    if partial.segment.language not in UNSPACED_LANGUAGES:  # Committed text ends with a whole word.
        first = max(0, text.rfind(" ", 0, first))
    partial = replace(partial, settled=min(partial.settled, first), committed=min(partial.committed, first))
    return edited(partial, [Edit(number.start, number.end, _UNDECIDED_MARK) for number in numbers])
