"""Replacement and the operator's hook, on scripted events."""

import asyncio

import pytest

from tests.enrich.script import WORD_SAMPLES, checked, final, speech
from whisper_live.enrich.replacement import Replacer
from whisper_live.protocols.segments import segment_fields
from whisper_live.server.connection.post_processor import PostProcessor
from whisper_live.session.events import Partial, Segment


def run(enricher, events):
    return checked(asyncio.run(enricher.process(list(events))))


def test_replacements_keep_the_times_of_their_words():
    spellings = {"cube cuddle": "kubectl", "cube": "Kube", "um": "", "東京": "Tokyo", "c++": r"\1"}
    *_, done, _ = run(Replacer(spellings), speech(" Um run Cube, cuddle on cubes of a cube in 東京都 C++."))
    assert done.segment.text == "  run kubectl on cubes of a Kube in Tokyo都 \\1."
    word = next(word for word in done.segment.words if word.text == " kubectl")
    assert (word.start_sample, word.end_sample, done.segment.tokens) == (2 * WORD_SAMPLES, 4 * WORD_SAMPLES, ())


def test_words_that_may_begin_a_phrase_are_not_committed():
    output = run(Replacer({"new york city": "NYC"}), speech(" We live in New York City with all of our friends."))
    assert 0 < output[-3].committed < len(output[-3].segment.text)


@pytest.mark.parametrize(
    ("spellings", "said", "shown"),
    [
        ({"कम": "X"}, " कमी कम", " कमी X"),
        ({"izmir": "X", "οδός": "Y"}, " İzmir ΟΔΌΣ", " X Y"),
        ({"a a b": "X", "a": "Y"}, " a a a b", " Y X"),
        ({f"phrase {n}": str(n) for n in range(200)}, " Phrase 19, phrase 199.", " 19, 199."),
    ],
)
def test_only_whole_words_are_replaced(spellings, said, shown):
    assert run(Replacer(spellings), [final(said)])[0].segment.text == shown


def test_a_latin_word_in_japanese_is_committed_whole():
    partial = Partial(Segment(0, 1, "これは OPERATING", "ja"), 13, 13)
    assert run(Replacer({"x": "y"}), [partial])[0].committed == len("これは ")


def processed(hook, text):
    async def call(fields):
        return hook(fields)

    return run(PostProcessor(call), speech(text))


def test_what_a_hook_removes_is_in_no_field():
    output = processed(
        lambda fields: fields | {"text": fields["text"].replace("Ada Byron", "X"), "n": 1}, " Hi Ada Byron, sit."
    )
    done = output[-2]
    assert [(word.text, word.end_sample) for word in done.segment.words] == [
        (" Hi", 4000),
        (" X,", 12000),
        (" sit.", 16000),
    ]
    assert "Ada" not in repr(done) + repr(segment_fields(done))
    assert (segment_fields(done)["n"], done.segment.tokens) == (1, ())
    assert all(event.committed == 0 for event in output if isinstance(event, Partial))


async def test_a_hook_may_change_only_the_words_and_return_nothing():
    async def hook(fields):
        fields["words"][1]["word"] = " X"

    [done] = await PostProcessor(hook).process([final(" Hi Ada")])
    assert (done.segment.text, [word.text for word in done.segment.words]) == (" Hi Ada", [" Hi", " X"])
