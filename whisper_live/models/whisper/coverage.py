"""Finds speech that a pass left without words, and plans the requests that decode it again.

Whisper passes over sentences, stops early, takes a prompt for words that it has written, and runs out of tokens. All of
these look alike: alignment must give every sound to some token, so one token gets far more speech than it can hold.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median_low
from typing import TypeAlias

import numpy as np

from whisper_live.audio import to_samples
from whisper_live.models.whisper.checks import TOKEN_SAMPLES, Attempt
from whisper_live.models.whisper.filters import without_loops
from whisper_live.models.whisper.job import Output
from whisper_live.models.whisper.vocabulary import Vocabulary
from whisper_live.recognition.requests import Hypothesis, Request, Word
from whisper_live.recognition.rules import Rule
from whisper_live.recognition.text import is_punctuation, plain

Parts: TypeAlias = dict[int, Request]
"""Requests for parts of another request's audio, by the position at which each begins."""
Rereading: TypeAlias = tuple[Sequence[Word], Parts]
"""The words to keep, and the requests for the audio after them."""

_TOKEN_LETTERS = 7
"""A token with more letters, such as " consideration", may stand for more in proportion."""
_NUMBER_REACH_TOKENS = 2
"""A token this close to a number may stand for that much for each digit: "$135" is spoken as six words."""
_SLOW_SPEECH_FACTOR = 3
"""In slow speech, a token may also stand for this multiple of what the median token does."""
_PAUSE_SAMPLES = to_samples(0.25)
"""A silence this long lies between words, so the audio can be cut there."""
_BRIDGE_SAMPLES = to_samples(2)
"""Where there is no such pause, this much of the known speech goes before the rest, with its text as the prefix."""


def gap_in(attempt: Attempt) -> int | None:
    """Where the first speech begins that has no words. Without word times, we know only whether the tokens ran out."""
    request, output = attempt.request, without_loops(attempt)
    if (output.tokens and not output.token_starts) or request.translate:
        return request.prefix_samples if attempt.ran_out else None
    gap = first_gap(request, output, attempt.vocabulary)
    return len(request.samples) if gap is None and attempt.ran_out and attempt.reliable else gap


def rereading(rule: Rule, request: Request, failed: Attempt, words: Sequence[Word]) -> Rereading | None:
    """How this retry would fill the gap of an attempt that gave these words. None if it does not suit the attempt."""
    start, end = request.prefix_samples, len(request.samples)
    match rule:
        case Rule.GAP_RESUME if (gap := gap_in(failed)) is not None:
            return resumed(request, words, gap + end - len(failed.request.samples))
        case Rule.GAP_NO_PROMPT if failed.job.prefix or len(failed.job.head) > 1:
            # The model takes opening words that resemble the prompt or the earlier text for already written.
            return (), {start: replace(without_context(request), prompted=False)}
        case Rule.GAP_HALVES if cut := dividing_pause(request):
            return (), {start: part_of(request, start, cut), cut: part_of(request, cut, end)}
        case Rule.GAP_FULL_WINDOW if not failed.in_full_window:
            return (), {start: without_context(request)}
    return None


def first_gap(request: Request, output: Output, vocabulary: Vocabulary) -> int | None:
    """The position at which the first speech begins that the aligned tokens do not account for."""
    if not request.voiced:  # As in a song. The only sign is then that the model stops right after the prefix.
        long = len(request.samples) - request.prefix_samples > TOKEN_SAMPLES
        return request.prefix_samples if long and request.prefix and not output.tokens else None
    edges = request.prefix_samples, *output.token_starts[1:], len(request.samples)
    bounds = np.array([(span.start, span.stop) for span in request.voiced])
    voiced_before = (np.clip(np.array(edges)[:, None], *bounds.T) - bounds[:, 0]).sum(axis=1)
    shares = np.diff(voiced_before).tolist()  # One for each token, and one for what follows the last.
    limit = max(TOKEN_SAMPLES, _SLOW_SPEECH_FACTOR * median_low(shares if output.tokens else [0]))
    for at, share in enumerate(shares):
        if share > limit and share > limit * _spoken_length(output.tokens, at, vocabulary):
            return _clipped(request.voiced, edges[at], edges[at + 1])[0].start
    return None


def resumed(request: Request, words: Sequence[Word], gap_sample: int) -> Rereading | None:
    """The words to keep, and a request for the rest. None if there is no word to keep.

    The words just before a gap may be misplaced, so the rest begins at the last pause before them. Where there is
    none, only a text that stops too soon is continued.
    """
    if not words:
        return None
    end = words[-1].end_sample
    gap_sample = min(gap_sample, end + _PAUSE_SAMPLES)
    for pause in [pause for pause in _pauses(request) if pause.start <= gap_sample][-1:]:
        latest_end = pause.stop + _PAUSE_SAMPLES // 2
        if kept := [word for word in words if word.start_sample < pause.start and word.end_sample <= latest_end]:
            return kept, {_middle(pause): part_of(request, _middle(pause), len(request.samples))}
    if not request.prefix_samples < end <= gap_sample:
        return None
    bridge = [word for word in words[:-1] if word.start_sample >= end - _BRIDGE_SAMPLES] + [words[-1]]
    start = max(bridge[0].start_sample, request.prefix_samples)
    rest = part_of(request, start, len(request.samples))
    prefix, voiced = "".join(word.text for word in bridge), _clipped(rest.voiced, end - start, len(rest.samples))
    return words, {start: replace(rest, prefix=prefix, prefix_samples=end - start, voiced=voiced)}


def without_overlap(before: str, hypothesis: Hypothesis) -> Hypothesis:
    """Drop the opening words with which the hypothesis repeats the end of the open sentence `before`.

    Those words were timed too early there, so their sound lay after the cut. A hypothesis that has nothing else stays.
    """
    words, ending = hypothesis.words, plain(before)
    if not before or is_punctuation(before[-1]):
        return hypothesis
    for count in reversed(range(1, len(words))):
        if ending.endswith(plain("".join(word.text for word in words[:count]))):
            return replace(hypothesis, text="".join(word.text for word in words[count:]), words=words[count:])
    return hypothesis


def dividing_pause(request: Request) -> int | None:
    """The position of the pause that is nearest to the middle of the audio."""
    return min(map(_middle, _pauses(request)), key=lambda at: abs(at - len(request.samples) // 2), default=None)


def without_context(request: Request) -> Request:
    """A request for the audio after the prefix alone."""
    return part_of(request, request.prefix_samples, len(request.samples))


def part_of(request: Request, start_sample: int, end_sample: int) -> Request:
    """A request for a part of the audio, without the text that came before it."""
    voiced = _clipped(request.voiced, start_sample, end_sample)
    return replace(
        request,
        samples=request.samples[start_sample:end_sample],
        voiced=tuple(range(span.start - start_sample, span.stop - start_sample) for span in voiced),
        history="",
        prefix="",
        prefix_samples=0,
        draft="",
        stream=0,
    )


def _spoken_length(tokens: Sequence[int], at: int, vocabulary: Vocabulary) -> float:
    """How many times the usual limit the token at this position may take to say."""
    near = vocabulary.decode(tokens[max(0, at - _NUMBER_REACH_TOKENS) : at + _NUMBER_REACH_TOKENS + 1])
    return max(sum(map(str.isdigit, near)), len(vocabulary.decode(tokens[at : at + 1]).strip()) / _TOKEN_LETTERS)


def _clipped(spans: Sequence[range], start: int, end: int) -> tuple[range, ...]:
    return tuple(filter(None, (range(max(span.start, start), min(span.stop, end)) for span in spans)))


def _pauses(request: Request) -> list[range]:
    silences = (range(before.stop, after.start) for before, after in pairwise(request.voiced))
    return [silence for silence in silences if len(silence) >= _PAUSE_SAMPLES]


def _middle(span: range) -> int:
    return (span.start + span.stop) // 2
