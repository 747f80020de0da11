"""The HTTP transport for uploads. A file is stored on disk, so memory does not grow with its size."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from http import HTTPStatus
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, cast

from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from whisper_live.enrich.speakers.options import MAX_SPEAKERS
from whisper_live.errors import OptionError, WhisperLiveError
from whisper_live.protocols.base import Close, Failure, Protocol, Reply
from whisper_live.protocols.fields import MAX_TERMS, LimitError, Message
from whisper_live.protocols.handshake import MAX_HANDSHAKE_BYTES
from whisper_live.protocols.openai import MAX_REFERENCE_BYTES, Form
from whisper_live.server.connection.lifecycle import Connection
from whisper_live.server.connection.transport import ClientLeftError, Transport
from whisper_live.server.service.service import Service

MAX_UPLOAD_BYTES = 4 * 2**30
BODY_WAIT_S = 60.0
"""The longest wait for the next piece of the body."""
MAX_TEXT_BYTES = MAX_HANDSHAKE_BYTES
"""For all of a form's fields other than files. Known speakers' recordings may be among them, as data URLs."""
_FORM_LIMITS = {"max_files": 1 + MAX_SPEAKERS, "max_fields": MAX_TERMS + 512, "max_part_size": MAX_REFERENCE_BYTES}
_WRITE_BYTES = 2**21
"""The body is stored in pieces of this size. Handing each of the socket's to a thread costs more than writing it."""
_CLIENT_LEFT = 499
"""nginx's status for a client that left before the answer. Only the metrics see it."""


@dataclass
class UploadRoute:
    """An ASGI application that serves each request as one connection."""

    service: Service
    protocol: type[Protocol]
    endpoint: str
    """The label of the requests in the metrics."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        async with AsyncExitStack() as files:
            upload = _Upload(request, send, files, self.protocol.takes_form)
            query = request.query_params.multi_items()
            connection = Connection(self.service, upload, self.protocol, query, scope["api_key"])
            try:
                await connection.run()
            except asyncio.CancelledError:  # The server has stopped waiting at shutdown, and uvicorn would answer 500.
                await connection.fail(Failure("The server is shutting down", HTTPStatus.SERVICE_UNAVAILABLE))
            self.service.metrics.rest_requests.labels(self.endpoint, int(upload.status)).inc()


class _Upload(Transport):
    one_request = True
    live = False

    def __init__(self, request: Request, send: Send, files: AsyncExitStack, is_form: bool) -> None:
        self.status = _CLIENT_LEFT
        self._request = request
        self._send = send
        self._files = files
        self._is_form = is_form
        self._started = False

    async def receive(self) -> Form | BinaryIO:
        try:
            async with aclosing(self._body()) as pieces, aclosing(_gathered(pieces)) as body:
                return await (self._read_form(body) if self._is_form else self._read_file(body))
        except MultiPartException as error:
            raise OptionError(f"The form cannot be read: {error.message}") from None
        except ClientDisconnect:
            raise ClientLeftError from None
        except OSError as error:
            raise WhisperLiveError(f"The server cannot store the upload: {error.strerror}") from error

    async def send(self, message: Message | Reply) -> None:
        assert isinstance(message, Reply)
        body = (message.body if isinstance(message.body, str) else await asyncio.to_thread(message.body)).encode()
        if not self._started:
            self._started = True
            headers = Response(body, headers=message.headers, media_type=message.media_type).headers
            if not message.last:
                del headers["content-length"]
            await self._send({"type": "http.response.start", "status": message.status, "headers": headers.raw})
        await self._send({"type": "http.response.body", "body": body, "more_body": not message.last})
        self.status = message.status if message.last else _CLIENT_LEFT

    async def wait_closed(self) -> None:
        while (await self._request.receive())["type"] != "http.disconnect":
            pass
        raise ClientLeftError

    async def close(self, code: Close, reason: str) -> None:
        """The last Reply has ended the response."""

    async def _read_form(self, body: AsyncGenerator[bytes, None]) -> Form:
        async def with_limited_text() -> AsyncGenerator[bytes, None]:
            counted = text_bytes = 0
            async for piece in body:
                text_bytes += sum(len(value) for _, value in parser.items[counted:] if isinstance(value, str))
                counted = len(parser.items)
                if text_bytes > MAX_TEXT_BYTES:
                    raise LimitError(f"The form's text is larger than the limit of {MAX_TEXT_BYTES // 2**20} MiB")
                yield piece

        if not self._request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise OptionError("The body must be multipart/form-data, with the audio in the field 'file'")
        parser = MultiPartParser(self._request.headers, with_limited_text(), **_FORM_LIMITS)
        form = await parser.parse()
        self._files.push_async_callback(form.close)
        items = [(name, value if isinstance(value, str) else value.file) for name, value in form.multi_items()]
        return Form(items, getattr(form.get("file"), "filename", None) or "")

    async def _read_file(self, body: AsyncGenerator[bytes, None]) -> BinaryIO:
        stored = UploadFile(cast(BinaryIO, SpooledTemporaryFile(MultiPartParser.spool_max_size)))  # noqa: SIM115
        self._files.push_async_callback(stored.close)
        async for piece in body:
            await stored.write(piece)
        await stored.seek(0)
        return stored.file

    async def _body(self) -> AsyncGenerator[bytes, None]:
        stated_bytes, size_bytes = int(self._request.headers.get("content-length", 0)), 0
        async with aclosing(self._request.stream()) as pieces:
            while max(stated_bytes, size_bytes) <= MAX_UPLOAD_BYTES:
                try:
                    async with asyncio.timeout(BODY_WAIT_S):
                        piece = await anext(pieces, None)
                except TimeoutError:
                    message = f"The upload stalled for longer than the limit of {BODY_WAIT_S:g} s"
                    raise LimitError(message, HTTPStatus.REQUEST_TIMEOUT) from None
                if piece is None:
                    return
                size_bytes += len(piece)
                yield piece
        raise LimitError(f"The upload is larger than the limit of {MAX_UPLOAD_BYTES / 2**30:g} GiB")


async def _gathered(pieces: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    """The same bytes in pieces of about _WRITE_BYTES, and then an empty one, as Starlette ends a body."""
    held = bytearray()
    async for piece in pieces:
        held += piece
        if len(held) >= _WRITE_BYTES:
            yield bytes(held)
            held.clear()
    yield bytes(held)
    yield b""
