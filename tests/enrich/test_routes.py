"""The enrichers on every route, with whisper-tiny."""

import asyncio
import base64
import io
import json
import re
from pathlib import Path

import httpx
import numpy as np
import pytest
import soundfile
import websockets
from wyoming.asr import Transcribe
from wyoming.audio import AudioChunk, AudioStop
from wyoming.client import AsyncTcpClient

from tests.protocols.adapters import SENTENCE, THANKS, pcm, says
from tests.servers import Talk, free_port, hello, http_url, talk, thread_server
from tests.support import silence
from whisper_live.errors import OptionError
from whisper_live.server.settings import Hooks

# Spoken by the same voice as the other samples: "The number is four five three nine. One four eight eight. Seven
# three two six."
DIGITS = soundfile.read(Path(__file__).with_name("digits.flac"), dtype="float32")[0]
FIRST_GROUP = DIGITS[:52_000]


def wav(audio):
    soundfile.write(file := io.BytesIO(), audio, 16_000, format="WAV")
    return file.getvalue()


async def exchange(url, *messages, until=lambda reply: False):
    async with websockets.connect(url) as socket:
        for message in messages:
            await socket.send(message if isinstance(message, bytes) else json.dumps(message))
        return (await Talk().hear(socket, lambda heard: heard.messages and until(heard.messages[-1]))).messages


async def post(url, path, **request):
    async with httpx.AsyncClient(timeout=120) as client:
        return (await client.post(http_url(url, path), **request)).raise_for_status().json()


async def native(url, audio, options):
    return (await talk(url, audio, word_timestamps=True, **options)).messages


async def realtime(url, audio, options):
    settings = {"format": {"rate": 16_000}, "transcription": {"language": "en"}, "turn_detection": None}
    return await exchange(
        f"{url}/v1/realtime?{httpx.QueryParams(options)}",
        {"type": "session.update", "session": {"audio": {"input": settings}}},
        {"type": "input_audio_buffer.append", "audio": base64.b64encode(pcm(audio)).decode()},
        {"type": "input_audio_buffer.commit"},
        until=lambda event: "transcript" in event,
    )


async def deepgram(url, audio, options):
    query = httpx.QueryParams(options | {"interim_results": "true"})
    return await exchange(f"{url}/v1/listen?{query}", wav(audio), {"type": "CloseStream"})


async def vosk(url, audio, options):
    return await exchange(f"{url}/vosk?language=en&{httpx.QueryParams(options)}", pcm(audio, 8_000), {"eof": 1})


async def upload(url, audio, options):
    fields = {"language": "en", "response_format": "verbose_json", "timestamp_granularities[]": "word"}
    return await post(url, "/v1/audio/transcriptions", files={"file": wav(audio)}, data=fields | options)


async def prerecorded(url, audio, options):
    return await post(url, "/v1/listen", content=wav(audio), params={"utterances": True, "paragraphs": True} | options)


ROUTES = native, realtime, deepgram, vosk, upload, prerecorded


def values(tree, *keys):
    """All values of these keys, at any depth."""
    if isinstance(tree, dict):
        return [found for key, value in tree.items() for found in [value] * (key in keys) + values(value, *keys)]
    return [found for branch in tree for found in values(branch, *keys)] if isinstance(tree, list) else []


def all_text(messages):
    return " ".join(values(messages, "text", "word", "punctuated_word", "transcript", "delta", "partial")).lower()


def check_redacted(messages):
    assert "[redacted]" in all_text(messages)
    assert not re.search(r"\d|\b(five|three|nine|eight|seven|six)\b", all_text(messages))
    assert not any(values(messages, "tokens"))


@pytest.mark.parametrize("route", ROUTES)
async def test_a_client_asks_for_redaction_and_replacement(server_url, route):
    messages = await route(server_url, FIRST_GROUP, {"redact": "numbers", "replace": "number:PAN"})
    check_redacted(messages)
    assert route is not native or messages[0]["redact"] == ["numbers"]
    assert ("pan" in all_text(messages), "number" in all_text(messages)) == (True, False)


async def test_the_operators_redaction_and_hook_apply_to_every_route():
    async def wyoming():
        async with AsyncTcpClient("127.0.0.1", port) as client:
            for message in Transcribe(language="en"), AudioChunk(16_000, 2, 1, pcm(DIGITS)), AudioStop():
                await client.write_event(message.event())
            return (await client.read_event()).data

    hooks = Hooks(segment_post_processor=lambda segment: segment | {"text": segment["text"].replace("number", "x")})
    with thread_server(redact=("pci",), hooks=hooks, wyoming_port=(port := free_port())) as url:
        for messages in await asyncio.gather(wyoming(), *(route(url, DIGITS, {"redact": "false"}) for route in ROUTES)):
            check_redacted(messages)
            assert "number" not in all_text(messages)


@pytest.mark.parametrize("live", [True, False])
async def test_a_number_that_is_divided_between_channels_is_redacted(server_url, live):
    first = np.arange(len(DIGITS)) < len(FIRST_GROUP)
    audio = np.stack([DIGITS * first, DIGITS * ~first], axis=1)
    heard = await talk(server_url, audio, channels=2, separate_channels=True, redact=["pci"], live=live)
    check_redacted(heard.messages)
    assert {segment["channel"] for segment in heard.finals} == {0, 1}


async def test_a_language_that_cannot_be_redacted_is_refused(server_url):
    assert "cannot redact Polish" in (await talk(server_url, b"", redact=["pci"], language="pl")).statuses("ERROR")[0]


async def test_held_text_comes_when_the_audio_stops_without_a_marker(server_url, monkeypatch):
    monkeypatch.setattr("whisper_live.server.connection.delivery.MAX_HOLD_S", 0.1)
    async with websockets.connect(server_url) as socket:
        await socket.send(hello(redact=["ssn"]))
        await socket.send(FIRST_GROUP.tobytes())
        check_redacted((await Talk().hear(socket, lambda heard: heard.finals)).messages)


async def test_a_kind_that_cannot_be_redacted_is_refused(server_url):
    assert "cannot redact 'pii'" in (await talk(server_url, b"", redact=["pci", "pii"])).statuses("ERROR")[0]
    for route in ROUTES[1:]:
        with pytest.raises((websockets.InvalidStatus, httpx.HTTPStatusError), match="400"):
            await route(server_url, THANKS.audio, {"redact": "pii"})
    with pytest.raises(OptionError, match="--redact"), thread_server(redact=("pii",)):
        pass


def call():
    """Channel 1 speaks first, and leaks into channel 0 at -10 dB. Channel 0 answers over it. Channel 2 is silent."""
    first = np.concatenate([SENTENCE.audio, silence(1)])
    second = np.pad(THANKS.audio, (len(SENTENCE.audio) - 2000, 32_000))[: len(first)]
    return np.stack([second + 0.316 * first, first, np.zeros_like(first)], axis=1)


async def test_each_channel_gets_its_own_text_in_time_order(server_url):
    heard = await talk(server_url, call(), channels=3, separate_channels=True)
    uploaded = await upload(server_url, call(), {"separate_channels": "true"})
    results = [m for m in await deepgram(server_url, call(), {"multichannel": "true"}) if m.get("is_final")]
    live = {}
    for result in results:
        index, count = result["channel_index"]
        live[index] = f"{live.get(index, '')} {result['channel']['alternatives'][0]['transcript']}"
    whole = await prerecorded(server_url, call(), {"multichannel": "true"})
    for texts in (
        [(segment["channel"], segment["text"]) for segment in heard.finals],
        [(segment["channel"], segment["text"]) for segment in uploaded["segments"]],
        sorted(live.items(), reverse=True),
        [(utterance["channel"], utterance["transcript"]) for utterance in whole["results"]["utterances"]],
    ):
        assert [channel for channel, _ in texts] == [1, 0]
        assert (says(texts[0][1], SENTENCE.text), says(texts[1][1], THANKS.text)) == (True, True), texts
    assert count == whole["metadata"]["channels"] == len(whole["results"]["channels"]) == 3
