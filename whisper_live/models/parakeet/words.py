"""Parakeet's tokens as timed words, and where those part from the text that is known already."""

import bisect
import math
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from rapidfuzz.distance import Indel

from whisper_live.audio import to_samples
from whisper_live.models.parakeet.job import FRAME_SAMPLES, Output
from whisper_live.models.parakeet.vocabulary import Vocabulary
from whisper_live.recognition.requests import Word
from whisper_live.recognition.text import letters

_MAX_LAST_TOKEN_FRAMES = 3
"""A token's duration also covers the pause after it, so a word ends at most this long after its last token began."""
_COMPARED_LETTERS = 24
"""How much of the known text's end is looked for. It must span a few words, because digits and fillers repeat."""
_CHANCE_SIMILARITY = 0.5
"""Unrelated texts are this similar."""
_SAME_TEXT_SAMPLES = to_samples(2.4)
"""A cut after the very text that is known is as good as one that lies this much nearer to the known position."""
_REACH_SAMPLES = to_samples(1)
"""Two windows time a word differently, but never by more than this."""
_INSIDE_WORD_SAMPLES = to_samples(0.1)
"""A cut inside a word is as bad as one that lies this much further off."""


class Piece(NamedTuple):
    """A token, with its text and its place in a request's audio."""

    token: int
    text: str
    start_sample: int
    end_sample: int
    probability: float
    is_spoken: bool
    """False for punctuation, whose time says nothing: the model writes it anywhere in a pause."""


def pieces_of(output: Output, vocabulary: Vocabulary, offset_samples: int) -> list[Piece]:
    """The tokens that have a text, from a window that starts at `offset_samples`."""
    pieces = []
    for token, frame, duration, probability in zip(
        output.tokens, output.frames, output.durations, output.probabilities, strict=True
    ):
        if text := vocabulary.piece(token):
            start = offset_samples + frame * FRAME_SAMPLES
            end = start + FRAME_SAMPLES * min(max(1, duration), _MAX_LAST_TOKEN_FRAMES)
            pieces.append(
                Piece(token, text, start, end, probability, text[-1].isalnum() or any(map(str.isalnum, text)))
            )
    return pieces


def text_of(pieces: Sequence[Piece]) -> str:
    return "".join(piece.text for piece in pieces)


def mean_logprob(pieces: Sequence[Piece]) -> float:
    """Of the spoken tokens. The choice between a comma and none says nothing about the speech."""
    logprobs = [math.log(max(piece.probability, 1e-9)) for piece in pieces if piece.is_spoken]
    return sum(logprobs) / max(1, len(logprobs))


def by_word(pieces: Sequence[Piece]) -> list[list[Piece]]:
    """The pieces of each word, with its punctuation. In Chinese and Japanese, each token counts as a word."""
    words: list[list[Piece]] = []
    spoken = False  # Whether the last word has more than a space or an opening mark.
    for piece in pieces:
        starts = piece.text[0] == " " or (piece.is_spoken and _is_wide(piece.text[0]))
        if not words or (starts and spoken):
            words.append([])
            spoken = False
        words[-1].append(piece)
        spoken |= piece.is_spoken
    if len(words) > 1 and not spoken:
        words[-2:] = [words[-2] + [piece for piece in words[-1] if piece.text.strip()]]
    return words if len(words) > 1 or any(piece.is_spoken for piece in pieces) else []


def timed_words(pieces: Sequence[Piece], voiced: Sequence[range], bounds: range) -> tuple[Word, ...]:
    """The words, in order and within `bounds`. Beside a pause the model is early or late, so the detector is used."""
    words, earliest = [], bounds.start
    starts, stops = [span.start for span in voiced], [span.stop for span in voiced]
    for parts in by_word(pieces):
        spoken = [piece for piece in parts if piece.is_spoken]
        start, end = spoken[0].start_sample, spoken[-1].end_sample
        if heard := voiced[bisect.bisect(stops, start) : bisect.bisect_left(starts, end)]:
            start, end = max(start, heard[0].start), min(end, heard[-1].stop)
        start = min(max(start, earliest), bounds.stop)
        earliest = min(max(end, start), bounds.stop)
        words.append(Word(text_of(parts), start, earliest, math.exp(mean_logprob(spoken)), len(spoken)))
    return tuple(words)


def after(pieces: Sequence[Piece], known: str, position: int) -> list[Piece]:
    """The pieces that follow the text `known`, whose audio ends at `position`.

    This window may spell and time that text differently, or lack it, so the cut goes where text and time fit best.
    """
    ending = letters(known)[-_COMPARED_LETTERS:]
    texts, spoken = [piece.text for piece in pieces], [at for at, piece in enumerate(pieces) if piece.is_spoken]

    def misfit(count: int) -> float:
        before = bisect.bisect_left(spoken, count)
        earliest = pieces[spoken[before - 1]].end_sample if before else -math.inf
        latest = pieces[spoken[before]].start_sample if before < len(spoken) else math.inf
        if (distance := max(0, earliest - position, position - latest)) > _REACH_SAMPLES:
            return distance
        written = letters("".join(texts[max(0, count - _COMPARED_LETTERS) : count]))[-_COMPARED_LETTERS:]
        similarity = Indel.normalized_similarity(written, ending)
        inside_word = 0 < count < len(texts) and texts[count][0] != " "
        # It is cubed, so that only nearly the same text outweighs the time.
        likeness = (max(0, similarity - _CHANCE_SIMILARITY) / (1 - _CHANCE_SIMILARITY)) ** 3
        return distance + inside_word * _INSIDE_WORD_SAMPLES - likeness * _SAME_TEXT_SAMPLES

    rest = list(pieces[min(_cuts(pieces), key=misfit) if ending else 0 :])
    if rest and rest[0].text[0] != " " and not _is_wide(rest[0].text[0]):
        rest[0] = rest[0]._replace(text=" " + rest[0].text)
    return rest


def _cuts(pieces: Sequence[Piece]) -> list[int]:
    """Where a word starts, or may have started in another window: after a hyphen, and at each digit of a number."""
    cuts, count = [], 0
    for word in by_word(pieces):
        cuts.append(count)
        for at in range(1, len(word)):
            joined = word[at - 1].text[-1] == "-" or word[at].text.isdigit()
            if joined and word[at].is_spoken and any(piece.is_spoken for piece in word[:at]):
                cuts.append(count + at)
        count += len(word)
    return [*cuts, len(pieces)]


def _is_wide(character: str) -> bool:
    return not character.isascii() and unicodedata.east_asian_width(character) == "W"
