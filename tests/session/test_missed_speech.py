"""Singing and speech over loud music, which the voice detector hears in part or not at all."""

import random
from itertools import pairwise

import numpy as np
import pytest

from tests.session.fakes import Rig
from whisper_live.audio import to_samples, to_seconds
from whisper_live.audio.vad import FRAME_SAMPLES
from whisper_live.recognition.requests import Evidence, Hypothesis
from whisper_live.recognition.rules import Rule
from whisper_live.session.endpointer import Endpointer
from whisper_live.session.events import Final, Progress, TurnEnded, TurnStarted
from whisper_live.session.options import LATENCIES, SessionOptions, VadOptions
from whisper_live.session.segmenter import Segmenter
from whisper_live.session.utterance import Utterance


def tune(seconds, level=0.1):
    time = np.arange(to_samples(seconds)) / to_samples(1)
    return level * np.sin(2 * np.pi * time * np.array([260, 520, 780, 1500, 1040])[(time / 0.3).astype(int) % 5])


def hiss(seconds, level=0.1):
    return np.random.default_rng(0).normal(0, level, to_samples(seconds))


def scored(*parts):
    """Audio and its probabilities. Each part is a sound, and the probabilities that its frames take in turn."""
    sounds = [sound[: len(sound) // FRAME_SAMPLES * FRAME_SAMPLES] for sound, _ in parts]
    scores = [np.resize(part[1], len(sound) // FRAME_SAMPLES) for sound, part in zip(sounds, parts, strict=True)]
    return np.concatenate(sounds).astype(np.float32), np.concatenate(scores).astype(np.float32)


def cuts_of(audio, probabilities, frames=10**6, **options):
    segmenter, cuts = Segmenter(SessionOptions(**options), LATENCIES["balanced"]), []
    for at in range(0, len(probabilities), frames):
        cuts += segmenter.push(audio[at * FRAME_SAMPLES :][: frames * FRAME_SAMPLES], probabilities[at : at + frames])
    return cuts + segmenter.flush()


def spans(*parts, **options):
    """Each utterance as its start and end in whole seconds, and its evidence."""
    utterances = [cut for cut in cuts_of(*scored(*parts), **options) if isinstance(cut, Utterance)]
    return [(round(to_seconds(u.start_sample)), round(to_seconds(u.end_sample)), u.evidence) for u in utterances]


def play(rig, audio, probabilities, model):
    for at in range(0, len(probabilities), 4):
        rig.now_s += 0.128
        rig.session.feed(audio[at * FRAME_SAMPLES :][: 4 * FRAME_SAMPLES], probabilities[at : at + 4], rig.now_s)
        rig.advance()
        rig.answer(model)
    rig.finish(model)


SCRAPS = [0.9] * 5 + [0.3] * 15 + [0.0] * 25
QUIET = hiss(3, 0.0001), 0


def test_a_voice_that_is_detected_in_scraps_is_one_utterance():
    assert spans((tune(8), SCRAPS), QUIET) == [(0, 8, Evidence.CLEAR)]


@pytest.mark.parametrize(("level", "length_s", "kept"), [(0.1, 0.16, True), (0.01, 0.32, False), (0.1, 0.07, False)])
def test_a_short_sound_that_the_detector_half_hears_is_kept_if_it_is_as_loud_as_the_voice(level, length_s, kept):
    blip = tune(length_s, level), [0.3, 0.55, *[0.3] * 8]
    assert spans((tune(2), 1), *[QUIET] * 5, blip, QUIET)[1:] == [(16, 17, Evidence.WEAK)] * kept
    assert spans(QUIET, blip, QUIET) == []


def test_an_utterance_that_is_mostly_a_guess_gets_the_strict_checks():
    assert spans((tune(8), np.minimum(SCRAPS, 0.6)), QUIET) == [(0, 8, Evidence.NONE)]


@pytest.mark.parametrize("use_vad", [True, False])
def test_a_dip_in_the_music_does_not_cut_a_masked_voice(use_vad):
    parts = (tune(11), SCRAPS), (hiss(0.2, 0.0001), 0), (tune(3), SCRAPS), (np.zeros(to_samples(1)), 0)
    assert spans(*parts, use_vad=use_vad) == [(0, 14, Evidence.CLEAR)]


def test_a_voice_that_becomes_clear_after_an_unsure_start_counts_as_clear():
    assert spans((tune(0.3), 0.6), (tune(2), 1), QUIET) == [(0, 2, Evidence.CLEAR)]


def test_a_clear_voice_ends_on_time_though_loud_music_goes_on():
    assert spans((tune(4), 1), (tune(6), 0)) == [(0, 4, Evidence.CLEAR), (4, 10, Evidence.NONE)]


@pytest.mark.parametrize(("seconds", "probability", "heard"), [(1.5, 0.2, True), (1.5, 0.1, False), (0.3, 0.2, False)])
def test_a_much_quieter_voice_gets_a_second_opinion_if_it_leaves_a_trace(seconds, probability, heard):
    found = spans((tune(4), 1), (np.zeros(to_samples(2)), 0), (tune(seconds, 0.012), probability), QUIET)
    assert found == [(0, 4, Evidence.CLEAR), *[(6, 8, Evidence.NONE)] * heard]


def test_the_undetected_opening_of_a_song_is_decoded_with_the_rest():
    assert spans(QUIET, (tune(4), 0.3), (tune(3), 1), QUIET) == [(3, 10, Evidence.CLEAR)]


@pytest.mark.parametrize(
    ("parts", "options"),
    [
        ([(hiss(30), 0)], {}),
        ([(tune(30, 0.001), 0)], {}),
        ([QUIET, (tune(1), 0), QUIET], {}),
        ([(tune(4, 0.5), 1), (tune(8, 0.05), 0)], {}),
        ([(tune(30), 0)], {"vad": VadOptions(threshold=0.7)}),
    ],
    ids=["steady", "faint", "short", "background", "raised threshold"],
)
def test_sound_that_gets_no_second_opinion(parts, options):
    assert Evidence.NONE not in [evidence for *_, evidence in spans(*parts, **options)]


@pytest.mark.parametrize("live", [True, False])
def test_music_is_decoded_once_apart_from_speech_and_starts_no_turn(live):
    rig, (audio, probabilities) = Rig(live=live, partials=False), scored((tune(40), 0), (tune(1), 1), QUIET)
    play(rig, audio, probabilities, lambda request: Hypothesis(""))
    *music, speech = [request for request in rig.asked if request.priority.name != "PARTIAL"]
    assert [request.second_opinion for request in (*music, speech)] == [True] * 4 + [False]
    assert to_samples(39) < sum(len(request.samples) for request in music) < to_samples(43 if live else 56)
    assert [round(to_seconds(event.at_sample)) for event in rig.of(TurnStarted | TurnEnded)] == [40, 41]
    assert rig.of(Progress)[-1].until_sample == len(audio)


def test_words_in_rejected_sound_get_a_turn_of_their_own():
    rig = Rig()
    play(rig, *scored((tune(6), 0), QUIET), lambda request: Hypothesis(" La la."))
    assert [type(event) for event in rig.of(TurnStarted | Final | TurnEnded)] == [TurnStarted, Final, TurnEnded]


@pytest.mark.parametrize(
    ("rule", "parts"),
    [
        (Rule.SHORT_WORD, [(tune(2), 1), QUIET, (tune(0.32), [0.3, 0.55, *[0.3] * 8]), QUIET]),
        (Rule.MASKED_VOICE, [(tune(8), SCRAPS), QUIET]),
        (Rule.LEAD_IN, [QUIET, (tune(2), 0), (tune(3), 1), QUIET]),
        (Rule.REJECTED_SOUND, [(tune(6), 0), QUIET]),
    ],
)
def test_a_rule_for_missed_speech_is_counted_once_and_less_is_decoded_without_it(rule, parts):
    on, off = Rig(live=False), Rig(live=False, without=[rule])
    for rig in on, off:
        play(rig, *scored(*parts), lambda request: Hypothesis(""))
    assert (on.fired.count(rule), off.fired.count(rule)) == (1, 0)
    longest_on, longest_off = (max((len(request.samples) for request in rig.asked), default=0) for rig in (on, off))
    assert longest_on > longest_off


@pytest.mark.parametrize("seed", range(12))
def test_the_cuts_are_in_order_and_do_not_depend_on_the_framing(seed, monkeypatch):
    chance = random.Random(seed)
    scores = 0, 0, 0.2, 1, SCRAPS, [0.6] + [0] * 12
    parts = [
        (chance.choice([tune, tune, hiss])(chance.choice([0.2, 1, 3, 13, 20]), chance.choice([0, 0.1, 0.1])), score)
        for score in chance.choices(scores, k=12)
    ]
    audio, probabilities = scored(*parts)
    vad = VadOptions(lead_ms=chance.choice([0, 400, 1000]), max_speech_s=chance.choice([3, 20]))

    def described(frames):
        return [repr(cut) for cut in cuts_of(audio, probabilities, frames, vad=vad)]

    utterances = [cut for cut in cuts_of(audio, probabilities, vad=vad) if isinstance(cut, Utterance)]
    for one in utterances:
        assert one.start_sample <= one.speech_start_sample < one.speech_end_sample <= one.end_sample
        assert np.array_equal(one.samples, audio[one.start_sample : one.end_sample])
        assert len(one.samples) <= to_samples(21)
    for first, second in pairwise(utterances):
        assert first.end_sample == second.start_sample if first.unbroken else first.end_sample <= second.start_sample
    whole = described(10**6)
    monkeypatch.setattr(Endpointer, "extend", lambda *_: 0)  # The short cut must change nothing either.
    assert described(3) == whole
