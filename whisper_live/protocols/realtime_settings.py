"""The settings of a session of OpenAI's Realtime API, in its present form and in that of its beta."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator

from whisper_live.audio.format import AudioFormat
from whisper_live.errors import FieldError, OptionError
from whisper_live.protocols.adapter_options import AdapterOptions, no_place_for
from whisper_live.protocols.base import ConnectionInfo, Setup
from whisper_live.protocols.fields import Fields, Message, Milliseconds, Pause, Probability, Rate
from whisper_live.protocols.options import Given
from whisper_live.session.options import SemanticTurns

_LATENCIES = {"minimal": "low", "low": "low", "medium": "balanced", "high": "accurate", "xhigh": "accurate"}
_LONGEST_PAUSES_MS = {"low": 8000, "medium": 4000, "auto": 4000, "high": 2000}
"""For each `eagerness` of `semantic_vad`, as at OpenAI."""
_OLDER_FORMATS = {"pcm16": "audio/pcm", "g711_ulaw": "audio/pcmu", "g711_alaw": "audio/pcma"}
"""The `format.type` for each `input_audio_format` of the API's beta."""
_MODELS_WITHOUT_VAD = "gpt-live-transcribe", "gpt-realtime-whisper"
"""At OpenAI, choosing one of these turns server VAD off. LiveKit relies on that, and commits each turn itself."""
_GROUPS = "session", "audio", "input", "transcription", "input_audio_transcription"
"""The objects of a `session.update` that only hold further settings."""


class _Format(Fields):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: Rate = 24_000


class _TurnDetection(Fields):
    type: Literal["server_vad", "semantic_vad"] = "server_vad"
    threshold: Probability | None = None
    prefix_padding_ms: Milliseconds | None = None
    silence_duration_ms: Pause | None = None
    eagerness: Literal["low", "medium", "high", "auto"] | None = None


def _older_format(given: Any) -> Any:
    if isinstance(given, str) and given not in _OLDER_FORMATS:
        raise OptionError(f"{given!r:.40} is none of {', '.join(_OLDER_FORMATS)}")
    return {"type": _OLDER_FORMATS[given]} if isinstance(given, str) else given


class Settings(AdapterOptions):
    """What the query sets and a `session.update` can change. An option may stand in any of the session's objects."""

    synonyms: ClassVar = AdapterOptions.synonyms | {
        "keywords": "hotwords",
        "input_audio_format": "format",
        "turn_detection": "turns",
    }
    inert: ClassVar = "token", "intent", "type", "event_id", "id", "object"
    lacks: ClassVar = no_place_for("translate_to", "separate_channels")

    format: Annotated[_Format, BeforeValidator(_older_format)] = _Format()
    turns: _TurnDetection | None = None
    """None for manual commits."""
    delay: Literal["minimal", "low", "medium", "high", "xhigh"] | None = None

    def changed(self, changes: Given) -> Self:
        """Like `updated`, but with what OpenAI's model names imply."""
        items = list(changes)
        model = next((str(value) for name, value in items if name.endswith("model") and value), "")
        if model.endswith("-diarize"):
            items.append(("speakers", True))
        if model.startswith(_MODELS_WITHOUT_VAD) and model != self.model:
            items.append(("turn_detection", None))  # This yields to a value that the client gives.
        settings = self.updated(items)
        if self.speakers and not settings.speakers:
            raise FieldError("speakers", "once they are labelled, that cannot be turned off")
        return settings

    def setup(self, info: ConnectionInfo) -> Setup:
        turns = self.turns or _TurnDetection()
        semantic = SemanticTurns(max_pause_ms=_LONGEST_PAUSES_MS[turns.eagerness or "auto"])
        session = self.session(
            vad=self.vad(
                threshold=turns.threshold, lead_ms=turns.prefix_padding_ms, pause_ms=turns.silence_duration_ms
            ),
            semantic_turns=semantic if turns.type == "semantic_vad" else None,
            latency=_LATENCIES.get(self.delay or "", self.latency),
        )
        if self.format.type == "audio/pcm":
            return self.build_setup(info, session, AudioFormat("int16", self.format.rate))
        encoding = "mulaw" if self.format.type == "audio/pcmu" else "alaw"
        return self.build_setup(info, session, AudioFormat(encoding, 8_000))

    def as_fields(self) -> Message:
        """The object `session.audio.input`."""
        transcription = self.model_dump(include={"model", "language", "delay"}, exclude_none=True)
        transcription["languages"] = tuple(filter(None, self.languages))
        vad = self.vad()
        turns = {"threshold": vad.threshold, "prefix_padding_ms": round(vad.lead_ms)}
        return {
            "format": self.format.model_dump(exclude=None if self.format.type == "audio/pcm" else {"rate"}),
            "transcription": transcription | {"prompt": self.initial_prompt, "keywords": self.hotwords},
            "turn_detection": self.turns and turns | self.turns.model_dump(exclude_none=True),
        }


def settings_in(fields: Message, path: str = "") -> Iterator[tuple[str, Any]]:
    """All settings of an update, at any depth, each with its path."""
    if path.count(".") >= len(_GROUPS):
        raise FieldError(path.removesuffix("."), "it is nested too deeply")
    for name, value in fields.items():
        if name not in _GROUPS:
            yield path + name, value
        elif isinstance(value, dict):
            yield from settings_in(value, f"{path}{name}.")
        elif value:
            raise FieldError(path + name, "it must be an object")
