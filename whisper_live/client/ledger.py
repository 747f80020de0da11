"""All that outlives a connection: the audio that is not yet final, and where the text stands. No socket, no clock."""

import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from whisper_live.client.events import EndOfTurn, Event, Final, Partial, Progress
from whisper_live.client.options import Options
from whisper_live.protocols.transcripts import Segment, Word

SAMPLE_BYTES = 2
BACKLOG_SECONDS = 300
"""Far more than a server holds before it gives a final, so a full backlog always drains."""
_CONTEXT_CHARACTERS = 1000
_SURE_OF_LANGUAGE_CHARACTERS = 100


class ReplayBuffer:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._uid = str(uuid.uuid4())
        self._backlog = bytearray()
        self.final_sample = 0
        """Where the backlog starts in the stream."""
        self._sent_sample = 0
        self.ended = False
        self._context = ""
        self._last_final: Segment | None = None
        self._partial: Segment | None = None

    @property
    def backlog_seconds(self) -> float:
        return len(self._backlog) / SAMPLE_BYTES / self._options.sample_rate

    def add(self, pcm: bytes) -> None:
        self._backlog += pcm

    def rewind(self) -> dict[str, Any]:
        """Go back to the first sample that is not final, and return the handshake that starts there."""
        self._sent_sample = self.final_sample
        handshake = {"uid": self._uid, **self._options.handshake()}
        if self.final_sample:
            handshake |= {"time_offset": self.final_sample / self._options.sample_rate, "context": self._context}
        # A few words after the join are less to detect a language from than all that came before it.
        sure = len(self._context) >= _SURE_OF_LANGUAGE_CHARACTERS and not self._options.language_per_turn
        if sure and self._last_final and self._last_final.language:
            handshake["language"] = self._last_final.language
        return handshake

    def next_frame(self) -> bytes:
        """Up to a second of the audio that this connection has not had."""
        start = self._sent_sample - self.final_sample
        end = min(start + self._options.sample_rate, len(self._backlog) // SAMPLE_BYTES)
        self._sent_sample += end - start
        return bytes(self._backlog[start * SAMPLE_BYTES : end * SAMPLE_BYTES])

    def release(self, seconds: float) -> bool:
        """Let go of the audio before `seconds`, as far as it was sent. Returns whether there was any."""
        samples = round(min(seconds * self._options.sample_rate, self._sent_sample)) - self.final_sample
        if samples > 0:
            del self._backlog[: samples * SAMPLE_BYTES]
            self.final_sample += samples
        return samples > 0

    def read(self, message: Mapping[str, Any]) -> Iterator[Event]:
        """The news in a transcript or progress message."""
        final_until = float(message.get("final_until") or 0)
        partial = None
        for fields in message.get("segments") or ():
            segment = _segment(fields)
            if not fields.get("completed"):
                partial = Partial(segment, int(fields.get("settled") or 0))
            elif self._last_final is None or segment.start > self._last_final.start:  # the last final is repeated
                self._last_final, self._partial = segment, None
                self._context = (self._context + segment.text)[-_CONTEXT_CHARACTERS:]
                final_until = max(final_until, segment.end)
                yield Final(segment)
        if message.get("end_of_turn"):
            yield EndOfTurn()
        if partial:
            self._partial = partial.segment
            yield partial
        elif self._partial and self._partial.start < final_until:
            yield Partial(replace(self._partial, text="", words=()))
            self._partial = None
        if self.release(final_until):
            yield Progress(self.final_sample / self._options.sample_rate)


def _segment(fields: Mapping[str, Any]) -> Segment:
    words = tuple(
        Word(str(word["word"]), float(word["start"]), float(word["end"]), float(word["probability"]))
        for word in fields.get("words") or ()
    )
    return Segment(str(fields["text"]), float(fields["start"]), float(fields["end"]), words, fields.get("language"))
