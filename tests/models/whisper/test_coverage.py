"""Speech that a pass leaves without words is decoded again. The model here reads each word from its samples' level."""

import unicodedata
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest

from tests.session.fakes import CAPABILITIES
from whisper_live.audio import to_samples
from whisper_live.models.whisper.alignment import timed_words
from whisper_live.models.whisper.coverage import first_gap, without_overlap
from whisper_live.models.whisper.family import Whisper
from whisper_live.models.whisper.job import Output
from whisper_live.recognition.requests import Hypothesis, Request, Word

WORD_SAMPLES = to_samples(0.3)
CONSONANTS = "কখগঘচছজঝটঠ"


def spelled(number, language):
    if language == "en":
        return " w" + "".join("abcdefghij"[int(digit)] for digit in str(number))
    return " " + "".join(CONSONANTS[int(digit)] + vowel for digit, vowel in zip(f"{number:02}", "িা", strict=True))


def speech(word_counts, language="en", **options):
    """A request for sentences of these lengths, with pauses between them, and its right text."""
    pieces, voiced, count = [], [], 0
    for length in word_counts:
        pieces.append(np.zeros(to_samples(0.5)))
        start = sum(map(len, pieces))
        pieces.append(np.repeat(0.2 + np.arange(count, count + length) / 200, WORD_SAMPLES))
        voiced.append(range(start, start + length * WORD_SAMPLES))
        count += length
    samples = np.concatenate(pieces).astype(np.float32)
    samples[::2] *= -1
    request = Request(samples, languages=(language,), voiced=tuple(voiced), **{"word_times": True} | options)
    return request, "".join(spelled(number, language) for number in range(count))


def decode(request, vocabulary, skips=lambda job, number: False, logprob=lambda job: -0.2):
    plan, jobs, output = Whisper(vocabulary, CAPABILITIES).attempts(request), [], None
    try:
        while True:
            jobs.append(job := plan.send(output))
            tokens, starts, end, at = [], [], 0, 0
            for level, run in groupby(np.abs(job.samples).tolist()):
                start, at = at, at + len(list(run))
                number = max(0, round((level - 0.2) * 200))
                word = spelled(number, request.languages[0])
                if level and word + " " not in vocabulary.decode(job.prefix) + " " and not skips(job, number):
                    tokens += (encoded := vocabulary.encode(word))
                    starts += np.linspace(start, at, len(encoded), endpoint=False, dtype=int).tolist()
                    end = at
            tokens = tuple(tokens[: job.max_tokens])
            times = tuple([*starts, end][: len(tokens) + 1]) if tokens and job.align else ()
            output = Output(tokens, logprob(job), 0.0, job.languages[0], 1.0, times, (1.0,) * len(tokens))
    except StopIteration as done:
        return jobs, done.value


def test_covered_speech_costs_one_pass(tiny_vocabulary):
    request, text = speech([5, 1, 20])
    jobs, hypothesis = decode(request, tiny_vocabulary)
    assert (len(jobs), hypothesis.text) == (1, text)


@pytest.mark.parametrize("lost", [range(6), range(6, 12), range(12, 18), range(7, 11), range(3, 18)])
@pytest.mark.parametrize("word_counts", [[6, 6, 6], [18]])
def test_words_that_a_pass_skips_come_back_once_and_in_their_place(tiny_vocabulary, word_counts, lost):
    request, text = speech(word_counts)
    whole = decode(request, tiny_vocabulary)[1]
    _, hypothesis = decode(request, tiny_vocabulary, lambda job, number: job.window_frames < 3000 and number in lost)
    assert (hypothesis.text, hypothesis.reliable) == (text, True)
    assert [word.start_sample for word in hypothesis.words] == [word.start_sample for word in whole.words]


@pytest.mark.parametrize(
    ("word_counts", "word_times"), [([70], True), ([20, 25, 25], True), ([12, 14, 16, 14, 14], False)]
)
def test_a_script_that_needs_more_tokens_than_a_pass_has_is_continued(tiny_vocabulary, word_counts, word_times):
    request, text = speech(word_counts, "bn", word_times=word_times, retry=False)
    assert len(tiny_vocabulary.encode(text)) > 2 * 224
    _, hypothesis = decode(request, tiny_vocabulary)
    assert (hypothesis.text, hypothesis.reliable) == (text, True)


@pytest.mark.parametrize("context", [{"prompt": "wa wb wc"}, {"hotwords": "wa"}, {"history": " wa wb wc"}])
@pytest.mark.parametrize("swallowed", [3, 8])
def test_a_prompt_that_swallows_the_opening_words_is_left_out(tiny_vocabulary, context, swallowed):
    request, text = speech([8], **context)
    jobs, hypothesis = decode(request, tiny_vocabulary, lambda job, number: len(job.head) > 1 and number < swallowed)
    assert (hypothesis.text, len(jobs), jobs[-1].hotwords) == (text, 2, request.hotwords)


@pytest.mark.parametrize("detected", [True, False])
def test_a_model_that_stops_after_the_prefix_gets_the_new_audio_alone(tiny_vocabulary, detected):
    request, text = speech([4], prefix=" Hello.", prefix_samples=8000)
    request = replace(request, voiced=request.voiced * detected)
    jobs, hypothesis = decode(request, tiny_vocabulary, lambda job, number: bool(job.prefix))
    assert (hypothesis.text, len(jobs), hypothesis.words[0].start_sample) == (text, 2, 8000)


@pytest.mark.parametrize(
    ("text", "gap"),
    [(" It is $135.", None), (" It is not at all a consideration", None), (" It is not at all so", 16000)],
)
def test_a_number_or_a_long_word_may_stand_for_more_speech(tiny_vocabulary, text, gap):
    tokens = tiny_vocabulary.encode(text)
    starts = (*np.linspace(0, 16000, len(tokens), dtype=int).tolist(), 36000)
    request = Request(np.zeros(36000, np.float32), voiced=(range(36000),))
    assert first_gap(request, Output(tokens, 0, 0, token_starts=starts), tiny_vocabulary) == gap


@pytest.mark.parametrize(
    ("text", "starts", "again", "logprob"),
    [
        (" that is fine", (16000, 38000, 42000, 47000), " And, that is fine", -0.2),
        ("", (), " And,", -0.2),
        (" that is fine", (16000, 38000, 42000, 47000), " Ant hat is vine", -1.2),
    ],
)
def test_a_drawn_out_word_at_the_end_of_the_prefix_is_not_doubled_and_costs_no_text(
    tiny_vocabulary, text, starts, again, logprob
):
    known = {"prefix": " receiving and", "prefix_samples": 16000, "voiced": (range(16000, 48000),), "word_times": True}
    plan = Whisper(tiny_vocabulary, CAPABILITIES).attempts(
        Request(np.zeros(48000, np.float32), languages=("en",), **known)
    )

    def output(text, starts, logprob=-0.2):
        return Output(tiny_vocabulary.encode(text), logprob, 0, None, 1, starts, (1,) * (len(starts) - 1))

    next(plan)
    assert not plan.send(output(text, starts)).prefix
    even = np.linspace(0, 31000, len(tiny_vocabulary.encode(again)) + 1, dtype=int)
    with pytest.raises(StopIteration) as done:
        plan.send(output(again, tuple(even.tolist()), logprob))
    assert done.value.value.text == text


@pytest.mark.parametrize(
    ("before", "text", "kept"),
    [
        (" Well. Is there much", " is there much more?", " more?"),
        (" Breathe out.", " Breathe out. Now rest.", " Breathe out. Now rest."),
        (" breathe out", " breathe out", " breathe out"),
        (" this", " is it", " is it"),
    ],
)
def test_words_that_were_timed_too_early_do_not_stand_on_both_sides_of_a_cut(before, text, kept):
    words = tuple(Word(" " + word, 0, 1, 1.0) for word in text.split())
    assert without_overlap(before, Hypothesis(text, (), words)).text == kept


def test_a_guess_at_a_gap_is_no_text_and_the_attempts_end(tiny_vocabulary):
    request, text = speech([6, 6])
    skips, logprob = (lambda job, n: job.window_frames < 3000 and n >= 6), lambda job: -job.window_frames / 2000
    assert decode(request, tiny_vocabulary, skips, logprob)[1].text == text[: text.index(spelled(6, "en"))]
    jobs, hypothesis = decode(speech([4] * 12)[0], tiny_vocabulary, lambda job, number: True)
    assert (hypothesis.text, len(jobs) < 32) == ("", True)


@pytest.mark.parametrize(
    ("text", "spaced", "words"),
    [
        (" அவர்கள் வந்தார்கள்", True, [" அவர்கள்", " வந்தார்கள்"]),
        ("ที่เป็น", False, ["ที่", "เป็", "น"]),
        ("は PUSHING 4140円", False, ["は", " PUSHING", " 4140", "円"]),
        ("はワシントン・ニュースの", False, ["は", "ワシントン・", "ニュース", "の"]),
    ],
)
def test_no_word_begins_with_a_mark_or_within_a_run_of_latin_or_katakana(tiny_vocabulary, text, spaced, words):
    tokens = tuple(token for character in text for token in tiny_vocabulary.encode(character))
    output = Output(tokens, 0, 0, token_starts=tuple(range(len(tokens) + 1)), token_probabilities=(1,) * len(tokens))
    assert [word.text for word in timed_words(output, tiny_vocabulary, spaced)] == words


@pytest.mark.parametrize(("language", "text"), [("hi", "ें यह घर है"), ("bn", "ি এটা বাড়ি"), ("th", "้บ้าน")])
def test_a_mark_that_continues_the_prefix_does_not_begin_the_text(tiny_vocabulary, language, text):
    request = Request(np.zeros(32000, np.float32), languages=(language,), prefix=" x", prefix_samples=8000)
    plan = Whisper(tiny_vocabulary, CAPABILITIES).attempts(request)
    job = next(plan)
    with pytest.raises(StopIteration) as done:
        plan.send(Output(tiny_vocabulary.encode(text), -0.2, 0, job.languages[0]))
    kept = done.value.value.text
    assert kept in (text[1:], text[2:])
    assert unicodedata.category(kept.lstrip()[0]) == "Lo"
