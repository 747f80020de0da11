"""Dividing one hypothesis among the utterances that were decoded together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from whisper_live.audio import to_samples
from whisper_live.session.cutter import Utterance
from whisper_live.session.requests import Decode
from whisper_live.whisper.recognizer import Hypothesis, Word

_UNSURE_SAMPLES = to_samples(0.8)
"""The words this close to a cut in unbroken speech are decoded again, with what follows them."""
_MAX_LEFT_OVER_SAMPLES = to_samples(3.5)
_SHORTEST_SEGMENT_SAMPLES = to_samples(0.1)
_SLOWEST_WORD_SAMPLES = to_samples(1)
_SHORTEST_WORD_SAMPLES = to_samples(0.01)


@dataclass(frozen=True, slots=True)
class UtteranceText:
    """An utterance and its text. The words' positions are those of the stream."""

    utterance: Utterance
    text: str
    words: tuple[Word, ...]


def divide(hypothesis: Hypothesis, decode: Decode) -> list[UtteranceText]:
    """One share for each utterance."""
    pack = decode.pack
    offsets = list(
        accumulate((len(utterance.samples) for utterance in pack[:-1]), initial=decode.request.prefix_samples)
    )
    shifts = [utterance.start_sample - offset for utterance, offset in zip(pack, offsets, strict=True)]

    def overlap(word: Word, index: int) -> int:
        """With the utterance's speech; if negative, the distance from it."""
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


def skips_speech(shares: Sequence[UtteranceText]) -> bool:
    """Whether an utterance got far too little text. In a long window, Whisper can pass over whole sentences."""
    return any(len(share.words) < share.utterance.speech_samples // _SLOWEST_WORD_SAMPLES for share in shares)


def split_unbroken(share: UtteranceText) -> tuple[UtteranceText, UtteranceText]:
    """What is final of an utterance that was cut for its length, and what is left over for the next."""
    utterance, words = share.utterance, share.words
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
    return _share(head, words[:kept]), _share(utterance.after(cut), words[kept:])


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


def _share(utterance: Utterance, words: tuple[Word, ...]) -> UtteranceText:
    return UtteranceText(utterance, "".join(word.text for word in words), words)
