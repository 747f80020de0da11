"""Deepgram's Flux API, at /v2/listen, which reports whole turns and decides by their meaning when they end."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, zip_longest
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from whisper_live.audio import to_samples
from whisper_live.audio.format import CONTAINER
from whisper_live.errors import OptionError
from whisper_live.protocols.adapter_options import SPEAKER_OPTIONS, no_place_for
from whisper_live.protocols.base import Command, ConnectionInfo, Control, Failure, Opened, Setup
from whisper_live.protocols.deepgram import DeepgramRequest, words_of
from whisper_live.protocols.deepgram_query import Query
from whisper_live.protocols.fields import Message, seconds, typed_message
from whisper_live.session.events import (
    Event,
    Final,
    Flushed,
    Notice,
    Partial,
    Segment,
    TurnEnded,
    TurnPaused,
    TurnResumed,
    TurnStarted,
)
from whisper_live.session.options import SemanticTurns

_UPDATE_SAMPLES = to_samples(0.25)
"""Flux sends an Update for this much audio, even if the text is unchanged."""
_THRESHOLDS = {"eot_threshold", "eager_eot_threshold", "eot_timeout_ms"}


class FluxQuery(Query):
    """What the query sets and `Configure` can change."""

    synonyms: ClassVar = Query.synonyms | {"keyterms": "hotwords", "language_hints": "languages"}
    lacks: ClassVar = Query.lacks | no_place_for("separate_channels", *SPEAKER_OPTIONS)

    turn_detection: Literal["semantic"] = "semantic"
    eot_threshold: Annotated[float, Field(ge=0.5, le=1)] = SemanticTurns().threshold
    eager_eot_threshold: Annotated[float, Field(ge=0.3, le=0.9)] | None = None
    eot_timeout_ms: Annotated[int, Field(ge=500, le=60_000)] = 5000

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if (self.eager_eot_threshold or 0) > self.eot_threshold:
            raise OptionError("eager_eot_threshold must not be above eot_threshold")
        return self

    def setup(self, info: ConnectionInfo) -> Setup:
        is_multi = (self.model or "").endswith("multi") or bool(self.languages) or self.asks_for_detection
        session = self.session(
            language_per_turn=self.language_per_turn or is_multi,
            semantic_turns=SemanticTurns(self.eot_threshold, self.eot_timeout_ms),
        )
        return self.build_setup(info, session, self.audio())


class Flux(DeepgramRequest):
    def __init__(self, info: ConnectionInfo) -> None:
        super().__init__(info)
        self._sequence = count()
        self._connected = self._speaking = False
        self._turn_index = self._window_start_sample = self._updated_sample = 0
        self._finals: list[Segment] = []
        self._partial: Segment | None = None
        self._confidence = 0.0
        self._announced = False
        """Whether the turn's StartOfTurn has been sent. It waits for text, so that a noise interrupts no agent."""
        self._eager = False
        """Whether an EagerEndOfTurn stands."""

    def start(self) -> Iterator[Command]:
        self._query = FluxQuery.read(self.info.query)
        self._keyterms = [value for name, value in self.info.query if name == "keyterm"]
        self._running = self._wanted = self._query.setup(self.info)
        yield self._running

    def receive(self, message: str | bytes) -> Iterator[Command]:
        if isinstance(message, bytes):
            if self._wanted != self._running and not self._speaking:  # A new Setup would end the turn.
                self._running = self._wanted
                yield self._running
            yield message
            return
        fields = typed_message(message)
        if fields["type"] == "CloseStream":
            yield Control.END
        elif fields["type"] == "ForceEndTurn":
            yield Control.FLUSH
        elif fields["type"] == "Configure":
            yield from self._configure(fields)

    def opened(self, opened: Opened) -> list[Message]:
        first, self._connected = not self._connected, True
        return [self._message("Connected")] if first else []

    def audio_received(self) -> Iterator[Message]:
        if self.received_samples - self._updated_sample >= _UPDATE_SAMPLES:
            yield self._turn_info("Update")

    def encode(self, events: Sequence[Event], channel: int) -> Iterator[Message]:
        for event, following in zip_longest(events, events[1:]):
            match event:
                case Notice(text):
                    yield self._warning(text)
                case TurnStarted():
                    self._speaking = True
                case Partial(segment):
                    self._partial = segment
                    yield from self._text_changed(following)
                case Final(segment):
                    self._partial = None
                    self._finals += [segment] if segment.text else []
                    yield from self._text_changed(following)
                case TurnPaused(_, confidence):
                    self._confidence, threshold = confidence, self._query.eager_eot_threshold
                    if self._finals and threshold and confidence >= threshold and not self._eager:
                        self._eager = True
                        yield self._turn_info("EagerEndOfTurn")
                case TurnResumed():
                    yield from self._resume()
                case TurnEnded():
                    yield from self._end_turn(event, forced=isinstance(following, Flushed))

    def fail(self, failure: Failure) -> Iterator[Message]:
        yield {
            "type": "Error",
            "sequence_id": next(self._sequence),
            "code": failure.status.name,
            "description": failure.message,
        }

    def _configure(self, fields: Message) -> Iterator[Command]:
        thresholds = fields.pop("thresholds") if isinstance(fields.get("thresholds"), dict) else {}
        changes = {name: value for name, value in (fields | thresholds).items() if value is not None and name != "type"}
        try:
            query = self._query.updated(changes.items())
            setup = query.setup(self.info)
            warnings, setup = setup.warnings, replace(setup, warnings=self._wanted.warnings)
            if setup != self._wanted and CONTAINER in (setup.audio.encoding, self._wanted.audio.encoding):
                raise OptionError("With audio in a container, only eager_eot_threshold can be changed")
        except OptionError as error:
            yield self._message("ConfigureFailure", code="INVALID_CONFIGURATION", description=str(error))
            return
        self._query, self._wanted, self._keyterms = query, setup, changes.get("keyterms", self._keyterms)
        if setup.enrichment.redact != self._running.enrichment.redact:  # This cannot wait for the turn's end.
            self._running = setup
            yield setup
        thresholds = query.model_dump(include=_THRESHOLDS, exclude_none=True)
        yield self._message("ConfigureSuccess", thresholds=thresholds, keyterms=self._keyterms)
        yield from map(self._warning, warnings)

    def _warning(self, text: str) -> Message:
        return self._message("Warning", code="WARNING", description=text)

    def _text_changed(self, following: Event | None) -> Iterator[Message]:
        yield from self._resume()
        if not self._announced and (self._finals or self._partial):
            self._announced = True
            yield self._turn_info("StartOfTurn")
        elif self._announced and following is None:
            yield self._turn_info("Update")

    def _resume(self) -> Iterator[Message]:
        self._confidence = 0.0
        if self._eager:
            self._eager = False
            yield self._turn_info("TurnResumed")

    def _end_turn(self, ended: TurnEnded, forced: bool) -> Iterator[Message]:
        if self._announced:
            self._confidence = ended.confidence or 0.0
            by_model = self._confidence >= self._query.eot_threshold
            yield self._turn_info("EndOfTurn") | {"trigger": "manual" if forced else "model" if by_model else "timeout"}
            self._turn_index += 1
        self._finals, self._partial, self._confidence, self._window_start_sample = [], None, 0.0, ended.at_sample
        self._speaking = self._announced = self._eager = False

    def _turn_info(self, event: str) -> Message:
        self._updated_sample = self.received_samples
        segments = [*self._finals, self._partial] if self._partial else self._finals
        start_sample = segments[0].start_sample if segments else self._window_start_sample
        end_sample = max(self.received_samples, segments[-1].end_sample if segments else start_sample)
        # Words have no times, because measuring them would delay the end of the turn.
        words = [word for segment in segments for word in words_of(segment)]
        message = self._message(
            "TurnInfo",
            event=event,
            turn_index=self._turn_index,
            audio_window_start=seconds(start_sample),
            audio_window_end=seconds(end_sample),
            transcript="".join(segment.text for segment in segments).strip(),
            words=[{"word": word["punctuated_word"], "confidence": word["confidence"]} for word in words],
            end_of_turn_confidence=round(self._confidence, 4),
        )
        if self._running.options.language_per_turn:
            message["languages"] = list(dict.fromkeys(segment.language for segment in segments))
        return message

    def _message(self, kind: str, **fields: object) -> Message:
        return {"type": kind, "request_id": self.request_id, "sequence_id": next(self._sequence), **fields}
