"""The handshake's `shown`: what a resuming speaker already shows, so that a broadcast's viewers read the same."""

from typing import Annotated

from pydantic import Field

from whisper_live.protocols.fields import Fields, Name, Seconds

MAX_SHOWN_FINALS = 16
"""The speaker keeps this many of the viewers' finals, which is about a minute of speech."""
_Number = Annotated[int, Field(ge=0, le=4096)]


class ShownSegment(Fields):
    text: Annotated[str, Field(max_length=20_000)]
    start: Seconds
    end: Seconds
    committed: Annotated[int, Field(ge=0)] = 0
    language: Name | None = None
    channel: Annotated[int, Field(ge=0)] | None = None


class ShownFinal(ShownSegment):
    id: Annotated[int, Field(ge=1, le=2**52)]
    """The id of its event, by which a viewer knows whether it has it."""
    speaker: Name | None = None


class Shown(Fields):
    finals: Annotated[tuple[ShownFinal, ...], Field(max_length=MAX_SHOWN_FINALS)] = ()
    """The latest `broadcast_finals`. From them a restarted server gives each viewer the text that it still lacks."""
    partials: Annotated[tuple[ShownSegment, ...], Field(max_length=32)] = ()
    """The open segment of each channel. Its committed text stays, whatever the new connection hears."""
    first_speaker: Annotated[int, Field(ge=0, le=1000)] = 0
    """The number that the client adds to those in the server's speaker labels."""
    me: Name | None = None
    """For a meeting: the name of the one person on the first channel."""
    speaker_numbers: Annotated[tuple[tuple[_Number, _Number, _Number], ...], Field(max_length=2048)] = ()
    """With separate channels, for each speaker so far: the channel, the server's number, and the client's."""
