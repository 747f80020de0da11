"""A quick share of the scenarios, and proof that their judge notices what is wrong."""

import random
from dataclasses import fields, replace

import pytest

from tests.interruptions.readers import Judge, Reader
from tests.interruptions.routes import ROUTES
from tests.interruptions.scenarios import Scenario, describe, draw_scenario, play_all
from tests.interruptions.speech import Lexicon, install_stand_ins, write_script

SEEDS = 1, 4, 12, 14, 39, 62, 131, 155, 365, 428


async def test_every_reader_ends_with_the_words_that_were_said(monkeypatch, tiny_vocabulary):
    outcomes = []
    await play_all(
        SEEDS, install_stand_ins(monkeypatch, tiny_vocabulary), len(SEEDS), lambda *run: outcomes.append(run)
    )
    failures = [describe(run, faults) for run, faults in outcomes if faults]
    assert not failures, "\n".join(failures)
    assert len(outcomes) == len(SEEDS)


def test_the_seeds_have_every_route_option_and_interruption():
    scenarios = [draw_scenario(seed) for seed in SEEDS]
    assert {scenario.route for scenario in scenarios} == ROUTES.keys()
    assert {kind for each in scenarios for kind in each.interruptions} == {
        *ROUTES["page"].interruptions,
        "viewers' drop",
    }
    assert all(any(getattr(scenario, field.name) for scenario in scenarios) for field in fields(Scenario))


@pytest.mark.parametrize(
    ("views", "fault"),
    [
        (["A b|", "A b c|"], None),
        (["A|b", "A b|", "A b c|"], None),
        (["A c|"], "has [] in place of"),
        (["A b b c|"], "in place of []"),
        (["A c b|"], "in place of"),
        (["A|b,", "A b c|"], "committed"),
        (["A|b", "A|", "A b c|"], "committed"),
    ],
)
def test_the_judge(tiny_vocabulary, views, fault):
    """A view is a reader's one line, and after the bar the committed part of its partial."""
    lexicon, spoken = Lexicon(tiny_vocabulary), write_script(random.Random(0), overlaps=False)[:3]
    words = {ord(letter): lexicon.spellings["en"][said.index] for letter, said in zip("Abc", spoken, strict=True)}
    reader, scenario = Reader("reader"), replace(draw_scenario(39), redaction=None)
    for view in views:
        line, committed = view.translate(words).split("|")
        reader.show([line], [(committed, "")])
    faults = "\n".join(Judge(scenario, lexicon, spoken).faults(reader, spoken))
    assert fault in faults if fault else not faults
