"""Deepgram's live API: events to messages."""

import hashlib
import math
import unicodedata
import uuid
from collections.abc import Sequence
from datetime import datetime

from whisper_live.audio import to_samples, to_seconds
from whisper_live.protocols.cues import Piece, spread
from whisper_live.protocols.deepgram_query import Query
from whisper_live.protocols.fields import (
    Message,
)
from whisper_live.session.events import Event, Final, Flushed, Partial, Segment, TurnEnded, TurnStarted

_CHANNEL = 0, 1
"""The first of one: several channels are mixed down."""


class Encoder:
    """One connection's messages."""

    def __init__(self, query: Query, request_id: str, model: str, began: datetime) -> None:
        self._query = query
        self._request_id = request_id
        self._began = began
        self._metadata = {
            "request_id": request_id,
            "model_uuid": str(uuid.uuid5(uuid.NAMESPACE_URL, model)),
            "model_info": {"name": model, "version": "", "arch": "whisper"},
        }
        self._digest = hashlib.sha256()
        self._in_turn = False
        self._last_word_sample: int | None = None
        """Where the last word ends, until an UtteranceEnd has said so."""

    def count(self, audio: bytes) -> None:
        self._digest.update(audio)

    def encode(self, events: Sequence[Event]) -> list[Message]:
        messages: list[Message] = []
        for event in events:
            match event:
                case TurnStarted(at_sample):
                    messages += self.utterance_end(at_sample)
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
        return messages

    def utterance_end(self, heard_samples: int) -> list[Message]:
        """The message, if the silence has lasted long enough by this position."""
        gap_ms, last = self._query.utterance_end_ms, self._last_word_sample
        if gap_ms is None or last is None or self._in_turn or heard_samples - last < to_samples(gap_ms / 1000):
            return []
        self._last_word_sample = None
        return [{"type": "UtteranceEnd", "channel": _CHANNEL, "last_word_end": _time(last)}]

    def configure_failure(self) -> Message:
        return {
            "type": "ConfigureFailure",
            "request_id": self._request_id,
            "code": "CONFIGURE_KEYTERMS_NOT_SUPPORTED",
            "description": "Give key terms in the query of a new connection",
        }

    def summary(self, heard_samples: int) -> Message:
        return {
            "type": "Metadata",
            "transaction_key": "deprecated",
            "request_id": self._request_id,
            "sha256": self._digest.hexdigest(),
            "created": self._began.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "duration": _time(heard_samples),
            "channels": 1,
        }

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


def refusal(message: str, code: str, request_id: str) -> Message:
    return {"err_code": code, "err_msg": message, "request_id": request_id}


def error(message: str, variant: str) -> Message:
    return {"type": "Error", "variant": variant, "description": message}


def _words(segment: Segment, confidence: float) -> list[Message]:
    """A partial has no word times, so its words share its duration: clients take its start and end from them."""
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
