"""OpenAI's Realtime transcription, at /v1/realtime."""

import asyncio
from contextlib import closing, suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from whisper_live.errors import OptionError
from whisper_live.protocols import realtime
from whisper_live.protocols.fields import FieldError, Message, typed_message
from whisper_live.protocols.realtime_input import Buffer, Settings, parse_event
from whisper_live.server.access import chosen_subprotocol
from whisper_live.server.audio_input import AudioInput
from whisper_live.server.driver import Stream
from whisper_live.server.routes.adapters import explain, farewell, log_notices, our_model
from whisper_live.server.routes.sockets import Close, close, converse, receive, send_json
from whisper_live.server.routes.whisperlive import HANDSHAKE_WAIT_S
from whisper_live.server.service import Service


def router(service: Service) -> APIRouter:
    routes = APIRouter()

    @routes.websocket("/v1/realtime")
    async def transcribe(socket: WebSocket) -> None:
        await socket.accept(chosen_subprotocol(socket.scope))
        with suppress(WebSocketDisconnect):
            await _Connection(socket, service).run()

    return routes


class _Connection:
    """A stream's options are fixed, so each change of settings completes one stream and opens the next."""

    def __init__(self, socket: WebSocket, service: Service) -> None:
        self._socket = socket
        self._service = service
        self._encoder = realtime.Encoder()
        self._settings = Settings.initial(our_model(service, socket.query_params.get("model")))
        self._held: Settings | Buffer | bytes | None = None
        """What was read before the stream that is to take it was open."""
        limit_s = service.settings.max_connection_time
        self._deadline = asyncio.get_running_loop().time() + limit_s if limit_s else None
        self._timed_out = False
        self._heard_samples = 0
        """By the streams that have ended."""

    async def run(self) -> None:
        try:
            await self._converse()
        except WebSocketDisconnect:
            raise
        except Exception as error:
            # Agent frameworks give up for good on an `error` event, but reconnect after a close.
            failure = explain(self._service, error)
            if failure.close is Close.TRY_LATER:
                await self._send(*self._encoder.closing(self._heard_samples))
            else:
                await self._send(self._encoder.failed(failure.message))
            await close(self._socket, failure.close, failure.message)

    async def _converse(self) -> None:
        # The first event is nearly always the settings. A client that sends none in time is admitted without them.
        with self._service.pending_connection(), suppress(TimeoutError):
            await self._send(self._encoder.session("created", self._settings))
            self._held = await asyncio.wait_for(self._receive(), HANDSHAKE_WAIT_S)
        stream = await self._serve()
        while self._held is not None and not stream.interrupted:
            stream = await self._serve()
        await self._send(*self._encoder.closing(self._heard_samples))
        await close(self._socket, *farewell(stream, self._timed_out))

    async def _serve(self) -> Stream:
        settings = self._settings = self._held if isinstance(self._held, Settings) else self._settings
        model = our_model(self._service, settings.transcription.model)
        async with self._service.open_stream(settings.options(self._heard_samples), model) as stream:
            self._encoder.follow(stream.options, manual=settings.turn_detection is None)
            with closing(AudioInput(stream, settings.audio)) as audio:
                await converse(self._read(audio), self._write(stream))
        self._heard_samples = stream.received_samples
        return stream

    async def _read(self, audio: AudioInput) -> None:
        try:
            async with asyncio.timeout_at(self._deadline):
                while not self._changes_settings():
                    order, self._held = self._held, None
                    if isinstance(order, Settings):
                        await self._send(self._encoder.session("updated", order))
                    elif isinstance(order, Buffer):
                        self._encoder.expect(order)
                        await audio.flush()
                    elif order:
                        await audio.push(order)
                    self._held = await self._receive()
        except TimeoutError:
            self._timed_out = True
        await audio.end()

    def _changes_settings(self) -> bool:
        return isinstance(self._held, Settings) and self._held.as_fields() != self._settings.as_fields()

    async def _receive(self) -> Settings | Buffer | bytes:
        """The next event that can be used. A bad one is answered, and the session goes on."""
        while True:
            event: Message = {}
            try:
                event = typed_message(await receive(self._socket))
                return parse_event(event, self._settings)
            except OptionError as error:
                field = error.field if isinstance(error, FieldError) else None
                await self._send(realtime.error(str(error), field, event.get("event_id")))

    async def _write(self, stream: Stream) -> None:
        async for events in stream:
            log_notices(events)
            await self._send(*self._encoder.encode(events))

    async def _send(self, *messages: Message) -> None:
        for message in messages:
            await send_json(self._socket, message)
