"""`whisper_live.transcribe` and `whisper_live.Model`, with whisper-tiny."""

import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import numpy as np
import psutil
import pytest
import soxr

import whisper_live
from tests.servers import ROOT
from tests.support import sample, silence, wer
from whisper_live.client import Final, Options, Ready
from whisper_live.errors import AudioError, ModelError, OptionError

SENTENCE, THANKS = sample("sentence"), sample("thanks")


@pytest.fixture(scope="module")
def model():
    with whisper_live.Model("tiny", threads=1) as model:
        yield model


async def test_one_call_inside_a_running_event_loop_as_in_a_notebook(tmp_path):
    transcript = whisper_live.transcribe(SENTENCE.path, model="tiny", threads=1, language="en")
    assert wer(SENTENCE.text, transcript.text) == 0
    assert (transcript.language, transcript.warnings) == ("en", ())
    transcript.save(tmp_path / "out.srt")
    assert (tmp_path / "out.srt").read_text() == transcript.render("srt")
    assert " --> " in transcript.render("srt")
    assert json.loads(transcript.render("json"))["segments"][0]["words"]


def test_threads_share_a_model_with_every_kind_of_source(model):
    stereo = np.stack([soxr.resample(THANKS.audio, 16_000, 44_100)] * 2)
    calls = [
        (SENTENCE, str(SENTENCE.path), {}),
        (THANKS, io.BytesIO(THANKS.path.read_bytes()), {}),
        (THANKS, THANKS.audio.astype(np.float64) * 32768, {}),
        (THANKS, (stereo.T * 30_000).astype(np.int16), {"sample_rate": 44_100}),
    ]
    with ThreadPoolExecutor(len(calls)) as threads:
        transcripts = list(threads.map(lambda call: model.transcribe(call[1], language="en", **call[2]), calls))
    for (speech, _, _), transcript in zip(calls, transcripts, strict=True):
        assert wer(speech.text, transcript.text) == 0
        assert transcript.segments[-1].end <= len(speech.audio) / 16_000 + 0.01


def test_an_arrays_channels_can_be_kept_apart(model):
    right_only = np.stack([np.zeros_like(THANKS.audio), THANKS.audio])
    [segment] = model.transcribe(right_only, language="en", separate_channels=True).segments
    assert (segment.channel, wer(THANKS.text, segment.text)) == (1, 0)


def test_a_stream_gives_text_before_its_source_ends(model):
    events = []

    def source():
        yield THANKS.audio
        while not any(isinstance(event, Final) for event in events):
            yield silence(0.1)

    any(map(events.append, model.stream(source(), language="en")))
    assert isinstance(events[0], Ready)
    assert wer(THANKS.text, "".join(event.segment.text for event in events if isinstance(event, Final))) == 0


def test_a_model_opens_no_port_and_can_be_closed_in_mid_stream():
    def ports():
        return {each.laddr for each in psutil.Process().net_connections("inet")}

    before = ports()
    with whisper_live.Model("tiny", threads=1) as model:
        events = model.stream(iter(lambda: silence(0.1).tobytes(), None))
        next(events)
        assert ports() <= before
    with pytest.raises(ModelError, match="closed"):
        list(events)
    with pytest.raises(ModelError, match="closed"):
        model.transcribe(THANKS.path)


def test_a_damaged_file_gives_its_text_and_a_warning(model):
    story = sample("story").path.read_bytes()
    with pytest.warns(UserWarning, match="truncated") as issued:
        transcript = model.transcribe(story[: len(story) // 2], language="en")
    assert "drifted down the river" in transcript.text
    assert transcript.warnings == (str(issued[0].message),)
    assert issued[0].filename == __file__


@pytest.mark.parametrize(
    ("source", "options", "error", "cause"),
    [
        ("missing.wav", {}, AudioError, "missing.wav"),
        (None, {}, AudioError, "must be a path"),
        (np.zeros((2, 2, 9)), {}, AudioError, r"shape \(2, 2, 9\)"),
        (io.StringIO("text"), {}, AudioError, "binary mode"),
        (THANKS.audio, {"sample_rate": 0}, OptionError, "positive whole number"),
        (THANKS.path, {"sample_rate": 8000}, OptionError, "only for an array"),
        (THANKS.path, {"langauge": "en"}, OptionError, "no option 'langauge'"),
        (THANKS.path, {"language": "klingon"}, OptionError, "klingon"),
        (THANKS.path, {"backend": "abacus", "model": "tiny"}, OptionError, "abacus"),
        (THANKS.path, {"device": "gpu"}, OptionError, "gpu"),
        (THANKS.path, {"model": 3}, OptionError, "model cannot be this int: it should be a valid string"),
        (THANKS.path, {"cache_path": 3}, OptionError, "cache_path cannot be this int"),
        (THANKS.path, {"threads": "all"}, OptionError, "threads cannot be this str: it should be a valid integer"),
        (THANKS.path, {"threads": 0}, OptionError, "threads .* greater than 0"),
        (THANKS.path, {"translation_api_key": ["secret"]}, OptionError, "key cannot be this list: [a-z ]*string$"),
        (THANKS.path, {"hotwords": [3]}, OptionError, "hotwords cannot be this list"),
        (THANKS.path, {"known_speakers": ["Ada"]}, OptionError, "known_speakers .* valid dictionary"),
        (THANKS.path, {"audio_track": "first"}, OptionError, "audio_track cannot be this str"),
        (THANKS.path, {}, ModelError, "no model"),
    ],
)
def test_a_mistake_is_named_before_a_model_is_loaded(source, options, error, cause, tmp_path):
    with pytest.raises(error, match=cause):
        whisper_live.transcribe(source, **{"model": tmp_path / "no model"} | options)


def test_none_means_the_default():
    settings = dict.fromkeys(["backend", "device", "compute_type", "cache_path", "speaker_model"])
    options = dict.fromkeys(["languages", "replace", "known_speakers", "extra", "word_timestamps", "verify_tls"])
    transcript = whisper_live.transcribe(THANKS.path, "tiny", threads=np.int64(1), **settings, **options)
    assert wer(THANKS.text, transcript.text) == 0
    assert transcript.origin["options"] == {"word_timestamps": True, "live": False}


def test_every_argument_of_a_wrong_type_is_named(model):
    for name in {each.name for each in fields(Options)} - {"model", "broadcast"}:
        with pytest.raises(OptionError, match=f"^{name} cannot be this object"):
            model.stream([], **{name: object()})
    with pytest.raises(AudioError, match="chunks must be an iterable"):
        model.stream(None)
    with pytest.raises(OptionError, match="script must be a text or a path"):
        model.align(THANKS.path, None)


def test_the_client_imports_no_server_and_a_program_that_never_closes_its_model_exits():
    program = f"""
import sys, whisper_live.client, whisper_live.cli.transcribe
assert not {{"whisper_live.server", "fastapi", "onnxruntime", "torch"}} & set(sys.modules)
model = whisper_live.Model("tiny", threads=1)
events = model.stream(whisper_live.client.AudioFile({str(THANKS.path)!r}), language="en")
print(type(next(events)).__name__)
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout, result.stderr) == (0, "Ready\n", "")


@pytest.mark.skipif(sys.platform == "win32", reason="it has no fork")
def test_a_model_that_is_used_after_a_fork_says_so_and_still_serves_its_own_process():
    program = f"""
import os, whisper_live
model = whisper_live.Model("tiny", threads=1)
if child := os.fork():
    os.waitpid(child, 0)
print(model.transcribe({str(THANKS.path)!r}, language="en").text)
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert "ModelError: this Model was loaded before a fork" in result.stderr
    assert (result.returncode, result.stdout[:9]) == (0, "Thank you")


def test_the_variable_for_redaction_applies_and_json_says_so(model, monkeypatch):
    monkeypatch.setenv("WHISPER_LIVE_REDACT", "pci")
    content = json.loads(model.transcribe(THANKS.path, language="en", redact="ssn").render("json"))
    assert (content["model"], content["options"]["redact"]) == ("tiny", ["pci", "ssn"])
