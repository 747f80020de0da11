"""Describes a running server's routes, messages, close codes and metrics as facts. See `record_surface.py`."""

import asyncio
import base64
import itertools
import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import soundfile
import websockets
from prometheus_client.parser import text_string_to_metric_families

SAMPLES = Path(__file__).parent.parent / "samples"
KEY = "release-key"
AUTHORIZATION = {"Authorization": f"Bearer {KEY}"}
CONSTANT_KEYS = "type", "status", "backend", "object", "task", "code", "param"
"""Clients compare the values of these keys, so the values are facts too."""

GOOD_HANDSHAKE_VALUES = {
    "uid": ["a", 7, None],
    "model": ["tiny", ""],
    "language": ["en-US", "English", "auto"],
    "languages": [["en", "fr"]],
    "language_per_turn": [True],
    "task": ["transcribe", "translate"],
    "initial_prompt": ["text"],
    "hotwords": ["one, two", ["one", "two"]],
    "word_timestamps": [True],
    "latency": ["low", "balanced", "accurate"],
    "audio_format": ["float32", "int16", "uint8", "mulaw", "alaw", "webm", "ogg"],
    "sample_rate": [8000, 192000],
    "channels": [1, 32],
    "send_last_n_segments": [0, 1000],
    "live": [False],
    "progress": [True],
    "time_offset": [0, 86400.5],
    "context": ["text"],
    "enable_translation": [False],
    "target_language": ["en"],
    "enable_diarization": [False],
}
GOOD_VAD_VALUES = {
    **{key: [0, 1] for key in ("threshold", "onset", "neg_threshold", "offset")},
    **{key: [0, 60000] for key in ("min_speech_duration_ms", "min_silence_duration_ms", "speech_pad_ms")},
    "max_speech_duration_s": [1, 1000],
}
BAD_VALUE = {"not": "usable"}
BAD_DEEPGRAM_VALUES = dict.fromkeys(
    (
        "encoding",
        "sample_rate",
        "channels",
        "language",
        "interim_results",
        "endpointing",
        "utterance_end_ms",
        "vad_events",
    ),
    "unusable",
)
BAD_UPLOAD_FIELDS = "language", "languages[]", "response_format", "timestamp_granularities[]", "stream", "temperature"
REALTIME_SETTINGS = {
    "format": {"type": "audio/pcm", "rate": 16000},
    "transcription": {
        "model": "whisper-1",
        "language": "en",
        "prompt": "A train.",
        "keywords": ["seven"],
        "delay": "low",
    },
    "turn_detection": {"type": "server_vad", "threshold": 0.5, "prefix_padding_ms": 300, "silence_duration_ms": 500},
}

# Room for one short session, whose hook fails on audio that is not silent.
LIMITED_SERVER = """
import sys
from whisper_live.server import TranscriptionServer

def fail(samples, rate):
    assert not samples.any()
    return samples

TranscriptionServer().run(
    "127.0.0.1", int(sys.argv[1]), default_model="tiny", max_clients=1, max_connection_time=2, audio_preprocessor=fail
)
"""


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def _process(*arguments):
    with subprocess.Popen([sys.executable, *map(str, arguments)], stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def _wait_until_ready(process, port):
    while process.poll() is None:
        with suppress(httpx.TransportError):
            if httpx.get(f"http://127.0.0.1:{port}/ready").is_success:
                return
        time.sleep(0.2)
    raise AssertionError(f"the server ended with {process.returncode}: {process.args}")


def _pcm(name):
    return soundfile.read(SAMPLES / f"{name}.flac", dtype="int16")[0].tobytes()


def shape(name, value):
    """A fact for each key of a JSON value, at any depth, with the key's type."""
    if isinstance(value, dict):
        facts = {f"{name} is an object": True}
        for key, member in value.items():
            facts |= shape(f"{name}.{key}", member)
            if key in CONSTANT_KEYS and isinstance(member, str):
                facts[f"{name}.{key} can be {member}"] = True
        return facts
    if isinstance(value, list):
        return {f"{name} is a list": True} | {fact: True for member in value for fact in shape(f"{name}[]", member)}
    return {f"{name} is {'a number' if type(value) in (int, float) else type(value).__name__}": True}


async def _messages(connection, into):
    with suppress(websockets.ConnectionClosed):
        async for message in connection:
            into.append(json.loads(message))
    return into


async def _speak_until(send, enough):
    """Send speech at its own pace until `enough()`, so that a slow machine gives partials too."""
    speech = _pcm("sentence") + bytes(32000)
    for at in itertools.islice(itertools.cycle(range(0, len(speech), 3200)), 1200):
        if enough():
            return
        await send(speech[at : at + 3200])
        await asyncio.sleep(0.1)


def _connect(url, **options):
    return websockets.connect(url, **{"additional_headers": AUTHORIZATION, "open_timeout": 60} | options)


async def _first_answer(url, handshake):
    async with _connect(url) as connection:
        await connection.send(json.dumps(handshake))
        return json.loads(await connection.recv())


async def _native(url):
    facts, messages = {}, []
    async with _connect(f"{url}/any/path") as connection:
        hello = {"uid": "a", "audio_format": "int16", "word_timestamps": True, "progress": True}
        await connection.send(json.dumps(hello))
        reading = asyncio.create_task(_messages(connection, messages))
        await _speak_until(connection.send, lambda: all(key in str(messages) for key in ("'settled'", "end_of_turn")))
        await connection.send("END_OF_AUDIO")
        await reading
    facts["first message"] = messages[0]["message"]
    facts["close code after END_OF_AUDIO"] = connection.close_code
    async with _connect(url) as connection:  # 16-bit audio that is declared as floats gets a warning.
        for frame in json.dumps({"uid": "a", "language": "en"}), _pcm("sentence")[:64000], b"END_OF_AUDIO":
            await connection.send(frame)
        await _messages(connection, messages)
    for name, frame in ("a bad handshake", "[]"), ("a frame over the limit", bytes(65 * 2**20)):
        async with _connect(url, compression=None) as connection:
            with suppress(websockets.ConnectionClosed):
                await connection.send(frame)
            await _messages(connection, messages)
        facts[f"close code after {name}"] = connection.close_code

    trials = [(key, values, lambda key, value: {key: value}) for key, values in GOOD_HANDSHAKE_VALUES.items()]
    trials += [
        (key, values, lambda key, value: {"vad_parameters": {key: value}}) for key, values in GOOD_VAD_VALUES.items()
    ]
    for key, values, handshake in trials:
        answers = await asyncio.gather(*(_first_answer(url, handshake(key, value)) for value in [BAD_VALUE, *values]))
        facts[f"handshake {key} is checked"] = answers[0].get("status") == "ERROR" and key in answers[0]["message"]
        facts |= {
            f"handshake {key}={value}": answer["message"] for value, answer in zip(values, answers[1:], strict=True)
        }
    facts["handshake with an unknown key"] = (await _first_answer(url, {"unknown": BAD_VALUE}))["message"]
    return facts | shape("message", messages)


async def _native_limits(url):
    facts = {}
    async with _connect(url) as admitted:
        await admitted.send('{"uid": "a", "language": "en"}')
        await admitted.recv()
        async with _connect(url) as refused:
            await refused.send('{"uid": "a"}')
            facts |= shape("when full", await _messages(refused, []))
        last = (await _messages(admitted, []))[-1]
    facts |= {"close code when full": refused.close_code, "at the time limit": [last["message"], admitted.close_code]}
    while facts.get("close code after a server fault", 1013) == 1013:  # The one place may not be free yet.
        async with _connect(url) as connection:
            with suppress(websockets.ConnectionClosed):
                await connection.send('{"uid": "a", "language": "en", "audio_format": "int16"}')
                await connection.send(_pcm("sentence"))
            messages = await _messages(connection, [])
        facts["close code after a server fault"] = connection.close_code
    return facts | shape("after a server fault", messages[-1])


def _by_type(messages):
    return {fact: True for message in messages for fact in shape(message["type"], message)}


async def _realtime(url):
    messages = []
    subprotocols = ["realtime", f"openai-insecure-api-key.{KEY}"]
    async with _connect(
        f"{url}/v1/realtime?intent=transcription", additional_headers={}, subprotocols=subprotocols
    ) as connection:

        async def send(kind, **fields):
            await connection.send(json.dumps({"type": kind, **fields}))

        async def append(audio):
            await send("input_audio_buffer.append", audio=base64.b64encode(audio).decode())

        reading = asyncio.create_task(_messages(connection, messages))
        await send("session.update", session={"type": "transcription", "audio": {"input": REALTIME_SETTINGS}})
        await _speak_until(append, lambda: "transcription.completed" in str(messages))
        for part, settings in REALTIME_SETTINGS.items():
            for key in settings:
                await send("session.update", session={"audio": {"input": {part: {key: BAD_VALUE}}}})
        for kind in "input_audio_buffer.commit", "response.create", "input_audio_buffer.clear":
            await send(kind, event_id="mine")
        while "input_audio_buffer.cleared" not in str(messages) and not reading.done():
            await asyncio.sleep(0.05)
    await reading
    return _by_type(messages) | {"subprotocol": connection.subprotocol}


async def _deepgram(url):
    facts, messages = {}, []
    query = (
        "encoding=linear16&sample_rate=16000&language=multi&interim_results=true&vad_events=true&utterance_end_ms=500"
    )
    async with _connect(f"{url}/v1/listen?{query}", additional_headers={}, subprotocols=["token", KEY]) as connection:
        reading = asyncio.create_task(_messages(connection, messages))
        await _speak_until(
            connection.send, lambda: all(s in str(messages) for s in ("UtteranceEnd", "'is_final': False"))
        )
        for kind in "KeepAlive", "Configure", "Finalize", "CloseStream":
            await connection.send(json.dumps({"type": kind}))
        await reading
    facts |= {"subprotocol": connection.subprotocol, "close code after CloseStream": connection.close_code}
    encodings = "linear16", "linear32", "mulaw", "alaw", "flac", "opus", "ogg-opus"
    queries = [f"{key}={value}" for key, value in BAD_DEEPGRAM_VALUES.items()]
    for query in queries + [f"encoding={encoding}&sample_rate=8000" for encoding in encodings]:
        try:
            async with _connect(f"{url}/v1/listen?{query}", additional_headers={"Authorization": f"Token {KEY}"}):
                facts[query] = "accepted"
        except websockets.InvalidStatus as refusal:
            facts[query] = [refusal.response.status_code, "dg-error" in refusal.response.headers]
    return facts | _by_type(messages)


async def _wyoming(port):
    from wyoming.event import Event, async_read_event, async_write_event

    audio = {"rate": 16000, "width": 2, "channels": 1}
    wish = {"name": "tiny", "language": "en", "transcript_names": ["Ada"], "transcript_terms": ["train"]}
    speech = [Event("audio-start", audio), Event("audio-chunk", audio, _pcm("sentence")), Event("audio-stop")]
    requests = {"describe": [Event("describe")], "ping": [Event("ping", {"text": "a"})]}
    requests["transcribe"] = [Event("transcribe", wish), *speech]
    requests |= {f"a bad {key}": [Event("transcribe", {key: BAD_VALUE}), *speech] for key in wish}
    facts = {}
    for name, events in requests.items():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for event in events:
            await async_write_event(event, writer)
        answer = await async_read_event(reader)
        writer.close()
        facts |= {f"the answer to {name}": answer.type} | shape(answer.type, answer.data)
    return facts


async def _http(url):
    facts = {}
    file = {"file": (SAMPLES / "sentence.flac").read_bytes()}
    async with httpx.AsyncClient(base_url=url, timeout=120) as client:

        async def ask(name, method, path, **request):
            reply = await client.request(method, path, **{"headers": AUTHORIZATION} | request)
            kind = reply.headers["content-type"].partition(";")[0]
            facts[name] = [reply.status_code, kind]
            if kind == "text/event-stream":
                events = [line[6:] for line in reply.text.splitlines() if line.startswith("data: {")]
                facts.update(_by_type(map(json.loads, events)))
            elif kind == "application/json" and method != "HEAD":
                facts.update(shape(name, reply.json()))

        for path in "/", "/health", "/ready":
            for method in "GET", "HEAD":
                await ask(f"{method} {path}", method, path, headers={})
        for path in "/metrics", "/v1/models", "/v1/models/tiny":
            await ask(f"GET {path}", "GET", path)
            await ask(f"GET {path} with ?token", "GET", path, headers={}, params={"token": KEY})
            await ask(f"GET {path} with no key", "GET", path, headers={})
        await ask("translations", "POST", "/v1/audio/translations", files=file, data={"language": "en"})
        words = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
        forms = [{"response_format": form} for form in ("json", "text", "srt", "vtt")]
        for form in *forms, words, words | {"stream": "true"}, *({field: "unusable"} for field in BAD_UPLOAD_FIELDS):
            name = "transcriptions " + " ".join(f"{field}={value}" for field, value in form.items())
            await ask(name, "POST", "/v1/audio/transcriptions", files=file, data=form)
    return facts


def _metrics(*urls):
    facts = {}
    for url in urls:
        for family in text_string_to_metric_families(httpx.get(f"{url}/metrics", headers=AUTHORIZATION).text):
            if not family.name.startswith("whisperlive_") or family.name.endswith("_created"):
                continue
            facts[f"{family.name} type"] = family.type
            for sample in family.samples:
                facts[f"{sample.name} exists"] = True
                labels = sample.labels.items()
                facts |= {f"{sample.name} has {label}={value}": True for label, value in labels if label != "le"}
    return facts


async def _close_code_at_shutdown(url, process):
    async with _connect(url) as connection:
        await connection.send("{}")
        await connection.recv()
        process.terminate()
        await _messages(connection, [])
    return {"close code at shutdown": connection.close_code}


def server_facts():
    """The facts of each protocol, from two servers that this function starts and stops."""
    port, wyoming_port, limited_port = _free_port(), _free_port(), _free_port()
    flags = "--port", port, "--wyoming_port", wyoming_port, "--model", "tiny", "--api_key", KEY, "--max_lag", 600
    ws, http = f"ws://127.0.0.1:{port}", f"http://127.0.0.1:{port}"

    async def observe():
        observers = {
            "native": _native(ws),
            "native limits": _native_limits(f"ws://127.0.0.1:{limited_port}"),
            "realtime": _realtime(ws),
            "deepgram": _deepgram(ws),
            "wyoming": _wyoming(wyoming_port),
            "http": _http(http),
        }
        areas = dict(zip(observers, await asyncio.gather(*observers.values()), strict=True))
        areas["metrics"] = _metrics(http, f"http://127.0.0.1:{limited_port}")
        areas["native"] |= await _close_code_at_shutdown(ws, server)
        return areas

    with ExitStack() as stack:
        server = stack.enter_context(_process("-m", "whisper_live", "serve", "--threads", 1, *flags))
        limited = stack.enter_context(_process("-c", LIMITED_SERVER, limited_port))
        _wait_until_ready(server, port)
        _wait_until_ready(limited, limited_port)
        return asyncio.run(observe())
