"""A two-way channel for messages between two parts of the server, within one process or over a local socket."""

import asyncio
import itertools
import logging
import socket
import struct
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar, cast

import msgspec
import numpy as np

from whisper_live import errors
from whisper_live.runtime.shared_memory import SharedAudio

logger = logging.getLogger(__name__)

_FRAME_LENGTH = struct.Struct("<I")
_CONGESTED_BYTES = 2**22
"""With more than this waiting to be written, the other end has stopped reading."""
_HEARTBEAT_S = 0.25
"""How often each end of a socket sends an empty batch, to show that its event loop runs."""


Opaque: TypeAlias = msgspec.Raw
"""A field that takes any plain data. The receiver learns its type in another way, and calls `Link.unpack`."""


class Message(msgspec.Struct, tag=True, array_like=True):
    """Plain data. On a socket it is MessagePack, checked against these types when it is read."""


class Question(Message, kw_only=True):
    """A message that gets exactly one Answer with the same id."""

    id: int = 0


class Answer(Message):
    id: int


class Failed(Answer):
    """An error, as the answer to a question or a job."""

    kind: str
    message: str
    reason: str | None = None

    @classmethod
    def of(cls, id: int, error: Exception) -> "Failed":
        if isinstance(error, errors.BusyError):
            return cls(id, "BusyError", str(error), error.reason)
        kind = next((base.__name__ for base in type(error).__mro__ if base.__module__ == errors.__name__), None)
        return cls(id, kind or "ModelError", str(error) if kind else repr(error))

    def error(self) -> Exception:
        kind: type[Exception] = getattr(errors, self.kind)
        return kind(self.message, self.reason) if self.reason else kind(self.message)


A = TypeVar("A", bound=Answer)


class Link:
    """One end of a channel. Messages arrive in the order in which they were sent. Use it on one event loop only."""

    def __init__(self) -> None:
        self.on_message: Callable[[Any], None] = lambda message: None
        """Gets every message but the answers that `ask` is waiting for."""
        self.on_close: Callable[[], None] = lambda: None
        self.batch_interval_s = 0.0
        """The least time between two batches. A longer one wakes the other end less often."""
        self.closed = False
        self.silent_s = 0.0
        """How long the other process has sent nothing. Time in which this one did not run is not counted."""
        self.ids = itertools.count(1)
        self._loop = asyncio.get_running_loop()
        self._asked: dict[int, asyncio.Future[Answer]] = {}
        self._outbox: list[Message] = []
        self._flushed_s = 0.0

    @property
    def congested(self) -> bool:
        """Whether the other end is not reading, so that messages which may be dropped should be."""
        return False

    def send(self, message: Message) -> None:
        """Queue a message. All that is sent in one turn of the event loop travels together."""
        if not self._outbox:
            if (wait_s := self._flushed_s + self.batch_interval_s - time.monotonic()) > 0:
                self._loop.call_later(wait_s, self._flush)
            else:
                self._loop.call_soon(self._flush)
        self._outbox.append(message)

    def unpack(self, value: Opaque, kind: type) -> Any:
        """The object that was sent in an Opaque field."""
        return value

    async def ask(self, question: Question, kind: type[A]) -> A:
        """Send a question and return its answer. A Failed answer is raised, as is the closing of the link."""
        if self.closed:
            raise closed_error()
        question.id = question.id or next(self.ids)
        answer = self._asked[question.id] = self._loop.create_future()
        self.send(question)
        if isinstance(result := await answer, Failed):
            raise result.error()
        return cast(A, result)

    def close(self) -> None:
        if not self.closed:
            self._flush()
            self.closed = True
            for id in list(self._asked):
                self._receive([Failed.of(id, closed_error())])
            self.on_close()

    def _flush(self) -> None:
        messages, self._outbox, self._flushed_s = self._outbox, [], time.monotonic()
        if messages and not self.closed:
            self._transmit(messages)

    def _transmit(self, messages: list[Message]) -> None:
        raise NotImplementedError

    def _receive(self, messages: list[Message]) -> None:
        for message in messages:
            if isinstance(message, Answer) and (answer := self._asked.pop(message.id, None)):
                if not answer.cancelled():
                    answer.set_result(message)
            else:
                try:
                    self.on_message(message)
                except Exception:  # The other messages of the batch belong to other clients.
                    logger.exception("A %s message could not be handled", type(message).__name__)


def batch_interval_s(connections: int) -> float:
    """How long to let messages about so many connections gather. With a few, they are not delayed at all.

    Each wake of the engine's event loop takes the interpreter lock from the model's thread several times.
    """
    return 0.0 if connections < 20 else min(0.01, connections * 0.0002)


def closed_error() -> errors.DeviceLostError:
    return errors.DeviceLostError("a process of the server has ended")


class LocalLink(Link):
    """Hands the message objects themselves to the other end."""

    _peer: "LocalLink"

    @classmethod
    def to(cls, attach: Callable[[Link], object]) -> "LocalLink":
        """Make a channel, give one end to `attach`, and return the other."""
        near_end, far_end = cls(), cls()
        near_end._peer, far_end._peer = far_end, near_end
        attach(far_end)
        return near_end

    def close(self) -> None:
        super().close()
        if not self._peer.closed:
            self._peer.close()

    def _transmit(self, messages: list[Message]) -> None:
        self._peer._receive(messages)


class SocketLink(Link, asyncio.Protocol):
    """Sends each batch of messages as one frame. An array that lies in `audio` is sent as its position there."""

    def __init__(self, incoming: Any, audio: SharedAudio | None = None) -> None:
        """`incoming` is the union of the message types that this end accepts."""
        super().__init__()
        self._audio = audio
        self._encoder = msgspec.msgpack.Encoder(enc_hook=self._encode_array)
        self._decoder_of = cache(partial(msgspec.msgpack.Decoder, dec_hook=self._decode_array))
        self._decoder = self._decoder_of(list[incoming])
        self._unread = bytearray()
        self._transport: asyncio.Transport | None = None

    @property
    def congested(self) -> bool:
        return not self._transport or self._transport.get_write_buffer_size() > _CONGESTED_BYTES

    def unpack(self, value: Opaque, kind: type) -> Any:
        return self._decoder_of(kind).decode(value)

    async def connect(self, connection: socket.socket) -> None:
        await self._loop.create_unix_connection(lambda: self, sock=connection)

    def close(self) -> None:
        super().close()
        if self._transport:
            self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._loop.call_later(_HEARTBEAT_S, self._beat)

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def data_received(self, data: bytes) -> None:
        self.silent_s = 0.0
        self._unread += data
        while len(self._unread) >= _FRAME_LENGTH.size:
            end = _FRAME_LENGTH.size + _FRAME_LENGTH.unpack_from(self._unread)[0]
            if len(self._unread) < end:
                return
            frame = self._unread[_FRAME_LENGTH.size : end]
            del self._unread[:end]
            self._receive(self._decoder.decode(frame))

    def _transmit(self, messages: list[Message]) -> None:
        if self._transport and not self._transport.is_closing():
            frame = self._encoder.encode(messages)
            self._transport.write(_FRAME_LENGTH.pack(len(frame)) + frame)

    def _beat(self) -> None:
        if not self.closed:
            self.silent_s += _HEARTBEAT_S
            self._transmit([])
            self._loop.call_later(_HEARTBEAT_S, self._beat)

    def _encode_array(self, value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise NotImplementedError(f"{type(value)} is not plain data")
        if self._audio and (start := self._audio.position_of(value)) is not None:
            return start, len(value)
        return value.dtype.str, value.shape, value.tobytes()

    def _decode_array(self, kind: type, value: Any) -> object:
        if len(value) == 2 and self._audio:
            return self._audio.samples[value[0] : value[0] + value[1]]
        dtype, shape, data = value
        return np.frombuffer(bytearray(data), dtype).reshape(shape)
