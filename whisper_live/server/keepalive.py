"""Finding dead peers without dropping busy ones."""

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol


class PatientWebSocket(WebSocketsSansIOProtocol):
    """A pong can lie behind minutes of audio that we have yet to read. That is no reason to close."""

    _heard = False

    def data_received(self, data: bytes) -> None:
        self._heard = True
        super().data_received(data)

    def send_keepalive_ping(self) -> None:
        self._heard = False
        super().send_keepalive_ping()

    def keepalive_timeout(self) -> None:
        if self._heard or (self.read_paused and self.writable.is_set()):
            self.pong_timer = self.pending_ping_payload = None
            self.send_keepalive_ping()
        else:
            super().keepalive_timeout()
            self.transport.abort()  # A graceful close would wait for the peer to read.
