"""The syntax of a list of hotwords.

Commas, semicolons or line breaks separate the terms. A term in double quotes may have separators in it. A weight may
follow a term, as in `Ada Lovelace:2`.
"""

import re
import unicodedata
from collections.abc import Iterator

_SEPARATORS = ",;\r\n\t\u3001\uff0c\uff1b"
_WEIGHT = r" *: *(?P<weight>[+-]?(?:\d{1,9}(?:\.\d*)?|\.\d+))"
_ENTRY = re.compile(rf' *"(?P<quoted>(?:[^"\n]|"")*)"(?:{_WEIGHT})? *(?![^{_SEPARATORS}])|[^{_SEPARATORS}]+')
"""A term in double quotes, with or without a weight, or else all up to the next separator."""
_WEIGHTED = re.compile(rf"(?!(?:.* )?\d+:\d+$)(?P<term>.*\S){_WEIGHT}")
"""A term and its weight. Two numbers with a colon between them, as in "John 3:16", belong to the term."""
_MAX_TERM_WORDS = 5
"""A longer entry is taken for a list of single words, separated by spaces."""


def quoted(term: str) -> str:
    """The form in which a term stays one term in a list of hotwords, even if it has a comma in it."""
    if not any(separator in term for separator in _SEPARATORS):
        return term
    weighted = _WEIGHTED.fullmatch(term := " ".join(term.split()))
    return in_quotes(weighted["term"]) + f":{weighted['weight']}" if weighted else in_quotes(term)


def in_quotes(term: str) -> str:
    return '"' + term.replace('"', '""') + '"'


def weighted_terms(text: str) -> Iterator[tuple[str, float]]:
    """Each term of a list, with the factor by which its odds are to be multiplied."""
    for entry in _ENTRY.finditer(unicodedata.normalize("NFC", text)):
        if entry["quoted"] is not None:
            pairs = [(" ".join(entry["quoted"].replace('""', '"').split()), entry["weight"])]
        else:
            words = entry[0].split()
            terms = words if len(words) > _MAX_TERM_WORDS else [" ".join(words)]
            pairs = [(found["term"], found["weight"]) if (found := _WEIGHTED.fullmatch(t)) else (t, 1) for t in terms]
        yield from ((term, float(weight or 1)) for term, weight in pairs if any(map(str.isalnum, term)))
