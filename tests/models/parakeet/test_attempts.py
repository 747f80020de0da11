"""The family's rules, with a script in place of the model."""

from dataclasses import astuple

import numpy as np
import pytest

from tests.models.parakeet.random_checkpoint import EUROPEAN_PIECES, write_checkpoint, write_tokenizer
from whisper_live.audio import to_samples, to_seconds
from whisper_live.models.family import Plan
from whisper_live.models.parakeet.family import Parakeet, capabilities
from whisper_live.models.parakeet.job import FRAME_SAMPLES, MIN_SAMPLES, Output
from whisper_live.models.parakeet.languages import EUROPEAN_LANGUAGES, language_of, written_with
from whisper_live.models.parakeet.vocabulary import Vocabulary
from whisper_live.recognition.requests import Evidence, Hypothesis, Kind, Request
from whisper_live.recognition.rules import Rule, Rules

WORD_S = 0.4
SENTENCE = "the quick brown fox jumps over one lazy dog and runs far into dark woods"


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    return Vocabulary(write_checkpoint(tmp_path_factory.mktemp("parakeet")) / "tokenizer.json")


def request_for(text, known=0, late_s=0.0, **fields):
    """Unbroken speech, of which the first `known` words are the prefix. Its samples count up, to show their place."""
    words = text.split()
    length, prefix_samples = to_samples(WORD_S * len(words)), to_samples(WORD_S * known + late_s)
    defaults = {"prefix": "".join(f" {word}" for word in words[:known]), "voiced": (range(prefix_samples, length),)}
    samples = np.where(np.arange(length) % 2, 0.5, -0.5).astype(np.float32)
    return Request(samples, prefix_samples=prefix_samples, word_times=True, **defaults | fields)


def heard(vocabulary, text, start_s=0.0, probability=0.99):
    """The output for words that follow each other from `start_s` on. A dash stands for a word that got no token."""
    steps, frames = [], to_samples(WORD_S) // FRAME_SAMPLES
    for index, word in enumerate(text.split()):
        tokens = vocabulary.encode(word) if word != "-" else ()
        first = to_samples(start_s + index * WORD_S) // FRAME_SAMPLES
        for at, token in enumerate(tokens):
            steps.append((token, first + at * (frames - 1) // max(1, len(tokens) - 1), 1, probability))
    return Output(*zip(*steps, strict=True))


def decode(vocabulary, request, *outputs, without=()):
    """The hypothesis, the jobs and the rules that fired. After `outputs`, the model gives nothing."""
    fired, script = [], iter(outputs)
    rules = Rules(frozenset(without), fired.append)
    plan = Plan(request, Parakeet(vocabulary, capabilities("script", "none", vocabulary), rules=rules))
    steps = [plan.first_job]
    while not isinstance(steps[-1], Hypothesis):
        steps.append(plan.advance(next(script, Output())))
    *jobs, hypothesis = steps
    assert "".join(word.text for word in hypothesis.words) == hypothesis.text
    edges = [edge for word in hypothesis.words for edge in (word.start_sample, word.end_sample)]
    assert [request.prefix_samples, *edges, len(request.samples)] == sorted(
        [request.prefix_samples, *edges, len(request.samples)]
    )
    return hypothesis, jobs, fired


def lead_s_of(vocabulary, request):
    """The silence that goes before the request's audio in its first window."""
    return to_seconds(np.flatnonzero(decode(vocabulary, request)[1][0].samples)[0])


@pytest.mark.parametrize(
    ("said", "known", "late_s", "written", "new"),
    [
        ("we met at noon today", 3, 0, "We met at noon today.", " noon today."),
        ("we met at noon today", 3, 0.35, "we met at noon today", " noon today"),
        ("we met at noon today", 3, -0.35, "we met at noon today", " noon today"),
        ("we met at noon today", 3, 0, "he meant it, noon today", " noon today"),
        ("we met at noon today", 3, 0, "- - - noon today", " noon today"),
        ("he said no no no no sir", 4, 0.2, "he said no no no no sir", " no no sir"),
        ("it is 45 67 then", 3, -0.1, "it is 4567 - then", " 67 then"),
        ("we met. at noon", 2, 0, "we met at noon", " At noon"),
    ],
)
def test_the_known_words_are_cut_off_by_text_and_time(vocabulary, said, known, late_s, written, new):
    request = request_for(said, known, late_s)
    hypothesis, jobs, _ = decode(vocabulary, request, heard(vocabulary, written, lead_s_of(vocabulary, request)))
    assert (hypothesis.text, len(jobs)) == (new, 1)


def test_an_empty_window_is_decoded_again_in_each_way_until_it_has_words(vocabulary):
    request = request_for(SENTENCE)
    hypothesis, jobs, fired = decode(vocabulary, request, *[Output()] * 3, heard(vocabulary, SENTENCE, 0.5))
    assert (hypothesis.text, hypothesis.reliable) == (f" {SENTENCE}", True)
    assert fired == [Rule.GAP, Rule.GAP_IN_SILENCE, Rule.GAP_ALONE, Rule.GAP_IN_NOISE]
    assert not jobs[1].samples[:6000].any()
    assert jobs[3].samples[:6000].all()
    assert hypothesis.words[1].start_sample == pytest.approx(to_samples(WORD_S), abs=FRAME_SAMPLES)


@pytest.mark.parametrize("known", [0, 2, 3])
def test_a_skipped_phrase_is_filled_in_and_no_word_is_doubled(vocabulary, known):
    skipped = heard(vocabulary, SENTENCE.replace("fox jumps over one lazy", "- - - - -"))
    hypothesis, jobs, _ = decode(vocabulary, request_for(SENTENCE, known), skipped, heard(vocabulary, SENTENCE, 0.48))
    assert (hypothesis.text.split(), len(jobs)) == (SENTENCE.split()[known:], 2)


def test_a_short_answer_without_a_word_is_decoded_again(vocabulary):
    hypothesis, _, _ = decode(vocabulary, request_for("yes"), Output(), heard(vocabulary, "Yes.", 0.4))
    assert hypothesis.text == " Yes."


def test_speech_that_no_retry_reads_is_counted_and_unreliable(vocabulary):
    guess = heard(vocabulary, SENTENCE, 0.4, probability=0.2)
    hypothesis, _, fired = decode(vocabulary, request_for(SENTENCE), Output(), guess)
    assert (hypothesis.text, hypothesis.reliable) == ("", False)
    assert {Rule.GAP_GUESS, Rule.GAP_LEFT} <= set(fired)


def test_a_window_is_also_tried_without_what_follows_its_longest_pause(vocabulary):
    request = request_for("we are done - so", voiced=(range(19200), range(25600, 32000)))
    hypothesis, jobs, _ = decode(vocabulary, request, *[Output()] * 4, heard(vocabulary, "we are done.", 0.4))
    assert (hypothesis.text, len(jobs[4].samples)) == (" we are done.", 22400 + to_samples(0.8))


@pytest.mark.parametrize("written", ["", "the quick brown"])
def test_words_that_were_shown_stay_if_no_retry_finds_them(vocabulary, written):
    request = request_for(SENTENCE, draft=f" {SENTENCE}")
    hypothesis, _, fired = decode(vocabulary, request, heard(vocabulary, written))
    assert (hypothesis.text, hypothesis.reliable, fired[-1]) == (f" {SENTENCE}", True, Rule.GAP_DRAFT)


def test_a_pause_a_partial_and_a_rule_that_is_off_get_no_retry(vocabulary):
    paused = request_for("one - - - - two", voiced=(range(6400), range(32000, 38400)))
    assert len(decode(vocabulary, paused, heard(vocabulary, "one - - - - two"))[1]) == 1
    assert len(decode(vocabulary, request_for(SENTENCE, kind=Kind.PARTIAL))[1]) == 1
    assert len(decode(vocabulary, request_for(SENTENCE), without=[Rule.GAP])[1]) == 1


@pytest.mark.parametrize(("evidence", "text"), [(Evidence.CLEAR, " oh no"), (Evidence.WEAK, ""), (Evidence.NONE, "")])
def test_unlikely_words_need_the_detectors_evidence(vocabulary, evidence, text):
    request = request_for("oh no", evidence=evidence)
    assert decode(vocabulary, request, heard(vocabulary, "oh no", probability=0.5))[0].text == text


@pytest.mark.parametrize(("probability", "text"), [(0.2, " he began a"), (0.9, " he began a new tale.")])
def test_unlikely_words_at_the_very_end_are_dropped(vocabulary, probability, text):
    request = request_for("he began a -")
    lead_s = lead_s_of(vocabulary, request)
    spoken, added = heard(vocabulary, "he began a", lead_s), heard(vocabulary, "new tale.", lead_s + 1.3, probability)
    output = Output(*map(tuple.__add__, astuple(spoken), astuple(added)))
    assert decode(vocabulary, request, output)[0].text == text


def test_only_a_final_keeps_its_last_mark(vocabulary):
    output = heard(vocabulary, "we are done.", probability=0.9)
    final, commit = (
        decode(vocabulary, request_for("we are done", kind=k), output)[0] for k in (Kind.FINAL, Kind.COMMIT)
    )
    assert (final.text, final.full_stop_probability) == (" we are done.", 0.9)
    assert (commit.text, commit.full_stop_probability) == (" we are done", 0)


@pytest.mark.parametrize(
    ("said", "known", "kind", "lead_s", "window_s"),
    [
        ("oh yes", 0, Kind.FINAL, 0.693, 3.2),
        ("oh yes", 1, Kind.COMMIT, 0.693, 3.2),
        ("oh yes", 0, Kind.PARTIAL, 0.693, 3.2),
        ("oh yes", 1, Kind.PARTIAL, 0, 1.12),
        (SENTENCE, 0, Kind.FILE, 0, 6.32),
    ],
)
def test_a_short_window_is_lengthened_and_its_words_keep_their_times(vocabulary, said, known, kind, lead_s, window_s):
    hypothesis, [job], _ = decode(vocabulary, request_for(said, known, kind=kind), heard(vocabulary, said, lead_s))
    assert len(job.samples) == to_samples(window_s)
    assert np.flatnonzero(job.samples)[0] == pytest.approx(to_samples(lead_s), abs=16)
    assert hypothesis.text.split() == said.split()[known:]
    last_start = to_samples(WORD_S * (len(said.split()) - 1))
    assert hypothesis.words[-1].start_sample == pytest.approx(last_start, abs=FRAME_SAMPLES)


@pytest.mark.parametrize("length", [0, 1, 200])
def test_the_shortest_audio_makes_a_window_that_the_model_can_read(vocabulary, length):
    _, jobs, _ = decode(vocabulary, Request(np.zeros(length, np.float32), Kind.PARTIAL, prefix=" so"))
    assert len(jobs[0].samples) >= MIN_SAMPLES


@pytest.mark.parametrize(
    ("text", "expected", "language"),
    [
        ("Guten Morgen, wie geht es dir?", "", "de"),
        ("Hola, buenos días a todos.", "en", "es"),
        ("Сегодня хорошая погода, и мы пойдём гулять.", "", "ru"),
        ("Hello.", "", "en"),
        ("Okay.", "fr", "fr"),
        ("4 5 6 7", "pl", "pl"),
    ],
)
def test_the_language_is_found_from_the_text_and_changes_only_if_that_is_sure(text, expected, language):
    assert language_of(text, EUROPEAN_LANGUAGES, expected)[0] == language


@pytest.fixture(scope="module")
def european(tmp_path_factory):
    return Vocabulary(write_tokenizer(tmp_path_factory.mktemp("european"), EUROPEAN_PIECES) / "tokenizer.json")


@pytest.mark.parametrize(
    ("fields", "first", "again", "probability", "scripts", "text"),
    [
        ({"languages": ("ru",)}, "ja", "я", 1e-6, ("CYRILLIC",), "я"),
        ({"languages": ("ru",), "evidence": Evidence.WEAK}, "ja", "я", 1e-6, ("CYRILLIC",), "я"),
        ({"languages": ("en", "el")}, "они", "any", 0.1, ("GREEK", "LATIN"), "any"),
        ({"languages": ("en",), "kind": Kind.PARTIAL}, "они", "any", 0.1, ("LATIN",), "any"),
        (
            {"languages": ("ru",)},
            "a rish idiot about it",
            "а речь идет об одном",
            0.7,
            ("CYRILLIC",),
            "а речь идет об одном",
        ),
        ({"expected_language": "ru"}, "rol", "роль", 0.4, ("CYRILLIC",), "роль"),
        # The speaker has really changed language.
        (
            {"languages": ("en",)},
            "а речь идет об одном",
            "a rish idiot about it",
            0.01,
            ("LATIN",),
            "а речь идет об одном",
        ),
        ({"expected_language": "en"}, "спасибо", "spasibo", 0.01, ("LATIN",), "спасибо"),
        ({"languages": ("en",)}, "да " * 9, "", 1, None, "да " * 9),
        # No word is lost to an empty answer.
        ({"languages": ("en",)}, "они", "", 1, ("LATIN",), "они"),
        # Nothing is unexpected.
        ({"languages": ("ru",)}, "мои iphone", "", 1, None, "мои iphone"),
        ({"languages": ("ru", "en")}, "okay", "", 1, None, "okay"),
        ({"languages": ("ru",)}, "45", "", 1, None, "45"),
        ({}, "они", "", 1, None, "они"),
    ],
)
def test_a_few_words_take_the_script_of_the_expected_language(
    european, fields, first, again, probability, scripts, text
):
    request = request_for(first, **fields)
    lead_s = lead_s_of(european, request)
    outputs = heard(european, first, lead_s), heard(european, again, lead_s, probability)
    hypothesis, jobs, _ = decode(european, request, *outputs)
    assert hypothesis.text.split() == text.split()
    assert [job.scripts for job in jobs] == [(), *[scripts] * bool(scripts)]


def test_a_checkpoints_languages_follow_from_its_letters():
    assert written_with("abc .") == {"en"}
    assert len(written_with("abcħжω")) == 25
    assert "ja" in written_with("abcの")
