"""OpenAI's Realtime transcription, at /v1/realtime."""

import base64
import json
import re
import secrets
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from whisper_live.audio import to_samples, to_seconds
from whisper_live.errors import FieldError, OptionError
from whisper_live.protocols import openai
from whisper_live.protocols.base import Close, Command, ConnectionInfo, Control, Failure, Opened, Protocol, Reply, Setup
from whisper_live.protocols.fields import Message, typed_message
from whisper_live.protocols.options import Given
from whisper_live.protocols.realtime_settings import Settings, settings_in
from whisper_live.session.events import Event, Final, Flushed, Notice, Partial, Segment, TurnEnded, TurnStarted
from whisper_live.session.options import DEFAULT_LATENCY, LATENCIES

_TRANSCRIPTION = "conversation.item.input_audio_transcription"
_COMMIT, _CLEAR = "input_audio_buffer.commit", "input_audio_buffer.clear"
_UPDATES = "session.update", "transcription_session.update"


class _Order(NamedTuple):
    """A commit or a clear whose flush is under way."""

    clears: bool
    at_sample: int


class Realtime(Protocol):
    """An item is one turn or, with manual commits, all audio since the last commit."""

    closes_when_busy = True  # Agent frameworks reconnect after a close, but not after an HTTP error.
    sends_warnings = True

    def __init__(self, info: ConnectionInfo) -> None:
        super().__init__(info)
        self._session_id = _new_id("sess")
        self._settings = Settings.read([("turn_detection", {"type": "server_vad"})])
        self._setup: Setup | None = None
        self._orders: deque[_Order] = deque()
        self._held: list[Message] = []
        """The text of the open item while a clear is under way. It is sent only if the item ends before the clear."""
        self._warnings: list[str] = []
        """Not yet sent. The API has no event for them, so they ride on the next session event or transcript."""
        self._sent_characters = 0
        """How much of the open segment's text has gone into deltas."""
        self._manual = self._labels_speakers = False
        self._pause_samples = self._item_start_sample = 0
        self._previous_item_id: str | None = None
        self._begin_item()

    def start(self) -> Iterable[Command]:
        return list(self._change(self.info.query, "session.created"))

    def receive(self, message: str | bytes) -> Iterable[Command]:
        event: Message = {}
        try:
            event = typed_message(message)
            return list(self._commands(event))
        except OptionError as error:  # A bad event is answered, and the session goes on.
            if event.get("type") in _UPDATES and re.search(r'"[^"]*redact[^"]*"\s*:', str(message), re.IGNORECASE):
                raise  # It would go on without the redaction that was asked for.
            field = error.field if isinstance(error, FieldError) else None
            cause = {"event_id": event_id[:512] if isinstance(event_id := event.get("event_id"), str) else None}
            return [_event("error", error=_error(str(error), field) | cause)]

    def opened(self, opened: Opened) -> list[Message]:
        self._manual = self._settings.turns is None
        self._labels_speakers = self._settings.speakers
        pause_ms = opened.options.vad.pause_ms or LATENCIES[opened.options.latency or DEFAULT_LATENCY].pause_ms
        self._pause_samples = to_samples(pause_ms / 1000)
        return []

    def encode(self, events: Sequence[Event], channel: int) -> list[Message]:
        messages: list[Message] = []
        for event in events:
            match event:
                case Notice(text):
                    self._warnings.append(text)
                case TurnStarted(at_sample) if not self._manual:
                    self._item_start_sample = at_sample
                    messages.append(self._buffer_event("speech_started", audio_start_ms=_ms(at_sample)))
                # A partial may span several turns while their speakers are not yet known.
                case Partial(segment) if not self._labels_speakers:
                    self._held += self._delta(segment.text[self._sent_characters : event.committed])
                    self._sent_characters = max(self._sent_characters, event.committed)
                case Final(segment):
                    self._held += self._delta(segment.text[self._sent_characters :])
                    self._sent_characters = 0
                    self._finals += [segment] if segment.text else []
                    if segment.speaker:
                        fields = openai.diarized(segment, _new_id("seg"))
                        self._held.append(self._transcription_event("segment", **fields))
                case TurnEnded(at_sample) if not self._manual:
                    stopped = self._buffer_event("speech_stopped", audio_end_ms=_ms(at_sample))
                    # A turn that a commit or a clear cut short is left to the Flushed event that follows.
                    if self._orders and self._orders[0].at_sample - at_sample < self._pause_samples:
                        messages.append(stopped)
                    else:
                        messages += [*self._released(), stopped, *self._complete(at_sample)]
                case Flushed(at_sample) if self._orders.popleft().clears:
                    self._item_start_sample, self._held = at_sample, []
                    self._begin_item()
                    messages.append(_event("input_audio_buffer.cleared"))
                case Flushed(at_sample):
                    messages += self._complete(at_sample)
            if not (self._orders and self._orders[0].clears):
                messages += self._released()
        return messages

    def finish(self) -> list[Message]:
        return self._complete(self.received_samples) if self._finals and not self._held else []

    def fail(self, failure: Failure) -> list[Message]:
        if failure.close is Close.CLIENT_FAULT:  # A new connection would fail in the same way.
            return [_event("error", error=_error(failure.message, failure.field))]
        # Not an `error` event: agent frameworks give up for good on one, but reconnect after a close.
        return [self._transcription_event("failed", **openai.error(failure.message, 500))]

    def refuse(self, failure: Failure) -> Reply:
        body = json.dumps(openai.error(failure.message, failure.status, failure.field))
        return Reply(body, failure.status, headers=failure.headers)

    def _commands(self, event: Message) -> Iterator[Command]:
        kind = event["type"]
        if kind == "input_audio_buffer.append":
            try:
                yield base64.b64decode(event["audio"], validate=True)
            except (KeyError, TypeError, ValueError):
                raise FieldError("audio", "it must be a string of base64") from None
        elif kind in _UPDATES:
            settings = dict(settings_in(event))
            if any(name.endswith("transcription.model") for name in settings):
                settings.pop("session.model", None)  # That one is the model of a conversation.
            yield from self._change(settings.items(), f"{kind}d")
        elif kind in (_COMMIT, _CLEAR):
            self._orders.append(_Order(kind == _CLEAR, self.received_samples))
            yield Control.FLUSH
            if kind == _CLEAR and self._setup:
                yield self._setup  # A new session, or the model would continue the cleared words in the next item.
        else:
            known = "session.update and input_audio_buffer.append, .commit and .clear"
            raise FieldError("type", f"this server only transcribes, and takes {known}, not {kind!r:.60}")

    def _change(self, changes: Given, reply: str) -> Iterator[Command]:
        """Apply settings, and answer with the whole session in an event of the type `reply`."""
        settings = self._settings.changed(changes)
        setup = settings.setup(self.info)
        self._warnings += setup.warnings
        setup, before = replace(setup, warnings=()), self._settings
        self._settings = settings
        if setup != self._setup or (settings.turns is None) != (before.turns is None):
            self._setup = setup
            yield setup
        session: Message = {"id": self._session_id, "object": "realtime.transcription_session", "type": "transcription"}
        session |= {"audio": {"input": settings.as_fields()}} | ({"redact": settings.redact} if settings.redact else {})
        yield _event(reply, session=session, **self._new_warnings())

    def _new_warnings(self) -> Message:
        warnings, self._warnings = self._warnings, []
        return openai.warnings_of(warnings)

    def _released(self) -> list[Message]:
        held, self._held = self._held, []
        return held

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
            | openai.languages_of(self._finals)
            | self._new_warnings(),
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


def _error(message: str, field: str | None) -> Message:
    error: Message = openai.error(message, 400, field, "invalid_value")["error"]
    return error


def _new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(10)}"


def _ms(sample: int) -> int:
    return round(to_seconds(sample) * 1000)
