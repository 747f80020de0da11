"""Vosk's WebSocket protocol, at /vosk, which Jitsi, Asterisk and FreeSWITCH speak.

Some clients wait for exactly one reply to each audio message, and others take any message without `partial` for a
result. So text is sent as such a reply, and a fault only closes the socket. While no audio comes, a result is sent
ahead, and counts as the reply to the next audio message.
"""

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

from whisper_live.audio.format import AudioFormat
from whisper_live.errors import OptionError
from whisper_live.protocols.adapter_options import SPEAKER_OPTIONS, AdapterOptions, no_place_for
from whisper_live.protocols.base import Command, ConnectionInfo, Control, Failure, Protocol, Setup
from whisper_live.protocols.fields import Message, Rate, json_object, seconds, unpunctuated
from whisper_live.session.events import Event, Final, Flushed, Partial, Segment, TurnEnded


class VoskOptions(AdapterOptions):
    """What the query sets and a `config` message can change."""

    synonyms: ClassVar = AdapterOptions.synonyms | {"words": "word_timestamps", "phrase_list": "hotwords"}
    lacks: ClassVar = no_place_for("translate_to", "separate_channels", *SPEAKER_OPTIONS)
    refuses_unknown: ClassVar = True

    sample_rate: Rate = 8_000
    word_timestamps: bool = True
    punctuate: bool = False
    max_alternatives: int = 0

    def setup(self, info: ConnectionInfo) -> Setup:
        hotwords = ", ".join(phrase for phrase in self.hotwords if phrase != "[unk]")
        session = self.session(hotwords=hotwords, word_times=self.word_timestamps)
        return self.build_setup(info, session, AudioFormat("int16", self.sample_rate))


class Vosk(Protocol):
    closes_when_busy = True
    pings = False  # Asterisk answers a ping, and then sends no audio until it has read a text message.
    idle_s = 1.0  # Jigasi sends a block every 0.5 s, and nothing at all once the participant is muted.

    def __init__(self, info: ConnectionInfo) -> None:
        super().__init__(info)
        self._finals: list[Segment] = []
        """Not yet sent in a result."""
        self._ended_count = 0
        """How many of those belong to turns that have ended. Asterisk stops listening at the first result."""
        self._partial = ""
        self._idle = False
        self._replies_ahead = 0
        """How many results were sent while no audio came. So many audio messages get no further reply."""

    def start(self) -> Iterator[Command]:
        self._options = VoskOptions.read(self.info.query)
        yield self._options.setup(self.info)

    def receive(self, message: str | bytes | None) -> Iterator[Command]:
        self._idle = message is None
        if message is None:
            yield from self._result_ahead()
            return
        if isinstance(message, bytes):
            yield message
            return
        fields = json_object(message)
        if isinstance(config := fields.get("config"), dict):
            self._options = self._options.updated((f"config.{name}", value) for name, value in config.items())
            yield self._options.setup(self.info)
        elif "eof" in fields:
            yield Control.END
        elif "reset" in fields:
            yield Control.FLUSH
        else:
            raise OptionError("A text message must be a JSON object with 'config', 'eof' or 'reset'")

    def audio_received(self) -> Iterator[Message]:
        if self._replies_ahead:
            self._replies_ahead -= 1
        elif self._ended_count:
            yield self._result(self._ended_count)
        else:
            yield {"partial": self._text("".join(final.text for final in self._finals) + self._partial)}

    def encode(self, events: Sequence[Event], channel: int) -> Iterator[Message]:
        for event in events:
            match event:
                case Partial(segment):
                    self._partial = segment.text
                case Final(segment):
                    self._partial = ""
                    self._finals += [segment] if segment.text else []
                case TurnEnded():
                    self._ended_count = len(self._finals)
                case Flushed():
                    yield self._result(len(self._finals))
        yield from self._result_ahead()

    def finish(self) -> Iterator[Message]:
        yield self._result(len(self._finals))

    def fail(self, failure: Failure) -> list[Message]:
        return [self._result(len(self._finals))] if self._finals else []

    def _result_ahead(self) -> Iterator[Message]:
        if self._idle and self._ended_count:
            self._replies_ahead += 1
            yield self._result(self._ended_count)

    def _result(self, count: int) -> Message:
        finals, self._finals, self._ended_count = self._finals[:count], self._finals[count:], 0
        result: Message = {"text": self._text("".join(final.text for final in finals))}
        if words := [word for final in finals for word in final.words]:
            result["result"] = [
                {
                    "word": self._text(word.text),
                    "start": seconds(word.start_sample),
                    "end": seconds(word.end_sample),
                    "conf": round(word.probability, 4),
                }
                for word in words
            ]
        if self._options.max_alternatives <= 0:
            return result
        confidence = math.exp(min((final.mean_logprob for final in finals), default=0))
        return {"alternatives": [result | {"confidence": round(confidence, 4)}]}

    def _text(self, text: str) -> str:
        """Vosk writes lower case without punctuation, and dial plans compare against that."""
        return text.strip() if self._options.punctuate else unpunctuated(text)
