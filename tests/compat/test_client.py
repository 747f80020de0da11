"""WhisperLive's client classes, against a scripted server."""

import inspect
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from tests.client.scripted import count, counting, refuse, scripted
from whisper_live.client import (
    Client,
    ServerError,
    StreamingTranscriptionClient,
    TranscriptionClient,
    TranscriptionTeeClient,
)

# As inspect.signature gives them for WhisperLive 0.10.0.
SIGNATURES = {
    Client: """host=None port=None lang=None translate=False model='small' srt_file_path='output.srt' use_vad=True
        use_wss=False log_transcription=True send_last_n_segments=10 no_speech_thresh=0.45 clip_audio=False
        same_output_threshold=10 transcription_callback=None enable_translation=False target_language='fr'
        translation_callback=None translation_srt_file_path='output_translated.srt' enable_timestamps=False
        display_segments=4 hotwords=None enable_diarization=False max_speakers=10 known_speakers=None
        word_timestamps=False max_retries=0 retry_delay=5 initial_prompt=None vad_parameters=None""",
    TranscriptionTeeClient: """clients save_output_recording=False output_recording_filename='./output_recording.wav'
        mute_audio_playback=False""",
    TranscriptionClient: """host port lang=None translate=False model='small' use_vad=True use_wss=False
        save_output_recording=False output_recording_filename='./output_recording.wav'
        output_transcription_path='./output.srt' log_transcription=True mute_audio_playback=False
        send_last_n_segments=10 no_speech_thresh=0.45 clip_audio=False same_output_threshold=10
        transcription_callback=None enable_translation=False target_language='fr' translation_callback=None
        translation_srt_file_path='./output_translated.srt' enable_timestamps=False display_segments=4 hotwords=None
        enable_diarization=False max_speakers=10 word_timestamps=False initial_prompt=None vad_parameters=None""",
    TranscriptionClient.__call__: "self audio=None rtsp_url=None hls_url=None save_file=None",
    StreamingTranscriptionClient: """host port lang=None model='small' use_vad=True use_wss=False
        send_last_n_segments=10 no_speech_thresh=0.45 clip_audio=False same_output_threshold=10
        enable_translation=False target_language='fr' ready_timeout=30.0 on_session_started=None
        on_partial_transcript=None on_committed_transcript=None on_translation=None on_error=None on_close=None""",
}


def address(url):
    return url.removeprefix("ws://").split(":")


@pytest.fixture
def recording(tmp_path, monkeypatch):
    """Two seconds, which the scripted server hears as 5000 and 5001, and which are sent without waiting."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("whisper_live.compat.client.paced", iter)
    soundfile.write("in.wav", counting(2) + 5000, 16_000)
    return "in.wav"


@pytest.mark.parametrize("function", SIGNATURES)
def test_names_order_and_defaults(function):
    parameters = inspect.signature(function).parameters.values()
    assert [str(each.replace(annotation=each.empty)) for each in parameters] == SIGNATURES[function].split()


def test_a_file_gives_text_callbacks_and_subtitles_across_a_lost_connection(recording, tmp_path, capsys):
    calls = []
    with scripted(partial(count, words=1), count) as (url, handshakes):
        client = TranscriptionClient(
            *address(url),
            "de",
            hotwords="Ada",
            mute_audio_playback=True,
            transcription_callback=lambda *both: calls.append(both),
        )
        assert client(recording) == "5000 5001"
        assert client(recording) == "5000 5001", "it can be called again"
    assert [handshakes[0][key] for key in ("language", "hotwords", "model")] == ["de", "Ada", "small"]
    assert calls[0] == ("5000", [{"start": "0.000", "end": "1.000", "text": " 5000", "completed": True}])
    assert calls[-1] == ("5000 5001", client.client.transcript)
    assert (tmp_path / "output.srt").read_text() == "1\n00:00:00,000 --> 00:00:02,000\n5000 5001\n\n"
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(("last_n", "text"), [(0, "5000 5001"), (1, "5001")])
def test_the_callback_gets_the_last_n_segments_but_the_server_repeats_only_one(recording, last_n, text):
    texts = []
    with scripted(count) as (url, handshakes):
        settings = {"send_last_n_segments": last_n, "transcription_callback": lambda text, _: texts.append(text)}
        TranscriptionClient(*address(url), mute_audio_playback=True, **settings)(recording)
    assert (texts[-1], handshakes[0]["send_last_n_segments"]) == (text, 1)


def test_one_session_of_a_tee_fails_and_the_other_is_whole(recording, tmp_path, capsys):
    failing = partial(count, words=1, then=lambda socket: refuse("ERROR", "bad audio", 1008)(socket, None))
    with scripted(failing, count) as (url, _):
        clients = [
            Client(*address(url), srt_file_path=name, log_transcription=name == "b.srt") for name in ("a.srt", "b.srt")
        ]
        assert all(client.recording for client in clients)
        with pytest.raises(ServerError, match="bad audio"):
            TranscriptionTeeClient(clients, mute_audio_playback=True)(recording, save_file="copy.wav")
    assert [client.server_error for client in clients] == [True, False]
    assert [(tmp_path / name).read_text().splitlines()[2] for name in ("a.srt", "b.srt")] == ["5000", "5000 5001"]
    assert capsys.readouterr().out == "5000\n5001\n"
    assert np.array_equal(soundfile.read("copy.wav")[0], soundfile.read(recording)[0])


def test_streaming_in_each_form(monkeypatch, caplog):
    monkeypatch.setenv("WHISPER_LIVE_API_KEY", "key")
    calls, guessed, audio = [], threading.Event(), counting(3).reshape(3, -1)
    with scripted(count) as (url, handshakes):
        client = StreamingTranscriptionClient(
            *address(url),
            on_session_started=lambda: calls.append("started"),
            on_partial_transcript=lambda *_: guessed.set() or 1 / 0,
            on_committed_transcript=lambda text, segments: calls.append((text, len(segments))),
            on_error=calls.append,
            on_close=lambda: calls.append("closed"),
        )
        with client:
            client.send(audio[0].tobytes())
            client.send((audio[1] / np.float32(32768)).tobytes(), pcm_format="float32")
            assert guessed.wait(60)
            client.send_array(audio[2] / 32768)
    assert calls == ["started", ("0", 1), ("1", 1), ("2", 1), "closed"]
    assert (len(client.transcript), client.last_partial["text"]) == (3, " guess")
    assert "ZeroDivisionError" in caplog.text
    assert handshakes[0]["request"].headers["Authorization"] == "Bearer key"
    with pytest.raises(RuntimeError, match="closed"):
        client.send(b"..")


def test_failures_to_connect_are_raised(dead_url, monkeypatch):
    errors = []
    with pytest.raises(ServerError, match="cannot reach"):
        StreamingTranscriptionClient(*address(dead_url), on_error=errors.append).connect()
    assert len(errors) == 1
    monkeypatch.setattr("whisper_live.compat.client.time", SimpleNamespace(sleep=(delays := []).append))
    with pytest.raises(ServerError, match="cannot reach"):
        Client(*address(dead_url), max_retries=2, retry_delay=7)
    assert delays == [7, 7]
    with scripted(refuse("WAIT", 1.0, 1013)) as (url, _), pytest.raises(TimeoutError):
        StreamingTranscriptionClient(*address(url), ready_timeout=0.3).connect()
