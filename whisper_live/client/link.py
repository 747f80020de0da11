"""One stream carried over as many connections as it takes."""

import asyncio
import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from whisper_live.client.connection import Connection, Endpoint, InterruptionError, UnreachableError, delays
from whisper_live.client.events import Event, Language, Notice, Ready, Reconnecting, ServerError
from whisper_live.client.ledger import ReplayBuffer
from whisper_live.client.options import Options
from whisper_live.protocols.transcripts import printable

_END_MARKER = b"END_OF_AUDIO"
_SILENT_LIVE_SECONDS = 20.0
_SILENT_FILE_SECONDS = 120.0
"""A file waits behind live streams, and the server reads no ping meanwhile."""
_STEADY_SECONDS = 10.0
_OUR_FAULTS = frozenset({CloseCode.POLICY_VIOLATION, CloseCode.UNSUPPORTED_DATA, CloseCode.MESSAGE_TOO_BIG})


class Link:
    """Sends the ledger's audio, and gives `report` the events. Call `wake` when the ledger has more, or has ended."""

    def __init__(
        self, endpoint: Endpoint, options: Options, retry_seconds: float, report: Callable[[Event], None]
    ) -> None:
        self.ledger = ReplayBuffer(options)
        self._endpoint = endpoint
        self._retry_seconds = retry_seconds
        self._report = report
        self._silent_seconds = _SILENT_LIVE_SECONDS if options.live else _SILENT_FILE_SECONDS
        self._more = asyncio.Event()
        self._reached = False
        self._ready_at: float | None = None
        self._end_sent = False
        self._complaint: str | None = None

    def wake(self) -> None:
        self._more.set()

    async def run(self) -> None:
        """Return once all the audio is final, or raise ServerError."""
        waits, reported = delays(self._retry_seconds), None
        while True:
            final_sample = self.ledger.final_sample
            try:
                return await self._connect_once()
            except InterruptionError as interruption:
                if isinstance(interruption, UnreachableError) and not self._reached:
                    raise  # more likely a wrong address than an outage
                self._reached, reason = True, str(interruption)
            if self.ledger.ended and self.ledger.backlog_seconds < 0.001:
                return None
            # Ready alone is no recovery: audio that fails every server would be sent for ever.
            steady = self._ready_at is not None and time.monotonic() - self._ready_at > _STEADY_SECONDS
            if self.ledger.final_sample > final_sample or (steady and self._complaint is None):
                waits = delays(self._retry_seconds)
            if (wait := next(waits, None)) is None:
                tried = f" (gave up after {self._retry_seconds:g} s)" if self._retry_seconds else ""
                raise ServerError(reason + tried)
            if reported is None or self._ready_at is not None:
                self._report(reported := Reconnecting(reason))
            await asyncio.sleep(wait)

    async def _connect_once(self) -> None:
        self._ready_at, self._end_sent, self._complaint = None, False, None
        connection = await self._endpoint.open()
        self._reached = True
        tasks = [asyncio.create_task(connection.drop_when_silent(self._silent_seconds))]
        try:
            with suppress(ConnectionClosed):
                await connection.send(json.dumps(self.ledger.rewind()))
            with suppress(ConnectionClosed):
                async for data in connection:
                    was_ready = self._ready_at is not None
                    try:
                        self._read(json.loads(data))
                    except (ValueError, TypeError, KeyError, AttributeError) as error:
                        raise ServerError(f"{self._endpoint.name} does not speak WhisperLive's protocol") from error
                    if self._ready_at is not None and not was_ready:
                        tasks.append(asyncio.create_task(self._send(connection)))
        finally:
            for task in tasks:
                task.cancel()
            await _close(connection)
        self._judge(connection.close_code, connection.close_reason)

    async def _send(self, connection: Connection) -> None:
        with suppress(ConnectionClosed):  # what has arrived is still to be read
            while True:
                if frame := self.ledger.next_frame():
                    await connection.send(frame)
                elif self.ledger.ended:
                    self._end_sent = True
                    return await connection.send(_END_MARKER)
                else:
                    self._more.clear()
                    await self._more.wait()

    def _read(self, message: Mapping[str, Any]) -> None:
        match message.get("status"), message.get("message"):
            case "WAIT", _:
                raise InterruptionError("the server is full")
            case "ERROR", text:
                self._complaint = printable(str(text))
            case "WARNING", text:
                self._report(Notice(str(text)))
            case _, "SERVER_READY" if "runtime" not in message:
                raise ServerError(f"{self._endpoint.name} is a WhisperLive server, which needs WhisperLive's client")
            case _, "SERVER_READY":
                self._ready_at = time.monotonic()
                self._report(Ready(message.get("model"), message["runtime"]))
            case _, "DISCONNECT":
                self._complaint = "the stream has reached the server's time limit"
            case _ if "language" in message:
                self._report(Language(str(message["language"]), float(message.get("language_prob") or 0)))
            case _:
                for event in self.ledger.read(message):
                    self._report(event)

    def _judge(self, code: int | None, reason: str | None) -> None:
        """Return if the close means that all is done."""
        if code in _OUR_FAULTS or (code == CloseCode.NORMAL_CLOSURE and self._complaint):
            raise ServerError(
                self._complaint or printable(reason or "") or f"the server refused the stream (close code {code})"
            )
        if code == CloseCode.NORMAL_CLOSURE and self._end_sent:
            return
        if self._complaint:
            raise InterruptionError(self._complaint)
        going_away = code in (CloseCode.SERVICE_RESTART, CloseCode.GOING_AWAY)
        raise InterruptionError("the server is shutting down" if going_away else "the connection was lost")


async def _close(connection: Connection) -> None:
    """Politely if that is quick: a close frame, too, queues behind audio that the server has not read."""
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(connection.close(), 1)
    finally:
        connection.transport.abort()
