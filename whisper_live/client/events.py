"""What a transcriber reports. Later versions may add kinds, so ignore those that you do not know."""

from dataclasses import dataclass
from typing import TypeAlias

from whisper_live.errors import WhisperLiveError
from whisper_live.protocols.transcripts import Segment


class ServerError(WhisperLiveError):
    """The server cannot be reached, refused the stream, or stayed away for longer than the retries last."""


@dataclass(frozen=True, slots=True)
class Ready:
    """The server has taken the stream, at first and after each reconnection."""

    model: str | None
    runtime: str | None


@dataclass(frozen=True, slots=True)
class Language:
    code: str
    probability: float


@dataclass(frozen=True, slots=True)
class Partial:
    """The best guess at the speech after the last final. The next Partial or Final replaces it."""

    segment: Segment
    """With no text if the guess is withdrawn."""
    settled: int = 0
    """How many characters of the text are unlikely to change."""


@dataclass(frozen=True, slots=True)
class Final:
    """Text that will never change. It comes once, and in order, whatever happens to the connection."""

    segment: Segment


@dataclass(frozen=True, slots=True)
class EndOfTurn:
    """The speaker has stopped, and all that they said is final."""


@dataclass(frozen=True, slots=True)
class Progress:
    final_until: float
    """All audio before this second is final or silent."""


@dataclass(frozen=True, slots=True)
class Notice:
    """A warning of the server's. The stream goes on."""

    message: str


@dataclass(frozen=True, slots=True)
class Reconnecting:
    """The server is gone or full. Audio is kept meanwhile, and Ready or a ServerError follows."""

    reason: str


Event: TypeAlias = Ready | Language | Partial | Final | EndOfTurn | Progress | Notice | Reconnecting
