"""Validation of the options that clients send, shared by all protocols."""

import json
from http import HTTPStatus
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from whisper_live.audio.format import MAX_CHANNELS, MAX_RATE, MIN_RATE
from whisper_live.errors import OptionError
from whisper_live.session.options import LATENCIES, MAX_PROMPT_CHARACTERS
from whisper_live.whisper.languages import language_code

Message: TypeAlias = dict[str, Any]

MIN_PAUSE_MS = LATENCIES["low"].pause_ms
"""Clients written for word-by-word models ask for 25 ms, which would split sentences and cost Whisper its context."""


def _fits_a_prompt(terms: tuple[str, ...]) -> tuple[str, ...]:
    if sum(map(len, terms)) > MAX_PROMPT_CHARACTERS:
        raise OptionError(f"they are longer than the limit of {MAX_PROMPT_CHARACTERS} characters in all")
    return terms


Name = Annotated[str, Field(max_length=256)]
Language = Annotated[Name | None, AfterValidator(language_code)]
Prompt = Annotated[str, Field(max_length=MAX_PROMPT_CHARACTERS)]
Terms = Annotated[tuple[Prompt, ...], Field(max_length=1000), AfterValidator(_fits_a_prompt)]
Probability = Annotated[float, Field(ge=0, le=1)]
Milliseconds = Annotated[int, Field(ge=0, le=60_000)]
Pause = Annotated[Milliseconds, AfterValidator(lambda pause_ms: max(pause_ms, MIN_PAUSE_MS))]
Rate = Annotated[int, Field(ge=MIN_RATE, le=MAX_RATE)]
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


_Model = TypeVar("_Model", bound=Fields)


def checked(model: type[_Model], fields: Message, within: str = "") -> _Model:
    """Validate fields, or raise a FieldError. `within` is put before the field's name in that error."""
    try:
        return model.model_validate(fields)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        field = ".".join(part for part in error["loc"] if isinstance(part, str) and part.isidentifier())
        raise FieldError(within + field, error["msg"].removeprefix("Value error, ")) from None


def typed_message(text: str | bytes) -> Message:
    """Parse a JSON object whose `type` is a string, or raise an OptionError."""
    try:
        message = json.loads(text)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict) or not isinstance(message.get("type"), str):
        raise OptionError("A message must be a JSON object with a 'type'")
    return message
