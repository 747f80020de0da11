"""Who may use the server, and how often."""

import json
import logging
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from websockets.datastructures import Headers
from websockets.http11 import Request
from websockets.server import ServerProtocol

from whisper_live.errors import BusyError
from whisper_live.protocols import openai
from whisper_live.runtime.link import Link
from whisper_live.server.access.keys import identify
from whisper_live.server.access.origins import Origins
from whisper_live.server.coordinator import CountRequest, Granted
from whisper_live.server.hooks import run_hook
from whisper_live.server.metrics import Metrics
from whisper_live.server.settings import Key, ServerSettings

logger = logging.getLogger(__name__)

_KEY_SUBPROTOCOLS = "bearer", "token"
"""Browsers cannot set headers on a WebSocket, so they send the key as the subprotocol after one of these."""
_OPENAI_KEY_SUBPROTOCOL = "openai-insecure-api-key."
_MAX_SITE_CHARACTERS = 200
"""How much of a refused origin goes into the answer and the log."""
_REMEMBERED_SITES = 100
"""A refused site is not logged again until this many others have been, so a page that retries cannot fill the log."""


def chosen_subprotocol(scope: Scope) -> str | None:
    """The subprotocol to accept. A browser drops the connection unless the server names one that it offered."""
    known = *_KEY_SUBPROTOCOLS, "realtime", "ws"
    return next((offer for offer in scope.get("subprotocols", ()) if offer in known), None)


@dataclass
class Access:
    """ASGI middleware for the allowed origins, the API key, the operator's own check and the rate limit."""

    app: ASGIApp
    settings: ServerSettings
    metrics: Metrics
    coordinator: Link
    valid_keys: Callable[[], tuple[Key, ...]]
    is_public: Callable[[str], bool]
    """Whether an HTTP path needs no key."""

    def __post_init__(self) -> None:
        self._origins = Origins(self.settings)
        self._logged_sites: deque[str] = deque(maxlen=_REMEMBERED_SITES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else await self._refusal(HTTPConnection(scope))
        await (refusal or self.app)(scope, receive, send)

    async def _refusal(self, connection: HTTPConnection) -> Response | None:
        scope, check = connection.scope, self.settings.hooks.websocket_auth
        path = scope["path"].removeprefix(scope.get("root_path", "")) or "/"
        is_public = scope["type"] == "http" and self.is_public(path)
        # The page is checked too, because it can show its visitor why it is refused, and a WebSocket cannot.
        if (path == "/" or not is_public) and (site := self._origins.refused_site(connection)):
            return self._refuse_site(site[:_MAX_SITE_CHARACTERS])
        if is_public:
            return None
        scope["api_key"] = identify(self.valid_keys(), _offered_keys(connection))
        if self.settings.needs_key and not scope["api_key"]:
            self.metrics.rejected.labels("auth").inc()
            message = "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'"
            return error_response(401, message, {"WWW-Authenticate": "Bearer"}, "invalid_api_key")
        is_api = scope["type"] == "websocket" or path.startswith("/v1/")
        if is_api and check and (answer := await run_hook(check, *_as_websockets(connection))):
            self.metrics.rejected.labels("auth").inc()
            return Response(bytes(answer.body or b""), answer.status_code, media_type="text/plain")
        if scope["type"] == "http" and path.startswith("/v1/"):
            return await self._limit_rate(connection.client.host if connection.client else "")
        return None

    async def _limit_rate(self, address: str) -> Response | None:
        """Count a request against the whole server's `rate_limit_rpm`, and refuse it if it is over."""
        try:
            if limit := self.settings.rate_limit_rpm:
                await self.coordinator.ask(CountRequest(address), Granted)
        except BusyError:
            self.metrics.rejected.labels("rate_limit").inc()
            message = f"The limit of {limit} requests a minute is reached"
            return error_response(429, message, {"Retry-After": "60"}, "rate_limit_exceeded")
        return None

    def _refuse_site(self, site: str) -> Response:
        self.metrics.rejected.labels("origin").inc()
        message = f"Pages of {site} may not use this server. If you trust that site, add it to --allowed_origins"
        if site not in self._logged_sites:
            self._logged_sites.append(site)
            logger.warning("%s", message)
        return error_response(403, message, None)


def _offered_keys(connection: HTTPConnection) -> Iterator[str]:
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
    """The arguments of `websocket_auth`, which imitate those of the websockets library's `process_request`."""
    url = connection.url
    request = Request(f"{url.path}?{url.query}" if url.query else url.path, Headers(connection.headers.items()))
    return SimpleNamespace(respond=ServerProtocol().reject, remote_address=connection.client, request=request), request


def error_response(status: int, message: str, headers: Mapping[str, str] | None, code: str | None = None) -> Response:
    """An error in OpenAI's shape."""
    return Response(json.dumps(openai.error(message, status, code=code)), status, headers, "application/json")
