"""Deepgram's live API, at /v1/listen."""

import hashlib
import json
import math
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import accumulate

from whisper_live.audio import to_samples
from whisper_live.errors import OptionError
from whisper_live.protocols.base import Command, ConnectionInfo, Control, Failure, Opened, Protocol, Reply, header_value
from whisper_live.protocols.deepgram_query import LiveQuery
from whisper_live.protocols.fields import Message, bare_word, seconds, typed_message
from whisper_live.session.events import (
    Event,
    Final,
    Flushed,
    Notice,
    Partial,
    Segment,
    TurnEnded,
    TurnStarted,
    speaker_number,
)
from whisper_live.transcripts.breaks import Piece, spread


class DeepgramRequest(Protocol):
    """The metadata, the warnings and the refusals that all of Deepgram's APIs share."""

    sends_warnings = True

    def __init__(self, info: ConnectionInfo) -> None:
        super().__init__(info)
        self.request_id = self.headers["dg-request-id"] = str(uuid.uuid4())
        self._created = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        self.warnings: list[str] = []

    def opened(self, opened: Opened) -> list[Message]:
        self.model_uuid = str(uuid.uuid5(uuid.NAMESPACE_URL, opened.model))
        self.model_info = {"name": opened.model, "version": "", "arch": opened.family}
        return []

    def refuse(self, failure: Failure) -> Reply:
        body = {"err_code": failure.status.phrase, "err_msg": failure.message, "request_id": self.request_id}
        # The cause is in a header too, because few WebSocket libraries show the body of a refusal.
        headers = self.headers | failure.headers | {"dg-error": header_value(failure.message)}
        return Reply(json.dumps(body), failure.status, headers=headers)

    def summary(self, sha256: str) -> Message:
        return {
            "transaction_key": "deprecated",
            "request_id": self.request_id,
            "sha256": sha256,
            "created": self._created,
            "duration": seconds(self.received_samples),
            "channels": self.channel_count,
        } | _warnings_field(self.warnings)


@dataclass(slots=True)
class _Channel:
    in_turn: bool = False
    last_word_sample: int | None = None
    """Where the last word ends. None once an UtteranceEnd has reported it."""
    final_characters: int = 0
    """How much of the open segment's text has been sent as final, because it is committed."""
    final_until_sample: int = 0


class Deepgram(DeepgramRequest):
    def __init__(self, info: ConnectionInfo) -> None:
        super().__init__(info)
        self._digest = hashlib.sha256()
        self._channels: defaultdict[int, _Channel] = defaultdict(_Channel)
        self._sent_warnings = 0

    def start(self) -> Iterator[Command]:
        self._query = LiveQuery.read(self.info.query)
        setup = self._query.setup(self.info)
        languages = setup.options.languages or self.info.default_languages
        self._detects = len(languages) != 1 or setup.options.detect_language or setup.options.language_per_turn
        yield setup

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
                "request_id": self.request_id,
                "code": "CONFIGURE_KEYTERMS_NOT_SUPPORTED",
                "description": "Give key terms in the query of a new connection",
            }

    def audio_received(self) -> list[Message]:
        return [each for channel in self._channels for each in self._utterance_end(channel, self.received_samples)]

    def encode(self, events: Sequence[Event], channel: int) -> list[Message]:
        state, index = self._channels[channel], (channel, self.channel_count)
        messages: list[Message] = []
        for event in events:
            match event:
                case Notice(text):
                    self.warnings.append(text)
                case TurnStarted(at_sample):
                    messages += self._utterance_end(channel, at_sample)
                    state.in_turn = True
                    if self._query.vad_events:
                        messages.append({"type": "SpeechStarted", "channel": index, "timestamp": seconds(at_sample)})
                case Partial(segment):
                    if not self._query.speakers:  # A final word needs its speaker, which only a Final has.
                        messages += self._committed(segment, event.committed, channel)
                    if (rest := _unsent(segment, state)).text:
                        messages.append(self._results(replace(rest, words=()), channel, is_final=False))
                case Final(segment):
                    messages.append(self._results(_unsent(segment, state), channel, is_final=True))
                    state.final_characters = 0
                    state.last_word_sample = segment.end_sample if segment.text else state.last_word_sample
                case TurnEnded(at_sample):
                    state.in_turn = False
                    if self._query.endpointing:
                        self._mark(messages, "speech_final", at_sample, channel)
                case Flushed(at_sample):
                    self._mark(messages, "from_finalize", at_sample, channel)
        return messages + self._utterance_end(channel, self.received_samples)

    def finish(self) -> Iterator[Message]:
        yield {"type": "Metadata", **self.summary(self._digest.hexdigest())}

    def fail(self, failure: Failure) -> Iterator[Message]:
        yield _error(failure.message, failure.status.phrase.replace(" ", ""))

    def _committed(self, segment: Segment, committed: int, channel: int) -> list[Message]:
        """A final result for the words of a partial that are newly committed."""
        state = self._channels[channel]
        rest = _unsent(segment, state)
        ends = accumulate(len(word.text) for word in rest.words)
        words = rest.words[: sum(state.final_characters + end <= committed for end in ends)]
        if not words:
            return []
        final = replace(rest, text="".join(word.text for word in words), words=words, end_sample=words[-1].end_sample)
        state.final_characters += len(final.text)
        state.final_until_sample = final.end_sample
        return [self._results(final, channel, is_final=True)]

    def _utterance_end(self, channel: int, at_sample: int) -> list[Message]:
        """An UtteranceEnd message, if the silence has lasted long enough by this position."""
        state = self._channels[channel]
        gap_ms, last = self._query.utterance_end_ms, state.last_word_sample
        if gap_ms is None or last is None or state.in_turn or at_sample - last < to_samples(gap_ms / 1000):
            return []
        state.last_word_sample = None
        return [{"type": "UtteranceEnd", "channel": (channel, self.channel_count), "last_word_end": seconds(last)}]

    def _mark(self, messages: list[Message], flag: str, at_sample: int, channel: int) -> None:
        """Set a flag on the final that is about to be sent, or else on an empty one."""
        if not messages or not messages[-1].get("is_final") or messages[-1][flag]:
            messages.append(self._results(Segment(at_sample, at_sample, "", ""), channel, is_final=True))
        messages[-1][flag] = True

    def _results(self, segment: Segment, channel: int, is_final: bool) -> Message:
        alternative = {
            "transcript": self._query.text(segment.text),
            "confidence": _confidence(segment),
            "words": words_of(segment),
        }
        if segment.text and self._detects:
            alternative["languages"] = [segment.language]
        metadata = {"request_id": self.request_id, "model_uuid": self.model_uuid, "model_info": self.model_info}
        warnings, self._sent_warnings = self.warnings[self._sent_warnings :], len(self.warnings)
        return {
            "type": "Results",
            "channel_index": (channel, self.channel_count),
            "start": seconds(segment.start_sample),
            "duration": seconds(segment.end_sample - segment.start_sample),
            "is_final": is_final,
            "speech_final": False,
            "from_finalize": False,
            "channel": {"alternatives": [alternative]},
            "metadata": metadata | _warnings_field(warnings),
        }


def _unsent(segment: Segment, state: _Channel) -> Segment:
    """The part of a segment that no final result has covered yet."""
    if not state.final_characters:
        return segment
    sent_words = sum(end <= state.final_characters for end in accumulate(len(word.text) for word in segment.words))
    return replace(
        segment,
        text=segment.text[state.final_characters :],
        words=segment.words[sent_words:],
        start_sample=state.final_until_sample,
        end_sample=max(segment.end_sample, state.final_until_sample),
    )


def words_of(segment: Segment) -> list[Message]:
    """Words without measured times share the segment evenly, because clients read its start and end from them."""
    words: list[tuple[str, float, float, float]] = [
        (word.text, word.start_sample, word.end_sample, word.probability) for word in segment.words
    ]
    speaker = speaker_number(segment.speaker or "")
    if not words:
        pieces = spread(Piece(segment.text, segment.start_sample, segment.end_sample))
        words = [(piece.text, piece.start, piece.end, _confidence(segment)) for piece in pieces]
    return [
        {
            "word": bare_word(text),
            "start": seconds(start),
            "end": seconds(end),
            "confidence": round(probability, 4),
            "punctuated_word": text.strip(),
        }
        | ({} if speaker is None else {"speaker": speaker})
        for text, start, end, probability in words
        if text.strip()
    ]


def _confidence(segment: Segment) -> float:
    return round(math.exp(min(segment.mean_logprob, 0)), 4) if segment.text else 0.0


def _warnings_field(warnings: Sequence[str]) -> Message:
    items = [{"parameter": "", "type": "warning", "message": warning} for warning in warnings]
    return {"warnings": items} if items else {}


def _error(message: str, variant: str) -> Message:
    return {"type": "Error", "variant": variant, "description": message}
