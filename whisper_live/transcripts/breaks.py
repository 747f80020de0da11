"""Where a line of subtitles may break, and how much each such break disturbs a reader.

The page has a copy, `server/page/breaks.js`, so that it can save without the server. A test holds the two equal.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from whisper_live.recognition import sentences
from whisper_live.recognition.text import is_unspaced
from whisper_live.transcripts import break_words

# The costs of a break, from the best place to the worst. One more cue costs about as much as a PLAIN break.
NEW_TURN = -0.1
"""Before the dash that marks another speaker's words."""
SENTENCE_END = 0.0
PAUSE = 0.2
CLAUSE_END = 0.3
BEFORE_CONJUNCTION = 0.6
BEFORE_PREPOSITION = 0.9
PLAIN = 1.5
"""Between two words of which nothing is known."""
MAYBE_IN_WORD = 3.5
"""Between two letters of a script without spaces."""
IN_PHRASE = 4.0
"""After the first word of a clause, a subject pronoun or an auxiliary, or before a Japanese or Chinese particle."""
BOUND = 15.0
"""After an article, a preposition or a title, or inside a name or a number. Any other cut that fits is cheaper."""
IN_WORD = 40.0
"""Inside a word, or between a word and its punctuation."""

_WIDEST_PIECE_COLUMNS = 42
"""A wider word is split, so that it fits a line."""
_PAUSE_SECONDS = 0.5
"""A longer silence between two words is a PAUSE."""
_FEWEST_KNOWN_WORDS = 0.2
"""Text is taken for a language only if at least this share of its words is in that language's Grammar."""
_SENTENCE_ENDS = (*sentences.STOPS, "…")
_CLAUSE_ENDS = tuple(",;:—\u2013\u3001\uff0c\uff1b\uff1a\u060c\u061b")
DASHES = "-\u2013—"
_KATAKANA = "\u30a1-\u30ff\uff66-\uff9f"
_ALPHANUMERIC = "0-9A-Za-z\u00c0-\u024f\uff10-\uff19\uff21-\uff3a\uff41-\uff5a"
_HAN_DIGITS = "\u3007零一二两兩三四五六七八九十百千万萬億亿"
_UNSPACED_RULES = (
    (f"[{_KATAKANA}]{{2}}|[{_ALPHANUMERIC}.'-][{_ALPHANUMERIC}]|[\u30fb\u00b7].", IN_WORD),
    # Small kana and some Thai and Lao vowels cannot start a line, and other vowels cannot end one.
    (".[ぁぃぅぇぉっゃゅょー々\u0e30\u0e32\u0e33\u0e46\u0eb0\u0eb2]|[\u0e31\u0e40-\u0e44\u0ec0-\u0ec4].", IN_WORD),
    (f"[0-9\uff10-\uff19第].|[{_HAN_DIGITS}][{_HAN_DIGITS}年月日個个人円元]|.[氏様]", BOUND),
    ("[はがをにでとへもの的了][^ぁ-ゖ]|を.", BEFORE_PREPOSITION),
    (".[ぁ-ゖ的了们們]", IN_PHRASE),
    ("[ぁ-ゖ].", PLAIN),
)
"""Patterns for the two characters around a break that has no space. The first that matches gives the cost."""


class Piece(NamedTuple):
    """Text with its times in seconds: a word, a part of one, or a whole cue."""

    text: str
    start: float
    end: float


def columns(text: str) -> int:
    """Return the width of text. A Chinese, Japanese or Korean character takes two columns."""
    return sum(
        0 if unicodedata.category(character) in ("Mn", "Cf") else 1 + (unicodedata.east_asian_width(character) in "WF")
        for character in text
    )


def spread(whole: Piece) -> list[Piece]:
    """Split text wherever a line may break, and share its time among the parts by their width."""
    texts: list[str] = []
    for character in whole.text:
        if texts and not _may_break(texts[-1], character):
            texts[-1] += character
        else:
            texts.append(character)
    edges = [0, *accumulate(map(columns, texts))]
    times = [whole.start + (whole.end - whole.start) * edge / max(edges[-1], 1) for edge in edges]
    return [Piece(text, start, end) for text, (start, end) in zip(texts, pairwise(times), strict=True)]


def _may_break(before: str, character: str) -> bool:
    if character == " ":
        return True
    if not before.strip() or unicodedata.category(character)[0] == "M":
        return False
    if columns(before + character) > _WIDEST_PIECE_COLUMNS:
        return True
    # Closing punctuation never starts a line, and opening punctuation never ends one.
    if unicodedata.category(character) in ("Po", "Pe", "Pf", "Lm") or unicodedata.category(before[-1]) in ("Ps", "Pi"):
        return False
    return is_unspaced(before[-1] + character)


def guess_language(text: str) -> str | None:
    """Return the language whose short words are the most frequent in the text, or None if they are rare in it."""
    words = [_bare(word) for word in text.split()]
    counts = {
        language: sum(map(_set(" ".join(grammar)).__contains__, words))
        for language, grammar in break_words.GRAMMARS.items()
    }
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] >= _FEWEST_KNOWN_WORDS * len(words) else None


def break_costs(pieces: Sequence[Piece], language: str) -> list[float]:
    """Return the cost of a break between each piece and the next."""
    texts = [piece.text for piece in pieces] + [""]
    costs = []
    for at, (before, after) in enumerate(pairwise(pieces)):
        cost = _text_cost(texts[at - 1].strip(), before.text.strip(), after.text, texts[at + 2].strip(), language)
        costs.append(min(cost, PAUSE) if cost < IN_PHRASE and after.start - before.end > _PAUSE_SECONDS else cost)
    return costs


def _text_cost(earlier: str, before: str, spaced_after: str, later: str, language: str) -> float:
    """Return the cost of a break between `before` and `spaced_after`. `earlier` and `later` lie around those."""
    after, has_space = spaced_after.strip(), spaced_after.startswith(" ")
    if not before or not after:
        return PLAIN
    # French puts a space before some punctuation, and inside its quotation marks.
    ending = before.rstrip(sentences.CLOSERS) or earlier
    if _is_all(after, ("Po", "Pe", "Pf")) or _is_all(before, ("Ps", "Pi")):
        return IN_WORD
    if not has_space and unicodedata.category(after[0]) in ("Po", "Pe", "Mn", "Mc"):
        return IN_WORD
    if len(before) == 1 and before in DASHES and (not earlier or earlier.endswith(_SENTENCE_ENDS)):
        return IN_WORD
    if not has_space and re.search(r"\d[.,:]$", earlier + before) and after[0].isdecimal():
        return IN_WORD
    if has_space and _is_bound(before, after, later, language):
        return BOUND
    if ending.endswith(_SENTENCE_ENDS):
        return NEW_TURN if after[0] in DASHES else CLAUSE_END if after[0].islower() else SENTENCE_END
    if ending.endswith(_CLAUSE_ENDS):
        return CLAUSE_END
    if not has_space:
        pair = before[-1] + after[0]
        return next((cost for pattern, cost in _UNSPACED_RULES if re.fullmatch(pattern, pair)), MAYBE_IN_WORD)
    grammar = _grammar(language)
    if _bare(before) in _set(grammar.conjunctions) or earlier.endswith(_CLAUSE_ENDS):
        return IN_PHRASE
    if _bare(after) in _set(grammar.conjunctions) or is_unspaced(before[-1]):
        return BEFORE_CONJUNCTION
    # "Of" starts no new phrase: it continues the noun before it.
    if _bare(after) in _set(grammar.prepositions) and _bare(after) != "of":
        return BEFORE_PREPOSITION
    return IN_PHRASE if _bare(before) in _set(grammar.before_verbs) else PLAIN


def _is_bound(before: str, after: str, later: str, language: str) -> bool:
    """Whether two words, with a space between them, must stay on one line."""
    before, word, grammar = before.lstrip(sentences.OPENERS), _bare(before), _grammar(language)
    if before.endswith("."):
        return sentences.is_abbreviation(before, after, language)
    if not before or unicodedata.category(before[-1])[0] == "P":
        return False
    is_title = word in _set(sentences.TITLES) and not after[0].islower()
    if is_title or word in _set(grammar.determiners) or word in _set(grammar.prepositions):
        return True
    if before[-1].isdecimal() or word in _set(grammar.numbers):
        starts_phrase = _bare(after) in _set(grammar.prepositions) or _bare(after) in _set(grammar.conjunctions)
        return not starts_phrase or later[:1].isdecimal() or _bare(later) in _set(grammar.numbers)
    if before[0].isupper():
        # An article between two capitals is no sign of a name, since every German noun has a capital.
        is_particle = after in _set(break_words.NAME_PARTICLES) - _set(grammar.determiners) and later[:1].isupper()
        return is_particle or after[0].isdecimal() or (after[0].isupper() and _bare(after).partition("'")[0] != "i")
    return before in _set(break_words.NAME_PARTICLES) and after[0].isupper()


def tables() -> dict[str, object]:
    """Return the words and the patterns that the page's copy of this module needs."""
    return {
        "grammars": {language: grammar._asdict() for language, grammar in break_words.GRAMMARS.items()},
        "titles": sentences.TITLES,
        "abbreviations": sentences.ABBREVIATIONS,
        "numberLabels": sentences.NUMBER_LABELS,
        "nameParticles": break_words.NAME_PARTICLES,
        "ordinalDotLanguages": sentences.ORDINAL_DOT_LANGUAGES,
        "unspacedRules": _UNSPACED_RULES,
    }


def _grammar(language: str) -> break_words.Grammar:
    return break_words.GRAMMARS.get(language, break_words.Grammar("", "", ""))


@cache
def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def _bare(word: str) -> str:
    """Return the word as the tables spell it."""
    return word.lstrip(sentences.OPENERS).rstrip(sentences.CLOSERS + ".,;:?!").lower().replace("\u2019", "'")


def _is_all(text: str, categories: tuple[str, ...]) -> bool:
    return all(unicodedata.category(character) in categories for character in text)
