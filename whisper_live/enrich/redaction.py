"""Removing card data, social security numbers or all numbers from the text of a connection.

Whisper drops and doubles digits, so a checksum or an exact length would let real numbers through. A number is judged
by how many digits are spoken close together, by the words beside it, and by what anybody has asked for.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from whisper_live.audio import to_samples
from whisper_live.enrich.edits import Edit, edited
from whisper_live.enrich.numbers import MAX_ORDINARY_DIGITS, Number, Sense, find_numbers, misspelt_digits
from whisper_live.enrich.wording import WORDINGS, folded, pattern
from whisper_live.errors import OptionError
from whisper_live.recognition.languages import UNSPACED_LANGUAGES, language_name
from whisper_live.recognition.sentences import STOPS
from whisper_live.session.events import Event, Final, Flushed, Notice, Partial, Progress, Segment
from whisper_live.session.options import SessionOptions

MARK = "[REDACTED]"
_UNDECIDED_MARK = "…"
_FEWEST_DIGITS = 3
"""A shorter number is removed only after a request, or as a part of a longer sequence."""
_GROUP_DIGITS = 4
"""The usual length of one group of a card number."""
_MAX_WORDS_BETWEEN = 4
"""A sequence ends when its speaker has said more ordinary words than this."""
_MAX_PAUSE_SAMPLES = to_samples(5)
"""A sequence ends after a longer pause than this."""
_MAX_GROUP_GAP_SAMPLES = to_samples(20)
"""In a recording, a sequence that ends with a group stays open this long, whatever is said meanwhile."""
_TOPIC_SAMPLES = to_samples(600)
"""For this long after a card is mentioned, numbers of _FEWEST_DIGITS are removed unless they are plainly ordinary."""
_REQUEST_SAMPLES = to_samples(90)
"""For this long after private data is asked for or removed, so are shorter numbers and dates."""
_QUESTION_SAMPLES = to_samples(15)
"""A number that comes this soon after a question such as "How much?" is its answer."""


class Kind(NamedTuple):
    digits: int
    """A number with this many digits is removed. A sequence that has ordinary words in it needs two more."""
    requests: tuple[str, ...] = ()
    """The fields of `Wording` that announce such a number. A kind that has none removes amounts too."""


KINDS = {
    "aggressive_numbers": Kind(1),
    "numbers": Kind(_FEWEST_DIGITS),
    "pci": Kind(8, ("card_request", "expiry")),
    "ssn": Kind(7, ("ssn_request",)),
}


class ChannelEvent(NamedTuple):
    channel: int
    event: Event


@dataclass(slots=True)
class _Sequence:
    """Numbers that follow each other closely enough to be the parts of one."""

    channel: int = 0
    """Where its last number was said."""
    open_until_sample: int = 0
    digits: int = 0
    unbroken_digits: int = 0
    """The digits since the last ordinary word."""
    words_after: int = 0
    in_groups: bool = False
    """Whether it may be a number that is read group by group, with a listener's replies between the groups."""
    private: bool = False


@dataclass(slots=True)
class _Held:
    channel: int
    event: Event
    numbers: list[tuple[tuple[int, int], _Sequence]] = field(default_factory=list)
    """The spans of the text that are removed if their sequence is private."""


class Redactor:
    """Takes the events of all channels of a connection, with the completed segments in time order.

    It holds back a segment whose last number may yet grow into a private one, and what must not overtake that segment.
    Partials show no number at all, since a later pass may hear the words around it differently.
    """

    def __init__(self, kinds: Collection[str], options: SessionOptions) -> None:
        self._sequence: _Sequence | None = None
        self._held: list[_Held] = []
        self._topic_until_sample = self._request_until_sample = -1
        self._expiry_until_sample = self._question_until_sample = -1
        self._awaited = False
        """Whether the last request has not been answered yet."""
        self.configure(kinds, options)
        # A resumed stream goes on as if its earlier text had just been said.
        history = folded(options.history)
        self._hear_topic(history, options.start_sample)
        for _, request in self._requests_in(history):
            self._hear_request(request, options.start_sample)
        if MARK in options.history:
            self._hear_private(options.start_sample)
            self._awaited = bool(self._requests_in(history.rpartition(MARK.lower())[2]))

    def configure(self, kinds: Collection[str], options: SessionOptions) -> None:
        """Apply to the text from now on. Raises OptionError if the options name a language that cannot be redacted."""
        if not options.translate and (unknown := [code for code in options.languages if code not in WORDINGS]):
            raise OptionError(_cannot_redact(unknown[0]))
        self._options = options
        self._digits = min(KINDS[kind].digits for kind in kinds)
        self._requests = {request for kind in kinds for request in KINDS[kind].requests}
        self._spares_amounts = all(KINDS[kind].requests for kind in kinds)
        self._is_pci = "pci" in kinds

    @property
    def holding(self) -> bool:
        """Whether events are being held back until more text is known."""
        return bool(self._held)

    def process(self, events: Iterable[Event], channel: int = 0) -> list[ChannelEvent]:
        """Take one channel's next events, and return those of any channel that may now be passed on."""
        return [passed for event in events for passed in self._take(event, channel)]

    def release(self, last: bool) -> list[ChannelEvent]:
        """Return all that is held back. Unless `last`, more speech may follow, but the client cannot wait for it."""
        if not last and self._held and self._sequence and self._sequence.digits >= _FEWEST_DIGITS:
            self._remove_on_suspicion(self._sequence)
        return self._pass(len(self._held))

    def _take(self, event: Event, channel: int) -> Iterator[ChannelEvent]:
        if isinstance(event, Partial | Final) and event.segment.text and not self._language(event.segment):
            yield ChannelEvent(channel, Notice(f"Some text is withheld. {_cannot_redact(event.segment.language)}"))
            event = _withheld(event)
        held = _Held(channel, event)
        match event:
            case Notice():
                yield ChannelEvent(channel, event)
                return
            case Final(segment):
                held.numbers = self._judge(segment, channel)
            case Progress(until_sample):
                self._end_sequence_by(until_sample)
            case Partial():
                self._end_sequence_at(event, channel)
        if isinstance(event, Final | Progress | Flushed):
            self._held.append(held)
            yield from self.release(last=False) if isinstance(event, Flushed) else self._decided()
            if isinstance(event, Final) and held.numbers and self._options.live and self._first_held(channel) is held:
                length = len(event.segment.text)
                yield ChannelEvent(channel, self._without_numbers(Partial(event.segment, length, length)))
            return
        yield from self._decided()
        if not self._first_held(channel):
            yield ChannelEvent(channel, self._without_numbers(event) if isinstance(event, Partial) else event)
        elif not isinstance(event, Partial):
            self._held.append(held)

    def _first_held(self, channel: int) -> _Held | None:
        return next((one for one in self._held if one.channel == channel and isinstance(one.event, Final)), None)

    def _language(self, segment: Segment) -> str | None:
        """The key of WORDINGS for a segment's text, if it has one."""
        return segment.language if segment.language in WORDINGS else "en" if self._options.translate else None

    def _judge(self, segment: Segment, channel: int) -> list[tuple[tuple[int, int], _Sequence]]:
        """Follow a completed segment's requests and numbers in their order. Return the spans that may be private."""
        plain, language = folded(segment.text), self._language(segment) or "en"
        numbers, words_after = find_numbers(segment.text, language)
        is_bare = words_after + sum(number.words_before for number in numbers) == 0
        self._end_sequence_by(segment.start_sample)
        self._hear_topic(plain, segment.end_sample)
        requests, suspects = self._requests_in(plain), []
        for number in numbers:
            while requests and requests[0][0] <= number.start:
                self._hear_request(requests.pop(0)[1], segment.end_sample)
            self._count_words(number.words_before, channel)
            is_ordinary = self._is_ordinary(number, segment.start_sample, channel, is_bare)
            self._question_until_sample = -1
            if is_ordinary and (self._spares_amounts or not number.digits or number.sense is Sense.ONE):
                self._count_words(1, channel)
                continue
            sequence = self._extend(number, channel, segment.end_sample)
            suspects.append(((number.start, number.end), sequence))
            if self._is_long(sequence) or (not is_ordinary and self._is_announced(number, segment.start_sample)):
                sequence.private = True
            if sequence.private and not is_ordinary and (sequence.digits >= _FEWEST_DIGITS or number.has_month):
                self._hear_private(segment.end_sample)
            if number is numbers[-1] and words_after <= _MAX_WORDS_BETWEEN and self._could_be_group(number):
                self._hear_group(sequence, number, segment.end_sample)
        for _, request in requests:
            self._hear_request(request, segment.end_sample)
        self._count_words(words_after, channel)
        if (last := self._sequence) and last.channel == channel and segment.text and not last.in_groups:
            last.open_until_sample = segment.end_sample + _MAX_PAUSE_SAMPLES
        if not numbers and pattern("question").search(plain):
            self._question_until_sample = segment.end_sample + _QUESTION_SAMPLES
        misspelt = misspelt_digits(segment.text, language, [(number.start, number.end) for number in numbers])
        if suspects:
            suspects += [(span, suspects[-1][1]) for span in misspelt]
        elif len(misspelt) >= _FEWEST_DIGITS and segment.start_sample <= self._request_until_sample:
            suspects += [(span, _Sequence(private=True)) for span in misspelt]
        return suspects

    def _requests_in(self, plain: str) -> list[tuple[int, str]]:
        """The position and the field of each request, in any language, since Whisper may misjudge the language."""
        return sorted((found.start(), name) for name in self._requests for found in pattern(name).finditer(plain))

    def _hear_topic(self, plain: str, at_sample: int) -> None:
        if self._is_pci and pattern("card").search(plain):
            self._topic_until_sample, self._question_until_sample = at_sample + _TOPIC_SAMPLES, -1

    def _hear_request(self, request: str, at_sample: int) -> None:
        if self._sequence and self._sequence.digits >= _FEWEST_DIGITS:  # "739 is the security code."
            self._sequence.private = True
        self._hear_private(at_sample)
        self._awaited = True
        if request == "expiry":
            self._expiry_until_sample = at_sample + _REQUEST_SAMPLES

    def _hear_private(self, at_sample: int) -> None:
        self._awaited = False
        if self._requests:
            self._topic_until_sample = at_sample + _TOPIC_SAMPLES
            self._request_until_sample = at_sample + _REQUEST_SAMPLES

    def _could_be_group(self, number: Number) -> bool:
        """No card number begins like a year."""
        return bool(self._requests) and number.digits >= _FEWEST_DIGITS and not number.could_be_year

    def _hear_group(self, sequence: _Sequence, number: Number, at_sample: int) -> None:
        """A recording can wait to see whether more groups follow, but live text cannot wait that long."""
        if not self._options.live:
            sequence.in_groups, sequence.open_until_sample = True, at_sample + _MAX_GROUP_GAP_SAMPLES
        elif self._is_pci and number.digits >= _GROUP_DIGITS:
            self._remove_on_suspicion(sequence)

    def _remove_on_suspicion(self, sequence: _Sequence) -> None:
        sequence.private = True
        if self._requests:
            self._topic_until_sample = max(self._topic_until_sample, sequence.open_until_sample + _REQUEST_SAMPLES)

    def _is_ordinary(self, number: Number, at_sample: int, channel: int, is_bare: bool) -> bool:
        """Whether a number is plainly something else than private data."""
        requested, wants_expiry = at_sample <= self._request_until_sample, at_sample <= self._expiry_until_sample
        awaited, last = self._awaited and requested, self._sequence
        continues = bool(last and last.channel == channel and last.words_after <= 1)
        if not number.digits:  # A month alone.
            return number.sense is Sense.NAMED or not (wants_expiry or (requested and self._is_pci and is_bare))
        match number.sense:
            case Sense.AMOUNT:
                return True
            case Sense.PRICE:
                return not (awaited or (continues and requested))
            case Sense.NAMED:
                return not awaited
            case Sense.TIME:
                return not (awaited or continues or wants_expiry or (requested and number.has_month))
            case Sense.ONE:
                return not (is_bare or continues)
        return at_sample <= self._question_until_sample and not awaited and number.digits <= MAX_ORDINARY_DIGITS

    def _is_announced(self, number: Number, at_sample: int) -> bool:
        is_long_enough = number.digits >= _FEWEST_DIGITS
        return at_sample <= (self._topic_until_sample if is_long_enough else self._request_until_sample)

    def _is_long(self, sequence: _Sequence) -> bool:
        return sequence.unbroken_digits >= self._digits or sequence.digits >= self._digits + 2

    def _extend(self, number: Number, channel: int, end_sample: int) -> _Sequence:
        """Add a number to the open sequence, or start a new one with it."""
        if (last := self._sequence) and last.in_groups and number.digits < _FEWEST_DIGITS and not last.private:
            is_near = last.channel == channel and last.words_after <= _MAX_WORDS_BETWEEN
            if not is_near:  # A short number in a listener's reply is no part of the groups.
                return _Sequence(digits=number.digits)
        sequence = self._sequence = self._sequence or _Sequence()
        is_broken = sequence.words_after and not (sequence.in_groups and number.words_before == 0)
        sequence.unbroken_digits = number.digits + (0 if is_broken else sequence.unbroken_digits)
        sequence.digits += number.digits
        sequence.channel, sequence.words_after = channel, 0
        gap_samples = _MAX_GROUP_GAP_SAMPLES if sequence.in_groups else _MAX_PAUSE_SAMPLES
        sequence.open_until_sample = end_sample + gap_samples
        return sequence

    def _count_words(self, count: int, channel: int) -> None:
        if (sequence := self._sequence) and sequence.channel == channel:
            sequence.words_after += count
            if sequence.words_after > _MAX_WORDS_BETWEEN and (sequence.private or not sequence.in_groups):
                self._sequence = None

    def _end_sequence_by(self, at_sample: int) -> None:
        if self._sequence and at_sample > self._sequence.open_until_sample:
            self._sequence = None

    def _end_sequence_at(self, partial: Partial, channel: int) -> None:
        """End the sequence as soon as its speaker's next words show that it is over."""
        if not (self._held and (sequence := self._sequence) and sequence.channel == channel) or sequence.in_groups:
            return
        segment, language = partial.segment, self._language(partial.segment) or "en"
        self._end_sequence_by(segment.start_sample)
        _, settled_words = find_numbers(segment.text[: partial.settled], language)
        if sequence.words_after + settled_words > _MAX_WORDS_BETWEEN and not find_numbers(segment.text, language)[0]:
            self._sequence = None

    def _decided(self) -> list[ChannelEvent]:
        """Pass on everything before the first segment that has a part of an undecided sequence."""
        last = self._sequence
        # A short number with words after it, as in "two tickets", is too common to be worth a delay.
        undecided = last and not last.private and (not last.words_after or last.digits >= _FEWEST_DIGITS)
        waiting = (at for at, held in enumerate(self._held) if undecided and any(s is last for _, s in held.numbers))
        return self._pass(next(waiting, len(self._held)))

    def _pass(self, count: int) -> list[ChannelEvent]:
        passed, self._held = self._held[:count], self._held[count:]
        return [ChannelEvent(held.channel, _redacted(held)) for held in passed]

    def _without_numbers(self, partial: Partial) -> Partial:
        text, language = partial.segment.text, self._language(partial.segment) or "en"
        spans = _possible_numbers(text, language)
        starts = [start for start, _ in (*spans, *_possible_numbers(text[: partial.committed], language))]
        ordinary = text[: min([partial.committed, *starts])]
        spans = sorted(spans + misspelt_digits(text, language, spans))
        starts += [start for start, _ in (*spans, *misspelt_digits(ordinary, language, ()))]
        if not starts:
            return partial
        first = min(starts)
        if partial.segment.language not in UNSPACED_LANGUAGES:  # Committed text ends with a whole word.
            first = max(0, text.rfind(" ", 0, first))
        partial = replace(partial, settled=min(partial.settled, first), committed=min(partial.committed, first))
        return edited(partial, [Edit(start, end, _UNDECIDED_MARK) for start, end in spans])


def _possible_numbers(text: str, language: str) -> list[tuple[int, int]]:
    """The spans of an unfinished text's numbers, and of last words such as "double" that a date would make one."""
    numbers, _ = find_numbers(f"{text} March 0", language)  # English months count in every language.
    last_end = len(text.rstrip(" ," + STOPS))
    return [(number.start, min(number.end, last_end)) for number in numbers if number.start < len(text)]


def _redacted(held: _Held) -> Event:
    edits = sorted(Edit(*span, MARK) for span, sequence in held.numbers if sequence.private)
    return edited(held.event, edits) if isinstance(held.event, Final) else held.event


def _withheld(event: Partial | Final) -> Partial | Final:
    text = event.segment.text
    start = len(text) - len(text.lstrip())
    if isinstance(event, Final):
        return edited(event, [Edit(start, len(text), MARK)])
    return edited(replace(event, settled=0, committed=0), [Edit(start, len(text), _UNDECIDED_MARK)])


def _cannot_redact(language: str) -> str:
    known = ", ".join(sorted(map(language_name, WORDINGS)))
    return f"This server cannot redact {language_name(language)}, because it knows the number words only of {known}"
