"""The handshake's `shown`: what a resuming speaker already shows, so that a broadcast's viewers read the same."""

from typing import Annotated

from pydantic import Field

from whisper_live.protocols.fields import Fields, Name

_Seconds = Annotated[float, Field(ge=0, le=1e9)]


class ShownSegment(Fields):
    text: Annotated[str, Field(max_length=20_000)]
    start: _Seconds
    end: _Seconds
    committed: Annotated[int, Field(ge=0)] = 0
    language: Name | None = None
    channel: Annotated[int, Field(ge=0)] | None = None


class Shown(Fields):
    finals: Annotated[tuple[ShownSegment, ...], Field(max_length=32)] = ()
    """The last final of each separate channel. A channel that was ahead of the others is heard again."""
    partials: Annotated[tuple[ShownSegment, ...], Field(max_length=32)] = ()
    """The open segment of each channel. Its committed text stays, whatever the new connection hears."""
    first_speaker: Annotated[int, Field(ge=0, le=1000)] = 0
    """The number that the client adds to those in the server's speaker labels."""
