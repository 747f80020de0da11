"""OpenAI's audio API over HTTP."""

import asyncio
import json
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import APIRouter, Request, Response
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from whisper_live.audio import to_seconds
from whisper_live.protocols import openai
from whisper_live.protocols.fields import FieldError, Message
from whisper_live.server.driver import OnShutdown, Stream
from whisper_live.server.routes.adapters import explain, our_model
from whisper_live.server.routes.openai_upload import LimitError, feed_recording, open_recording, read_form
from whisper_live.server.routes.sockets import converse
from whisper_live.server.service import Service
from whisper_live.session.events import Final, Notice, Segment

WARNING_HEADER = "X-Warning"
_CALLER_LEFT = 499
"""nginx's status for it. Only the metrics see it."""
_EVENT_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}


def router(service: Service) -> APIRouter:
    routes = APIRouter()

    def names() -> list[str]:
        return list(filter(None, [*service.models.offered, "whisper-1"]))

    def counted(message: Message, status: int = 200) -> Response:
        service.metrics.rest_requests.labels("models", status).inc()
        return _json(message, status)

    @routes.post("/v1/audio/transcriptions")
    async def transcriptions() -> Response:
        return _Transcription(service, translate=False)

    @routes.post("/v1/audio/translations")
    async def translations() -> Response:
        return _Transcription(service, translate=True)

    @routes.get("/v1/models")
    async def models() -> Response:
        return counted({"object": "list", "data": [openai.model(name) for name in names()]})

    @routes.get("/v1/models/{name:path}")
    async def model(name: str) -> Response:
        if name in names():
            return counted(openai.model(name))
        return counted(openai.error(f"This server offers no model {name!r:.80}", 404, "model", "model_not_found"), 404)

    return routes


async def no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"{error.detail}: {request.method} {request.url.path:.200}"
    return _json(openai.error(message, error.status_code), error.status_code, error.headers)


class _Transcription(Response):
    """Does its work while it is sent, so that one scope holds the file and the stream, with or without events."""

    def __init__(self, service: Service, translate: bool) -> None:
        super().__init__()
        self._service = service
        self._translate = translate
        self._segments: list[Segment] = []
        self._warnings: list[str] = []
        self._seconds = 0.0
        self._streaming = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        try:
            with self._service.pending_connection():
                form = await read_form(Request(scope, receive))
            try:
                reply = await self._answer(form, receive)
            finally:
                await form.close()
        except ClientDisconnect:
            reply = Response(status_code=_CALLER_LEFT)
        except Exception as error:
            reply = self._refusal(error)
        endpoint = "translations" if self._translate else "transcriptions"
        self._service.metrics.rest_requests.labels(endpoint, int(reply.status_code)).inc()
        if self._streaming:
            await send({"type": "http.response.body", "body": reply.body})
        else:
            await reply(scope, receive, send)

    async def _answer(self, form: FormData, receive: Receive) -> Response:
        upload = openai.parse_form((name, value) for name, value in form.multi_items() if isinstance(value, str))
        if not isinstance(file := form.get("file"), UploadFile):
            raise FieldError("file", "it must hold the recording, sent as a file")
        await converse(_notice_leaving(receive), self._transcribe(upload, file))
        if self._streaming:
            return Response(openai.done_event(self._segments, self._warnings))
        # Hours of subtitles take a second to lay out.
        body, kind = await asyncio.to_thread(openai.render, upload, self._segments, self._seconds, self._translate)
        warning = "; ".join(self._warnings).encode("unicode_escape").decode()
        return Response(body, headers={WARNING_HEADER: warning} if warning else None, media_type=kind)

    async def _transcribe(self, upload: openai.Upload, file: UploadFile) -> None:
        options, model = upload.options(self._translate), our_model(self._service, upload.model)
        async with (
            open_recording(file.file) as recording,
            self._service.open_stream(options, model, OnShutdown.FINISH) as stream,
        ):
            if self._translate and not stream.options.translate:
                raise FieldError("model", f"{stream.model} cannot translate. Models up to large-v3 without .en can")
            await converse(feed_recording(recording, stream), self._collect(stream, upload))
            self._seconds = to_seconds(stream.received_samples)
            self._warnings += recording.warnings

    async def _collect(self, stream: Stream, upload: openai.Upload) -> None:
        async for events in stream:
            for event in events:
                if isinstance(event, Notice):
                    self._warnings.append(event.message)
                elif isinstance(event, Final) and event.segment.text:
                    if upload.stream:
                        await self._send_event(openai.delta_event(len(self._segments), event.segment, upload))
                    self._segments.append(event.segment)
            if upload.stream:
                await self._send_event(":\n\n")  # A comment, which keeps proxies waiting through a long silence.

    async def _send_event(self, text: str) -> None:
        if not self._streaming:
            self._streaming = True
            headers = {**_EVENT_HEADERS, "Content-Type": "text/event-stream; charset=utf-8"}
            raw = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": raw})
        await self._send({"type": "http.response.body", "body": text.encode(), "more_body": True})

    def _refusal(self, error: Exception) -> Response:
        failure = explain(self._service, error)
        status = error.status if isinstance(error, LimitError) else failure.status
        message = openai.error(failure.message, status, error.field if isinstance(error, FieldError) else None)
        if self._streaming:
            return Response(openai.server_sent(message), status)
        stalled = {"Connection": "close"} if status is HTTPStatus.REQUEST_TIMEOUT else {}
        return _json(message, status, failure.headers | stalled)


async def _notice_leaving(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    raise ClientDisconnect


def _json(message: Message, status: int, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps(message), status, headers, "application/json")
