"""What a client may choose about speaker labels, and the state with which it resumes them."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

import msgspec
import numpy as np

from whisper_live.enrich.speakers.clustering import Voiceprint
from whisper_live.errors import OptionError

MAX_SPEAKERS = 64
DEFAULT_UNKNOWN_SPEAKERS = 10
CLIP_S = 10
"""So much of a known speaker's recording is used."""
STATE_FORMAT = 1
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


@dataclass(frozen=True, slots=True)
class SavedSpeakers:
    """The speakers of one channel. The client keeps them for a resume, because the server stores no voiceprint."""

    model: str
    """The fingerprint of the model that made the prints."""
    numbered: int
    """How many labels have been given out."""
    prints: Mapping[str, Voiceprint] = field(repr=False)


@dataclass(frozen=True, slots=True)
class SpeakerOptions:
    most: int | None = None
    """The most labels, known speakers included. None allows DEFAULT_UNKNOWN_SPEAKERS besides those."""
    threshold: float = 0.55
    """The similarity from which two voices are taken for one speaker."""
    known: tuple[tuple[str, bytes], ...] = field(default=(), repr=False)
    """Names, each with an audio file of that person."""
    saved: Mapping[int, SavedSpeakers] = field(default_factory=dict)
    """By channel."""
    whole: bool = False
    """Whether to hold all segments until the audio ends, and cluster them at once."""

    @property
    def most_labels(self) -> int:
        """A limit below the number of known speakers can only be meant for the other people."""
        known = len(dict(self.known))
        return self.most if self.most and self.most >= known else known + (self.most or DEFAULT_UNKNOWN_SPEAKERS)


class _Packed(msgspec.Struct, array_like=True):
    channel: int
    model: str
    numbered: Annotated[int, msgspec.Meta(ge=0, le=1000)]
    speakers: Annotated[
        dict[Annotated[str, msgspec.Meta(min_length=1, max_length=256)], tuple[bytes, _Seconds, _Seconds]],
        msgspec.Meta(max_length=2 * MAX_SPEAKERS),
    ]
    """The mean embedding as float16, and the print's two durations."""


def pack_state(channel: int, saved: SavedSpeakers) -> str:
    """One channel's state as FORMAT:BASE64. Those of several channels are joined with full stops."""
    speakers = {
        label: ((each.vector / each.seconds).astype("<f2").tobytes(), each.seconds, each.narrowband_seconds)
        for label, each in saved.prints.items()
    }
    packed = msgspec.msgpack.encode(_Packed(channel, saved.model, saved.numbered, speakers))
    return f"{STATE_FORMAT}:{base64.b64encode(packed).decode()}"


def unpack_state(state: str) -> dict[int, SavedSpeakers]:
    """Raises OptionError, whose message holds no part of the state."""
    found = {}
    for part in filter(None, state.split(".")):
        version, _, content = part.partition(":")
        try:
            if version != str(STATE_FORMAT):
                raise ValueError
            packed = msgspec.msgpack.decode(base64.b64decode(content, validate=True), type=_Packed)
            prints = {label: _voiceprint(*fields) for label, fields in packed.speakers.items()}
        except (ValueError, msgspec.MsgspecError):
            raise OptionError("it must be the speaker_state of an earlier message, unchanged") from None
        found[packed.channel] = SavedSpeakers(packed.model, packed.numbered, prints)
    return found


def _voiceprint(mean: bytes, seconds: float, narrowband_seconds: float) -> Voiceprint:
    vector = np.frombuffer(mean, "<f2").astype(np.float32)
    if not (0 < np.linalg.norm(vector) < 2 and seconds >= max(0.01, narrowband_seconds)):
        raise ValueError
    return Voiceprint(vector * np.float32(seconds), seconds, narrowband_seconds)
