"""Reads a saved transcript back into segments. To read another format, add its function to `_READERS`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from whisper_live.errors import OptionError
from whisper_live.transcripts.decoding import Warn, parse_file
from whisper_live.transcripts.segments import Segment, Word
from whisper_live.transcripts.subtitle_reading import read_subtitles

JSON_FORMAT_VERSION = 1
"""The `format_version` that is written. A file without that key is of version 1."""
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class SavedTranscript(NamedTuple):
    segments: list[Segment]
    origin: dict[str, Any]
    """What the file says of where its text comes from, such as its `title`, `date` and `model`."""


def read_transcript(path: Path, warn: Warn) -> SavedTranscript:
    """Read a file in the format that its extension names. `warn` is told what is not kept. Raises OptionError."""
    if (read := _READERS.get(path.suffix[1:].lower())) is None:
        raise OptionError(f"cannot read {path}: a saved transcript must end in one of .{', .'.join(_READERS)}")
    return parse_file(path, read, warn, "a transcript")


class _JsonWord(msgspec.Struct):
    word: str
    start: _Seconds
    end: _Seconds
    probability: float = 1.0


class _JsonSegment(msgspec.Struct):
    text: str
    start: _Seconds
    end: _Seconds
    words: list[_JsonWord] | None = None
    language: str | None = None
    channel: Annotated[int, msgspec.Meta(ge=0)] | None = None
    speaker: str | None = None
    channel_name: str | None = None


class _JsonOptions(msgspec.Struct):
    translate: bool = False
    translate_to: tuple[str, ...] | str = ()
    redact: tuple[str, ...] | str | None = None


class _JsonFile(msgspec.Struct):
    segments: list[_JsonSegment]
    format_version: int = 1
    title: str | None = None
    date: str | None = None
    options: _JsonOptions | None = None


def _read_json(content: bytes, warn: Warn) -> SavedTranscript:
    fields = json.loads(content)
    file = msgspec.convert(fields, _JsonFile, strict=False)
    if file.format_version > JSON_FORMAT_VERSION:
        raise ValueError("it was written by a newer version of whisper-live")
    segments = []
    for each in file.segments:
        words = tuple(Word(one.word, one.start, one.end, one.probability, each.speaker) for one in each.words or ())
        segments.append(replace(Segment(**msgspec.structs.asdict(each)), words=words))
    return SavedTranscript(segments, {key: value for key, value in fields.items() if key not in ("text", "segments")})


def _read_subtitles(content: bytes, warn: Warn) -> SavedTranscript:
    return SavedTranscript(read_subtitles(content, warn), {"format_version": JSON_FORMAT_VERSION})


_READERS = {"json": _read_json, "srt": _read_subtitles, "vtt": _read_subtitles}
"""By extension. A reader takes the file's bytes and `warn`. It raises ValueError with the cause of a fault."""
READ_FORMATS = tuple(_READERS)
