"""The session under random speech, voice detection, framing, delays, failures and load."""

import random
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from tests.session.fakes import Rig, hear, punctuate, speak
from whisper_live.audio import to_samples
from whisper_live.audio.vad import FRAME_SAMPLES
from whisper_live.recognition.requests import Hypothesis, Word
from whisper_live.recognition.rules import Rule
from whisper_live.session.events import Final, Partial, Progress, TurnEnded, TurnStarted
from whisper_live.session.options import LATENCIES, SemanticTurns, VadOptions
from whisper_live.session.planner import BUDGETS, WINDOW_SAMPLES


def held_samples(value, seen):
    """The audio that is reachable from an object."""
    if isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray):
        value = value.base
    if id(value) in seen or isinstance(value, str | type):
        return 0
    seen.add(id(value))
    if isinstance(value, np.ndarray):
        return value.size
    members = list(value) if hasattr(value, "__iter__") else []
    members += [getattr(value, name) for name in (*getattr(value, "__slots__", ()), *getattr(value, "__dict__", ()))]
    return sum(held_samples(member, seen) for member in members)


def run_at_random(rig, audio, chance, model=hear):
    speed, attention = chance.choice([1, 1, 100]), chance.choice([0.01, 0.2, 0.9])
    failed_before = False

    def answer_one():
        nonlocal failed_before
        request = chance.choice(rig.running)
        failing = not failed_before and chance.random() < 0.1
        if failing:
            assert rig.session.fail(request)
        else:
            rig.session.resolve(request, model(request))
        # Two failures of one final end a session, so a failure waits until all before it is answered.
        rig.advance()
        failed_before = failing or (failed_before and bool(rig.running))

    at = 0
    while at < len(audio):
        size = chance.choice([1, 511, 1600, 1600, 4096, 32000])
        rig.feed(audio[at : at + size], speed)
        at += size
        rig.load_level = chance.randrange(len(BUDGETS))
        if rig.asked and chance.random() < 0.05:
            stale = chance.choice(rig.asked)
            if stale not in rig.running:
                rig.session.resolve(stale, model(stale))
            rig.advance(unstarted=[stale])
        while rig.session.full or (rig.running and chance.random() < attention):
            assert rig.running, "the session is full and waits for nothing"
            answer_one()
    rig.finish(model)


def random_speech(chance):
    parts = [(chance.choice([1, 2, 5, 12, 30, 90]), chance.choice([0.05, 0.15, 0.3, 0.6, 2.0, 15.0])) for _ in range(7)]
    return speak(*[part for pair in parts for part in pair][: chance.choice([13, 14])])


def assert_nothing_is_taken_back(events):
    """Also that segments follow each other, and that a partial keeps its start."""
    promised, start, end = "", None, 0
    for event in events:
        if isinstance(event, Partial | Final):
            segment = event.segment
            assert segment.text.startswith(promised)
            assert start in (None, segment.start_sample)
            assert end <= segment.start_sample < segment.end_sample
        if isinstance(event, Partial):
            assert len(promised) <= event.committed <= event.settled <= len(segment.text)
            promised, start = segment.text[: event.committed], segment.start_sample
            assert "".join(word.text for word in segment.words) == promised
        elif isinstance(event, Final):
            promised, start, end = "", None, segment.end_sample
    assert start is None


@pytest.mark.parametrize("seed", range(20))
def test_every_word_is_final_once_and_in_its_place(seed):
    chance = random.Random(seed)
    audio, text = random_speech(chance)
    start = chance.choice([0, 123_457])
    options = {"live": chance.random() < 0.7, "latency": chance.choice(list(LATENCIES)), "use_vad": seed % 4 > 0}
    rig = Rig(word_times=True, start_sample=start, semantic_turns=None if seed % 3 else SemanticTurns(), **options)
    run_at_random(rig, audio, chance, punctuate)

    assert rig.text.replace(".", "").lower() == text
    assert_nothing_is_taken_back(rig.events)
    assert all(len(request.samples) <= to_samples(30) for request in rig.asked)
    segments = [final.segment for final in rig.of(Final)]
    assert all(segment.start_sample + 16 <= segment.end_sample for segment in segments)
    assert all(first.end_sample <= second.start_sample for first, second in pairwise(segments))
    for segment in segments:
        assert "".join(word.text for word in segment.words) == segment.text
        for word in segment.words:
            assert segment.start_sample <= word.start_sample < word.end_sample <= segment.end_sample
            assert audio[(word.start_sample + word.end_sample) // 2 - start] == int(word.text[2:].rstrip("."))

    done, until = 0, start
    for event in rig.events:
        if isinstance(event, Final):
            done += len(event.segment.words)
        if isinstance(event, Final | Progress):
            assert event.until_sample >= until
            until = event.until_sample
            assert audio[max(0, until - start - 16000 * 20) : until - start].max(initial=0) <= done, "audio was let go"
    assert until == start + len(audio)
    turns = [type(event) for event in rig.of(TurnStarted | TurnEnded)]
    assert turns == [TurnStarted, TurnEnded] * (len(turns) // 2)


VOICES = {
    "clear": [0.95],
    "wavering": [0.9] * 5 + [0.4] * 40,  # Between the two thresholds for longer than any pause.
    "masked": [0.9] * 5 + [0.3] * 15 + [0.0] * 25,
    "rejected": [0.02],
    "half heard": [0.3, 0.55] + [0.3] * 10**4,
}
"""The probabilities that the frames of a phrase take in turn."""


def unevenly_detected(phrases):
    """Audio, its probabilities, and each word's voice. A phrase is a voice, a count of words, and a pause.

    Each word is a square wave with a pitch of its own, so that it is loud and changing. Its number is its amplitude.
    """
    levels, _ = speak(*[part for _, *parts in phrases for part in parts])
    half_periods = np.array([30, 4, 15, 8])[levels.astype(int) % 4]
    audio = (levels * (1 - 2 * (np.arange(len(levels)) // half_periods % 2))).astype(np.float32)
    words = levels[: len(levels) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES).max(axis=1)
    probabilities, voices = np.zeros(len(words), np.float32), []
    for voice, count, _ in phrases:
        frames = (len(voices) < words) & (words <= len(voices) + count)
        probabilities[frames] = np.resize(VOICES[voice], frames.sum())
        voices += [voice] * count
    return audio, probabilities, dict(enumerate(voices, 1))


def hear_amplitudes(request):
    """The perfect model for such audio. A word that a cut divides is heard on the side that has most of it."""
    heard = hear(replace(request, samples=np.abs(request.samples), word_times=True))
    words = tuple(word for word in heard.words if word.end_sample - word.start_sample > to_samples(0.15))
    return Hypothesis("".join(word.text for word in words), (), words * request.word_times)


@pytest.mark.parametrize("seed", range(12))
def test_an_unsure_detector_loses_only_what_the_gate_may_drop_and_doubles_nothing(seed):
    chance = random.Random(seed)
    phrases = [("clear", 5, 2.0), ("half heard", 1, 2.0), ("rejected", 6, 0.05), ("clear", 3, 2.0)]
    mixed = [(voice, chance.choice([12, 30, 50])) for voice in ("clear", "wavering", "masked", "rejected")]
    phrases += [(*phrase, chance.choice([0.6, 2.0, 15.0])) for phrase in chance.sample(mixed, len(mixed))]
    audio, probabilities, voices = unevenly_detected(phrases)
    gate = [{}, {}, {"use_vad": False}, {"vad": VadOptions(threshold=0.52)}][seed % 4]
    options = {"live": chance.random() < 0.7, "latency": chance.choice(list(LATENCIES))}
    rig = Rig(probabilities=probabilities, word_times=True, **gate, **options)
    run_at_random(rig, audio, chance, hear_amplitudes)

    heard = [int(word[1:]) for word in rig.text.split()]
    assert heard == sorted(set(heard))
    lost = {voice for number, voice in voices.items() if number not in heard}
    assert lost == ({"masked", "rejected", "half heard"} if "vad" in gate else set())
    missed_speech_rules = {Rule.SHORT_WORD, Rule.MASKED_VOICE, Rule.LEAD_IN, Rule.REJECTED_SOUND}
    assert missed_speech_rules & set(rig.fired) == (set() if gate else missed_speech_rules)
    assert_nothing_is_taken_back(rig.events)
    positions = [event.until_sample for event in rig.of(Final | Progress)]
    assert positions == sorted(positions)
    assert positions[-1] == len(audio)
    turns = [type(event) for event in rig.of(TurnStarted | TurnEnded)]
    assert turns == [TurnStarted, TurnEnded] * (len(turns) // 2)


@pytest.mark.parametrize("live", [True, False])
@pytest.mark.parametrize("pause_s", [0.0, 0.2, 0.6, 1.5])
def test_a_masked_voice_just_after_a_clear_one_loses_no_word(pause_s, live):
    audio, probabilities, voices = unevenly_detected([("clear", 12, pause_s), ("masked", 20, 2.0)])
    rig = Rig(probabilities=probabilities, word_times=True, live=live)
    rig.play(audio, hear_amplitudes)
    rig.finish(hear_amplitudes)
    assert [int(word[1:]) for word in rig.text.split()] == list(voices)


@pytest.mark.parametrize("seed", range(12))
def test_committed_text_is_never_taken_back_whatever_the_model_says(seed):
    chance = random.Random(seed)

    def erratic(request):
        count = chance.choice([0, 1, 3, len(request.samples) // 5000])
        times = sorted(chance.randrange(len(request.samples) + 1) for _ in range(2 * count))
        texts = chance.choices([" a", " a", " b,", " Then", " end."], k=count)
        words = tuple(map(Word, texts, times[::2], times[1::2], chance.choices([0.1, 0.99], k=count)))
        language = chance.choice(request.languages or ("en", "fr"))
        return Hypothesis("".join(texts), (), words * request.word_times, language, reliable=chance.random() < 0.9)

    rig = Rig(word_times=True, latency=chance.choice(list(LATENCIES)), languages=chance.choice([(), ("en",)]))
    audio, _ = random_speech(chance)
    rig.play(audio[: len(audio) // 2], erratic)
    run_at_random(rig, audio[len(audio) // 2 :], chance, erratic)
    assert_nothing_is_taken_back(rig.events)
    positions = [event.until_sample for event in rig.of(Final | Progress)]
    assert positions == sorted(positions)
    assert all(len(request.samples) <= to_samples(30) for request in rig.asked)


@pytest.mark.parametrize("seed", range(5))
def test_the_cuts_do_not_depend_on_the_framing(seed):
    audio, _ = speak(4, 0.3, 20, 0.2, 9, 0.1, 25, 2.0, 1, 0.7, 6)
    steady, ragged = Rig(), Rig()
    steady.play(audio)
    steady.finish()
    run_at_random(ragged, audio, random.Random(seed))
    steady_cuts, ragged_cuts = (
        [(f.segment.start_sample, f.segment.end_sample) for f in r.of(Final)] for r in (steady, ragged)
    )
    assert steady_cuts == ragged_cuts


def test_memory_is_bounded_when_the_model_never_answers():
    rig = Rig()
    audio, _ = speak(*[20, 0.6] * 60)
    fed = 0
    while not rig.session.full:
        rig.feed(audio[fed : fed + 16000])
        fed += 16000
    assert fed < len(audio)
    assert held_samples(rig.session, set()) < 2 * 8 * WINDOW_SAMPLES


def test_an_hour_with_200_pauses_neither_drifts_nor_grows():
    rig = Rig(partials=False)
    turn, text = speak(20, 12.0)
    for _ in range(200):
        for at in range(0, len(turn), 32000):
            rig.feed(turn[at : at + 32000])
            rig.answer()
        rig.asked.clear()
    assert rig.text == text * 200
    for index, final in enumerate(rig.of(Final)):
        assert final.segment.start_sample == pytest.approx(index * len(turn), abs=512)
        assert final.segment.end_sample == pytest.approx(index * len(turn) + to_samples(6), abs=512)
    assert 0 < held_samples(rig.session, set()) < 32000 + to_samples(1)  # The last message, and a little before it.
