import json
import random
from itertools import pairwise

import pytest

from tests.support import sample
from tests.transcripts.texts import parsed
from whisper_live.errors import OptionError
from whisper_live.transcripts import Segment, Word, render, timestamp
from whisper_live.transcripts.breaks import columns


@pytest.mark.parametrize("form", ["srt", "vtt"])
@pytest.mark.parametrize(
    "text",
    [
        " " + sample("unbroken").text,
        "今日は天気がいいので、公園へ散歩に行きました。「桜がきれいですね」と友達が言いました。" * 3,
        "วันนี้อากาศดีมากเราจึงไปเดินเล่นที่สวนสาธารณะ" * 4,
        " " + "x" * 200,
    ],
    ids=["english", "japanese", "thai", "one word"],
)
def test_cues_are_readable_and_hold_all_the_text(text, form):
    cues = parsed([Segment(text, 1, 29)], form)
    assert "".join("".join(cue.split()) for _, _, cue in cues) == "".join(text.split())
    assert (cues[0][0], cues[-1][1]) == (1, pytest.approx(max(29, cues[-1][0] + len(cues[-1][2]) / 20), abs=0.003))
    for start, end, cue in cues:
        assert 0 < end - start <= 7.01
        assert len(lines := cue.splitlines()) <= 2
        assert all(columns(line) <= 42 and line[0] not in "、。」ั้ี่" for line in lines)


def test_cues_break_at_a_sentence_and_follow_the_word_times():
    first, second = " The little boat drifted down the long river.", " A farmer watched it from the old stone bridge."
    words = [
        Word(f" {text}", start + index / 4, start + (index + 1) / 4)
        for start, sentence in ((0, first), (4, second))
        for index, text in enumerate(sentence.split())
    ]
    assert parsed([Segment(first + second, 0, 7, tuple(words))]) == [
        (0, 2.202, "The little boat drifted\ndown the long river."),
        (4, 6.302, "A farmer watched it\nfrom the old stone bridge."),
    ]


def test_cues_never_overlap_whatever_the_word_times():
    generator, segments = random.Random(0), []
    for start in range(0, 200, 2):
        times = sorted(start + generator.choice([0, 1, 2]) for _ in range(generator.randrange(2, 40)))
        words = tuple(Word(" word", *span) for span in pairwise(times))
        segments.append(Segment(" word" * len(words), start, start + 2, words))
    cues = parsed(segments)
    assert sum(cue.count("word") for _, _, cue in cues) == sum(len(segment.words) for segment in segments)
    assert all(before[0] < before[1] <= after[0] for before, after in pairwise(cues))


def test_rewritten_text_wins_over_its_words():
    assert parsed([Segment(" [redacted]", 0, 2, (Word(" secret", 0, 2),))]) == [(0, 2, "[redacted]")]


def test_text_stays_text():
    segments = [Segment(" <b>a</b> & {\\an8}\n\n2\n00:00:05,000 --> 00:00:06,000 \x1b[2J", 0, 3)]
    [(_, _, srt)], [(_, _, vtt)] = parsed(segments), parsed(segments, "vtt")
    assert not any(mark in srt for mark in ("<b", "{\\", "-->", "\x1b"))
    assert srt.replace("\u2060", "").startswith("<b>a</b> & {\\an8}")
    assert vtt.startswith("&lt;b&gt;a&lt;/b&gt; &amp;")
    assert render(segments, "txt") == "<b>a</b> & {\\an8} 2 00:00:05,000 --> 00:00:06,000 [2J\n"


def test_json_has_the_text_the_times_and_the_words():
    segments = [Segment(" Oui.", 0.5, 1, (Word(" Oui.", 0.5, 1, 0.9),), "fr"), Segment(" Été.", 2, 3, language="fr")]
    content = json.loads(render(segments, "json"))
    assert render(segments, "json") == json.dumps(content, ensure_ascii=False, indent=2) + "\n"
    assert json.loads(render([], "json")) == {"text": "", "segments": []}
    assert content["text"] == "Oui. Été."
    assert content["segments"][0]["words"] == [{"word": " Oui.", "start": 0.5, "end": 1, "probability": 0.9}]
    assert content["segments"][1] == {"start": 2, "end": 3, "text": " Été.", "language": "fr"}


def test_channels_are_named_and_may_overlap():
    long = Segment(" " + sample("unbroken").text, 9, 40, channel=1)
    segments = [Segment(" Hello.", 0, 3, channel=0), Segment(" Hi.", 1, 2, channel=1), long]
    assert render(segments, "txt").startswith("Channel 1: Hello.\nChannel 2: Hi.\nWhen the")
    assert parsed(segments)[:2] == [(0, 3, "Channel 1: Hello."), (1, 2, "Channel 2: Hi.")]
    assert max(len(line) for _, _, cue in parsed(segments) for line in cue.splitlines()) <= 42
    assert parsed(segments, "vtt")[1] == (1, 2, "<v Channel 2>Hi.")
    assert [segment["channel"] for segment in json.loads(render(segments, "json"))["segments"]] == [0, 1, 1]


def test_edges():
    assert timestamp(3599.9996, ",") == "01:00:00,000"
    assert (render([Segment(" ", 0, 1)], "srt"), render([], "vtt")) == ("", "WEBVTT\n\n")
    with pytest.raises(OptionError, match="srt"):
        render([], "doc")
