"""Finds the stretches of a text that sound like a hotword.

After a search, the model scores each such term in that place, and the term wins if it is at most its bonus less likely
than what the search chose. The backends do the scoring.
"""

import math
import re
import unicodedata
from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Indel

from whisper_live.recognition.hotwords import weighted_terms
from whisper_live.recognition.text import is_letter, is_unspaced, plain

# These were tuned on whisper-base, with the hotword scripts in benchmarks/. Bonuses are log-probabilities.
_BONUS_PER_LETTER = 1.6
_BONUS_PER_TOKEN = 3.0
_MAX_BONUS = 22.0
_PROMPTED_SHARE = 0.5
"""A term that is in the prompt is favoured already, and gets only this share of its bonus."""
_MAX_BONUS_PER_TOKEN = 3.5
"""At the least similarity. A long word of few tokens, such as "localization", is one that the model knows by itself."""
_MAX_BONUS_PER_SIMILARITY = 10.0
"""That limit rises by this much for each unit of similarity."""
_CERTAIN_SHARE = 0.25
"""The share of its bonus that a term gets against words that the model is certain of, and that sound different."""
_SHARE_PER_LOGPROB = 0.28
"""That share rises by this much for each unit by which the log-probability of the model's words falls."""
_SAME_SOUND_SIMILARITY = 0.9
"""Above this similarity the share rises too, until a term that sounds the same as the words gets its whole bonus."""
_MIN_SIMILARITY = 0.65
_MIN_SIMILARITY_IF_CERTAIN = 0.85
_SIMILARITY_PER_LOGPROB = 0.1
"""The less the model believes its own words, the less a term must resemble them to be worth scoring."""
_MIN_SIMILARITY_TO_JOIN = 0.75
"""A term that is less similar may not take a sure word with it, such as "about" in "Whitney about"."""
_SURE_LOGPROB = -0.5
"""The model is sure of a word of one token that is more likely than this."""

_EXTRA_WORDS = 3
"""The model often splits a rare term into several common words: "doxazosin" into "docks as arson"."""
_PREFIX_TOKENS = 12
"""How far back in the forced prefix a term of several words may begin."""
_MAX_CANDIDATES = 12
"""In one pass. Each costs a decoder call."""
_MAX_TERMS_PER_TEXT = 16
"""Bounds the time and memory that a list of nearly identical terms takes, such as "Room 1" to "Room 999"."""
_REMEMBERED_TEXTS = 4096
_MAX_NAMED_TERMS = 5
"""A warning names at most this many terms."""

_SAME_SOUNDS = (
    ("ph", "f"),
    ("c(?=[eiy])|[cs]h|z", "s"),
    ("[cq]", "k"),
    ("x", "ks"),
    ("y", "i"),
    ("h", ""),
    (r"([^\d,])\1+", r"\1"),
)
_SIMILAR_SOUNDS = "eiouwbdgvmj", "aaaaaptkfns"


class Vocabulary(Protocol):
    """A model's tokens. A word's first token holds the space before it."""

    def encode(self, text: str, /) -> tuple[int, ...]: ...

    def decode(self, tokens: Sequence[int], /) -> str: ...


class Candidate(NamedTuple):
    """A term that may be the right spelling of the text's tokens from `start` to `stop`."""

    start: int
    stop: int
    tokens: tuple[int, ...]
    bonus: float


class TermList:
    """The terms of one hotword list, indexed by their sound. Get one from `term_list`."""

    def __init__(self, text: str) -> None:
        self.weights = dict(weighted_terms(text))
        """The factor by which each term's odds are multiplied."""
        self.terms = [term for term, weight in self.weights.items() if weight > 0]
        self.unspaced = [term for term in self.terms if is_unspaced(term)]
        """Without word boundaries, only a prompt can help these."""
        self._spaced = [term for term in self.terms if not is_unspaced(term)]
        self._keys = _sound_keys(self._spaced)
        self._max_words = _EXTRA_WORDS + 1 + max((term.count(" ") for term in self._spaced), default=0)
        self._remembered: dict[str, list[tuple[str, float]]] = {}
        """Results of `_similar_terms`, because successive passes over a stream ask about mostly the same words."""

    @property
    def warning(self) -> str | None:
        """What to tell the client about the terms that are left out."""
        unwanted = [term for term, weight in self.weights.items() if weight <= 0]
        names = ", ".join(unwanted[:_MAX_NAMED_TERMS]) + ", ..." * (len(unwanted) > _MAX_NAMED_TERMS)
        reason = "Hotwords with a weight of 0 or less are left out, since a word cannot be suppressed"
        return f"{reason}: {names}" if unwanted else None

    def count_in(self, text: str) -> int:
        """How often the terms stand in a text, in any case and with any ending."""
        words = f" {plain(text)}"
        return sum(words.count(f" {plain(term)}") for term in self._spaced)

    def candidates(
        self,
        tokens: tuple[int, ...],
        logprobs: Sequence[float],
        vocabulary: Vocabulary,
        prefix: Sequence[int] = (),
        prompt: str = "",
    ) -> list[Candidate]:
        """The terms worth scoring in `tokens`, which follow `prefix`. A term that is spelled right keeps its tokens."""
        context = (*prefix[-_PREFIX_TOKENS:], *tokens)
        forced = len(context) - len(tokens)
        pieces = [vocabulary.decode([token]) for token in context]
        right: list[Candidate] = []
        ranked: list[tuple[float, Candidate]] = []
        spans = {(a, b): vocabulary.decode(context[a:b]).strip() for a, b in self._spans(pieces, forced)}
        for term, first, after, similarity in self._matches(spans):
            words, start, stop = spans[first, after], max(0, first - forced), after - forced
            logprob = sum(logprobs[start:stop])
            # How much more similar the term is than it must be, given how sure the model is of its own words.
            margin = similarity - _MIN_SIMILARITY_IF_CERTAIN - _SIMILARITY_PER_LOGPROB * logprob
            # Words that begin with the term and go on are its plural or another of its forms.
            if margin < 0 or (len(words) > len(term) and words.lower().startswith(term.lower())):
                continue
            replaced = pieces[forced + start : after]
            if similarity < _MIN_SIMILARITY_TO_JOIN and _has_sure_edge(replaced, logprobs[start:stop]):
                continue
            weight_bonus = math.log(self.weights[term])
            if term.islower() and words[0].isupper() and (not first or pieces[first - 1].endswith((".", "?", "!"))):
                term = term[0].upper() + term[1:]
            spelling, fixed = vocabulary.encode(f" {term}"), context[first:forced]
            # A term in small letters says nothing against the capital that the model gave to a name.
            if term in (words, words[0].lower() + words[1:]):
                right.append(Candidate(start, stop, tokens[start:stop], _bonus(term, vocabulary) + weight_bonus))
            elif spelling[: len(fixed)] == fixed and len(spelling) > len(fixed):  # The prefix cannot change.
                # Only the words that would change earn a bonus.
                bonus = _bonus(" ".join(word for word in term.split() if word not in words.split()), vocabulary)
                share = min(_earned_share(logprob, similarity), _PROMPTED_SHARE if f" {term}" in prompt else 1)
                per_token = _MAX_BONUS_PER_TOKEN + _MAX_BONUS_PER_SIMILARITY * (similarity - _MIN_SIMILARITY)
                bonus = min(bonus * share, per_token * (len(spelling) - len(fixed))) + weight_bonus
                # The term can have at most the probability that the model's own words leave over.
                if math.exp(logprob) + math.exp(logprob - bonus) < 1:
                    ranked.append((margin, Candidate(start, stop, spelling[len(fixed) :], bonus)))
        return right + [candidate for _, candidate in sorted(ranked, reverse=True)[:_MAX_CANDIDATES]]

    def _spans(self, pieces: Sequence[str], forced: int) -> Iterator[tuple[int, int]]:
        """The token ranges of a few whole words each, which end after the first `forced` tokens."""
        ends = [
            at
            for at, (piece, following) in enumerate(zip(pieces, [*pieces[1:], " "], strict=False), 1)
            if _is_in_word(piece[-1:]) and not _is_in_word(following[:1])
        ]
        for first, piece in enumerate(pieces):
            if piece.startswith(" "):
                nearest = ends[bisect(ends, first) :][: self._max_words]
                yield from ((first, end) for end in nearest if end > forced)

    def _matches(self, spans: Mapping[tuple[int, int], str]) -> Iterator[tuple[str, int, int, float]]:
        """Each term with the spans that sound like it, and their similarity.

        A span is left out if a part of it is as similar, so that a term never swallows the words around it.
        """
        similar, matches = self._similar_terms(spans.values()), defaultdict(list)
        for (first, after), words in spans.items():
            for term, similarity in similar[words]:
                matches[term].append((first, after, similarity))
        for term, found in matches.items():
            for first, after, similarity in found:
                if sum(first <= a and b <= after and other >= similarity for a, b, other in found) == 1:
                    yield term, first, after, similarity

    def _similar_terms(self, texts: Collection[str]) -> Mapping[str, list[tuple[str, float]]]:
        """For each text, the terms that sound like it, with their similarities. Threads may call this at once."""
        if len(remembered := self._remembered) > _REMEMBERED_TEXTS:
            remembered = self._remembered = {}
        found: dict[str, list[tuple[str, float]]] = {text: [] for text in texts if text not in remembered}
        if new := list(found):
            similarities = process.cdist(_sound_keys(new), self._keys, scorer=Indel.normalized_similarity)
            for text in np.flatnonzero((similarities >= _MIN_SIMILARITY).any(axis=1)):
                row = similarities[text]
                matches = np.flatnonzero(row >= _MIN_SIMILARITY)
                best = matches[np.argsort(-row[matches])[:_MAX_TERMS_PER_TEXT]]
                found[new[text]] = [(self._spaced[term], float(row[term])) for term in best]
            remembered.update(found)
        return remembered


@lru_cache(maxsize=256)
def term_list(hotwords: str) -> TermList:
    """The index of a client's hotwords. It is built once."""
    return TermList(hotwords)


def _bonus(term: str, vocabulary: Vocabulary) -> float:
    """Long and rare terms get the most. A short, common word such as "Den" would otherwise replace every "then"."""
    letters, tokens = sum(map(str.isalnum, term)), len(vocabulary.encode(f" {term}")) if term else 0
    return min(_MAX_BONUS, _BONUS_PER_LETTER * letters + _BONUS_PER_TOKEN * (tokens - 2))


def _earned_share(logprob: float, similarity: float) -> float:
    """How much of its bonus a term gets against words of this log-probability and similarity. It may exceed 1.

    The model can be certain of a wrong spelling, but hardly of a wrong sound. Without this, a long list would have a
    near neighbour for many a right word: "complainant" for "complaining", or "groan" for "grain".
    """
    sameness = max(0, similarity - _SAME_SOUND_SIMILARITY) / (1 - _SAME_SOUND_SIMILARITY)
    return _CERTAIN_SHARE + (1 - _CERTAIN_SHARE) * sameness - _SHARE_PER_LOGPROB * logprob


def _has_sure_edge(pieces: Sequence[str], logprobs: Sequence[float]) -> bool:
    """Whether these tokens begin or end with a whole word that the model is sure of."""
    if len(pieces) < 2:
        return False
    first, last = (pieces[1], logprobs[0]), (pieces[-1], logprobs[-1])
    return any(piece.startswith(" ") and logprob > _SURE_LOGPROB for piece, logprob in (first, last))


def _is_in_word(character: str) -> bool:
    """Whether it is a letter, a digit, an accent or vowel mark, or one of the bytes of a character."""
    return character == "\ufffd" or is_letter(character)


def _sound_keys(texts: Sequence[str]) -> list[str]:
    """For each text, a string that is similar for texts that sound similar.

    Its first half is the letters, with the spellings of one sound unified. Its second half also merges all vowels and
    the consonants that are easily confused. Letters of other alphabets than the Latin one are compared as they are.
    """
    letters = [re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", text).casefold()) for text in texts]
    exact = ",".join(letters)  # One pass over all texts is many times as fast as a pass for each.
    for spelling, sound in _SAME_SOUNDS:
        exact = re.sub(spelling, sound, exact)
    rough = re.sub("a+", "a", exact.translate(str.maketrans(*_SIMILAR_SOUNDS)))
    return [first + second for first, second, _ in zip(exact.split(","), rough.split(","), texts, strict=False)]
