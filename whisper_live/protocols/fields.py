"""Validation of the options that clients send, shared by all protocols."""

import base64
import json
import unicodedata
from collections.abc import Iterable
from http import HTTPStatus
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from whisper_live.audio import to_seconds
from whisper_live.audio.format import MAX_CHANNELS, MAX_RATE, MIN_RATE
from whisper_live.enrich import Enrichment
from whisper_live.enrich.redaction import KINDS
from whisper_live.enrich.speakers.options import MAX_SPEAKERS, SpeakerOptions
from whisper_live.errors import OptionError
from whisper_live.session.events import speaker_number
from whisper_live.session.options import LATENCIES, MAX_PROMPT_CHARACTERS
from whisper_live.whisper.languages import language_code, language_tag

Message: TypeAlias = dict[str, Any]

MIN_PAUSE_MS = LATENCIES["low"].pause_ms
"""Clients written for word-by-word models ask for 25 ms, which would split sentences and cost Whisper its context."""
MAX_TERMS = 4000
MAX_TERM_CHARACTERS = 64_000
"""For all hotwords together."""
MAX_REPLACEMENTS = 200
MAX_TARGETS = 8


def _check_total_length(terms: tuple[str, ...]) -> tuple[str, ...]:
    if sum(map(len, terms)) > MAX_TERM_CHARACTERS:
        raise OptionError(f"they are longer than the limit of {MAX_TERM_CHARACTERS} characters in all")
    return terms


def redaction_kinds(given: Any) -> tuple[str, ...]:
    """Validate a list of kinds, or a string of them with commas. As at Deepgram, `true` means `numbers`."""
    parts = given if isinstance(given, list | tuple) else [given]
    names = [name.strip() for part in parts for name in str(part).lower().split(",")]
    kinds = dict.fromkeys("numbers" if name == "true" else name for name in names if name not in ("", "false"))
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise OptionError(f"this server cannot redact {unknown[0]!r:.40}, only {', '.join(KINDS)}")
    return tuple(kinds)


def target_language(name: str) -> str:
    if code := language_code(name):
        return code
    raise OptionError(f"{name!r:.40} names no language to translate into")


def _spellings(given: Any) -> Any:
    """Also accept Deepgram's form, a list of `phrase:spelling`. A phrase alone is deleted."""
    if not isinstance(given, list | str):
        return given
    return dict(str(pair).partition(":")[::2] for pair in (given if isinstance(given, list) else [given]))


def _split_at_commas(given: Any) -> Any:
    parts = [given] if isinstance(given, str) else given
    return [name for part in parts for name in str(part).split(",")] if isinstance(parts, list) else given


def _speaker_name(name: str) -> str:
    if not (name := " ".join(name.split())) or speaker_number(name) is not None:
        raise OptionError("a name must not be empty, or be of the form SPEAKER_00")
    return name


def _clip(given: Any) -> Any:
    """Decode an audio file that is given as base64 or as a data URL."""
    if not isinstance(given, str):
        return given
    try:
        return base64.b64decode("".join(given.rpartition(",")[2].split()), validate=True)
    except ValueError:
        raise OptionError("it must be an audio file in base64, or a data URL of one") from None


Name = Annotated[str, Field(max_length=256)]
Language = Annotated[Name | None, AfterValidator(language_tag)]
Targets = Annotated[
    tuple[Annotated[Name, AfterValidator(target_language)], ...],
    Field(max_length=MAX_TARGETS),
    BeforeValidator(_split_at_commas),
]
Prompt = Annotated[str, Field(max_length=MAX_PROMPT_CHARACTERS)]
Terms = Annotated[
    tuple[Annotated[str, Field(max_length=MAX_TERM_CHARACTERS)], ...],
    Field(max_length=MAX_TERMS),
    AfterValidator(_check_total_length),
    BeforeValidator(lambda terms: [terms] if isinstance(terms, str) else terms),
]
Probability = Annotated[float, Field(ge=0, le=1)]
Milliseconds = Annotated[int, Field(ge=0, le=60_000)]
Pause = Annotated[Milliseconds, AfterValidator(lambda pause_ms: max(pause_ms, MIN_PAUSE_MS))]
Rate = Annotated[int, Field(ge=MIN_RATE, le=MAX_RATE)]
SpeakerName = Annotated[Name, AfterValidator(_speaker_name)]
Clip = Annotated[bytes, BeforeValidator(_clip)]
Channels = Annotated[int, Field(ge=1, le=MAX_CHANNELS)]


class FieldError(OptionError):
    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"{field}: {cause}")
        self.field = field


class LimitError(OptionError):
    """A request is too large or too slow."""

    def __init__(self, message: str, status: HTTPStatus = HTTPStatus.REQUEST_ENTITY_TOO_LARGE) -> None:
        super().__init__(message)
        self.status = status


class Fields(BaseModel):
    """Unknown fields are ignored, and null or an empty string means the default."""

    model_config = ConfigDict(extra="ignore", hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_unset(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            raise OptionError("it must be an object")
        return {key: value for key, value in fields.items() if value not in (None, "")}


class EnrichmentFields(Fields):
    """The options for enrichers, which have the same names in every protocol."""

    separate_channels: bool = False
    redact: Annotated[tuple[str, ...], BeforeValidator(redaction_kinds)] = ()
    replace: Annotated[
        dict[Annotated[Name, Field(pattern=r"\w")], Name],
        Field(max_length=MAX_REPLACEMENTS),
        BeforeValidator(_spellings),
    ] = {}
    translate_to: Targets = ()
    speakers: bool = False
    max_speakers: Annotated[int, Field(ge=1, le=MAX_SPEAKERS)] = SpeakerOptions().most
    diarization_threshold: Probability = SpeakerOptions().threshold

    def enrichment(self, **speaker_options: Any) -> Enrichment:
        """`speaker_options` are further fields of SpeakerOptions."""
        speakers = SpeakerOptions(self.max_speakers, self.diarization_threshold, **speaker_options)
        targets = tuple(dict.fromkeys(self.translate_to))
        return Enrichment(
            self.separate_channels, self.redact, self.replace, targets, speakers if self.speakers else None
        )


def refuse(fields: Message, protocol: str, *names: str) -> None:
    """Raise a FieldError if one of these options is asked for, because the protocol could not carry its result."""
    for name in names:
        if str(fields.get(name) or "").lower() not in ("", "false", "0"):
            raise FieldError(name, f"{protocol} has no place for this. The native protocol and uploads have")


_Model = TypeVar("_Model", bound=Fields)


def checked(model: type[_Model], fields: Message, within: str = "") -> _Model:
    """Validate fields, or raise a FieldError. `within` is put before the field's name in that error."""
    try:
        return model.model_validate(fields)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        field = ".".join(part for part in error["loc"] if isinstance(part, str) and part.isidentifier())
        raise FieldError(within + field or "options", error["msg"].removeprefix("Value error, ")) from None


def multi_fields(items: Iterable[tuple[str, str]], *lists: str) -> Message:
    """The fields of a query or a form, where a list repeats its name, with or without brackets."""
    fields: Message = {}
    for name, value in items:
        if (name := name.removesuffix("[]")) not in (*lists, "redact", "replace", "translate_to"):
            fields[name] = value
        elif value:
            fields.setdefault(name, []).append(value)
    return fields


def json_object(text: str | bytes) -> Message:
    """Parse a JSON object. Anything else gives an empty one."""
    try:
        message = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def typed_message(text: str | bytes) -> Message:
    """Parse a JSON object whose `type` is a string, or raise an OptionError."""
    if not isinstance((message := json_object(text)).get("type"), str):
        raise OptionError("A message must be a JSON object with a 'type'")
    return message


def seconds(sample: float) -> float:
    return round(to_seconds(round(sample)), 3)


def bare_word(word: str) -> str:
    """A word in lower case, without the punctuation around it."""
    punctuation = "".join(character for character in word if unicodedata.category(character)[0] in "PZ")
    return (word.strip(punctuation.replace("[", "").replace("]", "")) or word.strip()).lower()
