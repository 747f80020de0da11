"""Damaged conversations in every protocol, for the fuzzer. Each is made from a seed, and played on real sockets."""

import asyncio
import base64
import json
import random
from contextlib import suppress
from urllib.parse import urlencode

import httpx
import websockets

from tests.protocols.adapters import THANKS, pcm
from tests.servers import http_url
from whisper_live.protocols import deepgram_prerecorded, openai, vosk
from whisper_live.protocols.deepgram_flux import FluxQuery
from whisper_live.protocols.deepgram_query import LiveQuery
from whisper_live.protocols.handshake import Handshake

ODD_VALUES = (
    *(None, True, False, 0, -1, 1, 2, 0.5, 8000, 2**31, 10**40, 1e308, float("nan"), float("inf")),
    *("", " ", "true", "en", "pci", "a:b", ":", "(", "\\1", "\x00", "\r\n", "\ud800", "東京", "x" * 300),
    *([], [None], [[]], ["en", 1], ["a:b", {}], {}, {"a": None}, {"type": []}, {"\ud800": "\ud800"}),
)
AUDIO = pcm(THANKS.audio)


def damaged(rng, value):
    """A JSON value with one part, at any depth, replaced."""
    if isinstance(value, dict) and value and rng.random() < 0.9:
        key = rng.choice(sorted(value))
        return value | {key: damaged(rng, value[key])}
    return rng.choice(ODD_VALUES)


def options(rng, model):
    return {key: rng.choice(ODD_VALUES) for key in rng.sample(sorted(model.model_fields), rng.randint(0, 2))}


def query(fields):
    return urlencode(fields, doseq=True, errors="surrogatepass")


def mangled(rng, messages):
    """Some of the messages are changed, cut short, repeated or left out."""
    for message in messages:
        if isinstance(message, dict):
            message = json.dumps(damaged(rng, message) if rng.random() < 0.3 else message)
        yield from rng.choices([[message], [message] * 2, [], [message[: rng.randrange(len(message))]]], [12, 1, 1, 1])[
            0
        ]


def socket_conversation(rng):
    """A path, the messages to damage, and the messages that end the conversation."""
    hints = {"model": "m", "language": "en", "languages": ["en"], "prompt": "p", "keywords": ["k"], "delay": "low"}
    turns = {"type": "server_vad", "threshold": 0.5, "prefix_padding_ms": 300, "silence_duration_ms": 500}
    settings = {"format": {"type": "audio/pcm", "rate": 16000}, "transcription": hints, "turn_detection": turns}
    update = {"type": "session.update", "event_id": "e", "session": {"audio": {"input": settings}}}
    append = {"type": "input_audio_buffer.append", "audio": base64.b64encode(AUDIO).decode()}
    commit, clear = ({"type": f"input_audio_buffer.{order}"} for order in ("commit", "clear"))
    listen = {"encoding": "linear16", "sample_rate": 16000} | options(rng, rng.choice([LiveQuery, FluxQuery]))
    config = {"config": {"sample_rate": 16000, "words": 1, "phrase_list": ["a"], "max_alternatives": 0}}
    thresholds = {"eot_threshold": 0.8, "eager_eot_threshold": 0.4, "eot_timeout_ms": 900}
    configure = {"type": "Configure", "thresholds": thresholds, "keyterms": ["k"], "language_hints": ["en"]}
    return rng.choice(
        [
            ("/", [{"audio_format": "int16"} | options(rng, Handshake), AUDIO, AUDIO], ["{}", "END_OF_AUDIO"]),
            ("/v1/realtime", [update, append, commit, update, append, clear], [json.dumps(clear)]),
            (f"/v1/listen?{query(listen)}", [AUDIO, {"type": "Finalize"}, {"type": "Configure"}, AUDIO], [b""]),
            (
                f"/v2/listen?{query(listen)}",
                [AUDIO, configure, {"type": "ForceEndTurn"}, AUDIO],
                ['{"type": "CloseStream"}'],
            ),
            (
                f"/vosk?{query(options(rng, vosk.VoskOptions))}",
                [config, AUDIO, {"reset": 1}, config],
                ['{"eof": 1}'],
            ),
        ]
    )


async def play_socket(rng, url):
    path, messages, ending = socket_conversation(rng)
    try:
        socket = await websockets.connect(url + path, max_queue=None)
    except websockets.InvalidStatus as refusal:
        return refusal.response.status_code
    async with socket:
        with suppress(websockets.ConnectionClosed):
            for message in *mangled(rng, messages), *ending:
                await socket.send(message)
        with suppress(websockets.ConnectionClosed):
            async for reply in socket:
                if json.loads(reply, parse_constant=int).get("type") == "input_audio_buffer.cleared":
                    break
    return socket.close_code


async def play_upload(rng, url):
    file = THANKS.path.read_bytes()
    if rng.random() < 0.5:
        request = httpx.Request(
            "POST", http_url(url, f"/v1/listen?{query(options(rng, deepgram_prerecorded.FileQuery))}"), content=file
        )
    else:
        fields = {key: str(value).encode(errors="surrogatepass") for key, value in options(rng, openai.Upload).items()}
        request = httpx.Request("POST", http_url(url, "/v1/audio/transcriptions"), files={"file": file}, data=fields)
    body = bytearray(request.read())
    if rng.random() < 0.3:
        body[rng.randrange(300)] = rng.randrange(256)
    async with httpx.AsyncClient(timeout=None, verify=False) as client:
        return (await client.post(request.url, content=bytes(body), headers=request.headers)).status_code


async def play_wyoming(rng, port):
    audio = {"rate": 16000, "width": 2, "channels": 1}
    wishes = {"name": "tiny", "language": "en", "transcript_names": ["Lamp"]}
    events = [
        {"type": "describe"},
        {"type": "ping", "data": {"text": "t"}, "data_length": 0},
        {"type": "transcribe", "data": wishes},
        {"type": "audio-start", "data": audio},
        {"type": "audio-chunk", "data": audio, "payload_length": len(AUDIO)},
        AUDIO,
        {"type": "audio-stop"},
    ]
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for event in mangled(rng, events):
        writer.write(event if isinstance(event, bytes) else event.encode() + b"\n")
    writer.write_eof()
    replies = await reader.read()
    writer.close()
    return 500 if b"internal_server_error" in replies else 400 if b'"error"' in replies else 200


async def play(seed, url, wyoming_port):
    """Play one conversation, which must end in a result or a clear refusal. Return its status or close code."""
    rng = random.Random(seed)
    player, address = rng.choices([(play_socket, url), (play_upload, url), (play_wyoming, wyoming_port)], [4, 2, 1])[0]
    outcome = await asyncio.wait_for(player(rng, address), 60)
    assert outcome in (200, 400, 413, 1000, 1008), f"seed {seed} ended with {outcome}"
    return outcome
