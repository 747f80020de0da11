import os
import sys
import threading
import time
from itertools import islice
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from tests.client.media import encode, likeness
from tests.client.streams import hls_origin, rtsp_camera
from tests.support import sample, silence
from whisper_live.audio.files import AudioFile
from whisper_live.client import Microphone
from whisper_live.client.sources import paced, read_with_reconnects
from whisper_live.errors import AudioError


def test_paced_audio_never_comes_early():
    start = time.monotonic()
    assert all(time.monotonic() - start >= count * 0.049 for count, _ in enumerate(paced([silence(0.05)] * 4), 1))


def test_a_finished_hls_stream_is_a_file(tmp_path):
    speech = sample("story").audio
    with hls_origin(speech, tmp_path, lambda total, _: (total, True)) as url, AudioFile(url) as file:
        assert (file.live, file.duration_seconds) == (False, pytest.approx(len(speech) / 16_000, abs=0.2))
        assert likeness(np.concatenate(list(read_with_reconnects(file, url, 0, pytest.fail))), speech) > 0.95


def test_a_live_hls_stream_goes_on_after_an_outage_with_no_gap_and_no_repeat(tmp_path):
    speech, warnings = sample("story").audio, []

    def playlist(total, fetched):
        if not warnings:
            return (3, False) if fetched < 3 else None
        return (total, False) if len(warnings) == 1 else (total, True)

    with hls_origin(speech, tmp_path, playlist) as url, AudioFile(url) as file:
        assert file.live
        chunks = read_with_reconnects(file, url, 30, warnings.append)
        started, first = time.monotonic(), list(islice(chunks, 20))
        assert time.monotonic() - started > 1, "it is sent at its own pace, not a segment at a time"
        audio = np.concatenate([*first, *chunks])
    assert warnings == [f"{file.name} broke off; reconnecting for up to 30 s", f"{file.name} is back"]
    assert len(audio) == pytest.approx(len(speech), abs=1000)
    assert likeness(audio, speech) > 0.9


def test_an_rtsp_camera_is_reopened_until_it_stays_away():
    speech, chunks, warnings = sample("story").audio[:64_000], [], []
    with rtsp_camera(speech[:32_000], speech[32_000:]) as url, pytest.raises(AudioError, match="gave up") as failure:
        any(map(chunks.append, read_with_reconnects(AudioFile(url), url, 1, warnings.append)))
    np.testing.assert_allclose(np.concatenate(chunks), speech, atol=0.02)
    assert len(warnings) == 3
    assert "secret" not in str([*warnings, failure.value])


def test_a_pipe_gives_audio_before_it_ends_and_may_be_closed_meanwhile():
    reading, writing = os.pipe()
    data = bytearray(encode(sample("story").audio[:16_000], "wav", "pcm_s16le"))
    length = data.index(b"data") + 4
    data[length : length + 4] = b"\xff" * 4
    writer = threading.Thread(target=os.write, args=[writing, data[:100_000]])
    writer.start()
    with open(reading, "rb") as pipe:  # noqa: PTH123
        with AudioFile(pipe) as file:
            chunks = iter(file)
            assert file.live
            assert len(next(chunks)) == 1600
            reader = threading.Thread(target=list, args=[chunks])
            reader.start()
        writer.join()
        os.close(writing)
        reader.join()


def test_a_microphone_that_is_muted_overflows_and_is_unplugged_says_so(monkeypatch):
    portaudio, warnings, chunks = MagicMock(PortAudioError=OSError), [], []
    portaudio.query_devices.return_value = {
        "name": "USB",
        "index": 0,
        "default_samplerate": 16e3,
        "max_input_channels": 1,
    }
    monkeypatch.setitem(sys.modules, "sounddevice", portaudio)
    with Microphone(warn=warnings.append) as microphone:
        stream = portaudio.RawInputStream.call_args.kwargs
        for block in range(120):
            stream["callback"](bytes(1600), 800, None, SimpleNamespace(input_overflow=block == 7))
        stream["finished_callback"]()
        with pytest.raises(AudioError, match="unplugged"):
            any(map(chunks.append, microphone))
    assert sum(map(len, chunks)) == 120 * 800
    lost, muted = warnings
    assert ("was lost" in lost, "muted" in muted) == (True, True)
