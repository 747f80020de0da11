"""The command, with a PulseAudio null sink for the microphone, a real text field and whisper-tiny."""

import os
import re
import signal
import socket
import subprocess
import sys

import jiwer
import numpy as np
import pytest
import soundfile

from tests.dictation.desktop import LETTER, LETTER_TEXT, dictating
from tests.pulse import pulse_server
from tests.servers import ROOT, thread_server, until
from tests.support import SAMPLES
from whisper_live.audio.vad import Vad
from whisper_live.dictation.pauses import PauseShortener

THANKS = soundfile.read(SAMPLES / "thanks.flac")[0]


@pytest.fixture
def pulse(desktop):
    with pulse_server() as pulse:
        yield pulse


def dictate(*flags, **environment):
    command = [sys.executable, "-m", "whisper_live", "dictate", *map(str, flags)]
    return subprocess.run(command, env=os.environ | environment, cwd=ROOT, capture_output=True, text=True)


def is_recording(pulse):
    # The remapped source that stands for the microphone is a recorder too.
    return len(pulse.control("list", "short", "source-outputs").splitlines()) > 1


def wait_for_note(process, note, count=1):
    until(lambda: "".join(process.notes).count(note) >= count)


def assert_is_the_letter(text):
    """whisper-tiny may mishear a word or add a comma. Each capital, full stop and paragraph must be right."""
    assert re.findall(r"[^a-z ,]", text) == re.findall(r"[^a-z ,]", LETTER_TEXT), text
    assert text.startswith("Good morning,\n\nThank you")
    assert jiwer.wer(LETTER_TEXT, text) <= 0.1, text


def test_a_letter_with_pauses_in_mid_clause_arrives_in_a_text_field(desktop, pulse, server_url):
    with dictating(pulse.environment, "--url", server_url, "-l", "en") as process:
        assert not is_recording(pulse)
        desktop.run("xdotool", "keydown", "F9")
        wait_for_note(process, "Listening")
        assert is_recording(pulse)
        pulse.play("room", np.pad(soundfile.read(LETTER)[0], (0, 8000)))
        until(lambda: desktop.text)  # Text is typed while the key is held.
        desktop.run("xdotool", "keyup", "F9")
        until(lambda: not is_recording(pulse))
        process.send_signal(signal.SIGINT)  # It waits for the last words.
        assert process.wait(60) == 0
    desktop.run("xdotool", "type", "#")
    until(lambda: desktop.text.endswith("#"))
    assert_is_the_letter(desktop.text.removesuffix("#"))
    assert all(desktop.text.startswith(text) for _, text in desktop.changes)


def test_two_presses_and_the_toggle_command_each_make_a_dictation(desktop, pulse, server_url):
    presses = lambda: desktop.run("xdotool", "key", "F9"), lambda: dictate("--toggle").check_returncode()
    with dictating(pulse.environment, "--url", server_url, "-l", "en", "--replace", "thank you:Merci") as process:
        for count, press in enumerate(presses, 1):
            press()
            wait_for_note(process, "Listening", count)
            pulse.play("room", np.pad(THANKS, (0, 8000)))
            assert is_recording(pulse)
            press()
            wait_for_note(process, "closed", count)
        until(lambda: desktop.text.count(".") == 2)
        assert desktop.text == "Merci. Merci."
        assert "already running" in dictate("--url", server_url, **pulse.environment).stderr
    assert "start `whisper-live dictate` first" in dictate("--toggle").stderr


def test_the_audio_is_saved_if_the_server_is_gone(desktop, pulse, tmp_path):
    environment = pulse.environment | {"TMPDIR": str(tmp_path)}
    server = thread_server()
    url = server.__enter__()
    with dictating(environment, "--url", url, "--retry_seconds", "0") as process:
        server.__exit__(None, None, None)
        # A server that takes the connection and never answers.
        with socket.create_server(("127.0.0.1", int(url.rpartition(":")[2]))):
            desktop.run("xdotool", "keydown", "F9")
            wait_for_note(process, "Listening")
            pulse.play("room", np.pad(THANKS, (0, 8000)))
        wait_for_note(process, "cannot reach")
        assert not is_recording(pulse)
        assert process.poll() is None
    [saved] = tmp_path.glob("untranscribed-*.wav")
    assert np.abs(soundfile.read(saved)[0]).sum() == pytest.approx(np.abs(THANKS).sum(), rel=0.05)


def test_a_recording_is_printed_on_request_and_where_nothing_can_be_typed(server_url):
    no_desktop = {"DISPLAY": "", "WAYLAND_DISPLAY": ""}
    asked = dictate("--input", LETTER, "--print", "-l", "en", "--url", server_url, **no_desktop)
    assert (asked.returncode, asked.stderr) == (0, "")
    assert_is_the_letter(asked.stdout.removesuffix("\n"))
    failed = dictate("--input", SAMPLES / "thanks.flac", "--url", server_url, **no_desktop)
    assert (failed.returncode, failed.stdout) == (1, "Thank you.\n")
    assert "so the text is printed" in failed.stderr


def test_toggle_imports_nothing_slow(tmp_path):
    imports = dictate("--toggle", PYTHONPROFILEIMPORTTIME="1", XDG_RUNTIME_DIR=str(tmp_path)).stderr
    assert "dictation.toggle" in imports
    assert "numpy" not in imports


def test_pauses_are_shortened_alike_in_chunks_of_any_size_and_no_speech_is_lost():
    letter, vad, results = soundfile.read(LETTER, dtype="float32")[0], Vad(), []
    for chunk_count in 1, 401:
        shortener = PauseShortener(vad)
        results.append(np.concatenate([*map(shortener.push, np.array_split(letter, chunk_count)), shortener.finish()]))
        assert len(shortener.pauses_s) == 3
    assert np.array_equal(*results)
    assert len(results[0]) < len(letter) - 3 * 16_000
    assert np.square(results[0]).sum() == pytest.approx(np.square(letter).sum(), rel=1e-3)
