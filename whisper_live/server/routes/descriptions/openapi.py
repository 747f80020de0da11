"""The HTTP routes in OpenAPI 3.1. The pages and their files are left out, since no program calls them."""

import re
from http import HTTPStatus

from whisper_live.protocols.adapter_options import AdapterOptions
from whisper_live.protocols.deepgram_prerecorded import FileQuery
from whisper_live.protocols.fields import Message
from whisper_live.protocols.openai import Upload
from whisper_live.server.routes.descriptions import replies
from whisper_live.server.routes.descriptions.schemas import components, info, reference

_OVERVIEW = "Transcription of files, in OpenAI's and Deepgram's forms. /asyncapi.json describes live transcription."
_ACCESS_FAULTS = 401, 403, 429
_UPLOAD_FAULTS = 400, 408, 413, 500, 503
_TEXT, _FILE = {"type": "string"}, {"type": "string", "format": "binary"}
_OPEN: Message = {"security": []}
_UNSET: tuple[object, ...] = None, "", [], {}


def http_routes() -> Message:
    schemas = components(each for name, each in vars(replies).items() if _is_reply(name, each))
    paths: Message = {}
    for (method, path), operation in _operations().items():
        within = [
            {"name": name, "in": "path", "required": True, "schema": _TEXT} for name in re.findall("{(.*?)}", path)
        ]
        paths.setdefault(path, {"parameters": within} if within else {})[method] = operation
    bearer = {"type": "http", "scheme": "bearer"}
    schemes = {
        "apiKey": bearer | {"description": "Needed if the server has a key"},
        "broadcastKey": bearer | {"description": "The broadcast_key of the speaker's Ready message"},
    }
    return {
        "openapi": "3.1.0",
        "info": info(_OVERVIEW),
        "servers": [{"url": "."}],  # Relative to this document, so it holds behind a proxy's path prefix.
        "security": [{"apiKey": []}, {}],
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": schemes},
    }


def _is_reply(name: str, declaration: object) -> bool:
    return getattr(declaration, "__module__", None) == replies.__name__ and not name.startswith("_")


def _operations() -> dict[tuple[str, str], Message]:
    form = {"type": "object", "required": ["file"], "properties": {"file": _FILE, **_flat_options(Upload)}}
    upload = {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": form}}}}
    formats = _json(replies.Transcription, replies.VerboseTranscription, replies.DiarizedTranscription)
    formats |= {"text/plain": {"schema": _TEXT}, "text/vtt": {"schema": _TEXT}}
    formats |= _events(replies.TextDelta, replies.DiarizedSegment, replies.TextDone, replies.Error)
    transcribed = _answers({200: formats}, *_UPLOAD_FAULTS, *_ACCESS_FAULTS)
    listen = {"requestBody": {"required": True, "content": {"application/octet-stream": {"schema": _FILE}}}}
    listened = {200: _json(replies.DeepgramTranscription)} | dict.fromkeys(_UPLOAD_FAULTS, _json(replies.DeepgramError))
    viewer = _query(
        language=_TEXT | {"description": "Translate the captions into this language"},
        after=_TEXT | {"description": "The id of the last event that the viewer has, or now"},
    )
    captions = _events(replies.Caption, replies.PartialCaption, replies.BroadcastStatus)
    link = {"parameters": [{"name": "url", "in": "query", "required": True, "schema": _TEXT}]}
    by_speaker: Message = _answers({204: {}}, 403) | {"security": [{"broadcastKey": []}]}
    table = {
        ("post", "/v1/audio/transcriptions", "transcribe", "Transcribe a file"): upload | transcribed,
        ("post", "/v1/audio/translations", "translate", "Translate a file's speech into English"): upload | transcribed,
        ("post", "/v1/listen", "listen", "Transcribe a file, as Deepgram does"): (
            listen | _query(**_flat_options(FileQuery)) | _answers(listened, *_ACCESS_FAULTS)
        ),
        ("get", "/v1/models", "listModels", "List the models"): (
            _answers({200: _json(replies.ModelList)}, *_ACCESS_FAULTS)
        ),
        ("get", "/v1/models/{name}", "getModel", "Describe a model"): (
            _answers({200: _json(replies.Model)}, 404, *_ACCESS_FAULTS)
        ),
        ("get", "/watch/{id}/events", "watch", "Follow a broadcast's events: final, partial, clear and status"): (
            _OPEN | viewer | _answers({200: captions}, 400, 404, 410, 503)
        ),
        ("get", "/watch/{id}/qr.svg", "getQrCode", "Draw a broadcast's link as a QR code"): (
            _OPEN | link | _answers({200: {"image/svg+xml": {"schema": _TEXT}}}, 400, 404, 410)
        ),
        ("delete", "/watch/{id}", "revokeLink", "Revoke a broadcast's link"): by_speaker,
        ("delete", "/watch/{id}/text", "clearCaptions", "Delete a broadcast's text"): by_speaker,
        ("get", "/health", "getHealth", "Say that the server runs"): _OPEN | _answers({200: _json(replies.Health)}),
        ("get", "/ready", "getReadiness", "Say whether the server takes new clients"): (
            _OPEN | _answers(dict.fromkeys([200, 503], _json(replies.Readiness)))
        ),
        ("get", "/metrics", "getMetrics", "Give the metrics, for Prometheus"): (
            _answers({200: {"text/plain": {"schema": _TEXT}}}, 401, 403)
        ),
    }
    return {
        (method, path): {"operationId": name, "summary": summary, **rest}
        for (method, path, name, summary), rest in table.items()
    }


def _flat_options(options: type[AdapterOptions]) -> Message:
    """The options that a route honours, under all their names, as a form or a query holds them: no null, no object."""
    flat: Message = {}
    for name, option in components([options])[options.__name__]["properties"].items():
        if name in options.lacks or "$ref" in (kind := option["anyOf"][0]):
            continue
        if kind["type"] == "object":
            kind = {"type": "array", "items": _TEXT | {"examples": ["phrase:spelling"]}}
        flat[name] = kind | {key: option[key] for key in ("description", "default") if option.get(key) not in _UNSET}
    synonyms = {other: name for other, name in options.synonyms.items() if name in flat}
    return flat | {other: flat[name] | {"description": f"The same as {name}"} for other, name in synonyms.items()}


def _query(**schemas: Message) -> Message:
    return {"parameters": [{"name": name, "in": "query", "schema": schema} for name, schema in schemas.items()]}


def _json(*declarations: type) -> Message:
    return {"application/json": {"schema": reference(*declarations)}}


def _events(*declarations: type) -> Message:
    """OpenAPI 3.1 cannot describe a stream, so by convention the schema is that of each event's data."""
    return {"text/event-stream": {"schema": reference(*declarations)}}


def _answers(contents: dict[int, Message], *faults: int) -> Message:
    """`contents` are by status, and `faults` are the statuses that come with an Error."""
    answers = sorted((dict.fromkeys(faults, _json(replies.Error)) | contents).items())
    return {
        "responses": {
            str(status): {"description": HTTPStatus(status).phrase} | ({"content": content} if content else {})
            for status, content in answers
        }
    }
