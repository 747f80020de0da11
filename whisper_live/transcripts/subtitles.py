"""Writes SRT and WebVTT files. `cues.py` decides where their text breaks, and when it is shown."""

import html
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from whisper_live.transcripts.breaks import (
    DASHES,
    IN_PHRASE,
    NEW_TURN,
    Piece,
    break_costs,
    guess_language,
    spread,
)
from whisper_live.transcripts.cues import Cue, broken_limits, schedule, split
from whisper_live.transcripts.segments import Segment, Word, label, missing_space, printable, text_language, timestamp
from whisper_live.transcripts.subtitle_style import SubtitleStyle

_LONGEST_PAUSE_SECONDS = 2.0
"""Segments that lie further apart never share a cue."""
_MOST_PIECES = 400
"""A longer passage takes no more segments, since the last passage is cut anew at each save."""
_RIGHT_TO_LEFT_LETTER = re.compile("[\u05d0-\u05f2\u0620-\u064a\u066e-\u06d3\u0710-\u07a5\ufb1d-\ufdfb\ufe70-\ufefc]")
_RIGHT_TO_LEFT_LANGUAGES = "ar", "fa", "he", "ps", "sd", "ur", "yi"


@dataclass
class _Passage:
    """Segments of one source, one after another, that are cut into cues together."""

    pieces: list[Piece]
    language: str
    name: str | None
    is_new_name: bool


class Subtitles:
    """The cues of one file, whose `form` is "srt" or "vtt"."""

    def __init__(self, form: str, style: SubtitleStyle, origin: Mapping[str, Any]) -> None:
        self._form, self._style, self._origin = form, style, origin
        self._closed: dict[int | None, list[tuple[Cue, str]]] = {}
        """The cues of each channel, each with its text in the file's syntax. Only two channels' cues may overlap."""
        self._open: dict[int | None, _Passage] = {}
        """The last passage of each channel, which the next segment may continue."""

    def add(self, segment: Segment) -> None:
        if not printable(segment.text).strip():
            return
        name, pieces, last = label(segment), _pieces(segment), self._open.get(segment.channel)
        language = (text_language(segment, self._origin) or guess_language(segment.text) or "en").partition("-")[0]
        if last and last.name == name and self._continues(last, pieces):
            last.pieces += pieces
            return
        closed = self._closed.setdefault(segment.channel, [])
        if last:
            closed += self._cut(last, segment.channel, pieces[0].start)
        self._open[segment.channel] = _Passage(pieces, language, name, not last or last.name != name)

    def content(self, origin: Mapping[str, Any], will_grow: bool) -> str:
        point = "," if self._form == "srt" else "."
        blocks = [
            f"{timestamp(cue.start, point)} --> {timestamp(cue.end, point)}\n{text}\n\n" for cue, text in self._cues()
        ]
        if self._form == "vtt":
            return "WEBVTT\n\n" + "".join(blocks)
        return "".join(f"{number}\n{block}" for number, block in enumerate(blocks, 1))

    def report(self) -> str | None:
        """Say which cues break which limit, or return None if none does."""
        cues, places, count = self._cues(), dict[str, list[str]](), 0
        for number, (cue, _) in enumerate(cues, 1):
            count += bool(limits := list(broken_limits(cue)))
            for limit in limits:
                # The cues of a VTT file have no numbers.
                places.setdefault(limit, []).append(str(number) if self._form == "srt" else timestamp(cue.start))
        lists = "; ".join(f"{limit}: {', '.join(some)}" for limit, some in places.items())
        return f"{count} of {len(cues)} cues break a limit ({lists})" if count else None

    def _continues(self, passage: _Passage, pieces: list[Piece]) -> bool:
        """Whether the pieces join the passage: its cue would flash, they answer it, or no line should end there."""
        before, limits = passage.pieces, self._style.limits(passage.language)
        if len(before) > _MOST_PIECES or pieces[0].start < before[-1].start:
            return False
        if pieces[0].start - before[-1].end > _LONGEST_PAUSE_SECONDS:
            return False
        is_brief = pieces[0].start - before[0].start < limits.shortest_seconds + limits.gap_seconds
        cost = break_costs([before[-1], *pieces[:2]], passage.language)[0]
        is_dialogue = cost == NEW_TURN and before[0].text.lstrip().startswith(tuple(DASHES))
        return is_brief or is_dialogue or cost >= IN_PHRASE

    def _cut(self, passage: _Passage, channel: int | None, next_start: float) -> list[tuple[Cue, str]]:
        # Cues of two channels alternate on the screen, so each names its source. A speaker is named once.
        name, repeat = passage.name, channel is not None
        prefix = f"{name}: " if name and self._form == "srt" and (repeat or passage.is_new_name) else ""
        voice = f"<v {html.escape(name, quote=False)}>" if name and self._form == "vtt" else ""
        cues = split(passage.pieces, passage.language, self._style.limits(passage.language), next_start, prefix, repeat)
        # Many players lay out every line from left to right, which puts its last punctuation at the wrong end.
        line_format = "\u202b{}\u202c" if _is_right_to_left(passage) else "{}"
        return [(cue, voice + "\n".join(map(line_format.format, self._escape(cue.text).split("\n")))) for cue in cues]

    def _cues(self) -> list[tuple[Cue, str]]:
        found: list[tuple[Cue, str]] = []
        for channel, passage in self._open.items():
            some = self._closed[channel] + self._cut(passage, channel, math.inf)
            found += zip(schedule([cue for cue, _ in some]), (text for _, text in some), strict=True)
        return sorted(found, key=lambda each: each[0].start)

    def _escape(self, text: str) -> str:
        if self._form == "vtt":
            return html.escape(text, quote=False)
        # SRT has no escapes, so an invisible word joiner breaks up what players would take for a tag or a time line.
        return re.sub(r"<(?=\S)|\{(?=\S)|--(?=>)|\\(?=[Nnh])", "\\g<0>\u2060", text)


def _pieces(segment: Segment) -> list[Piece]:
    # A post-processor may have redacted or otherwise rewritten the text, and left the words as they were.
    words_agree = "".join(word.text for word in segment.words).split() == segment.text.split()
    parts: Sequence[Word | Segment] = segment.words if words_agree else [segment]
    first, *rest = (piece for part in parts for piece in spread(Piece(printable(part.text), part.start, part.end)))
    return [first._replace(text=missing_space("".join(piece.text for piece in (first, *rest))) + first.text), *rest]


def _is_right_to_left(passage: _Passage) -> bool:
    text = "".join(piece.text for piece in passage.pieces)
    count = len(_RIGHT_TO_LEFT_LETTER.findall(text))
    return count > (0 if passage.language in _RIGHT_TO_LEFT_LANGUAGES else sum(map(str.isalpha, text)) / 2)
