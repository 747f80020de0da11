"""Timed text, and the files that hold it: plain text, JSON, SRT and WebVTT."""

import html
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from whisper_live.errors import OptionError
from whisper_live.protocols.cues import Piece, columns, schedule, split, spread
from whisper_live.session.events import speaker_number

FORMATS = ("txt", "json", "srt", "vtt")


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
    channel = None if segment.channel is None else f"Channel {segment.channel + 1}"
    number = speaker_number(segment.speaker or "")
    speaker = printable(segment.speaker or "").strip() if number is None else f"Speaker {number + 1}"
    return ", ".join(filter(None, [channel, speaker])) or None


def printable(text: str) -> str:
    """Return the text as one line, without the control characters that a terminal or a subtitle parser would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]", "", re.sub(r"\s+", " ", text))


def full_text(segments: Iterable[Segment]) -> str:
    return "".join(segment.text for segment in segments).strip()


class Renderer:
    """Builds a file in one of FORMATS. The costly work is done once for each segment, so `content` is quick."""

    def __init__(self, form: str) -> None:
        if form not in FORMATS:
            raise OptionError(f"a transcript's format is one of {', '.join(FORMATS)}, not {form!r}")
        self._form = form
        self._texts: list[str] = []
        self._json_objects: list[str] = []
        self._cues: dict[int | None, list[Piece]] = {}
        """The cues of each channel. Only those of different channels may overlap."""
        self._last_label: str | None = None

    def add(self, segment: Segment) -> None:
        name = label(segment)
        prefix = f"{name}: " if name and name != self._last_label else ""
        self._last_label = name if segment.text.strip() else self._last_label  # Blank text gets no cue to name.
        if self._form == "txt":
            self._texts.append(f"{prefix}{printable(segment.text).strip()}\n")
        elif self._form == "json":
            self._texts.append(segment.text)
            content = json.dumps(_as_json(segment), ensure_ascii=False, indent=2)
            self._json_objects.append(f"\n{content}".replace("\n", "\n    "))
        else:
            pieces, voice = (
                _pieces(segment),
                f"<v {html.escape(name, quote=False)}>" if name and self._form == "vtt" else "",
            )
            # Cues of two channels alternate on the screen, so each names its source. A speaker is named once.
            named = math.inf if segment.channel is not None else bool(prefix)
            if name and named and self._form == "srt":
                cues = split(pieces, indent=columns(f"{name}: "))
                cues = [cue._replace(text=f"{name}: " * (at < named) + cue.text) for at, cue in enumerate(cues)]
            else:
                cues = split(pieces)
            escaped = (cue._replace(text=voice + self._escape(cue.text)) for cue in cues)
            self._cues.setdefault(segment.channel, []).extend(escaped)

    def content(self, origin: Mapping[str, Any] | None = None, will_grow: bool = False) -> str:
        """`origin` has further keys for JSON. With `will_grow`, more segments will change little of this content."""
        if self._form == "txt":
            return "".join(self._texts)
        if self._form == "json":
            text = json.dumps("".join(self._texts).strip(), ensure_ascii=False)
            segments = ",".join(self._json_objects) + "\n  " * bool(self._json_objects)
            head = json.dumps(origin, ensure_ascii=False, indent=2)[1:-2] + "," if origin else ""
            # Spaces leave room for the text to grow, so that the segments after it move only when it has doubled.
            size_bytes = len(text.encode(errors="replace"))
            room = " " * (2 ** size_bytes.bit_length() - size_bytes) if will_grow else ""
            return f'{{{head}\n  "text": {text},{room}\n  "segments": [{segments}]\n}}\n'
        point = "," if self._form == "srt" else "."
        cues = sorted((cue for some in self._cues.values() for cue in schedule(some)), key=lambda cue: cue.start)
        blocks = [f"{timestamp(cue.start, point)} --> {timestamp(cue.end, point)}\n{cue.text}\n\n" for cue in cues]
        if self._form == "vtt":
            return "WEBVTT\n\n" + "".join(blocks)
        return "".join(f"{number}\n{block}" for number, block in enumerate(blocks, 1))

    def _escape(self, text: str) -> str:
        if self._form == "vtt":
            return html.escape(text, quote=False)
        # SRT has no escapes, so an invisible word joiner breaks up what players would take for a tag or a time line.
        return re.sub(r"<(?=\S)|\{(?=\S)|--(?=>)|\\(?=[Nnh])", "\\g<0>\u2060", text)


def render(segments: Sequence[Segment], form: str, origin: Mapping[str, Any] | None = None) -> str:
    """Return the whole content of a file in one of FORMATS. `origin` has further keys for JSON."""
    renderer = Renderer(form)
    for segment in segments:
        renderer.add(segment)
    return renderer.content(origin)


def timestamp(seconds: float, point: str = ".") -> str:
    whole, milliseconds = divmod(int(seconds * 1000 + 0.5), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"


def _as_json(segment: Segment) -> dict[str, Any]:
    speaker = {"speaker": segment.speaker} if segment.speaker else {}
    words = [
        {"word": word.text, "start": word.start, "end": word.end, "probability": word.probability, **speaker}
        for word in segment.words
    ]
    fields = {"start": segment.start, "end": segment.end, "text": segment.text, "language": segment.language}
    fields |= speaker
    return (
        fields | ({} if segment.channel is None else {"channel": segment.channel}) | ({"words": words} if words else {})
    )


def _pieces(segment: Segment) -> list[Piece]:
    # A post-processor may have redacted or otherwise rewritten the text, and left the words as they were.
    words_agree = "".join(word.text for word in segment.words).split() == segment.text.split()
    parts: Sequence[Word | Segment] = segment.words if words_agree else [segment]
    return [piece for part in parts for piece in spread(Piece(printable(part.text), part.start, part.end))]
