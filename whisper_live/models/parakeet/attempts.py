"""From a request to a hypothesis: Parakeet's pass, the retries for speech that got no words, and the filters.

Parakeet cannot be made to read a prefix. It decodes the whole window, and the known words are cut off afterwards.
"""

import math
from collections.abc import Callable, Collection, Generator, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from whisper_live.audio import Samples, to_samples, to_seconds
from whisper_live.audio.level import levelled
from whisper_live.models.parakeet.gaps import Rereading, filling, from_draft, gaps_in
from whisper_live.models.parakeet.job import FRAME_SAMPLES, Job, Output
from whisper_live.models.parakeet.languages import EUROPEAN_LANGUAGES, SCRIPTS, language_of, scripts_of
from whisper_live.models.parakeet.vocabulary import Vocabulary
from whisper_live.models.parakeet.words import Piece, after, by_word, mean_logprob, pieces_of, text_of, timed_words
from whisper_live.recognition.languages import SURE_LANGUAGE_S
from whisper_live.recognition.requests import Evidence, Hypothesis, Kind, Request
from whisper_live.recognition.rules import Rule, Rules
from whisper_live.recognition.sentences import ends_sentence

Attempts: TypeAlias = Generator[Job, Output, Hypothesis]

_SILENCE_SAMPLES = 4 * FRAME_SAMPLES
"""This follows every window, and goes before one that starts within a sentence. Fewer windows then come back empty."""
_SHORTEST_WINDOW_SAMPLES = to_samples(3.2)
"""Silence makes a shorter window this long. Otherwise the model often changes language, or invents a sentence's end."""

RETRIES = {
    Rule.GAP_IN_SILENCE: Rereading(context_s=2.0, silence_s=(0.4, 0.4)),
    Rule.GAP_ALONE: Rereading(context_s=0.2, silence_s=(0.2, 1.8)),
    Rule.GAP_IN_NOISE: Rereading(context_s=2.0, silence_s=(0.5, 0.5), noise=0.25),
    Rule.GAP_UNTIL_PAUSE: Rereading(context_s=6.0, silence_s=(0.4, 0.4), until_pause=True),
}
"""For the check `gap`, in order. Each is tried on the gaps that those before it have left.

The first reads best. The second finds the most, because it leaves out the voice that made the model pass over the gap.
"""
_MAX_GAPS = 4
"""One retry decodes at most this many gaps of a window again, the longest first."""
_UNREAD_SAMPLES = to_samples(2)
"""A text is unreliable if this much speech in one place still has no words after all retries."""

_MAX_RESPELT_WORDS = 8
"""A longer text in an unexpected script was really spoken in that other language."""
_LEAST_RESPELT_LOGPROB = -2.5
"""A text takes the expected script only if it is then this likely, unless it is a short answer in a named language."""

_LEAST_LOGPROB = {Evidence.NONE: -0.15, Evidence.WEAK: -0.5, Evidence.CLEAR: -np.inf}
"""By the detector's evidence of speech: the least mean log-probability of a text that was really spoken."""
_LEAST_FILLING_LOGPROB = -0.7
"""The same for the words that a retry found."""
_GUESS_SAMPLES = to_samples(0.4)
"""A word that starts this near to the end of the audio may not have been spoken."""
_GUESS_PROBABILITY = 0.45
"""Such a word is dropped if one of its tokens is less likely than this."""


def _without_unheard_end(request: Request, pieces: Sequence[Piece]) -> Sequence[Piece]:
    """Drop the words with which the model completes an open sentence. The first stays: it may be a short answer."""
    count = 0
    for word in by_word(pieces):
        spoken = [piece for piece in word if piece.is_spoken]
        late = len(request.samples) - spoken[0].start_sample <= _GUESS_SAMPLES
        if count and late and min(piece.probability for piece in spoken) < _GUESS_PROBABILITY:
            break
        count += len(word)
    return pieces[:count]


def _without_hallucination(request: Request, pieces: Sequence[Piece]) -> Sequence[Piece]:
    """Drop an unlikely text, if the detector doubts that there is speech."""
    return pieces if mean_logprob(pieces) >= _LEAST_LOGPROB[request.evidence] else ()


def _without_open_stop(request: Request, pieces: Sequence[Piece]) -> Sequence[Piece]:
    """Drop the mark with which the model closes any window, if the speech goes on."""
    return pieces[:-1] if pieces and not request.kind.is_final and not pieces[-1].is_spoken else pieces


FILTERS: dict[Rule, Callable[[Request, Sequence[Piece]], Sequence[Piece]]] = {
    Rule.UNHEARD_END: _without_unheard_end,
    Rule.HALLUCINATION: _without_hallucination,
    Rule.OPEN_STOP: _without_open_stop,
}
"""Each returns the text without what it distrusts."""


def _silences(request: Request) -> tuple[int, int]:
    """How many samples of silence go before and after the request's audio."""
    lead = _SILENCE_SAMPLES if request.prefix and request.history and not ends_sentence(request.history) else 0
    # Most partials have a prefix, which shows the language. Lengthening those too would cost more than it is worth.
    shortest = 0 if request.kind is Kind.PARTIAL and request.prefix else _SHORTEST_WINDOW_SAMPLES
    missing = max(0, shortest - lead - len(request.samples) - _SILENCE_SAMPLES)
    return lead + missing // 3, _SILENCE_SAMPLES + missing - missing // 3


def _decoded(
    request: Request, window: Samples, offset_samples: int, vocabulary: Vocabulary, rules: Rules
) -> Generator[Job, Output, list[Piece]]:
    """The pieces of a window. A short text that is all in an unexpected script is decoded again in the expected one."""
    words = by_word(pieces_of((yield Job(window, request.hotwords)), vocabulary, offset_samples))
    pieces = [piece for word in words for piece in word]
    expected = set(request.languages or [request.expected_language])
    has_scripts = vocabulary.languages == EUROPEAN_LANGUAGES and expected <= EUROPEAN_LANGUAGES
    if not has_scripts or len(words) > _MAX_RESPELT_WORDS:
        return pieces
    scripts, written = {SCRIPTS[code] for code in expected}, scripts_of(text_of(pieces))
    if not written or written & scripts or not rules.fire(Rule.WRONG_SCRIPT):
        return pieces
    output = yield Job(window, request.hotwords, tuple(sorted(scripts)))
    again = [piece for word in by_word(pieces_of(output, vocabulary, offset_samples)) for piece in word]
    spoken_s = to_seconds(words[-1][0].end_sample - pieces[0].start_sample)
    is_short_answer = request.languages and spoken_s < SURE_LANGUAGE_S
    if not again or not (is_short_answer or mean_logprob(again) >= _LEAST_RESPELT_LOGPROB):
        return pieces
    # The model doubts the spelling, not that there was speech, and the filters must not take it for that.
    least = math.exp(mean_logprob(pieces))
    return [piece._replace(probability=max(piece.probability, least)) for piece in again]


def attempts(request: Request, vocabulary: Vocabulary, languages: Collection[str], rules: Rules) -> Attempts:
    """Decode the request. A packed window is retried too, because a retry here decodes only the gap."""
    samples = levelled(request.samples)
    decode = partial(_decoded, request, vocabulary=vocabulary, rules=rules)
    lead, tail = _silences(request)
    whole = yield from decode(np.pad(samples, (lead, tail)), -lead)
    pieces = after(whole, request.prefix, request.prefix_samples)
    checked = request.kind is not Kind.PARTIAL and not request.second_opinion
    reliable = True
    if checked and gaps_in(request, pieces) and rules.fire(Rule.GAP):
        for rule, rereading in RETRIES.items():
            longest = sorted(gaps_in(request, pieces), key=lambda gap: -gap.voiced_samples)[:_MAX_GAPS]
            # The last gap is filled first, so that the others keep their places.
            for gap in sorted(longest, key=lambda gap: -gap.index):
                if rules.fire(rule):
                    found = filling(request, pieces, gap, (yield from decode(*rereading.window(samples, gap))))
                    if mean_logprob(found) >= _LEAST_FILLING_LOGPROB or not rules.fire(Rule.GAP_GUESS):
                        pieces[gap.index : gap.index] = found
        for gap in gaps_in(request, pieces)[-1:]:
            if (shown := from_draft(request, pieces, gap, vocabulary)) and rules.fire(Rule.GAP_DRAFT):
                pieces += shown
        unread = any(gap.voiced_samples >= _UNREAD_SAMPLES for gap in gaps_in(request, pieces))
        reliable = not (unread and rules.fire(Rule.GAP_LEFT))

    for rule, without in FILTERS.items():
        if len(kept := without(request, pieces)) < len(pieces) and rules.fire(rule):
            pieces = list(kept)
    return _hypothesis(request, pieces, languages, reliable)


def _hypothesis(request: Request, pieces: list[Piece], languages: Collection[str], reliable: bool) -> Hypothesis:
    if pieces and ends_sentence(request.prefix):  # This window may have read on, where an earlier one put a stop.
        pieces[0] = pieces[0]._replace(text=pieces[0].text[:2].upper() + pieces[0].text[2:])
    text = text_of(pieces)
    # The earlier text would hide a change of language, so it counts only while none is known.
    known = "" if request.expected_language else request.history + request.prefix
    language, probability = language_of(known + text, request.languages or languages, request.expected_language)
    bounds = range(request.prefix_samples, len(request.samples))
    return Hypothesis(
        text=text,
        tokens=tuple(piece.token for piece in pieces),
        words=timed_words(pieces, request.voiced, bounds) if request.word_times else (),
        language=language,
        language_probability=probability,
        mean_logprob=mean_logprob(pieces),
        no_speech_probability=float(not text),
        full_stop_probability=pieces[-1].probability if ends_sentence(text) else 0.0,
        reliable=reliable,
    )
