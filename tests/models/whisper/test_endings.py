"""The probability that a sentence ends after the last word."""

import math

import pytest

from whisper_live.models.whisper.endings import full_stop_probability, ranked_stop_probability
from whisper_live.models.whisper.job import Output


class Characters:
    """A vocabulary whose tokens are their own texts."""

    end = ""

    def decode(self, tokens):
        return "".join(tokens)


def ranked(chances):
    return list(chances), list(map(math.log, chances.values()))


@pytest.mark.parametrize(
    ("tokens", "chances", "expected"),
    [
        ([" Bye", "!"], {"!": 0.5, ".": 0.4, ",": 0.1}, 0.9),
        ([" card"], {"": 0.5, ".": 0.45, " is": 0.05}, 0.9),
        ([" fell", "."], {".": 0.4, "...": 0.2, ",": 0.2, " on": 0.2}, 0.4),
        ([" the"], {"": 0.999, ".": 0.001}, 0.02),
        ([" no", ".", "\u201d"], {"\u201d": 1}, None),
    ],
)
def test_all_stops_are_weighed_against_the_ways_to_go_on(tokens, chances, expected):
    rankings = [ranked({token: 1}) for token in [*tokens, ""]]
    rankings[-1 if tokens[-1][-1].isalpha() else -2] = ranked(chances)
    assert ranked_stop_probability(tokens, rankings, Characters()) == pytest.approx(expected)


def test_the_last_mark_stands_in_when_the_search_gave_no_figure_for_this_text():
    output = Output((1, 2, 3), 0, 0, token_probabilities=(1, 0.6, 1), stop_probability=0.1)
    assert full_stop_probability(output.without(range(1)), " Yes.") == 0.1
    assert full_stop_probability(output.without(range(2, 3)), " Yes.") == pytest.approx(0.75)
    assert full_stop_probability(output.without(range(2, 3)), " Yes,") == full_stop_probability(output, "") == 0
