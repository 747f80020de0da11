"""Finding hotwords in a text, with Whisper's tokenizer, and choosing them, with a model whose scores are scripted."""

import math

import numpy as np
import pytest

from whisper_live.backends.steps.runner import probed_tokens, row_length
from whisper_live.backends.steps.search import search
from whisper_live.models.whisper.hotwords import MAX_PROMPT_TOKENS, prompt_tokens, supported_hotwords
from whisper_live.models.whisper.job import Job
from whisper_live.recognition.hotwords import quoted
from whisper_live.recognition.terms import term_list

LONG_LIST = ", ".join(f"Zyx{number}" for number in range(1000))


@pytest.fixture
def correct(tiny_vocabulary):
    """Run a search whose model says `text`, and gives every other token the log-probability `other`."""
    vocabulary = tiny_vocabulary

    def run(text, hotwords, other=-3.0, prefix="", prompt="", beam_size=1, max_tokens=60, own=None):
        """`own` has the log-probabilities of those of the text's tokens that do not have -0.5."""
        said, prefix = [*vocabulary.encode(text), vocabulary.end], vocabulary.encode(prefix)
        head = *vocabulary.encode(prompt), vocabulary.start
        job = Job(None, 100, head, (), (), max_tokens, prefix, beam_size=beam_size, hotwords=hotwords)
        generator, answer, row, forced = search(job, None, vocabulary), None, [], job.forced_tokens(None)
        own = {vocabulary.encode(piece)[0]: logprob for piece, logprob in (own or {}).items()}
        probe = np.zeros(probed_tokens(vocabulary).stop - vocabulary.start)
        try:
            while True:
                (read,) = generator.send(answer)
                assert read.start <= len(row)
                row[read.start :] = read.tokens
                assert len(row) <= row_length(job)
                if read.targets:
                    start = len(row) - read.scored + 1
                    assert row == [*forced, *said][:start] + list(read.targets[:-1])
                    answer = None, [[own.get(token, -0.5) if token in said else other] for token in read.targets], None
                else:
                    token = said[len(row) - len(forced)]
                    answer = [[token]], [[own.get(token, -0.5)]], probe
        except StopIteration as stop:
            run.output = stop.value
            return vocabulary.decode(run.output.tokens)

    return run


@pytest.mark.parametrize("beam_size", [1, 5])
@pytest.mark.parametrize(
    ("text", "hotwords", "expected"),
    [
        (" He takes docks as arson daily.", "doxazosin", " He takes doxazosin daily."),
        (" Docks as arson helps. So does cabagoline", "doxazosin;cabergoline", " Doxazosin helps. So does cabergoline"),
        (" Ask Jablonsky's son, Jablonsky.", "Jablonski", " Ask Jablonski's son, Jablonski."),
        (" We run kubernetes.", "Grafana\nKubernetes\n", " We run Kubernetes."),
        (" It is in Tromso.", "Tromsø", " It is in Tromsø."),
        (" Мы в Новасибирске.", "Новосибирске", " Мы в Новосибирске."),
        (" It speaks TCP IP.", "TCP/IP", " It speaks TCP/IP."),
        (" Call Callaway.", "Ada Bea Cy Dee Eve Calloway", " Call Calloway."),
    ],
)
def test_words_that_sound_like_a_term_get_its_spelling(correct, text, hotwords, expected, beam_size):
    assert correct(text, hotwords, other=-2, beam_size=beam_size) == expected
    assert correct(text, f"{LONG_LIST}, {hotwords}", other=-2, beam_size=beam_size) == expected


@pytest.mark.parametrize(
    ("text", "hotwords", "other"),
    [
        (" He takes docks as arson daily.", "doxazosin", -9),  # The model is sure that it is not the term.
        (" He takes aspirin daily.", "Kubernetes", 0),  # It sounds like no term.
        (" And then he left.", "Den, Len", -3),  # A short, common term has hardly any bonus.
        (" He takes aspirin daily.", "東京", 0),  # No term can be compared by its sound.
        (" Both Kowalskis came.", "Kowalski", 0),  # It is a form of the term.
        (" Ask Calloway.", "Callaway, Calloway", -3),  # It is already another term.
    ],
)
def test_other_words_stay(correct, text, hotwords, other):
    assert correct(text, hotwords, other) == text


def test_a_word_that_the_model_is_sure_of_yields_only_to_the_same_sound(correct):
    assert correct(" Stop complaining.", "complainant", other=-4, own={" complaining": -0.01}) == " Stop complaining."
    assert correct(" Stop complaining.", "complainant", other=-4, own={" complaining": -2}) == " Stop complainant."
    assert correct(" Ask Philip.", "Filip", other=-3, own={" Philip": -0.01}) == " Ask Filip."


def test_a_faint_likeness_does_not_take_a_sure_word_with_it(correct):
    text = " Ask Whitney about it."
    assert " about" in correct(text, "Watanabe", other=-1, own={" Whitney": -3, " about": -0.01})
    assert correct(text, "Watanabe", other=-1, own={" Whitney": -2, " about": -1}) == " Ask Watanabe it."


def test_a_long_but_familiar_term_does_not_replace_whatever_is_hard_to_hear(correct):
    text, doubts = " Do like this video.", {" like": -2, " this": -1, " video": -2}
    assert correct(text, "localization", other=-9, own=doubts) == text
    assert correct(text, "localization", other=-4, own=doubts) == " Do localization."


def test_a_list_in_small_letters_leaves_a_name_its_capital(correct):
    assert correct(" Listen, Socrates.", "socrates", other=-0.6) == " Listen, Socrates."


def test_a_term_that_the_prompt_favours_gets_less_bonus(correct):
    assert correct(" Ask Jablonsky.", "Jablonski", other=-12) == " Ask Jablonski."
    assert correct(" Ask Jablonsky.", "Jablonski", other=-12, prompt=" Jablonski") == " Ask Jablonsky."


def test_a_term_may_begin_in_the_prefix_if_that_spells_its_beginning(correct):
    assert correct(" Brand called.", "Ilse Brandt", prefix=" Then Ilse") == " Brandt called."
    assert correct(" Brand called.", "Ilse Brandt", prefix=" Then Ilsa") == " Brand called."


def test_the_reported_probabilities_are_the_models_own(correct):
    correct(" Ask Jablonsky.", "Jablonski")
    logprobs = list(map(math.log, correct.output.token_probabilities))
    assert logprobs == pytest.approx([-0.5] * 4 + [-3, -0.5])
    assert correct.output.mean_logprob == pytest.approx(-0.5)  # That of the text before the correction.


def test_a_correction_never_makes_the_text_look_cut_off(correct):
    for max_tokens in range(4, 12):
        correct(" Ask Harlem.", "Haarlem", max_tokens=max_tokens)
        assert len(correct.output.tokens) < max_tokens


def test_a_list_of_nearly_identical_terms_gives_few_matches_and_the_best():
    matches = term_list(LONG_LIST)._similar_terms(["Zyx500"])["Zyx500"]
    assert matches[0] == ("Zyx500", 1)
    assert len(matches) < 20


def test_a_list_is_parsed_once_and_without_empty_or_repeated_terms():
    text = " Ada ,, Priya  Nair\r\nAda;!!;東京、Cafe\u0301"
    assert term_list(text).terms == ["Ada", "Priya Nair", "東京", "Café"]
    assert term_list(text) is term_list(text)


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ("Ada Lovelace:2, GPT-4:1.5\nGrace : .5", {"Ada Lovelace": 2, "GPT-4": 1.5, "Grace": 0.5}),
        ('"Smith, John", "Windows 11":3;"6"" nail"', {"Smith, John": 1, "Windows 11": 3, '6" nail': 1}),
        (
            'John 3:16, 10:30, std::vector, 6" nail, "Ada',
            {"John 3:16": 1, "10:30": 1, "std::vector": 1, '6" nail': 1, '"Ada': 1},
        ),
        ("a:2 b c d e f:-1", {"a": 2, "b": 1, "c": 1, "d": 1, "e": 1, "f": -1}),
        (", ".join(map(quoted, ["Ada:2", 'Smith, "Jo":3', "a;b"])), {"Ada": 2, 'Smith, "Jo"': 3, "a;b": 1}),
    ],
)
def test_quotes_and_weights_are_no_part_of_a_term(text, weights):
    assert term_list(text).weights == weights


def test_a_weight_changes_the_odds_and_never_reaches_the_text(correct, tiny_vocabulary):
    assert tiny_vocabulary.decode(prompt_tokens("Ada Lovelace:2, Grace:-10", "", tiny_vocabulary)) == " Ada Lovelace."
    assert correct(" Ask Jablonsky.", "Jablonski:2", other=-12) == " Ask Jablonski."
    assert correct(" Ask Jablonsky.", "Jablonski:0.000001", other=-12) == " Ask Jablonsky."
    assert correct(" Ask Jablonsky.", "Jablonski", other=-25) == " Ask Jablonsky."
    assert correct(" Ask Jablonsky.", "Jablonski:10000", other=-25) == " Ask Jablonski."


def test_a_negative_weight_boosts_nothing_and_is_reported(correct, tiny_vocabulary):
    assert correct(" Ask Jablonsky.", "Jablonski:-10", other=0) == " Ask Jablonsky."
    _, warning = supported_hotwords("Ada, Jablonski:-10", "", tiny_vocabulary, corrects=True)
    assert warning.endswith("cannot be suppressed: Jablonski")


def test_the_prompt_has_a_short_list_but_not_a_long_one(tiny_vocabulary):
    def prompt(hotwords, text):
        tokens = prompt_tokens(hotwords, text, tiny_vocabulary)
        assert len(tokens) <= MAX_PROMPT_TOKENS
        return tiny_vocabulary.decode(tokens)

    assert prompt("", "") == ""
    assert prompt("Ada\nGrace", "Hello.") == " Ada, Grace. Hello."
    assert prompt(f"{LONG_LIST}, 東京", "Hello.") == " 東京. Hello."
    assert prompt("Ada, Grace", "so " * 500 + "long").startswith(" Ada, Grace. so")
    assert prompt("Ada, Grace", "so " * 500 + "long").endswith("so long")


@pytest.mark.parametrize("user_prompt", ["", "so " * 500])
def test_a_list_that_must_be_cut_keeps_its_first_terms_and_warns(tiny_vocabulary, user_prompt):
    assert supported_hotwords(LONG_LIST, user_prompt, tiny_vocabulary, corrects=True) == (LONG_LIST, None)
    assert supported_hotwords("Ada Grace", user_prompt, tiny_vocabulary, corrects=False) == ("Ada Grace", None)
    kept, warning = supported_hotwords(LONG_LIST, user_prompt, tiny_vocabulary, corrects=False)
    first = ", ".join(term_list(kept).terms)
    assert LONG_LIST.startswith(first)
    assert f"first {kept.count(',') + 1} of 1000" in warning
    assert tiny_vocabulary.decode(prompt_tokens(kept, user_prompt, tiny_vocabulary)).startswith(f" {first}")
    kept, warning = supported_hotwords(LONG_LIST.replace("Zyx", "東") + ", Ada", user_prompt, tiny_vocabulary, True)
    assert term_list(kept).terms[-1] == "Ada"
    assert "without spaces" in warning
