"""Timed text, and the files that hold it. Nothing here touches a model or a socket."""

from whisper_live.transcripts.formats import FORMATS, render, render_file
from whisper_live.transcripts.segments import Partial, Segment, Word, full_text, label, printable, timestamp
from whisper_live.transcripts.subtitle_style import SubtitleStyle

__all__ = [
    "FORMATS",
    "Partial",
    "Segment",
    "SubtitleStyle",
    "Word",
    "full_text",
    "label",
    "printable",
    "render",
    "render_file",
    "timestamp",
]
