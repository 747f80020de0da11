"""The first message of WhisperLive's protocol."""

import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from whisper_live.audio import to_samples
from whisper_live.audio.format import CONTAINER, MAX_CHANNELS, MAX_RATE, MIN_RATE, AudioFormat
from whisper_live.audio.pcm import PCM_WIDTHS
from whisper_live.errors import OptionError
from whisper_live.session.options import LATENCIES, MAX_PROMPT_CHARACTERS, SessionOptions, VadOptions
from whisper_live.whisper.languages import language_code

MAX_HANDSHAKE_BYTES = 4 * 2**20
"""`known_speakers` may carry recordings."""
MAX_NESTING = 16

_Prompt = Annotated[str, Field(max_length=MAX_PROMPT_CHARACTERS)]
_Name = Annotated[str, Field(max_length=256)]
_Probability = Annotated[float, Field(ge=0, le=1)]
_Milliseconds = Annotated[float, Field(ge=0, le=60_000)]


@dataclass(frozen=True, slots=True)
class Handshake:
    uid: str | int | None
    model: str | None
    options: SessionOptions
    audio: AudioFormat
    format_declared: bool
    last_segments: int
    """How many completed segments each message repeats. Zero means all."""
    progress: bool
    """Whether the client follows `final_until`, and so needs none of the allowances that older ones do."""
    expects_language: bool
    warnings: tuple[str, ...]


class HandshakeError(OptionError):
    """WhisperLive's Python client ignores a message without its `uid`, so the error keeps that if it can."""

    def __init__(self, message: str, uid: object = None) -> None:
        super().__init__(message)
        self.uid = uid


class _Fields(BaseModel):
    model_config = ConfigDict(extra="ignore", hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {key: value for key, value in fields.items() if value is not None and value != ""}


class _Vad(_Fields):
    """faster-whisper's names, of all its versions."""

    threshold: _Probability | None = Field(default=None, validation_alias=AliasChoices("threshold", "onset"))
    neg_threshold: _Probability | None = Field(default=None, validation_alias=AliasChoices("neg_threshold", "offset"))
    min_speech_duration_ms: _Milliseconds | None = None
    min_silence_duration_ms: _Milliseconds | None = None
    speech_pad_ms: _Milliseconds | None = None
    max_speech_duration_s: Annotated[float, Field(gt=0)] | None = None

    def options(self) -> VadOptions:
        given: dict[str, Any] = {
            "threshold": self.threshold,
            "end_threshold": self.neg_threshold,
            "min_speech_ms": self.min_speech_duration_ms,
            "pause_ms": self.min_silence_duration_ms,
            "lead_ms": self.speech_pad_ms,
            "max_speech_s": self.max_speech_duration_s,
        }
        return VadOptions(**{name: value for name, value in given.items() if value is not None})


class _Hello(_Fields):
    uid: _Name | int | None = None
    model: _Name | None = None
    language: _Name | None = None
    languages: Annotated[list[_Name], Field(max_length=128)] = []
    language_per_turn: bool = False
    task: Literal["transcribe", "translate"] = "transcribe"
    initial_prompt: _Prompt = ""
    hotwords: _Prompt = ""
    word_timestamps: bool = False
    vad_parameters: _Vad = _Vad()
    latency: _Name | None = None
    audio_format: _Name | None = None
    sample_rate: Annotated[int, Field(ge=MIN_RATE, le=MAX_RATE)] = AudioFormat().rate
    channels: Annotated[int, Field(ge=1, le=MAX_CHANNELS)] = 1
    send_last_n_segments: Annotated[int, Field(ge=0, le=10**9)] = 10
    live: bool = True
    progress: bool = False
    time_offset: Annotated[float, Field(ge=0, le=1e9)] = 0
    context: _Prompt = ""
    enable_translation: bool = False
    target_language: _Name = "fr"
    enable_diarization: bool = False

    @field_validator("hotwords", mode="before")
    @classmethod
    def _join_list(cls, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) and all(isinstance(word, str) for word in value) else value


def parse_handshake(message: str | bytes, default_encoding: str) -> Handshake:
    """Raises a HandshakeError that names the field or the limit. Unknown fields are ignored."""
    fields = _json_object(message)
    try:
        return _handshake(_Hello.model_validate(fields), default_encoding)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        field = ".".join(map(str, error["loc"][: 2 if error["loc"][:1] == ("vad_parameters",) else 1]))
        cause = f"Handshake field {field}: {error['msg']}".replace(" or instance of _Vad", "")
    except OptionError as error:
        cause = f"Handshake field {error}"
    uid = fields.get("uid")
    raise HandshakeError(cause, uid[:256] if isinstance(uid, str) else None)


def _handshake(hello: _Hello, default_encoding: str) -> Handshake:
    encodings = {name: name for name in PCM_WIDTHS} | {"webm": CONTAINER, "ogg": CONTAINER}
    _require("audio_format", hello.audio_format, encodings)
    _require("latency", hello.latency, LATENCIES)
    language = language_code(hello.language)
    allowed = tuple(dict.fromkeys(filter(None, map(language_code, hello.languages))))

    warnings = []
    into_english = hello.enable_translation and hello.target_language.lower().partition("-")[0] in ("en", "english")
    if hello.enable_translation and not into_english:
        warnings.append("This server translates only into English (task 'translate'), so it transcribes")
    if hello.enable_diarization:
        warnings.append("This server does not label speakers, so it only transcribes")

    return Handshake(
        uid=hello.uid,
        model=hello.model,
        options=SessionOptions(
            languages=(language,) if language else allowed,
            language_per_turn=hello.language_per_turn,
            translate=hello.task == "translate" or into_english,
            prompt=hello.initial_prompt,
            hotwords=hello.hotwords,
            word_times=hello.word_timestamps,
            latency=hello.latency,
            vad=hello.vad_parameters.options(),
            live=hello.live,
            start_sample=to_samples(hello.time_offset),
            history=hello.context,
        ),
        audio=AudioFormat(encodings[hello.audio_format or default_encoding], hello.sample_rate, hello.channels),
        format_declared=hello.audio_format is not None,
        last_segments=hello.send_last_n_segments,
        progress=hello.progress,
        expects_language=language is None,
        warnings=tuple(warnings),
    )


def _require(field: str, value: str | None, choices: dict[str, Any]) -> None:
    if value is not None and value not in choices:
        raise OptionError(f"{field}: {value!r:.40} is none of {', '.join(choices)}")


def _json_object(message: str | bytes) -> dict[str, Any]:
    if len(message) > MAX_HANDSHAKE_BYTES:
        raise HandshakeError(f"The handshake is larger than the limit of {MAX_HANDSHAKE_BYTES // 2**20} MiB")
    too_deep = HandshakeError(f"The handshake is nested deeper than the limit of {MAX_NESTING} levels")
    try:
        fields = json.loads(message)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        cause = f"it is not valid JSON ({error})" if isinstance(message, str) else "these bytes are not JSON"
        raise HandshakeError(f"The first message must be a JSON object of options, but {cause}") from None
    if not isinstance(fields, dict):
        raise HandshakeError(f"The first message must be a JSON object of options, not a {type(fields).__name__}")
    level: list[Any] = [fields]
    for _ in range(MAX_NESTING):
        members = (member for node in level for member in (node.values() if isinstance(node, dict) else node))
        level = [member for member in members if isinstance(member, dict | list)]
    if level:
        raise too_deep
    return fields
