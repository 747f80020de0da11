"""The events that a transcriber yields. Later versions may add more, so ignore those that you do not know."""

from dataclasses import dataclass, field
from typing import TypeAlias

from whisper_live.errors import WhisperLiveError
from whisper_live.transcripts import Partial as Partial
from whisper_live.transcripts import Segment


class ServerError(WhisperLiveError):
    """The server cannot be reached, refused the stream, or stayed away for longer than the retries last."""


@dataclass(frozen=True, slots=True)
class Ready:
    """The server has accepted the stream. This comes at the start, and after each reconnection."""

    model: str | None
    runtime: str | None
    watch_url: str | None = None
    """The link to the captions, with `Options.broadcast`. It stays the same after a reconnection."""
    broadcast_key: str | None = field(default=None, repr=False)
    """The secret that revokes the link."""
    redact: tuple[str, ...] = ()
    """The kinds of detail that the server removes from the text, with those that it removes for every client."""


@dataclass(frozen=True, slots=True)
class Language:
    code: str
    probability: float
    channel: int | None = None


@dataclass(frozen=True, slots=True)
class Final:
    """Text that will never change. It comes once, and in order, whatever happens to the connection."""

    segment: Segment


@dataclass(frozen=True, slots=True)
class Translation:
    """An earlier Final in one of `Options.translate_to`."""

    segment: Segment
    """It has the Final's times and channel. Its `language` is the one that was translated into."""


@dataclass(frozen=True, slots=True)
class EndOfTurn:
    """The speaker has stopped, and all that they said is final."""

    channel: int | None = None


@dataclass(frozen=True, slots=True)
class Progress:
    final_until: float
    """All audio before this second is final or silent."""
    transcribed_until: float | None = None
    """How far the server has come in a file with speaker labels, whose finals all come at the end."""


@dataclass(frozen=True, slots=True)
class Notice:
    """A warning from the server. The stream continues."""

    message: str


@dataclass(frozen=True, slots=True)
class Reconnecting:
    """The server is unreachable or full. Audio is buffered until a Ready or a ServerError follows."""

    reason: str


Event: TypeAlias = Ready | Language | Partial | Final | Translation | EndOfTurn | Progress | Notice | Reconnecting
