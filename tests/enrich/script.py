"""A session's events, made from a script of what was said."""

import re
from itertools import pairwise

from whisper_live.audio import to_samples
from whisper_live.recognition.requests import Word
from whisper_live.session.events import Final, Partial, Segment, TurnEnded

WORD_SAMPLES = 4000


def final(text, start=0, language="en"):
    texts = re.findall(r"\s*\S+", text)
    words = tuple(Word(t, start + n * WORD_SAMPLES, start + (n + 1) * WORD_SAMPLES, 0.9) for n, t in enumerate(texts))
    end = words[-1].end_sample
    return Final(Segment(start, end, text, language, words, tokens=(1, 2, 3)), end)


def speech(script, language="en"):
    """A partial for each word, and a final, of each segment.

    `|` is a pause of 1 s between segments, and `|25|` is one of 25 s.
    """
    start = 0
    for text in script.split("|"):
        if text.isdigit():
            start += to_samples(int(text) - 1)
            continue
        whole = final(text, start, language)
        for word in re.finditer(r"\S+", text):
            yield Partial(Segment(start, start + 1, text[: word.end()], language), word.end(), word.end())
        yield from (whole, TurnEnded(whole.until_sample))
        start = whole.until_sample + to_samples(1)


def checked(output):
    """One channel's events, checked for what every client relies on."""
    committed = ""
    for event in (event for event in output if isinstance(event, Partial | Final)):
        assert event.segment.text.startswith(committed)
        if isinstance(event, Partial):
            assert len(committed) <= event.committed <= event.settled <= len(event.segment.text)
        else:
            assert "".join(word.text for word in event.segment.words) == event.segment.text
            assert all(one.end_sample <= other.start_sample for one, other in pairwise(event.segment.words))
        committed = event.segment.text[: event.committed] if isinstance(event, Partial) else ""
    return output
