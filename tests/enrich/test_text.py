"""Redaction, replacement and the operator's hook, on scripted events."""

import asyncio
import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from whisper_live.audio import to_samples
from whisper_live.enrich.post_processor import PostProcessor, segment_fields
from whisper_live.enrich.redaction import Redactor
from whisper_live.enrich.replacement import Replacer
from whisper_live.session.events import Final, Flushed, Notice, Partial, Progress, Segment, TurnEnded
from whisper_live.whisper.recognizer import Word

WORD_SAMPLES = 4000
NAMES = "zero one two three four five six seven eight nine".split()  # noqa: SIM905


def final(text, start=0, language="en"):
    texts = re.findall(r"\s*\S+", text)
    words = tuple(Word(t, start + n * WORD_SAMPLES, start + (n + 1) * WORD_SAMPLES, 0.9) for n, t in enumerate(texts))
    end = words[-1].end_sample
    return Final(Segment(start, end, text, language, words, tokens=(1, 2, 3)), end)


def speech(script, language="en"):
    """A session's events for segments that `|` separates: a partial for each word, a final, and a pause of 1 s."""
    start = 0
    for text in script.split("|"):
        whole = final(text, start, language)
        for word in re.finditer(r"\S+", text):
            yield Partial(Segment(start, start + 1, text[: word.end()], language), word.end(), word.end())
        yield from (whole, TurnEnded(whole.until_sample))
        start = whole.until_sample + to_samples(1)


def run(enricher, events, last=True):
    """The enricher's output, checked for what every client relies on. With `last=None` nothing is released."""

    async def passed():
        output = [result for event in events for result in await enricher.process([event])]
        return output + ([] if last is None else await enricher.release(last))

    output, committed = asyncio.run(passed()), ""
    for event in (event for event in output if isinstance(event, Partial | Final)):
        assert event.segment.text.startswith(committed)
        if isinstance(event, Partial):
            assert len(committed) <= event.committed <= event.settled <= len(event.segment.text)
        else:
            assert "".join(word.text for word in event.segment.words) == event.segment.text
            assert all(one.end_sample <= other.start_sample for one, other in pairwise(event.segment.words))
        committed = event.segment.text[: event.committed] if isinstance(event, Partial) else ""
    return output


def script_of(events):
    return "|".join(event.segment.text for event in events if isinstance(event, Final)).replace("[REDACTED]", "#")


@pytest.mark.parametrize(
    ("kind", "said", "shown"),
    [
        ("pci", " It is 4539-1488-0343-6467, thanks.", " It is #, thanks."),
        ("pci", " 4539.| Okay.| 1488| and then 0343.| 6467.", " #.| Okay.| #| and then #.| #."),
        ("pci", " Four| five| three| nine| one| four| eight| eight.", " #| #| #| #| #| #| #| #."),
        ("pci", " forty-five thirty nine, double one for eight, oh three", " #"),
        ("pci", " My card ends in 6467.| It expires 12/27.| CVV 123.", " My card ends in #.| It expires #.| CVV #."),
        ("pci", " Between 1995 and 2003 it rained.| We sold out of them.| I have two cards.", None),
        ("pci", " It costs $250.| Are you really sure about that?| Yes, in 2024.", None),
        ("pci", " 4539 then 1488 then 0343.", " # then # then #."),
        ("pci", " 4539 okay.| 1488 0343.| And on the back it says 123.", " # okay.| #.| And on the back it says #."),
        ("pci", " It has 5 million people, or two billion.", None),
        ("ssn", " It is 078 dash 05 dash 1120.", " It is # dash # dash #."),
        ("ssn", " The last four of my social?| 1120.", " The last four of my social?| #."),
        ("ssn", " I was born in 1984.", None),
        ("numbers", " Room three hundred and twelve.| Code 4| 4| 7.", " Room # and #.| Code #| #| #."),
        ("numbers", " One of my twenty-five cats is always very much older than 12.", None),
        ("numbers", " It takes 5 to 9 minutes.", None),
    ],
)
def test_what_is_redacted(kind, said, shown):
    output = run(Redactor([kind]), speech(said))
    assert script_of(output) == (shown or said)
    assert all(not e.segment.tokens for e in output if isinstance(e, Final) and "REDACTED" in e.segment.text)


@pytest.mark.parametrize(
    ("language", "said", "shown"),
    [
        ("de", " Die Nummer ist vier fünf drei neun.", " Die Nummer ist #."),
        ("fr", " C'est quarante-cinq trente-neuf.", " C'est #."),
        ("zh", "号码是四五三九。", "号码是#。"),
        ("ar", " ٤٥٣٩", " #"),
    ],
)
def test_other_languages_and_a_warning_where_number_words_are_unknown(language, said, shown):
    output = run(Redactor(["numbers"]), speech(said, language))
    assert script_of(output) == shown
    assert sum(isinstance(event, Notice) for event in output) == (language == "ar")


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.integers(0, 9), st.booleans(), st.sampled_from([" ", " ", "-", ", ", ".| ", " uh ", "| Yes.| "])),
        min_size=13,
        max_size=19,
    )
)
def test_no_event_shows_any_digit_of_a_card_however_it_is_divided(digits):
    said = " Here: " + "".join(f"{NAMES[digit] if spelled else digit}{after}" for digit, spelled, after in digits)
    output = run(Redactor(["pci"]), speech(said + "done."))
    segments = [event.segment for event in output if isinstance(event, Partial | Final)]
    texts = [part.text for segment in segments for part in (segment, *segment.words)]
    # A short number with a word after it is not held back, so the first digits may show.
    if not any("uh" in after or "Yes" in after for *_, after in digits[:2]):
        assert not re.search(rf"\d|\b({'|'.join(NAMES)})\b", " ".join(texts))
    assert len(re.findall(rf"\d|\b(?:{'|'.join(NAMES)})\b", script_of(output))) <= 2


def test_an_undecided_number_holds_its_progress_back_until_the_pause_is_long():
    redactor, year = Redactor(["pci"]), final(" In 1995.")
    [shown] = run(redactor, [year, Progress(to_samples(3))], last=None)
    assert (shown.segment.text, redactor.holding) == (" In ….", True)
    assert run(redactor, [Progress(to_samples(6))], last=None) == [year, *map(Progress, (48000, 96000))]


def test_a_long_pause_or_ordinary_words_show_that_a_number_is_over():
    assert "#" not in script_of(run(Redactor(["pci"]), [final(" 1995."), final(" 2003.", to_samples(6))]))
    unfinished = list(speech(" In 1995.| That was a very long time ago"))[:-2]
    assert script_of(run(Redactor(["pci"]), unfinished, last=None)) == " In 1995."


def test_a_flush_or_a_shutdown_removes_what_may_begin_a_number():
    events = [final(" 4539."), Flushed(4000), final(" 14.", 20_000)]
    assert script_of(run(Redactor(["pci"]), events, last=None)) == " #.| #."
    assert script_of(run(Redactor(["pci"]), events[:1], last=False)) == " #."


def test_committed_text_does_not_shrink_at_a_number_in_a_language_without_spaces():
    texts = "用 Visa 支付", "用 Visa 支付4539"
    partials = [Partial(Segment(0, 1, text, "zh"), len(text), len(text)) for text in texts]
    assert [partial.committed for partial in run(Redactor(["pci"]), partials)] == [9, 9]


def test_a_resumed_stream_goes_on_redacting():
    assert script_of(run(Redactor(["pci"], 0, " It is [REDACTED]"), [final(" 6467.")])) == " #."


def test_replacements_keep_the_times_of_their_words():
    spellings = {"cube cuddle": "kubectl", "cube": "Kube", "um": "", "東京": "Tokyo", "c++": r"\1"}
    *_, done, _ = run(Replacer(spellings), speech(" Um run Cube, cuddle on cubes of a cube in 東京都 C++."))
    assert done.segment.text == "  run kubectl on cubes of a Kube in Tokyo都 \\1."
    word = next(word for word in done.segment.words if word.text == " kubectl")
    assert (word.start_sample, word.end_sample, done.segment.tokens) == (2 * WORD_SAMPLES, 4 * WORD_SAMPLES, ())


def test_words_that_may_begin_a_phrase_are_not_committed():
    output = run(Replacer({"new york city": "NYC"}), speech(" We live in New York City with all of our friends."))
    assert 0 < output[-3].committed < len(output[-3].segment.text)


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
