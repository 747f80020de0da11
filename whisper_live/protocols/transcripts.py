"""Timed text, and the files that hold it: plain text, JSON, SRT and WebVTT."""

import html
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from whisper_live.errors import OptionError
from whisper_live.protocols.cues import Piece, cues, spread

FORMATS = ("txt", "json", "srt", "vtt")


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    """With its leading space, in languages that have one."""
    start: float
    end: float
    probability: float = 1.0


@dataclass(frozen=True, slots=True)
class Segment:
    """A stretch of speech. Times are seconds from the start of the stream."""

    text: str
    """With its leading space, in languages that have one."""
    start: float
    end: float
    words: tuple[Word, ...] = ()
    language: str | None = None


def printable(text: str) -> str:
    """One line, with nothing in it that a terminal or a subtitle parser would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]", "", re.sub(r"\s+", " ", text))


def full_text(segments: Iterable[Segment]) -> str:
    return "".join(segment.text for segment in segments).strip()


def render(segments: Sequence[Segment], form: str) -> str:
    """The whole content of a file in one of FORMATS."""
    match form:
        case "txt":
            return "".join(f"{printable(segment.text).strip()}\n" for segment in segments)
        case "json":
            content = {"text": full_text(segments), "segments": [_as_json(segment) for segment in segments]}
            return json.dumps(content, ensure_ascii=False, indent=2) + "\n"
        case "srt":
            return "".join(
                f"{number}\n{timestamp(cue.start, ',')} --> {timestamp(cue.end, ',')}\n{_srt_text(cue.text)}\n\n"
                for number, cue in enumerate(_cues(segments), 1)
            )
        case "vtt":
            return "WEBVTT\n\n" + "".join(
                f"{timestamp(cue.start)} --> {timestamp(cue.end)}\n{html.escape(cue.text, quote=False)}\n\n"
                for cue in _cues(segments)
            )
    raise OptionError(f"a transcript's format is one of {', '.join(FORMATS)}, not {form!r}")


def timestamp(seconds: float, point: str = ".") -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"


def _as_json(segment: Segment) -> dict[str, Any]:
    words = [
        {"word": word.text, "start": word.start, "end": word.end, "probability": word.probability}
        for word in segment.words
    ]
    fields = {"start": segment.start, "end": segment.end, "text": segment.text, "language": segment.language}
    return fields | ({"words": words} if words else {})


def _cues(segments: Iterable[Segment]) -> list[Piece]:
    return cues([_pieces(segment) for segment in segments])


def _pieces(segment: Segment) -> list[Piece]:
    # A post-processor may have rewritten the text, to redact it for one, and left the words as they were.
    words_agree = "".join(word.text for word in segment.words).split() == segment.text.split()
    parts: Sequence[Word | Segment] = segment.words if words_agree else [segment]
    return [piece for part in parts for piece in spread(Piece(printable(part.text), part.start, part.end))]


def _srt_text(text: str) -> str:
    """SRT has no escapes, so an invisible word joiner breaks up what players would take for a tag or a time line."""
    return re.sub(r"<(?=\S)|\{(?=\S)|--(?=>)|\\(?=[Nnh])", "\\g<0>\u2060", text)
