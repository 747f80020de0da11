"""OpenAI's Realtime transcription, at /v1/realtime."""

import base64
import json
import secrets
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Literal

from whisper_live.audio import to_samples, to_seconds
from whisper_live.audio.format import AudioFormat
from whisper_live.errors import OptionError
from whisper_live.protocols import openai
from whisper_live.protocols.base import Command, Context, Control, Ending, Failure, Opened, Protocol, Reply, Setup
from whisper_live.protocols.fields import (
    EnrichmentFields,
    FieldError,
    Fields,
    Message,
    Milliseconds,
    Pause,
    Probability,
    Rate,
    checked,
    multi_fields,
    refuse,
    typed_message,
)
from whisper_live.session.events import Event, Final, Flushed, Partial, Segment, TurnEnded, TurnStarted
from whisper_live.session.options import DEFAULT_LATENCY, LATENCIES, SemanticTurns, SessionOptions, VadOptions

_TRANSCRIPTION = "conversation.item.input_audio_transcription"
_COMMIT, _CLEAR = "input_audio_buffer.commit", "input_audio_buffer.clear"
_LATENCIES = {"minimal": "low", "low": "low", "medium": "balanced", "high": "accurate", "xhigh": "accurate"}
_LONGEST_PAUSES_MS = {"low": 8000, "medium": 4000, "auto": 4000, "high": 2000}
"""For each `eagerness` of `semantic_vad`, as at OpenAI."""


class _Format(Fields):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: Rate = 24_000


class _Transcription(openai.Hints):
    delay: Literal["minimal", "low", "medium", "high", "xhigh"] | None = None


class _TurnDetection(Fields):
    type: Literal["server_vad", "semantic_vad"] = "server_vad"
    threshold: Probability = VadOptions().threshold
    prefix_padding_ms: Milliseconds = round(VadOptions().lead_ms)
    silence_duration_ms: Pause | None = None
    eagerness: Literal["low", "medium", "high", "auto"] | None = None


class Settings(Fields):
    """The object `session.audio.input`."""

    format: _Format = _Format()
    transcription: _Transcription = _Transcription()
    turn_detection: _TurnDetection | None = None

    def audio(self) -> AudioFormat:
        if self.format.type == "audio/pcm":
            return AudioFormat("int16", self.format.rate)
        return AudioFormat("mulaw" if self.format.type == "audio/pcmu" else "alaw", 8_000)

    def options(self) -> SessionOptions:
        turns = self.turn_detection or _TurnDetection()
        vad = VadOptions(threshold=turns.threshold, lead_ms=turns.prefix_padding_ms, pause_ms=turns.silence_duration_ms)
        semantic = SemanticTurns(max_pause_ms=_LONGEST_PAUSES_MS[turns.eagerness or "auto"])
        return self.transcription.session(
            vad=vad,
            semantic_turns=semantic if turns.type == "semantic_vad" else None,
            latency=_LATENCIES.get(self.transcription.delay or ""),
        )

    def as_fields(self) -> Message:
        fields: Message = {"turn_detection": None} | self.model_dump(exclude_none=True)
        fields["transcription"]["languages"] = tuple(filter(None, self.transcription.languages))
        return fields if self.format.type == "audio/pcm" else fields | {"format": {"type": self.format.type}}

    def updated(self, event: Message) -> "Settings":
        """Apply a `session.update` event. Fields that it does not name keep their values."""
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


class Realtime(Protocol):
    """An item is one turn or, with manual commits, all audio since the last commit."""

    closes_when_busy = True  # The first release answered with 1013, and its clients retry on that code.

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._session_id = _new_id("sess")
        model = context.offered(dict(context.query).get("model"))
        self._settings = checked(Settings, {"transcription": {"model": model}, "turn_detection": {}})
        self._flush_causes: deque[str] = deque()
        """For each flush that is under way, whether a commit or a clear asked for it."""
        self._sent_characters = 0
        """How much of the open segment's text has been sent in deltas."""
        self._manual = False
        self._pause_samples = self._item_start_sample = 0
        self._previous_item_id: str | None = None
        self._begin_item()

    def start(self) -> Iterable[Command]:
        return self._setup(), self._session_event("created")

    def receive(self, message: str | bytes) -> Iterable[Command]:
        event: Message = {}
        try:
            event = typed_message(message)
            return list(self._commands(event))
        except OptionError as error:  # A bad event is answered, and the session goes on.
            field = error.field if isinstance(error, FieldError) else None
            cause = {"event_id": event_id[:512] if isinstance(event_id := event.get("event_id"), str) else None}
            return [_event("error", error=openai.error(str(error), 400, field, "invalid_value")["error"] | cause)]

    def opened(self, opened: Opened) -> list[Message]:
        self._manual = self._settings.turn_detection is None
        pause_ms = opened.options.vad.pause_ms or LATENCIES[opened.options.latency or DEFAULT_LATENCY].pause_ms
        self._pause_samples = to_samples(pause_ms / 1000)
        return []

    def encode(self, events: Sequence[Event], channel: int) -> list[Message]:
        messages: list[Message] = []
        for event, following in zip_longest(events, events[1:]):
            match event:
                case TurnStarted(at_sample) if not self._manual:
                    self._item_start_sample = at_sample
                    messages.append(self._buffer_event("speech_started", audio_start_ms=_ms(at_sample)))
                case Partial(segment):
                    messages += self._delta(segment.text[self._sent_characters : event.committed])
                    self._sent_characters = max(self._sent_characters, event.committed)
                case Final(segment):
                    messages += self._delta(segment.text[self._sent_characters :])
                    # With speakers, a partial may be completed as several segments.
                    self._sent_characters = max(0, self._sent_characters - len(segment.text))
                    self._finals += [segment] if segment.text else []
                    if segment.speaker:
                        messages.append(
                            self._transcription_event("segment", **openai.diarized(segment, _new_id("seg")))
                        )
                case TurnEnded(at_sample) if not self._manual:
                    messages.append(self._buffer_event("speech_stopped", audio_end_ms=_ms(at_sample)))
                    # A turn that a commit or a clear cut short is left to the Flushed event that follows.
                    if not (isinstance(following, Flushed) and following.at_sample - at_sample < self._pause_samples):
                        messages += self._complete(at_sample)
                case Flushed(at_sample) if self._flush_causes.popleft() == _COMMIT:
                    messages += self._complete(at_sample)
                case Flushed(at_sample):
                    self._item_start_sample = at_sample
                    self._begin_item()
                    messages.append(_event("input_audio_buffer.cleared"))
        return messages

    def finish(self, ending: Ending) -> list[Message]:
        return self._complete(ending.received_samples) if self._finals else []

    def fail(self, failure: Failure) -> list[Message]:
        # Not an `error` event: agent frameworks give up for good on one, but reconnect after a close.
        return [self._transcription_event("failed", **openai.error(failure.message, 500))]

    def refuse(self, failure: Failure) -> Reply:
        return Reply(json.dumps(openai.error(failure.message, failure.status)), failure.status, headers=failure.headers)

    def _commands(self, event: Message) -> Iterator[Command]:
        kind = event["type"]
        if kind == "input_audio_buffer.append":
            try:
                yield base64.b64decode(event["audio"], validate=True)
            except (KeyError, TypeError, ValueError):
                raise FieldError("audio", "it must be a string of base64") from None
        elif kind == "session.update":
            before, self._settings = self._settings, self._settings.updated(event)
            if self._settings.as_fields() != before.as_fields():
                yield self._setup()
            yield self._session_event("updated")
        elif kind in (_COMMIT, _CLEAR):
            self._flush_causes.append(kind)
            yield Control.FLUSH
        else:
            known = "session.update and input_audio_buffer.append, .commit and .clear"
            raise FieldError("type", f"this server only transcribes, and takes {known}, not {kind!r:.60}")

    def _setup(self) -> Setup:
        settings = self._settings
        query = multi_fields(self.context.query)
        refuse(query, "The Realtime API", "translate_to")
        if (settings.transcription.model or query.get("model", "")).endswith("-diarize"):
            query["speakers"] = True
        enrichment = checked(EnrichmentFields, query).enrichment()
        return Setup(
            settings.options(),
            settings.audio(),
            self.context.offered(settings.transcription.model),
            enrichment=enrichment,
        )

    def _session_event(self, kind: str) -> Message:
        session = {"id": self._session_id, "object": "realtime.transcription_session", "type": "transcription"}
        return _event(f"session.{kind}", session=session | {"audio": {"input": self._settings.as_fields()}})

    def _begin_item(self) -> None:
        self._item_id = _new_id("item")
        self._finals: list[Segment] = []
        self._item_begun = False

    def _delta(self, text: str) -> list[Message]:
        if not (text := text if self._item_begun else text.lstrip()):
            return []
        self._item_begun = True
        return [self._transcription_event("delta", delta=text)]

    def _complete(self, at_sample: int) -> list[Message]:
        usage = openai.usage(max(0, at_sample - self._item_start_sample))
        messages = [
            self._buffer_event("committed", previous_item_id=self._previous_item_id),
            self._transcription_event("completed", transcript=openai.text_of(self._finals), usage=usage)
            | openai.languages_of(self._finals),
        ]
        self._previous_item_id, self._item_start_sample = self._item_id, at_sample
        self._begin_item()
        return messages

    def _buffer_event(self, kind: str, **fields: object) -> Message:
        return _event(f"input_audio_buffer.{kind}", item_id=self._item_id, **fields)

    def _transcription_event(self, kind: str, **fields: object) -> Message:
        return _event(f"{_TRANSCRIPTION}.{kind}", item_id=self._item_id, content_index=0, **fields)


def _event(kind: str, /, **fields: object) -> Message:
    return {"type": kind, "event_id": _new_id("event"), **fields}


def _new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(10)}"


def _ms(sample: int) -> int:
    return round(to_seconds(sample) * 1000)
