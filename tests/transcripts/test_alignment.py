"""Timing a script: with made-up transcripts for the rules, and with whisper-tiny for the command and the API."""

import json
import random

import docx
import numpy as np
import pytest
import soundfile

import whisper_live
from tests.servers import thread_server
from tests.support import sample, silence
from whisper_live.audio.activity import STEP_S, Activity
from whisper_live.cli.main import main
from whisper_live.errors import OptionError
from whisper_live.transcripts import Segment, Word
from whisper_live.transcripts.alignment import align_script
from whisper_live.transcripts.breaks import Piece, spread
from whisper_live.transcripts.script import read_script, script_words

BOAT, FARMER, NOBODY = (f"{each.strip()}." for each in sample("story").text.split(".")[:3])
TRAIN = sample("sentence").text
WOLVES = "Three wolves came out of the hills in search of sheep."


def aligned(script, *spoken, language="en", probability=0.95):
    """Each spoken text starts at a multiple of 10 s. One in brackets is speech that the model passed over."""
    activity, segments = Activity(), []
    activity.levels = activity.probabilities = np.zeros((1, round(10 * len(spoken) / STEP_S)), np.float32)
    for at, text in enumerate(spoken):
        whole = Piece(f" {text}", 10 * at, 10 * at + len(text) * (0.06 if text.isascii() else 0.15))
        activity.levels[0, round(whole.start / STEP_S) : round(whole.end / STEP_S)] = 1
        if not text.startswith("["):
            segments.append(Segment(*whole, tuple(Word(*piece, probability) for piece in spread(whole)), language))
    segments, differences = align_script(script, segments, activity)
    times = [time for segment in segments for word in segment.words for time in (word.start, word.end)]
    assert times == sorted(times)
    return [(s.text.strip(), round(s.start)) for s in segments], [(d.kind, d.text, d.line) for d in differences]


def test_misheard_words_keep_the_scripts_spelling():
    script = "“Dr. Nguyễn paid $1,250 — in 1984,” she said. Hello, Bertie!"
    heard = "Doctor Win paid twelve hundred and fifty dollars in nineteen eighty-four she said", "Hallo birdy"
    assert aligned(script, *heard) == ([(script[:-15], 0), ("Hello, Bertie!", 10)], [])


@pytest.mark.parametrize("extra", [WOLVES, "The end.", "[Music]"])
@pytest.mark.parametrize("at", range(3))
def test_a_line_that_was_not_spoken_is_left_out(extra, at):
    lines = [BOAT, TRAIN]
    lines.insert(at, extra)
    assert aligned("\n\n".join(lines), BOAT, TRAIN) == ([(BOAT, 0), (TRAIN, 10)], [("unspoken", extra, 2 * at + 1)])


def test_a_line_that_was_replaced_gives_both_differences():
    timed, differences = aligned(f"{BOAT}\n{WOLVES}\n{NOBODY}", BOAT, TRAIN, NOBODY)
    assert timed == [(BOAT, 0), (NOBODY, 20)]
    assert differences == [("unspoken", WOLVES, 2), ("unscripted", TRAIN, None)]


@pytest.mark.parametrize("middle", [TRAIN, f"[{WOLVES}]"])
def test_speech_that_the_model_doubted_or_missed_gets_the_scripts_line(middle):
    timed, differences = aligned(f"{BOAT}\n{WOLVES}\n{NOBODY}", BOAT, middle, NOBODY, probability=0.3)
    assert (timed, differences) == ([(BOAT, 0), (WOLVES, 10), (NOBODY, 20)], [("unclear", WOLVES, 2)])


def test_a_false_start_does_not_tear_its_sentence():
    timed, differences = aligned(f"{BOAT} {FARMER}", BOAT, "A farmer watched it from", FARMER)
    assert (timed, differences) == ([(BOAT, 0), (FARMER, 20)], [("unscripted", "A farmer watched it from", None)])


@pytest.mark.parametrize(
    ("language", "script", "heard"),
    [
        ("zh", ["这个项目明天开始。", "没有人说过这句话。", "我们选择了新的办法。"],
         ["這個項目明天開始", "我們選則了新的辦法"]),
        ("ja", ["ネコが窓の外を見ている。", "電車は七時に出ます。", "明日は雨でしょう。"],
         ["ねこが窓の外をみている", "明日は雨でしょう"]),
        ("ar", ["ذَهَبَ الوَلَدُ إِلَى المَدْرَسَةِ.", "لم يقل أحد هذا.", "الطقس جميل اليوم."],
         ["ذهب الولد الى المدرسة", "الطقس جميل اليوم"]),
    ],
)  # fmt: skip
def test_other_scripts(language, script, heard):
    timed, differences = aligned("\n".join(script), *heard, language=language)
    assert (timed, differences) == ([(script[0], 0), (script[2], 10)], [("unspoken", script[1], 2)])


def test_a_long_script_of_which_a_part_is_spoken_with_mistakes():
    draw, words = random.Random(0), sample("unbroken").text.lower().split()
    lines = [" ".join(draw.choices(words, k=12)).capitalize() + "." for _ in range(200)]
    heard = [" ".join(draw.choice(words) if draw.random() < 0.1 else w for w in line.split()) for line in lines[90:130]]
    timed, differences = aligned("\n\n".join(lines), *heard)
    assert [text for text, _ in timed] == lines[90:130]
    assert all(abs(start - 10 * at) <= 1 for at, (_, start) in enumerate(timed))
    assert [(kind, line) for kind, _, line in differences] == [("unspoken", 1), ("unspoken", 261)]


def test_the_wrong_script_is_an_error():
    with pytest.raises(OptionError, match=r"none of the script was heard.*The morning train"):
        aligned(WOLVES, TRAIN)


def test_wrapped_lines_are_joined_and_titles_are_not():
    words = script_words(
        "The Boat\nOne day a little boat drifted down the river, all the way to\nLondon. It sank.", "en"
    )
    assert [(word.text, word.line) for word in words if word.starts_sentence] == [(" The", 1), (" One", 2), (" It", 3)]


def test_scripts_as_users_save_them(tmp_path):
    text = "Café “Zoë”\nis open."
    document = docx.Document()
    document.add_paragraph("Café “Zoë”")
    document.add_table(1, 1).cell(0, 0).text = "is open."
    document.save(tmp_path / "a.docx")
    (tmp_path / "a.srt").write_text(f"1\n00:00:01,000 --> 00:00:02,000\n{text}\n", "utf-8")
    for encoding in "utf-8-sig", "utf-16", "cp1252":
        (tmp_path / f"{encoding}.txt").write_text(text, encoding, newline="\r\n")
    assert {" ".join(read_script(path, print).split()) for path in tmp_path.iterdir()} == {"Café “Zoë” is open."}
    for name, fault in ("a.rtf", "not plain text"), ("b.docx", "not a Word document"):
        (tmp_path / name).write_text(r"{\rtf1 Hello}")
        with pytest.raises(OptionError, match=fault):
            read_script(tmp_path / name, print)


@pytest.fixture
def talk(tmp_path):
    soundfile.write(
        tmp_path / "talk.wav", np.hstack([sample("sentence").audio, silence(2), sample("story").audio]), 16000
    )
    (tmp_path / "script.txt").write_text(f"{BOAT.upper()}\n{WOLVES}\n{FARMER} {NOBODY}\n")
    return tmp_path / "talk.wav", tmp_path / "script.txt"


def test_the_command(talk, server_url, tmp_path, capsys):
    outputs = ["-o", str(tmp_path / "talk.srt"), "-o", str(tmp_path / "talk.json")]
    assert main(["align", *map(str, talk), "--url", server_url, *outputs]) == 0
    report, saved = capsys.readouterr().err, json.loads((tmp_path / "talk.json").read_text())
    assert "Not spoken (line 2" in report
    assert "Not in the script (00:00:00" in report
    assert saved["text"] == f"{BOAT.upper()} {FARMER} {NOBODY}"
    assert saved["segments"][0]["start"] == pytest.approx(len(sample("sentence").audio) / 16000 + 2.1, abs=0.25)
    assert [each["kind"] for each in saved["differences"]] == ["unscripted", "unspoken"]
    assert "THE LITTLE BOAT" in (tmp_path / "talk.srt").read_text()


@pytest.mark.parametrize(("name", "value"), [("redact", "pci"), ("replace", "boat:ship"), ("translate", "1")])
def test_a_variable_that_would_change_the_words_is_refused(talk, dead_url, monkeypatch, capsys, name, value):
    monkeypatch.setenv(f"WHISPER_LIVE_{name.upper()}", value)
    assert main(["align", *map(str, talk), "--url", dead_url]) == 1
    printed = capsys.readouterr()
    assert (printed.out, name in printed.err, "does not go with" in printed.err) == ("", True, True)


def test_a_server_that_redacts_is_refused(talk, tmp_path, capsys):
    with thread_server(redact=("pci",)) as url:
        assert main(["align", *map(str, talk), "--url", url, "-o", str(tmp_path / "talk.json")]) == 1
    assert "redact does not go with a script" in capsys.readouterr().err
    assert not (tmp_path / "talk.json").exists()


def test_python_refuses_to_change_the_words_before_it_loads_a_model(talk, monkeypatch):
    with pytest.raises(OptionError, match="replace does not go"):
        whisper_live.align(*talk, model=talk[0], replace={"boat": "ship"})
    monkeypatch.setenv("WHISPER_LIVE_REDACT", "pci")
    with pytest.raises(OptionError, match="WHISPER_LIVE_REDACT"):
        whisper_live.align(*talk, model=talk[0])


def test_from_python(talk):
    recording, script = talk
    result = whisper_live.align(recording, script.read_text(), model="tiny")
    assert result.text == f"{BOAT.upper()} {FARMER} {NOBODY}"
    assert [(each.kind, each.line) for each in result.differences] == [("unscripted", None), ("unspoken", 2)]
    for text, options, fault in [("…", {}, "no words"), ("lost.txt", {}, "cannot read"), (BOAT, {"speakers": 1}, "go")]:
        with pytest.raises(OptionError, match=fault):
            whisper_live.align(recording, text, model="tiny", **options)
