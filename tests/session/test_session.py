from dataclasses import replace

import numpy as np
import pytest

from tests.session.fakes import CAPABILITIES, Rig, hear, punctuate, speak
from whisper_live.audio import to_samples
from whisper_live.audio.vad import FRAME_SAMPLES
from whisper_live.models.whisper import windows
from whisper_live.recognition.requests import LOAD_LEVELS, SPARE_LEVEL, Evidence, Hypothesis, Kind, Priority
from whisper_live.session.events import (
    Final,
    Flushed,
    LanguageDetected,
    Notice,
    Partial,
    Progress,
    TurnEnded,
    TurnPaused,
    TurnResumed,
    TurnStarted,
)
from whisper_live.session.options import SemanticTurns, VadOptions
from whisper_live.session.planner import BUDGETS
from whisper_live.session.turns import finish_confidence


def finals_asked(rig):
    return [request for request in rig.asked if request.priority is not Priority.PARTIAL]


def committed_text(rig):
    last = rig.of(Partial | Final)[-1]
    return rig.text + (last.segment.text[: last.committed] if isinstance(last, Partial) else "")


def test_there_is_a_budget_for_each_load_level():
    assert len(BUDGETS) == LOAD_LEVELS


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
    rig.play(speak(5)[0], lambda request: Hypothesis(next(texts, " a cap")))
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


@pytest.mark.parametrize(("delay_s", "finals"), [(0, 1), (0.3, 0)])
def test_a_slow_model_risks_no_final_on_a_short_pause_just_after_a_commit_pass(delay_s, finals):
    rig = Rig()
    audio, due_s = speak(10, 0.3, 3)[0], None
    for at in range(0, len(audio), to_samples(0.1)):
        rig.feed(audio[at : at + to_samples(0.1)])
        if rig.running and rig.now_s >= (due_s := due_s or rig.now_s + delay_s - 0.01):
            due_s = None
            rig.answer()
    assert any(request.word_times and request.kind is Kind.COMMIT for request in rig.asked)
    assert len(finals_asked(rig)) == finals


@pytest.mark.parametrize(
    ("load_level", "commit_padding_s", "commit_s", "final_s"),
    [(0, 1, 4, 10), (0, None, 10, 10), (SPARE_LEVEL, None, 30, 30)],
)
def test_windows_are_padded_as_the_model_and_its_load_allow(load_level, commit_padding_s, commit_s, final_s):
    rig = Rig(model := replace(CAPABILITIES, commit_padding_s=commit_padding_s))
    rig.load_level = load_level
    rig.play(speak(9, 1.0)[0])
    windows_s = [
        windows.frames(request, model)[0] / windows.FRAMES_PER_S for request in rig.asked if request.word_times
    ]
    assert windows_s == [commit_s, final_s]


@pytest.mark.parametrize(
    ("stores", "live", "load_level", "partials", "others"),
    [
        (True, True, 0, {True}, {True}),
        (True, True, SPARE_LEVEL, {True}, {False}),
        (True, False, 0, set(), {False}),
        (False, True, 0, {False}, {False}),
    ],
)
def test_live_passes_use_stored_silence_unless_full_windows_are_affordable(stores, live, load_level, partials, others):
    rig = Rig(model := replace(CAPABILITIES, stores_silence=stores), live=live)
    rig.load_level = load_level
    rig.play(speak(9, 1.0)[0])
    rig.finish()
    assert {windows.frames(request, model)[1] > 0 for request in rig.asked if not request.word_times} == partials
    assert {windows.frames(request, model)[1] > 0 for request in rig.asked if request.word_times} == others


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


def test_a_final_continues_the_audio_and_text_before_it_and_load_shortens_that():
    audio, text = speak(20, 1.0, 3, 1.0)
    seconds = []
    for load_level in (0, LOAD_LEVELS - 2):
        rig = Rig(history=" earlier")
        rig.load_level = load_level
        rig.play(audio)
        last = finals_asked(rig)[-1]
        assert last.history + last.prefix + " w21 w22 w23" == " earlier" + text
        assert {f"w{n:.0f}" for n in last.samples[: last.prefix_samples] if n} == set(last.prefix.split())
        seconds.append(last.prefix_samples / 16000)
    assert seconds[0] > seconds[1] > 2


@pytest.mark.parametrize("load_level", range(LOAD_LEVELS))
def test_words_are_committed_in_mid_speech_by_passes_that_do_not_grow(load_level):
    rig = Rig()
    rig.load_level = load_level
    audio, text = speak(50)
    rig.play(audio)
    assert not rig.of(Final)
    assert text.startswith(committed_text(rig))
    assert 33 <= len(committed_text(rig).split()) <= 48
    # The last level has a commit pass only every 6 s, so its passes are longer.
    new_s, partial_s = (5.5, 5) if load_level < LOAD_LEVELS - 1 else (7, 7)
    assert max(len(request.samples) - request.prefix_samples for request in rig.asked) < to_samples(new_s)
    assert max(len(request.samples) for request in rig.asked if not request.word_times) < to_samples(partial_s)


def test_the_highest_load_level_saves_on_commit_passes_and_still_shows_words():
    rig = Rig()
    rig.load_level = LOAD_LEVELS - 1
    rig.play(speak(50)[0])
    commits = sum(request.word_times for request in rig.asked)
    assert 0 < 3 * commits <= len(rig.asked) - commits


def test_a_lower_latency_commits_sooner():
    firsts = []
    for latency in ("low", "balanced", "accurate"):
        rig = Rig(latency=latency)
        rig.play(speak(20)[0])
        firsts.append(next(partial.segment.end_sample for partial in rig.of(Partial) if partial.committed))
    assert firsts[0] < firsts[1] < firsts[2]


@pytest.mark.parametrize(
    ("probability", "partials_agree", "commits"), [(0.5, True, True), (0.99, False, True), (0.5, False, False)]
)
def test_a_doubtful_word_waits_for_a_pass_that_agrees(probability, partials_agree, commits):
    def model(request):
        heard = hear(request)
        if not request.word_times and not partials_agree:
            return Hypothesis(" other words")
        return replace(heard, words=tuple(replace(word, probability=probability) for word in heard.words))

    rig = Rig()
    audio, _ = speak(16)
    rig.play(audio[: to_samples(2.5)], model)
    assert committed_text(rig).startswith(" w1") == commits
    rig.play(audio[to_samples(2.5) :], model)
    assert committed_text(rig).startswith(" w1 w2 w3 w4")


def test_a_segment_completes_at_a_sentence_end_without_a_pause():
    rig = Rig()
    rig.play(speak(18)[0], punctuate)
    first = rig.of(Final)[0]
    assert (first.segment.text, first.until_sample) == (" W1 w2 w3 w4 w5 w6 w7.", to_samples(2.1))
    assert not rig.of(TurnEnded)


@pytest.mark.parametrize("word", [" Mrs.", " J.", " p.m.", " well..."])
def test_an_abbreviation_ends_no_segment(word):
    def model(request):
        heard = punctuate(replace(request, prefix=request.prefix.replace(word, " w7.")))
        words = tuple(replace(each, text=each.text.replace(" w7.", word)) for each in heard.words)
        return replace(heard, text=heard.text.replace(" w7.", word), words=words)

    rig = Rig()
    rig.play(speak(24)[0], model)
    assert rig.of(Final)[0].segment.text.endswith(" w14.")


def test_digits_are_never_the_end_of_what_is_committed_or_forced_in_a_final():
    def model(request):
        """Hears the words from the third on as digits."""
        words = hear(
            replace(request, word_times=True, prefix=request.prefix.replace(" ", " w").replace("ww", "w"))
        ).words
        words = (*(replace(w, text=w.text if w.text in (" w1", " w2") else w.text.replace("w", "")) for w in words),)
        return Hypothesis("".join(word.text for word in words), (), words * request.word_times)

    rig = Rig()
    rig.play(speak(16, 1.0, 2, 1.0)[0], model)
    assert {partial.segment.text[: partial.committed] for partial in rig.of(Partial)} == {"", " w1 w2"}
    assert (finals_asked(rig)[-1].prefix, finals_asked(rig)[-1].history) == ("", "")


def test_no_word_is_committed_while_the_language_is_in_doubt():
    rig = Rig(languages=())
    rig.play(speak(15)[0], lambda request: hear(request, "fr", 0.4))
    assert {partial.committed for partial in rig.of(Partial)} == {0}


def test_a_cut_in_unbroken_speech_keeps_the_words_that_were_just_committed():
    for max_speech_s in np.arange(3, 6, 0.1):
        rig = Rig(latency="low", vad=VadOptions(max_speech_s=max_speech_s))
        audio, text = speak(22)
        rig.play(audio)
        promised = ""
        for event in rig.of(Partial | Final):
            assert event.segment.text.startswith(promised)
            promised = event.segment.text[: event.committed] if isinstance(event, Partial) else ""
        rig.finish()
        assert rig.text == text


def test_a_resumed_stream_shows_partials_at_once():
    rig = Rig(start_sample=to_samples(600))
    rig.play(speak(2)[0])
    assert rig.of(Partial)[0].segment.text.startswith(" w1")


@pytest.mark.parametrize("backlog_words", [50, 51, 52, 200])
def test_partials_return_soon_after_a_backlog_has_been_sent(backlog_words):
    rig, (audio, text) = Rig(), speak(backlog_words, 1.0, 20)
    live_from = len(audio) - to_samples(6)
    rig.play(audio[:live_from], speed=100)
    shown = len(rig.of(Partial))
    rig.play(audio[live_from : live_from + to_samples(1.5)])
    assert len(rig.of(Partial)) > shown
    rig.play(audio[live_from + to_samples(1.5) :])
    rig.finish()
    assert rig.text == text


def test_a_recording_that_was_held_up_for_a_moment_is_still_a_recording():
    rig, (audio, _) = Rig(), speak(100, 1.0, 100)
    rig.play(audio[: to_samples(30)], speed=100)
    rig.now_s += 1
    rig.play(audio[to_samples(30) : to_samples(33)], speed=100)
    shown = len(rig.of(Partial))
    rig.play(audio[to_samples(33) :], speed=100)
    assert len(rig.of(Partial)) == shown


def test_a_translation_is_never_committed_before_its_end():
    rig = Rig(translate=True)
    audio, text = speak(20, 1.0)
    rig.play(audio)
    assert (rig.text, {partial.committed for partial in rig.of(Partial)}) == (text, {0})


def test_unreliable_text_is_never_context():
    rig = Rig()
    rig.play(speak(5, 1.0, 5, 1.0)[0], lambda request: replace(hear(request), reliable=False))
    assert not rig.of(Partial)
    assert {(request.history, request.prefix) for request in rig.asked} == {("", "")}


@pytest.mark.parametrize(("words", "probability", "is_context"), [(8, 0.3, False), (8, 0.6, True), (2, 0.3, True)])
def test_many_unlikely_words_are_never_context(words, probability, is_context):
    def model(request):
        heard = hear(request)
        return replace(heard, words=tuple(replace(word, probability=probability) for word in heard.words))

    rig = Rig()
    rig.play(speak(words, 1.0, 2, 1.0)[0], model)
    assert bool(rig.asked[-1].history + rig.asked[-1].prefix) == is_context


def test_a_backlog_is_decoded_in_one_window_and_divided_at_its_pauses():
    rig = Rig()
    rig.play(speak(3, 1.0, 4, 5.0, 2, 1.0)[0], model=None)
    rig.answer(punctuate)
    assert len(finals_asked(rig)) == 2
    assert [final.segment.text for final in rig.of(Final)] == [" W1 w2 w3", " w4 w5 w6 w7.", " W8 w9"]
    assert rig.of(Final)[2].segment.start_sample == pytest.approx(to_samples(8.1), abs=512)


@pytest.mark.parametrize("live", [True, False])
def test_fast_audio_skips_partials_and_runs_long_windows_side_by_side(live):
    rig = Rig(live=live)
    audio, text = speak(*[10, 0.8] * 50)
    rig.play(audio, model=None, speed=50)
    assert len(rig.running) == CAPABILITIES.file_windows
    assert all(
        len(request.samples) > to_samples(22) and request.priority is Priority.FILE for request in rig.running[1:]
    )
    rig.finish()
    assert (rig.text, rig.of(Partial)) == (text, [])


def test_unbroken_speech_in_a_recording_fills_as_many_windows_as_the_model_wants():
    def late(request):
        """Places words 0.2 s too late in every second window."""
        heard = hear(request)
        return replace(heard, words=tuple(word.shifted(3200 * (len(rig.running) % 2)) for word in heard.words))

    rig = Rig(replace(CAPABILITIES, file_windows=12), live=False)
    audio, text = speak(700)
    rig.feed(audio)
    assert len(rig.running) == 12
    rig.finish(late)
    assert rig.text == text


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
    assert rig.asked[-1].languages == ("fr",)


def test_each_turn_is_checked_for_a_change_of_language_before_any_word_is_committed():
    rig = Rig(languages=())
    rig.play(speak(12, 1.0)[0])
    rig.asked.clear()
    rig.play(speak(12, 1.0)[0] * 100, lambda request: hear(request, (*request.languages, "fr")[0]))
    first, *_, last = [request for request in rig.asked if request.word_times]
    assert (first.languages, first.expected_language) == ((), "en")
    assert (last.languages, last.history, last.prefix[:5]) == (("fr",), "", " w100")
    assert [final.segment.language for final in rig.of(Final)] == ["en", "fr"]


def test_the_language_can_be_detected_at_each_turn_among_a_list():
    rig = Rig(languages=("en", "fr"), language_per_turn=True)
    for language in ("fr", "en", "fr"):
        rig.play(speak(12, 1.0)[0], lambda request, language=language: hear(request, language))
    assert [final.segment.language for final in rig.of(Final)] == ["fr", "en", "fr"]
    detecting = [request for request in rig.asked if len(request.languages) > 1]
    assert {(request.expected_language, request.history, request.prefix) for request in detecting} == {("", "", "")}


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


def test_a_suspended_session_completes_its_committed_words():
    rig = Rig()
    rig.play(speak(15)[0])
    promised = committed_text(rig)
    rig.session.suspend()
    rig.advance()
    assert rig.text == promised != ""
    assert rig.of(Final)[-1].until_sample == to_samples(0.3) * len(promised.split())


def feed_undetected(rig, audio, model):
    """As sound in which the voice detector hears no speech."""
    for frames in np.split(audio[: len(audio) // 5120 * 5120], len(audio) // 5120):
        rig.now_s += 0.32
        rig.session.feed(frames, np.zeros(10, np.float32), rig.now_s)
        rig.advance()
        rig.answer(model)


@pytest.mark.parametrize("live", [True, False])
def test_without_use_vad_the_model_gets_what_the_detector_missed(live):
    rig = Rig(use_vad=False, live=live)
    audio, text = speak(70, 1.0, 5, 1.0)
    feed_undetected(rig, audio, hear)
    rig.finish()
    assert (rig.text, rig.of(Notice)) == (text, [])
    assert rig.asked[0].evidence is Evidence.NONE


def test_without_use_vad_a_sound_before_a_muted_microphone_is_decoded_and_let_go():
    rig = Rig(use_vad=False)
    audio, text = speak(1, 40.0)
    audio[400:] = 0  # Too short to open an utterance.
    rig.play(audio)
    assert (rig.text, rig.of(Progress)[-1].until_sample > to_samples(38)) == (text, True)


@pytest.mark.parametrize(("use_vad", "advice"), [(True, "use_vad"), (False, "language")])
def test_a_long_stretch_of_sound_without_text_gets_one_warning(use_vad, advice):
    rig = Rig(use_vad=use_vad)
    noise = np.random.default_rng(0).normal(0, 0.1, to_samples(60)).astype(np.float32)
    feed_undetected(rig, noise[: to_samples(10)], lambda request: Hypothesis(""))
    assert not rig.of(Notice)
    feed_undetected(rig, noise, lambda request: Hypothesis(""))
    [notice] = rig.of(Notice)
    assert advice in notice.message


def speak_turns(audio, full_stop_probability):
    """Return the events other than partials and progress, each with the second at which it came."""
    rig, timed = Rig(semantic_turns=SemanticTurns()), []
    for at in range(0, len(audio), 1600):
        rig.feed(audio[at : at + 1600])
        rig.answer(lambda request: replace(punctuate(request), full_stop_probability=full_stop_probability))
        timed += [(rig.now_s, event) for event in rig.events if not isinstance(event, Partial | Progress)]
        rig.events.clear()
    return rig, timed


@pytest.mark.parametrize(("probability", "delay_s"), [(0.95, 0.15), (0.85, 0.55), (0.65, 2.05)])
def test_a_turn_ends_the_sooner_the_surer_its_text_is_finished(probability, delay_s):
    _, timed = speak_turns(speak(7, 3.0)[0], probability)
    [(ended_s, ended)] = [(at_s, event) for at_s, event in timed if isinstance(event, TurnEnded)]
    assert (ended_s - 2.1, ended.confidence) == (pytest.approx(delay_s, abs=0.11), pytest.approx(probability))
    assert max(at_s for at_s, event in timed if isinstance(event, Final)) < 2.1 + 0.7


@pytest.mark.parametrize(
    ("text", "finished"),
    [
        (" Yes.", True),
        (" What is it for?", True),
        (" It costs $134.", True),
        (" I would like to.", False),
        (" My number is 415 555.", False),
        (" I live at 42 Elm Street.", False),
    ],
)
def test_a_full_stop_is_not_believed_after_words_that_call_for_more(text, finished):
    assert (finish_confidence(Hypothesis(text, full_stop_probability=0.9)) > 0.5) == finished


@pytest.mark.parametrize(
    ("language", "text", "finished"),
    [
        ("de", " Ich rufe dich morgen an.", True),
        ("de", " Ich rufe dich an und.", False),
        ("fr", " Faites-le.", True),
        ("fr", " Il y en a.", True),
        ("es", " Quiero hablar con.", False),
        ("pl", " Zrobię to.", True),
    ],
)
def test_the_words_that_call_for_more_are_those_of_the_language(language, text, finished):
    assert (finish_confidence(Hypothesis(text, language=language, full_stop_probability=0.9)) > 0.5) == finished


@pytest.mark.parametrize(("probability", "prefix_end"), [(0.9, " w7."), (0.1, " w7")])
def test_a_doubtful_full_stop_is_left_out_of_the_context(probability, prefix_end):
    rig, _ = speak_turns(speak(7, 1.0, 2, 1.0)[0], probability)
    assert rig.asked[-1].prefix.endswith(prefix_end)


def test_an_unfinished_turn_goes_on_after_its_pause_and_a_flush_ends_it():
    rig, timed = speak_turns(speak(3, 1.5, 2, 1.0)[0], 0.0)
    assert [type(event) for _, event in timed] == [TurnStarted, Final, TurnPaused, TurnResumed, Final, TurnPaused]
    rig.session.flush()
    rig.advance()
    assert [type(event) for event in rig.events if not isinstance(event, Progress)] == [TurnEnded, Flushed]


def test_the_pause_can_be_set():
    rig = Rig(vad=VadOptions(pause_ms=1500))
    rig.play(speak(3, 1.0, 3, 2.0)[0])
    assert len(rig.of(Final)) == len(rig.of(TurnEnded)) == 1


@pytest.mark.parametrize(("parts", "lost"), [((6, 1.0, 6, 1.0, 6), range(6, 12)), ((1, 1.0, 6, 1.0, 6), range(1))])
def test_a_sentence_or_a_short_turn_that_a_long_window_passes_over_is_decoded_alone(parts, lost):
    def forgetful(request):
        heard = hear(request)
        kept = tuple(word for at, word in enumerate(heard.words) if at not in lost)
        return replace(heard, words=kept) if request is rig.asked[0] else heard

    rig = Rig(live=False)
    audio, text = speak(*parts)
    rig.play(audio, model=None)
    rig.finish(forgetful)
    assert rig.text == text


def test_words_that_went_to_a_neighbour_return_to_their_utterance_and_stand_once():
    def model(request):
        if request is not rig.asked[0]:
            return hear(request)
        first, *words = hear(request).words
        moved = replace(first, start_sample=first.end_sample - 800, end_sample=words[0].start_sample + 5000)
        words[0] = replace(words[0], start_sample=moved.end_sample - 1)
        return Hypothesis(hear(request).text, (), (moved, *words))

    rig = Rig(live=False)
    rig.play(speak(1, 1.0, 3)[0], model=None)
    rig.finish(model)
    assert [final.segment.text for final in rig.of(Final)] == [" w1", " w2 w3 w4"]
    # What got no words may be a noise, so its text must be likely.
    assert [request.evidence for request in rig.asked] == [Evidence.CLEAR, Evidence.WEAK, Evidence.CLEAR]


def test_a_short_turn_that_was_passed_over_between_sentences_is_all_that_is_decoded_again():
    def model(request):
        words = tuple(word for word in punctuate(request).words if word.text != " W8" or request is not rig.asked[0])
        return Hypothesis("".join(word.text for word in words), (), words)

    rig = Rig(live=False)
    audio, text = speak(7, 2.0, 1, 2.0, 6)
    rig.play(audio, model=None)
    rig.finish(model)
    assert (rig.text.lower().replace(".", ""), [hear(request).text for request in rig.asked[1:]]) == (text, [" w8"])


def test_a_word_in_mid_sentence_does_not_cross_a_long_silence():
    def model(request):
        words = list(hear(request).words)
        if request is rig.asked[0]:
            words[3] = replace(words[3], start_sample=words[2].end_sample - 1, end_sample=words[2].end_sample)
        return Hypothesis(hear(request).text, (), tuple(words))

    rig = Rig(live=False)
    rig.play(speak(3, 8.0, 3)[0], model=None)
    rig.finish(model)
    assert [final.segment.text for final in rig.of(Final)] == [" w1 w2 w3", " w4 w5 w6"]


def test_a_window_that_fails_is_divided_at_its_longest_pause_and_keeps_its_language():
    rig = Rig(live=False, languages=())
    rig.play(speak(1, 0.8, 2, 20.0, 1, 0.8, 2)[0], model=None)
    rig.finish(lambda request: replace(hear(request, "fr"), reliable=request is not rig.asked[0]))
    parts = [(hear(request).text, request.expected_language) for request in rig.asked[1:]]
    assert parts == [(" w1 w2 w3", "fr"), (" w4 w5 w6", "fr")]


@pytest.mark.parametrize(("token_count", "prefix_words"), [(1, range(40, 60)), (10, range(1, 9))])
def test_context_is_limited_in_tokens_too(token_count, prefix_words):
    def model(request):
        heard = hear(request)
        return replace(heard, words=tuple(replace(word, token_count=token_count) for word in heard.words))

    rig = Rig(latency="accurate")
    rig.play(speak(30, 1.0, 30, 1.0, 10, 1.0)[0], model)
    assert max(len(request.prefix.split()) for request in rig.asked) in prefix_words


def test_a_request_says_where_its_new_speech_is():
    rig = Rig()
    rig.play(speak(4, 1.0, 3, 0.3, 12, 1.0)[0])
    assert any(request.prefix for request in rig.asked)
    for request in rig.asked:
        marked = np.zeros(len(request.samples), bool)
        for span in request.voiced:
            marked[span.start : span.stop] = True
        assert not marked[: request.prefix_samples].any()
        assert (marked != (request.samples > 0))[request.prefix_samples :].sum() < 5 * FRAME_SAMPLES


def test_a_first_word_that_is_aligned_with_an_earlier_noise_stays_with_its_sentence():
    def model(request):
        noise, *words = hear(request).words
        if noise.text != " w1":
            return hear(request)
        words[:1] = [replace(word, start_sample=noise.start_sample, end_sample=noise.end_sample) for word in words[:1]]
        return Hypothesis("".join(word.text for word in words), (), tuple(words))

    rig = Rig(live=False)
    rig.play(speak(1, 10.0, 6)[0], model=None)
    rig.finish(model)
    assert [final.segment.text for final in rig.of(Final)] == [" w2 w3 w4 w5 w6 w7"]


def test_a_recording_with_little_speech_does_not_hold_its_window_open():
    rig = Rig(live=False)
    audio, text = speak(3, 100.0)
    rig.play(audio)
    assert (rig.text, rig.of(Progress)[-1].until_sample > to_samples(98)) == (text, True)
