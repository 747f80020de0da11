"""What a session tells its client, in the order of the audio. Positions count samples from the stream's start."""

import re
from dataclasses import dataclass, field
from typing import TypeAlias

from whisper_live.recognition.requests import Word


@dataclass(frozen=True, slots=True)
class Segment:
    start_sample: int
    end_sample: int
    text: str
    """With its leading space, in languages that have one."""
    language: str
    words: tuple[Word, ...] = ()
    """In finals, if they were asked for. They lie within the segment, in order."""
    mean_logprob: float = 0.0
    no_speech_probability: float = 0.0
    tokens: tuple[int, ...] = ()
    """Empty if the segment is only a part of what one pass decoded."""
    speaker: str | None = None
    """In finals, with speaker labels: who said all of its words."""


def speaker_label(number: int) -> str:
    """The label of a speaker who has no name, as WhisperLive spells it."""
    return f"SPEAKER_{number:02}"


def speaker_number(label: str) -> int | None:
    """The inverse of `speaker_label`. A known speaker's name gives None."""
    found = re.fullmatch(r"SPEAKER_([0-9]{2,4})", label)
    return int(found[1]) if found else None


@dataclass(frozen=True, slots=True)
class TurnStarted:
    """Somebody began to speak. A TurnEnded follows, even if no text does."""

    at_sample: int


@dataclass(frozen=True, slots=True)
class Partial:
    """The text so far. It replaces the last partial, and keeps its start until a Final with that start ends it."""

    segment: Segment
    settled: int
    """How many characters of the text the last two passes agreed on. It is never less than `committed`."""
    committed: int = 0
    """How many leading characters of `segment.text` will never change. The Final begins with exactly those.

    With speaker labels it may be split into several Finals, which together begin with them.
    """


@dataclass(frozen=True, slots=True)
class Final:
    """Text that never changes. It is empty only to withdraw a partial that turned out to be no speech."""

    segment: Segment
    until_sample: int
    """All audio before this is final or silent."""


@dataclass(frozen=True, slots=True)
class TurnEnded:
    """The speaker has finished, and all that they said is final."""

    at_sample: int
    confidence: float | None = None
    """With `semantic_turns`: how likely it was, by their words, that the speaker had finished."""


@dataclass(frozen=True, slots=True)
class TurnPaused:
    """With `semantic_turns`: all is final, but the speaker seems not to have finished.

    A TurnResumed or a TurnEnded follows.
    """

    at_sample: int
    confidence: float


@dataclass(frozen=True, slots=True)
class TurnResumed:
    """The speaker went on after a TurnPaused."""

    at_sample: int


@dataclass(frozen=True, slots=True)
class Progress:
    """All audio before this is final or silent. It comes about once for each second without text, and at the end."""

    until_sample: int


@dataclass(frozen=True, slots=True)
class Flushed:
    """Answers a flush: all audio that came before it is final."""

    at_sample: int


@dataclass(frozen=True, slots=True)
class LanguageDetected:
    """Comes before the first text, unless the language was given, and again when the guess changes."""

    code: str
    probability: float


@dataclass(frozen=True, slots=True)
class Notice:
    """A warning. The session goes on."""

    message: str
    blocks_text: bool = False
    """Whether it explains why no text will come."""


@dataclass(frozen=True, slots=True)
class Transcribed:
    """The text before this is known, but is held until the speakers of the whole recording are."""

    until_sample: int


@dataclass(frozen=True, slots=True)
class SpeakerState:
    """What a client needs in order to resume with the same speaker labels. It comes before the finals that use them."""

    state: str = field(repr=False)


TurnEvent: TypeAlias = TurnStarted | TurnPaused | TurnResumed | TurnEnded
Event: TypeAlias = (
    TurnEvent | Partial | Final | Progress | Flushed | LanguageDetected | Notice | Transcribed | SpeakerState
)
