"""WhisperLive's protocol: events to messages. The habits of its clients are allowed for here, and nowhere else."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from whisper_live.audio import to_seconds
from whisper_live.protocols.handshake import Handshake
from whisper_live.session.events import Event, Final, LanguageDetected, Notice, Partial, Progress, Segment, TurnEnded

Message: TypeAlias = dict[str, Any]

END_MARKERS = "END_OF_AUDIO", b"END_OF_AUDIO"


def status(uid: object, kind: str, message: str | float) -> Message:
    return {"uid": uid, "status": kind, "message": message}


class Encoder:
    """One connection's messages."""

    def __init__(
        self, handshake: Handshake, edit: Callable[[Message], Message] | None = None, keep_all: bool = False
    ) -> None:
        """`edit` sees each segment once, before it is sent. `keep_all` fills `transcript`."""
        self._uid = handshake.uid
        self._modern = handshake.progress
        self._edit = edit or (lambda segment: segment)
        self._completed: deque[Message] = deque(maxlen=handshake.last_segments or None)
        self._partial: Message | None = None
        self._until_sample = handshake.options.start_sample
        self._keep_all = keep_all
        self.transcript: list[Message] = []
        # Chrome takes the message after Ready for the language, whatever it is.
        self._owes_language = handshake.expects_language
        self._held: list[Message] = []

    def ready(self, runtime: str, model: str) -> Message:
        # Under another backend's name, the Python client keeps no transcript.
        return {
            "uid": self._uid,
            "message": "SERVER_READY",
            "backend": "faster_whisper",
            "runtime": runtime,
            "model": model,
        }

    def encode(self, events: Sequence[Event]) -> list[Message]:
        messages: list[Message] = []
        for event in events:
            match event:
                case LanguageDetected(code, probability):
                    messages += self._language(code, probability)
                case Partial(segment) | Final(segment) if self._owes_language:
                    messages += self._language(segment.language, 1.0)
            match event:
                case Notice(text, blocks_text):
                    held = self._owes_language and not self._modern and not blocks_text
                    (self._held if held else messages).append(status(self._uid, "WARNING", text))
                case Partial(segment, settled):
                    messages += self._show(segment, settled)
                case Final():
                    messages += self._complete(event)
                case TurnEnded() if self._completed:
                    if not messages or "segments" not in messages[-1]:
                        messages.append(self._segments())
                    messages[-1]["end_of_turn"] = True
                case Progress(until_sample):
                    self._until_sample = until_sample
                    messages += self._progress()
        return messages

    def closing(self) -> list[Message]:
        """The warnings that waited for a language which never came."""
        held, self._held = self._held, []
        return held

    def _language(self, code: str, probability: float) -> list[Message]:
        self._owes_language = False
        return [{"uid": self._uid, "language": code, "language_prob": round(probability, 4)}, *self.closing()]

    def _show(self, segment: Segment, settled: int) -> list[Message]:
        self._partial = self._edit(_fields(segment, completed=False) | {"settled": settled})
        return [self._segments()]

    def _complete(self, final: Final) -> list[Message]:
        segment = final.segment
        # The Python client appends its last partial to the subtitles, unless that has the last final's text.
        messages = [] if self._modern else self._show(segment, len(segment.text))
        self._partial, self._until_sample = None, final.until_sample
        if self._modern and not segment.text:
            return self._progress()
        self._completed.append(self._edit(_fields(segment, completed=True)))
        if self._keep_all:
            self.transcript.append(self._completed[-1])
        return [*messages, self._segments()]

    def _segments(self) -> Message:
        segments = [*self._completed, self._partial] if self._partial else list(self._completed)
        return {"uid": self._uid, "segments": segments, "final_until": _time(self._until_sample)}

    def _progress(self) -> list[Message]:
        return [{"uid": self._uid, "final_until": _time(self._until_sample)}] if self._modern else []


def _fields(segment: Segment, completed: bool) -> Message:
    fields = {
        "start": _time(segment.start_sample),
        "end": _time(segment.end_sample),
        "text": segment.text,
        "completed": completed,
        "language": segment.language,
    }
    if segment.words:
        fields["words"] = [
            {
                "word": word.text,
                "start": _time(word.start_sample),
                "end": _time(word.end_sample),
                "probability": round(word.probability, 4),
            }
            for word in segment.words
        ]
    return fields


def _time(sample: int) -> str:
    return f"{to_seconds(sample):.3f}"
