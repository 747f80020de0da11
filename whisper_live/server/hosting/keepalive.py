"""Closes the connections of dead peers, without closing those that are only held up by back-pressure."""

import asyncio
import socket

from uvicorn.protocols.http.auto import AutoHTTPProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.protocol import State

_MISSED_PINGS = 4
"""A WebSocket is closed after this many pings in a row with no data from its peer."""
_TCP_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": _MISSED_PINGS}
"""The same patience for a peer that cannot be pinged. Not every system has all of these options."""
KEY_CHECK_S = 3.0
"""How long a peer has to show that it is alive, when a client with the same key is waiting for its place."""
SERVER_CHECK_S = 10.0
"""The same at --max_clients. It is longer, because the client that waits may be anybody."""
_CHECK_STEP_S = 0.5
"""Those times are counted in steps, so that a stall of our own event loop counts as only one."""
REQUEST_WAIT_S = 15.0
"""How long a new connection has for the head of its first HTTP request, and how long it may be silent between two."""


class PatientWebSocket(WebSocketsSansIOProtocol):
    """Counts no ping as missed while we are not reading, because its pong may be queued behind unread audio."""

    _missed = 0
    _heard = False
    """Whether any data has come since `check_peer` sent its ping."""
    _check_timer: asyncio.TimerHandle | None = None

    @property
    def key_name(self) -> str | None:
        """The name of the API key that the client showed, once `Access` has accepted it."""
        key = getattr(self, "scope", {}).get("api_key")
        return key.name if key else None

    def data_received(self, data: bytes) -> None:
        self._missed, self._heard = 0, True
        super().data_received(data)

    def send_keepalive_ping(self) -> None:
        if self._takes_pings:
            super().send_keepalive_ping()
        elif not self.transport.is_closing():
            connection = self.transport.get_extra_info("socket")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _TCP_KEEPALIVE.items():
                if hasattr(socket, name):
                    connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def keepalive_timeout(self) -> None:
        self._missed += not self._is_held_up
        if self._missed < _MISSED_PINGS:
            self.pong_timer = self.pending_ping_payload = None
            self.send_keepalive_ping()
        else:
            super().keepalive_timeout()
            self.transport.abort()  # A graceful close would wait for the peer to read.

    def check_peer(self, wait_s: float) -> None:
        """Ping the peer now, and drop it if it sends nothing at all within `wait_s`."""
        if self._check_timer is None and self._is_open and self._takes_pings:
            self._heard = False
            self.conn.send_ping(b"")
            self.transport.write(b"".join(self.conn.data_to_send()))
            self._check_timer = self.loop.call_later(_CHECK_STEP_S, self._check_step, wait_s - _CHECK_STEP_S)

    def _check_step(self, left_s: float) -> None:
        self._check_timer = None
        if self._heard or self._is_held_up or not self._is_open:
            return
        if left_s > 0:
            self._check_timer = self.loop.call_later(_CHECK_STEP_S, self._check_step, left_s - _CHECK_STEP_S)
        else:
            super().keepalive_timeout()
            self.transport.abort()

    @property
    def _takes_pings(self) -> bool:
        """False if the route has said that its clients mishandle pings."""
        return bool(self.scope["state"].get("pings", True))

    @property
    def _is_open(self) -> bool:
        return self.conn.state is State.OPEN and not self.transport.is_closing()

    @property
    def _is_held_up(self) -> bool:
        return self.read_paused and self.writable.is_set()


class ImpatientHttp(AutoHTTPProtocol):  # type: ignore[valid-type, misc]
    """Closes a connection on which no request comes. uvicorn limits only the silence straight after a response."""

    _heard = False
    """Whether any data has come since the last look."""

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        self._request_timer = self.loop.call_later(REQUEST_WAIT_S, self._look_for_request)

    def connection_lost(self, exc: Exception | None) -> None:
        self._request_timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._heard = True
        super().data_received(data)

    def _look_for_request(self) -> None:
        if self not in self.connections:  # It has become a WebSocket.
            return
        if self.cycle is None or (self.cycle.response_complete and not self._heard):
            self.transport.close()
        else:
            self._heard = False
            self._request_timer = self.loop.call_later(REQUEST_WAIT_S, self._look_for_request)
