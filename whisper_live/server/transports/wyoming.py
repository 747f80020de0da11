"""Wyoming's transport, on a TCP port of its own."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from wyoming.event import Event, async_read_event, async_write_event

from whisper_live.errors import OptionError
from whisper_live.protocols.base import Close, Reply
from whisper_live.protocols.fields import Message
from whisper_live.protocols.wyoming import Wyoming
from whisper_live.server.access.origins import is_loopback
from whisper_live.server.connection.lifecycle import Connection
from whisper_live.server.connection.transport import ClientLeftError, Transport
from whisper_live.server.service.service import Service

logger = logging.getLogger(__name__)

MAX_EVENT_BYTES = 16 * 2**20
IDLE_LIMIT_S = 300.0
"""Wyoming has no ping that a client must answer, so only this limit removes a dead client."""


@asynccontextmanager
async def wyoming_server(service: Service, host: str, port: int) -> AsyncIterator[None]:
    connections: set[asyncio.Task[None]] = set()

    def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.add(task := asyncio.create_task(_Socket(reader, writer).serve(service)))
        task.add_done_callback(connections.remove)

    try:
        server = await asyncio.get_running_loop().create_server(
            lambda: asyncio.StreamReaderProtocol(_BoundedReader(), connected), None if host == "::" else host, port
        )
    except OSError as error:
        raise OptionError(f"Cannot listen on {host} port {port}: {error}. Choose another --wyoming_port") from error
    if not is_loopback(host):
        logger.warning("Wyoming has no authentication: whoever can reach port %d can use it", port)
    logger.info("Wyoming on %s port %d; --wyoming_host sets its address", host, port)
    try:
        yield
    finally:
        server.close()
        for task in connections:
            task.cancel()
        await asyncio.gather(*connections, return_exceptions=True)


class _BoundedReader(asyncio.StreamReader):
    """Limits an event's size. The library would read as many bytes as the event's header announces."""

    async def readexactly(self, n: int) -> bytes:
        if n > MAX_EVENT_BYTES:
            raise OverflowError
        return await super().readexactly(n)


class _Socket(Transport):
    one_request = True

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def serve(self, service: Service) -> None:
        """Serve requests in turn, each as a connection of its own, until one fails or the client leaves."""
        with closing(self._writer):
            while not self._writer.is_closing():
                await Connection(service, self, Wyoming).run()

    async def receive(self) -> Event:
        try:
            async with asyncio.timeout(IDLE_LIMIT_S):
                event = await async_read_event(self._reader)
        except (OSError, EOFError):  # TimeoutError is an OSError.
            raise self._left() from None
        except OverflowError:
            raise OptionError(f"An event is larger than the limit of {MAX_EVENT_BYTES // 2**20} MiB") from None
        except (AttributeError, KeyError, TypeError, RecursionError):  # The library does not validate the JSON.
            event = None
        if event is None and self._reader.at_eof():
            raise self._left()
        if event is None or not isinstance(event.type, str) or not isinstance(event.data, dict):
            raise OptionError("This port speaks Wyoming, whose events begin with a line of JSON that has a 'type'")
        return event

    async def send(self, message: Message | Reply) -> None:
        assert isinstance(message, dict)
        if self._writer.is_closing():
            raise ClientLeftError
        try:
            await async_write_event(Event.from_dict(message), self._writer)
        except OSError:
            raise self._left() from None

    async def wait_closed(self) -> None:
        """Read nothing, because further input belongs to the next request."""

    async def close(self, code: Close, reason: str) -> None:
        if code is Close.DONE:
            return
        # Clients read only after sending all their audio. An earlier close would reset the socket and lose the error.
        with closing(self._writer), suppress(OSError, RuntimeError):
            self._writer.write_eof()
            async with asyncio.timeout(IDLE_LIMIT_S):
                while await self._reader.read(2**16):
                    pass

    def _left(self) -> ClientLeftError:
        self._writer.close()
        return ClientLeftError()
