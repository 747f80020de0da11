"""`whisper-live convert` of SRT and VTT files: to cut them anew, and to translate them."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from tests.enrich.test_translation import t5_folder  # noqa: F401
from tests.transcripts.texts import TEXTS, spoken
from whisper_live.cli.main import main
from whisper_live.enrich.translators import Translator
from whisper_live.errors import ModelError
from whisper_live.transcripts import Segment, label, render
from whisper_live.transcripts.reading import read_transcript
from whisper_live.transcripts.segments import text_language

SRT = """1
00:00:01,000 --> 00:00:02,500
Zoë opened the

2
00:00:02,500 --> 00:00:04,000
door of
the house.

3
00:00:09,000 --> 00:00:10,000
1984

4
00:00:15,000 --> 00:00:17,000
- Is it you?
- Yes.
"""
CUT_ANEW = """1
00:00:01,000 --> 00:00:04,000
Zoë opened the door of the house.

2
00:00:09,000 --> 00:00:10,000
1984

3
00:00:15,000 --> 00:00:17,000
- Is it you?
- Yes.

"""
VTT = "WEBVTT - a talk\nKind: captions\n\nNOTE 1 --> 2\nchecked\n\n" + re.sub(
    r"00:(\S+),", r"\1.", re.sub(r"(?m)^(\d)$", r"cue \1", SRT).replace("ë", "&euml;")
)


@pytest.fixture(autouse=True)
def _a_corrected_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.srt").write_text(SRT, "utf-8")


@pytest.mark.parametrize(
    "content",
    [
        SRT.encode(),
        SRT.replace("\n", "\r\n").encode("utf-8-sig"),
        SRT.replace("\n", "\r").encode("utf-16"),
        SRT.encode("windows-1252"),
        SRT.replace("\n\n", "\n").encode(),
        SRT.replace("\n", " \n\n").encode(),
        SRT.replace(",", ".").replace("00:00:0", "0:0:").replace("00 ", " ").strip().encode(),
        re.sub(r"(?m)^\d\n", "", SRT).encode(),
        "\n\n".join(reversed(SRT.split("\n\n"))).encode(),
        VTT.encode(),
    ],
    ids=range(10),
)
def test_a_file_is_cut_anew_however_it_was_saved(content):
    Path("in.srt").write_bytes(content)
    assert main(["convert", "in.srt", "-o", "out.srt"]) == 0
    assert Path("out.srt").read_text("utf-8") == CUT_ANEW


@pytest.mark.parametrize("form", ["srt", "vtt"])
@pytest.mark.parametrize(
    "text", [*TEXTS.values(), " هل الطقس جميل اليوم؟", " <b>a</b> & 1 --> 2"], ids=[*TEXTS, "ar", "markup"]
)
def test_our_own_files_give_their_text_back(text, form):
    segment = replace(spoken(re.sub("[{}]", "", text)), speaker="SPEAKER_01")
    (path := Path(f"a.{form}")).write_text(render([segment], form), "utf-8")
    found = read_transcript(path, print).segments
    assert "".join(each.text for each in found).strip() == segment.text.strip()
    assert set(map(label, found)) == {"Speaker 2"}


@pytest.mark.parametrize("form", ["srt", "vtt"])
def test_cues_that_overlap_keep_their_times(form):
    for channels in (0, 1), (None, 1):
        names = {} if channels[0] == 0 else {"channel_name": ""}
        segments = [Segment(" Hello.", 0, 4, channel=channels[0]), Segment(" Hi.", 1, 2, channel=1, **names)]
        Path(f"a.{form}").write_text(render(segments, form))
        assert main(["convert", f"a.{form}", "-o", f"b.{form}"]) == 0
        assert Path(f"b.{form}").read_text() == Path(f"a.{form}").read_text()


def test_formatting_that_is_not_kept_is_named(capsys):
    Path("in.srt").write_text(SRT.replace("the house", "{\\an8}<i>the house</i>"), "utf-8")
    assert main(["convert", "in.srt", "-o", "out.srt"]) == 0
    assert Path("out.srt").read_text("utf-8") == CUT_ANEW
    assert "in.srt: italics" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SRT.replace("09,000 -->", "09,000 ->").encode(), "line 11 is not of the form"),
        (SRT.replace("00:00:10,000", "00:00:08,000").encode(), "line 11 ends before it starts"),
        (SRT.replace("00:00:09,000 --> 00:00:10,000\n", "").encode(), "line 10 has no times"),
        (b"Just some text.", "line 1 has text before"),
        (SRT.replace("Zoë", "Привет").encode("windows-1251"), "save it as UTF-8"),
    ],
    ids=range(5),
)
def test_a_fault_is_named_by_its_line(content, cause, capsys):
    Path("in.srt").write_bytes(content)
    assert main(["convert", "in.srt", "-o", "out.srt"]) == 1
    assert cause in capsys.readouterr().err
    assert not Path("out.srt").exists()


def test_whole_sentences_are_translated_by_a_real_model(t5_folder, capsys):  # noqa: F811
    flags = ["convert", "in.srt", "--translation_model", t5_folder, "--translate_to"]
    assert main([*flags, "de", "-o", "in.de.srt"]) == 0
    assert re.match(
        r"1\n00:00:01,000 --> 00:00:04,000\n.*die Tür des Hauses", Path("in.de.srt").read_text("utf-8"), re.S
    )
    assert sorted(map(str, Path().iterdir())) == ["in.de.srt", "in.srt"]
    assert main([*flags, "fi", "-o", "out.srt"]) == 1
    assert "lacks English to Finnish" in capsys.readouterr().err
    assert not Path("out.srt").exists()


class FailsAtQuestions(Translator):
    async def translate(self, sentence, source, target):
        if "?" in sentence:
            raise ModelError("no answer")
        return sentence.upper()

    async def close(self):
        pass


def test_a_translation_of_whispers_english_is_not_read_back_as_english(monkeypatch):
    monkeypatch.setattr("whisper_live.cli.convert.load_translator", lambda *_: FailsAtQuestions())
    Path("a.json").write_text(render([Segment(" Yes.", 0, 1, language="fr")], "json", {"options": {"translate": True}}))
    assert main(["convert", "a.json", "--translate_to", "de", "-o", "b.json"]) == 0
    saved = [read_transcript(Path(name), print) for name in ("b.json", "b.de.json")]
    assert [text_language(segment, origin) for [segment], origin in saved] == ["en", "de"]


def test_a_sentence_that_fails_stays_as_it_was_and_is_named(monkeypatch, capsys):
    assert main(["convert", "in.srt", "--translate_to", "de"]) == 1
    assert "needs --translation_model" in capsys.readouterr().err
    monkeypatch.setattr("whisper_live.cli.convert.load_translator", lambda *_: FailsAtQuestions())
    assert main(["convert", "in.srt", "--translate_to", "de", "-o", "out.txt"]) == 1
    assert "the text at 00:00:15.000 is not translated into German: no answer" in capsys.readouterr().err
    assert Path("out.de.txt").read_text("utf-8") == "ZOË OPENED THE DOOR OF THE HOUSE.\n1984\n- Is it you?\n- YES.\n"
    assert Path("out.txt").read_text("utf-8").startswith("Zoë opened")
