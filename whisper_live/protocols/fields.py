"""The types of the values that clients send, and the forms of text that several protocols share."""

import base64
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from whisper_live.audio import to_seconds
from whisper_live.audio.format import MAX_CHANNELS, MAX_RATE, MIN_RATE
from whisper_live.enrich.redaction import KINDS
from whisper_live.errors import FieldError, OptionError
from whisper_live.recognition.languages import language_tag
from whisper_live.recognition.text import is_punctuation
from whisper_live.session.events import speaker_number
from whisper_live.session.options import LATENCIES, MAX_PROMPT_CHARACTERS

Message: TypeAlias = dict[str, Any]

MIN_PAUSE_MS = LATENCIES["low"].pause_ms
"""Clients written for word-by-word models ask for 25 ms, which would split sentences and cost the model its context."""
MAX_TERMS = 4000
MAX_TERM_CHARACTERS = 64_000
"""For all hotwords together."""
MAX_REPLACEMENTS = 200
MAX_TARGETS = 8
_WIDE_PUNCTUATION = re.compile("[\u3001\u3002\uff01\uff0c\uff1a\uff1b\uff1f]")
"""The commas and stops of Chinese and Japanese, which have no space after them."""
_MEANINGFUL_MARKS = "%&#@[]"
"""Unicode counts these as punctuation, but they stand for words. The brackets are those of the redaction mark."""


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
    if code := language_tag(name):
        return code
    raise OptionError(f"{name!r:.40} names no language to translate into")


@dataclass(frozen=True)
class _Choice(AfterValidator):
    """A validator that shows its choices in the API's descriptions."""

    choices: tuple[str, ...]

    def __get_pydantic_json_schema__(self, schema: Any, handler: Callable[[Any], Message]) -> Message:
        return handler(schema) | {"enum": list(self.choices)}


def one_of(*choices: str) -> AfterValidator:
    def check(value: str) -> str:
        if value not in choices:
            raise OptionError(f"{value!r:.40} is none of {', '.join(choices)}")
        return value

    return _Choice(check, choices)


def _spellings(given: Any) -> Any:
    """Join objects of spellings, and strings in Deepgram's form, `phrase:spelling`. A phrase alone is deleted."""
    spellings: dict[str, Any] = {}
    for part in given if isinstance(given, list) else [given]:
        if not isinstance(part, dict | str):
            raise OptionError("it must be an object of spellings, or a list of 'phrase:spelling'")
        spellings.update(part if isinstance(part, dict) else [part.partition(":")[::2]])
    return spellings


def split_at_commas(given: Any) -> Any:
    if not isinstance(given, list):
        return given
    return [item for part in given for item in (map(str.strip, part.split(",")) if isinstance(part, str) else [part])]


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
Languages = Annotated[tuple[Language, ...], Field(max_length=128), BeforeValidator(split_at_commas)]
Targets = Annotated[
    tuple[Annotated[Name, AfterValidator(target_language)], ...],
    Field(max_length=MAX_TARGETS),
    BeforeValidator(split_at_commas),
]
Redactions = Annotated[tuple[str, ...], BeforeValidator(redaction_kinds)]
Spellings = Annotated[
    dict[Annotated[Name, Field(pattern=r"\w")], Name], Field(max_length=MAX_REPLACEMENTS), BeforeValidator(_spellings)
]
Prompt = Annotated[str, Field(max_length=MAX_PROMPT_CHARACTERS)]
Terms = Annotated[
    tuple[Annotated[str, Field(max_length=MAX_TERM_CHARACTERS)], ...],
    Field(max_length=MAX_TERMS),
    AfterValidator(_check_total_length),
]
Seconds = Annotated[float, Field(ge=0, le=1e9)]
Probability = Annotated[float, Field(ge=0, le=1)]
Milliseconds = Annotated[int, Field(ge=0, le=60_000)]
Pause = Annotated[Milliseconds, AfterValidator(lambda pause_ms: max(pause_ms, MIN_PAUSE_MS))]
Rate = Annotated[int, Field(ge=MIN_RATE, le=MAX_RATE)]
SpeakerName = Annotated[Name, AfterValidator(_speaker_name)]
Clip = Annotated[bytes, BeforeValidator(_clip)]
Channels = Annotated[int, Field(ge=1, le=MAX_CHANNELS)]


class LimitError(OptionError):
    """A request is too large or too slow."""

    def __init__(self, message: str, status: HTTPStatus = HTTPStatus.REQUEST_ENTITY_TOO_LARGE) -> None:
        super().__init__(message)
        self.status = status


class Fields(BaseModel):
    """Null or an empty string means the default. `Options.read` deals with unknown fields before this drops them."""

    model_config = ConfigDict(extra="ignore", hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_unset(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            raise OptionError("it must be an object")
        return {key: value for key, value in fields.items() if value not in (None, "")}


_Model = TypeVar("_Model", bound=Fields)


def checked(model: type[_Model], fields: Message, names: Mapping[str, str] | None = None) -> _Model:
    """Validate fields, or raise a FieldError. `names` has what the client called a field, for use in that error."""
    try:
        return model.model_validate(fields)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        first, *inner = [part for part in error["loc"] if isinstance(part, str) and part.isidentifier()] or ["options"]
        field = ".".join([(names or {}).get(first, first), *inner])
        raise FieldError(field, error["msg"].removeprefix("Value error, ")) from None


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


def unpunctuated(text: str) -> str:
    """Text in lower case, without punctuation. That inside a word or a number, as in "don't" or "3.5", stays."""
    return " ".join(filter(None, map(_without_marks, _WIDE_PUNCTUATION.sub(" ", text).split()))).lower()


def bare_word(word: str) -> str:
    """A word without its punctuation, unless that is all of it."""
    return unpunctuated(word) or word.strip()


def _without_marks(word: str) -> str:
    return word.strip("".join(mark for mark in filter(is_punctuation, word) if mark not in _MEANINGFUL_MARKS))
