"""Word times: from the decoder's cross-attention to timed tokens, and from those to timed words."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np
import numpy.typing as npt

from whisper_live.models.whisper.job import Job, Output
from whisper_live.models.whisper.vocabulary import Vocabulary
from whisper_live.models.whisper.windows import POSITION_SAMPLES
from whisper_live.recognition.requests import Word
from whisper_live.recognition.text import is_letter

MEDIAN_POSITIONS = 7
SMALLEST_SPREAD = 1e-12
_FEWEST_POSITIONS = 8


def encoder_positions(job: Job) -> int:
    """How many of the encoder's positions cover the job's samples, without the padding after them."""
    return min(job.window_frames // 2, max(_FEWEST_POSITIONS, len(job.samples) // POSITION_SAMPLES))


def alignment_scores(scores: npt.NDArray[np.float32]) -> npt.NDArray[np.float32]:
    """How well each token fits each position, as [tokens, positions].

    `scores` is [alignment heads, tokens, heard positions]: scaled query-key products, or the logarithms of weights.
    """
    weights = np.exp(scores - scores.max(axis=2, keepdims=True))
    weights /= weights.sum(axis=2, keepdims=True)
    weights -= weights.mean(axis=1, keepdims=True)
    weights /= np.maximum(weights.std(axis=1, keepdims=True), SMALLEST_SPREAD)
    padded = np.pad(weights, [(0, 0), (0, 0), (MEDIAN_POSITIONS // 2,) * 2], mode="reflect")
    shifted = [padded[..., at : at + scores.shape[2]] for at in range(MEDIAN_POSITIONS)]
    return np.asarray(_median_of_seven(shifted).mean(axis=0), np.float32)


def _median_of_seven(items: list[npt.NDArray[np.float32]]) -> npt.NDArray[np.float32]:
    """The median by a selection network, which is many times as fast as sorting each seven. It overwrites `items`."""
    for a, b in zip((0, 0, 1, 2, 0, 3, 2, 2, 3, 4, 1, 1, 3), (5, 3, 6, 4, 1, 5, 6, 3, 6, 5, 4, 3, 4), strict=True):
        items[a], items[b] = np.minimum(items[a], items[b]), np.maximum(items[a], items[b])
    return items[3]


def token_starts(fits: npt.NDArray[np.float32]) -> tuple[int, ...]:
    """The sample at which each row begins, on the monotonic path through [rows, positions] that fits best."""
    rows, positions = fits.shape
    sums = np.zeros((rows, positions + 1))
    np.cumsum(fits, axis=1, out=sums[:, 1:])
    # best[r, p + 1] is the best path to (r, p). It enters row r at some k <= p, from above or from above left, and then
    # gains sums[r, p + 1] - sums[r, k]. So a whole row is one running maximum.
    best = np.full((rows, positions + 1), -np.inf)
    entries = np.empty((rows, positions))
    best[0, 1:] = sums[0, 1:]
    for row in range(1, rows):
        entries[row] = np.maximum(best[row - 1, :-1], best[row - 1, 1:]) - sums[row, :-1]
        best[row, 1:] = np.maximum.accumulate(entries[row]) + sums[row, 1:]

    starts, last = [0] * rows, positions - 1
    for row in range(rows - 1, 0, -1):
        starts[row] = last = int(entries[row, : last + 1].argmax())
        last -= int(best[row - 1, last] >= best[row - 1, last + 1])
    return tuple(start * POSITION_SAMPLES for start in starts)


BROKEN_CHARACTER = "\ufffd"
_OPEN_ENDING = re.compile(r"(^ |[\u0e40-\u0e44\u0ec0-\u0ec4])$")
"""A lone space, or a Thai or Lao vowel that is written before its consonant."""
_ONE_WORD = re.compile(r"[0-9A-Za-z\u00c0-\u024f]{2}|[\u30a1-\u30fa\u30fc]{2}")
"""Two Latin letters or digits, or two katakana. They are in one word even in a script without spaces."""


def whole_characters(tokens: Sequence[int], vocabulary: Vocabulary) -> Iterator[tuple[str, int]]:
    """The text in the shortest pieces that end with both a token and a character, each with the position after it."""
    first = 0
    for after in range(1, len(tokens) + 1):
        text = vocabulary.decode(tokens[first:after])
        if not text.endswith(BROKEN_CHARACTER) or vocabulary.decode(tokens[after : after + 1])[:1] in ("", " "):
            yield text.replace(BROKEN_CHARACTER, ""), after
            first = after


def timed_words(output: Output, vocabulary: Vocabulary, spaced: bool) -> tuple[Word, ...]:
    """Split at spaces, or between characters in a language without them. Punctuation and marks stay with their word."""
    spans: list[tuple[str, int, int]] = []  # text, first token, the token after the last spoken one
    first = 0
    for text, after in whole_characters(output.tokens, vocabulary):
        spoken = any(map(is_letter, text))
        if spans and not (text.startswith(" ") or (spoken and not spaced and _may_divide(spans[-1][0], text))):
            so_far, begins, ends = spans[-1]
            # Alignment gives punctuation the pause that follows the word.
            spans[-1] = so_far + text, begins, after if spoken else ends
        elif text:
            spans.append((text, first, after))
        first = after
    starts, probabilities = output.token_starts, output.token_probabilities
    return tuple(
        Word(text, starts[begins], starts[ends], fmean(probabilities[begins:ends]), token_count=ends - begins)
        for text, begins, ends in spans
    )


def _may_divide(before: str, after: str) -> bool:
    """Whether a word may end between these texts, in a language without spaces."""
    is_mark = unicodedata.category(after[0]).startswith("M")
    return not (is_mark or _OPEN_ENDING.search(before) or _ONE_WORD.match(before[-1] + after[0]))
