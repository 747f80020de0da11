"""Deepgram's live API, at /v1/listen."""

import hashlib
import json
import math
import re
import unicodedata
import uuid
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import field_validator

from whisper_live.audio import to_samples, to_seconds
from whisper_live.audio.format import CONTAINER, AudioFormat
from whisper_live.errors import OptionError
from whisper_live.protocols.base import (
    Command,
    Context,
    Control,
    Ending,
    Failure,
    Opened,
    Protocol,
    Reply,
    Setup,
    header_value,
)
from whisper_live.protocols.cues import Piece, spread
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
    typed_message,
)
from whisper_live.session.events import Event, Final, Flushed, Partial, Segment, TurnEnded, TurnStarted
from whisper_live.session.options import SessionOptions, VadOptions

_PCM = {"linear16": "int16", "linear32": "float32", "mulaw": "mulaw", "alaw": "alaw"}
_CHANNEL = 0, 1
"""The channel's index and the number of channels. Several channels are mixed down to one."""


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
    def _ignore_booleans(cls, value: Any) -> Any:
        return None if str(value).lower() in ("true", "false") else value

    def audio(self) -> AudioFormat:
        if self.encoding not in _PCM:
            return AudioFormat(CONTAINER)
        if not self.sample_rate:
            raise FieldError("sample_rate", f"it is required with the encoding {self.encoding}")
        return AudioFormat(_PCM[self.encoding], self.sample_rate, self.channels)

    def options(self) -> SessionOptions:
        return SessionOptions(
            languages=(self.language,) if self.language else (),
            language_per_turn=not self.language,
            hotwords=", ".join(self.keyterm),
            word_times=True,
            vad=VadOptions(pause_ms=self.endpointing),
            partials=self.interim_results,
        )


def parse_query(items: Sequence[tuple[str, str]]) -> Query:
    """Validate a request's query, or raise a FieldError."""
    fields: Message = dict(items)
    # A keyword may end in a weight, which we have no use for.
    keywords = [re.sub(r":-?[\d.]+$", "", value) for name, value in items if name == "keywords"]
    fields["keyterm"] = [value for name, value in items if name == "keyterm"] + keywords
    fields["marks_turns"] = fields.get("endpointing", "").lower() != "false"
    return checked(Query, fields)


class Deepgram(Protocol):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._request_id = self.headers["dg-request-id"] = str(uuid.uuid4())
        self._created = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        self._metadata: Message = {}
        self._digest = hashlib.sha256()
        self._received_samples = 0
        self._in_turn = False
        self._last_word_sample: int | None = None
        """Where the last word ends. None once an UtteranceEnd has reported it."""

    def start(self) -> Iterator[Command]:
        self._query = query = parse_query(self.context.query)
        yield Setup(query.options(), query.audio(), self.context.offered(query.model))

    def receive(self, message: str | bytes) -> Iterator[Command]:
        if isinstance(message, bytes):
            self._digest.update(message)
            yield message or Control.END  # An empty frame is the older way to end the audio.
            return
        try:
            kind = typed_message(message)["type"]
        except OptionError as error:
            yield _error(f"{error}; audio goes in binary frames", "SchemaError")
            return
        if kind == "Finalize":
            yield Control.FLUSH
        elif kind == "CloseStream":
            yield Control.END
        elif kind == "Configure":
            yield {
                "type": "ConfigureFailure",
                "request_id": self._request_id,
                "code": "CONFIGURE_KEYTERMS_NOT_SUPPORTED",
                "description": "Give key terms in the query of a new connection",
            }

    def opened(self, opened: Opened) -> list[Message]:
        self._metadata = {
            "request_id": self._request_id,
            "model_uuid": str(uuid.uuid5(uuid.NAMESPACE_URL, opened.model)),
            "model_info": {"name": opened.model, "version": "", "arch": "whisper"},
        }
        return []

    def audio_received(self, total_samples: int) -> list[Message]:
        self._received_samples = total_samples
        return self._utterance_end(total_samples)

    def encode(self, events: Sequence[Event], channel: int) -> list[Message]:
        messages: list[Message] = []
        for event in events:
            match event:
                case TurnStarted(at_sample):
                    messages += self._utterance_end(at_sample)
                    self._in_turn = True
                    if self._query.vad_events:
                        messages.append({"type": "SpeechStarted", "channel": _CHANNEL, "timestamp": _time(at_sample)})
                case Partial(segment):
                    messages.append(self._results(segment, is_final=False))
                case Final(segment):
                    messages.append(self._results(segment, is_final=True))
                    self._last_word_sample = segment.end_sample if segment.text else self._last_word_sample
                case TurnEnded(at_sample):
                    self._in_turn = False
                    if self._query.marks_turns:
                        self._mark(messages, "speech_final", at_sample)
                case Flushed(at_sample):
                    self._mark(messages, "from_finalize", at_sample)
        return messages + self._utterance_end(self._received_samples)

    def finish(self, ending: Ending) -> Iterator[Message]:
        yield {
            "type": "Metadata",
            "transaction_key": "deprecated",
            "request_id": self._request_id,
            "sha256": self._digest.hexdigest(),
            "created": self._created,
            "duration": _time(ending.received_samples),
            "channels": 1,
        }

    def fail(self, failure: Failure) -> Iterator[Message]:
        yield _error(failure.message, failure.status.phrase.replace(" ", ""))

    def refuse(self, failure: Failure) -> Reply:
        body = {"err_code": failure.status.phrase, "err_msg": failure.message, "request_id": self._request_id}
        # The cause is in a header too, because few WebSocket libraries show the body of a refusal.
        headers = self.headers | failure.headers | {"dg-error": header_value(failure.message)}
        return Reply(json.dumps(body), failure.status, headers=headers)

    def _utterance_end(self, at_sample: int) -> list[Message]:
        """An UtteranceEnd message, if the silence has lasted long enough by this position."""
        gap_ms, last = self._query.utterance_end_ms, self._last_word_sample
        if gap_ms is None or last is None or self._in_turn or at_sample - last < to_samples(gap_ms / 1000):
            return []
        self._last_word_sample = None
        return [{"type": "UtteranceEnd", "channel": _CHANNEL, "last_word_end": _time(last)}]

    def _mark(self, messages: list[Message], flag: str, at_sample: int) -> None:
        """Set a flag on the final that is about to be sent, or else on an empty one."""
        if not messages or not messages[-1].get("is_final") or messages[-1][flag]:
            messages.append(self._results(Segment(at_sample, at_sample, "", ""), is_final=True))
        messages[-1][flag] = True

    def _results(self, segment: Segment, is_final: bool) -> Message:
        confidence = round(math.exp(min(segment.mean_logprob, 0)), 4) if segment.text else 0.0
        alternative = {"transcript": segment.text.strip(), "confidence": confidence}
        alternative["words"] = _words(segment, confidence)
        if segment.text and not self._query.language:
            alternative["languages"] = [segment.language]
        return {
            "type": "Results",
            "channel_index": _CHANNEL,
            "start": _time(segment.start_sample),
            "duration": _time(segment.end_sample - segment.start_sample),
            "is_final": is_final,
            "speech_final": False,
            "from_finalize": False,
            "channel": {"alternatives": [alternative]},
            "metadata": self._metadata,
        }


def _error(message: str, variant: str) -> Message:
    return {"type": "Error", "variant": variant, "description": message}


def _words(segment: Segment, confidence: float) -> list[Message]:
    """Words without measured times share the segment evenly, because clients read its start and end from them."""
    whole = Piece(segment.text, segment.start_sample, segment.end_sample)
    words: list[tuple[str, float, float, float]] = [
        (word.text, word.start_sample, word.end_sample, word.probability) for word in segment.words
    ]
    return [
        {
            "word": _bare(text),
            "start": _time(start),
            "end": _time(end),
            "confidence": round(probability, 4),
            "punctuated_word": text.strip(),
        }
        for text, start, end, probability in words or [(*piece, confidence) for piece in spread(whole)]
        if text.strip()
    ]


def _bare(word: str) -> str:
    punctuation = "".join(character for character in word if unicodedata.category(character)[0] in "PZ")
    return (word.strip(punctuation) or word.strip()).lower()


def _time(sample: float) -> float:
    return round(to_seconds(round(sample)), 3)
