"""Divides the text of a packed window among its utterances, and finds those that must be decoded again.

The window leaves out the silence between utterances, so a word near a join may be timed on the wrong side of it.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from whisper_live.audio import to_samples
from whisper_live.recognition.requests import Evidence, Hypothesis, Word
from whisper_live.recognition.rules import Rule, Rules
from whisper_live.recognition.sentences import ends_sentence
from whisper_live.session.committer import UtteranceText
from whisper_live.session.utterance import Utterance

_LONG_PAUSE_SAMPLES = to_samples(1.5)
"""A word on the wrong side of a pause this long is in another turn."""


def window_shifts(pack: Sequence[Utterance], first_offset: int) -> list[int]:
    """For each utterance of a window: what to add to a position in the window to get the position in the stream."""
    offsets = accumulate((len(utterance.samples) for utterance in pack[:-1]), initial=first_offset)
    return [utterance.start_sample - offset for utterance, offset in zip(pack, offsets, strict=True)]


def divide(hypothesis: Hypothesis, pack: Sequence[Utterance], first_offset: int) -> list[UtteranceText]:
    """Divide a window's words among its utterances, which lie end to end in it from `first_offset` on."""
    if not hypothesis.words:
        return [UtteranceText(utterance, "" if at else hypothesis.text, ()) for at, utterance in enumerate(pack)]
    shifts = window_shifts(pack, first_offset)

    def overlap(word: Word, index: int) -> int:
        """The word's overlap with an utterance's speech, in samples. A negative value is their distance."""
        start, end = pack[index].speech_start_sample - shifts[index], pack[index].speech_end_sample - shifts[index]
        return min(word.end_sample, end) - max(word.start_sample, start)

    owned: list[list[Word]] = [[] for _ in pack]
    index = 0
    for word in hypothesis.words:
        if word.end_sample + shifts[index] > pack[index].speech_end_sample:  # Otherwise no later one overlaps it more.
            index = max(range(index, len(pack)), key=lambda candidate: overlap(word, candidate))
        owned[index].append(word.shifted(shifts[index]))
    return list(map(UtteranceText.of, pack, owned))


def groups(texts: Sequence[UtteranceText], first_is_known: bool, rules: Rules) -> list[tuple[range, bool]]:
    """Consecutive groups of the utterances, each with whether to decode it again in a window of its own.

    An utterance that got no words is decoded alone. A join beside it, or at a long pause, must be
    a clean sentence end, or both its sides are decoded again. `first_is_known` says that the first utterance has words
    already, which the window's text continues.
    """
    unknown = range(first_is_known, len(texts))
    alone = {at for at in unknown if _was_passed_over(texts[at]) and rules.fire(Rule.PACK_NO_WORDS)}
    doubted = set()
    for before, after in pairwise(at for at, heard in enumerate(texts) if heard.words):
        pause = texts[after].utterance.speech_start_sample - texts[before].utterance.speech_end_sample
        near_alone = not alone.isdisjoint(range(before, after + 1))
        is_open = (pause >= _LONG_PAUSE_SAMPLES or near_alone) and not ends_sentence(texts[before].text)
        if is_open and rules.fire(Rule.PACK_OPEN_JOIN):
            doubted |= {before + 1, after} if near_alone else {before + 1}
    for at in range(1, len(texts)):
        if {at - 1, at} & alone and _reaches_across(texts[at - 1], texts[at]) and rules.fire(Rule.PACK_CROSSING_WORD):
            doubted.add(at)
    cuts = sorted({0, len(texts), *doubted, *alone, *(at + 1 for at in alone)})
    return [(range(start, end), start in alone or bool({start, end} & doubted)) for start, end in pairwise(cuts)]


def halves(pack: Sequence[Utterance]) -> list[tuple[range, bool]]:
    """Like `groups`, for a window whose text failed its checks: both sides of its longest pause are decoded again."""
    cut = max(range(1, len(pack)), key=lambda at: pack[at].speech_start_sample - pack[at - 1].speech_end_sample)
    return [(range(cut), True), (range(cut, len(pack)), True)]


def _was_passed_over(heard: UtteranceText) -> bool:
    return not heard.words and (heard.utterance.evidence is Evidence.CLEAR or heard.utterance.loud)


def _reaches_across(before: UtteranceText, after: UtteranceText) -> bool:
    """Whether a word of either utterance is aligned with some of the other's speech."""
    one, other = before.utterance, after.utterance
    shift = other.start_sample - one.end_sample  # They lie end to end in the window.
    forwards = any(word.end_sample + shift > other.speech_start_sample for word in before.words)
    return forwards or any(word.start_sample - shift < one.speech_end_sample for word in after.words)
