"""What all parts of the product need to know about a text: its sentences, its digits and its letters."""

import re
import unicodedata

UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff\u2e80-\u3002\u3005-\u3007\u3041-\u30ff\u3400-\u9fff\uff01-\uff60\U00020000-\U0003fffd"
)
"""The scripts without spaces between words, for a character class: Thai, Lao, Tibetan, Burmese, Khmer, kana and Han."""

_UNSPACED_CHARACTER = re.compile(f"[{UNSPACED}]")
_DIGIT_STRING = re.compile(r"(\d[ ,.-]*){7}|([1-9])([ ,.-]*\2){2}|\b(\d+)[ ,.-]+\4\b")
_SENTENCE_END = re.compile(r"(?<!\.)[.!?\u3002\uff01\uff1f\u061f\u0964]['\u2019\u201d\u00bb]?$")
_LAST_DIGITS = re.compile(r"(^|\W)\d[\d\W]*$")


def has_digit_string(text: str) -> bool:
    """Whether the text has digits as in a card or phone number, rather than a year or an amount."""
    return _DIGIT_STRING.search(text) is not None


def ends_sentence(text: str) -> bool:
    return _SENTENCE_END.search(text) is not None


def is_unspaced(text: str) -> bool:
    """Whether any of the text is in a script without spaces."""
    return _UNSPACED_CHARACTER.search(text) is not None


def is_letter(character: str) -> bool:
    """Digits count, and so do combining marks, which are the vowels of Hindi, Tamil and Thai."""
    return bool(character) and unicodedata.category(character)[0] in "LMN"


def is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P")


def plain(text: str) -> str:
    """The text without case and punctuation."""
    return "".join(character for character in text.lower() if not is_punctuation(character))


def ends_in_digit(text: str) -> bool:
    return _LAST_DIGITS.search(text) is not None
