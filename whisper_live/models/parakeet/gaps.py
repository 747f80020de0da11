"""Finds speech that Parakeet left without words, and prepares the windows in which it is decoded again.

The model sometimes gives no token for a phrase or a whole window, above all if the window begins or ends within a
sentence. It does so with confidence: a penalty on the blank makes it invent sentences. What helps is other audio.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from whisper_live.audio import Samples, to_samples
from whisper_live.models.parakeet.job import FRAME_SAMPLES, Output
from whisper_live.models.parakeet.vocabulary import Vocabulary
from whisper_live.models.parakeet.words import Piece, after, by_word, pieces_of, text_of
from whisper_live.recognition.requests import Request
from whisper_live.recognition.text import plain

_GAP_SAMPLES = to_samples(0.7)
"""More speech than this between two tokens is a gap. Five quick words take over a second."""
_NUMBER_GAP_SAMPLES = to_samples(1.4)
"""The same beside a digit: "$135" is four tokens, and is spoken as six words."""
_UNFINISHED_SAMPLES = to_samples(0.5)
"""The end of a window of speech that goes on. Its last word may be too short yet to be read."""
_SAME_WORD_SAMPLES = to_samples(0.3)
"""Two windows' words are the same one if they read alike and start this near to each other."""
_DRAFT_PROBABILITY = 0.5
"""Of a word that one pass gave and a later one did not."""


@dataclass(frozen=True, slots=True)
class Gap:
    """Speech without words."""

    index: int
    """How many of the text's pieces come before it. That is at the start of a word."""
    span: range
    """From the end of the word before it to the start of the word after it."""
    speech: range
    """From the first of its speech to the last."""
    voiced_samples: int
    pause_sample: int
    """The middle of its longest pause, or of its speech if it has none."""


@dataclass(frozen=True, slots=True)
class Rereading:
    """A way to decode a gap again."""

    context_s: float
    """How much of the audio on each side of the gap goes with it."""
    silence_s: tuple[float, float]
    """The silence that is put before and after that audio."""
    noise: float = 0.0
    """The level of the white noise that is added, as a share of the audio's."""
    until_pause: bool = False
    """Whether the audio ends at the gap's longest pause. A few words of a new sentence can silence a whole window."""

    def window(self, samples: Samples, gap: Gap) -> tuple[Samples, int]:
        """The audio to decode, and the position in `samples` at which it would start."""
        context, (before, behind) = to_samples(self.context_s), map(to_samples, self.silence_s)
        start = max(0, gap.speech.start - context)
        heard = samples[start : gap.pause_sample if self.until_pause else gap.speech.stop + context]
        window = np.pad(heard, (before, behind))
        if self.noise:  # It is seeded, so that the same audio always gives the same text.
            window += np.random.default_rng(0).standard_normal(len(window), np.float32) * (self.noise * heard.std())
        return window, start - before


def gaps_in(request: Request, pieces: Sequence[Piece]) -> list[Gap]:
    """The gaps in the text that follows the request's prefix. If a final has no text, any speech is one."""
    end = len(request.samples) - (0 if request.kind.is_final else _UNFINISHED_SAMPLES)
    gaps, index = [], 0
    for before, behind in pairwise([[], *by_word(pieces), []]):
        index += len(before)
        start = max([request.prefix_samples, *(piece.end_sample for piece in before if piece.is_spoken)])
        stop = min((piece.start_sample for piece in behind if piece.is_spoken), default=len(request.samples))
        if pieces and stop - start <= _GAP_SAMPLES:  # Nearly all words are this close, and an hour has 10,000.
            continue
        clipped = (range(max(span.start, start), min(span.stop, stop, end)) for span in request.voiced)
        voiced = [span for span in clipped if span]
        limit = _NUMBER_GAP_SAMPLES if any(map(str.isdigit, text_of(before + behind))) else _GAP_SAMPLES
        if request.kind.is_final and not pieces:
            limit = 0
        if (voiced_samples := sum(map(len, voiced))) > limit:
            speech = range(voiced[0].start, voiced[-1].stop)
            pause = max((range(one.stop, other.start) for one, other in pairwise(voiced)), key=len, default=speech)
            gaps.append(Gap(index, range(start, stop), speech, voiced_samples, (pause.start + pause.stop) // 2))
    return gaps


def filling(request: Request, pieces: Sequence[Piece], gap: Gap, reread: Sequence[Piece]) -> list[Piece]:
    """Those of the pieces of a rereading that belong in the gap."""
    before, behind = pieces[: gap.index], by_word(pieces[gap.index :])[:1]
    kept: list[Piece] = []
    for word in by_word(after(reread, request.prefix + text_of(before), gap.span.start)):
        if behind and _has_reached(word, behind[0]):
            break
        kept += word
    return kept


def from_draft(request: Request, pieces: Sequence[Piece], gap: Gap, vocabulary: Vocabulary) -> list[Piece]:
    """The words that an earlier pass gave for a gap at the end of the text, spread evenly over its speech."""
    if gap.index < len(pieces) or gap.voiced_samples <= _GAP_SAMPLES or not isinstance(request.draft, str):
        return []
    tokens = vocabulary.encode(" ".join(request.draft.split()[len(by_word(pieces)) :]))
    frames = tuple(len(gap.speech) * at // len(tokens) // FRAME_SAMPLES for at in range(len(tokens)))
    output = Output(tokens, frames, (1,) * len(tokens), (_DRAFT_PROBABILITY,) * len(tokens))
    return [piece for word in by_word(pieces_of(output, vocabulary, gap.speech.start)) for piece in word]


def _has_reached(word: Sequence[Piece], known: Sequence[Piece]) -> bool:
    """Whether the word is the known one, or lies mostly after its start."""
    spoken = [piece for piece in word if piece.is_spoken]
    start, end, known_start = spoken[0].start_sample, spoken[-1].end_sample, known[0].start_sample
    same = plain(text_of(word)) == plain(text_of(known)) and known_start - start <= _SAME_WORD_SAMPLES
    return same or (start + end) // 2 > known_start
