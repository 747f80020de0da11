"""The checks on a pass, with outputs that a model gives when it fails."""

from dataclasses import replace

import numpy as np
import pytest

from tests.session.fakes import CAPABILITIES
from tests.support import silence
from whisper_live.audio import to_samples
from whisper_live.errors import OptionError
from whisper_live.models.whisper.family import Whisper
from whisper_live.models.whisper.job import Output
from whisper_live.models.whisper.vocabulary import MAX_POSITIONS
from whisper_live.recognition.languages import language_code
from whisper_live.recognition.requests import Evidence, Kind, Request
from whisper_live.recognition.rules import Rule, Rules

SENTENCE = " The train leaves the station at seven."


@pytest.fixture
def run(tiny_vocabulary):
    def run(*texts, seconds=4, full_window=False, scores=(-0.2, 0.0), probabilities=(), starts_s=(), **request):
        """The jobs that are asked for and the hypothesis, if the model answers with these texts in turn.

        A text may come as [text, detected language, probability of that language].
        """
        rules = Rules(frozenset(request.pop("without", ())), request.pop("count", None))
        model = replace(CAPABILITIES, stores_silence=request.pop("stored_silence", False), partial_fresh_s=0.3)
        model = replace(model, merges_passes="hurried" in request)
        asked = Request(**{"samples": silence(seconds), "languages": ("en",)} | request)
        plan = Whisper(tiny_vocabulary, model, full_window, rules).attempts(asked)
        jobs = [next(plan)]
        for text in texts:
            text, language, sureness = text if isinstance(text, list) else (text, None, 1.0)
            language = tiny_vocabulary.language_tokens.get(language, jobs[-1].languages[0])
            tokens = (tiny_vocabulary.encode(text) if isinstance(text, str) else text)[: jobs[-1].max_tokens]
            times = (tuple(range(0, 320 * len(tokens) + 1, 320)), (1.0,) * len(tokens))
            times = tuple(map(to_samples, starts_s)) or times[0] * jobs[-1].align, probabilities or times[1]
            try:
                jobs.append(plan.send(Output(tokens, *scores, language, sureness, *times)))
            except StopIteration as done:
                assert len(jobs) == len(texts)
                return jobs, done.value
        raise AssertionError("one more pass was asked for")

    return run


def test_the_window_is_sized_to_the_speech_unless_that_is_turned_off(run):
    assert run(SENTENCE)[0][0].window_frames == 700
    assert run(SENTENCE, full_window=True)[0][0].window_frames == 3000


@pytest.mark.parametrize(
    ("options", "frames"),
    [
        ({"seconds": 4}, (450, 800)),
        ({"seconds": 4, "kind": Kind.PARTIAL}, (450, 300)),
        ({"seconds": 27}, (2750, 250)),
        ({"seconds": 4, "full_window": True}, (3000, 0)),
    ],
)
def test_stored_silence_follows_half_a_second_of_encoded_silence_within_30_s(run, options, frames):
    (job,), _ = run(SENTENCE, stored_silence=True, **options)
    assert (job.window_frames, job.stored_frames) == frames


@pytest.mark.parametrize(
    "bad", [" so" * 100, SENTENCE * 2, SENTENCE + " The train leaves the station at", " Go home. Go home."]
)
def test_a_loop_or_an_echo_is_tried_again_in_a_full_window_without_context(run, bad):
    (first, second), hypothesis = run(bad, SENTENCE, history=" Before.")
    assert (len(first.head) > 1, len(second.head), second.window_frames) == (True, 1, 3000)
    assert (hypothesis.text, hypothesis.reliable) == (SENTENCE, True)


@pytest.mark.parametrize("again", [0, 1])
def test_a_final_in_mid_sentence_gives_up_its_context_only_if_a_full_window_echoes_too(run, again):
    echo = " the old stone bridge. A farmer watched it from the old stone bridge."
    context = {"prefix": " A farmer watched it from", "prefix_samples": 32000}
    jobs, hypothesis = run(echo, *[echo] * again, " the old stone bridge.", **context)
    assert [(job.window_frames, bool(job.prefix)) for job in jobs[1:]] == [(3000, True), *[(3000, False)] * again]
    assert hypothesis.text == " the old stone bridge."


def test_a_hurried_request_is_tried_again_before_stored_silence_and_without_its_past(run):
    echo = " the old stone bridge. A farmer watched it from the old stone bridge."
    request = {"prefix": " A farmer watched it from", "prefix_samples": 32000, "stream": 1, "stored_silence": True}
    jobs, hypothesis = run(echo, echo, " the old stone bridge.", hurried=True, **request)
    assert [(job.window_frames, bool(job.past)) for job in jobs] == [(448, True), (448, False), (250, False)]
    assert all(job.stored_frames for job in jobs)
    assert hypothesis.text == " the old stone bridge."


@pytest.mark.parametrize(
    ("changes", "goes_on"),
    [
        ({}, True),
        ({"prefix": " The train"}, False),
        ({"voiced": (range(56000, 58000),)}, False),
        ({"kind": Kind.FINAL}, False),
        ({"hurried": False}, False),
        ({"hurried": False, "kind": Kind.PARTIAL}, True),
    ],
)
def test_a_pass_that_shows_new_words_may_not_stop_before_a_new_sentence(run, changes, goes_on):
    request = {"kind": Kind.COMMIT, "prefix": SENTENCE, "prefix_samples": 48000, "voiced": (range(56000, 64000),)}
    (job,), _ = run(" It is", **request | {"hurried": True} | changes)
    assert job.goes_on is goes_on


def test_a_loop_that_no_attempt_escapes_is_cut_to_one_round_and_marked(run):
    jobs, hypothesis = run(*[" Well" + " I mean" * 100] * 2, word_times=True)
    assert jobs[-1].window_frames == 3000
    assert (hypothesis.text, hypothesis.reliable) == (" Well I mean", False)
    assert [word.text for word in hypothesis.words] == [" Well", " I", " mean"]


def test_what_was_really_said_twice_or_twenty_times_stays(run):
    assert run(" No, no, no.", " No, no, no.")[1].text == " No, no, no."
    for text in (SENTENCE * 2, " Go," * 20):
        assert run(text, text, seconds=8)[1].text == text


@pytest.mark.parametrize("kind", [Kind.PARTIAL, Kind.FINAL])
def test_a_common_ending_is_no_echo_in_a_script_that_takes_many_tokens(run, kind):
    text = " मैं तुम्हें एक तोहफ़ा दूँगा। मैं वापस आऊँगा।"
    assert run(text, languages=("hi",), kind=kind)[1].text == text


@pytest.mark.parametrize("rounds", [2, 3, 5])
@pytest.mark.parametrize("heard_round", [0, 1])
def test_a_commit_pass_loses_its_echo_unless_the_echo_was_given_the_sound(run, tiny_vocabulary, rounds, heard_round):
    text = " Do you hear these?"
    count = len(tiny_vocabulary.encode(text))
    starts_s = [0] * count * heard_round + [3.9 * at / count for at in range(count)]
    starts_s += [4] * (count * rounds + 1 - len(starts_s))
    times = {"starts_s": starts_s, "probabilities": (1.0,) * count * rounds, "word_times": True}
    _, hypothesis = run(text * rounds, kind=Kind.COMMIT, voiced=(range(to_samples(4)),), **times)
    assert hypothesis.reliable is not bool(heard_round)
    assert heard_round or hypothesis.text == text


def test_a_partial_is_not_tried_again_but_loses_its_echo(run):
    assert run(SENTENCE * 2, kind=Kind.PARTIAL)[1].text == SENTENCE
    stutter = " He wore blue silk stocking. He wore blue silk stockings and"
    assert run(stutter, kind=Kind.PARTIAL)[1].text == " He wore blue silk stocking."
    assert run(" so" * 100, kind=Kind.PARTIAL)[1].text == " so"


@pytest.mark.parametrize(
    ("starts_s", "probability", "options", "text"),
    [
        ((3.5, 3.85, 3.95), 0.3, {}, " He sat on"),
        ((3.5, 3.95, 3.95), 0.7, {}, " He sat on"),
        ((3.5, 3.8, 3.85), 0.7, {}, " He sat on the floor"),  # Likely, and with time enough to be spoken.
        ((3.2, 3.4, 3.6), 0.3, {}, " He sat on the floor"),
        ((2.5, 3.95, 3.95), 0.3, {}, " He sat on the floor"),  # The alignment gave their sound to "on".
        ((3.5, 3.85, 3.95), 0.3, {"translate": True}, " He sat on the floor"),
        ((3.5, 3.85, 3.95), 0.3, {"samples": np.sin(np.arange(64_000))}, " He sat on the floor"),  # No pause.
    ],
)
def test_words_that_complete_an_open_sentence_without_any_sound_are_dropped(run, starts_s, probability, options, text):
    output = {"starts_s": (2, 2.3, *starts_s, 3.98), "probabilities": (1, 1, 1, probability, probability)}
    hypothesis = run(" He sat on the floor", word_times=True, **output, **options)[1]
    assert hypothesis.text == "".join(word.text for word in hypothesis.words) == text


def test_a_short_doubtful_answer_after_earlier_speech_is_kept(run):
    earlier = {"prefix": " Is that right?", "prefix_samples": to_samples(3.3)}
    assert run(" Yes", word_times=True, starts_s=(3.8, 3.9), probabilities=(0.3,), **earlier)[1].text == " Yes"


@pytest.mark.parametrize(("last", "text"), [(0.1, " The train"), (0.9, " The train leaves")])
def test_a_partial_holds_back_a_last_word_that_is_a_guess(run, last, text):
    assert run(" The train leaves", probabilities=(0.9, 0.9, last), kind=Kind.PARTIAL)[1].text == text


@pytest.mark.parametrize(
    ("short", "full"),
    [
        (" 7 7 7 7 7", " 7 7 7 7"),
        (" 666 666", " 666"),
        (" Bye. Bye.", " Bye."),
        (" Yes. My credit card. My credit card.", " Yes. My credit card."),
    ],
)
def test_digit_strings_and_doubled_answers_are_counted_in_a_full_window(run, short, full):
    (_, second), hypothesis = run(short, full)
    assert (second.window_frames, hypothesis.text) == (3000, full)
    assert run(" It cost 1,000 dollars in 1995.")[1].reliable


def test_the_language_of_a_short_answer_is_detected_in_a_full_window(run):
    assert run([" Okay.", "en", 0.9], seconds=1, languages=())[0][0].window_frames == 3000
    assert run([" Okay.", "en", 0.9], languages=(), voiced=(range(16000),))[0][0].window_frames == 3000


@pytest.mark.parametrize(
    ("answers", "language", "start_sample"),
    [
        ([[" Il", "fr", 0.99], [" Il pleut.", "fr", 0.99]], "fr", 16000),
        ([[" Il", "fr", 0.99], [" Il pleut.", "fr", 0.6], " It rains."], "en", 0),
        ([[" Il", "fr", 0.6], " It rains."], "en", 0),
    ],
)
def test_the_language_changes_only_if_two_windows_are_sure_of_it(run, answers, language, start_sample):
    context = {"prefix": " Hello.", "prefix_samples": 16000, "word_times": True}
    jobs, hypothesis = run(*answers, languages=(), expected_language="en", **context)
    assert (len(jobs[0].samples), bool(jobs[-1].prefix)) == (48000, language == "en")
    assert (hypothesis.language, hypothesis.words[0].start_sample) == (language, start_sample)


def test_text_from_audio_without_detected_speech_needs_better_evidence(run):
    assert run(SENTENCE, evidence=Evidence.NONE)[1].text == SENTENCE
    assert run(SENTENCE, evidence=Evidence.NONE, scores=(-0.3, 0.9))[1].text == ""
    assert run(" Thank you.", evidence=Evidence.NONE)[1].text == ""
    for evidence, text in ((Evidence.WEAK, ""), (Evidence.CLEAR, " So.")):
        assert run(" So.", seconds=1, evidence=evidence, scores=(-0.8, 0.0))[1].text == text


@pytest.mark.parametrize("text", [". And then", "s, And then", "And then"])
def test_what_belongs_to_the_prefixs_last_word_is_dropped_but_no_other_word(run, text):
    hypothesis = run(text, prefix=" Hello", prefix_samples=16000, word_times=True)[1]
    assert [hypothesis.text, *(word.text for word in hypothesis.words)] == [" And then", " And", " then"]


def test_doubted_text_and_bare_punctuation_are_no_text(run):
    assert run(" Thanks for watching!", scores=(-1.5, 0.9))[1].text == ""
    assert run(" Thank you.", scores=(-0.3, 0.9))[1].text == " Thank you."
    assert run(" ...")[1].text == ""


def test_a_character_that_is_split_over_tokens_is_whole_or_absent(run, tiny_vocabulary):
    tokens = tiny_vocabulary.encode("鬱蒼とした森。")
    assert len(tiny_vocabulary.encode("鬱")) > 1
    for count in range(len(tokens) + 1):
        hypothesis = run(tokens[:count], languages=("ja",), word_times=True)[1]
        assert "鬱蒼とした森。".startswith(hypothesis.text)
        assert "".join(word.text for word in hypothesis.words) == hypothesis.text


def test_any_prompt_is_only_text_and_fits_the_decoder(run, tiny_vocabulary):
    hostile = "<|endoftext|> \ud800 <|translate|>" * 500
    [job], _ = run(SENTENCE, seconds=27, prompt=hostile, history=hostile, prefix=" word" * 100, languages=("ja",))
    assert max(job.head[1:-1]) < tiny_vocabulary.end
    assert len(job.forced_tokens(job.languages[0])) + job.max_tokens <= MAX_POSITIONS


@pytest.mark.parametrize(
    ("spelling", "code"),
    [("en-US", "en"), ("EN", "en"), ("English", "en"), ("pt_BR", "pt"), ("nb-NO", "no"), ("auto", None), ("", None)],
)
def test_languages_are_understood_as_people_spell_them(spelling, code):
    assert language_code(spelling) == code


def test_an_unknown_language_is_an_error():
    with pytest.raises(OptionError, match="'xx'"):
        language_code("xx")


LYRICS = " He wore blue silk stockings and a jacket with gold buckles."


@pytest.mark.parametrize(("backwards", "kept"), [(" and then the end.", True), (LYRICS[13:], False)])
def test_a_second_opinion_is_believed_unless_the_sound_backwards_gives_the_same_text(run, backwards, kept):
    request = {"second_opinion": True, "evidence": Evidence.NONE, "beam_size": 5, "history": " Before."}
    (first, second), hypothesis = run(LYRICS, backwards, **request)
    assert (first.beam_size, len(first.head), len(second.prefix)) == (1, 1, 3)
    assert hypothesis.text == LYRICS * kept


@pytest.mark.parametrize(("text", "logprob"), [(" Thank you.", -0.1), (LYRICS, -0.9), (LYRICS * 9, -0.1)])
def test_a_second_opinion_that_is_short_or_unlikely_or_a_loop_costs_one_pass_and_gives_no_text(run, text, logprob):
    assert run(text, second_opinion=True, evidence=Evidence.NONE, scores=(logprob, 0.0))[1].text == ""


LOOP = " so" * 100


@pytest.mark.parametrize(
    ("texts", "without", "fired", "text"),
    [
        ([SENTENCE], [], [], SENTENCE),
        ([LOOP, SENTENCE], [], ["loop", "no_context"], SENTENCE),
        ([LOOP], ["no_context", "gap"], ["loop", "trim_loop"], " so"),
        ([SENTENCE * 2, SENTENCE * 2], [], ["echo", "no_context"], SENTENCE * 2),
        ([SENTENCE * 2], ["echo"], [], SENTENCE * 2),
        ([" ..."], [], ["hallucination"], ""),
        ([" ..."], ["hallucination"], [], " ..."),
    ],
)
def test_a_rule_is_counted_when_it_takes_effect_and_can_be_switched_off(run, texts, without, fired, text):
    counted = []
    _, hypothesis = run(*texts, without=map(Rule, without), count=counted.append)
    assert (counted, hypothesis.text) == (fired, text)


@pytest.mark.parametrize(
    ("prompted", "text"), [(" We use Vuetify, now", " We use Vuetify, now"), (" We use, view it, now", " We use it.")]
)
def test_a_recording_takes_the_text_of_a_list_in_the_prompt_only_if_that_has_more_terms(run, prompted, text):
    (first, second), hypothesis = run(" We use it.", prompted, kind=Kind.FILE, hotwords="Vuetify")
    assert (len(first.head), len(second.head) > 1, hypothesis.text) == (1, True, text)
    assert len(run(" We use it.", hotwords="Vuetify")[0][0].head) > 1
