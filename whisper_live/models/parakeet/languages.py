"""The languages of a Parakeet model, and that of its text. The model can neither be told a language nor name one."""

import unicodedata
from collections.abc import Collection
from functools import cache
from typing import Any

from whisper_live.recognition.languages import LANGUAGE_NAMES, SURE_LANGUAGE_PROBABILITY

EUROPEAN_LANGUAGES = frozenset("bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk".split())  # noqa: SIM905
"""Those of Parakeet TDT 0.6B v3."""
SCRIPTS = dict.fromkeys(EUROPEAN_LANGUAGES, "LATIN") | dict.fromkeys(("bg", "ru", "uk"), "CYRILLIC") | {"el": "GREEK"}
"""The script of each of those, by its name in Unicode."""

_ENGLISH_ODDS = 4.0
"""A word or two hardly show their language. English is the likeliest then, so its odds are multiplied by this."""
_MAX_CHARACTERS = 200
"""The end of a text that is examined."""


@cache
def identifier() -> Any:
    """py3langid's classifier. Loading it takes a second."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def written_with(characters: Collection[str]) -> frozenset[str]:
    """The languages of a model whose tokens have these characters. A checkpoint does not list them."""
    letters = {character for character in characters if character.isalpha()}
    if all(letter.isascii() for letter in letters):
        return frozenset(["en"])
    if letters >= set("ħжω"):  # Maltese, Cyrillic and Greek: this is v3's tokenizer.
        return EUROPEAN_LANGUAGES
    return frozenset(LANGUAGE_NAMES)


def scripts_of(text: str) -> set[str]:
    return {unicodedata.name(character, "?").split()[0] for character in text if character.isalpha()}


def language_of(text: str, candidates: Collection[str], expected: str = "") -> tuple[str, float]:
    """The likeliest of the candidates, and its probability. Another than `expected` is taken only if it is sure."""
    if len(candidates) == 1:
        return next(iter(candidates)), 1.0
    known = dict(identifier().rank(text[-_MAX_CHARACTERS:]))
    odds = {
        code: (known.get(code, 0.0) + 1e-12) * (_ENGLISH_ODDS if code == "en" else 1) for code in sorted(candidates)
    }
    best, total = max(odds, key=odds.__getitem__), sum(odds.values())
    if expected in odds and odds[best] < SURE_LANGUAGE_PROBABILITY * total:
        best = expected
    return best, odds[best] / total
