"""Times a script by a transcript of its recording, and finds where the two differ."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise
from statistics import fmean
from typing import Any, Literal, NamedTuple

from whisper_live.audio.activity import Activity, Span
from whisper_live.errors import OptionError
from whisper_live.transcripts.breaks import columns
from whisper_live.transcripts.matching import bare_letters, pair_letters
from whisper_live.transcripts.script import ScriptWord, script_words
from whisper_live.transcripts.segments import Segment, Word, full_text, main_language, printable, timestamp

_LETTER_SECONDS = 0.07
"""How long a letter usually takes to say."""
_DIGIT_LETTERS = 4
"""A digit takes as long as this many letters."""
_NUMBER_SHARE = 0.1
"""Text with more digits than this share of its letters spends much of its time on numbers."""
_PHRASE_SECONDS = 1.5
"""A part of a sentence that is shorter than this is no difference: the model mishears that much now and then."""
_ASIDE_SECONDS = 0.5
"""Between two sentences, unscripted speech is reported from this length on."""
_FIT_RATIO = 2.0
"""Text fits some speech if neither takes more than this many times as long as the other."""
_SURE_PROBABILITY = 0.7
"""Where the model's words are this likely on average, we take it that they were said, and not the script's."""
_LEAST_PAUSE_SECONDS = 0.045
"""A shorter dip in the level is no pause."""
_LONG_PAUSE_SECONDS = 2.0
"""A segment ends at a longer pause than this, even within a sentence."""
_QUOTED_CHARACTERS = 100
"""A message quotes this much of a difference."""
_REWRITING_OPTIONS = {
    "redact": "It may come from WHISPER_LIVE_REDACT, or from the server's --redact",
    "replace": "For the command, it may come from WHISPER_LIVE_REPLACE",
}
"""The options that change a transcript's words, and how each can be set without being given."""


@dataclass(frozen=True, slots=True)
class Difference:
    """A place where the recording does not follow the script."""

    kind: Literal["unspoken", "unscripted", "unclear"]
    """Text that was not spoken, and is left out; speech that is not in the script; or text that the model did not
    recognise, and that is spread over the speech at its place."""
    text: str
    start: float
    end: float
    line: int | None = None
    """The script's line on which the text begins, from 1. Unscripted speech has none."""

    def __str__(self) -> str:
        text, half = printable(self.text), _QUOTED_CHARACTERS // 2
        quote = text if len(text) <= _QUOTED_CHARACTERS else f"{text[:half]} … {text[-half:]}"
        times = f"{timestamp(self.start)} to {timestamp(self.end)}"
        return {
            "unspoken": f"Not spoken (line {self.line}, at {timestamp(self.start)}): {quote}",
            "unscripted": f"Not in the script ({times}): {quote}",
            "unclear": f"Not recognised, so check its times (line {self.line}, {times}): {quote}",
        }[self.kind]


class _Match(NamedTuple):
    """A word of the script that was heard."""

    word: Word
    heard: range
    """The words of the transcript that it has letters of."""


def check_alignable(script: str, options: Mapping[str, Any]) -> None:
    """Raise OptionError unless `align_script` can work, and its result is what a stream with these options promises."""
    if not bare_letters(script):
        raise OptionError("the script has no words")
    if options.get("translate"):
        raise OptionError("a script must be in the language of the speech, so it does not go with translate")
    for name, origin in _REWRITING_OPTIONS.items():
        if options.get(name):
            raise OptionError(f"{name} does not go with a script, whose words are kept as they are. {origin}")


def align_script(
    script: str, segments: Sequence[Segment], activity: Activity
) -> tuple[list[Segment], list[Difference]]:
    """Return the script's sentences with the times of the transcript, and the differences, both in order.

    Raises OptionError if none of the script was heard.
    """
    language = main_language(segments)
    words = script_words(script, (language or "en").partition("-")[0])
    heard = [word for segment in segments for word in _heard_words(segment, activity)]
    if not heard:
        raise OptionError("no speech was heard")
    if not (matches := _matches(words, heard)):
        opening = f"{printable(full_text(segments)):.{_QUOTED_CHARACTERS}}"
        raise OptionError(f"none of the script was heard: check the language, or try a larger model. Heard: {opening}")
    timed, differences = {at: match.word for at, match in matches.items()}, list[Difference]()
    # Empty words at the recording's start and end give each gap a match on both sides.
    matches[-1] = _Match(Word("", 0, 0), range(0))
    matches[len(words)] = _Match(Word("", activity.seconds, activity.seconds), range(len(heard), len(heard)))
    for (first, before), (last, after) in pairwise(sorted(matches.items())):
        between = heard[before.heard.stop : after.heard.start]
        if between or first + 1 < last:
            gap = _Gap(words, range(first + 1, last), between, Span(before.word.end, after.word.start), activity)
            timed |= gap.timed
            differences += gap.differences
    return list(_sentences(words, timed, differences, language)), differences


def _heard_words(segment: Segment, activity: Activity) -> Iterator[Word]:
    """Yield the words, each starting after the pause before it. A model often counts that pause as part of the word."""
    for word in segment.words or [Word(segment.text, segment.start, segment.end)]:
        pauses = activity.pauses(word.start, word.end - _seconds(word.text) / _FIT_RATIO)
        start = max((pause.end for pause in pauses if pause.seconds >= _LEAST_PAUSE_SECONDS), default=word.start)
        if bare_letters(word.text):
            yield replace(word, start=start)


def _matches(words: Sequence[ScriptWord], heard: Sequence[Word]) -> dict[int, _Match]:
    """Return, by their index, the script's words of which at least half the letters have a place in the transcript."""
    written, spoken = ([bare_letters(word.text) for word in some] for some in (words, heard))
    starts = [0, *accumulate(map(len, written))]
    sentence_starts = [start for start, word in zip(starts, words, strict=False) if word.starts_sentence]
    places = pair_letters("".join(written), "".join(spoken), sentence_starts)
    owners = [
        (index, at / len(text), (at + 1) / len(text)) for index, text in enumerate(spoken) for at in range(len(text))
    ]

    def time(index: int, share: float) -> float:
        return heard[index].start + share * (heard[index].end - heard[index].start)

    found = {}
    for at, (start, end) in enumerate(pairwise(starts)):
        paired = [owners[place] for place in places[start:end] if place is not None]
        if paired and 2 * len(paired) >= end - start:
            found[at] = paired[0], paired[-1]
    # A word takes all of a heard word, unless it shares that with its neighbour.
    sharers = Counter(index for head, tail in found.values() for index in {head[0], tail[0]})
    return {
        at: _Match(
            Word(
                words[at].text,
                time(first, begins if sharers[first] > 1 else 0),
                time(last, ends if sharers[last] > 1 else 1),
                heard[first].probability,
            ),
            range(first, last + 1),
        )
        for at, ((first, begins, _), (last, _, ends)) in found.items()
    }


class _Gap:
    """Decides about the script's words and the heard words that lie between two matches."""

    def __init__(
        self, words: Sequence[ScriptWord], missing: range, heard: Sequence[Word], span: Span, activity: Activity
    ) -> None:
        self.timed: dict[int, Word] = {}
        self.differences: list[Difference] = []
        self._words = words
        cuts = [at for at in range(missing.start, missing.stop + 1) if at == len(words) or words[at].starts_sentence]
        is_passage = len(cuts) > 1 or self._seconds(missing) >= _PHRASE_SECONDS
        speech = [Span(word.start, word.end) for word in heard] or activity.speech(*span)
        if self._was_spoken(missing, heard, speech, is_passage):
            self._spread(missing, speech or [span])
            if is_passage and not _is_number(self._text(missing), heard):
                self._report("unclear", missing, Span(speech[0].start, speech[-1].end))
            return
        # A few words that end the sentence before the gap, or begin the one after it, stay with their sentence.
        head = range(missing.start, cuts[0] if cuts else missing.stop)
        tail = range(cuts[-1] if cuts else missing.stop, missing.stop)
        head = head if self._seconds(head) < _PHRASE_SECONDS else range(missing.start, missing.start)
        tail = tail if self._seconds(tail) < _PHRASE_SECONDS else range(missing.stop, missing.stop)
        room = max(span.seconds, 0) / 2
        inner = Span(span.start + min(self._seconds(head), room), span.end - min(self._seconds(tail), room))
        self._spread(head, [Span(span.start, inner.start)])
        self._spread(tail, [Span(inner.end, span.end)])
        if unspoken := range(head.stop, tail.start):
            self._report("unspoken", unspoken, Span(inner.start, inner.start))
        extra = [word for word in heard if inner.start <= (word.start + word.end) / 2 <= inner.end]
        text = "".join(word.text for word in extra).strip()
        if extra and (unspoken or _seconds(text) >= (_ASIDE_SECONDS if cuts else _PHRASE_SECONDS)):
            self.differences.append(Difference("unscripted", text, extra[0].start, extra[-1].end))

    def _was_spoken(self, missing: range, heard: Sequence[Word], speech: Sequence[Span], is_passage: bool) -> bool:
        """Whether the speech in the gap is the script's text, which the model got wrong or passed over."""
        needed, spoken = self._seconds(missing), sum(each.seconds for each in speech)
        if not is_passage:
            return bool(missing) and spoken < needed + _PHRASE_SECONDS
        is_sure = bool(heard) and fmean(word.probability for word in heard) >= _SURE_PROBABILITY
        is_other_text = is_sure and not _is_number(self._text(missing), heard)
        return not is_other_text and needed / _FIT_RATIO < spoken < needed * _FIT_RATIO

    def _spread(self, indices: range, speech: Sequence[Span]) -> None:
        """Share the time of the speech among the words, by their length."""
        shares = [0, *accumulate(self._seconds(range(at, at + 1)) for at in indices)]
        elapsed = [0, *accumulate(each.seconds for each in speech)]

        def time(share: float, is_start: bool) -> float:
            seconds = elapsed[-1] * share / (shares[-1] or 1)
            at = sum(seconds >= each if is_start else seconds > each for each in elapsed[1:-1])
            return speech[at].start + seconds - elapsed[at]

        for at, (begins, ends) in zip(indices, pairwise(shares), strict=True):
            self.timed[at] = Word(self._words[at].text, time(begins, True), time(ends, False), probability=0.0)

    def _report(self, kind: Literal["unspoken", "unclear"], indices: range, span: Span) -> None:
        self.differences.append(Difference(kind, self._text(indices), *span, self._words[indices[0]].line))

    def _text(self, indices: range) -> str:
        return "".join(self._words[at].text for at in indices).strip()

    def _seconds(self, indices: range) -> float:
        return _seconds(self._text(indices))


def _seconds(text: str) -> float:
    """Estimate how long the text takes to say."""
    return _LETTER_SECONDS * sum(_DIGIT_LETTERS if each.isdecimal() else columns(each) for each in bare_letters(text))


def _is_number(text: str, heard: Sequence[Word]) -> bool:
    """Whether either text has many digits. The other may then have the same numbers in words."""
    texts = bare_letters(text), bare_letters("".join(word.text for word in heard))
    return bool(heard) and any(sum(map(str.isdecimal, each)) > _NUMBER_SHARE * len(each) for each in texts)


def _sentences(
    words: Sequence[ScriptWord], timed: dict[int, Word], differences: Sequence[Difference], language: str | None
) -> Iterator[Segment]:
    """Group the timed words into segments. None reaches across a long pause, or across speech that is unscripted."""
    interruptions = [each.end for each in differences if each.kind == "unscripted"]
    numbered, number, end = [], 0, 0.0
    for at, word in sorted(timed.items()):
        start = round(max(word.start, end), 3)
        is_apart = start - end > _LONG_PAUSE_SECONDS or any(end < each <= start + 0.001 for each in interruptions)
        number += words[at].starts_sentence or at - 1 not in timed or is_apart
        end = round(max(word.end, start), 3)
        numbered.append((number, replace(word, start=start, end=end)))
    for _, group in groupby(numbered, key=lambda each: each[0]):
        some = tuple(word for _, word in group)
        yield Segment("".join(word.text for word in some), some[0].start, some[-1].end, some, language)
