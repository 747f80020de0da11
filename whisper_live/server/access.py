"""Who may use the server, and how often."""

import asyncio
import hmac
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from websockets.datastructures import Headers
from websockets.http11 import Request
from websockets.server import ServerProtocol

from whisper_live.server.service import Service

_KEY_SUBPROTOCOLS = "bearer", "token"
"""Browsers cannot set headers on a WebSocket, so they send the key as the subprotocol after one of these."""
_OPENAI_KEY_SUBPROTOCOL = "openai-insecure-api-key."


def chosen_subprotocol(scope: Scope) -> str | None:
    """What to accept a WebSocket with. A browser drops the connection unless one of its offers is named."""
    return next((offer for offer in scope.get("subprotocols", ()) if offer in (*_KEY_SUBPROTOCOLS, "realtime")), None)


class Access:
    """ASGI middleware for the API key, the operator's own check and the rate limit."""

    def __init__(self, app: ASGIApp, service: Service, is_public: Callable[[str], bool]) -> None:
        """`is_public` says which HTTP paths need no key."""
        self._app = app
        self._settings = service.settings
        self._rejected = service.metrics.rejected
        self._is_public = is_public
        self._requests: OrderedDict[str, deque[float]] = OrderedDict()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else await self._refusal(HTTPConnection(scope))
        await (refusal or self._app)(scope, receive, send)

    async def _refusal(self, connection: HTTPConnection) -> Response | None:
        scope, key, check = connection.scope, self._settings.api_key, self._settings.hooks.websocket_auth
        path = scope["path"].removeprefix(scope.get("root_path", "")) or "/"
        if scope["type"] == "http" and self._is_public(path):
            return None
        if key and not any(
            hmac.compare_digest(offer.encode(errors="replace"), key.encode()) for offer in _keys(connection)
        ):
            self._rejected.labels("auth").inc()
            message = "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'"
            return _error(401, "invalid_api_key", message, {"WWW-Authenticate": "Bearer"})
        if (
            scope["type"] == "websocket"
            and check
            and (answer := await asyncio.to_thread(check, *_as_websockets(connection)))
        ):
            self._rejected.labels("auth").inc()
            return Response(bytes(answer.body or b""), answer.status_code, media_type="text/plain")
        limit = self._settings.rate_limit_rpm
        if limit and scope["type"] == "http" and path.startswith("/v1/") and self._over_limit(connection, limit):
            self._rejected.labels("rate_limit").inc()
            message = f"The limit of {limit} requests a minute is reached"
            return _error(429, "rate_limit_exceeded", message, {"Retry-After": "60"})
        return None

    def _over_limit(self, connection: HTTPConnection, limit: int) -> bool:
        now_s = time.monotonic()
        while self._requests and next(iter(self._requests.values()))[-1] < now_s - 60:
            self._requests.popitem(last=False)
        address = connection.client.host if connection.client else ""
        times = self._requests.setdefault(address, deque(maxlen=limit))
        if len(times) == limit and times[0] > now_s - 60:
            return True
        times.append(now_s)
        self._requests.move_to_end(address)
        return False


def _keys(connection: HTTPConnection) -> Iterator[str]:
    scheme, _, credentials = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() in _KEY_SUBPROTOCOLS:
        yield credentials.strip()
    yield from connection.query_params.getlist("token")
    offers = connection.scope.get("subprotocols", [])
    yield from (key for name, key in pairwise(offers) if name in _KEY_SUBPROTOCOLS)
    yield from (
        offer.removeprefix(_OPENAI_KEY_SUBPROTOCOL) for offer in offers if offer.startswith(_OPENAI_KEY_SUBPROTOCOL)
    )


def _as_websockets(connection: HTTPConnection) -> tuple[Any, Request]:
    """The arguments that the websockets library gives to `process_request`, for which such checks are written."""
    url = connection.url
    request = Request(f"{url.path}?{url.query}" if url.query else url.path, Headers(connection.headers.items()))
    return SimpleNamespace(respond=ServerProtocol().reject, remote_address=connection.client, request=request), request


def _error(status: int, code: str, message: str, headers: dict[str, str]) -> Response:
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": code}
    return JSONResponse({"error": error}, status, headers)
