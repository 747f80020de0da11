"""WhisperLive's protocol, on every WebSocket path that no other has."""

import asyncio
from contextlib import closing, suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from whisper_live.errors import AudioError, OptionError
from whisper_live.protocols.handshake import Handshake, HandshakeError, parse_handshake
from whisper_live.protocols.whisperlive import END_MARKERS, Encoder, Message, status
from whisper_live.server.access import chosen_subprotocol
from whisper_live.server.audio_input import AudioInput
from whisper_live.server.driver import OnShutdown, Stream
from whisper_live.server.routes.adapters import explain, farewell
from whisper_live.server.routes.sockets import Close, close, converse, receive, send_json
from whisper_live.server.service import Service
from whisper_live.session.events import Notice

HANDSHAKE_WAIT_S = 15.0
_WAIT_MINUTES = 0.5
_LINGER_S = 0.3
"""WhisperLive's Python client misses a last message that the close follows at once."""


def router(service: Service) -> APIRouter:
    routes = APIRouter()

    @routes.websocket("/{path:path}")
    async def transcribe(socket: WebSocket) -> None:
        await socket.accept(chosen_subprotocol(socket.scope))
        with suppress(WebSocketDisconnect):
            await _Connection(socket, service).run()

    return routes


class _Connection:
    def __init__(self, socket: WebSocket, service: Service) -> None:
        self._socket = socket
        self._service = service
        self._hooks = service.settings.hooks
        self._uid: object = None
        self._timed_out = False
        self._unreadable: AudioError | None = None

    async def run(self) -> None:
        try:
            handshake = await self._handshake()
            on_shutdown = OnShutdown.RESUME if handshake.progress else OnShutdown.FLUSH
            async with self._service.open_stream(handshake.options, handshake.model, on_shutdown) as stream:
                await self._serve(handshake, stream)
        except WebSocketDisconnect:
            raise
        except Exception as error:
            message, _, code = explain(self._service, error)
            if code is Close.TRY_LATER:
                await self._refuse(status(self._uid, "WAIT", _WAIT_MINUTES) | {"reason": message}, code, message)
            else:
                await self._refuse(status(self._uid, "ERROR", message), code, message)

    async def _handshake(self) -> Handshake:
        try:
            with self._service.pending_connection():
                message = await asyncio.wait_for(receive(self._socket), HANDSHAKE_WAIT_S)
            handshake = parse_handshake(message, "int16" if self._service.settings.raw_pcm_input else "float32")
        except TimeoutError:
            raise OptionError(f"No handshake came within the limit of {HANDSHAKE_WAIT_S:.0f} s") from None
        except HandshakeError as error:
            self._uid = error.uid
            self._service.metrics.rejected.labels("handshake").inc()
            raise
        self._uid = handshake.uid
        return handshake

    async def _serve(self, handshake: Handshake, stream: Stream) -> None:
        encoder = Encoder(
            handshake, self._hooks.segment_post_processor, keep_all=bool(self._hooks.transcript_finalizer)
        )
        await self._send(encoder.ready(stream.capabilities.backend, stream.model))
        for warning in handshake.warnings:
            stream.notify(Notice(warning))
        with closing(AudioInput(stream, handshake.audio, handshake.format_declared)) as audio:
            await converse(self._read(stream, audio), self._write(stream, encoder))
        if self._hooks.transcript_finalizer and (
            last := await asyncio.to_thread(self._hooks.transcript_finalizer, encoder.transcript)
        ):
            await self._send({"uid": self._uid} | last)
        if self._unreadable:
            raise self._unreadable
        if self._timed_out:
            await self._refuse({"uid": self._uid, "message": "DISCONNECT"}, *farewell(stream, timed_out=True))
        else:
            await close(self._socket, *farewell(stream, timed_out=False))

    async def _read(self, stream: Stream, audio: AudioInput) -> None:
        try:
            async with asyncio.timeout(self._service.settings.max_connection_time):
                # Text other than the marker, such as a client's own keep-alive, is ignored.
                while (message := await receive(self._socket)) not in END_MARKERS:
                    if isinstance(message, bytes):
                        await audio.push(message)
                await audio.end()
        except TimeoutError:
            self._timed_out = True
        except AudioError as error:
            self._unreadable = error  # It is reported after the text of what could be read.
        stream.end()
        while True:
            await receive(self._socket)  # To notice if the client leaves.

    async def _write(self, stream: Stream, encoder: Encoder) -> None:
        async for events in stream:
            edits = self._hooks.segment_post_processor
            for message in await asyncio.to_thread(encoder.encode, events) if edits else encoder.encode(events):
                await self._send(message)
        for message in encoder.closing():
            await self._send(message)

    async def _refuse(self, message: Message, code: Close, reason: str) -> None:
        await self._send(message)
        await asyncio.sleep(_LINGER_S)
        await close(self._socket, code, reason)

    async def _send(self, message: Message) -> None:
        await send_json(self._socket, message)
