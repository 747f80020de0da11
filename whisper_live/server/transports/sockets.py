"""The WebSocket transport."""

import asyncio
import json
from contextlib import suppress

from fastapi import Response, WebSocket, WebSocketDisconnect

from whisper_live.protocols.base import Close, Protocol, Reply
from whisper_live.protocols.fields import Message
from whisper_live.server.access.middleware import chosen_subprotocol
from whisper_live.server.connection.lifecycle import Connection
from whisper_live.server.connection.transport import ClientLeftError, Transport
from whisper_live.server.service.service import Service

_MAX_REASON_BYTES = 123
"""The most that a WebSocket's close frame can hold."""
_GONE = WebSocketDisconnect, OSError, RuntimeError
"""Starlette raises the last after uvicorn has closed the socket, for a missed ping or an oversized frame."""


async def serve_socket(service: Service, protocol: type[Protocol], socket: WebSocket) -> None:
    socket.state.pings = protocol.pings  # `hosting/keepalive.py` reads it.
    transport = SocketTransport(socket, protocol.idle_s)
    await Connection(service, transport, protocol, socket.query_params.multi_items(), socket.scope["api_key"]).run()


class SocketTransport(Transport):
    def __init__(self, socket: WebSocket, idle_s: float | None = None) -> None:
        self._socket = socket
        self._idle_s = idle_s
        self.base_url = str(socket.base_url).replace("ws", "http", 1)

    async def accept(self, headers: dict[str, str]) -> None:
        raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
        try:
            await self._socket.accept(chosen_subprotocol(self._socket.scope), raw_headers)
        except _GONE as error:
            raise ClientLeftError from error

    async def receive(self) -> str | bytes | None:
        """Return the next message, or None if none comes within `idle_s`."""
        try:
            async with asyncio.timeout(self._idle_s):
                message = await self._socket.receive()
        except TimeoutError:
            return None
        if message["type"] == "websocket.disconnect":
            raise ClientLeftError
        content: str | bytes = message["text"] if message.get("bytes") is None else message["bytes"]
        return content

    async def send(self, message: Message | Reply) -> None:
        try:
            if isinstance(message, Reply):
                response = Response(message.body, message.status, message.headers, message.media_type)
                await self._socket.send_denial_response(response)
            else:
                # Escaped to ASCII, because a lone surrogate that a client sent cannot be encoded as UTF-8.
                await self._socket.send_text(json.dumps(message))
        except _GONE as error:
            raise ClientLeftError from error

    async def close(self, code: Close, reason: str) -> None:
        with suppress(*_GONE):
            await self._socket.close(code, reason.encode(errors="replace")[:_MAX_REASON_BYTES].decode(errors="ignore"))
