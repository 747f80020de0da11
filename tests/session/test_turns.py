"""The end of turn by meaning: numbers and addresses in groups, and the pass that the signal waits for."""

from dataclasses import replace

import pytest

from tests.session.fakes import CAPABILITIES, Rig, punctuate, speak
from whisper_live.models.whisper.windows import frames
from whisper_live.recognition.requests import Hypothesis, Kind
from whisper_live.session.events import TurnEnded, TurnStarted
from whisper_live.session.options import SemanticTurns
from whisper_live.session.planner import BUDGETS
from whisper_live.session.turns import TurnJudge, has_false_stop


def ends_turn(*texts, prefix=""):
    """For each text, whether the turn ends at the pause after it, though the model is sure of its full stop."""
    judge, ended = TurnJudge(SemanticTurns()), []
    for text in texts:
        hypothesis = Hypothesis(f" {text}", full_stop_probability=0.99)
        judge.translate(TurnStarted(0))
        sure = judge.is_sure(hypothesis, prefix)
        judge.hear(hypothesis, prefix)
        ended.append(isinstance(judge.translate(TurnEnded(0))[0], TurnEnded))
        assert sure == ended[-1]
    return ended


@pytest.mark.parametrize(
    "groups",
    [
        ["My account number is.", "415.", "555.", "0132."],
        ["Call 4-1-5.", "5, 5, 5."],
        ["It's four one five.", "Five five."],
        ["C'est le 06.", "12.", "34."],
        ["I live at 42 Elm St.", "Springfield.", "New York.", "10001."],
    ],
)
def test_a_number_or_an_address_in_groups_is_one_turn(groups):
    assert ends_turn(*groups, "That is all, thank you.", "Bye.") == [False] * len(groups) + [True, True]


@pytest.mark.parametrize("text", ["I am 42.", "At 9:05.", "It costs $1,500.", "It is 3.125.", "The first one."])
def test_other_numbers_end_the_turn(text):
    assert ends_turn(text) == [True]


def test_the_committed_words_count_too():
    assert (ends_turn("Street."), ends_turn("Street.", prefix=" I live at 42 Elm")) == ([True], [False])


def test_a_high_threshold_does_not_take_the_full_stops_out_of_the_context():
    assert not has_false_stop(Hypothesis(" Yes.", full_stop_probability=0.9))


@pytest.mark.parametrize("load_level", range(len(BUDGETS)))
def test_a_finished_turn_ends_early_in_its_pause_under_any_load(load_level):
    rig = Rig(semantic_turns=SemanticTurns())
    rig.load_level = load_level
    rig.play(speak(7, 0.2)[0], punctuate)
    assert len(rig.of(TurnEnded)) == 1


def test_the_final_has_the_same_beam_and_context_as_under_the_silence_rule():
    def search(**options):
        rig = Rig(**options)
        rig.play(speak(28, 0.2)[0], punctuate)
        final = next(request for request in rig.asked if request.kind is Kind.FINAL)
        return final.beam_size, final.prefix, final.min_window_s

    assert search(semantic_turns=SemanticTurns()) == search()


def test_the_pass_that_judges_a_pause_encodes_its_own_silence():
    rig = Rig(replace(CAPABILITIES, stores_silence=True), semantic_turns=SemanticTurns())
    rig.play(speak(9, 0.2)[0], punctuate)
    model = replace(CAPABILITIES, stores_silence=True)
    assert {(request.weigh_ending, frames(request, model)[1] > 0) for request in rig.asked} == {
        (True, False),
        (False, True),
    }


def test_a_new_pause_does_not_wait_for_the_final_of_an_earlier_one():
    rig = Rig(semantic_turns=SemanticTurns())
    rig.play(speak(4, 0.2, 3, 0.2)[0], model=None)
    [request] = rig.running
    assert punctuate(request).text.endswith("w7.")
