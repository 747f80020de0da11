"""Decides which words are committed and where a segment ends, and makes the Partial and Final events."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from whisper_live.audio import to_samples
from whisper_live.recognition.languages import UNSPACED_LANGUAGES
from whisper_live.recognition.requests import Evidence, Hypothesis, Word
from whisper_live.recognition.rules import Rule, Rules
from whisper_live.recognition.sentences import ends_sentence
from whisper_live.recognition.text import ends_in_digit, is_punctuation, overlap_errors, plain
from whisper_live.session.context import between
from whisper_live.session.events import Final, Partial, Segment
from whisper_live.session.options import Timing
from whisper_live.session.utterance import Utterance

OVERLAP_SAMPLES = to_samples(5)
"""How much of an utterance that was cut for its length a recording's next window decodes again."""

_STABLE_AGE_SAMPLES = to_samples(0.5)
"""A word that ended this long before its window did was heard whole, so partials continue from it."""
_SURE_PROBABILITY = 0.9
"""A word this likely is committed without a second pass that agrees."""
_UNSURE_SAMPLES = to_samples(0.8)
"""The words this close to a cut in unbroken speech are decoded again, with what follows them."""
_MAX_LEFT_OVER_SAMPLES = to_samples(3.5)
_SHORTEST_SENTENCE_SAMPLES = to_samples(1)
_SHORTEST_WORD_SAMPLES = to_samples(0.01)


@dataclass(frozen=True, slots=True)
class UtteranceText:
    """An utterance and its text. The words' positions are those of the stream."""

    utterance: Utterance
    text: str
    words: tuple[Word, ...]

    @classmethod
    def of(cls, utterance: Utterance, words: Sequence[Word]) -> "UtteranceText":
        return cls(utterance, _text(words), tuple(words))


class Committer:
    """Holds the text of the first utterance that is not final yet.

    Its words pass through four states: tentative, stable (timed, and forced in partials), committed (never to change)
    and completed (sent in a Final).
    """

    def __init__(self, timing: Timing, word_times: bool, rules: Rules) -> None:
        self._rules = rules
        self._min_age_samples = to_samples(timing.commit_age_s)
        self._max_age_samples = to_samples(timing.doubt_s)
        self._word_times = word_times
        self._end_sample = 0
        """Where the last utterance's last segment ends."""
        self._clear()

    def _clear(self) -> None:
        self.stable: list[Word] = []
        """The utterance's words up to the last stable one."""
        self.committed = self._completed = 0
        """How many of `stable` are committed, and how many are completed."""
        self._tentative = ""
        self._start_sample: int | None = None
        """Where the open segment starts, once a part of the utterance is completed."""
        self._shown: Partial | None = None
        self.grew = False
        """Whether the last pass added a word to the shown text."""

    def end_of(self, count: int, utterance: Utterance) -> int:
        """Where the audio of the first `count` stable words ends."""
        return max(self.stable[count - 1].end_sample, utterance.start_sample) if count else utterance.start_sample

    def text_after(self, count: int) -> str:
        """The shown text that follows the first `count` stable words."""
        return _text(self.stable[count:]) + self._tentative

    def show(self, utterance: Utterance, hypothesis: Hypothesis) -> list[Partial]:
        """Take the text that follows the stable words."""
        # A pass that holds back its last word must not wipe one that is already shown.
        if hypothesis.text and not plain(self._tentative).startswith(plain(hypothesis.text) + " "):
            self._tentative = hypothesis.text
        return self._partial(utterance, hypothesis)

    def advance(
        self, heard: UtteranceText, hypothesis: Hypothesis, may_commit: bool, hurried: bool = False
    ) -> list[Partial | Final]:
        """Take the timed words that follow the committed ones, and commit those for which there is enough evidence."""
        utterance, words = heard.utterance, heard.words
        if not words:
            return []
        shown = plain(self.text_after(self.committed)) + " "
        stable = list(takewhile(lambda word: utterance.end_sample - word.end_sample >= _STABLE_AGE_SAMPLES, words[:-1]))
        count = 0
        for word in stable if may_commit else ():
            # Hurried passes come so often that they would commit each word at the least age, so they wait it twice.
            age = utterance.end_sample - word.end_sample - hurried * self._min_age_samples
            agreed = shown.startswith(plain(_text(words[: count + 1])) + " " * words[count + 1].text.startswith(" "))
            supported = agreed or word.probability >= _SURE_PROBABILITY
            if age < (self._min_age_samples if supported else self._max_age_samples):
                break
            count += 1
        # The model miscounts digits that continue forced ones, so a number is committed whole, with the word after it.
        while count and ends_in_digit(words[count - 1].text) and self._rules.fire(Rule.WHOLE_NUMBER):
            count -= 1
        self.stable[self.committed :] = stable
        self._tentative = _text(words[len(stable) :])
        self.committed += count
        following = [*self.stable, words[len(stable)]]
        return [*self._complete_sentences(utterance, hypothesis, following), *self._partial(utterance, hypothesis)]

    def finish(
        self, heard: UtteranceText, forced: int, hypothesis: Hypothesis
    ) -> tuple[list[Final], UtteranceText, UtteranceText | None]:
        """Take the final text that follows the first `forced` words.

        Returns the event, all of the utterance that is now final, and what is left over of an unbroken one.
        """
        known = self.stable[:forced]
        whole, rest = UtteranceText(heard.utterance, _text(known) + heard.text, (*known, *heard.words)), None
        if whole.utterance.unbroken and whole.text == _text(whole.words):
            whole, rest = _split_unbroken(whole, self.committed)
        text = whole.text[len(_text(self.stable[: self._completed])) :]
        segment = self._segment(whole.utterance, text, whole.words[self._completed :], hypothesis)
        shown = self._shown
        self._clear()
        if shown and not text and rest and rest.text:  # The shown segment goes on in the next utterance.
            self._shown, self._start_sample = shown, shown.segment.start_sample
        elif shown or text:
            self._end_sample = segment.end_sample
            return [Final(segment, whole.utterance.end_sample)], whole, rest
        return [], whole, rest

    def abandon(self) -> list[Final]:
        """Complete the committed words, because the rest of the utterance will not be decoded."""
        if not self._shown or not self._shown.committed:
            return []
        shown, words = self._shown.segment, self.stable[self._completed : self.committed]
        end = max(words[-1].end_sample, shown.start_sample + _SHORTEST_WORD_SAMPLES)
        timed = within(words, shown.start_sample, end) if self._word_times else ()
        final = Final(replace(shown, end_sample=end, text=shown.text[: self._shown.committed], words=timed), end)
        self._clear()
        return [final]

    def _complete_sentences(self, utterance: Utterance, hypothesis: Hypothesis, words: Sequence[Word]) -> list[Final]:
        finals = []
        for count in range(self._completed + 1, self.committed + 1):
            last, following = words[count - 1], words[count]
            length = last.end_sample - (self._start_sample or utterance.speech_start_sample)
            if length >= _SHORTEST_SENTENCE_SAMPLES and ends_sentence(last.text, following.text, hypothesis.language):
                sentence = words[self._completed : count]
                spoken = replace(utterance, speech_end_sample=last.end_sample)
                start = min(following.start_sample, utterance.end_sample - _STABLE_AGE_SAMPLES)
                segment = self._segment(spoken, _text(sentence), sentence, hypothesis)
                finals.append(Final(segment, (last.end_sample + start) // 2))
                self._completed, self._start_sample, self._shown = count, start, None
        return finals

    def _partial(self, utterance: Utterance, hypothesis: Hypothesis) -> list[Partial]:
        words, before = self.stable[self._completed : self.committed], self._shown
        self.grew = False
        if not (text := self.text_after(self._completed)):
            return []
        segment = self._segment(utterance, text, words, hypothesis)
        self.grew = not before or text.count(" ") > before.segment.text.count(" ")
        committed = len(_text(words)) + len(segment.text) - len(text) if words else 0
        settled = max(committed, _agreed(before.segment.text, segment) if before else 0)
        self._shown = Partial(segment, settled, committed)
        if before and (before.segment.text, before.settled, before.committed) == (segment.text, settled, committed):
            return []
        return [self._shown]

    def _segment(self, utterance: Utterance, text: str, words: Sequence[Word], hypothesis: Hypothesis) -> Segment:
        start = self._start_sample or max(utterance.speech_start_sample, self._end_sample)
        end = max(utterance.speech_end_sample, start + _SHORTEST_WORD_SAMPLES)
        return Segment(
            start_sample=start,
            end_sample=end,
            text=text if not text or text[0] == " " or hypothesis.language in UNSPACED_LANGUAGES else " " + text,
            language=hypothesis.language,
            words=within(words, start, end) if self._word_times else (),
            mean_logprob=hypothesis.mean_logprob,
            no_speech_probability=hypothesis.no_speech_probability,
            tokens=hypothesis.tokens if text == hypothesis.text else (),
        )


def after_overlap(heard: UtteranceText, earlier: Sequence[Word], rest: UtteranceText) -> UtteranceText:
    """Drop the words that an earlier window made final. That one gave the `earlier` words, and left `rest` over.

    Two windows time a word a little differently, so the cut goes by both the times and the text.
    """
    words, start, cut = heard.words, heard.utterance.start_sample, rest.utterance.start_sample
    known = [word.text for word in earlier if word.start_sample + word.end_sample >= 2 * start]
    errors = overlap_errors(known, [word.text for word in words], [word.text for word in rest.words])
    ends = start, *(word.end_sample for word in words)
    starts = *(word.start_sample for word in words), heard.utterance.end_sample
    misfits = [
        max(0, earliest - cut, cut - latest) + error * _STABLE_AGE_SAMPLES
        for earliest, latest, error in zip(ends, starts, errors, strict=True)
    ]
    return UtteranceText.of(heard.utterance.after(cut), words[misfits.index(min(misfits)) :])


def within(words: Sequence[Word], start_sample: int, end_sample: int) -> tuple[Word, ...]:
    """The words, moved as little as it takes to lie in order between these positions, each with a duration."""
    shortest = min(_SHORTEST_WORD_SAMPLES, (end_sample - start_sample) // max(1, len(words)))
    placed = []
    for index, word in enumerate(words):
        limit = end_sample - shortest * (len(words) - index - 1)
        start = min(max(word.start_sample, start_sample), limit - shortest)
        start_sample = min(max(word.end_sample, start + shortest), limit)
        placed.append(replace(word, start_sample=start, end_sample=start_sample))
    return tuple(placed)


def _split_unbroken(whole: UtteranceText, committed: int) -> tuple[UtteranceText, UtteranceText]:
    """What is final of an utterance that was cut for its length, and what is left over for the next."""
    utterance, words = whole.utterance, whole.words
    latest = utterance.end_sample - _UNSURE_SAMPLES
    earliest = max(
        utterance.end_sample - _MAX_LEFT_OVER_SAMPLES, utterance.speech_start_sample + _SHORTEST_WORD_SAMPLES
    )
    kept = max(committed, sum(word.end_sample <= latest for word in words))
    after_punctuation = [
        count
        for count in range(max(1, committed), kept + 1)
        if words[count - 1].end_sample >= earliest and is_punctuation(words[count - 1].text[-1])
    ]
    kept = max(after_punctuation, default=kept)
    cut = latest if kept == len(words) else between(words[kept - 1], words[kept]) if kept else words[0].start_sample
    cut = max(earliest, min(cut, latest), min(words[kept - 1].end_sample, utterance.end_sample) if kept else 0)
    head = replace(utterance, samples=utterance.samples[: cut - utterance.start_sample], speech_end_sample=cut)
    rest = replace(utterance.after(cut), continues=True, evidence=Evidence.CLEAR if words[kept:] else Evidence.NONE)
    return UtteranceText.of(head, words[:kept]), UtteranceText.of(rest, words[kept:])


def _text(words: Sequence[Word]) -> str:
    return "".join(word.text for word in words)


def _agreed(before: str, now: Segment) -> int:
    """The length of the whole words with which both texts begin."""
    pairs = enumerate(zip(before, now.text, strict=False))
    length = next((at for at, (old, new) in pairs if old != new), min(len(before), len(now.text)))
    if now.language in UNSPACED_LANGUAGES or all(text[length : length + 1] in ("", " ") for text in (before, now.text)):
        return length
    return max(0, now.text.rfind(" ", 0, length))
