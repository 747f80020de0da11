"""Scores how soon, and how steadily, a live stream's text appeared. `whisper-live bench` and all benchmarks use it.

A word's lag runs from the moment its last sample was due to be sent. Only words that are right in the end have a lag.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein, Prefix

from whisper_live.recognition.text import UNSPACED

TURN_PAUSE_S = 0.8
_WORD = re.compile(rf"(?=\w|[\u0e00-\u17ff])[{UNSPACED}]|(?:[^\W_{UNSPACED}]|')+")
"""In scripts that have no spaces, each character counts as a word."""


class View(NamedTuple):
    """The text that a client held, `at_s` seconds after its audio began."""

    at_s: float
    final: str
    partial: str
    committed: str
    """The start of `partial` that the server promised never to change."""


@dataclass(frozen=True, slots=True)
class Score:
    shown_s: list[float]
    """For each word, the lag until it first stood correctly in any segment."""
    commit_s: list[float]
    """The lag until it stood in committed or final text."""
    final_s: list[float]
    turn_s: list[float]
    """The final lag of each word that is followed by a pause of `TURN_PAUSE_S`, or by nothing."""
    taken_back: int
    """How often committed or final text changed."""
    erased: int
    """Flicker: the shown words that had to be wiped and written again."""
    words: int
    never_final: int
    """The correct words that are still in a partial at the end."""


def score(views: Sequence[View], reference: Iterable[Sequence[Any]]) -> Score:
    """Score one stream. `reference` has each spoken word as (text, start in seconds, end in seconds)."""
    # Each distinct word becomes one character, and a set of words the bits of an integer, so that alignment is fast.
    symbols: dict[str, str] = defaultdict(lambda: chr(len(symbols)))
    encoded: dict[str, tuple[str, str]] = {}

    def encode(text: str) -> tuple[str, str]:
        """Return the text's symbols, and its letters without spaces or punctuation."""
        if text not in encoded:
            words = _WORD.findall(text.lower())
            encoded[text] = "".join([symbols[word] for word in words]), "".join(words)
        return encoded[text]

    timed = [(symbol, start_s, end_s) for text, start_s, end_s in reference for symbol in encode(encode(text)[1])[0]]
    spoken, starts_s = "".join(word[0] for word in timed), [word[1] for word in timed]
    last = views[-1] if views else View(0, "", "", "")
    correct = _matches(spoken, encode(last.final)[0] + encode(last.partial)[0])
    lags_s: list[dict[int, float]] = [{}, {}, {}]
    waiting = [correct] * 3
    shown, promised, taken_back, erased = "", "", 0, 0
    for view in views:
        final, partial, committed = map(encode, view[1:])
        begun = spoken[: bisect_right(starts_s, view.at_s)]
        for kind, text in enumerate((final[0] + partial[0], final[0] + committed[0], final[0])):
            found = _matches(begun, text)
            # A word counts only once its predecessor does, or a stray "the" would pass for one that is still to come.
            new = found & waiting[kind] & (found << 1 | ~(correct << 1))
            waiting[kind] ^= new
            while new:
                new ^= 1 << (at := new.bit_length() - 1)
                lags_s[kind][at] = max(0.0, view.at_s - timed[at][2])
        before, shown = shown, final[0] + partial[0]
        erased += len(before) - Prefix.similarity(before, shown)
        before, promised = promised, final[1] + committed[1]
        taken_back += not promised.startswith(before)

    shown_s, commit_s, final_s = ([lags[at] for at in sorted(lags)] for lags in lags_s)
    next_starts_s = [*starts_s[1:], np.inf]
    turn_s = [lag_s for at, lag_s in sorted(lags_s[2].items()) if next_starts_s[at] - timed[at][2] >= TURN_PAUSE_S]
    never_final = (correct & ~_matches(spoken, encode(last.final)[0])).bit_count()
    return Score(shown_s, commit_s, final_s, turn_s, taken_back, erased, len(shown), never_final)


def _matches(reference: str, text: str) -> int:
    """Return a bit for each position of `reference` that `text` has right."""
    blocks = Levenshtein.editops(reference, text).as_matching_blocks()
    return sum([(1 << block.size) - 1 << block.a for block in blocks])


def summary(scores: Sequence[Score]) -> dict[str, float]:
    """Combine streams: `shown_p50_s`, `shown_p95_s` and so on for each kind of lag that occurred, and the counts.

    `erased` is given for each word of the result, and `never_final` in percent.
    """
    figures: dict[str, float] = {}
    for kind in "shown", "commit", "final", "turn":
        if lags_s := [lag_s for one in scores for lag_s in getattr(one, f"{kind}_s")]:
            figures |= {f"{kind}_p{rank}_s": round(float(np.percentile(lags_s, rank)), 2) for rank in (50, 95)}
    never_final = sum(one.never_final for one in scores)
    return figures | {
        "taken_back": sum(one.taken_back for one in scores),
        "erased": round(sum(one.erased for one in scores) / max(1, sum(one.words for one in scores)), 2),
        "never_final": round(100 * never_final / max(1, never_final + sum(len(one.final_s) for one in scores)), 1),
    }
