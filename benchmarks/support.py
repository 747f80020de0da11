"""What only benchmarks need. The server process and the bare client are those of the tests, in tests/harness.py."""

import gc
import multiprocessing
from collections import defaultdict

from whisper_live import evaluation


def diffs_of(speech, texts):
    """Score each recording as `whisper-live evaluate` does, but by character in every language except English."""
    return [
        evaluation.diff_of(one.text, text, language, "word" if language == "en" else "character")
        for one, text in zip(speech, texts, strict=True)
        for language in [getattr(one, "language", "en")]
    ]


def percent(diffs):
    """The error rate in percent. Recordings without speech are left out, and give None if there are no others."""
    rate = evaluation.error_rate(each for each in diffs if each.reference)
    return rate and round(rate, 2)


def error_rate(speech, texts):
    """The error rate in percent over several recordings, each with a `text`."""
    return percent(diffs_of(speech, texts))


def errors(speech, texts, by_language=False):
    """For each set: its error rate in percent, or the number of words that its noise gave."""
    sets = defaultdict(list)
    for recording, diff in zip(speech, diffs_of(speech, texts), strict=True):
        for name in [recording.set or "errors", *[recording.language] * by_language]:
            sets[name].append(diff)
    return {
        name: percent(some) if any(each.reference for each in some) else sum(each.errors for each in some)
        for name, some in sets.items()
    }


def forking_context():
    """For worker processes that inherit the loaded audio.

    A child that collected the parent's FFmpeg decoders would wait for ever for their threads, which it does not have.
    """
    gc.collect()
    gc.freeze()
    return multiprocessing.get_context("fork")
