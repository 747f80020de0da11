"""Wyoming, on a TCP port of its own."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from wyoming.asr import Transcript
from wyoming.error import Error
from wyoming.event import Event, Eventable, async_read_event, async_write_event
from wyoming.ping import Pong

from whisper_live.errors import OptionError
from whisper_live.protocols import wyoming
from whisper_live.protocols.fields import checked
from whisper_live.server.audio_input import AudioInput
from whisper_live.server.driver import OnShutdown, Stream
from whisper_live.server.routes.adapters import explain, log_notices, our_model
from whisper_live.server.routes.sockets import converse
from whisper_live.server.service import Service
from whisper_live.session.events import Final, Segment
from whisper_live.whisper.languages import LANGUAGE_NAMES

logger = logging.getLogger(__name__)

MAX_EVENT_BYTES = 16 * 2**20
IDLE_LIMIT_S = 300.0
"""The protocol has no ping that a client must answer, so only this frees the place of a dead one."""


@asynccontextmanager
async def wyoming_server(service: Service, host: str, port: int) -> AsyncIterator[None]:
    connections: set[asyncio.Task[None]] = set()

    def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.add(task := asyncio.create_task(_Connection(reader, writer, service).run()))
        task.add_done_callback(connections.remove)

    try:
        server = await asyncio.get_running_loop().create_server(
            lambda: asyncio.StreamReaderProtocol(_BoundedReader(), connected), None if host == "::" else host, port
        )
    except OSError as error:
        raise OptionError(f"Cannot listen on {host} port {port}: {error}. Choose another --wyoming_port") from error
    if service.settings.api_key:
        logger.warning("Wyoming has no authentication: whoever can reach port %d needs no API key there", port)
    logger.info("Wyoming on %s port %d", host, port)
    try:
        yield
    finally:
        server.close()
        for task in connections:
            task.cancel()
        await asyncio.gather(*connections, return_exceptions=True)


class _BoundedReader(asyncio.StreamReader):
    """The library reads as many bytes as an event's header announces."""

    async def readexactly(self, n: int) -> bytes:
        if n > MAX_EVENT_BYTES:
            raise OverflowError
        return await super().readexactly(n)


class _Connection:
    """Any number of requests, one after the other."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, service: Service) -> None:
        self._reader = reader
        self._writer = writer
        self._service = service

    async def run(self) -> None:
        with closing(self._writer), suppress(OSError, EOFError):
            try:
                while True:
                    await self._serve_request()
            except (OSError, EOFError):
                raise
            except Exception as error:
                failure = explain(self._service, error)
                await self._send(Error(failure.message, failure.status.name.lower()))
                # Clients read only after their audio. A close before then would reset the connection, and lose this.
                self._writer.write_eof()
                async with asyncio.timeout(IDLE_LIMIT_S):
                    while await self._reader.read(2**16):
                        pass

    async def _serve_request(self) -> None:
        wish = wyoming.Transcribe()
        with self._service.pending_connection():
            while (event := await self._receive()).type not in ("audio-start", "audio-chunk", "audio-stop"):
                if event.type == "transcribe":
                    wish = checked(wyoming.Transcribe, event.data, "transcribe ")
        finals: list[Segment] = []
        if event.type != "audio-stop":
            audio = checked(wyoming.Format, event.data, f"{event.type} ").audio
            model = our_model(self._service, wish.name)
            # Half of a command must not be obeyed, so a shutdown waits for all of it.
            async with self._service.open_stream(wish.options(), model, OnShutdown.FINISH) as stream:
                with closing(AudioInput(stream, audio)) as feeder:
                    await converse(self._read(event, feeder), _collect(stream, finals))
        text = "".join(final.text for final in finals).strip()
        await self._send(Transcript(text, language=finals[-1].language if finals else wish.language))

    async def _read(self, first: Event, audio: AudioInput) -> None:
        event, limit_s = first, self._service.settings.max_connection_time
        try:
            async with asyncio.timeout(limit_s):
                while event.type != "audio-stop":
                    if event.type == "audio-chunk":
                        if any(event.data.get(key) != first.data[key] for key in wyoming.Format.model_fields):
                            raise OptionError("audio-chunk: its rate, width and channels must be those of the first")
                        await audio.push(event.payload or b"")
                    event = await self._receive()
        except TimeoutError:
            raise OptionError(
                f"The request is longer than the limit of {limit_s:g} s (--max_connection_time)"
            ) from None
        await audio.end()

    async def _receive(self) -> Event:
        """The next event that is no question about the server. Raises EOFError if the client has left."""
        while True:
            try:
                async with asyncio.timeout(IDLE_LIMIT_S):
                    event = await async_read_event(self._reader)
            except TimeoutError:
                raise EOFError from None
            except OverflowError:
                raise OptionError(f"An event is larger than the limit of {MAX_EVENT_BYTES // 2**20} MiB") from None
            except (AttributeError, KeyError, TypeError, RecursionError):  # The library takes the JSON on trust.
                event = None
            if event is None and self._reader.at_eof():
                raise EOFError
            if event is None or not isinstance(event.type, str) or not isinstance(event.data, dict):
                raise OptionError("This port speaks Wyoming, whose events begin with a line of JSON that has a 'type'")
            if event.type == "describe":
                models = self._service.models
                languages = models.capabilities.languages if models.capabilities else LANGUAGE_NAMES
                await self._send(wyoming.info(models.default or "default", languages))
            elif event.type == "ping":
                await self._send(Pong(event.data.get("text")))
            else:
                return event

    async def _send(self, message: Eventable) -> None:
        if self._writer.is_closing():
            raise EOFError
        await async_write_event(message.event(), self._writer)


async def _collect(stream: Stream, finals: list[Segment]) -> None:
    async for events in stream:
        log_notices(events)
        finals += [event.segment for event in events if isinstance(event, Final) and event.segment.text]
