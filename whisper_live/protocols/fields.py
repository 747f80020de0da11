"""Checking what a client sends, for the protocols of other services."""

import json
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from whisper_live.audio.format import MAX_CHANNELS, MAX_RATE, MIN_RATE
from whisper_live.errors import OptionError
from whisper_live.session.options import LATENCIES, MAX_PROMPT_CHARACTERS
from whisper_live.whisper.languages import language_code

Message: TypeAlias = dict[str, Any]

MIN_PAUSE_MS = LATENCIES["low"].pause_ms
"""Clients that were written for word-by-word models ask for 25 ms, which would cut Whisper's sentences to shreds."""


def _fits_a_prompt(terms: tuple[str, ...]) -> tuple[str, ...]:
    if sum(map(len, terms)) > MAX_PROMPT_CHARACTERS:
        raise OptionError(f"they are longer than the limit of {MAX_PROMPT_CHARACTERS} characters in all")
    return terms


Name = Annotated[str, Field(max_length=256)]
Language = Annotated[Name | None, AfterValidator(language_code)]
Prompt = Annotated[str, Field(max_length=MAX_PROMPT_CHARACTERS)]
Terms = Annotated[tuple[Prompt, ...], Field(max_length=1000), AfterValidator(_fits_a_prompt)]
Milliseconds = Annotated[int, Field(ge=0, le=60_000)]
Pause = Annotated[Milliseconds, AfterValidator(lambda pause_ms: max(pause_ms, MIN_PAUSE_MS))]
Rate = Annotated[int, Field(ge=MIN_RATE, le=MAX_RATE)]
Channels = Annotated[int, Field(ge=1, le=MAX_CHANNELS)]


class FieldError(OptionError):
    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"{field}: {cause}")
        self.field = field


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
    """Raises a FieldError. `within` is the path to these fields, with its last dot."""
    try:
        return model.model_validate(fields)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        field = ".".join(part for part in error["loc"] if isinstance(part, str))
        raise FieldError(within + field, error["msg"].removeprefix("Value error, ")) from None


def typed_message(text: str | bytes) -> Message:
    """A JSON object whose `type` is a string."""
    try:
        message = json.loads(text)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict) or not isinstance(message.get("type"), str):
        raise OptionError("A message must be a JSON object with a 'type'")
    return message
