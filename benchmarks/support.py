"""What only benchmarks need. The server process and the bare client are those of the tests, in tests/harness.py."""

import gc
import multiprocessing

from tests.harness import words


def error_rate(speech, texts):
    """The word error rate in percent over several recordings, each with a `text`. Those with none are left out."""
    import jiwer

    pairs = [
        (" ".join(words(one.text)), " ".join(words(text))) for one, text in zip(speech, texts, strict=True) if one.text
    ]
    return round(100 * jiwer.wer(*map(list, zip(*pairs, strict=True))), 2) if pairs else None


def forking_context():
    """For worker processes that inherit the loaded audio.

    A child that collected the parent's FFmpeg decoders would wait for ever for their threads, which it does not have.
    """
    gc.collect()
    gc.freeze()
    return multiprocessing.get_context("fork")
