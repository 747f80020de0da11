"""Timed text, and how its times and its sources are shown to a reader."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from whisper_live.recognition.text import is_unspaced
from whisper_live.session.events import speaker_number

DOUBTFUL_BELOW = 0.5
"""A word with a lower probability than this counts as doubtful, as on the server's page."""


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    """The text has its leading space, in languages that have one."""
    start: float
    end: float
    probability: float = 1.0
    speaker: str | None = None


@dataclass(frozen=True, slots=True)
class Segment:
    """A stretch of speech. Times are seconds from the start of the stream."""

    text: str
    """The text has its leading space, in languages that have one."""
    start: float
    end: float
    words: tuple[Word, ...] = ()
    language: str | None = None
    channel: int | None = None
    """The audio channel, counted from 0, if the channels were transcribed separately."""
    speaker: str | None = None
    """With speaker labels: "SPEAKER_00", "SPEAKER_01" and so on, or the name of a known speaker."""
    channel_name: str | None = None
    """What readers see in place of the channel's number. If it is empty, they see only the speaker."""


@dataclass(frozen=True, slots=True)
class Partial:
    """The best guess at the speech after the last final. The next Partial or Final of its channel replaces it."""

    segment: Segment
    """Its text is empty if the previous partial turned out not to be speech."""
    settled: int = 0
    """How many leading characters of the text are unlikely to change."""
    committed: int = 0
    """How many leading characters will never change: the Final begins with exactly these. It is at most `settled`."""


def label(segment: Segment) -> str | None:
    """Return the name of the segment's source for a reader, if the transcript has several."""
    return ", ".join(filter(None, [channel_label(segment), speaker_name(segment)])) or None


def channel_label(segment: Segment) -> str:
    if segment.channel_name is not None:
        return printable(segment.channel_name).strip()
    return "" if segment.channel is None else f"Channel {segment.channel + 1}"


def speaker_name(segment: Segment) -> str:
    number = speaker_number(segment.speaker or "")
    return printable(segment.speaker or "").strip() if number is None else f"Speaker {number + 1}"


def text_language(segment: Segment, origin: Mapping[str, Any]) -> str | None:
    """Return the language of the text. Where Whisper translated it into English, `language` is that of the speech."""
    options = origin.get("options") or {}
    is_english = options.get("translate") and segment.language not in options.get("translate_to", ())
    return "en" if is_english else segment.language


def main_language(segments: Iterable[Segment]) -> str | None:
    """Return the language of the longest part of the speech, or None if there is no speech."""
    seconds: dict[str | None, float] = {}
    for segment in segments:
        seconds[segment.language] = seconds.get(segment.language, 0) + segment.end - segment.start
    return max(seconds, key=seconds.__getitem__, default=None)


def printable(text: str) -> str:
    """Return the text as one line, without the control characters that a terminal or a subtitle parser would obey."""
    return re.sub(
        r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]", "", re.sub(r"\s+", " ", text)
    )


def missing_space(text: str) -> str:
    """Return the leading space that a text needs when it follows another. One that a user has typed may lack it."""
    return "" if text[:1].isspace() or not text or is_unspaced(text) else " "


def full_text(segments: Iterable[Segment]) -> str:
    return "".join(segment.text for segment in segments).strip()


def timestamp(seconds: float, point: str = ".") -> str:
    whole, milliseconds = divmod(int(seconds * 1000 + 0.5), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"
