"""The Python names that the releases' manuals show, and their examples, which run against today's code."""

import asyncio
import inspect
import re
import runpy
import shutil
import sys
from functools import reduce
from unittest import mock

import numpy as np
import pytest
import soundfile

import whisper_live
import whisper_live.backends.tensorrt
import whisper_live.client
import whisper_live.errors
import whisper_live.server
from tests.interruptions.speech import SpeakerModels
from tests.servers import free_port, thread_server
from tests.support import sample, silence, wer

SPEECH = sample("sentence")
OPTIONS = """language, languages, language_per_turn, translate, translate_to, prompt, hotwords, model, latency,
    turn_detection, word_timestamps, live, sample_rate=16000, channels=1, separate_channels, speakers, max_speakers,
    known_speakers, use_vad, redact, replace, broadcast, extra"""
TRANSCRIBER = "url, options, *, api_key, retry_seconds, ssl"
REPOSITORY = "backends.tensorrt.TensorRTModelRepository"
CALLS = {
    "transcribe": "source, model=None",
    "Model": "model=None",
    "Model.transcribe": "self, source",
    "Model.stream": "self, chunks",
    "Transcript.render": "self, form",
    "Transcript.save": "self, path",
    **{f"client.{kind}": TRANSCRIBER for kind in ("Transcriber", "AsyncTranscriber")},
    **{f"client.{kind}.stream": "self, chunks" for kind in ("Transcriber", "AsyncTranscriber")},
    **{f"client.{kind}.send": "self, audio" for kind in ("Transcriber", "AsyncTranscriber")},
    "client.Options": f"*, {OPTIONS}",
    "client.AudioFile": "source, name=None",
    "client.Microphone": "device=None",
    "client.render": "segments, form",
    "client.Ready": "model, runtime, watch_url, broadcast_key",
    "client.Language": "code, probability, channel",
    "client.Partial": "segment, settled, committed",
    "client.Final": "segment",
    "client.Translation": "segment",
    "client.EndOfTurn": "channel",
    "client.Progress": "final_until, transcribed_until",
    "client.Notice": "message",
    "client.Reconnecting": "reason",
    REPOSITORY: "gpu_id=0, default_num_contexts=4, *, cache_path=None",
    f"{REPOSITORY}.load_model": "self, model_id, file_path, num_contexts=None, force_reload=False",
    f"{REPOSITORY}.infer": "self, model_id, inputs, synchronize=True, timeout=5.0",
    **{f"{REPOSITORY}.{call}": "self, model_id" for call in ("unload_model", "get_metadata", "get_model_info")},
    f"{REPOSITORY}.get_stats": "self",
}
"""The parameters, and those defaults that the manual gives."""
MEMBERS = {
    "Model": "close",
    "client.Transcriber": "end close",
    "client.AsyncTranscriber": "end close",
    "client.Microphone": "stop",
    "client.Segment": "text speaker start end words language channel",
    "client.Word": "text speaker start end probability",
    "client.TranscriptionTeeClient": "multicast_packet close_all_clients write_all_clients_srt",
    "client.Client": "send_packet_to_server wait_before_disconnect close_websocket write_srt_file",
    "client.StreamingTranscriptionClient": "connect send send_array close",
    "backends.tensorrt.ModelMetadata": "file_path file_hash input_names output_names shapes dtypes profiles",
}
AS_IN_WHISPERLIVE = (
    "client.Client",
    "client.TranscriptionClient",
    "client.TranscriptionTeeClient",
    "client.StreamingTranscriptionClient",
    "server.TranscriptionServer.run",
)
"""The manuals promise the names, order and defaults of WhisperLive's arguments, without listing them."""
PRINT_PARAMETERS = f"""
import functools, inspect, whisper_live.client, whisper_live.server
for name in {AS_IN_WHISPERLIVE}:
    parameters = inspect.signature(functools.reduce(getattr, name.split("."), whisper_live)).parameters.values()
    print([(p.name, repr(p.default)) for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD])
"""
NEEDS_MORE_THAN_A_SERVER = "TensorRTModelRepository", "TranscriptionServer"
"""Their examples need a GPU, or never return. The repository's tests and test_protocols.py make the same calls."""


def public(name):
    return reduce(getattr, name.split("."), whisper_live)


@pytest.mark.parametrize("name", CALLS)
def test_calls(name):
    shown = inspect.signature(eval(f"lambda {' '.join(CALLS[name].split())}: 0")).parameters
    today = inspect.signature(public(name))
    today.bind(**dict.fromkeys(shown))
    for position, parameter in enumerate(shown.values()):
        assert parameter.default in (parameter.empty, today.parameters[parameter.name].default)
        assert parameter.kind is parameter.KEYWORD_ONLY or list(today.parameters)[position] == parameter.name


@pytest.mark.parametrize("name", MEMBERS)
def test_members(name):
    assert {*MEMBERS[name].split()} <= {*dir(public(name)), *inspect.get_annotations(public(name))}


def test_the_tables_above_hold_only_what_a_manual_shows(releases):
    names = {*re.findall(r"[A-Za-z_]\w+", str([CALLS, MEMBERS]))} - {"self"}
    assert names <= {word for release in releases.values() for word in re.findall(r"\w+", release.manual)}


def test_errors():
    for name in "errors.OptionError", "errors.AudioError", "errors.ModelError", "client.ServerError":
        assert issubclass(public(name), whisper_live.errors.WhisperLiveError)


def test_whisperlives_arguments(release, capsys):
    exec(PRINT_PARAMETERS, {})
    today = map(eval, capsys.readouterr().out.splitlines())
    for then, now in zip(map(eval, release.run("-c", PRINT_PARAMETERS).splitlines()), today, strict=True):
        assert now[: len(then)] == then != []


def test_a_model_and_its_transcript(tmp_path):
    settings = {"backend": "onnxruntime", "device": "cpu", "compute_type": "int8", "threads": 1}
    with whisper_live.Model("tiny", **settings) as model:
        samples = np.repeat((SPEECH.audio * 32767).astype(np.int16), 2)
        transcript = model.transcribe(samples, sample_rate=32000, word_timestamps=False)
        events = list(model.stream([SPEECH.audio], language="en"))
        with pytest.raises(whisper_live.errors.AudioError):
            model.transcribe(b"no recording", audio_track=1)
    assert wer(SPEECH.text, transcript.text) < 0.25
    assert (transcript.language, list(transcript.warnings), dict(transcript.translations)) == ("en", [], {})
    transcript.save(tmp_path / "talk.srt")
    assert (tmp_path / "talk.srt").read_text() == whisper_live.client.render(transcript.segments, "srt")
    assert any(isinstance(event, whisper_live.client.Final) for event in events)


def test_a_file_as_a_source():
    with whisper_live.client.AudioFile(SPEECH.path) as file:
        assert sum(map(len, file)) / 16000 == pytest.approx(file.duration_seconds, abs=0.01)
        assert (file.live, list(file.warnings)) == (False, [])


def test_what_whisperlives_classes_keep(ports):
    streaming = whisper_live.client.StreamingTranscriptionClient("127.0.0.1", int(ports["9090"]), model="tiny")
    streaming.connect()
    streaming.send_array(SPEECH.audio)
    streaming.close()
    assert wer(SPEECH.text, "".join(segment["text"] for segment in streaming.transcript)) < 0.25
    assert {"last_partial", "last_segment"} <= {*dir(streaming)}
    client = whisper_live.client.TranscriptionClient("127.0.0.1", int(ports["9090"]), model="tiny").client
    assert {"transcript", "last_segment", "language", "recording", "waiting", "server_error"} <= {*dir(client)}
    assert whisper_live.client.TranscriptionTeeClient([client]).clients == [client]
    client.close_websocket()


class Microphone(list):
    """A sentence and a pause, in place of a device."""

    def __init__(self, *_):
        super().__init__([SPEECH.audio, silence(2.5)])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


@pytest.fixture(scope="module")
def ports():
    with thread_server(wyoming_port=(wyoming_port := free_port())) as url:
        yield {"9090": url.rpartition(":")[2], "10300": str(wyoming_port)}


@pytest.fixture
def run_example(ports, tmp_path, monkeypatch, capsys):
    """Run a program beside the recordings that the manuals name, with tiny for its model. Returns all that it wrote."""
    (tmp_path / "recordings").mkdir()
    soundfile.write(tmp_path / "speech.wav", SPEECH.audio, 16000)
    for name in "talk.wav", "talk.mp4", "meeting.mp4", "recordings/monday.mp3":  # The content decides the format.
        shutil.copy(tmp_path / "speech.wav", tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(whisper_live.client, "Microphone", Microphone)
    monkeypatch.setattr("whisper_live.enrich.speakers.analyser.SpeakerModels", SpeakerModels)

    def run(code, *arguments):
        code = re.sub("|".join(ports), lambda port: ports[port[0]], code).replace('"base"', '"tiny"')
        (tmp_path / "example.py").write_text(code.replace('("meeting.mp4", ', '("meeting.mp4", "tiny", '))
        with mock.patch.object(sys, "argv", ["example.py", *arguments]):
            names = runpy.run_path("example.py", run_name="__main__")
        if "captions" in names:
            asyncio.run(names["captions"]())
        written = capsys.readouterr().out
        for path in tmp_path.glob("*.srt"):
            written += path.read_text()
            path.unlink()
        return written

    return run


def test_the_examples_in_the_manuals(releases, run_example):
    blocks = dict.fromkeys(block for release in releases.values() for block in release.code_blocks("python"))
    blocks = [block for block in blocks if not any(name in block for name in NEEDS_MORE_THAN_A_SERVER)]
    assert len(blocks) >= 11
    for block in blocks:
        assert "station" in run_example(block).lower(), block


@pytest.mark.parametrize(
    "command",
    [
        "committed_words.py --model tiny",
        "voice_agent.py --url {url}",
        "review_calls.py speech.wav --model tiny",
        "subtitle_video.py talk.mp4 --model tiny",
    ],
)
def test_the_example_programs(releases, run_example, ports, command):
    name, *arguments = command.format(url=f"ws://127.0.0.1:{ports['9090']}").split()
    assert "station" in run_example((releases["0.2.0"].folder / "examples" / name).read_text(), *arguments).lower()
