"""Finding numbers in a transcript, whether they are written as digits or as words."""

import re
import unicodedata
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from text_to_num import alpha2digit, text2num

NUMBER_WORD_LANGUAGES = "en", "da", "de", "es", "fr", "it", "nl", "pt"
"""The languages whose number words are recognised. Digits, and Chinese and Japanese numerals, always are."""

_HAN = r"\u3007\u3040-\u9fff"
_TOKEN = re.compile(rf"\d+|[{_HAN}]|[^\W\d_{_HAN}]+(?:['\u2019][^\W\d_{_HAN}]+)?")
_SOUND_ALIKES = frozenset({"oh", "won", "to", "too", "tree", "for", "fore", "sex", "ate", "nein", "double", "triple"})
"""Between two numbers, these are taken for one more digit: misheard, or standing for a repeat."""


class Number(NamedTuple):
    """Numerals and number words in a row, with only punctuation between them."""

    start: int
    end: int
    digits: int
    words_before: int
    """The ordinary words since the previous number, or since the start of the text."""


def find_numbers(text: str, language: str) -> tuple[list[Number], int]:
    """The numbers in a text, and the count of ordinary words after the last one."""
    language = language if language in NUMBER_WORD_LANGUAGES else "en"
    spans: list[tuple[int, int, int]] = []
    between: list[str] = []
    for token in _TOKEN.finditer(text):
        word = token[0].lower()
        if not _is_number(word, language):
            between.append(word)
            continue
        if spans and len(between) <= 2 and all(other in _SOUND_ALIKES for other in between):
            spans[-1] = spans[-1][0], token.end(), spans[-1][2]
        else:
            spans.append((*token.span(), len(between)))
        between = []
    numbers = [Number(start, end, _digit_count(text[start:end], language), before) for start, end, before in spans]
    return numbers, len(between)


@lru_cache(maxsize=4096)
def _is_number(word: str, language: str) -> bool:
    """English counts in every language, because a translation is in English and a language may be misjudged."""
    if word.isdecimal() or (len(word) == 1 and unicodedata.numeric(word, None) is not None):
        return True
    for code in {language, "en"}:
        with suppress(ValueError):
            return int(text2num(word, code)) < 10**6  # "5 million" is an amount, not a string of seven digits.
    return False


def _digit_count(text: str, language: str) -> int:
    for code in dict.fromkeys([language, "en"]):
        text = alpha2digit(text, code, 0)
    tokens = _TOKEN.findall(text.lower())
    if len(tokens) <= 3:  # "20 to 30" is a range. Only in a longer string is a word like "to" taken for a digit.
        tokens = [token for token in tokens if token not in _SOUND_ALIKES - {"oh", "double", "triple"}]
    return sum(len(token) if token.isdecimal() else 1 for token in tokens)
