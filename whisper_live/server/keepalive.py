"""Finding dead peers without dropping busy ones."""

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

_MISSED_PINGS = 4


class PatientWebSocket(WebSocketsSansIOProtocol):
    """A pong can lie behind minutes of audio that we have yet to read. That is no reason to close."""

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
