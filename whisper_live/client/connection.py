"""Opening a WebSocket to the server, and telling a failure that may pass from one that will not."""

import asyncio
import os
import random
import re
import time
from collections.abc import Iterator
from http import HTTPStatus
from ssl import SSLCertVerificationError, SSLContext
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, InvalidURI, WebSocketException
from websockets.uri import parse_uri

from whisper_live.audio.files import without_secrets
from whisper_live.client.events import ServerError
from whisper_live.errors import OptionError

_PASSING_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
_PING_SECONDS = 5.0
_FIRST_DELAY_SECONDS = 0.1
_LONGEST_DELAY_SECONDS = 4.0


class InterruptionError(ServerError):
    """A later connection may do better."""


class UnreachableError(InterruptionError):
    """No server answered."""


def delays(retry_seconds: float) -> Iterator[float]:
    """Growing waits, until `retry_seconds` after the first. Chance spreads out the clients that one crash cut off."""
    deadline, delay = time.monotonic() + retry_seconds, _FIRST_DELAY_SECONDS
    while (left := deadline - time.monotonic()) > 0:
        yield min(delay * random.uniform(0.5, 1), left)
        delay = min(delay * 2, _LONGEST_DELAY_SECONDS)


class Connection(ClientConnection):
    """Any byte is a sign of life. A pong is no measure, since our pings queue behind the audio of a fast upload."""

    _heard_at = 0.0

    def data_received(self, data: bytes) -> None:
        self._heard_at = time.monotonic()
        super().data_received(data)

    async def drop_when_silent(self, seconds: float) -> None:
        # Counted in steps, so that a client that was itself suspended reads its socket before it judges.
        silent_steps = 0
        while silent_steps < 4:
            heard_at = self._heard_at
            await asyncio.sleep(seconds / 4)
            silent_steps = silent_steps + 1 if heard_at == self._heard_at else 0
        self.transport.abort()


class Endpoint:
    """Where a server is, and how to get in. `host:port` and http(s) URLs are taken for their WebSocket forms."""

    def __init__(self, url: str, api_key: str | None = None, ssl: SSLContext | None = None) -> None:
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
        if address.host in ("localhost", "127.0.0.1", "::1"):
            self._settings["proxy"] = None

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
                **self._settings,
            )
        except InvalidStatus as error:
            status = error.response.status_code
            if status == HTTPStatus.UNAUTHORIZED:
                fault = "refused the API key" if self._headers else "needs an API key"
                raise ServerError(f"the server at {self.name} {fault}") from error
            kind = InterruptionError if status in _PASSING_STATUSES else ServerError
            raise kind(f"{self.name} answered HTTP {status}, not with a WebSocket") from error
        except SSLCertVerificationError as error:
            raise ServerError(f"the certificate of {self.name} is not trusted: {error.verify_message}") from error
        except (OSError, WebSocketException) as error:
            raise UnreachableError(f"cannot reach a server at {self.name}: {_cause(error)}") from error
        assert isinstance(connection, Connection)
        return connection


def _cause(error: Exception) -> str:
    """In place of asyncio's list of every address that it tried."""
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    found = re.search(r"\[Errno (\d+)\] Connect call failed", str(error))
    return os.strerror(int(found[1])) if found else str(error) or type(error).__name__
