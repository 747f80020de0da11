"""Which web sites' pages may use the server.

A browser lets any page open a WebSocket or post a form to any server that it can reach, and names the page's site in
`Origin`. A site can also point its own host name at this machine (DNS rebinding). `Origin` then agrees with `Host`, as
it does for our own page, so `Host` must be a name that no stranger controls.
"""

import ipaddress
import re
import socket
from collections.abc import Iterable
from fnmatch import fnmatchcase

from starlette.requests import HTTPConnection

from whisper_live.server.settings import ServerSettings

_EXTENSION_SCHEMES = "chrome-extension://", "moz-extension://", "safari-web-extension://"
"""The origins of browser extensions, which the user chose to install."""
_PRIVATE_DOMAINS = ".localhost", ".local", ".internal", ".lan", ".home.arpa"
"""Nobody can register a name under these."""


class Origins:
    """The rule of --allowed_origins. docs/server.md states it."""

    def __init__(self, settings: ServerSettings) -> None:
        self._has_key = settings.authenticates
        self._allowed = settings.allowed_origins
        self._allowed_over_http = settings.allowed_origins or settings.cors_origins
        self._own_names = settings.host.lower(), socket.gethostname().lower()
        self._serves_tls = bool(settings.ssl_certfile)
        self._serves_network = not is_loopback(settings.host)

    def refused_site(self, connection: HTTPConnection) -> str | None:
        """The origin of the page that a request comes from, if that page may not use the server."""
        if self._has_key and not self._allowed:
            return None
        origin, host = (connection.headers.get(name, "").lower().rstrip("/") for name in ("origin", "host"))
        is_socket = connection.scope["type"] == "websocket"
        allowed = self._allowed if is_socket else self._allowed_over_http
        if origin and origin.partition("://")[2] != host:
            is_local = origin.startswith(_EXTENSION_SCHEMES) or is_loopback(_host_name(origin))
            return None if _is_listed(origin, allowed) or (is_local and not self._has_key) else origin
        if self._is_own_name(_host_name(host)) or not self._may_be_rebound(connection, origin):
            return None
        sites = [origin] if origin else [f"http://{host}", f"https://{host}"]
        return None if any(_is_listed(site, allowed) for site in sites) else sites[0]

    def _is_own_name(self, name: str) -> bool:
        return "." not in name or name.endswith(_PRIVATE_DOMAINS) or name in self._own_names or bool(_address(name))

    def _may_be_rebound(self, connection: HTTPConnection, origin: str) -> bool:
        """Whether a request that names no other site than `Host` may come from a page that was rebound to us."""
        headers, scope = connection.headers, connection.scope
        # A stranger cannot get our certificate to fit their name. A page can forge the X-Forwarded-Proto from which
        # the scheme comes, but neither Origin nor Sec-Fetch-Site, which browsers leave out over plain HTTP.
        is_secure_page = origin.startswith("https://") if origin else "sec-fetch-site" in headers
        if self._serves_tls or (scope["scheme"] in ("https", "wss") and is_secure_page):
            return False
        is_remote_program = self._serves_network and not headers.get("user-agent", "").startswith("Mozilla/")
        if origin:
            # WhisperLive's client sends Host as its Origin. No page can change the User-Agent of a WebSocket.
            return not (scope["type"] == "websocket" and is_remote_program)
        # A browser leaves Origin out only when it reads from the page's own site.
        return scope.get("method") in ("GET", "HEAD") and not self._has_key and not is_remote_program


def is_loopback(host: str) -> bool:
    """Whether this name or address can only mean the machine that it is used on."""
    address = _address(host)
    return address.is_loopback if address else host == "localhost" or host.endswith(".localhost")


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _host_name(site: str) -> str:
    """The name or address in an origin or a Host header, without its scheme, port and brackets."""
    return re.sub(r"^[a-z-]+://|:\d+$", "", site).strip("[]")


def _is_listed(origin: str, patterns: Iterable[str]) -> bool:
    patterns = (pattern.lower().rstrip("/") for pattern in patterns)
    return any(origin == pattern or fnmatchcase(origin, pattern) for pattern in patterns)
