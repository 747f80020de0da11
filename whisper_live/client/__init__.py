"""The Python client. docs/clients.md describes these names. The modules in this package are internal."""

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
from whisper_live.client.whisperlive import (
    Client,
    StreamingTranscriptionClient,
    TranscriptionClient,
    TranscriptionTeeClient,
)
from whisper_live.transcripts import Segment, Word, render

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
    "Transcriber",
    "TranscriptionClient",
    "TranscriptionTeeClient",
    "Translation",
    "Word",
    "render",
]
