"""No command destroys a transcript or live audio, and none shows a private file to others."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile

import whisper_live
from tests.client.scripted import READY, count, counting, refuse, say, scripted, segment
from whisper_live.cli.main import main, run_command
from whisper_live.client import Final, Segment, Word, render
from whisper_live.client.outputs import OutputFiles
from whisper_live.compat import run_client as whisperlive_client


@pytest.fixture(autouse=True)
def _a_recording_of_two_words(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("talk.wav", counting(2) + 5000, 16_000)


def texts():
    return {path.name: path.read_text().split() for path in Path().glob("*.txt*")}


def test_an_earlier_file_is_kept_unless_it_is_the_same(capsys):
    soundfile.write("silent.wav", np.zeros(8000), 16_000)
    with scripted(count) as (url, _):
        flags = "--url", url, "--translate_to", "de", "-o", "a.txt"
        for _ in range(2):
            assert main(["transcribe", "talk.wav", *flags]) == 0
        assert texts() == {"a.txt": ["5000", "5001"], "a.de.txt": ["5000de", "5001de"]}
        Path("a.de.txt").write_text("corrected")
        assert main(["transcribe", "talk.wav", *flags]) == 0
        assert "a.de.txt is kept as a.de.txt.bak" in capsys.readouterr().err
        assert main(["transcribe", "silent.wav", *flags]) == 0
    assert texts() == {
        "a.txt": [],
        "a.txt.bak": ["5000", "5001"],
        "a.de.txt": [],
        "a.de.txt.bak": ["corrected"],
        "a.de.txt.1.bak": ["5000de", "5001de"],
    }


def test_a_correction_made_during_a_talk_is_kept():
    files = OutputFiles([Path("a.txt")], print)
    files.add(Final(Segment("won", 0, 1)))
    files.save()
    Path("a.txt").write_text("one!\n")
    files.add(Final(Segment("two", 1, 2)))
    files.save(last=True)
    assert texts() == {"a.txt": ["won", "two"], "a.txt.bak": ["one!"]}


def test_run_client_and_python_keep_an_earlier_file(monkeypatch):
    monkeypatch.setattr("whisper_live.compat.client.paced", iter)
    for name in "output.srt", "output_translated.srt", "a.txt":
        Path(name).write_text("corrected")
    with scripted(count) as (url, _):
        flags = "-s", "127.0.0.1", "-p", url.split(":")[-1], "-a", "--enable_translation"
        assert run_command(whisperlive_client, "run_client.py", [*flags, "-f", "talk.wav", "-f", "talk.wav"]) == 0
    with pytest.warns(UserWarning, match="kept as a.txt.bak"):
        whisper_live.Transcript((Segment("new", 0, 1),)).save("a.txt")
    assert [path.read_text() for path in Path().glob("*.bak")] == ["corrected"] * 3
    assert "5001" in Path("output.srt").read_text() == Path("output_2.srt").read_text()


def test_no_copy_of_a_private_file_is_ever_readable_by_others(monkeypatch):
    Path("a.txt").touch(0o600)
    Path("a.txt").write_text("private")
    modes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: modes.append(os.fstat(descriptor).st_mode & 0o777))
    files = OutputFiles([Path("a.txt")], print)
    for _ in range(3):
        files.add(Final(Segment("long " * 50_000, 0, 1)))
        files.save()
    assert (set(modes), len(modes) > 3) == ({0o600}, True)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("form", ["json", "srt"])
def test_a_long_live_file_is_whole_after_each_final_but_is_not_written_again(form, monkeypatch):
    monkeypatch.setattr("whisper_live.client.outputs._LARGE_BYTES", 1000)

    def written_bytes():
        return int(Path("/proc/thread-self/io").read_text().split()[3])

    words = " Zoë", " said", " so."
    segments = [
        Segment("".join(words), at, at + 1, tuple(Word(word, at, at + 1) for word in words)) for at in range(606)
    ]
    files, costs = OutputFiles([path := Path(f"a.{form}")], print), []
    for at, each in enumerate(segments):
        files.add(Final(each))
        if at >= 600:
            before = written_bytes()
            files.save()
            costs.append(written_bytes() - before)
            assert path.read_text().split() == render(segments[: at + 1], form).split()
    assert max(costs[2:]) < 20_000 < min(costs[:2])
    files.save(last=True)
    assert (path.read_text(), set(Path().iterdir())) == (render(segments, form), {path, Path("talk.wav")})


def test_json_names_the_model_that_ran_the_version_and_the_options():
    with scripted(count) as (url, _):
        flags = "-m", "large", "-l", "en", "--replace", "John Smith:[NAME]", "--api_key", "secret"
        assert main(["transcribe", "talk.wav", "--url", url, "-o", "a.json", *flags]) == 0
    content = json.loads(Path("a.json").read_text())
    assert (content["model"], content["version"], content["text"]) == ("none", whisper_live.__version__, "5000 5001")
    options = {"language": "en", "model": "large", "word_timestamps": True, "live": False, "replace": ["[NAME]"]}
    assert content["options"] == options


def test_live_audio_outlasts_the_usual_retries_and_is_then_saved(monkeypatch, capsys):
    soundfile.write("talk.wav", counting(6) + 5000, 16_000)
    data = bytearray(Path("talk.wav").read_bytes())
    data[data.index(b"data") + 4 : data.index(b"data") + 8] = b"\xff" * 4
    monkeypatch.setattr("whisper_live.client.resume.RETRY_SECONDS", 0)
    monkeypatch.setattr("whisper_live.client.resume.MAX_BUFFERED_SECONDS", 5)
    reader, writer = os.pipe()
    monkeypatch.setattr("whisper_live.cli.transcribe.source_named", lambda _: pipe)

    def refuse_and_speak_on(socket, handshake):
        if len(handshakes) == 3:
            source.write(data[-64_000:])
            source.close()
            time.sleep(0.2)
        refuse("WAIT", 1.0, 1013)(socket, handshake)

    with (
        os.fdopen(reader, "rb") as pipe,
        os.fdopen(writer, "wb") as source,
        scripted(partial(count, words=1, then=lambda socket: socket.close(1012)), refuse_and_speak_on) as (
            url,
            handshakes,
        ),
        ThreadPoolExecutor(1) as speaker,
    ):
        speaker.submit(source.write, data[:-64_000])
        assert main(["transcribe", "-", "--url", url, "-o", "a.txt"]) == 1
    [saved] = Path().glob("untranscribed-*.wav")
    assert (saved.name in capsys.readouterr().err, saved.stat().st_mode & 0o777) == (True, 0o600)
    assert texts() == {"a.txt": ["5000"]}
    assert np.array_equal(soundfile.read(saved, dtype="int16")[0], counting(6)[16_000:] + 5000)


def test_a_normal_close_with_audio_left_over_is_not_a_success(capsys):
    def lose_the_rest(socket, _):
        say(socket, **READY)
        assert b"END_OF_AUDIO" in socket
        say(socket, segments=[segment(" 5000", 0, 1)], final_until="1.000")

    soundfile.write("talk.wav", counting(4) + 5000, 16_000)
    for scripts, status, text in ([count], 0, "5000\n5001\n5002\n5003\n"), ([], 1, "5000\n"):
        with scripted(lose_the_rest, *scripts) as (url, _):
            assert main(["transcribe", "talk.wav", "--url", url]) == status
        printed = capsys.readouterr()
        assert (printed.out, "3 s of audio not transcribed" in printed.err) == (text, True)
