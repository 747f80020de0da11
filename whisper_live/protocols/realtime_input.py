"""OpenAI's Realtime transcription: what a client sends."""

import base64
from dataclasses import replace
from enum import Enum
from typing import Annotated, Literal

from pydantic import Field

from whisper_live.audio.format import AudioFormat
from whisper_live.protocols.fields import FieldError, Fields, Message, Milliseconds, Pause, Rate, checked
from whisper_live.protocols.openai import Hints
from whisper_live.session.options import SessionOptions, VadOptions

_LATENCIES = {"minimal": "low", "low": "low", "medium": "balanced", "high": "accurate", "xhigh": "accurate"}


class Buffer(Enum):
    COMMIT = "input_audio_buffer.commit"
    CLEAR = "input_audio_buffer.clear"


class _Format(Fields):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: Rate = 24_000


class _Transcription(Hints):
    delay: Literal["minimal", "low", "medium", "high", "xhigh"] | None = None


class _TurnDetection(Fields):
    type: Literal["server_vad", "semantic_vad"] = "server_vad"
    threshold: Annotated[float, Field(ge=0, le=1)] = VadOptions().threshold
    prefix_padding_ms: Milliseconds = round(VadOptions().lead_ms)
    silence_duration_ms: Pause | None = None


class Settings(Fields):
    """A session's `audio.input`."""

    format: _Format = _Format()
    transcription: _Transcription = _Transcription()
    turn_detection: _TurnDetection | None = None

    @classmethod
    def initial(cls, model: str | None) -> "Settings":
        return checked(cls, {"transcription": {"model": model}, "turn_detection": {}})

    @property
    def audio(self) -> AudioFormat:
        if self.format.type == "audio/pcm":
            return AudioFormat("int16", self.format.rate)
        return AudioFormat("mulaw" if self.format.type == "audio/pcmu" else "alaw", 8_000)

    def options(self, start_sample: int) -> SessionOptions:
        vad = VadOptions()
        if turns := self.turn_detection:
            vad = replace(
                vad, threshold=turns.threshold, lead_ms=turns.prefix_padding_ms, pause_ms=turns.silence_duration_ms
            )
        latency = _LATENCIES.get(self.transcription.delay or "")
        return self.transcription.session(vad=vad, latency=latency, start_sample=start_sample)

    def as_fields(self) -> Message:
        fields: Message = {"turn_detection": None} | self.model_dump(exclude_none=True)
        fields["transcription"]["languages"] = tuple(filter(None, self.transcription.languages))
        return fields if self.format.type == "audio/pcm" else fields | {"format": {"type": self.format.type}}

    def updated(self, event: Message) -> "Settings":
        """Only what the event names changes."""
        given, path = event, ""
        for key in ("session", "audio", "input"):
            given = given.get(key) or {}
            if not isinstance(given, dict):
                raise FieldError(path + key, "it must be an object")
            path += f"{key}."
        fields = self.as_fields()
        if isinstance(hints := given.get("transcription"), dict):
            kept = fields["transcription"] | ({"language": None} if "languages" in hints else {})
            given = given | {"transcription": kept | hints}
        return checked(Settings, fields | given, path)


def parse_event(event: Message, settings: Settings) -> Settings | Buffer | bytes:
    """New settings, an order for the buffer, or audio. Raises a FieldError."""
    match event["type"]:
        case "input_audio_buffer.append":
            try:
                return base64.b64decode(event["audio"], validate=True)
            except (KeyError, TypeError, ValueError):
                raise FieldError("audio", "it must be a string of base64") from None
        case "session.update":
            return settings.updated(event)
        case Buffer.COMMIT.value | Buffer.CLEAR.value:
            return Buffer(event["type"])
    known = "session.update and input_audio_buffer.append, .commit and .clear"
    raise FieldError("type", f"this server only transcribes, and takes {known}, not {event['type']!r:.60}")
