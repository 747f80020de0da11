"""The Python client. docs/clients.md describes these names. The modules in this package are internal."""

import importlib
from typing import TYPE_CHECKING

from whisper_live.audio.files import AudioFile
from whisper_live.client.devices import Microphone
from whisper_live.client.events import (
    EndOfTurn,
    Event,
    Final,
    Language,
    Notice,
    Partial,
    Progress,
    Ready,
    Reconnecting,
    ServerError,
    Translation,
)
from whisper_live.client.options import Options
from whisper_live.client.transcriber import AsyncTranscriber, Transcriber
from whisper_live.transcripts import Segment, SubtitleStyle, Word, render

if TYPE_CHECKING:
    from whisper_live.compat.client import (
        Client,
        StreamingTranscriptionClient,
        TranscriptionClient,
        TranscriptionTeeClient,
    )

__all__ = [
    "AsyncTranscriber",
    "AudioFile",
    "Client",
    "EndOfTurn",
    "Event",
    "Final",
    "Language",
    "Microphone",
    "Notice",
    "Options",
    "Partial",
    "Progress",
    "Ready",
    "Reconnecting",
    "Segment",
    "ServerError",
    "StreamingTranscriptionClient",
    "SubtitleStyle",
    "Transcriber",
    "TranscriptionClient",
    "TranscriptionTeeClient",
    "Translation",
    "Word",
    "render",
]


def __getattr__(name: str) -> object:
    """Import WhisperLive's classes on first use, since they are built on this package."""
    if name in __all__:
        return getattr(importlib.import_module("whisper_live.compat.client"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
