"""Hypotheses to the events that carry text."""

from dataclasses import replace

from whisper_live.session.cutter import Utterance
from whisper_live.session.division import UtteranceText, within
from whisper_live.session.events import Final, Partial, Segment
from whisper_live.whisper.languages import UNSPACED_LANGUAGES
from whisper_live.whisper.recognizer import Hypothesis


class Transcript:
    """Knows the partial that the client shows."""

    def __init__(self, word_times: bool) -> None:
        self._word_times = word_times
        self._shown: Partial | None = None
        self.draft: tuple[int, ...] = ()
        """Its tokens."""

    def partial(self, utterance: Utterance, hypothesis: Hypothesis) -> list[Partial]:
        if not hypothesis.text:
            return []
        segment = _segment(utterance, hypothesis.text, hypothesis)
        before, self.draft = self._shown, hypothesis.tokens
        self._shown = Partial(segment, _agreed(before.segment.text, segment) if before else 0)
        same = before and (before.segment.text, before.settled) == (segment.text, self._shown.settled)
        return [] if same else [self._shown]

    def final(self, share: UtteranceText, hypothesis: Hypothesis) -> list[Final]:
        shown, self._shown, self.draft = self._shown, None, ()
        if not share.text and not shown:
            return []
        segment = _segment(share.utterance, share.text, hypothesis)
        if self._word_times:
            segment = replace(segment, words=within(share.words, segment.start_sample, segment.end_sample))
        return [Final(segment, share.utterance.end_sample)]


def _segment(utterance: Utterance, text: str, hypothesis: Hypothesis) -> Segment:
    if text and not text.startswith(" ") and hypothesis.language not in UNSPACED_LANGUAGES:
        text = " " + text
    return Segment(
        start_sample=utterance.speech_start_sample,
        end_sample=utterance.speech_end_sample,
        text=text,
        language=hypothesis.language,
        mean_logprob=hypothesis.mean_logprob,
        no_speech_probability=hypothesis.no_speech_probability,
        tokens=hypothesis.tokens if text == hypothesis.text else (),
    )


def _agreed(before: str, now: Segment) -> int:
    """The length of the whole words with which both texts begin."""
    pairs = enumerate(zip(before, now.text, strict=False))
    length = next((at for at, (old, new) in pairs if old != new), min(len(before), len(now.text)))
    if now.language in UNSPACED_LANGUAGES or all(text[length : length + 1] in ("", " ") for text in (before, now.text)):
        return length
    return max(0, now.text.rfind(" ", 0, length))
