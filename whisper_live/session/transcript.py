"""Turns hypotheses into text events, and keeps the language and the context that later requests need."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

from whisper_live.audio import Samples, to_samples
from whisper_live.session.events import Final, LanguageDetected, Partial, Segment
from whisper_live.session.segmenter import Utterance
from whisper_live.whisper.languages import UNSPACED_LANGUAGES
from whisper_live.whisper.recognizer import Hypothesis, Word


@dataclass(frozen=True, slots=True)
class UtteranceText:
    """An utterance and its text. The words' positions are those of the stream."""

    utterance: Utterance
    text: str
    words: tuple[Word, ...]


class Transcript:
    """Makes the Partial and Final events, and remembers the partial that the client is showing."""

    def __init__(self, word_times: bool) -> None:
        self._word_times = word_times
        self._shown: Partial | None = None
        self.draft: tuple[int, ...] = ()
        """The tokens of the last partial, which the next pass takes as its draft."""

    def partial(self, utterance: Utterance, hypothesis: Hypothesis) -> list[Partial]:
        if not hypothesis.text:
            return []
        segment = _segment(utterance, hypothesis.text, hypothesis)
        before, self.draft = self._shown, hypothesis.tokens
        self._shown = Partial(segment, _agreed(before.segment.text, segment) if before else 0)
        same = before and (before.segment.text, before.settled) == (segment.text, self._shown.settled)
        return [] if same else [self._shown]

    def final(self, part: UtteranceText, hypothesis: Hypothesis) -> list[Final]:
        shown, self._shown, self.draft = self._shown, None, ()
        if not part.text and not shown:
            return []
        segment = _segment(part.utterance, part.text, hypothesis)
        if self._word_times:
            segment = replace(segment, words=within(part.words, segment.start_sample, segment.end_sample))
        return [Final(segment, part.utterance.end_sample)]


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


_UNSURE_SAMPLES = to_samples(0.8)
"""The words this close to a cut in unbroken speech are decoded again, with what follows them."""
_MAX_LEFT_OVER_SAMPLES = to_samples(3.5)
_SHORTEST_SEGMENT_SAMPLES = to_samples(0.1)
_SLOWEST_WORD_SAMPLES = to_samples(1)
_SHORTEST_WORD_SAMPLES = to_samples(0.01)


def divide(hypothesis: Hypothesis, pack: Sequence[Utterance], prefix_samples: int) -> list[UtteranceText]:
    """Divide the words of one window among the utterances that were packed into it."""
    offsets = list(accumulate((len(utterance.samples) for utterance in pack[:-1]), initial=prefix_samples))
    shifts = [utterance.start_sample - offset for utterance, offset in zip(pack, offsets, strict=True)]

    def overlap(word: Word, index: int) -> int:
        """The word's overlap with an utterance's speech, in samples. A negative value is their distance."""
        start, end = pack[index].speech_start_sample - shifts[index], pack[index].speech_end_sample - shifts[index]
        return min(word.end_sample, end) - max(word.start_sample, start)

    owned: list[list[Word]] = [[] for _ in pack]
    index = 0
    for word in hypothesis.words:
        index = max(range(index, len(pack)), key=lambda candidate: overlap(word, candidate))
        owned[index].append(shifted(word, shifts[index]))
    texts = ["".join(word.text for word in words) for words in owned]
    if not hypothesis.words:
        texts[0] = hypothesis.text
    return [UtteranceText(*parts) for parts in zip(pack, texts, map(tuple, owned), strict=True)]


def skips_speech(parts: Sequence[UtteranceText]) -> bool:
    """Whether an utterance got far too little text. In a long window, Whisper can pass over whole sentences."""
    return any(len(part.words) < part.utterance.speech_samples // _SLOWEST_WORD_SAMPLES for part in parts)


def split_unbroken(part: UtteranceText) -> tuple[UtteranceText, UtteranceText]:
    """What is final of an utterance that was cut for its length, and what is left over for the next."""
    utterance, words = part.utterance, part.words
    latest = utterance.end_sample - _UNSURE_SAMPLES
    earliest = max(
        utterance.end_sample - _MAX_LEFT_OVER_SAMPLES, utterance.speech_start_sample + _SHORTEST_SEGMENT_SAMPLES
    )
    kept = sum(word.end_sample <= latest for word in words)
    after_punctuation = [
        n for n in range(1, kept + 1) if words[n - 1].end_sample >= earliest and not words[n - 1].text[-1].isalnum()
    ]
    kept = max(after_punctuation, default=kept)
    cut = words[kept].start_sample if kept < len(words) else latest
    if 0 < kept < len(words):
        cut = (words[kept - 1].end_sample + cut) // 2
    cut = max(earliest, min(cut, latest))
    head = replace(utterance, samples=utterance.samples[: cut - utterance.start_sample], speech_end_sample=cut)
    return _utterance_text(head, words[:kept]), _utterance_text(utterance.after(cut), words[kept:])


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


def shifted(word: Word, samples: int) -> Word:
    return replace(word, start_sample=word.start_sample + samples, end_sample=word.end_sample + samples)


def _utterance_text(utterance: Utterance, words: tuple[Word, ...]) -> UtteranceText:
    return UtteranceText(utterance, "".join(word.text for word in words), words)


_HISTORY_CHARACTERS = 400
_PHRASE_SAMPLES = to_samples(1)


@dataclass(frozen=True, slots=True)
class Phrase:
    samples: Samples = field(repr=False)
    text: str


@dataclass(frozen=True, slots=True)
class Lead:
    """The final audio and text that go before the new audio in a request."""

    phrases: Sequence[Phrase] = ()
    history: str = ""
    """The text before the phrases."""


class DecodeContext:
    """The latest final speech, kept so that the next words are decoded as its continuation."""

    def __init__(self, keep_s: float, history: str = "") -> None:
        self._keep_samples = to_samples(keep_s)
        self._phrases: deque[Phrase] = deque()
        self._history = history[-_HISTORY_CHARACTERS:]

    def add(self, samples: Samples, text: str, words: Sequence[Word]) -> None:
        """Remember final speech. With `words`, placed within `samples`, a part of it can be recalled."""
        marks = [(0, 0)]  # samples, characters
        characters = 0
        for word, following in pairwise(words):
            characters += len(word.text)
            between = (word.end_sample + following.start_sample) // 2
            if marks[-1][0] + _PHRASE_SAMPLES <= between <= len(samples) - _PHRASE_SAMPLES:
                marks.append((between, characters))
        for (start, first), (end, last) in pairwise([*marks, (len(samples), len(text))]):
            self._phrases.append(Phrase(samples[start:end].copy(), text[first:last]))
        self._keep(self._keep_samples)

    def forget_audio(self) -> None:
        self._keep(0)

    def forget(self) -> None:
        self._phrases.clear()
        self._history = ""

    def recall(self, room_samples: int) -> Lead:
        """The last phrases that fit."""
        phrases = list(self._phrases)
        first = len(phrases)
        while first and (room_samples := room_samples - len(phrases[first - 1].samples)) >= 0:
            first -= 1
        return Lead(phrases[first:], _last_words(self._history + "".join(phrase.text for phrase in phrases[:first])))

    def _keep(self, sample_count: int) -> None:
        kept = self.recall(sample_count)
        self._phrases, self._history = deque(kept.phrases), kept.history


def _last_words(text: str) -> str:
    if len(text) <= _HISTORY_CHARACTERS:
        return text
    tail = text[-_HISTORY_CHARACTERS:]
    return tail[max(0, tail.find(" ")) :]


_SURE_PROBABILITY = 0.85
_SURE_SPEECH_S = 2.0
_ENOUGH_EVIDENCE_S = 8.0
"""Seconds of speech, weighted by probability: noisy audio never gives one sure guess."""


class LanguageTracker:
    """Settles the session's language. Each pass detects it until one guess is sure, so a weak guess is revisited."""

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
        """The event that must precede this text, if its language is new to the client."""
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
