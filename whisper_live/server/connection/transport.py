"""What carries a connection's messages. `server/transports` has the implementations."""

from abc import ABC, abstractmethod
from typing import Any

from whisper_live.protocols.base import Close, Reply
from whisper_live.protocols.fields import Message


class ClientLeftError(Exception):
    """The client has gone, so nothing more can be sent to it."""


class Transport(ABC):
    """Carries a protocol's messages. Every method except `close` raises ClientLeftError once the client has gone."""

    one_request = False
    """Whether the client sends one piece of audio and waits for its text. A shutdown then lets it finish, and the
    transport applies its own time limit to the first message."""
    live = True
    """False if the audio will be a recording, which is admitted and served behind live speech."""
    base_url = ""
    """The server's HTTP address as the client named it, with a last slash."""

    async def accept(self, headers: dict[str, str]) -> None:  # noqa: B027
        """Complete the transport's own opening handshake, if it has one."""

    @abstractmethod
    async def receive(self) -> Any: ...

    @abstractmethod
    async def send(self, message: Message | Reply) -> None: ...

    async def wait_closed(self) -> None:
        """Discard further input until the client leaves."""
        while True:
            await self.receive()

    @abstractmethod
    async def close(self, code: Close, reason: str) -> None: ...
