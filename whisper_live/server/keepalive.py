"""Closes the WebSockets of dead peers, without closing those that are only held up by back-pressure."""

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

_MISSED_PINGS = 4


class PatientWebSocket(WebSocketsSansIOProtocol):
    """Counts no ping as missed while we are not reading, because its pong may be queued behind unread audio."""

    _missed = 0

    def data_received(self, data: bytes) -> None:
        self._missed = 0
        super().data_received(data)

    def keepalive_timeout(self) -> None:
        self._missed += not (self.read_paused and self.writable.is_set())
        if self._missed < _MISSED_PINGS:
            self.pong_timer = self.pending_ping_payload = None
            self.send_keepalive_ping()
        else:
            super().keepalive_timeout()
            self.transport.abort()  # A graceful close would wait for the peer to read.
