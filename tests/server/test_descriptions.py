"""The OpenAPI and AsyncAPI descriptions: valid by their specifications, complete, and true of real messages."""

import asyncio
import json
import re

import httpx
import jsonschema
import numpy as np
import openapi_spec_validator
import pytest
import soundfile
import websockets
from fastapi.openapi.utils import get_openapi

from tests.enrich.conftest import speaker_model as speaker_model
from tests.interruptions.network import chat_endpoint
from tests.npm import npm_install
from tests.servers import hello, http_url, talk, thread_server
from tests.support import sample, silence
from whisper_live.client import Options
from whisper_live.client.resume import ReplayBuffer
from whisper_live.server.app import UPLOADS, create_app
from whisper_live.server.service.service import Service
from whisper_live.server.settings import ServerSettings

KEY = "sesame"
SPEECH = np.append(sample("thanks").audio, silence(1))
FOR_PEOPLE = {"/", "/page/{name}", "/client.js", "/watch/{id}", "/openapi.json", "/asyncapi.json"}


@pytest.fixture(scope="module")
def url(speaker_model):
    with (
        chat_endpoint() as translator,
        thread_server(KEY, speaker_model=speaker_model, translation_url=translator, max_clients=2) as url,
    ):
        yield url


@pytest.fixture(scope="module")
def openapi(url):
    return httpx.get(http_url(url, "/openapi.json")).json()


@pytest.fixture(scope="module")
def asyncapi(url):
    return httpx.get(http_url(url, "/asyncapi.json")).json()


def closed(schema):
    """The descriptions leave room for later keys. Here a key that they lack is a fault."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(each) for key, each in schema.items()}
    return inner | {"additionalProperties": False} if "properties" in schema else inner


def validator(document, schema):
    return jsonschema.Draft202012Validator(closed(schema | {"components": document["components"]}))


@pytest.mark.filterwarnings("ignore:Duplicate Operation ID")
async def test_the_openapi_description_is_valid_and_has_every_route(openapi):
    openapi_spec_validator.validate(openapi)
    served = get_openapi(title="-", version="-", routes=create_app(Service(ServerSettings())).routes)["paths"]
    routes = {(method, path) for path in served for method in served[path]} | {("post", path) for path in UPLOADS}
    described = {(method, path) for path, item in openapi["paths"].items() for method in item if method != "parameters"}
    assert described == {(m, path) for m, path in routes if m != "head" and not (m == "get" and path in FOR_PEOPLE)}


def test_the_asyncapi_description_is_valid(asyncapi, url, tmp_path):
    specification = npm_install(tmp_path, "@asyncapi/specs@6") / "@asyncapi/specs/schemas/3.0.0-without-$id.json"
    jsonschema.Draft7Validator(json.loads(specification.read_text())).validate(asyncapi)
    assert "{protocol}://{host}".format(**asyncapi["servers"]["this"]) == url


async def test_real_messages_fit_the_asyncapi_description(asyncapi, url):
    messages = asyncapi["channels"]["stream"]["messages"]
    sent = [each["$ref"].rpartition("/")[2] for each in asyncapi["operations"]["sendText"]["messages"]]
    validators = {name: validator(asyncapi, messages[name]["payload"]) for name in ["Handshake", *sent]}
    url, stereo = f"{url}?token={KEY}", np.stack([SPEECH, np.roll(SPEECH, 8000)], axis=1)
    everything = {"speakers": True, "word_timestamps": True, "translate_to": ["de"], "redact": ["pci"]}
    everything |= {"channels": 2, "separate_channels": True, "broadcast": True, "progress": True, "language": None}
    recording = {"live": False, "speakers": True, "progress": True}
    for handshake in everything, recording, ReplayBuffer(Options(hotwords=["a"], replace={"b": "c"})).rewind():
        validators["Handshake"].validate(json.loads(json.dumps(handshake)))
    assert not validators["Handshake"].is_valid({"audio_format": "int24"})

    talks = [
        await talk(url, stereo, **everything, misspelt=True),
        await talk(url, SPEECH, **recording),
        await talk(url, SPEECH, language="Klingon"),
    ]
    async with websockets.connect(url) as first, websockets.connect(url) as second:
        for holder in first, second:
            await holder.send(hello())
            await holder.recv()
        talks.append(await talk(url, SPEECH))
    with thread_server(max_connection_time=0.1) as hasty:
        talks.append(await talk(hasty, silence(5), speed=1))

    seen = set()
    for message in (message for each in talks for message in each.messages):
        fitting = [name for name in sent if validators[name].is_valid(message)]
        assert len(fitting) == 1, message
        seen.update(fitting)
    assert seen == set(sent)


def test_real_answers_fit_the_openapi_description(openapi, url, tmp_path):
    called = set()

    def call(method, template, status=200, path=None, **request):
        operation = openapi["paths"][template][method]
        called.add((method, template))
        declared = {each["name"]: each["schema"] for each in operation.get("parameters", ())}
        validator(openapi, {"properties": declared}).validate(request.get("params", {}))
        if "data" in request:
            form = operation["requestBody"]["content"]["multipart/form-data"]["schema"]
            validator(openapi, form).validate(request["data"] | {"file": ""})
        with client.stream(method, path or template, **request) as reply:
            assert reply.status_code == status, reply.read()
            if not (contents := operation["responses"][str(status)].get("content")):
                return
            media_type = reply.headers["content-type"].partition(";")[0]
            fits = validator(openapi, contents[media_type]["schema"]).validate
            if media_type != "text/event-stream":
                fits(json.loads(reply.read()) if media_type == "application/json" else reply.read().decode())
                return
            for line in reply.iter_lines():
                if line.startswith("data: {"):
                    fits(json.loads(line.removeprefix("data:")))
                if '"committed"' in line:  # A broadcast's stream does not end.
                    break

    soundfile.write(path := tmp_path / "speech.wav", SPEECH, 16_000)
    audio = path.read_bytes()
    rich = {"translate_to": ["de"], "separate_channels": True, "temperature": 0.5, "replace": ["you:all"]}
    with httpx.Client(base_url=http_url(url), headers={"Authorization": f"Bearer {KEY}"}, timeout=60) as client:
        for form in "json", "verbose_json", "diarized_json":
            fields = rich | {"response_format": form, "timestamp_granularities": ["word"], "speakers": form != "json"}
            for stream in False, True:
                call("post", "/v1/audio/transcriptions", data=fields | {"stream": stream}, files={"file": audio})
        for form in "json", "vtt":
            call(
                "post", "/v1/audio/translations", data={"response_format": form, "prompt": "Hi"}, files={"file": audio}
            )
        call("post", "/v1/audio/transcriptions", 400, data={}, files={"file": b"no audio"})
        query = dict.fromkeys(["diarize", "paragraphs", "utterances", "detect_language"], True)
        call("post", "/v1/listen", params=query | {"keyterm": ["thanks"]}, content=audio)
        call("post", "/v1/listen", 400, content=b"no audio")
        call("post", "/v1/listen", 401, content=audio, headers={"Authorization": "Bearer wrong"})
        for route in "/v1/models", "/health", "/ready", "/metrics":
            call("get", route)
        call("get", "/v1/models/{name}", path="/v1/models/whisper-1")
        call("get", "/v1/models/{name}", 404, "/v1/models/none")

        ready = asyncio.run(talk(f"{url}?token={KEY}", SPEECH, broadcast=True, speakers=True)).messages[0]
        link, as_speaker = ready["watch_url"], {"Authorization": f"Bearer {ready['broadcast_key']}"}
        call("get", "/watch/{id}/events", path=f"{link}/events")
        call("get", "/watch/{id}/qr.svg", path=f"{link}/qr.svg", params={"url": link})
        call("delete", "/watch/{id}/text", 403, f"{link}/text")
        call("delete", "/watch/{id}/text", 204, f"{link}/text", headers=as_speaker)
        call("delete", "/watch/{id}", 204, link, headers=as_speaker)
        call("get", "/watch/{id}/events", 410, f"{link}/events")
    assert len(called) == len(re.findall("operationId", json.dumps(openapi)))
