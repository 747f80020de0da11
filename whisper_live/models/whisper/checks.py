"""One pass for a request, and the checks that name its faults. `attempts.py` says when each check is made."""

from dataclasses import dataclass

from whisper_live.models.whisper import quality, windows
from whisper_live.models.whisper.job import Job, Output
from whisper_live.models.whisper.vocabulary import MAX_POSITIONS, Vocabulary
from whisper_live.recognition.languages import SURE_LANGUAGE_PROBABILITY
from whisper_live.recognition.requests import Kind, Request
from whisper_live.recognition.text import ends_in_digit

MAX_TEXT_TOKENS = MAX_POSITIONS // 2
"""The decoder's room for a prefix and the new text. The rest is for the prompt."""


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
    return overran or quality.find_loop(tokens, attempt.ran_out) is not None


def echo(attempt: Attempt) -> range | None:
    """The positions of the last tokens, if they may be an echo of earlier ones."""
    prefix, tokens = attempt.job.prefix, attempt.output.tokens
    if not tokens or (attempt.in_full_window and not prefix):
        return None
    at = quality.find_echo(prefix + tokens, attempt.language)
    return None if at is None else range(max(0, at - len(prefix)), len(tokens))


def may_be_miscounted(attempt: Attempt) -> bool:
    """Whether a short window gave digits or a repeated word. A commit pass is left alone while the digits go on."""
    if attempt.in_full_window:
        return False
    text = attempt.text
    still_counting = attempt.request.kind is Kind.COMMIT and ends_in_digit(text)
    return not still_counting and quality.may_be_miscounted(text)
