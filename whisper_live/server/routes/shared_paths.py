"""The paths /v2/listen and /vosk, which also serve native clients because the first release did so there."""

import asyncio
import json
from contextlib import suppress

from fastapi import WebSocket

from whisper_live.errors import BusyError
from whisper_live.protocols.base import Close, Protocol
from whisper_live.protocols.deepgram_flux import Flux
from whisper_live.protocols.vosk import Vosk
from whisper_live.protocols.whisperlive import WhisperLive
from whisper_live.server.connection import HANDSHAKE_WAIT_S, ClientLeftError, Connection
from whisper_live.server.routes.sockets import SocketTransport, serve_socket
from whisper_live.server.service import Service


async def _serve_by_query(service: Service, protocol: type[Protocol], socket: WebSocket) -> None:
    """Flux requires `model` in the query, and a native client puts nothing there but its key."""
    await serve_socket(service, protocol if _has_options(socket) else WhisperLive, socket)


async def _serve_by_first_message(service: Service, protocol: type[Protocol], socket: WebSocket) -> None:
    """A Vosk client need not have a query. Its first message then tells it from a native client."""
    if _has_options(socket):
        await serve_socket(service, protocol, socket)
        return
    transport = _PeekingTransport(socket)
    with suppress(ClientLeftError):
        try:
            with service.pending_connection():
                first = await transport.peek()
        except BusyError as error:
            await transport.close(Close.TRY_LATER, str(error))
            return
        # A telephone system may connect long before it has audio, whereas a native client sends its handshake at once.
        spoken = WhisperLive if first and _is_handshake(first) else protocol
        await Connection(service, transport, spoken, key=socket.scope["api_key"]).run()


SHARED_ENDPOINTS = {Flux: _serve_by_query, Vosk: _serve_by_first_message}


def _is_handshake(message: str | bytes) -> bool:
    try:
        fields = json.loads(message)
    except (ValueError, RecursionError):
        return False
    return isinstance(fields, dict) and fields.keys().isdisjoint({"config", "eof", "reset"})


def _has_options(socket: WebSocket) -> bool:
    return any(name != "token" for name in socket.query_params)


class _PeekingTransport(SocketTransport):
    """A socket that is accepted, and whose first message is read, before its protocol is known."""

    _first: str | bytes | None = None

    async def peek(self) -> str | bytes | None:
        """Accept the socket and return its first message, or None if none comes in time. `receive` repeats it."""
        await super().accept({})
        with suppress(TimeoutError):
            self._first = await asyncio.wait_for(super().receive(), HANDSHAKE_WAIT_S)
        return self._first

    async def accept(self, headers: dict[str, str]) -> None:
        """`peek` has accepted the socket already."""

    async def receive(self) -> str | bytes:
        first, self._first = self._first, None
        return await super().receive() if first is None else first
