"""The formats that a transcript is written in, with the two simplest: plain text and JSON."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from whisper_live.errors import OptionError
from whisper_live.transcripts.segments import Segment, label, printable
from whisper_live.transcripts.subtitles import Subtitles

FORMATS = ("txt", "json", "srt", "vtt")


class Renderer:
    """Builds a file in one of FORMATS. The costly work is done once for each segment, so `content` is quick."""

    def __init__(self, form: str) -> None:
        if form not in FORMATS:
            raise OptionError(f"a transcript's format is one of {', '.join(FORMATS)}, not {form!r}")
        self._form = form
        self._texts: list[str] = []
        self._json_objects: list[str] = []
        self._subtitles = Subtitles(form)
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
            self._subtitles.add(segment)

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
        return self._subtitles.content()


def render(segments: Sequence[Segment], form: str, origin: Mapping[str, Any] | None = None) -> str:
    """Return the whole content of a file in one of FORMATS. `origin` has further keys for JSON."""
    renderer = Renderer(form)
    for segment in segments:
        renderer.add(segment)
    return renderer.content(origin)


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
