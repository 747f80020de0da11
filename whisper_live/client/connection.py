"""Opens a WebSocket to the server, and sorts failures into those that are worth a retry and those that are not."""

import asyncio
import os
import random
import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from http import HTTPStatus
from ssl import SSLCertVerificationError, SSLContext
from typing import Any
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, InvalidURI, WebSocketException
from websockets.uri import parse_uri

from whisper_live.audio.files import without_secrets
from whisper_live.client.events import ServerError
from whisper_live.errors import OptionError

LOOPBACK_HOSTS = "localhost", "127.0.0.1", "::1"
_RETRYABLE_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
_PING_SECONDS = 5.0
_FIRST_DELAY_SECONDS = 0.1
_LONGEST_DELAY_SECONDS = 4.0


class InterruptionError(ServerError):
    """A failure that a later connection may not have, such as a full server or a lost connection."""


class UnreachableError(InterruptionError):
    """No server answered."""


def retry_delays(retry_seconds: float) -> Iterator[float]:
    """Yield growing delays for `retry_seconds`. They have jitter, so that clients do not all reconnect at once."""
    deadline, delay = time.monotonic() + retry_seconds, _FIRST_DELAY_SECONDS
    while (left := deadline - time.monotonic()) > 0:
        yield min(delay * random.uniform(0.5, 1), left)
        delay = min(delay * 2, _LONGEST_DELAY_SECONDS)


class Connection(ClientConnection):
    """Counts any received byte as a sign of life. Pongs alone would not do: pings queue behind a fast upload."""

    _received_at = 0.0

    def data_received(self, data: bytes) -> None:
        self._received_at = time.monotonic()
        super().data_received(data)

    async def drop_when_silent(self, seconds: float) -> None:
        """Abort after `seconds` without data. They are counted in steps, so that our own suspension counts as one."""
        silent_steps = 0
        while silent_steps < 4:
            received_at = self._received_at
            await asyncio.sleep(seconds / 4)
            silent_steps = silent_steps + 1 if received_at == self._received_at else 0
        self.transport.abort()

    async def close_soon(self) -> None:
        """Close cleanly if that takes under a second. A close frame queues behind any unread audio."""
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.close(), 1)
        finally:
            self.transport.abort()


class Endpoint:
    """A server's address and credentials. `host:port` and http(s) URLs stand for their WebSocket forms."""

    def __init__(
        self,
        url: str,
        api_key: str | None = None,
        ssl: SSLContext | None = None,
        open_socket: Callable[[], socket.socket] | None = None,
    ) -> None:
        """`open_socket` supplies the connections to a server in this process."""
        self._open_socket = open_socket
        self._url = re.sub("^http", "ws", url) if "://" in url else f"ws://{url}"
        self.name = without_secrets(self._url)
        try:
            address = parse_uri(self._url)
        except (InvalidURI, ValueError) as error:
            raise OptionError(f"{self.name} is not a server's URL, such as ws://localhost:9090") from error
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise OptionError("the API key has a character that cannot go in an HTTP header")
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._settings: dict[str, Any] = {"ssl": ssl} if ssl and address.secure else {}
        if address.host in LOOPBACK_HOSTS:
            self._settings["proxy"] = None

    def page_url(self, path: str) -> str:
        """Return the address of one of the server's web pages, under the path prefix that a proxy may have."""
        url = urlsplit(self._url)
        prefix = url.path.removesuffix("/").removesuffix("/ws")
        return f"{url.scheme.replace('ws', 'http')}://{url.netloc.rpartition('@')[2]}{prefix}/{path}"

    async def open(self) -> Connection:
        try:
            connection = await connect(
                self._url,
                additional_headers=self._headers,
                compression=None,
                ping_interval=_PING_SECONDS,
                ping_timeout=None,
                close_timeout=1,
                create_connection=Connection,
                sock=self._open_socket and self._open_socket(),
                **self._settings,
            )
        except InvalidStatus as error:
            status = error.response.status_code
            if status == HTTPStatus.UNAUTHORIZED:
                fault = "refused the API key" if self._headers else "needs an API key"
                raise ServerError(f"the server at {self.name} {fault}") from error
            kind = InterruptionError if status in _RETRYABLE_STATUSES else ServerError
            raise kind(f"{self.name} answered HTTP {status}, not with a WebSocket") from error
        except SSLCertVerificationError as error:
            raise ServerError(f"the certificate of {self.name} is not trusted: {error.verify_message}") from error
        except (OSError, WebSocketException) as error:
            raise UnreachableError(f"cannot reach a server at {self.name}: {_cause(error)}") from error
        assert isinstance(connection, Connection)
        return connection


def _cause(error: Exception) -> str:
    """Describe a failure to connect in a few words. asyncio's own message lists every address that it tried."""
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    found = re.search(r"\[Errno (\d+)\] Connect call failed", str(error))
    return os.strerror(int(found[1])) if found else str(error) or type(error).__name__
