"""`listen`, `transcribe` and run_client.py, with a real server and real PortAudio."""

import errno
import io
import json
import os
import pty
import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from ctypes.util import find_library
from functools import partial
from unittest.mock import Mock

import av
import httpx
import numpy as np
import pytest
import soundfile
import soxr

from tests.client.media import encode, likeness
from tests.client.scripted import READY, count, counting, refuse, say, scripted, segment
from tests.client.streams import rtsp_camera
from tests.servers import ROOT, until
from tests.support import sample, silence, wer
from whisper_live import __version__
from whisper_live.cli.main import main
from whisper_live.client import Final, Segment
from whisper_live.client.display import Display
from whisper_live.client.outputs import OutputFiles
from whisper_live.errors import AudioError, WhisperLiveError

COMMAND = [sys.executable, "-m", "whisper_live"]
needs_alsa = pytest.mark.skipif(sys.platform != "linux" or not find_library("portaudio"), reason="no PortAudio on ALSA")

# ALSA's stand-in device takes any format, so this makes it refuse what bare hardware refuses.
PICKY_DEVICE = """
import sys, sounddevice
from whisper_live.cli.main import main
def check(samplerate, channels, **_):
    if (samplerate, channels) != (48000, 2):
        raise sounddevice.PortAudioError("Invalid sample rate")
sounddevice.check_input_settings = check
sys.exit(main())
"""


@contextmanager
def running(*command, **settings):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A child inherits an ignored SIGINT, which is what a shell gives to tests that run in the background.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, **{"cwd": ROOT, **pipes, **settings})
    signal.signal(signal.SIGINT, earlier)
    with process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def microphone(folder, audio, rate=16_000, channels=1):
    """Yields an environment whose default device records `audio` and then silence, and an event for its end."""
    os.mkfifo(fifo := folder / "microphone")
    (folder / "alsa.conf").write_text(
        f'pcm.!default {{ type file; slave.pcm {{ type null }}; file "/dev/null"; infile "{fifo}"; format "raw" }}'
    )
    pcm = np.repeat((soxr.resample(audio, 16_000, rate).clip(-1, 1) * 32767).astype("<i2"), channels).tobytes()
    spoken, over, block_bytes = threading.Event(), threading.Event(), rate * channels // 5

    def feed():
        # Open for reading too: PortAudio opens and closes the device several times before it records.
        descriptor, left = os.open(fifo, os.O_RDWR | os.O_NONBLOCK), pcm + bytes(1 << 16)  # what the FIFO holds
        while not over.wait(0.05):
            with suppress(BlockingIOError):
                left = left[os.write(descriptor, left[:block_bytes].ljust(block_bytes, b"\0")) :]
            if not left:
                spoken.set()
        os.close(descriptor)

    threading.Thread(target=feed, daemon=True).start()
    try:
        yield (
            os.environ | {"ALSA_CONFIG_PATH": str(folder / "alsa.conf"), "PULSE_SERVER": f"unix:{folder}/none"},
            spoken,
        )
    finally:
        over.set()


def test_a_video_to_every_format_with_only_text_in_the_pipe(server_url, tmp_path, capsys):
    story = sample("story")
    (tmp_path / "talk").write_bytes(encode(story.audio, "mp4", "aac", video_seconds=2))
    outputs = [f"-o{tmp_path}/out.{form}" for form in ("txt", "json", "srt", "VTT")]
    assert main(["transcribe", str(tmp_path / "talk"), "--url", server_url, "-l", "English", *outputs]) == 0
    printed = capsys.readouterr()
    assert wer(story.text, printed.out) < 0.1
    assert (printed.out, printed.err) == ((tmp_path / "out.txt").read_text(), "")
    assert json.loads((tmp_path / "out.json").read_text())["segments"][0]["words"][0]["word"] == " The"
    assert (tmp_path / "out.srt").read_text().count("-->") == (tmp_path / "out.VTT").read_text().count("-->") > 1


def test_each_channel_of_a_call_gets_its_own_lines(server_url, tmp_path, capsys):
    first, second = sample("sentence"), sample("thanks")
    call = np.zeros((len(first.audio) + 16_000, 2))
    call[: len(first.audio), 0], call[-len(second.audio) :, 1] = first.audio, second.audio
    soundfile.write(tmp_path / "call.wav", call, 16_000)
    flags = ["--url", server_url, "-l", "en", "--separate_channels", "--replace", "train:TRAM"]
    assert main(["transcribe", str(tmp_path / "call.wav"), *flags]) == 0
    assert re.fullmatch(r"Channel 1: The .orning TRAM leaves .*\nChannel 2: Thank you.?\n", capsys.readouterr().out)
    flags = ["transcribe", str(tmp_path / "call.wav"), "--url", server_url, "-l", "en", "--channel_names"]
    assert main([*flags, "Agent, Caller", "--output_dir", str(tmp_path), "--format", "md,docx,csv"]) == 0
    assert re.match(r"# call\n\n.*20.*\n\n.*Agent, Caller\n\n\*\*Agent\*\* ", (tmp_path / "call.md").read_text())
    assert main([*flags, "A,B,C"]) == 1
    assert "the audio has 2 channels" in capsys.readouterr().err


def test_a_broadcast_prints_a_link_that_works_until_the_printed_key_revokes_it(server_url, capsys):
    assert main(["transcribe", str(sample("thanks").path), "--url", server_url, "-l", "en", "--broadcast"]) == 0
    errors = capsys.readouterr().err
    link, key = re.search(r"captions are at (\S+)", errors)[1], re.search(r'Authorization: (.*)"', errors)[1]
    assert "only this machine" in errors
    assert httpx.get(link).status_code == 200
    assert httpx.delete(link, headers={"Authorization": key}).status_code == 204


def test_with_no_server_the_model_runs_in_process(dead_url, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr("whisper_live.cli.client_common.DEFAULT_URL", dead_url)
    monkeypatch.setenv("WHISPER_LIVE_DEFAULT_MODEL", "tiny")
    story = sample("story")
    (tmp_path / "cut.flac").write_bytes(story.path.read_bytes()[: story.path.stat().st_size // 2])
    assert main(["transcribe", str(tmp_path / "cut.flac"), "-o", str(tmp_path / "out.json")]) == 0
    assert json.loads((tmp_path / "out.json").read_text())["model"] == "tiny"
    printed = capsys.readouterr()
    assert "drifted down the river" in printed.out
    assert "runs in this process" in printed.err
    assert "cut.flac is truncated" in printed.err


def test_a_local_server_gets_the_flags_and_the_key(monkeypatch):
    monkeypatch.setenv("WHISPER_LIVE_API_KEY", "key")
    flags = "-l en,de-AT -t --prompt Hi --hotwords Ada -m base --latency low --realtime"
    with scripted(count) as (url, handshakes):
        monkeypatch.setattr("whisper_live.cli.client_common.DEFAULT_URL", url)
        assert main(["transcribe", str(sample("yes").path), *flags.split()]) == 0
    keys = "languages", "task", "initial_prompt", "hotwords", "model", "latency", "live"
    assert [handshakes[0][key] for key in keys] == [["en", "de"], "translate", "Hi", "Ada", "base", "low", True]
    assert handshakes[0]["request"].headers["Authorization"] == "Bearer key"


def test_a_failure_keeps_the_text_so_far_and_spares_an_earlier_file(tmp_path, capsys):
    soundfile.write(tmp_path / "in.wav", counting(5) + 5000, 16_000)
    fail = refuse("ERROR", "no\x1b[2J more", 1008)
    with scripted(partial(count, words=2, then=lambda socket: fail(socket, None)), fail) as (url, _):
        for _ in range(2):
            assert main(["transcribe", str(tmp_path / "in.wav"), "--url", url, "-o", str(tmp_path / "out.txt")]) == 1
            assert (tmp_path / "out.txt").read_text() == "5000\n5001\n"
            assert capsys.readouterr().err == "whisper-live transcribe: no[2J more\n"


def test_kill_9_leaves_valid_files_with_every_final_that_was_printed(tmp_path):
    soundfile.write(tmp_path / "in.wav", counting(60) + 5000, 16_000)
    flags = "-o", tmp_path / "out.srt", "-o", tmp_path / "out.json"
    with (
        scripted(partial(count, words=40, then=list)) as (url, _),
        running(*COMMAND, "transcribe", tmp_path / "in.wav", "--url", url, *flags) as process,
    ):
        printed = [process.stdout.readline().strip()]
        process.kill()
        printed += process.stdout.read().split()
    cues = re.findall(
        r"\d+\n[\d:,]{12} --> [\d:,]{12}\n(\d[\d \n]*?)\n\n|(.)", (tmp_path / "out.srt").read_text(), re.DOTALL
    )
    saved = " ".join(text or stray for text, stray in cues).split()
    assert saved == [str(5000 + second) for second in range(len(saved))]
    assert printed == saved[: len(printed)]
    assert printed == json.loads((tmp_path / "out.json").read_text())["text"].split()[: len(printed)]


def test_the_file_is_completed_after_the_reader_of_the_pipe_has_left(tmp_path):
    soundfile.write(tmp_path / "in.wav", counting(5) + 5000, 16_000)
    with (
        scripted(count) as (url, _),
        running(*COMMAND, "transcribe", tmp_path / "in.wav", "--url", url, "-o", tmp_path / "out.txt") as process,
    ):
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (0, "")
    assert len((tmp_path / "out.txt").read_text().split()) == 5


def test_a_final_is_on_disk_before_it_is_printed(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "in.wav", counting(5) + 5000, 16_000)
    saved = []
    monkeypatch.setattr(Display, "_print", lambda _, __, text: saved.append(text in (tmp_path / "o.txt").read_text()))
    with scripted(count) as (url, _):
        assert main(["transcribe", str(tmp_path / "in.wav"), "--url", url, "-o", str(tmp_path / "o.txt")]) == 0
    assert saved == [True] * 5


def test_a_full_disk_keeps_the_last_good_file_and_the_text_that_came_meanwhile(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (target := tmp_path / "target.txt").touch(0o600)
    (link := tmp_path / "link.txt").symlink_to(target)
    files = OutputFiles([link], (warnings := []).append)
    files.add(Final(Segment("one", 0, 1)))
    files.save()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        files.add(Final(Segment("two", 1, 2)))
        files.save()
        files.save()
        with pytest.raises(WhisperLiveError, match="No space"):
            files.save(last=True)
    assert (target.read_text(), len(warnings), len(list(tmp_path.iterdir()))) == ("one\n", 1, 2)
    files.save(last=True)
    assert (target.read_text(), target.stat().st_mode & 0o777, link.is_symlink()) == ("one\ntwo\n", 0o600, True)


def test_a_pipe_gets_utf_8_whatever_its_code_page(monkeypatch):
    def japanese(socket, _):
        say(socket, **READY)
        assert b"END_OF_AUDIO" in socket
        say(socket, segments=[segment("はい。", 0, 0.2)], final_until="0.200")

    def pipe():
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True))
        return sys.stdout.buffer

    with scripted(japanese) as (url, _):
        written = pipe()
        assert main(["transcribe", str(sample("yes").path), "--url", url]) == 0
    assert written.getvalue().decode() == "はい。\n"
    written = pipe()
    Display().show(Final(Segment("é は", 0, 1)))  # WhisperLive's classes print to another program's output.
    assert written.getvalue() == b"\xe9 \\u306f\n"


def test_other_audio_tracks_are_mentioned_and_can_be_chosen(tmp_path, capsys):
    with av.open(tmp_path / "film.mkv", "w") as film:
        tracks = {value: film.add_stream("pcm_s16le", rate=16_000, layout="mono") for value in (5001, 5002)}
        for value, track in tracks.items():
            frame = av.AudioFrame.from_ndarray(counting(1)[None] + value, "s16", "mono")
            frame.sample_rate, frame.pts = 16_000, 0
            film.mux([*track.encode(frame), *track.encode()])
    with scripted(count) as (url, _):
        for flags, text, mentioned in ([], "5001\n", True), (["--audio_track", "2"], "5002\n", False):
            assert main(["transcribe", str(tmp_path / "film.mkv"), "--url", url, *flags]) == 0
            printed = capsys.readouterr()
            assert (printed.out, "--audio_track" in printed.err) == (text, mentioned)


def test_a_cameras_own_certificate_must_be_trusted_first(tls, tmp_path, capsys):
    with scripted(count) as (url, _):
        for flags, text in ([f"--ca_file={tmp_path}/cert"], "5000\n"), (["--no_verify_tls"], "5000\n"), ([], ""):
            with rtsp_camera(*[(counting(1) + 5000.5) / 32767] * 2, tls=tls) as camera:
                main(["transcribe", camera, "--url", url, "--retry_seconds", "0", *flags])
            printed = capsys.readouterr()
            assert printed.out == text
    assert "--ca_file" in printed.err


def test_the_version_is_the_distributions(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"whisper-live {__version__}\n"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-o a.doc", "must end in .srt, .vtt, .txt"),
        ("-o nowhere/a.srt", "no folder nowhere"),
        (f"-o {'long' * 99}.srt", "too long"),
        ("-l klingon", "klingon"),
        ("--hotwords_file nowhere", "cannot read nowhere"),
    ],
    ids=range(5),
)
def test_a_bad_flag_is_named_in_one_line(dead_url, flags, cause, capsys):
    with pytest.raises(SystemExit):
        main(["transcribe", "a.wav", "--url", dead_url, *flags.split()])
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line


def test_a_recorders_pipe_is_live_and_ctrl_c_flushes_it(server_url, tmp_path):
    audio = np.concatenate([sample("story").audio, silence(1)])
    data = bytearray(encode(audio, "wav", "pcm_s16le"))
    length = data.index(b"data") + 4
    data[length : length + 4] = b"\xff" * 4
    flags = "--url", server_url, "-l", "en", "-o", tmp_path / "out.txt"
    with running(*COMMAND, "transcribe", "-", *flags, stdin=subprocess.PIPE) as process:
        process.stdin.buffer.write(data)
        process.stdin.flush()
        assert any("come from" in line for line in process.stdout)
        process.send_signal(signal.SIGINT)  # while the pipe is still open
        assert process.wait() == 0, process.stderr.read()
    assert wer(sample("story").text, (tmp_path / "out.txt").read_text()) < 0.1


@pytest.mark.parametrize("redaction", [[], ["--redact", "pci"]])
def test_sigterm_in_an_outage_saves_the_live_audio_at_once_unless_it_is_private(redaction, tmp_path):
    arguments = "transcribe", "-", "-o", tmp_path / "o.txt", *redaction
    soundfile.write(file := io.BytesIO(), counting(4) + 5000, 16_000, format="WAV")
    data = file.getvalue()[:40] + b"\xff" * 4 + file.getvalue()[44:]
    with (
        scripted(partial(count, words=1), refuse("WAIT", 1.0, 1013)) as (url, _),
        running(*COMMAND, *arguments, "--url", url, stdin=subprocess.PIPE) as process,
    ):
        process.stdin.buffer.write(data)
        process.stdin.flush()
        assert any("keeping the audio" in line for line in process.stderr)
        process.terminate()
        assert process.wait(60) == 130
        assert "of audio have no text" in process.stderr.read()
    saved = [soundfile.read(path, dtype="int16")[0][0] for path in tmp_path.glob("untranscribed-*.wav")]
    assert saved == ([] if redaction else [5001])


def test_a_model_that_cannot_translate_is_an_error(dead_url, monkeypatch, capsys):
    monkeypatch.setattr("whisper_live.cli.client_common.DEFAULT_URL", dead_url)
    monkeypatch.setattr("whisper_live.models.whisper.checkpoint.can_translate", lambda *_: False)  # as for turbo
    assert main(["transcribe", str(sample("yes").path), "-m", "tiny", "--translate"]) == 1
    printed = capsys.readouterr()
    assert (printed.out, "cannot translate" in printed.err) == ("", True)


def test_a_terminal_gets_a_dim_partial_and_a_bar_and_text_stays_text():
    screen, (ours, theirs) = bytearray(), pty.openpty()

    def script(socket, _):
        say(socket, **READY)
        socket.recv()
        say(socket, segments=[segment(" Well, maybe so", 0, 0.1, False, settled=12, committed=6)], final_until="0.000")
        until(lambda: b"maybe" in screen)
        assert b"END_OF_AUDIO" in socket
        say(socket, segments=[segment(" [red]Yes\x1b]0;title\x07 :smile:", 0, 0.2)], final_until="0.200")

    with (
        scripted(script) as (url, _),
        running(
            *COMMAND,
            "transcribe",
            sample("yes").path,
            "--url",
            url,
            stdout=theirs,
            stderr=theirs,
            env={"TERM": "xterm"},
        ) as process,
    ):
        os.close(theirs)
        with suppress(OSError):
            while data := os.read(ours, 4096):
                screen += data
        assert process.wait() == 0
    os.close(ours)
    assert b"Well,\x1b[2m maybe\x1b[0m\x1b[2;3m so" in screen
    assert re.search(rb"yes\.flac.*%", screen)
    assert b"[red]Yes]0;title :smile:" in screen


@needs_alsa
def test_listen_until_ctrl_c_on_a_device_with_only_48_khz_stereo(server_url, tmp_path):
    command, rate, channels = [sys.executable, "-c", PICKY_DEVICE], 48_000, 2
    speech = sample("sentence")
    with (
        microphone(tmp_path, np.concatenate([silence(1), speech.audio]), rate, channels) as (environment, spoken),
        running(*command, "listen", "--url", server_url, "--input_device", "default", env=environment) as process,
    ):
        assert "Starting" in process.stderr.readline()
        assert "Listening to default" in process.stderr.readline()
        assert spoken.wait(120)
        process.send_signal(signal.SIGINT)
        text, errors = process.communicate()
    assert process.returncode == 0, errors
    assert wer(speech.text, text) == 0


@needs_alsa
def test_devices_are_listed_also_when_the_name_is_wrong(dead_url, tmp_path):
    with microphone(tmp_path, silence(1)) as (environment, _):
        listed, wrong = (
            subprocess.run(
                [*COMMAND, "listen", "--url", dead_url, flag], env=environment, capture_output=True, cwd=ROOT
            )
            for flag in ("--list_devices", "--input_device=no such")
        )
    assert b"default (ALSA)  [default]" in listed.stdout
    assert (wrong.returncode, b"default (ALSA)" in wrong.stderr, b"Traceback" in wrong.stderr) == (1, True, False)


def test_without_portaudio_the_error_says_how_to_get_it(dead_url, monkeypatch, tmp_path, capsys):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("whisper_live.client.sound_system._library", Mock(side_effect=AudioError("none")))
    monkeypatch.delitem(sys.modules, "sounddevice", raising=False)
    assert main(["listen", "--url", dead_url]) == 1
    assert "apt install libportaudio2" in capsys.readouterr().err


def run_client(url, *flags):
    return sys.executable, ROOT / "run_client.py", "-s", "127.0.0.1", "-p", url.split(":")[-1], "-m", "tiny", *flags


def test_run_client_writes_subtitles_for_each_file(server_url, tmp_path):
    files = sample("sentence").path, sample("thanks").path
    with running(*run_client(server_url, "-a", "--enable_timestamps", "-f", *files), cwd=tmp_path) as process:
        text, errors = process.communicate()
    assert process.returncode == 0, errors
    assert re.fullmatch(r"\[.* -> .*\] the morning .*\n\[.*\] thank you.?\n", text.lower())
    assert "thank you" in (tmp_path / "output_2.srt").read_text().lower()


def test_sigterm_does_not_cost_run_client_its_text(server_url, tmp_path):
    with running(*run_client(server_url, "-a", "-f", sample("story").path), cwd=tmp_path) as process:
        assert [process.stderr.readline().split()[0] for _ in range(2)] == ["Starting.", "Listening"]
        printed = process.stdout.readline()
        process.terminate()
        printed += process.stdout.read()
        assert process.wait() == 0, process.stderr.read()
    saved = re.sub(r"\d+\n.*-->.*", "", (tmp_path / "output.srt").read_text())
    assert saved.split() == printed.split() != []


def test_sigterm_in_an_outage_saves_run_clients_text_at_once(tmp_path):
    soundfile.write(tmp_path / "talk.wav", counting(200) + 5000, 16_000)
    with (
        scripted(partial(count, words=1), refuse("WAIT", 1.0, 1013)) as (url, _),
        running(*run_client(url, "-a", "-f", "talk.wav"), cwd=tmp_path) as process,
    ):
        assert any("keeping the audio" in line for line in process.stderr)
        process.terminate()
        process.wait(50)
    assert "5000" in (tmp_path / "output.srt").read_text()


@needs_alsa
def test_run_client_plays_the_file(tmp_path):
    (tmp_path / "alsa.conf").write_text('pcm.!default { type file; slave.pcm { type null }; file "out"; format "raw" }')
    speech, environment = sample("thanks"), os.environ | {"ALSA_CONFIG_PATH": str(tmp_path / "alsa.conf")}
    with (
        scripted(count) as (url, _),
        running(*run_client(url, "-f", speech.path), cwd=tmp_path, env=environment) as process,
    ):
        assert process.wait() == 0, process.stderr.read()
    assert likeness(np.fromfile(tmp_path / "out", np.float32), speech.audio) > 0.99


@needs_alsa
def test_run_client_records_the_microphone(server_url, tmp_path):
    with (
        microphone(tmp_path, np.concatenate([silence(1), sample("sentence").audio])) as (environment, _),
        running(*run_client(server_url, "-r"), cwd=tmp_path, env=environment) as process,
    ):
        assert "morning train" in process.stdout.readline().lower()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0, process.stderr.read()
    assert "morning train" in (tmp_path / "output.srt").read_text().lower()
    assert np.abs(soundfile.read(tmp_path / "output_recording.wav")[0]).max() > 0.1
