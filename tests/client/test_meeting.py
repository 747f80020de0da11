"""`listen --meeting` and the sound system's devices, with a real PulseAudio server whose devices are null sinks."""

import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import httpx
import numpy as np
import pytest
import soundfile

import whisper_live
from tests.client.scripted import READY, count, cut, say, scripted, segment
from tests.client.test_commands import COMMAND, running
from tests.enrich.conftest import speaker_model as speaker_model
from tests.pulse import pulse_server
from tests.servers import thread_server, until
from tests.support import recordings, sample, silence, wer, words
from whisper_live.cli.main import main
from whisper_live.client import Final, Options, Segment, Transcriber
from whisper_live.protocols.handshake import parse_handshake
from whisper_live.transcripts.naming import Namer

VOICES = {"Me": "read/clean-1284", "Speaker 1": "read/clean-1089", "Speaker 2": "read/clean-1580"}
TURNS = ["Speaker 1", "Me", "Speaker 2", "Speaker 1", "Me", "Speaker 2"]


@pytest.fixture
def pulse():
    with pulse_server() as server:
        yield server


def test_the_sound_system_works_under_python_dash_c(pulse):
    program = "import sys; from whisper_live.client.sound_system import sources; print(sources(), sys.argv)"
    printed = subprocess.check_output([sys.executable, "-c", program], env=pulse.environment, text=True)
    assert "USB Microphone" in printed
    assert printed.endswith("['-c']\n")


@contextmanager
def listening(pulse, url, *flags, **settings):
    with running(*COMMAND, "listen", "--url", url, *flags, env=pulse.environment, **settings) as process:
        assert "Starting" in process.stderr.readline()
        process.greeting = process.stderr.readline()
        assert "Listening to" in process.greeting
        yield process


def stopped(process):
    """Return what the command has printed to standard error."""
    process.send_signal(signal.SIGINT)
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    return errors


def add_leaking_speakers(pulse):
    """Make the default sink one that the microphone hears at -12 dB."""
    module = pulse.control("load-module", "module-remap-sink", "sink_name=loud master=room")
    inputs = json.loads(pulse.control("--format=json", "list", "sink-inputs"))
    [leak] = (each["index"] for each in inputs if str(each["owner_module"]) == module)
    pulse.control("set-sink-input-volume", str(leak), "0.251")
    pulse.control("set-default-sink", "loud")


def utterances(prefix):
    """Yield the audio and the text of a real recording's stretches of 5 s or more, which end at pauses."""
    [speech] = recordings(prefix)
    rows = map(json.loads, Path(os.environ["WHISPER_LIVE_SPEECH"], "manifest.jsonl").read_text().splitlines())
    timed, first = next(row["words"] for row in rows if row["path"].startswith(prefix)), 0
    for last in range(len(timed) - 1):
        if timed[last][2] - timed[first][1] > 5 and timed[last + 1][1] - timed[last][2] > 0.5:
            audio = speech.audio[
                max(round((timed[first][1] - 0.2) * 16_000), 0) : round((timed[last][2] + 0.3) * 16_000)
            ]
            yield audio * (0.05 / audio.std()), " ".join(word for word, *_ in timed[first : last + 1])
            first = last + 1


def test_three_voices_get_three_labels_and_each_sentence_comes_once(pulse, speaker_model, tmp_path):
    voices = {name: utterances(prefix) for name, prefix in VOICES.items()}
    turns = [(name, *next(voices[name])) for name in TURNS]
    own, others = (
        np.concatenate([np.append(audio * ((name == "Me") == is_own), silence(0.5)) for name, audio, _ in turns])
        for is_own in (True, False)
    )
    add_leaking_speakers(pulse)
    outputs = "-o", tmp_path / "minutes.md", "-o", tmp_path / "minutes.json", "--save_audio", tmp_path / "all.wav"
    with (
        thread_server(speaker_model=speaker_model) as url,
        listening(pulse, url, "--meeting", "-l", "en", *outputs) as process,
        ThreadPoolExecutor() as players,
    ):
        list(players.map(pulse.play, ["room", "loud"], [own, others]))
        stopped(process)

    microphone, loopback = soundfile.read(tmp_path / "all.wav")[0].T
    before_me = slice(len(turns[0][1]) - 16_000)
    assert 20 * np.log10(microphone[before_me].std() / loopback[before_me].std()) == pytest.approx(-12, abs=1)
    minutes = (tmp_path / "minutes.md").read_text()
    assert re.match(r"# Meeting\n\n\*\*Date:\*\* 20.*\n\n\*\*Attendees:\*\* Speaker 1, Me, Speaker 2\n", minutes)
    paragraphs = re.findall(r"^\*\*(.*)\*\* \(00:0\d:\d\d\) (.*)", minutes, re.MULTILINE)
    heard = [(name, " ".join(text for _, text in some)) for name, some in groupby(paragraphs, key=lambda each: each[0])]
    assert [name for name, _ in heard] == TURNS
    for (_, text), (*_, said) in zip(heard, turns, strict=True):
        assert len(words(text)) == pytest.approx(len(words(said)), abs=3)
    reference = " ".join(said for *_, said in turns)
    with whisper_live.Model("tiny") as model:
        alone = " ".join(model.transcribe(audio, language="en").text for _, audio, _ in turns)
    together = " ".join(text for _, text in heard)
    assert wer(reference, together) <= wer(reference, alone) + 0.02, together


def test_new_default_devices_are_followed_and_the_audio_outlasts_kill_9(pulse, tmp_path):
    tone, path = np.sin(np.arange(8000) * 0.3) * 0.3, tmp_path / "all.wav"

    def sounding_seconds():
        return (np.abs(soundfile.read(path, always_2d=True)[0]) > 0.01).sum(axis=0) / 16_000

    with (
        scripted(count) as (url, _),
        listening(pulse, url, "--meeting", "--save_audio", path, stdout=subprocess.DEVNULL) as process,
    ):
        assert "USB Microphone and Monitor of Built-in Speakers" in process.greeting
        pulse.play("speakers", tone)
        headset = pulse.add_sink("headset", "Headset", channels=2)
        pulse.add_sink("mouth", "Mouth")
        pulse.add_microphone("boom", "Headset Microphone", "mouth")
        for kind, name, shown in ("sink", "headset", "Monitor of Headset"), ("source", "boom", "Headset Microphone"):
            pulse.control(f"set-default-{kind}", name)
            assert any(f"now recording {shown}" in line for line in process.stderr)
        until(lambda: pulse.control("list", "short", "source-outputs").count("protocol-native") == 2)
        for sink in "speakers", "room", "headset", "mouth":  # The first two are no longer recorded.
            pulse.play(sink, tone)
        pulse.control("unload-module", headset)
        assert any("now recording" in line for line in process.stderr)
        until(lambda: sounding_seconds()[0] > 0.4)
        process.kill()
    assert sounding_seconds() == pytest.approx([0.5, 1], abs=0.1)


@pytest.mark.parametrize("flags", [["--meeting"], ["--input_device", "USB"]], ids=["meeting", "microphone"])
def test_audio_that_a_busy_machine_has_not_read_yet_is_kept_at_the_end(pulse, flags, tmp_path):
    tone, path = np.sin(np.arange(32_000) * 0.3) * 0.3, tmp_path / "all.wav"
    with (
        scripted(count) as (url, _),
        listening(pulse, url, *flags, "--save_audio", path, stdout=subprocess.DEVNULL) as process,
    ):
        process.send_signal(signal.SIGSTOP)
        pulse.play("room", np.append(tone, silence(0.3)))
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGCONT)
        process.communicate()
    sounding = np.flatnonzero(np.abs(soundfile.read(path, always_2d=True)[0][:, 0]) > 0.1)
    assert np.ptp(sounding) / 16_000 == pytest.approx(2, abs=0.05)


def test_devices_have_their_real_names_and_a_part_of_one_is_enough(pulse, server_url):
    def listen(*flags):
        return subprocess.run([*COMMAND, "listen", *flags], env=pulse.environment, capture_output=True, text=True)

    listed = listen("--list_devices").stdout
    assert re.search(r"\d  USB Microphone  \[default\]\n.*Built-in Speakers \(loopback\)  \[default speakers\]", listed)
    unclear = listen("--meeting", "--url", server_url, "--loopback_device", "monitor")
    assert (unclear.returncode, "Built-in Speakers" in unclear.stderr, "USB" in unclear.stderr) == (1, True, False)
    with listening(pulse, server_url, "--input_device", "usb", "-l", "en") as process:
        pulse.play("room", np.append(sample("thanks").audio, silence(1)))
        assert words(process.stdout.readline()) == ["thank", "you"]
        stopped(process)


def test_the_text_is_completed_when_the_sound_server_dies(server_url, tmp_path):
    flags = "--meeting", "--channel_names", "Ada,Ben", "-l", "en", "-o", tmp_path / "minutes.txt"
    with pulse_server() as pulse, listening(pulse, server_url, *flags) as process:
        pulse.play("speakers", np.append(sample("thanks").audio, silence(0.3)))
        pulse.kill()
        errors = process.communicate()[1]
    assert (process.returncode, "has the sound system stopped?" in errors, "Traceback" in errors) == (1, True, False)
    assert (tmp_path / "minutes.txt").read_text().lower().startswith("ben: thank you")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--me Ada", "--me goes with --meeting"),
        ("--loopback_device 100", "go with --meeting"),
        ("--meeting --channel_names A,B,C", "has 2 channels"),
        ("--meeting --me Ada --channel_names A,B", "both name the first channel"),
        ("--save_audio all.mp3", "must end in .wav"),
        ("--save_audio nowhere/all.wav", "no folder"),
    ],
)
def test_flags_that_do_not_fit_are_refused(flags, cause, dead_url, capsys):
    assert main(["listen", "--url", dead_url, *flags.split()]) == 1
    assert cause in capsys.readouterr().err


def test_an_audience_sees_the_names_of_the_meeting_also_after_a_resume():
    handshakes = []

    def script(speakers, then):
        def run(socket, handshake):
            handshakes.append(handshake)
            say(socket, **READY, watch_url="http://server/watch/a", broadcast_key="k" * 32)
            for at, channel in enumerate(speakers, round(handshake.get("time_offset", 0))):
                socket.recv()
                final = segment(" Hi.", at, at + 1, channel=channel, speaker="SPEAKER_00")
                say(socket, segments=[final], final_until=f"{at + 1}")
            then(socket)

        return run

    def labels(options):
        with (
            scripted(script([1, 0], cut), script([1], lambda socket: socket.recv())) as (url, _),
            Transcriber(url, options) as transcriber,
        ):
            events = transcriber.stream([np.zeros((48_000, 2))])
            own = [event.segment.speaker for event in events if isinstance(event, Final)]
        shown = parse_handshake(json.dumps(handshakes[-1] | {"request": None})).shown
        viewers = Namer(me=shown.me, numbers=shown.speaker_numbers)
        return own, [viewers.named(Segment("", 0, 1, channel=at, speaker="SPEAKER_00")).speaker for at in (0, 1)]

    call = Options(channels=2, separate_channels=True, broadcast=True)
    assert labels(call) == (["SPEAKER_00", "SPEAKER_01", "SPEAKER_00"], ["SPEAKER_01", "SPEAKER_00"])
    assert labels(replace(call, me="Ada")) == (["SPEAKER_00", "Ada", "SPEAKER_00"], ["Ada", "SPEAKER_00"])


def test_a_broadcast_names_the_microphones_channel(server_url):
    audio = np.append(sample("thanks").audio, silence(1))
    with Transcriber(server_url, Options(channels=2, me="Ada", language="en", broadcast=True)) as transcriber:
        ready, *_ = transcriber.stream([np.stack([audio, 0 * audio], axis=1)])
    with httpx.stream("GET", f"{ready.watch_url}/events", timeout=60) as events:
        final = next(line for line in events.iter_lines() if "thank" in line.lower())
    assert json.loads(final.removeprefix("data:"))["speaker"] == "Ada"


def test_loudspeakers_that_are_louder_in_the_microphone_are_still_heard_once(server_url, tmp_path, capsys):
    played = np.concatenate([sample("sentence").audio, silence(3)]) / 4
    microphone = 2 * np.roll(played, 900) + np.random.default_rng(0).normal(0, 1e-3, len(played))
    own = sample("thanks").audio
    microphone[-len(own) :] += own / 4
    soundfile.write(tmp_path / "all.wav", np.stack([microphone, played], axis=1), 16_000)
    flags = "--meeting", "--channel_names", "Ada,Ben", "-l", "en", "--url", server_url
    assert main(["transcribe", str(tmp_path / "all.wav"), *flags]) == 0
    assert re.fullmatch(r"(?i)Ben: .*train leaves .*\nAda: Thank you.?\n", capsys.readouterr().out)
