"""What the WebSocket routes have in common."""

import asyncio
import json
from collections.abc import Coroutine
from contextlib import suppress
from enum import IntEnum
from typing import Any

from fastapi import WebSocket, WebSocketDisconnect

_MAX_REASON_BYTES = 123


class Close(IntEnum):
    DONE = 1000
    CLIENT_FAULT = 1008
    SERVER_FAULT = 1011
    RESTART = 1012
    TRY_LATER = 1013


async def receive(socket: WebSocket) -> str | bytes:
    """The next message, of either kind. Raises WebSocketDisconnect."""
    message = await socket.receive()
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect(message.get("code", 1006))
    content: str | bytes = message["text"] if message.get("bytes") is None else message["bytes"]
    return content


async def send_json(socket: WebSocket, message: dict[str, Any]) -> None:
    """Raises WebSocketDisconnect."""
    text = json.dumps(message)  # In ASCII, since half a surrogate pair that a client sent has no UTF-8.
    try:
        await socket.send_text(text)
    except RuntimeError as error:  # The connection was closed for a missed ping or a frame too large.
        raise WebSocketDisconnect(1006) from error


async def close(socket: WebSocket, code: Close, reason: str) -> None:
    with suppress(WebSocketDisconnect, RuntimeError):  # The client closed first.
        await socket.close(code, reason.encode(errors="replace")[:_MAX_REASON_BYTES].decode(errors="ignore"))


async def converse(reading: Coroutine[Any, Any, None], writing: Coroutine[Any, Any, None]) -> None:
    """Run both until `writing` ends or either raises, and raise that error as it is."""
    reader, writer = asyncio.create_task(reading), asyncio.create_task(writing)
    try:
        done, _ = await asyncio.wait([reader, writer], return_when=asyncio.FIRST_COMPLETED)
        if reader in done:
            reader.result()
        await writer
    finally:
        reader.cancel()
        writer.cancel()
        await asyncio.gather(reader, writer, return_exceptions=True)
