"""Splits timed text into subtitle cues of at most two short lines, broken where a reader would pause.

The page has a copy, `server/page/subtitles.js`, so that it can save without the server. A test holds the two equal.
"""

import unicodedata
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

LINE_COLUMNS = 42
"""The width of a line. A Chinese, Japanese or Korean character takes two columns."""
_LONGEST_SECONDS = 7.0
_SHORTEST_SECONDS = 1.0
_SENTENCE_ENDS = tuple(".?!…\u3002\uff1f\uff01\u061f\u0964")
_CLAUSE_ENDS = tuple(",;:—\u3001\uff0c\uff1b\uff1a\u060c")
_CLOSERS = "\"')]”»」』"


class Piece(NamedTuple):
    """Text with its times in seconds: a word, a part of one, or a whole cue."""

    text: str
    start: float
    end: float


def columns(text: str) -> int:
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
    if columns(before + character) > LINE_COLUMNS:
        return True
    # Closing punctuation never starts a line, and opening punctuation never ends one.
    if unicodedata.category(character) in ("Po", "Pe", "Pf", "Lm") or unicodedata.category(before[-1]) in ("Ps", "Pi"):
        return False
    return _unspaced(character) or _unspaced(before[-1])


def _unspaced(character: str) -> bool:
    scripts = "CJK", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC", "FULLWIDTH", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"
    return unicodedata.name(character, "").startswith(scripts)


def schedule(found: Sequence[Piece]) -> list[Piece]:
    """Adjust the times of a file's cues so that none overlaps the next."""
    timed: list[Piece] = []
    for index, cue in enumerate(found):
        start = max(cue.start, timed[-1].end if timed else 0.0)
        room = found[index + 1].start if index + 1 < len(found) else float("inf")
        # A short cue stays up into the pause after it, so that it can be read.
        timed.append(Piece(cue.text, start, max(min(max(cue.end, start + _SHORTEST_SECONDS), room), start + 0.002)))
    return timed


def split(pieces: Sequence[Piece], indent: int = 0) -> list[Piece]:
    """Group one segment's pieces into cues, whose lines are separated by a newline.

    Dynamic programming finds the cheapest grouping: few cues, of similar length, that end at punctuation or a pause.
    The first line of each cue leaves `indent` columns free.
    """
    edges = [0, *accumulate(columns(piece.text) for piece in pieces)]
    breaks = [0.0, *(_break_cost(before, after) for before, after in pairwise(pieces)), 0.0]

    def width(first: int, after: int) -> int:
        return edges[after] - edges[first] - pieces[first].text.startswith(" ")

    def line_break(first: int, after: int) -> int | None:
        if indent + width(first, after) <= LINE_COLUMNS or after - first == 1:
            return after
        options = (
            (abs(upper - lower) / LINE_COLUMNS + breaks[at] / 2, at)
            for at in range(first + 1, after)
            if (upper := indent + width(first, at)) <= LINE_COLUMNS and (lower := width(at, after)) <= LINE_COLUMNS
        )
        return min(options, default=(0.0, None))[1]

    best = [(0.0, 0, 0)]  # For each number of pieces: the cost, and where the last cue and its second line start.
    for after in range(1, len(pieces) + 1):
        options = []
        for first in reversed(range(after)):
            too_slow = after - first > 1 and pieces[after - 1].end - pieces[first].start > _LONGEST_SECONDS
            if too_slow or (middle := line_break(first, after)) is None:
                break
            emptiness = 1 - width(first, after) / (2 * LINE_COLUMNS)
            options.append((best[first][0] + 0.3 + emptiness**2 + breaks[after], first, middle))
        best.append(min(options))

    found, after = [], len(pieces)
    while after:
        _, first, middle = best[after]
        lines = ("".join(piece.text for piece in line).strip() for line in (pieces[first:middle], pieces[middle:after]))
        found.append(Piece("\n".join(filter(None, lines)), pieces[first].start, pieces[after - 1].end))
        after = first
    return [cue for cue in reversed(found) if cue.text]


def _break_cost(before: Piece, after: Piece) -> float:
    text = before.text.rstrip(_CLOSERS)
    if unicodedata.category(after.text[0]) in ("Po", "Pe", "Mn", "Mc"):
        return 3.0
    if text.endswith(_SENTENCE_ENDS) or after.start - before.end > 0.5:
        return 0.0
    if text.endswith(_CLAUSE_ENDS):
        return 0.3
    return 1.0 if after.text.startswith(" ") else 1.3
