"""One pass for a request, and the checks that name its faults. `attempts.py` says when each check is made."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from whisper_live.audio import to_samples
from whisper_live.models.whisper import windows
from whisper_live.models.whisper.job import Job, Output
from whisper_live.models.whisper.vocabulary import MAX_POSITIONS, Vocabulary
from whisper_live.recognition.languages import MANY_TOKEN_LANGUAGES, SURE_LANGUAGE_PROBABILITY
from whisper_live.recognition.requests import Kind, Request
from whisper_live.recognition.text import ends_in_digit, has_digit_string

MAX_TEXT_TOKENS = MAX_POSITIONS // 2
"""The decoder's room for a prefix and the new text. The rest is for the prompt."""
UNLIKELY_LOGPROB = -1.0
"""A text whose mean log-probability is below this is a guess."""
TOKEN_SAMPLES = to_samples(0.8)
"""The most speech that one token stands for."""

_LOOP_ROUNDS = 3
"""A loop that ends has at least this many rounds."""
_LOOP_TOKENS = 20
"""People repeat themselves too ("no, no, no"). A loop has at least this many tokens, or never ends."""
_ECHO_TOKENS = 5
"""An echo repeats at least this many tokens, or the whole text."""
_STUTTER_TOKENS = 3
"""A stutter repeats this many tokens."""
_MANY_TOKEN_FACTOR = 4
"""In MANY_TOKEN_LANGUAGES, a repeat must have this many times as many tokens. A few are only a common suffix."""
_DOUBLED_ANSWER = re.compile(r"(?:^|[.!?,]) ?\b(\w+(?: \w+){0,2})(?:[,.!?]* \1)+\W*$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Attempt:
    """One pass for a request, and whether its output passed the checks."""

    request: Request
    job: Job
    output: Output
    vocabulary: Vocabulary
    reliable: bool = True

    @property
    def text(self) -> str:
        return self.vocabulary.decode(self.output.tokens)

    @property
    def has_words(self) -> bool:
        return any(character.isalnum() for character in self.text)

    @property
    def language(self) -> str:
        return "en" if self.output.language is None else self.vocabulary.language_codes[self.output.language]

    @property
    def sure_of_language(self) -> bool:
        return self.output.language_probability >= SURE_LANGUAGE_PROBABILITY

    @property
    def in_full_window(self) -> bool:
        return self.job.window_frames == windows.FULL_WINDOW_FRAMES

    @property
    def ran_out(self) -> bool:
        """Whether the text was cut off, perhaps within a word."""
        return len(self.output.tokens) >= self.job.max_tokens


def loops(attempt: Attempt) -> bool:
    """Whether the text loops, or has more tokens than its audio allows."""
    tokens = attempt.output.tokens
    # A script that takes many tokens can fill the decoder with sound text. The rest is then a gap like any other.
    overran = attempt.ran_out and len(attempt.job.prefix) + len(tokens) < MAX_TEXT_TOKENS
    return overran or find_loop(tokens, attempt.ran_out) is not None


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


def echo(attempt: Attempt) -> range | None:
    """The positions of the last tokens, if they repeat an earlier part of the text.

    A model that misses the end of a short window reads the last sentences a second time.
    """
    prefix, count = attempt.job.prefix, len(attempt.output.tokens)
    if not count or (attempt.in_full_window and not prefix):
        return None
    tokens, least = prefix + attempt.output.tokens, _scaled(_ECHO_TOKENS, attempt.language)
    last = len(tokens) - 2  # The closing punctuation may differ.
    for earlier in reversed(range(last)):
        length = 0
        while length <= earlier and tokens[earlier - length] == tokens[last - length]:
            length += 1
        period = last - earlier  # The match is longer than this if there are several rounds.
        if min(length, period) >= least or (length >= 2 and length == earlier + 1 and period == length + 1):
            return range(max(0, count - length - 1), count)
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


def may_be_miscounted(attempt: Attempt) -> bool:
    """Whether a short window gave digits or a repeated word. A commit pass is left alone while the digits go on."""
    text = attempt.text
    if attempt.in_full_window or (attempt.request.kind is Kind.COMMIT and ends_in_digit(text)):
        return False
    return has_digit_string(text) or _DOUBLED_ANSWER.search(text) is not None
