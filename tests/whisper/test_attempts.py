"""The checks on a pass, with outputs that a model gives when it fails."""

import pytest

from tests.support import silence
from whisper_live.errors import OptionError
from whisper_live.whisper.attempts import attempts
from whisper_live.whisper.job import Output
from whisper_live.whisper.languages import language_code
from whisper_live.whisper.recognizer import Priority, Request
from whisper_live.whisper.vocabulary import MAX_POSITIONS

SENTENCE = " The train leaves the station at seven."


@pytest.fixture
def run(tiny_vocabulary):
    def run(*texts, seconds=4, full_window=False, scores=(-0.2, 0.0), **request):
        """The jobs that are asked for and the hypothesis, if the model answers with these texts in turn."""
        plan = attempts(Request(silence(seconds), **{"languages": ("en",)} | request), tiny_vocabulary, full_window)
        jobs = [next(plan)]
        for text in texts:
            tokens = (tiny_vocabulary.encode(text) if isinstance(text, str) else text)[: jobs[-1].max_tokens]
            times = (tuple(range(0, 320 * len(tokens) + 1, 320)), (1.0,) * len(tokens)) if jobs[-1].align else ()
            try:
                jobs.append(plan.send(Output(tokens, *scores, jobs[-1].languages[0], 1.0, *times)))
            except StopIteration as done:
                assert len(jobs) == len(texts)
                return jobs, done.value
        raise AssertionError("one more pass was asked for")

    return run


def test_the_window_is_sized_to_the_speech_unless_that_is_turned_off(run):
    assert run(SENTENCE)[0][0].window_frames == 700
    assert run(SENTENCE, full_window=True)[0][0].window_frames == 3000


@pytest.mark.parametrize(
    "bad", [" so" * 100, SENTENCE * 2, SENTENCE + " The train leaves the station at", " Go home. Go home."]
)
def test_a_loop_or_an_echo_is_tried_again_in_a_full_window_without_context(run, bad):
    (first, second), hypothesis = run(bad, SENTENCE, history=" Before.")
    assert (len(first.head) > 1, len(second.head), second.window_frames) == (True, 1, 3000)
    assert (hypothesis.text, hypothesis.reliable) == (SENTENCE, True)


def test_a_loop_that_no_attempt_escapes_is_cut_to_one_round_and_marked(run):
    jobs, hypothesis = run(*[" Well" + " I mean" * 100] * 3, word_times=True)
    assert jobs[-1].temperature > 0
    assert (hypothesis.text, hypothesis.reliable) == (" Well I mean", False)
    assert [word.text for word in hypothesis.words] == [" Well", " I", " mean"]


def test_what_was_really_said_twice_or_twenty_times_stays(run):
    assert run(" No, no, no.")[1].text == " No, no, no."
    for text in (SENTENCE * 2, " Go," * 20):
        assert run(text, text, seconds=8)[1].text == text


def test_a_partial_is_not_tried_again_but_loses_its_echo(run):
    assert run(SENTENCE * 2, priority=Priority.PARTIAL)[1].text == SENTENCE
    assert not run(" so" * 100, priority=Priority.PARTIAL)[1].reliable


def test_a_model_that_stops_after_the_prefix_gets_the_new_audio_alone(run):
    (_, second), hypothesis = run("", SENTENCE, prefix=" Hello.", prefix_samples=16000, word_times=True)
    assert (len(second.samples), second.prefix, hypothesis.words[0].start_sample) == (48000, (), 16000)


def test_punctuation_that_belongs_to_the_prefix_is_dropped(run):
    assert run(". And then", prefix=" Hello", prefix_samples=16000)[1].text == " And then"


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
