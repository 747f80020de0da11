"""What all parts of the product need to know about a text: its letters, its digits, and where it repeats another."""

import re
import unicodedata
from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein

UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff\u2e80-\u3002\u3005-\u3007\u3041-\u30ff\u3400-\u9fff\uff01-\uff60\U00020000-\U0003fffd"
)
"""The scripts without spaces between words, for a character class: Thai, Lao, Tibetan, Burmese, Khmer, kana and Han."""

_UNSPACED_CHARACTER = re.compile(f"[{UNSPACED}]")
_DIGIT_STRING = re.compile(r"(\d[ ,.-]*){7}|([1-9])([ ,.-]*\2){2}|\b(\d+)[ ,.-]+\4\b")
_LAST_DIGITS = re.compile(r"(^|\W)\d[\d\W]*$")


def has_digit_string(text: str) -> bool:
    """Whether the text has digits as in a card or phone number, rather than a year or an amount."""
    return _DIGIT_STRING.search(text) is not None


def is_unspaced(text: str) -> bool:
    """Whether any of the text is in a script without spaces."""
    return _UNSPACED_CHARACTER.search(text) is not None


def is_letter(character: str) -> bool:
    """Digits count, and so do combining marks, which are the vowels of Hindi, Tamil and Thai."""
    return bool(character) and unicodedata.category(character)[0] in "LMN"


def is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P")


def plain(text: str) -> str:
    """The text's words, without case and punctuation. Texts are compared in this form."""
    return "".join(character for character in text.casefold() if character == " " or is_letter(character))


def letters(text: str) -> str:
    """The plain text without its spaces, so that "New-line," is the same as "new line"."""
    return plain(text).replace(" ", "")


def caseless(text: str) -> str:
    """Lower case in which each character keeps its position. Greek's two sigmas are one, and so are Turkish's i's."""
    return text.replace("\u0130", "i").lower().replace("\u03c2", "\u03c3").replace("\u0131", "i")


def file_name_key(name: str) -> str:
    """Names with the same key are one file on macOS or Windows."""
    return unicodedata.normalize("NFC", name).casefold()


def overlap_errors(known: Sequence[str], new: Sequence[str], following: Sequence[str] = ()) -> list[int]:
    """For each count of `new`'s first words, from 0: how badly they fit as a second reading of the `known` words.

    `following` is the earlier guess at what comes after those. A count after which its first word comes gains one.
    """
    known, new, following = ([plain(word).strip() for word in words] for words in (known, new, following[:1]))
    return [
        Levenshtein.distance(known, new[:count]) - (bool(following) and new[count : count + 1] == following)
        for count in range(len(new) + 1)
    ]


def ends_in_digit(text: str) -> bool:
    return _LAST_DIGITS.search(text) is not None
