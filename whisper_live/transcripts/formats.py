"""The table of formats that a transcript is written in, and the two simplest: plain text and JSON."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

from whisper_live.errors import OptionError
from whisper_live.transcripts.documents import Markdown, Table, WordDocument
from whisper_live.transcripts.segments import Segment, label, missing_space, printable
from whisper_live.transcripts.subtitle_style import DEFAULT_STYLE, SubtitleStyle
from whisper_live.transcripts.subtitles import Subtitles


class Renderer(Protocol):
    """Builds one file. The costly work is done once for each segment, so `content` is quick."""

    def add(self, segment: Segment) -> None: ...

    def content(self, origin: Mapping[str, Any], will_grow: bool) -> str | bytes:
        """Return the whole file. With `will_grow`, more segments should change little of this content.

        `origin` says where the text comes from. JSON holds all of it, and a document shows its `title` and `date`.
        """


class _PlainText:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._last_label: str | None = None

    def add(self, segment: Segment) -> None:
        name = label(segment)
        prefix = f"{name}: " if name and name != self._last_label else ""
        self._last_label = name if segment.text.strip() else self._last_label
        self._lines.append(f"{prefix}{printable(segment.text).strip()}\n")

    def content(self, origin: Mapping[str, Any], will_grow: bool) -> str:
        return "".join(self._lines)


class _Json:
    def __init__(self) -> None:
        self._texts: list[str] = []
        self._objects: list[str] = []

    def add(self, segment: Segment) -> None:
        self._texts.append(missing_space(segment.text) + segment.text)
        content = json.dumps(_as_json(segment), ensure_ascii=False, indent=2)
        self._objects.append(f"\n{content}".replace("\n", "\n    "))

    def content(self, origin: Mapping[str, Any], will_grow: bool) -> str:
        text = json.dumps("".join(self._texts).strip(), ensure_ascii=False)
        segments = ",".join(self._objects) + "\n  " * bool(self._objects)
        head = json.dumps(origin, ensure_ascii=False, indent=2)[1:-2] + "," if origin else ""
        # Spaces leave room for the text to grow, so that the segments after it move only when it has doubled.
        size_bytes = len(text.encode(errors="replace"))
        room = " " * (2 ** size_bytes.bit_length() - size_bytes) if will_grow else ""
        return f'{{{head}\n  "text": {text},{room}\n  "segments": [{segments}]\n}}\n'


_RENDERERS: dict[str, Callable[[], Renderer]] = {
    "txt": _PlainText,
    "json": _Json,
    "md": Markdown,
    "docx": WordDocument,
    "csv": Table,
}
SUBTITLE_FORMATS = "srt", "vtt"
FORMATS = (*SUBTITLE_FORMATS, *_RENDERERS)
"""The extensions of the files that can be written."""


def renderer_for(
    form: str,
    style: SubtitleStyle = DEFAULT_STYLE,
    origin: Mapping[str, Any] | None = None,
    segments: Iterable[Segment] = (),
) -> Renderer:
    """Return a renderer for one of FORMATS that holds the segments. Only subtitles have a style."""
    if form not in FORMATS:
        raise OptionError(f"a transcript's format is one of {', '.join(FORMATS)}, not {form!r}")
    renderer = Subtitles(form, style, origin or {}) if form in SUBTITLE_FORMATS else _RENDERERS[form]()
    for segment in segments:
        renderer.add(segment)
    return renderer


def limit_report(renderer: Renderer, path: Path) -> str | None:
    """Return a message that names the cues of a subtitle file which break a limit, if there are any."""
    report = renderer.report() if isinstance(renderer, Subtitles) else None
    return report and f"In {path}, {report}."


def render_file(
    segments: Iterable[Segment], form: str, origin: Mapping[str, Any] | None = None, style: SubtitleStyle | None = None
) -> str | bytes:
    """Return the whole content of a file in one of FORMATS. Only "docx" gives bytes."""
    if style and form in _RENDERERS:
        raise OptionError(f"a subtitle style goes with srt or vtt, not with {form}")
    return renderer_for(form, style or DEFAULT_STYLE, origin, segments).content(origin or {}, will_grow=False)


def render(
    segments: Iterable[Segment], form: str, origin: Mapping[str, Any] | None = None, style: SubtitleStyle | None = None
) -> str:
    """Return the whole content of a file in one of the formats that are text."""
    if isinstance(content := render_file(segments, form, origin, style), bytes):
        raise OptionError(f"{form} is not text: write it with Transcript.save")
    return content


def _as_json(segment: Segment) -> dict[str, Any]:
    speaker = {"speaker": segment.speaker} if segment.speaker else {}
    words = [
        {"word": word.text, "start": word.start, "end": word.end, "probability": word.probability, **speaker}
        for word in segment.words
    ]
    fields = {"start": segment.start, "end": segment.end, "text": segment.text, "language": segment.language, **speaker}
    optional = {"channel": segment.channel, "channel_name": segment.channel_name, "words": words or None}
    return fields | {name: value for name, value in optional.items() if value is not None}
