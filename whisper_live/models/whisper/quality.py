"""Telling a transcript from the ways in which Whisper fails."""

import re
from collections.abc import Sequence

from whisper_live.models.whisper.job import Output
from whisper_live.recognition.languages import MANY_TOKEN_LANGUAGES
from whisper_live.recognition.requests import Evidence
from whisper_live.recognition.text import has_digit_string

_LOOP_ROUNDS = 3
_LOOP_TOKENS = 20
"""People repeat themselves too ("no, no, no"). A loop is longer than that, or never ends."""

_ECHO_TOKENS = 5
_STUTTER_TOKENS = 3
_MANY_TOKEN_FACTOR = 4
"""In MANY_TOKEN_LANGUAGES, a repeat must have this many times as many tokens. A few are only a common suffix."""
_DOUBLED_ANSWER = re.compile(r"(?:^|[.!?,]) ?\b(\w+(?: \w+){0,2})(?:[,.!?]* \1)+\W*$", re.IGNORECASE)

CONFIDENT_LOGPROB = -0.65
UNLIKELY_LOGPROB = -1.0
_ABSURD_LOGPROB = -1.5
_SHORT_SOUND_S = 3.5
_NO_SPEECH_PROBABILITY = 0.6
_STOCK_PHRASE_TOKENS = 5


def find_loop(tokens: Sequence[int], ran_on: bool) -> range | None:
    """The positions of a loop's rounds after its first. `ran_on` says that the model had to be stopped."""
    count = len(tokens)
    if not ran_on and (count < _LOOP_TOKENS or find_stutter(tokens, 0) is None):
        return None  # The search below is slow, and most texts repeat nothing.
    for period in range(1, count // 2 + 1):
        run = 0
        for at in range(period, count + 1):
            if at < count and tokens[at] == tokens[at - period]:
                run += 1
                continue
            if ran_on and at == count and run >= period:
                return range(at - run, at)
            if run + period >= max(_LOOP_TOKENS, _LOOP_ROUNDS * period):
                return range(at - run, at - run % period)
            run = 0
    return None


def find_echo(tokens: Sequence[int], language: str) -> int | None:
    """Where the text begins to repeat an earlier part of itself, if it does so until its end.

    A model that misses the end of a short window reads the last sentences a second time.
    """
    last = len(tokens) - 2  # The closing punctuation may differ.
    least = _scaled(_ECHO_TOKENS, language)
    for earlier in reversed(range(last)):
        length = 0
        while length <= min(earlier, last - earlier - 1) and tokens[earlier - length] == tokens[last - length]:
            length += 1
        if length >= least or (length >= 2 and length == earlier + 1 and last - earlier == length + 1):
            return last - length + 1
    return None


def find_stutter(tokens: Sequence[int], first: int, language: str = "en") -> int | None:
    """Where, from position `first` on, the text first repeats a few tokens that it had before."""
    seen, length = set(), _scaled(_STUTTER_TOKENS, language)
    for at in range(len(tokens) - length + 1):
        run = tuple(tokens[at : at + length])
        if run in seen and at >= first:
            return at
        seen.add(run)
    return None


def _scaled(token_count: int, language: str) -> int:
    return token_count * _MANY_TOKEN_FACTOR if language in MANY_TOKEN_LANGUAGES else token_count


def may_be_miscounted(text: str) -> bool:
    """Whether the text has what a short window gets too often or too seldom: many digits, or a repeated word."""
    return has_digit_string(text) or _DOUBLED_ANSWER.search(text) is not None


def trim_loops(output: Output, ran_on: bool) -> Output:
    """`output` with each loop reduced to its first round."""
    while loop := find_loop(output.tokens, ran_on):
        ran_on = ran_on and loop.stop < len(output.tokens)
        output = output.without(loop)
    return output


def is_invented(output: Output, evidence: Evidence, seconds: float) -> bool:
    """Whether to take the text of `seconds` of audio for one that the model made up from noise."""
    no_speech = output.no_speech_probability > _NO_SPEECH_PROBABILITY
    unlikely = output.mean_logprob < UNLIKELY_LOGPROB
    if evidence is Evidence.NONE:
        # What the model makes of noise is nearly always a short phrase, such as "Thank you."
        return no_speech or unlikely or len(set(output.tokens)) <= _STOCK_PHRASE_TOKENS
    # Turbo's no-speech probability is near zero whatever it hears, so a short sound is judged by its text alone.
    least_logprob = CONFIDENT_LOGPROB if evidence is Evidence.WEAK else _ABSURD_LOGPROB
    return (no_speech and unlikely) or (seconds <= _SHORT_SOUND_S and output.mean_logprob < least_logprob)
