"""Translations in the commands, the Python call and the clients. The scripted server appends the language's code."""

from pathlib import Path

import pytest
import soundfile

import whisper_live
from tests.client.scripted import count, counting, scripted
from tests.enrich.test_translation import t5_folder  # noqa: F401
from tests.support import sample
from whisper_live.cli.main import main
from whisper_live.client import StreamingTranscriptionClient, TranscriptionClient


@pytest.fixture(autouse=True)
def _a_recording_of_two_words(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("talk.wav", counting(2) + 5000, 16_000)


def texts(folder="."):
    return {path.name: path.read_text().split() for path in Path(folder).glob("*.txt")}


def test_a_real_translator_in_this_process(t5_folder, capsys):  # noqa: F811
    path = sample("thanks").path
    transcript = whisper_live.transcribe(
        path, "tiny", language="en", translate_to=["German"], translation_model=t5_folder
    )
    assert ("Thank" in transcript.text, "Dank" in transcript.translations["de"].text) == (True, True)
    flags = ["-m", "tiny", "-l", "en", "--translate_to", "de", "--translation_model", t5_folder]
    assert main(["transcribe", str(path), *flags]) == 0
    assert f"[de] {transcript.translations['de'].text}" in capsys.readouterr().out
    assert main(["transcribe", str(path), *flags, "--url", "ws://127.0.0.1:1"]) == 1
    assert "give it to the server" in capsys.readouterr().err


def test_each_language_gets_a_file_and_a_missing_translation_is_a_failure(capsys):
    with scripted(count) as (url, _):
        assert main(["transcribe", "talk.wav", "--url", url, "--translate_to", "de,ro", "-o", "talk.txt"]) == 1
    assert texts() == {"talk.txt": ["5000", "5001"], "talk.de.txt": ["5000de", "5001de"], "talk.ro.txt": []}
    printed = capsys.readouterr()
    assert printed.out == "5000\n[de] 5000de\n5001\n[de] 5001de\n"
    assert "not translated into ro: 2 of 2 segments" in printed.err


@pytest.mark.parametrize("words", [1, 2])
def test_a_resume_asks_for_the_translations_that_were_under_way(words):
    def no_time_to_translate(socket, handshake):
        count(socket, handshake | {"translate_to": ["fr"]}, words, then=lambda socket: socket.close(1012))

    with scripted(no_time_to_translate, count) as (url, _):
        assert main(["transcribe", "talk.wav", "--url", url, "--translate_to", "de,fr", "-o", "talk.txt"]) == 0
    assert (texts()["talk.de.txt"], texts()["talk.fr.txt"]) == (["5000de", "5001de"], ["5000fr", "5001fr"])


def test_in_a_folder_a_failed_translation_is_not_done_and_no_name_clashes():
    soundfile.write("talk.de.wav", counting(1) + 6000, 16_000)
    with scripted(count) as (url, handshakes):
        for _ in range(2):
            assert main(["transcribe", ".", "--output_dir", "out", "--url", url, "--translate_to", "de,ro"]) == 1
    assert len(handshakes) == 4
    assert texts("out") == {
        "talk.de.txt": ["6000"],
        "talk.de.de.txt": ["6000de"],
        "talk.wav.txt": ["5000", "5001"],
        "talk.wav.de.txt": ["5000de", "5001de"],
    }


def test_whisperlives_classes_call_back_and_write_the_translated_subtitles(monkeypatch):
    monkeypatch.setattr("whisper_live.compat.client.paced", iter)
    calls = []
    with scripted(count) as (url, _):
        address, callback = url.removeprefix("ws://").split(":"), lambda text, _: calls.append(text)
        TranscriptionClient(*address, enable_translation=True, translation_callback=callback, mute_audio_playback=True)(
            "talk.wav"
        )
        with StreamingTranscriptionClient(*address, enable_translation=True, on_translation=callback) as client:
            client.send_array(counting(1))
    assert calls == ["5000fr", "5000fr 5001fr", "0fr"]
    assert "5001fr" in Path("output_translated.srt").read_text()
