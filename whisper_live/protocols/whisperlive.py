"""The native protocol, which is WhisperLive's. All workarounds for WhisperLive's clients are in this file."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from whisper_live.enrich.speakers.options import pack_state
from whisper_live.enrich.translation import Translation
from whisper_live.protocols.base import Close, Command, ConnectionInfo, Control, Failure, Opened, Outgoing, Protocol
from whisper_live.protocols.fields import Message
from whisper_live.protocols.handshake import Handshake, HandshakeError, parse_handshake
from whisper_live.protocols.segments import format_seconds, segment_fields, speaker_field
from whisper_live.session.events import (
    Event,
    Final,
    LanguageDetected,
    Notice,
    Partial,
    Progress,
    SpeakerState,
    Transcribed,
    TurnEnded,
)

_END_MARKERS = "END_OF_AUDIO", b"END_OF_AUDIO"
_WAIT_MINUTES = 0.5
"""The wait that a refused client is told to expect."""


class WhisperLive(Protocol):
    admit_first = False  # A refusal must carry the handshake's `uid`.
    sends_warnings = True
    linger_s = 0.3  # WhisperLive's Python client misses a message that the close follows at once.

    def __init__(self, info: ConnectionInfo) -> None:
        super().__init__(info)
        self._handshake: Handshake | None = None
        self._uid: object = None
        self._tracks_progress = False
        """Whether the client follows `final_until`. Such a client needs none of the workarounds."""
        self._completed: deque[Message] = deque()
        self._partials: dict[int, Message] = {}
        """By channel."""
        self._translations: dict[str, deque[Message]] = {}
        """By language."""
        self._speaker_states: dict[int, str] = {}
        """By channel."""
        self._separate = False
        self._until_sample = 0
        self._transcript: list[Message] = []
        """All completed segments, kept only for a `transcript_finalizer`."""
        self._owes_language = False
        self._held_warnings: list[Message] = []
        """Chrome takes the message after Ready for the language, whatever it is. So warnings wait for the language."""

    def receive(self, message: str | bytes) -> Iterable[Command]:
        if self._handshake:
            if message in _END_MARKERS:
                return (Control.END,)
            # Other text, such as a client's own keep-alive, is ignored.
            return (message,) if isinstance(message, bytes) else ()
        try:
            self._handshake = handshake = parse_handshake(message, self.info.query)
        except HandshakeError as error:
            self._uid = error.uid
            raise
        self._uid = handshake.uid
        self._tracks_progress, self._separate = handshake.progress, handshake.separate_channels
        self._completed = deque(maxlen=handshake.send_last_n_segments or None)
        self._owes_language = handshake.language is None
        setup = handshake.setup(self.info)
        if setup.enrichment.speakers and handshake.progress:  # A channel that stays silent keeps its speakers too.
            saved = setup.enrichment.speakers.saved
            self._speaker_states = {channel: pack_state(channel, each) for channel, each in saved.items()}
        return (setup,)

    def opened(self, opened: Opened) -> Iterator[Outgoing]:
        self._until_sample = opened.options.start_sample
        # WhisperLive's Python client keeps no transcript if `backend` has any other value.
        yield self._message(
            message="SERVER_READY", backend="faster_whisper", runtime=opened.backend, model=opened.model
        ) | ({"redact": opened.redact} if opened.redact else {})

    def encode(self, events: Sequence[Event], channel: int) -> list[Message]:
        messages: list[Message] = []
        for at, event in enumerate(events):
            match event:
                case LanguageDetected(code, probability):
                    messages += self._language(code, probability, channel)
                case Partial(segment) | Final(segment) if self._owes_language:
                    messages += self._language(segment.language, 1.0, channel)
            match event:
                case Notice(text, blocks_text):
                    held = self._owes_language and not self._tracks_progress and not blocks_text
                    (self._held_warnings if held else messages).append(self._message(status="WARNING", message=text))
                case Partial(segment):
                    without_words = replace(event, segment=replace(segment, words=())) if segment.words else event
                    self._partials[channel] = segment_fields(without_words) | self._mark(channel)
                    messages.append(self._segments())
                case Final():
                    rest = self._committed_rest(event, channel, islice(events, at + 1, None))
                    messages += self._complete(event, channel, rest)
                case TurnEnded() if self._completed:
                    if not messages or "segments" not in messages[-1]:
                        messages.append(self._segments())
                    messages[-1] |= {"end_of_turn": True, **self._mark(channel)}
                case SpeakerState(state) if self._tracks_progress:
                    self._speaker_states[channel] = state
                case Transcribed(until_sample) if self._tracks_progress and not channel:
                    messages.append(self._message(transcribed_until=format_seconds(until_sample)))
                case Progress(until_sample):
                    self._until_sample = until_sample
                    messages += self._progress()
        return messages

    def translated(self, translation: Translation) -> Iterator[Message]:
        source, language = translation.source, translation.language
        latest = self._translations.setdefault(language, deque(maxlen=self._completed.maxlen))
        times = {"start": format_seconds(source.start_sample), "end": format_seconds(source.end_sample)}
        fields = {"text": translation.text, "completed": True, "target_language": language}
        latest.append(times | fields | speaker_field(source) | self._mark(translation.channel))
        yield self._message(translated_segments=list(latest))

    def finish(self) -> Iterator[Outgoing]:
        yield from self._after_text()
        if self.time_limit_s:
            yield self._message(message="DISCONNECT")

    def fail(self, failure: Failure) -> Iterator[Outgoing]:
        if failure.close is Close.TRY_LATER:
            yield self._message(status="WAIT", message=_WAIT_MINUTES, reason=failure.message)
            return
        if self._transcript and failure.close is Close.CLIENT_FAULT:  # The audio broke off after some text.
            yield from self._after_text()
        yield self._message(status="ERROR", message=failure.message)

    def _after_text(self) -> Iterator[Outgoing]:
        yield from self._held_warnings
        if finalize := self.info.transcript_finalizer:
            yield lambda: self._message() | last if (last := finalize(self._transcript)) else None

    def _language(self, code: str, probability: float, channel: int) -> list[Message]:
        held, self._held_warnings, self._owes_language = self._held_warnings, [], False
        return [self._message(language=code, language_prob=round(probability, 4), **self._mark(channel)), *held]

    def _committed_rest(self, final: Final, channel: int, later: Iterable[Event]) -> Message | None:
        """What remains of the shown partial, if its committed text goes on beyond this final.

        That happens when finals have waited for their speakers. The rest must not vanish for even one message.
        """
        shown, text = self._partials.get(channel), final.segment.text
        if not shown or shown["committed"] <= len(text) or not shown["text"].startswith(text):
            return None
        if not (following := next((event for event in later if isinstance(event, Partial | Final)), None)):
            return None
        rest = {"start": segment_fields(following)["start"], "text": shown["text"][len(text) :]}
        return shown | rest | {key: shown[key] - len(text) for key in ("settled", "committed")}

    def _complete(self, final: Final, channel: int, rest: Message | None) -> Iterator[Message]:
        segment = final.segment
        if not self._tracks_progress and not rest:
            # WhisperLive's Python client adds its last partial to the subtitles, unless that equals the last final.
            whole = Partial(segment, len(segment.text), len(segment.text))
            self._partials[channel] = segment_fields(whole) | self._mark(channel)
            yield self._segments()
        self._partials.pop(channel, None)
        if rest:
            self._partials[channel] = rest
        self._until_sample = final.until_sample
        if self._tracks_progress and not segment.text and not self._separate:
            yield from self._progress()
            return
        self._completed.append(segment_fields(final) | self._mark(channel))
        if self.info.transcript_finalizer:
            self._transcript.append(self._completed[-1])
        state = ".".join(self._speaker_states.values())
        yield self._segments() | ({"speaker_state": state} if state else {})

    def _segments(self) -> Message:
        segments = [*self._completed, *self._partials.values()]
        return self._message(segments=segments, final_until=format_seconds(self._until_sample))

    def _progress(self) -> list[Message]:
        return [self._message(final_until=format_seconds(self._until_sample))] if self._tracks_progress else []

    def _mark(self, channel: int) -> Message:
        return {"channel": channel} if self._separate else {}

    def _message(self, **fields: object) -> Message:
        return {"uid": self._uid, **fields}
