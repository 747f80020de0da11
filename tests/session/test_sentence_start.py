import sys
from dataclasses import replace

import numpy as np
import pytest

from tests.session.fakes import CAPABILITIES, Rig, punctuate, speak
from whisper_live.audio import to_samples
from whisper_live.session.context import Phrase, sentence_start


@pytest.mark.parametrize(
    ("history", "text", "wanted_s", "first"),
    [
        ("", "One two. Three four five. Six seven", 2, 5),
        ("", "One two. Three four five. Six seven", 4, 2),
        ("", "One two. Three four five. Six seven", 9, 0),
        ("", "One two three four five. Six seven.", 0, None),
        (" It ended.", "One two three four five six seven", 2, 0),
        (" It went on", "one two three four five six seven", 2, 5),
        ("", "One two three four five six seven eight nine ten", 2, 8),
    ],
)
def test_a_window_starts_at_the_sentence_that_gives_about_the_wanted_context(history, text, wanted_s, first):
    second = np.zeros(to_samples(1), np.float32)
    known = [Phrase(second, f" {word}", 1, to_samples(at)) for at, word in enumerate(text.split())]
    assert sentence_start(history, known, to_samples(wanted_s)) == (sys.maxsize if first is None else to_samples(first))


@pytest.mark.parametrize("keeps_context", [False, True])
def test_a_model_that_keeps_context_has_it_after_a_long_silence(keeps_context):
    rig = Rig(replace(CAPABILITIES, starts_at_sentences=True, keeps_context=keeps_context))
    rig.play(speak(7, 15.0, 2, 1.0)[0], punctuate)
    assert rig.asked[-1].prefix == (" W1 w2 w3 w4 w5 w6 w7." if keeps_context else "")
    assert rig.text.endswith(" w7. W8 w9")
