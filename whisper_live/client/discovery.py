"""Finds a server at the default address. Other programs use that port too, and must get neither audio nor a key."""

import asyncio
import json
import socket
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException

from websockets.uri import parse_uri

from whisper_live.client.connection import Connection, Endpoint, UnreachableError

_PRODUCT = "whisper-live-server"
"""The name that our server gives in /health."""
_ANSWER_SECONDS = 5.0
"""How long a program on the port may take to answer."""
_MAX_ANSWER_BYTES = 4096
"""No more of an answer is read. Our own is far shorter."""


class FoundServer(Endpoint):
    """A server that is asked for its name before each connection, since another program may take over its port."""

    def __init__(self, host: str, port: int, version: str, api_key: str | None) -> None:
        super().__init__(f"ws://[{host}]:{port}" if ":" in host else f"ws://{host}:{port}", api_key)
        self.version = version
        self.address = host, port

    async def open(self) -> Connection:
        if await asyncio.to_thread(_version_at, *self.address) is None:
            raise UnreachableError(f"the server at {self.name} is gone")
        return await super().open()


def find_server(url: str, api_key: str | None) -> FoundServer | None:
    """Return the server at a ws:// URL, or None if nothing there answers as this product."""
    address = parse_uri(url)
    with suppress(OSError):
        # Two programs may hold the port on 127.0.0.1 and on ::1, so the very address that answered is kept.
        for *_, (host, *_) in socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM):
            if version := _version_at(str(host), address.port):
                return FoundServer(str(host), address.port, version, api_key)
    return None


def _version_at(host: str, port: int) -> str | None:
    """Ask /health, with no key and through no proxy. Return the version if the answer is this product's."""
    with (
        suppress(OSError, HTTPException, ValueError, RecursionError),
        closing(HTTPConnection(host, port, timeout=_ANSWER_SECONDS)) as connection,
    ):
        connection.request("GET", "/health")
        match json.loads(connection.getresponse().read(_MAX_ANSWER_BYTES)):
            case {"product": product, "version": str(version)} if product == _PRODUCT:
                return version
    return None
