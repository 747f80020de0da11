"""Finds the names and terms of the transcripts that the models miss, which hotwords may then mend."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from whisper_live.evaluation.scoring import Diff, normalised
from whisper_live.recognition.text import UNSPACED
from whisper_live.transcripts.breaks import columns

_KATAKANA_WORD = r"[\u30a1-\u30fa\u30fc]{2,}"
"""Japanese writes foreign names and terms so."""
_HAN_WORD = r"(?<![\u3400-\u9fff])[\u3400-\u9fff]{2,4}(?![\u3400-\u9fff])"
"""A short run of Chinese characters. In a longer one, nothing shows where a word ends."""
_SPACED_WORD = rf"[^\s{UNSPACED}\u3000-\u3040\u2013\u2014/]+"
_CANDIDATE = re.compile(rf"{_KATAKANA_WORD}|{_HAN_WORD}|{_SPACED_WORD}")
_NOT_SPOKEN = re.compile(r"[<\[][^>\]]*[>\]]|\([^)]+\)")
"""Remarks in brackets, which the normaliser drops."""
_LEAST_MISSED_SHARE = 0.5
"""A word that is right more often than this is known to the models, and a hotword would not help."""
_LONG_WORD_LETTERS = 8
"""A word that is no name counts as a term from this length. A Chinese character counts as two letters."""
_SHORT_WORD_LETTERS = 4
"""A word that recurs and is missed every time counts as a term from this length."""


@dataclass(frozen=True, slots=True)
class MissedTerm:
    term: str
    """As the transcripts spell it."""
    missed: int
    """How often a model wrote something else, summed over the models."""
    spoken: int
    """How often it was spoken, summed likewise."""


def missed_terms(recordings: Iterable[tuple[str, list[Diff]]]) -> list[MissedTerm]:
    """Take each transcript with every model's diff, and return the terms, the most often missed first.

    A word that a model left out does not count as missed, since that says nothing about its vocabulary.
    """
    missed, spoken, places = Counter[tuple[str, ...]](), Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
    spellings: dict[tuple[str, ...], Counter[tuple[bool, str]]] = defaultdict(Counter)
    normalise = cache(normalised)
    for transcript, diffs in recordings:
        first, keys = diffs[0], set()
        for is_name, word in _candidates(transcript):
            if key := tuple(normalise(word, first.language, first.unit)):
                spellings[key][is_name, word] += 1
                keys.add(key)
        replaced = list(map(_misheard, diffs))
        for length in {len(key) for key in keys}:
            for start in range(len(first.reference) - length + 1):
                if (key := tuple(first.reference[start : start + length])) in keys:
                    misses = sum(not some.isdisjoint(range(start, start + length)) for some in replaced)
                    missed[key] += misses
                    spoken[key] += len(diffs)
                    places[key] += bool(misses)
    ranked = []
    for key, count in missed.items():
        # A word that is ever written in lower case is no name, and has a capital only where a sentence starts.
        written = [spelling for spelling, _ in spellings[key].most_common()]
        is_name, word = min(written, key=lambda each: (not each[1].islower(), not each[0]))
        letters = columns("".join(filter(str.isalpha, word))) if any(map(str.isalpha, "".join(key))) else 0
        is_always_missed = places[key] > 1 and count == spoken[key]
        least_letters = 2 if is_name else _SHORT_WORD_LETTERS if is_always_missed else _LONG_WORD_LETTERS
        if count >= _LEAST_MISSED_SHARE * spoken[key] and letters >= least_letters:
            ranked.append(((-count, not is_name, -letters, word), MissedTerm(word, count, spoken[key])))
    return [term for _, term in sorted(ranked, key=lambda each: each[0])]


def _misheard(diff: Diff) -> set[int]:
    """Return the positions in the transcript that were replaced, and the single characters that were left out."""
    return {
        at
        for edit in diff.edits.as_opcodes()
        if edit.tag == "replace"
        or (diff.unit == "character" and edit.tag == "delete" and edit.src_end - edit.src_start == 1)
        for at in range(edit.src_start, edit.src_end)
    }


def _candidates(transcript: str) -> Iterator[tuple[bool, str]]:
    """Yield each word as it is written, after whether it is written like a name."""
    text = _NOT_SPOKEN.sub(" ", unicodedata.normalize("NFC", transcript))
    for line in (text.lower() if text.isupper() else text).splitlines():
        starts_sentence = True
        for written in _CANDIDATE.findall(line):
            if word := re.sub(r"['\u2019]s$", "", _without_punctuation(written)):
                has_capital = any(map(str.isupper, word[starts_sentence:])) and not re.match(r"I\b", word)
                yield has_capital or bool(re.fullmatch(_KATAKANA_WORD, word)), word
                starts_sentence = bool(re.search(r"[.!?:]\W*$", written))


def _without_punctuation(word: str) -> str:
    """Strip the marks around a word, but not those of C++ and C#."""
    marks = [each for each in word if unicodedata.category(each)[0] in "PS"]
    return word.lstrip("".join(marks)).rstrip("".join(each for each in marks if each not in "+#"))
