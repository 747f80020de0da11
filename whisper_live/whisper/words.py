"""Timed tokens to timed words."""

import unicodedata
from statistics import fmean

from whisper_live.whisper.job import Output
from whisper_live.whisper.recognizer import Word
from whisper_live.whisper.vocabulary import Vocabulary

BROKEN_CHARACTER = "\ufffd"
_LONGEST_CHARACTER_TOKENS = 4


def timed_words(output: Output, vocabulary: Vocabulary, spaced: bool) -> tuple[Word, ...]:
    """Split at spaces, or after each whole character in a language without them. Punctuation stays with its word."""
    spans: list[tuple[str, int, int]] = []  # text, first token, the token after the last spoken one
    first = 0
    for after in range(1, len(output.tokens) + 1):
        text = vocabulary.decode(output.tokens[first:after])
        if text.endswith(BROKEN_CHARACTER) and after - first < _LONGEST_CHARACTER_TOKENS and after < len(output.tokens):
            continue
        text = text.replace(BROKEN_CHARACTER, "")
        spoken = any(unicodedata.category(character)[0] in "LNM" for character in text)
        if spans and not (text.startswith(" ") or (spoken and not spaced)):
            so_far, begins, ends = spans[-1]
            # Alignment gives punctuation the pause that follows the word.
            spans[-1] = so_far + text, begins, after if spoken else ends
        elif text:
            spans.append((text, first, after))
        first = after
    return tuple(
        Word(
            text, output.token_starts[begins], output.token_starts[ends], fmean(output.token_probabilities[begins:ends])
        )
        for text, begins, ends in spans
    )
