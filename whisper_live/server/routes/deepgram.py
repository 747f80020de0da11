"""Deepgram's live API, at /v1/listen."""

import asyncio
import uuid
from contextlib import closing, suppress
from datetime import UTC, datetime

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from fastapi.responses import JSONResponse
from starlette.websockets import WebSocketState

from whisper_live.errors import AudioError, OptionError
from whisper_live.protocols import deepgram
from whisper_live.protocols.deepgram_query import Query, parse_query
from whisper_live.protocols.fields import Message, typed_message
from whisper_live.server.access import chosen_subprotocol
from whisper_live.server.audio_input import AudioInput
from whisper_live.server.driver import Stream
from whisper_live.server.routes.adapters import Failure, explain, farewell, log_notices, our_model
from whisper_live.server.routes.sockets import close, converse, receive, send_json
from whisper_live.server.service import Service


def router(service: Service) -> APIRouter:
    routes = APIRouter()

    @routes.websocket("/v1/listen")
    async def transcribe(socket: WebSocket) -> None:
        with suppress(WebSocketDisconnect):
            await _Connection(socket, service).run()

    return routes


class _Connection:
    def __init__(self, socket: WebSocket, service: Service) -> None:
        self._socket = socket
        self._service = service
        self._request_id = str(uuid.uuid4())
        self._timed_out = False
        self._unreadable: AudioError | None = None

    async def run(self) -> None:
        try:
            query = parse_query(self._socket.query_params.multi_items())
            async with self._service.open_stream(query.options(), our_model(self._service, query.model)) as stream:
                await self._serve(query, stream)
        except WebSocketDisconnect:
            raise
        except Exception as error:
            await self._refuse(explain(self._service, error))

    async def _serve(self, query: Query, stream: Stream) -> None:
        encoder = deepgram.Encoder(query, self._request_id, stream.model, datetime.now(UTC))
        try:
            headers = [(b"dg-request-id", self._request_id.encode())]
            await self._socket.accept(chosen_subprotocol(self._socket.scope), headers)
        except (OSError, RuntimeError) as error:  # The client left while its model was loading.
            raise WebSocketDisconnect(1006) from error
        with closing(AudioInput(stream, query.audio)) as audio:
            await converse(self._read(stream, audio, encoder), self._write(stream, encoder))
        if self._unreadable:
            raise self._unreadable
        await self._send(encoder.summary(stream.received_samples))
        await close(self._socket, *farewell(stream, self._timed_out))

    async def _read(self, stream: Stream, audio: AudioInput, encoder: deepgram.Encoder) -> None:
        try:
            async with asyncio.timeout(self._service.settings.max_connection_time):
                # An empty frame is the older way to end the audio.
                while (message := await receive(self._socket)) != b"":
                    if isinstance(message, bytes):
                        encoder.count(message)
                        await audio.push(message)
                        await self._send(*encoder.utterance_end(stream.received_samples))
                    elif not await self._obey(message, audio, encoder):
                        break
                await audio.end()
        except TimeoutError:
            self._timed_out = True
        except AudioError as error:
            self._unreadable = error  # It is reported after the text of what could be read.
        stream.end()
        while True:
            await receive(self._socket)  # To notice if the client leaves.

    async def _obey(self, message: str, audio: AudioInput, encoder: deepgram.Encoder) -> bool:
        """Returns whether more audio may come."""
        try:
            kind = typed_message(message)["type"]
        except OptionError as error:
            await self._send(deepgram.error(f"{error}; audio goes in binary frames", "SchemaError"))
            return True
        if kind == "Finalize":
            await audio.flush()
        elif kind == "Configure":
            await self._send(encoder.configure_failure())
        return bool(kind != "CloseStream")

    async def _write(self, stream: Stream, encoder: deepgram.Encoder) -> None:
        async for events in stream:
            log_notices(events)
            await self._send(*encoder.encode(events), *encoder.utterance_end(stream.received_samples))

    async def _refuse(self, failure: Failure) -> None:
        if self._socket.application_state is not WebSocketState.CONNECTING:
            await self._send(deepgram.error(failure.message, failure.status.phrase.replace(" ", "")))
            await close(self._socket, failure.close, failure.message)
            return
        # The cause is in a header too, since few WebSocket libraries show a refusal's body.
        cause = failure.message.encode("unicode_escape").decode()
        headers = failure.headers | {"dg-error": cause, "dg-request-id": self._request_id}
        body = deepgram.refusal(failure.message, failure.status.phrase, self._request_id)
        await self._socket.send_denial_response(JSONResponse(body, failure.status, headers))

    async def _send(self, *messages: Message) -> None:
        for message in messages:
            await send_json(self._socket, message)
