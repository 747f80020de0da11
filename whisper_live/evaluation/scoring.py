"""Normalises a transcript and a model's text, and aligns them to count the errors."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple, TypeAlias, get_args

from rapidfuzz.distance import Editops, Levenshtein
from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

from whisper_live.recognition.text import is_unspaced

Unit: TypeAlias = Literal["word", "character"]
"""What an error rate counts."""
UNITS: tuple[Unit, ...] = get_args(Unit)

_APOSTROPHE = re.compile(r"(?<=\w)[\u2018\u2019\u02bc\u00b4`](?=\w)")
"""What word processors and keyboards put in "don't". Whisper's normaliser knows only the straight apostrophe."""
_OPTIONAL_MARKS = re.compile(r"[\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670]")
"""The vowel marks of Hebrew and Arabic script, and Arabic's stretching line. Writers may leave them out."""
_LEAST_UNSPACED_SHARE = 0.3
"""A transcript is scored by character if this share of its letters are of scripts without spaces."""
_CONTEXT_LENGTH = 3
"""How many words or characters are shown on each side of a difference."""


class Difference(NamedTuple):
    """A run of errors, in normalised text."""

    before: str
    reference: str
    """What the transcript has. It is empty if the model added text."""
    text: str
    """What the model wrote in its place. It is empty if the model left text out."""
    after: str


@dataclass(frozen=True, slots=True)
class Diff:
    """The fewest edits that turn one recording's transcript into a model's text."""

    reference: list[str]
    """The transcript's normalised words or characters."""
    text: list[str]
    edits: Editops
    unit: Unit
    language: str | None

    @property
    def errors(self) -> int:
        return len(self.edits)

    def differences(self) -> Iterator[Difference]:
        """Yield the gaps between the matching blocks. The last block is empty, and lies at the end of both texts."""
        join, start, text_start = (" " if self.unit == "word" else "").join, 0, 0
        for end, text_end, size in self.edits.as_matching_blocks():
            if start < end or text_start < text_end:
                yield Difference(
                    join(self.reference[max(0, start - _CONTEXT_LENGTH) : start]),
                    join(self.reference[start:end]),
                    join(self.text[text_start:text_end]),
                    join(self.reference[end : end + _CONTEXT_LENGTH]),
                )
            start, text_start = end + size, text_end + size


def diff_of(reference: str, text: str, language: str | None = "en", unit: Unit | None = None) -> Diff:
    """Compare a model's `text` with the transcript. By default, the transcript's script decides the unit."""
    unit = unit or unit_of(reference)
    spoken, heard = normalised(reference, language, unit), normalised(text, language, unit)
    return Diff(spoken, heard, Levenshtein.editops(spoken, heard), unit, language)


def error_rate(diffs: Iterable[Diff]) -> float | None:
    """Return all the errors as a percentage of all the transcripts' length, or None if the transcripts are empty."""
    counts = [(each.errors, len(each.reference)) for each in diffs]
    total_length = sum(length for _, length in counts)
    return 100 * sum(errors for errors, _ in counts) / total_length if total_length else None


def unit_of(text: str) -> Unit:
    letters = list(filter(str.isalpha, text))
    return "character" if sum(map(is_unspaced, letters)) > _LEAST_UNSPACED_SHARE * len(letters) else "word"


def normalised(text: str, language: str | None, unit: Unit) -> list[str]:
    """Return the words or characters of a text, without the differences of style that are no errors."""
    # Soft hyphens and marks of direction cannot be seen, and must not split a word.
    visible = "".join(each for each in unicodedata.normalize("NFC", text) if unicodedata.category(each) != "Cf")
    # In lower case, Turkish's dotted capital would become two characters.
    plain = _OPTIONAL_MARKS.sub("", _APOSTROPHE.sub("'", visible)).replace("\u0130", "i")
    words = _normaliser(language == "en")(plain).split()
    return words if unit == "word" else list("".join(words))


@cache
def _normaliser(is_english: bool) -> Callable[[str], str]:
    """Return Whisper's normaliser. Outside English it keeps combining marks, which are the vowels of many scripts."""
    normaliser: Callable[[str], str] = (
        EnglishTextNormalizer() if is_english else BasicTextNormalizer(preserve_marks=True)
    )
    return normaliser
