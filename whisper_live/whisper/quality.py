"""Telling a transcript from the ways in which Whisper fails."""

from collections.abc import Sequence

from whisper_live.whisper.job import Output

_LOOP_ROUNDS = 3
_LOOP_TOKENS = 20
"""People repeat themselves too ("no, no, no"). A loop is longer than that, or never ends."""

_ECHO_TOKENS = 5

UNLIKELY_LOGPROB = -1.0
_NO_SPEECH_PROBABILITY = 0.6


def find_loop(tokens: Sequence[int], ran_on: bool) -> range | None:
    """The positions of a loop's rounds after its first. `ran_on` says that the model had to be stopped."""
    count = len(tokens)
    if count < _LOOP_TOKENS and not ran_on:
        return None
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


def find_echo(tokens: Sequence[int]) -> int | None:
    """Where the text begins to repeat an earlier part of itself, if it does so until its end.

    A model that misses the end of a short window reads the last sentences a second time.
    """
    last = len(tokens) - 2  # The closing punctuation may differ.
    for earlier in reversed(range(last)):
        length = 0
        while length <= min(earlier, last - earlier - 1) and tokens[earlier - length] == tokens[last - length]:
            length += 1
        if length >= _ECHO_TOKENS or (length >= 2 and length == earlier + 1 and last - earlier == length + 1):
            return last - length + 1
    return None


def trim_loops(output: Output, ran_on: bool) -> Output:
    """`output` with each loop reduced to its first round."""
    while loop := find_loop(output.tokens, ran_on):
        ran_on = ran_on and loop.stop < len(output.tokens)
        output = output.without(loop)
    return output


def is_invented(mean_logprob: float, no_speech_probability: float) -> bool:
    """Whether the model both doubts that there is speech and doubts its own text."""
    return no_speech_probability > _NO_SPEECH_PROBABILITY and mean_logprob < UNLIKELY_LOGPROB
