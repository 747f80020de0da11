"""From what the model writes to what is typed. In the cases, | is a pause and || one that ended the model's text."""

import re
from importlib.resources import files

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from whisper_live.dictation.commands import commands_for
from whisper_live.dictation.composer import Composer, ends_in_command


def steps(heard, language="en", word_by_word=True, names=()):
    """Yield the text after each step."""
    composer = Composer(names)
    for part in re.findall(r"\|+| ?[^ |]+" if word_by_word else r"\|+|[^|]+", heard):
        if part == "||":
            composer.take_break()
        elif part == "|":
            composer.note_pauses([composer.heard_count])
        else:
            composer.hear(part, language)
        yield composer.text
    composer.finish()
    yield composer.text


def composed(*arguments, **options):
    return list(steps(*arguments, **options))[-1]


@pytest.mark.parametrize(
    ("heard", "text"),
    [
        (" Dear Anna, comma, new paragraph. Thanks, period.", "Dear Anna,\n\nThanks."),
        (" can you send it question mark yes exclamation mark", "Can you send it? Yes!"),
        (" Can you send it? Question mark?", "Can you send it?"),
        (" Milk new-line eggs newline tea", "Milk\nEggs\nTea"),
        (" However, comma. We agree, semi-colon. I do too, full stop.", "However, we agree; I do too."),
        (" He said, open quote, no, close quote. Then he left.", 'He said, "no". Then he left.'),
        (" A well hyphen known open parenthesis old close parenthesis trick.", "A well-known (old) trick."),
        (" I like that period. It works.", "I like that. It works."),
        (" Um, we could, uh, go, um.", "We could go."),
        (" We could, um. go", "We could go"),
        (" Um.", ""),
        (" It should...| include the figures.", "It should include the figures."),
        (" It is short and it should.|| Include the figures.", "It is short and it should include the figures."),
        (" It should.| Include them| Before Friday.", "It should include them before Friday."),
        (" Hi comma can you come?| Before noon question mark", "Hi, can you come before noon?"),
        (" Can you come?| If not, call.", "Can you come? If not, call."),
        (" Thanks for the report.|| that you sent.", "Thanks for the report that you sent."),
        (" We are done.|| Go home.", "We are done. Go home."),
        (" We are done.|| Period.|| go home.", "We are done. Go home."),
        (" Thanks. This is wrong. Scratch that. This is right.", "Thanks. This is right."),
        (" We meet on| Monday,| scratch that,| Tuesday.", "We meet on Tuesday."),
        (" We meet| um, today scratch that. Soon.", "We meet soon."),
        (" One. Two. Three. Scratch that. Scratch that.", "One."),
        (" Scratch that. Hello.", "Hello."),
    ],
)
@pytest.mark.parametrize("word_by_word", [True, False])
def test_commands_fillers_and_pauses(heard, text, word_by_word):
    assert composed(heard, word_by_word=word_by_word) == text


@pytest.mark.parametrize(
    "prose",
    [
        "A period of time.",
        "We waited for a long period.",
        "The trial period ends at 5 p.m. tomorrow.",
        "Put a comma after the colon.",
        "We have a new line of products, and I have to dash.",
        "Don't scratch that itch.",
        "Mr. Li is in the ER with 3.5 kg of iPhones, e.g. mine.",
        'She asked, "Is it new?" Lines were long.',
        "The periodic table has no commas.",
    ],
)
def test_prose_stays_as_it_is(prose):
    assert composed(" " + prose) == prose


@pytest.mark.parametrize(
    ("language", "heard", "text"),
    [
        ("de", " Hallo Komma, neue Zeile. Wir kommen, äh, um acht Punkt.", "Hallo,\nWir kommen um acht."),
        ("de", " Das ist der Punkt.", "Das ist der Punkt."),
        ("pt", " Tenho um comma.", "Tenho um comma."),
        ("fr", " Tu viens ? Oui !", "Tu viens ? Oui !"),
        ("es", " Bien. ¿Vienes?", "Bien. ¿Vienes?"),
        ("zh", "你好，我用Python。||再见。", "你好，我用Python。再见。"),
        ("hi", " मैं ठीक हूँ। धन्यवाद।", "मैं ठीक हूँ। धन्यवाद।"),
        ("th", "สวัสดี ครับ", "สวัสดี ครับ"),
        ("ar", " مرحبا، كيف حالك؟", "مرحبا، كيف حالك؟"),
    ],
)
def test_other_languages(language, heard, text):
    assert composed(heard, language) == text


def test_a_hotword_keeps_its_case():
    assert composed(" Hello comma. Ada period npm works", names={"Ada", "npm"}) == "Hello, Ada. npm works"


def test_every_table_can_be_read():
    for table in (files("whisper_live.dictation") / "languages").iterdir():
        commands = commands_for(table.name.removesuffix(".toml"))
        assert commands.marks
        assert commands.literal.keys() <= {"*", *commands.marks, *commands.scratch}


def test_a_pause_after_a_command_is_not_waited_out():
    assert ends_in_command(" Thanks, new paragraph.", "en")
    assert not ends_in_command(" Thanks, period. For a long period.", "en")


WORDS = st.sampled_from(
    ["new", "line", "period", "of", "a", "um", "comma", "open", "close", "quote", "The", "cat", "to"]
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.tuples(WORDS, st.sampled_from(["", "", ",", ".", "?", "...", "|", ".||", " ?"])), max_size=12))
def test_typed_text_never_changes_and_does_not_depend_on_how_the_words_arrive(words):
    heard = "".join(f" {word}{after}" for word, after in words)
    texts = list(steps(heard))
    assert texts == sorted(texts, key=len)
    assert all(texts[-1].startswith(text) for text in texts)
    assert texts[-1] == composed(heard, word_by_word=False)
    assert "\n" not in texts[-1] or "line" in heard
