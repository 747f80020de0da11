"""The options of Deepgram's APIs, which all come in the query."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from whisper_live.audio.format import CONTAINER, AudioFormat
from whisper_live.errors import FieldError
from whisper_live.protocols.adapter_options import AdapterOptions, no_place_for
from whisper_live.protocols.base import ConnectionInfo, Setup
from whisper_live.protocols.fields import Channels, Milliseconds, Pause, Rate, unpunctuated
from whisper_live.protocols.options import Given
from whisper_live.recognition.hotwords import in_quotes, quoted
from whisper_live.session.options import SessionOptions

_PCM = {"linear16": "int16", "linear32": "float32", "mulaw": "mulaw", "alaw": "alaw"}
_NOT_OFFERED = (
    *("search", "numerals", "dictation", "measurements", "detect_entities", "summarize", "sentiment", "topics"),
    *("detect_topics", "custom_topic", "custom_topic_mode", "intents", "custom_intent", "custom_intent_mode"),
)
"""Deepgram's options for what this server does not do."""


class Query(AdapterOptions):
    """The options that all of Deepgram's APIs share."""

    synonyms: ClassVar = AdapterOptions.synonyms | {"keyterm": "hotwords", "language_hint": "languages"}
    # Words are never held back for formatting, and no audio is kept to improve a model.
    inert: ClassVar = "token", "tag", "version", "no_delay", "mip_opt_out"
    tolerated: ClassVar = "filler_words", "profanity_filter"
    lacks: ClassVar = (
        no_place_for("translate_to")
        | dict.fromkeys(["callback", "callback_method"], "this server contacts no other host. Read its response")
        | dict.fromkeys(_NOT_OFFERED, "this server does not offer it")
    )

    encoding: Literal["linear16", "linear32", "mulaw", "alaw", "flac", "opus", "ogg-opus"] | None = None
    sample_rate: Rate | None = None
    channels: Channels = 1
    detect_language: bool = False

    @classmethod
    def read(cls, given: Given) -> Self:
        items = list(given)
        names = {name for name, _ in items}
        return super().read(each for name, value in items for each in _as_declared(name, value, names))

    @property
    def asks_for_detection(self) -> bool:
        return self.detect_language or super().asks_for_detection

    def audio(self) -> AudioFormat:
        if self.encoding not in _PCM:
            return AudioFormat(CONTAINER)
        if not self.sample_rate:
            raise FieldError("sample_rate", f"it is required with the encoding {self.encoding}")
        return AudioFormat(_PCM[self.encoding], self.sample_rate, self.channels)

    def session(self, **own: Any) -> SessionOptions:
        if self.detect_language and self.language:  # Plug-ins send their default language beside it.
            return self.model_copy(update={"language": None}).session(**own)
        is_multi = super().asks_for_detection and not self.detect_language
        return super().session(**{"language_per_turn": self.language_per_turn or is_multi} | own)

    def build_setup(self, info: ConnectionInfo, session: SessionOptions, audio: AudioFormat, **speakers: Any) -> Setup:
        if not (session.languages or session.language_per_turn or session.detect_language):
            session = replace(session, languages=() if info.default_languages else ("en",))  # As at Deepgram.
        return super().build_setup(info, session, audio, **speakers)


class ListenQuery(Query):
    """The options of /v1/listen, for the socket and for files."""

    punctuate: bool = True
    smart_format: bool = False

    def text(self, text: str) -> str:
        return text.strip() if self.punctuate or self.smart_format else unpunctuated(text)


class LiveQuery(ListenQuery):
    interim_results: bool = False
    endpointing: Annotated[Pause | bool, Field(union_mode="left_to_right")] = True
    utterance_end_ms: Milliseconds | None = None
    vad_events: bool = False

    def setup(self, info: ConnectionInfo) -> Setup:
        vad = self.vad(pause_ms=None if isinstance(self.endpointing, bool) else self.endpointing)
        session = self.session(word_times=True, vad=vad, partials=self.interim_results)
        return self.build_setup(info, session, self.audio())


def _as_declared(name: str, value: str, names: Collection[str]) -> Iterator[tuple[str, Any]]:
    """Turn an item of a query into the options that it stands for. `names` are those of the whole query."""
    if name in ("keyterm", "keyterm[]"):
        yield "keyterm[]", value
    elif name in ("keywords", "keywords[]"):
        yield "hotwords", _weighted_term(value)
    elif name == "detect_language" and value.lower() not in ("true", "false", ""):
        yield from ((name, True), (f"{name}.languages", value))
    elif name == "diarize_model":
        yield f"{name}.speakers", "diarize" not in names
    else:
        yield name, value


def _weighted_term(keyword: str) -> str:
    """Turn Deepgram's `term` or `term:weight` into a hotword."""
    if not (weighted := re.fullmatch(r"(.+):(-?\d+(?:\.\d+)?)", keyword)):
        return quoted(keyword)
    term, weight = weighted.groups()
    if float(weight) < 0:
        raise FieldError("keywords", f"this server cannot suppress a word, as {keyword!r:.60} asks")
    return f"{in_quotes(term)}:{weight}" if float(weight) else ""
