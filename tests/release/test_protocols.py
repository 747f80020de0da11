"""The routes, messages, close codes and metrics that the releases' manuals show, on real servers.

The examples for OpenAI's, Deepgram's and Wyoming's own libraries run in test_python.py.
"""

import asyncio
import base64
import itertools
import json
import os
import re
import sys
from contextlib import suppress

import httpx
import pytest
import websockets
from wyoming.event import Event, async_read_event, async_write_event

from tests import harness
from tests.protocols.adapters import SENTENCE, pcm, says
from tests.servers import Talk, free_port, http_url, process_server
from tests.support import silence

KEY = "release-key"
BEARER = {"Authorization": f"Bearer {KEY}"}
SPEECH = pcm(SENTENCE.audio) + pcm(silence(1.5))
HANDSHAKE_VALUES = {
    "uid": ["a", None],
    "model": ["tiny", ""],
    "language": ["en", "en-US", "English", "auto"],
    "languages": [["en", "fr"]],
    "language_per_turn": [True],
    "task": ["transcribe", "translate"],
    "initial_prompt": ["text"],
    "hotwords": ["one, two", ["one", "two"]],
    "word_timestamps": [True],
    "latency": ["low", "balanced", "accurate"],
    "turn_detection": ["silence", "semantic"],
    "use_vad": [False],
    "vad_parameters": [
        {"threshold": 0.6, "neg_threshold": 0.3, "min_silence_duration_ms": 700, "speech_pad_ms": 1000},
        {"onset": 0.6, "offset": 0.3, "min_speech_duration_ms": 64, "max_speech_duration_s": 3},
    ],
    "audio_format": ["float32", "int16", "uint8", "mulaw", "alaw", "webm", "ogg", "mp4", "wav", "flac", "mp3"],
    "sample_rate": [8000, 192000],
    "channels": [1, 32],
    "separate_channels": [True],
    "redact": [["numbers"], ["pci", "ssn"]],
    "replace": [{"cube cuddle": "kubectl"}],
    "send_last_n_segments": [0, 10],
    "live": [False],
    "progress": [True],
    "time_offset": [86400.5],
    "context": ["text"],
    "broadcast": [True],
    "translate_to": [["de", "fr"]],
    "enable_translation": [True],
    "target_language": ["en"],
    "max_speakers": [64],
    "diarization_threshold": [0.7],
    **{key: [None] for key in ("speakers", "enable_diarization", "known_speakers", "speaker_state")},
}
"""The last four would load the speaker models. test_user_files.py uses them."""

# It has room for one short session, and every hook. One of them fails on audio that is very loud.
EMBEDDED_SERVER = """
import logging
from whisper_live.server import TranscriptionServer

logging.basicConfig(level="INFO")

def preprocess(samples, rate):
    assert rate == 16000 and samples.max() < 0.99
    return samples

TranscriptionServer().run(
    "127.0.0.1", port=0, default_model="tiny", max_clients=1, max_connection_time=4,
    audio_preprocessor=preprocess,
    segment_post_processor=lambda segment: segment | {"text": segment["text"].upper()},
    transcript_finalizer=lambda segments: {"count": len(segments)},
    websocket_auth=lambda connection, request: connection.respond(403, "No") if "refuse" in request.path else None,
)
"""


@pytest.fixture(scope="module")
def wyoming_port():
    return free_port()


@pytest.fixture(scope="module")
def url(wyoming_port):
    # The translator is never asked, but without one a handshake that names languages is refused.
    flags = "--wyoming_port", str(wyoming_port), "--translation_url", f"http://127.0.0.1:{free_port()}/v1"
    with process_server(*flags, env=os.environ | {"WHISPER_LIVE_API_KEY": KEY}) as server:
        yield server.url


def connect(url, **options):
    return websockets.connect(url, **{"additional_headers": BEARER, "open_timeout": 60} | options)


async def converse(connection, *, until, ending, wrap=lambda audio: audio):
    """Speak at the pace of speech until the server has said all that is in `until`, and then send the ending."""
    reading = asyncio.create_task((heard := Talk()).hear(connection))
    for at in itertools.islice(itertools.cycle(range(0, len(SPEECH), 3200)), 600):
        if all(text in json.dumps(heard.messages) for text in until):
            break
        await connection.send(wrap(SPEECH[at : at + 3200]))
        await asyncio.sleep(0.1)
    else:
        pytest.fail(f"the server did not say all of {until}")
    for message in ending:
        await connection.send(json.dumps(message) if isinstance(message, dict) else message)
    if not ending:
        await connection.close()
    return await reading


def first(heard, **fields):
    return next(message for message in heard.messages if fields.items() <= message.items())


def having(heard, key):
    return next(message for message in heard.messages if key in message)


async def first_answer(url, handshake):
    async with connect(url) as connection:
        await connection.send(json.dumps(handshake))
        return json.loads(await connection.recv())


async def test_a_native_session_and_its_broadcast(url):
    hello = {"uid": "a", "audio_format": "int16", "word_timestamps": True, "progress": True, "broadcast": True}
    async with connect(f"{url}/any/path", additional_headers={}, subprotocols=["bearer", KEY]) as connection:
        await connection.send(json.dumps(hello | {"redact": ["pci"]}))
        heard = await converse(connection, until=["settled", "end_of_turn"], ending=["END_OF_AUDIO"])
    ready, language = heard.messages[:2]
    assert (ready["message"], ready["backend"], heard.close_code) == ("SERVER_READY", "faster_whisper", 1000)
    assert {"runtime", "model", "redact"} <= ready.keys()
    assert (language["language"], language["language_prob"] > 0.5) == ("en", True)
    assert {message["uid"] for message in heard.messages} == {"a"}
    assert float(having(heard, "end_of_turn")["final_until"]) > 1
    partial, final = heard.partials[0], heard.finals[0]
    assert partial["settled"] >= partial["committed"] >= 0
    assert (says(final["text"], SENTENCE.text), final["language"]) == (True, "en")
    assert all(isinstance(segment[key], str) for segment in (partial, final) for key in ("start", "end"))
    assert {"word", "start", "end", "probability"} <= final["words"][0].keys()

    async with httpx.AsyncClient(timeout=60) as client:
        link, events = ready["watch_url"], ""
        async with client.stream("GET", f"{link}/events") as stream:
            async for text in stream.aiter_text():
                if "event: status" in (events := events + text):
                    break
        shown = json.loads(re.search(r"event: final\nid: \S+\ndata: (.*)", events)[1])
        assert (shown["text"], shown["start"], shown["language"]) == (final["text"], float(final["start"]), "en")
        for address in link, f"{link}?overlay", f"{link}/qr.svg?url={link}":
            assert (await client.get(address)).status_code == 200
        assert (await client.delete(link, headers={"Authorization": f"Bearer {ready['broadcast_key']}"})).is_success
        assert (await client.get(f"{link}/events")).status_code == 410


def test_every_key_of_the_manuals_handshake_is_tried(release):
    table = re.search(r"\| Key \| Default \| Meaning \|\n(.*?)\n\n", release.manual, re.DOTALL)[1]
    keys = {key for row in table.splitlines() for key in re.findall(r"`(\w+)`", row.split("|")[1])}
    assert {"uid", "context"} <= keys <= HANDSHAKE_VALUES.keys()


@pytest.mark.parametrize("key", HANDSHAKE_VALUES)
async def test_a_handshake_key(url, key):
    for value in HANDSHAKE_VALUES[key]:
        assert (await first_answer(url, {key: value, "unknown": 1}))["message"] == "SERVER_READY", value
    if key != "uid":
        refusal = await first_answer(url, {key: {"threshold": ["unusable"]}})
        assert (refusal["status"], key in refusal["message"]) == ("ERROR", True)


async def test_a_clients_faults(url):
    for frame, code in ("[]", 1008), (bytes(65 * 2**20), 1009):
        async with connect(url, compression=None) as connection:
            with suppress(websockets.ConnectionClosed):
                await connection.send(frame)
            assert (await Talk().hear(connection)).close_code == code
    as_floats = await harness.talk(url, SPEECH, connect={"additional_headers": BEARER})
    assert as_floats.statuses("WARNING")


async def test_limits_and_hooks():
    async def once_there_is_room(audio, **options):
        while (heard := await harness.talk(server.url, audio, **options)).close_code == 1013:
            await asyncio.sleep(0.1)
        return heard

    with harness.process_server(command=[sys.executable, "-c", EMBEDDED_SERVER]) as server:
        async with connect(server.url) as admitted:
            await admitted.send("{}")
            await admitted.recv()
            refused = await harness.talk(server.url, b"")
            timed_out = await Talk().hear(admitted)
        assert (refused.close_code, {"message", "reason"} <= first(refused, status="WAIT").keys()) == (1013, True)
        assert (timed_out.close_code, bool(first(timed_out, message="DISCONNECT"))) == (1000, True)
        hooked = await once_there_is_room(SENTENCE.audio / 2)
        assert (hooked.text.isupper(), having(hooked, "count")["count"]) == (True, len(hooked.finals))
        failed = await once_there_is_room(silence(1) + 1)
        assert (failed.close_code, bool(failed.statuses("ERROR"))) == (1011, True)
        with pytest.raises(websockets.InvalidStatus, match="403"):
            await connect(f"{server.url}/refuse")

        while True:
            async with connect(server.url) as connection:
                await connection.send("{}")
                if "SERVER_READY" in await connection.recv():
                    server.process.terminate()
                    assert (await Talk().hear(connection)).close_code == 1012
                    break


async def test_realtime(url):
    settings = {
        "format": {"type": "audio/pcm", "rate": 16000},
        "transcription": {"model": "whisper-1", "language": "en", "prompt": "Hi.", "keywords": ["a"], "delay": "low"},
        "turn_detection": {
            "type": "server_vad",
            "threshold": 0.5,
            "prefix_padding_ms": 300,
            "silence_duration_ms": 500,
        },
    }

    def append(audio):
        return json.dumps({"type": "input_audio_buffer.append", "audio": base64.b64encode(audio).decode()})

    subprotocols = ["realtime", f"openai-insecure-api-key.{KEY}"]
    async with connect(f"{url}/v1/realtime", additional_headers={}, subprotocols=subprotocols) as connection:
        await connection.send(json.dumps({"type": "session.update", "session": {"audio": {"input": settings}}}))
        for kind in "input_audio_buffer.clear", "response.create":
            await connection.send(json.dumps({"type": kind}))
        heard = await converse(connection, until=["transcription.completed"], ending=[], wrap=append)
    kinds = [kind for kind, _ in itertools.groupby(message["type"].rpartition(".")[2] for message in heard.messages)]
    assert (kinds[0], "error" in kinds) == ("created", True)
    assert kinds[kinds.index("speech_started") :][:5] == [
        "speech_started", "delta", "speech_stopped", "committed", "completed"
    ]  # fmt: skip
    assert says(having(heard, "transcript")["transcript"], SENTENCE.text)


async def test_deepgram(url):
    query = "encoding=linear16&sample_rate=16000&language=multi&keyterm=train&endpointing=400"
    query += "&interim_results=true&vad_events=true&utterance_end_ms=1000"
    async with connect(f"{url}/v1/listen?{query}", additional_headers={}, subprotocols=["token", KEY]) as connection:
        until = ["SpeechStarted", '"is_final": false', '"speech_final": true', "UtteranceEnd", '"languages"']
        ending = [{"type": kind} for kind in ("KeepAlive", "Configure", "Finalize", "CloseStream")]
        heard = await converse(connection, until=until, ending=ending)
    assert first(heard, type="ConfigureFailure")
    assert first(heard, from_finalize=True)
    assert heard.messages[-1]["type"] == "Metadata"
    token = {"Authorization": f"Token {KEY}"}
    for encoding in "linear32", "mulaw", "alaw":
        async with connect(f"{url}/v1/listen?encoding={encoding}&sample_rate=8000", additional_headers=token):
            pass
    with pytest.raises(websockets.InvalidStatus, match="400") as refusal:
        await connect(f"{url}/v1/listen?redact=pii", additional_headers=token)
    assert "dg-error" in refusal.value.response.headers


def test_deepgram_prerecorded(url):
    query = {"detect_language": True, "utterances": True, "utt_split": 0.8, "paragraphs": True, "token": KEY}
    reply = httpx.post(http_url(url, "/v1/listen"), params=query, content=SENTENCE.path.read_bytes(), timeout=120)
    results = reply.json()["results"]
    (channel,), (utterance,) = results["channels"], results["utterances"]
    assert (channel["detected_language"], "paragraphs" in channel["alternatives"][0]) == ("en", True)
    assert says(utterance["transcript"], SENTENCE.text)


async def test_flux(url):
    query = "model=flux-general-multi&language_hint=en&encoding=linear16&sample_rate=16000&keyterm=train"
    query += "&eot_threshold=0.8&eager_eot_threshold=0.3&eot_timeout_ms=1000"
    async with connect(f"{url}/v2/listen?{query}", additional_headers={"Authorization": f"Token {KEY}"}) as connection:
        ending = [{"type": "Configure", "keyterms": ["station"]}, {"type": "ForceEndTurn"}, {"type": "CloseStream"}]
        heard = await converse(connection, until=["StartOfTurn", "Update", '"EndOfTurn"'], ending=ending)
    turn = first(heard, event="EndOfTurn")
    assert says(turn["transcript"], SENTENCE.text)
    assert (turn["languages"], "confidence" in turn["words"][0]) == (["en"], True)
    assert (bool(first(heard, type="ConfigureSuccess")), heard.close_code) == (True, 1000)


@pytest.mark.parametrize("punctuate", ["false", "true"])
async def test_vosk(url, punctuate):
    query = f"token={KEY}&model=tiny&language=en&punctuate={punctuate}"
    async with connect(f"{url}/vosk?{query}", additional_headers={}) as connection:
        await connection.send(json.dumps({"config": {"sample_rate": 16000, "words": True, "phrase_list": ["Ada"]}}))
        replies = []
        for message in SPEECH[:3200], SPEECH[3200:-48000], '{"reset": 1}', '{"eof": 1}':
            await connection.send(message)
            replies.append(json.loads(await connection.recv()))
        assert (await Talk().hear(connection)).messages == []
    assert replies[0] == {"partial": ""}
    assert says(text := replies[2]["text"], SENTENCE.text)
    assert (text.islower(), len(replies[2]["result"])) == (punctuate == "false", len(text.split()))


@pytest.mark.parametrize(("question", "answer"), [("describe", "info"), ("ping", "pong")])
async def test_wyoming(url, wyoming_port, question, answer):
    reader, writer = await asyncio.open_connection("127.0.0.1", wyoming_port)
    await async_write_event(Event(question), writer)
    assert (await async_read_event(reader)).type == answer
    writer.close()


def test_uploads(url):
    def post(route="transcriptions", **fields):
        file = {"file": SENTENCE.path.read_bytes()}
        return httpx.post(http_url(url, f"/v1/audio/{route}"), files=file, data=fields, headers=BEARER, timeout=120)

    assert says(post("translations", language="en").json()["text"], SENTENCE.text)
    assert says(post(response_format="text", prompt="Hi.", hotwords="train", temperature=0).text, SENTENCE.text)
    assert " --> " in post(response_format="srt", language="en").text
    assert post(response_format="vtt", language="en").text.startswith("WEBVTT")
    verbose = {"response_format": "verbose_json", "timestamp_granularities[]": "word", "languages[]": ["en", "fr"]}
    reply = post(**verbose, replace="morning:evening").json()
    assert ("evening" in reply["text"], reply["segments"][0]["words"]) == (True, reply["words"])
    events = [
        json.loads(data) for data in re.findall(r"^data: (\{.*)", post(**verbose, stream=True).text, re.MULTILINE)
    ]
    assert [event["type"] for event in events] == ["transcript.text.delta", "transcript.text.done"]
    assert {"segment", "duration"} <= events[0].keys()
    refusal = post(temperature="warm")
    assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "temperature")


def test_routes_and_keys(url):
    for path in "/", "/health", "/ready":
        assert httpx.get(http_url(url, path)).status_code == 200
    for path in "/metrics", "/v1/models", "/v1/models/tiny":
        assert httpx.get(http_url(url, path)).status_code == 401
        assert httpx.get(http_url(url, path), headers=BEARER).status_code == 200
        assert httpx.get(http_url(url, path), params={"token": KEY}).status_code == 200


def test_metrics(url, release):
    shown = {*re.findall(r"whisperlive_\w+", release.manual)}
    served = {*re.findall(r"# TYPE (\w+)", httpx.get(http_url(url, "/metrics"), headers=BEARER).text)}
    assert {"whisperlive_load"} <= shown <= served
