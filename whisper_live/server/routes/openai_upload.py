"""An uploaded recording, from the request's body into a stream, in memory that does not grow with it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from http import HTTPStatus
from itertools import islice
from typing import BinaryIO, TypeVar

import numpy as np
from starlette.datastructures import FormData
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from whisper_live.audio import to_samples
from whisper_live.audio.files import AudioFile
from whisper_live.errors import OptionError, WhisperLiveError
from whisper_live.server.driver import Stream

MAX_UPLOAD_BYTES = 4 * 2**30
MAX_UPLOAD_S = 6 * 3600
BODY_WAIT_S = 60.0
"""For each next piece of the body."""
_MAX_FIELDS = 256
_MAX_FIELD_BYTES = 2**16
_CHUNKS_AT_ONCE = 40
_GUESSED_DURATIONS = "mp3", "aac"
"""These formats may state none. FFmpeg then guesses from the first frames' bit rate, and can be far out."""

_Result = TypeVar("_Result")


class LimitError(OptionError):
    def __init__(self, message: str, status: HTTPStatus = HTTPStatus.REQUEST_ENTITY_TOO_LARGE) -> None:
        super().__init__(message)
        self.status = status


async def read_form(request: Request) -> FormData:
    """The file goes to a temporary one, which closing the form deletes."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise OptionError("The body must be multipart/form-data, with the audio in the field 'file'")
    try:
        async with aclosing(_limited_body(request)) as body:
            limits = {"max_files": 1, "max_fields": _MAX_FIELDS, "max_part_size": _MAX_FIELD_BYTES}
            return await MultiPartParser(request.headers, body, **limits).parse()
    except MultiPartException as error:
        raise OptionError(f"The form cannot be read: {error.message}") from None
    except OSError as error:
        raise WhisperLiveError(f"The server cannot store the upload: {error.strerror}") from error


async def _limited_body(request: Request) -> AsyncGenerator[bytes, None]:
    stated_bytes, size_bytes = int(request.headers.get("content-length", 0)), 0
    async with aclosing(request.stream()) as pieces:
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


@asynccontextmanager
async def open_recording(file: BinaryIO) -> AsyncIterator[AudioFile]:
    """As a file object, so that nothing but its own bytes is read."""
    with await _in_thread(lambda: AudioFile(file, name="The upload")) as recording:
        if recording.format not in _GUESSED_DURATIONS:
            _check_duration(to_samples(recording.duration_seconds or 0))
        yield recording


async def feed_recording(recording: AudioFile, stream: Stream) -> None:
    chunks = iter(recording)
    while some := await _in_thread(lambda: list(islice(chunks, _CHUNKS_AT_ONCE))):
        await stream.feed(np.concatenate(some))
        _check_duration(stream.received_samples)
    stream.end()


def _check_duration(sample_count: int) -> None:
    if sample_count > to_samples(MAX_UPLOAD_S):
        raise LimitError(f"The upload is longer than the limit of {MAX_UPLOAD_S / 3600:g} hours")


async def _in_thread(read: Callable[[], _Result]) -> _Result:
    """If cancelled, this still waits for the thread: its file must not be closed under it."""
    reading = asyncio.get_running_loop().run_in_executor(None, read)
    try:
        return await asyncio.shield(reading)
    except asyncio.CancelledError:
        await asyncio.gather(reading, return_exceptions=True)
        raise
