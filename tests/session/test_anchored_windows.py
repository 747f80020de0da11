"""Live windows that keep their start, so that a model can keep what it has encoded."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from tests.session.fakes import CAPABILITIES, Rig, hear, speak
from whisper_live.audio import to_seconds
from whisper_live.recognition.requests import SPARE_LEVEL, Kind
from whisper_live.session.options import LATENCIES

ANCHORED = replace(CAPABILITIES, anchored_window_s=9)
SPEECH = 40, 0.8, 6, 3.0, 90, 1.0


def played(capabilities, model=hear, load_level=0, **options):
    rig, (audio, text) = Rig(capabilities, **options), speak(*SPEECH)
    rig.load_level = load_level
    rig.play(audio, model)
    rig.finish(model)
    assert rig.text == text
    return rig.asked


def windows(requests):
    return [(request.kind, len(request.samples), request.prefix) for request in requests]


@pytest.mark.parametrize("latency", LATENCIES)
def test_most_windows_continue_the_one_before_and_none_grows_without_bound(latency):
    asked = played(ANCHORED, latency=latency)
    restarts = [new for old, new in pairwise(asked) if not np.array_equal(old.samples[:8000], new.samples[:8000])]
    assert 0 < len(restarts) <= 12
    assert max(to_seconds(len(request.samples)) for request in asked) < (24 if latency == "accurate" else 13)
    assert len({request.stream for request in asked} - {0}) == 1


def test_each_session_names_another_stream():
    assert played(ANCHORED)[0].stream != played(ANCHORED)[0].stream


def test_the_cache_is_used_only_once_the_language_is_known():
    asked = played(ANCHORED, languages=())
    assert {(bool(request.expected_language), bool(request.stream)) for request in asked} == {
        (False, False),
        (True, True),
    }


def test_with_much_to_spare_the_windows_are_those_of_a_model_without_a_cache():
    asked = played(ANCHORED, load_level=SPARE_LEVEL)
    assert windows(asked) == windows(played(CAPABILITIES, load_level=SPARE_LEVEL))
    assert not any(request.stream for request in asked)


def test_while_the_cache_is_full_partials_are_short_and_commit_passes_ask_for_room():
    def refusing(request):
        return replace(hear(request), cache_is_full=bool(request.stream))

    _, *asked = played(ANCHORED, refusing)
    assert windows(asked) == windows(played(CAPABILITIES)[1:])
    assert all(bool(request.stream) == (request.kind is not Kind.PARTIAL) for request in asked)


def played_behind_a_queue(capabilities, busy_s):
    """The requests that are answered, if for the first `busy_s` the model comes to this stream only every 1.2 s."""
    rig, (audio, text), answered = Rig(capabilities), speak(*SPEECH), []

    def model(request):
        answered.append((rig.now_s, request))
        return hear(request)

    for tenth, at in enumerate(range(0, len(audio), 1600)):
        rig.feed(audio[at : at + 1600])
        rig.advance(unstarted=rig.running)
        if rig.now_s > busy_s or tenth % 12 == 11:
            rig.answer(model)
    rig.finish(model)
    assert rig.text == text
    return answered


def test_a_stream_that_waits_for_the_model_gets_only_greedy_commit_passes_until_the_wait_is_over():
    answered = played_behind_a_queue(replace(ANCHORED, merges_passes=True), busy_s=12)
    busy = [request for at_s, request in answered if 2 < at_s < 12]
    assert {(request.kind, request.hurried, request.beam_size) for request in busy} == {(Kind.COMMIT, True, 1)}
    later = {(request.kind, request.hurried, request.beam_size) for at_s, request in answered if at_s > 20}
    assert later == {(Kind.PARTIAL, False, 1), (Kind.COMMIT, False, 5), (Kind.FINAL, False, 5)}


def test_no_request_is_hurried_unless_the_model_gains_by_it():
    assert not any(request.hurried for _, request in played_behind_a_queue(ANCHORED, busy_s=12))


def test_under_load_the_accurate_setting_gives_up_its_longer_windows():
    idle, loaded = (played(ANCHORED, load_level=level, latency="accurate") for level in (0, 1))
    assert max(to_seconds(len(request.samples)) for request in idle) > 17
    assert max(to_seconds(len(request.samples)) for request in loaded) < 14
