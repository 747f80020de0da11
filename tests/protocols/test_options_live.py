"""Options on real sockets, with whisper-tiny: redaction wherever it is asked for, and what the model cannot do."""

import base64
import json

import httpx
import pytest
import soundfile
from websockets import ConnectionClosed
from websockets.sync.client import connect

from tests.protocols.adapters import THANKS, pcm
from tests.server.faults import FaultyBackend
from tests.servers import ROOT, http_url, thread_server
from tests.support import recordings

# "The number is four five three nine."
DIGITS = soundfile.read(ROOT / "tests/enrich/digits.flac", dtype="float32")[0][:52_000]
RAW = "encoding=linear16&sample_rate=16000"


def converse(url, *messages, last=None):
    """All that the server says, up to a message that contains `last` or else up to the close, with its reason."""
    replies = []
    with connect(url, max_queue=None) as connection:
        try:
            for message in messages:
                connection.send(message if isinstance(message, str | bytes) else json.dumps(message))
        except ConnectionClosed:
            pass
        try:
            while not (last and replies and last in replies[-1]):
                replies.append(connection.recv(60))
        except ConnectionClosed as closed:
            replies.append(str(closed))
    return "\n".join(replies)


def native(url, audio, query):
    return converse(f"{url}/?{query}", {"uid": "a"}, audio.tobytes(), "END_OF_AUDIO")


def upload(url, audio, query):
    files = {"file": ("call.sln16", pcm(audio))}
    return httpx.post(http_url(url, f"/v1/audio/transcriptions?{query}"), files=files, timeout=60).text


def prerecorded(url, audio, query):
    return httpx.post(http_url(url, f"/v1/listen?{RAW}&{query}"), content=pcm(audio), timeout=60).text


def deepgram(url, audio, query):
    return converse(f"{url}/v1/listen?{RAW}&{query}", pcm(audio), {"type": "CloseStream"})


def flux(url, audio, query):
    return converse(f"{url}/v2/listen?model=flux-general-en&{RAW}&{query}", pcm(audio), {"type": "CloseStream"})


def realtime(url, audio, query):
    """Gives the options in `session`."""
    return converse(
        f"{url}/v1/realtime",
        {"type": "session.update", "session": dict(httpx.QueryParams(query)) | {"turn_detection": None}},
        {"type": "input_audio_buffer.append", "audio": base64.b64encode(pcm(audio, 24_000)).decode()},
        {"type": "input_audio_buffer.commit"},
        last="transcription.completed",
    )


def vosk(url, audio, query):
    """Gives the options in `config`."""
    config = dict(httpx.QueryParams(query)) | {"sample_rate": 16_000}
    return converse(f"{url}/vosk", {"config": config}, pcm(audio), {"eof": 1})


ROUTES = native, upload, prerecorded, deepgram, flux, realtime, vosk


@pytest.mark.parametrize("route", [native, upload, flux, realtime, vosk])
def test_redaction_takes_effect_wherever_it_is_asked_for(server_url, route):
    said = route(server_url, DIGITS, "language=en&redact=aggressive_numbers").lower()
    assert "number is [redacted]" in said
    assert not any(digits in said for digits in ("four", "nine", " 4539", " 4-5", " 4, 5", " 4 5"))


@pytest.mark.parametrize("route", ROUTES)
def test_a_language_that_the_model_lacks_is_refused(server_url, route):
    assert "language: the model tiny does not know Cantonese" in route(server_url, THANKS.audio, "language=yue")


def test_a_translation_that_the_model_cannot_give_is_refused(monkeypatch):
    FaultyBackend(monkeypatch)
    with thread_server() as url:
        for route in ROUTES:
            assert "tiny cannot translate" in route(url, THANKS.audio, "task=translate")


def test_deepgram_follows_the_servers_language_unless_it_is_asked_to_detect():
    french = recordings("languages/fleurs-fr")[0].audio
    with thread_server(language=("fr",)) as url:
        for route in deepgram, flux, prerecorded:
            assert "a eu lieu" in route(url, french, "")
        assert '"languages": ["en"]' in deepgram(url, DIGITS, "detect_language=true")
        assert '"detected_language": "en"' in prerecorded(url, DIGITS, "detect_language=true")
