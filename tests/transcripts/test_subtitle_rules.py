"""Where lines break, how long cues stay, the styles, and the report of what still breaks a limit."""

import random
import re
from itertools import pairwise
from pathlib import Path

import pytest
import soundfile

from tests.client.scripted import count, counting, scripted
from tests.transcripts.texts import TEXTS, parsed, spoken
from whisper_live.cli.main import main
from whisper_live.client import Segment, SubtitleStyle, render
from whisper_live.errors import OptionError
from whisper_live.transcripts.breaks import columns


def lines(segments, **style):
    return [line for *_, text in parsed(segments, style=SubtitleStyle(**style)) for line in text.splitlines()]


@pytest.mark.parametrize("is_known", [True, False])
@pytest.mark.parametrize("language", TEXTS)
def test_words_that_belong_together_share_a_line_at_any_width(language, is_known):
    text, phrases = re.sub("[{}]", "", TEXTS[language]), re.findall("{(.*?)}", TEXTS[language])
    for width in range(26, 50, 2):
        found = lines([spoken(text, language=language if is_known else None)], width=width)
        assert [phrase for phrase in phrases if not any(phrase in line for line in found)] == [], found
        assert max(map(columns, found)) <= width


def test_a_line_breaks_before_a_clause_and_a_cue_at_its_end():
    text = " Er wusste schon seit vielen Jahren dass sie kommen würde, aber niemand wollte ihm damals glauben."
    assert [cue for *_, cue in parsed([spoken(text)])] == [
        "Er wusste schon seit vielen Jahren\ndass sie kommen würde,",
        "aber niemand wollte ihm damals glauben.",
    ]


def test_a_cue_does_not_end_after_an_article_where_a_segment_does():
    segments = [spoken(" We all walked over to the", 0), spoken(" hospital.", 3), spoken(" It was shut.", 4.5)]
    assert lines(segments) == ["We all walked over to the hospital.", "It was shut."]


def test_a_cue_that_would_flash_joins_the_next_of_its_speaker():
    first, second = Segment(" No.", 0, 0.2, speaker="Ada"), Segment("Not today.", 0.3, 1.5, speaker="Ada")
    assert lines([first, second]) == ["Ada: No. Not today."]
    assert lines([first, Segment(" Why?", 0.3, 1.5, speaker="Ben")]) == ["Ada: No.", "Ben: Why?"]


@pytest.mark.parametrize(
    ("style", "next_start", "end"),
    [
        ({}, 9, 2.002),  # 40 characters at 20 a second
        ({}, 1.5, 1.416),  # two frames before the next
        ({}, 2.4, 2.316),  # a gap of 0.4 s would flicker
        ({"speed": 10}, 9, 4.002),
        ({"fps": 25}, 1.51, 1.44),
        ({"name": "netflix", "speed": 50}, 9, 1.5),  # half a second after the speech
        ({"name": "bbc"}, 9, 2.5),  # 10 words need 3.3 s, but may stay only 1.5 s after the speech
        ({"name": "bbc"}, 3.2, 2.2),  # a gap is a second or more
    ],
)
def test_how_long_a_cue_stays(style, next_start, end):
    segments = [Segment(" So we did not go to see him all weekend.", 0, 1), Segment(" Why?", next_start, 10)]
    assert parsed(segments, style=SubtitleStyle(**style))[0][:2] == (0, end)


@pytest.mark.parametrize("fps", [None, 25, 30000 / 1001])
@pytest.mark.parametrize("name", ["default", "netflix", "bbc"])
def test_every_style_keeps_its_gaps_and_uses_the_room_that_there_is(name, fps):
    generator, segments, start = random.Random(0), [], 0
    for _ in range(12):
        segments.append(spoken(re.sub("[{}]", "", TEXTS["en"]), start, generator.choice([8, 16, 24, 60])))
        start = segments[-1].end + generator.choice([0, 0.05, 0.3, 0.7, 3])
    cues, frame = parsed(segments, style=SubtitleStyle(name, fps=fps)), 1 / (fps or 24)
    assert " ".join(text for *_, text in cues).split() == "".join(each.text for each in segments).split()
    for (start, end, text), (next_start, *_) in pairwise(cues):
        is_closed = next_start - end < 2 * frame + 0.002
        assert 0 < end - start <= 7.0001
        assert next_start - end > 2 * frame - 1e-9
        assert is_closed or next_start - end > (0.999 if name == "bbc" else 0.499)
        assert is_closed or name == "bbc" or len(text) / (end - start) <= 20
        assert not fps or all(abs(time - round(time * fps) / fps) < 0.0011 for time in (start, end))


def test_netflix_has_limits_for_each_language():
    japanese = spoken(re.sub("[{}]", "", TEXTS["ja"]), language="ja")
    assert max(map(columns, lines([japanese], name="netflix"))) <= 26 < max(map(columns, lines([japanese])))
    german = Segment(" " + "Ja" * 17, 0, 1, language="de")
    assert parsed([german], style=SubtitleStyle("netflix"))[0][1] == 2.002


def test_speech_that_whisper_translated_follows_the_rules_for_english():
    segments, style = [spoken(" We all walked over to the hospital.", language="ja")], SubtitleStyle("netflix")
    assert segments[0].text.strip() in render(segments, "srt", {"options": {"translate": True}}, style)
    assert segments[0].text.strip() not in render(segments, "srt", {}, style)


@pytest.mark.parametrize("form", ["srt", "vtt"])
def test_each_right_to_left_line_says_its_direction(form):
    hebrew = Segment(" Windows היא מערכת הפעלה נפוצה מאוד, והרבה אנשים משתמשים בה.", 0, 5)
    [(*_, cue), (*_, english)] = parsed([hebrew, Segment(" They said שלום and left.", 9, 11)], form)
    assert cue == "\u202bWindows היא מערכת הפעלה נפוצה מאוד,\u202c\n\u202bוהרבה אנשים משתמשים בה.\u202c"
    assert english == "They said שלום and left."


def test_the_command_names_the_cues_that_break_a_limit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    texts = " This is said much too quickly.", " Yes.", " Rindfleischetikettierungsgesetzentwurf", " Fine."
    times = (0, 1), (1, 1.4), (1.5, 6), (9, 10)
    segments = [Segment(text, *span, speaker=text[1]) for text, span in zip(texts, times, strict=True)]
    Path("a.json").write_text(render(segments, "json"))
    assert main(["convert", "a.json", "-oa.srt", "-oa.vtt", "--subtitle_width", "36"]) == 0
    srt, vtt = capsys.readouterr().err.splitlines()
    limits = "over 20 characters a second: 1; shorter than 0.83 s: 2; wider than 36 characters: 3"
    assert srt == f"In a.srt, 3 of 4 cues break a limit ({limits})."
    assert "shorter than 0.83 s: 00:00:01.000;" in vtt


def test_transcribe_follows_the_flags_and_a_new_style_redoes_only_the_subtitles(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.wav", counting(2) + 5000, 16_000)
    with scripted(count) as (url, _):
        assert main(["transcribe", "a.wav", "--url", url, "-oa.srt", "--subtitle_speed", "1"]) == 0
        assert "In a.srt, 1 of 1 cues break a limit (over 1 characters a second: 1)." in capsys.readouterr().err
        folder = ["transcribe", "a.wav", "--url", url, "--output_dir", "out", "--format", "srt,txt"]
        assert main(folder) == 0
        Path("out/a.txt").write_text("corrected\n")
        assert main([*folder, "--subtitle_speed", "1"]) == main([*folder, "--subtitle_speed", "1"]) == 0
    assert Path("out/a.srt").read_text() == Path("a.srt").read_text()
    assert Path("out/a.txt").read_text() == "corrected\n"
    assert capsys.readouterr().err.count("break a limit") == 1


def test_a_style_that_cannot_be_followed_is_refused(tmp_path, capsys):
    assert main(["transcribe", "a.wav", "-o", str(tmp_path / "a.txt"), "--subtitle_style", "bbc"]) == 1
    assert "--subtitle_style goes with a .srt or .vtt output" in capsys.readouterr().err
    for wrong in {"name": "itv"}, {"width": 0}, {"speed": float("nan")}, {"fps": -25}:
        with pytest.raises(OptionError):
            SubtitleStyle(**wrong)
    with pytest.raises(OptionError, match="not with txt"):
        render([], "txt", style=SubtitleStyle("bbc"))
