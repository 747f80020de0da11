"""Speech for the tests, and how to score it."""

import json
import os
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

from tests.harness import silence as silence
from tests.harness import wer as wer
from tests.harness import words as words

SAMPLES = Path(__file__).parent / "samples"


class Speech(NamedTuple):
    audio: np.ndarray
    text: str
    path: Path


def _speech(path, text):
    import soundfile

    return Speech(soundfile.read(path, dtype="float32")[0], text, path)


@cache
def sample(name):
    """One of the project's synthetic samples: see samples/transcripts.json."""
    return _speech(SAMPLES / f"{name}.flac", json.loads((SAMPLES / "transcripts.json").read_text())[name])


def recordings(prefix):
    """The real recordings whose path in the manifest starts with `prefix`. Skips the test without them."""
    if not (folder := os.environ.get("WHISPER_LIVE_SPEECH")):
        pytest.skip("WHISPER_LIVE_SPEECH names no folder of real speech")
    rows = map(json.loads, Path(folder, "manifest.jsonl").read_text().splitlines())
    found = [_speech(Path(folder, row["path"]), row["text"]) for row in rows if row["path"].startswith(prefix)]
    assert found, f"no recording starts with {prefix}"
    return found


def recorded(audio, container_format):
    """As a browser's recorder writes it: Opus, with no seeking back."""
    import av

    data = bytearray()
    pipe = SimpleNamespace(write=lambda piece: data.extend(piece) or len(piece))
    options = {"cluster_time_limit": "100"} if container_format == "webm" else {"page_duration": "100000"}
    with av.open(pipe, "w", format=container_format, container_options=options) as container:
        stream = container.add_stream("libopus", rate=48000, layout="mono")
        frame = av.AudioFrame.from_ndarray(audio[None], "flt", "mono")
        frame.sample_rate = 16000
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return bytes(data)
