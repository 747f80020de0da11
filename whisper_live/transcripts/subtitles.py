"""SRT and WebVTT files. `cues.py` decides where their text breaks."""

import html
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from whisper_live.transcripts.cues import Piece, columns, schedule, split, spread
from whisper_live.transcripts.segments import Segment, Word, label, printable, timestamp


class Subtitles:
    """The cues of one file, whose `form` is "srt" or "vtt"."""

    def __init__(self, form: str) -> None:
        self._form = form
        self._cues: dict[int | None, list[Piece]] = {}
        """The cues of each channel. Only those of different channels may overlap."""
        self._last_label: str | None = None

    def add(self, segment: Segment) -> None:
        name, pieces = label(segment), _pieces(segment)
        # Cues of two channels alternate on the screen, so each names its source. A speaker is named once.
        named_cues = math.inf if segment.channel is not None else name != self._last_label
        self._last_label = name if segment.text.strip() else self._last_label  # Blank text gets no cue to name.
        if name and named_cues and self._form == "srt":
            cues = split(pieces, indent=columns(f"{name}: "))
            cues = [cue._replace(text=f"{name}: " * (at < named_cues) + cue.text) for at, cue in enumerate(cues)]
        else:
            cues = split(pieces)
        voice = f"<v {html.escape(name, quote=False)}>" if name and self._form == "vtt" else ""
        escaped = (cue._replace(text=voice + self._escape(cue.text)) for cue in cues)
        self._cues.setdefault(segment.channel, []).extend(escaped)

    def content(self, origin: Mapping[str, Any], will_grow: bool) -> str:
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


def _pieces(segment: Segment) -> list[Piece]:
    # A post-processor may have redacted or otherwise rewritten the text, and left the words as they were.
    words_agree = "".join(word.text for word in segment.words).split() == segment.text.split()
    parts: Sequence[Word | Segment] = segment.words if words_agree else [segment]
    return [piece for part in parts for piece in spread(Piece(printable(part.text), part.start, part.end))]
