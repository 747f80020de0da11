"""`whisper-live convert`, and the names that a transcript's speakers and channels get."""

import json
import os
from pathlib import Path

import pytest

from whisper_live.cli.main import main
from whisper_live.client import Options
from whisper_live.client.outcome import Outcome
from whisper_live.client.outputs import encoded
from whisper_live.transcripts import FORMATS, Segment, Word, label, render, render_file
from whisper_live.transcripts.naming import Namer

ORIGIN = {"title": "Budget", "date": "2026-03-04", "model": "base"}


def said(channel, speaker, start=0.0):
    return Segment(
        " Grüße.", start, start + 1, (Word(" Grüße.", start, start + 1, 0.5, speaker),), "de", channel, speaker
    )


CALL = [said(0, "SPEAKER_00", 0.0), said(1, "SPEAKER_00", 2.0), said(1, "SPEAKER_01", 4.0), said(0, "SPEAKER_00", 6.0)]
"""As the server sends it, and as 0.2.0 saved it: each channel counts its own speakers."""
MEETING = list(map(Namer(me="Me").named, CALL))


@pytest.fixture(autouse=True)
def _saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("minutes.json").write_text(render(MEETING, "json", ORIGIN))
    Path("call.json").write_text(render(CALL, "json"))


def printed_labels(capsys, *flags):
    assert main(["convert", *flags]) == 0
    return [line.partition(":")[0] for line in capsys.readouterr().out.splitlines()]


def test_the_others_are_numbered_once_across_channels():
    assert list(map(label, MEETING)) == ["Me", "Speaker 1", "Speaker 2", "Me"]
    assert label(Namer(me="Me").named(said(1, None))) == "Others"
    named = list(map(Namer(["Room", "Phone"]).named, CALL))
    assert list(map(label, named)) == ["Room, Speaker 1", "Phone, Speaker 2", "Phone, Speaker 3", "Room, Speaker 1"]
    assert all(each.words[0].speaker == each.speaker for each in named)
    assert list(map(Namer().named, named)) == named


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_format_is_as_if_it_had_been_written_first(encoding):
    Path("minutes.json").write_text(render(MEETING, "json", ORIGIN), encoding, newline="\r\n")
    assert main(["convert", "minutes.json", *(f"-oout.{form}" for form in FORMATS)]) == 0
    for form in FORMATS:
        assert Path(f"out.{form}").read_bytes() == encoded(render_file(MEETING, form, ORIGIN)), form


def test_names_are_changed_all_at_once(capsys):
    swap = "--rename", "speaker 1:Speaker 2", "--rename", "SPEAKER_01:Dr: Ada", "--rename", "Me:Zoë"
    assert printed_labels(capsys, "minutes.json", *swap) == ["Zoë", "Speaker 2", "Dr", "Zoë"]
    names = "--rename", "Channel 1, Speaker 1:Ada", "--rename", "Channel 2:Phone", "--rename", "Speaker 3:Ben"
    assert printed_labels(capsys, "call.json", *names) == ["Ada", "Phone, Speaker 2", "Phone, Ben", "Ada"]
    assert printed_labels(capsys, "call.json", "--channel_names", "A,B")[:2] == ["A, Speaker 1", "B, Speaker 2"]


def test_a_transcript_renamed_in_place_keeps_its_backup():
    before = Path("minutes.json").read_text()
    assert main(["convert", "minutes.json", "-o", "minutes.json", "--rename", "Speaker 1:Ada"]) == 0
    assert json.loads(Path("minutes.json").read_text())["segments"][1]["words"][0]["speaker"] == "Ada"
    assert Path("minutes.json.bak").read_text() == before


def test_a_renamed_transcript_keeps_no_old_name_among_its_options():
    options = {"me": "Ada", "known_speakers": ["Ada"], "channel_names": ["Ada", "Phone"], "language": "de"}
    Path("ada.json").write_text(render(list(map(Namer(me="Ada").named, CALL)), "json", {"options": options}))
    assert main(["convert", "ada.json", "-o", "out.json", "--rename", "Ada:P1"]) == 0
    assert "Ada" not in Path("out.json").read_text()
    assert json.loads(Path("out.json").read_text())["options"] == {"language": "de"}


def test_a_file_with_no_title_or_date_gives_its_own():
    os.utime("call.json", (1.6e9, 1.6e9))
    assert main(["convert", "call.json", "-o", "a.md"]) == main(["convert", "call.json", "-ob.md", "--title", "B"]) == 0
    assert Path("a.md").read_text().startswith("# call\n\n**Date:** 2020-09-1")
    assert Path("b.md").read_text().startswith("# B\n")


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (None, ["--rename", "Speaker 7:Ada"], "which has: Me; Speaker 1; Speaker 2"),
        (None, ["--channel_names", "One"], "has 2 channels"),
        ('{"segments": [{"text": "a", ', [], "line 1"),
        ('{"segments": [{"text": "a", "start": NaN, "end": 1}]}', [], "segments[0].start"),
        ('{"segments": [], "format_version": 2}', [], "newer version"),
        ("[]", [], "as a transcript"),
    ],
)
def test_a_fault_is_named_and_nothing_is_written(content, flags, cause, capsys):
    if content:
        Path("minutes.json").write_text(content)
    assert main(["convert", "minutes.json", "-o", "out.md", *flags]) == 1
    assert cause in capsys.readouterr().err
    assert not Path("out.md").exists()


def test_a_transcript_whose_translate_to_was_one_name_is_read_back():
    origin = Outcome(Options(translate_to="German"), {}).origin
    assert origin["options"] == {"translate_to": ("de",)}
    for options in origin["options"], {"translate_to": "German"}:
        Path("a.json").write_text(render(CALL, "json", {"options": options}))
        assert main(["convert", "a.json"]) == 0


def test_the_variable_for_redaction_lets_only_a_redacted_transcript_through(monkeypatch, capsys):
    monkeypatch.setenv("WHISPER_LIVE_REDACT", "pci,ssn")
    for kinds, status in (["pci"], 1), (["ssn", "pci"], 0):
        Path("call.json").write_text(render(CALL, "json", {"options": {"redact": kinds}}))
        assert main(["convert", "call.json", "-o", "call.txt"]) == status
        assert Path("call.txt").exists() == (status == 0)
    assert "WHISPER_LIVE_REDACT asks for ssn, but" in capsys.readouterr().err


def test_a_title_that_no_output_would_show_is_refused(capsys):
    assert main(["convert", "call.json", "-o", "call.srt", "--title", "Budget"]) == 1
    assert "--title goes with" in capsys.readouterr().err
