"""OpenAI's Realtime transcription: events to messages."""

import re
import secrets
from collections import deque
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import zip_longest

from whisper_live.audio import to_samples, to_seconds
from whisper_live.protocols import openai
from whisper_live.protocols.fields import Message
from whisper_live.protocols.realtime_input import Buffer, Settings
from whisper_live.session.events import Event, Final, Flushed, Partial, Segment, TurnEnded, TurnStarted
from whisper_live.session.options import DEFAULT_LATENCY, LATENCIES, SessionOptions
from whisper_live.whisper.languages import UNSPACED_LANGUAGES

_TRANSCRIPTION = "conversation.item.input_audio_transcription"


class Deltas:
    """An utterance's text as it grows. A word that was sent stays, even if a later pass reads it otherwise."""

    def __init__(self) -> None:
        self._sent: list[str] = []

    def next(self, text: str, language: str, final: bool) -> str:
        """What `text` adds. Until the final, punctuation waits for the word after it, since that often changes it."""
        found = list(re.finditer(r"\w" if language in UNSPACED_LANGUAGES else r"\w+(?:['-]\w+)*", text))
        words = [match[0].lower() for match in found]
        count = len(self._sent)
        if words[:count] != self._sent and (
            shared := SequenceMatcher(a=self._sent, b=words).get_matching_blocks()[:-1]
        ):
            count += shared[-1].b - shared[-1].a
        start = 0 if not count else found[count - 1].end() if count <= len(found) else len(text)
        if final:
            self._sent = []
            return text[start:]
        if count >= len(words):
            return ""
        self._sent = words
        return text[start : found[-1].end()]


class Encoder:
    """One connection's messages. An item is a turn or, with manual commits, all that came since the last commit."""

    def __init__(self) -> None:
        self._session_id = _new_id("sess")
        self._orders: deque[Buffer] = deque()
        self._manual = False
        self._pause_samples = self._item_start_sample = 0
        self._previous_item_id: str | None = None
        self._begin_item()

    def session(self, kind: str, settings: Settings) -> Message:
        session = {"id": self._session_id, "object": "realtime.transcription_session", "type": "transcription"}
        return _event(f"session.{kind}", session=session | {"audio": {"input": settings.as_fields()}})

    def follow(self, options: SessionOptions, manual: bool) -> None:
        """The events from now on are those of a stream with these options."""
        self._manual = manual
        pause_ms = options.vad.pause_ms or LATENCIES[options.latency or DEFAULT_LATENCY].pause_ms
        self._pause_samples = to_samples(pause_ms / 1000)

    def expect(self, order: Buffer) -> None:
        """Call this before each flush, to say what it is for."""
        self._orders.append(order)

    def encode(self, events: Sequence[Event]) -> list[Message]:
        messages: list[Message] = []
        for event, following in zip_longest(events, events[1:]):
            match event:
                case TurnStarted(at_sample) if not self._manual:
                    self._item_start_sample = at_sample
                    messages.append(self._buffer_event("speech_started", audio_start_ms=_ms(at_sample)))
                case Partial(segment, settled):
                    messages += self._delta(self._deltas.next(segment.text[:settled], segment.language, final=False))
                case Final(segment):
                    messages += self._delta(self._deltas.next(segment.text, segment.language, final=True))
                    self._finals += [segment] if segment.text else []
                case TurnEnded(at_sample) if not self._manual:
                    messages.append(self._buffer_event("speech_stopped", audio_end_ms=_ms(at_sample)))
                    # If a commit or a clear ended the turn before its pause did, that decides what becomes of it.
                    if not (isinstance(following, Flushed) and following.at_sample - at_sample < self._pause_samples):
                        messages += self._complete(at_sample)
                case Flushed(at_sample) if self._orders.popleft() is Buffer.COMMIT:
                    messages += self._complete(at_sample)
                case Flushed(at_sample):
                    self._item_start_sample = at_sample
                    self._begin_item()
                    messages.append(_event("input_audio_buffer.cleared"))
        return messages

    def closing(self, at_sample: int) -> list[Message]:
        """The text that no commit has asked for, when the server ends the session."""
        return self._complete(at_sample) if self._finals else []

    def failed(self, message: str) -> Message:
        return self._transcription_event("failed", **openai.error(message, 500))

    def _begin_item(self) -> None:
        self._item_id = _new_id("item")
        self._finals: list[Segment] = []
        self._deltas = Deltas()
        self._item_begun = False

    def _delta(self, text: str) -> list[Message]:
        if not (text := text if self._item_begun else text.lstrip()):
            return []
        self._item_begun = True
        return [self._transcription_event("delta", delta=text)]

    def _complete(self, at_sample: int) -> list[Message]:
        usage = openai.usage(to_seconds(max(0, at_sample - self._item_start_sample)))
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


def error(message: str, field: str | None, client_event_id: object) -> Message:
    cause = {"event_id": client_event_id[:512] if isinstance(client_event_id, str) else None}
    return _event("error", error=openai.error(message, 400, field, "invalid_value")["error"] | cause)


def _event(kind: str, /, **fields: object) -> Message:
    return {"type": kind, "event_id": _new_id("event"), **fields}


def _new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(10)}"


def _ms(sample: int) -> int:
    return round(to_seconds(sample) * 1000)
