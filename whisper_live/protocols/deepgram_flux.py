"""Deepgram's Flux API, at /v2/listen, which reports whole turns and decides by their meaning when they end."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, zip_longest
from typing import Annotated, Self

from pydantic import Field, model_validator

from whisper_live.audio import to_samples
from whisper_live.audio.format import CONTAINER
from whisper_live.errors import OptionError
from whisper_live.protocols.base import Command, Context, Control, Failure, Opened, Setup
from whisper_live.protocols.deepgram import DeepgramRequest, Query, parse_query, words_of
from whisper_live.protocols.fields import (
    Fields,
    Language,
    Message,
    Terms,
    checked,
    multi_fields,
    refuse,
    seconds,
    typed_message,
)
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
from whisper_live.session.options import SemanticTurns, SessionOptions

_UPDATE_SAMPLES = to_samples(0.25)
_THRESHOLDS = {"eot_threshold", "eager_eot_threshold", "eot_timeout_ms"}


class _Settings(Fields):
    """What the query sets and `Configure` can change."""

    eot_threshold: Annotated[float, Field(ge=0.5, le=1)] = SemanticTurns().threshold
    eager_eot_threshold: Annotated[float, Field(ge=0.3, le=0.9)] | None = None
    eot_timeout_ms: Annotated[int, Field(ge=500, le=60_000)] = 5000
    keyterms: Terms = ()
    language_hints: Annotated[tuple[Language, ...], Field(max_length=128)] = ()

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if (self.eager_eot_threshold or 0) > self.eot_threshold:
            raise OptionError("eager_eot_threshold must not be above eot_threshold")
        return self


class Flux(DeepgramRequest):
    sends_warnings = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._sequence = count()
        self._connected = self._speaking = False
        self._turn_index = self._window_start_sample = self._received_samples = self._updated_sample = 0
        self._finals: list[Segment] = []
        self._partial: Segment | None = None
        self._confidence = 0.0
        self._announced = False
        """Whether the turn's StartOfTurn has been sent. It waits for text, so that a noise interrupts no agent."""
        self._eager = False
        """Whether an EagerEndOfTurn stands."""

    def start(self) -> Iterator[Command]:
        self._query = parse_query(self.context.query, Query)
        fields = multi_fields(self.context.query, "language_hint")
        refuse(fields, "Flux", "speakers", "diarize", "diarize_model")
        fields |= {"keyterms": self._query.keyterm, "language_hints": fields.get("language_hint")}
        self._settings = checked(_Settings, fields)
        self._running = self._wanted = self._setup()
        yield self._running

    def receive(self, message: str | bytes) -> Iterator[Command]:
        if isinstance(message, bytes):
            if self._wanted is not self._running and not self._speaking:  # A new Setup would end the turn.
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
            yield self._configure(fields)

    def opened(self, opened: Opened) -> list[Message]:
        first, self._connected = not self._connected, True
        return [self._message("Connected")] if first else []

    def audio_received(self, total_samples: int) -> Iterator[Message]:
        self._received_samples = total_samples
        if total_samples - self._updated_sample >= _UPDATE_SAMPLES:
            yield self._turn_info("Update")

    def encode(self, events: Sequence[Event], channel: int) -> Iterator[Message]:
        for event, following in zip_longest(events, events[1:]):
            match event:
                case Notice(text):
                    yield self._message("Warning", code="WARNING", description=text)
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
                    self._confidence, threshold = confidence, self._settings.eager_eot_threshold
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

    def _setup(self) -> Setup:
        query, settings = self._query, self._settings
        detects = (query.model or "").endswith("multi") or bool(settings.language_hints) or not query.language
        options = SessionOptions(
            languages=tuple(filter(None, settings.language_hints if detects else [query.language])),
            language_per_turn=detects,
            hotwords=", ".join(settings.keyterms),
            semantic_turns=SemanticTurns(settings.eot_threshold, settings.eot_timeout_ms),
        )
        if query.separate_channels:
            raise OptionError("Flux takes one channel. Use /v1/listen for several")
        return replace(query.setup(self.context, query.audio()), options=options)

    def _configure(self, fields: Message) -> Message:
        before, thresholds = self._settings, fields.get("thresholds")
        try:
            given = fields | (thresholds if isinstance(thresholds, dict) else {})
            changes = {name: value for name, value in given.items() if value is not None}
            self._settings = checked(_Settings, before.model_dump() | changes)
            if (setup := self._setup()) != self._wanted:
                if setup.audio.encoding == CONTAINER:
                    raise OptionError("With audio in a container, only eager_eot_threshold can be changed")
                self._wanted = setup
        except OptionError as error:
            self._settings = before
            return self._message("ConfigureFailure", code="INVALID_CONFIGURATION", description=str(error))
        thresholds = self._settings.model_dump(include=_THRESHOLDS, exclude_none=True)
        return self._message("ConfigureSuccess", thresholds=thresholds, keyterms=self._settings.keyterms)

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
            by_model = self._confidence >= self._settings.eot_threshold
            yield self._turn_info("EndOfTurn") | {"trigger": "manual" if forced else "model" if by_model else "timeout"}
            self._turn_index += 1
        self._finals, self._partial, self._confidence, self._window_start_sample = [], None, 0.0, ended.at_sample
        self._speaking = self._announced = self._eager = False

    def _turn_info(self, event: str) -> Message:
        self._updated_sample = self._received_samples
        segments = [*self._finals, self._partial] if self._partial else self._finals
        start_sample = segments[0].start_sample if segments else self._window_start_sample
        end_sample = max(self._received_samples, segments[-1].end_sample if segments else start_sample)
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
