from dataclasses import replace

import numpy as np
import pytest

from tests.session.fakes import CAPABILITIES, Rig, hear, speak
from whisper_live.audio import to_samples
from whisper_live.session.events import Final, Flushed, LanguageDetected, Partial, Progress, TurnEnded, TurnStarted
from whisper_live.session.options import VadOptions
from whisper_live.session.planner import BUDGETS, BULK_WINDOWS
from whisper_live.whisper.recognizer import Hypothesis, Priority


def finals_asked(rig):
    return [request for request in rig.asked if request.priority is not Priority.PARTIAL]


def test_silence_and_clicks_cost_no_model_call():
    rig = Rig()
    audio, _ = speak(30.0)
    audio[to_samples(5) : to_samples(5.02)] = 1
    rig.play(audio)
    rig.finish()
    assert rig.asked == []
    assert rig.events[-1] == Progress(len(audio))
    assert len(rig.events) == len(rig.of(Progress))


def test_a_sentence_is_completed_once_after_a_short_pause():
    rig = Rig()
    audio, text = speak(1.0, 6, 0.7)
    rig.play(audio)
    kinds = [type(event) for event in rig.events if not isinstance(event, Progress)]
    assert (kinds[0], set(kinds[1:-2]), kinds[-2:]) == (TurnStarted, {Partial}, [Final, TurnEnded])
    assert rig.text == text
    segment = rig.of(Final)[0].segment
    assert segment.start_sample == pytest.approx(to_samples(1.0), abs=512)
    assert segment.end_sample == pytest.approx(to_samples(2.8), abs=512)


def test_words_that_the_detector_only_suspected_are_decoded_with_what_follows():
    rig = Rig()
    audio, text = speak(3.0, 8, 1.0)
    frames = audio[: len(audio) // 512 * 512].reshape(-1, 512)
    probabilities = np.select([frames.max(axis=1) > 3, frames.any(axis=1)], [0.9, 0.3])
    rig.session.feed(frames.ravel(), probabilities, 0.0)
    rig.finish()
    assert rig.text == text


def test_the_settled_prefix_is_the_whole_words_that_two_passes_share():
    rig = Rig()
    texts = iter([" the cat", " the cap is", " the cap is red", " a cap"])
    rig.play(speak(20)[0], lambda request: Hypothesis(next(texts, " a cap")))
    assert [partial.segment.text[: partial.settled] for partial in rig.of(Partial)[:4]] == [
        "",
        " the",
        " the cap is",
        "",
    ]


def test_the_final_starts_when_the_pause_begins_and_is_not_asked_twice():
    rig = Rig()
    audio, text = speak(6, 1.0)
    rig.play(audio[: to_samples(2.1)], model=None)
    assert [request.priority for request in rig.running] == [Priority.FINAL]
    rig.answer()
    assert not rig.of(Final)
    rig.play(audio[to_samples(2.1) :], model=None)
    assert (rig.text, len(finals_asked(rig))) == (text, 1)


def test_an_early_final_is_dropped_if_the_speech_goes_on():
    rig = Rig()
    audio, text = speak(4, 0.3, 4, 1.0)
    rig.play(audio)
    assert [final.segment.text for final in rig.of(Final)] == [text]


def test_the_text_is_completed_when_frames_stop_and_the_session_goes_on():
    rig = Rig()
    audio, text = speak(8)
    rig.play(audio[: to_samples(1.2)])
    rig.session.tick(rig.now_s + 0.3)
    rig.advance()
    rig.answer()
    assert rig.text == ""
    rig.session.tick(rig.session.next_tick_s)
    rig.advance()
    rig.answer()
    assert (rig.text, len(rig.of(TurnEnded))) == (" w1 w2 w3 w4", 1)
    rig.play(audio[to_samples(1.2) :])
    rig.finish()
    assert rig.text == text


def test_flushed_follows_the_text_and_comes_without_any():
    rig = Rig()
    rig.session.flush()
    rig.play(speak(3)[0], model=None)
    rig.session.flush()
    rig.advance()
    assert len(rig.of(Flushed)) == 1
    rig.answer()
    assert [type(event) for event in rig.events[-3:]] == [Final, TurnEnded, Flushed]


@pytest.mark.parametrize("load_level", range(len(BUDGETS)))
def test_unbroken_speech_keeps_giving_finals_and_no_word_is_lost_or_doubled(load_level):
    rig = Rig()
    rig.load_level = load_level
    audio, text = speak(233)
    rig.play(audio)
    assert len(rig.of(Final)) >= 4
    rig.finish()
    assert rig.text == text


def test_a_final_continues_the_audio_and_text_before_it_unless_the_load_forbids():
    audio, _ = speak(5, 1.0, 5, 1.0)
    rig = Rig(history=" earlier")
    rig.play(audio)
    first, second = finals_asked(rig)
    assert (first.history, first.prefix) == (" earlier", "")
    assert (second.history, second.prefix, second.beam_size) == (" earlier", " w1 w2 w3 w4 w5", 5)
    assert set(second.samples[: second.prefix_samples]) == {0, 1, 2, 3, 4, 5}

    loaded = Rig()
    loaded.load_level = len(BUDGETS) - 1
    loaded.play(audio)
    second = finals_asked(loaded)[1]
    assert (second.history, second.prefix, second.beam_size) == (" w1 w2 w3 w4 w5", "", 1)


def test_unreliable_text_is_never_context():
    rig = Rig()
    rig.play(speak(5, 1.0, 5, 1.0)[0], lambda request: replace(hear(request), reliable=False))
    assert not rig.of(Partial)
    assert {(request.history, request.prefix) for request in rig.asked} == {("", "")}


def test_a_backlog_is_decoded_in_one_window_and_divided_at_its_pauses():
    rig = Rig()
    rig.play(speak(3, 1.0, 3, 5.0, 3, 1.0)[0], model=None)
    rig.answer()
    assert len(finals_asked(rig)) == 2
    assert [final.segment.text for final in rig.of(Final)] == [" w1 w2 w3", " w4 w5 w6", " w7 w8 w9"]
    assert rig.of(Final)[2].segment.start_sample == pytest.approx(to_samples(7.8), abs=512)


@pytest.mark.parametrize("live", [True, False])
def test_fast_audio_skips_partials_and_runs_long_windows_side_by_side(live):
    rig = Rig(live=live)
    audio, text = speak(*[10, 0.8] * 50)
    rig.play(audio, model=None, speed=50)
    assert len(rig.running) == BULK_WINDOWS
    assert all(
        len(request.samples) > to_samples(22) and request.priority is Priority.FILE for request in rig.running[1:]
    )
    rig.finish()
    assert (rig.text, rig.of(Partial)) == (text, [])


def test_a_partial_that_was_no_speech_is_withdrawn():
    rig = Rig()
    rig.play(
        speak(4, 1.0)[0], lambda request: hear(request) if request.priority is Priority.PARTIAL else Hypothesis("")
    )
    [final] = rig.of(Final)
    assert (final.segment.text, final.segment.start_sample) == ("", rig.of(Partial)[0].segment.start_sample)


def test_a_failed_final_is_tried_once_more():
    rig = Rig(partials=False)
    rig.play(speak(4, 1.0)[0], model=None)
    assert rig.session.fail(rig.running[0])
    rig.advance()
    assert not rig.session.fail(rig.running[0])


def test_a_weak_first_guess_at_the_language_is_revisited_and_a_sure_one_kept():
    rig = Rig(languages=())
    rig.play(speak(2, 1.0)[0], lambda request: hear(request, "en", 0.4))
    rig.play(speak(12, 1.0)[0], lambda request: hear(request, "fr", 0.99))
    assert [event.code for event in rig.of(LanguageDetected)] == ["en", "fr"]
    assert {request.languages for request in finals_asked(rig)} == {()}
    rig.play(speak(4, 1.0)[0], lambda request: hear(request, "fr"))
    assert rig.asked[-1].languages == ("fr",)


def test_the_language_can_be_detected_at_each_turn_among_a_list():
    rig = Rig(languages=("en", "fr"), language_per_turn=True)
    for language in ("fr", "en", "fr"):
        rig.play(speak(12, 1.0)[0], lambda request, language=language: hear(request, language))
    assert [final.segment.language for final in rig.of(Final)] == ["fr", "en", "fr"]
    assert {(request.languages, request.history, request.prefix) for request in finals_asked(rig)} == {
        (("en", "fr"), "", "")
    }


def test_a_model_without_word_times_still_gives_every_utterance():
    rig = Rig(replace(CAPABILITIES, word_times=False), live=False)
    audio, text = speak(*[5, 1.0] * 4)
    rig.play(audio, model=None)
    rig.finish()
    assert (rig.text, len(rig.of(Final))) == (text, 4)
    assert not any(request.word_times for request in rig.asked)


def test_a_suspended_session_leaves_the_open_utterance_to_be_sent_again():
    rig = Rig(start_sample=to_samples(100))
    rig.play(speak(3, 1.0, 3)[0])
    rig.session.suspend()
    rig.advance()
    assert rig.session.done
    assert rig.text == " w1 w2 w3"
    until = max(event.until_sample for event in rig.of(Final | Progress))
    assert to_samples(100.9) <= until <= to_samples(101.9)


def test_the_pause_can_be_set():
    rig = Rig(vad=VadOptions(pause_ms=1500))
    rig.play(speak(3, 1.0, 3, 2.0)[0])
    assert len(rig.of(Final)) == len(rig.of(TurnEnded)) == 1


def test_a_window_in_which_the_model_passes_over_a_sentence_is_decoded_again_in_parts():
    def forgetful(request):
        heard = hear(request)
        return replace(heard, words=heard.words[:6] + heard.words[12:])

    rig = Rig(live=False)
    audio, text = speak(6, 1.0, 6, 1.0, 6)
    rig.play(audio, model=None)
    rig.finish(forgetful)
    assert (rig.text, len(rig.asked)) == (text, 4)


def test_a_recording_with_little_speech_does_not_hold_its_window_open():
    rig = Rig(live=False)
    audio, text = speak(3, 100.0)
    rig.play(audio)
    assert (rig.text, rig.of(Progress)[-1].until_sample > to_samples(98)) == (text, True)
