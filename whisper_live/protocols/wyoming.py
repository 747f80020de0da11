"""Wyoming, the protocol of Home Assistant's voice services. It needs the `wyoming` extra."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import ClassVar, Literal

from wyoming.asr import Transcript
from wyoming.error import Error
from wyoming.event import Event as WyomingEvent
from wyoming.info import AsrModel, AsrProgram, Attribution, Info
from wyoming.ping import Pong

from whisper_live.audio.format import AudioFormat
from whisper_live.errors import OptionError
from whisper_live.protocols.adapter_options import SPEAKER_OPTIONS, AdapterOptions, no_place_for
from whisper_live.protocols.base import Command, ConnectionInfo, Control, Failure, Protocol, Setup
from whisper_live.protocols.fields import MAX_TERM_CHARACTERS, Channels, Fields, Message, Name, Prompt, Rate, checked
from whisper_live.recognition.hotwords import quoted
from whisper_live.session.events import Event, Final, Segment

_ENCODINGS = {1: "uint8", 2: "int16"}


class Transcribe(AdapterOptions):
    """The fields of a `transcribe` event."""

    synonyms: ClassVar = AdapterOptions.synonyms | {"name": "model"}
    inert: ClassVar = "context", "vad_sensitivity"  # The client ends a request, with `audio-stop`.
    lacks: ClassVar = no_place_for("translate_to", "separate_channels", "turn_detection", *SPEAKER_OPTIONS)

    transcript_names: tuple[Name, ...] = ()
    transcript_terms: tuple[Name, ...] = ()

    def setup(self, audio: AudioFormat, info: ConnectionInfo) -> Setup:
        # The owner of a large home cannot choose which names are sent, so too long a list is cut, not refused.
        terms = [*self.hotwords, *map(quoted, self.transcript_names + self.transcript_terms)]
        count = sum(length <= MAX_TERM_CHARACTERS for length in accumulate(map(len, terms)))
        cut = (f"Only the first {count} of {len(terms)} names are used",) if count < len(terms) else ()
        session = self.session(hotwords=", ".join(terms[:count]), partials=False)
        setup = self.build_setup(info, session, audio)
        return replace(setup, warnings=setup.warnings + cut)


class _Ping(Fields):
    text: Prompt | None = None


class _Format(Fields):
    """The fields of `audio-start` and of each `audio-chunk`."""

    rate: Rate
    width: Literal[1, 2]
    channels: Channels


class Wyoming(Protocol):
    """One request, up to its transcript. A socket can carry many in turn."""

    admit_first = False  # A socket that is idle, or only asks what the server offers, takes no place.

    def __init__(self, info: ConnectionInfo) -> None:
        super().__init__(info)
        self._request = Transcribe.read(())
        self._format: Message | None = None
        self._finals: list[Segment] = []

    def receive(self, message: WyomingEvent) -> Iterator[Command]:
        if message.type in ("audio-start", "audio-chunk") and not self._format:
            names = {name: f"{message.type}.{name}" for name in _Format.model_fields}
            given, self._format = checked(_Format, message.data, names), message.data
            audio = AudioFormat(_ENCODINGS[given.width], given.rate, given.channels)
            yield self._request.setup(audio, self.info)
        match message.type:
            case "audio-chunk" if self._format:
                if any(message.data.get(key) != self._format[key] for key in _Format.model_fields):
                    raise OptionError("audio-chunk: its rate, width and channels must be those of the first")
                yield message.payload or b""
            case "audio-stop" if self._format:
                yield Control.END
            case "audio-stop":
                yield from self.finish()
                self._request = Transcribe.read(())
            case "transcribe" if not self._format:
                self._request = Transcribe.read((f"transcribe.{key}", value) for key, value in message.data.items())
            case "describe":
                yield self._info().event().to_dict()
            case "ping":
                yield Pong(checked(_Ping, message.data, {"text": "ping.text"}).text).event().to_dict()

    def encode(self, events: Sequence[Event], channel: int) -> list[Message]:
        self._finals += [event.segment for event in events if isinstance(event, Final) and event.segment.text]
        return []

    def finish(self) -> Iterator[Message]:
        if limit_s := self.time_limit_s:  # Home Assistant must not act on half of a command.
            raise OptionError(f"The request is longer than the limit of {limit_s:g} s (--max_connection_time)")
        text = "".join(final.text for final in self._finals).strip()
        language = self._finals[-1].language if self._finals else self._request.language
        yield Transcript(text, language=language).event().to_dict()

    def fail(self, failure: Failure) -> Iterator[Message]:
        yield Error(failure.message, failure.status.name.lower()).event().to_dict()

    def _info(self) -> Info:
        """List only the default model. Home Assistant cannot choose one, and would offer the languages of all."""
        credit = Attribution(*self.info.credit)
        name, languages = self.info.models[0] or "default", sorted(self.info.languages)
        models = [AsrModel(name, credit, installed=True, description=name, version=None, languages=languages)]
        program = AsrProgram("whisper-live", credit, True, "Streaming speech-to-text", version=None, models=models)
        return Info(asr=[program])
