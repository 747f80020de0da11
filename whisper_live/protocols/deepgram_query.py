"""Deepgram's live API: the query of a connection."""

import re
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import field_validator

from whisper_live.audio.format import CONTAINER, AudioFormat
from whisper_live.protocols.fields import (
    Channels,
    FieldError,
    Fields,
    Language,
    Message,
    Milliseconds,
    Name,
    Pause,
    Rate,
    Terms,
    checked,
)
from whisper_live.session.options import SessionOptions, VadOptions

_PCM = {"linear16": "int16", "linear32": "float32", "mulaw": "mulaw", "alaw": "alaw"}


class Query(Fields):
    model: Name | None = None
    language: Language = "en"
    encoding: Literal["linear16", "linear32", "mulaw", "alaw", "flac", "opus", "ogg-opus"] | None = None
    sample_rate: Rate | None = None
    channels: Channels = 1
    interim_results: bool = False
    endpointing: Pause | None = None
    marks_turns: bool = True
    """False for `endpointing=false`."""
    utterance_end_ms: Milliseconds | None = None
    vad_events: bool = False
    keyterm: Terms = ()

    @field_validator("endpointing", mode="before")
    @classmethod
    def _switch_is_no_length(cls, value: Any) -> Any:
        return None if str(value).lower() in ("true", "false") else value

    @property
    def audio(self) -> AudioFormat:
        if self.encoding in _PCM and self.sample_rate:
            return AudioFormat(_PCM[self.encoding], self.sample_rate, self.channels)
        return AudioFormat(CONTAINER)

    def options(self) -> SessionOptions:
        return SessionOptions(
            languages=(self.language,) if self.language else (),
            language_per_turn=not self.language,
            hotwords=", ".join(self.keyterm),
            word_times=True,
            vad=VadOptions(pause_ms=self.endpointing),
            partials=self.interim_results,
        )


def parse_query(items: Iterable[tuple[str, str]]) -> Query:
    """Raises a FieldError."""
    fields: Message = dict(items := list(items))
    # A keyword may end in a weight, for which a prompt has no use.
    keywords = [re.sub(r":-?[\d.]+$", "", value) for name, value in items if name == "keywords"]
    fields["keyterm"] = [value for name, value in items if name == "keyterm"] + keywords
    fields["marks_turns"] = fields.get("endpointing", "").lower() != "false"
    query = checked(Query, fields)
    if query.encoding in _PCM and not query.sample_rate:
        raise FieldError("sample_rate", f"it is required with the encoding {query.encoding}")
    return query
