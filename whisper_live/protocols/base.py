"""What a wire protocol implements. It only translates: `server/connection` does all waiting, reading and writing."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from http import HTTPStatus
from typing import Any, BinaryIO, TypeAlias

from whisper_live.audio.format import AudioFormat
from whisper_live.enrich import Enrichment
from whisper_live.enrich.translation import Translation
from whisper_live.errors import FieldError
from whisper_live.models.names import STOCK_MODELS
from whisper_live.protocols.fields import Message
from whisper_live.protocols.shown import Shown
from whisper_live.recognition.languages import LANGUAGE_NAMES
from whisper_live.session.events import Event
from whisper_live.session.options import SessionOptions

_OTHER_SERVICES_MODELS = re.compile(r"whisper-1|default|(gpt|nova|flux|enhanced)(-.*)?")
"""Clients of OpenAI and Deepgram must name a model, so these names are no wish for a particular model."""


@dataclass(frozen=True, slots=True)
class ConnectionInfo:
    """What a protocol knows of the request and of the server."""

    query: Sequence[tuple[str, str]] = ()
    models: Sequence[str] = ("default",)
    """The models that the server offers, the default first."""
    languages: Collection[str] = tuple(LANGUAGE_NAMES)
    """The languages of the default model."""
    credit: tuple[str, str] = "", ""
    """Who made the default model's architecture, and its web page."""
    default_languages: Sequence[str] = ()
    """The languages for a client that names none: those of `--language`, or a fine-tuned model's own."""
    default_encoding: str = "float32"
    has_translator: bool = False
    transcript_finalizer: Callable[[list[Message]], Message | None] | None = None

    def wanted_model(self, name: str | None) -> str | None:
        """Map another service's model name, such as `whisper-1` or `nova-3`, to None, which selects the default."""
        return name if name in self.models or not _OTHER_SERVICES_MODELS.fullmatch(name or "") else None


@dataclass(frozen=True, slots=True)
class Setup:
    """Starts transcription. A later Setup completes the text so far, and continues from there with its own options."""

    options: SessionOptions
    audio: AudioFormat
    model: str | None = None
    file: BinaryIO | None = None
    """All of the audio, for an upload. Otherwise the audio follows as commands."""
    enrichment: Enrichment = field(default_factory=Enrichment)
    """A later Setup can add redaction, change the replacements, and turn speakers on."""
    format_declared: bool = True
    """If false, a container's header in the first bytes overrides `audio`."""
    resumable: bool = False
    """Whether the client resends unfinished audio after a shutdown."""
    broadcast: bool | str = False
    """True to start a broadcast, or the key of one to continue."""
    warnings: tuple[str, ...] = ()
    file_name: str = ""
    """The name of an uploaded file. Only its extension tells the format of audio that has no header."""
    audio_track: int | None = None
    """Which of a container's audio tracks to read, counted from 1."""
    shown: Shown | None = None
    """What a resuming speaker already shows. Only a broadcast uses it."""
    channel_offset_samples: Mapping[int | None, int] = field(default_factory=dict)
    """By separate channel, where the text ends that a resuming client already has."""
    loopback: bool = False
    """Whether the first separate channel is a microphone that hears the others from loudspeakers, at any level."""

    def start_sample(self, channel: int | None) -> int:
        """Where a channel's transcription begins. That of a channel which was ahead begins after its audio does."""
        return max(self.options.start_sample, self.channel_offset_samples.get(channel, 0))


class Control(Enum):
    FLUSH = auto()
    """Complete the text so far. A Flushed event follows that text."""
    END = auto()
    """No more audio will come."""


@dataclass(frozen=True, slots=True)
class Reply:
    """An HTTP response, or a piece of one. The status and the headers are those of the first piece."""

    body: str | Callable[[], str]
    """A function is called in a thread, for a body that is slow to render."""
    status: int = HTTPStatus.OK
    media_type: str = "application/json"
    headers: Mapping[str, str] = field(default_factory=dict)
    last: bool = True


HookCall: TypeAlias = Callable[[], Message | None]
"""The operator's code, to be run in a thread. The message that it returns, if any, is sent."""
Outgoing: TypeAlias = Message | Reply | HookCall
Command: TypeAlias = Setup | bytes | Control | Outgoing
"""Bytes are audio. An Outgoing is sent to the client."""


@dataclass(frozen=True, slots=True)
class Opened:
    """The result of a Setup. The options lack whatever the model cannot do."""

    options: SessionOptions
    model: str
    backend: str
    redact: tuple[str, ...] = ()
    """The kinds that are redacted, the operator's included."""
    family: str = ""


class Close(IntEnum):
    """WebSocket close codes."""

    DONE = 1000
    CLIENT_FAULT = 1008
    SERVER_FAULT = 1011
    RESTART = 1012
    TRY_LATER = 1013


@dataclass(frozen=True, slots=True)
class Failure:
    """An error that ends the connection, as the client may see it."""

    message: str
    status: HTTPStatus
    field: str | None = None

    @property
    def close(self) -> Close:
        if self.status is HTTPStatus.SERVICE_UNAVAILABLE:
            return Close.TRY_LATER
        return Close.CLIENT_FAULT if self.status < 500 else Close.SERVER_FAULT

    @property
    def headers(self) -> dict[str, str]:
        if self.status is HTTPStatus.REQUEST_TIMEOUT:
            return {"Connection": "close"}
        return {"Retry-After": "5"} if self.close is Close.TRY_LATER else {}


class Protocol(ABC):
    """The state of one connection. The methods are called in the order below; an OptionError leads to `fail`."""

    admit_first = True
    """Whether the client is admitted before it is accepted. Otherwise that waits for the first Setup."""
    closes_when_busy = False
    """Whether a client that is not admitted gets a close code, which takes an accepted socket, rather than HTTP 503."""
    sends_warnings = False
    """Whether `encode` passes Notice events on. Otherwise the server logs them."""
    takes_form = True
    """For an upload: whether its message is the fields of a form, or else the whole body as a file."""
    pings = True
    """For a WebSocket: whether the server pings it. Otherwise TCP's keep-alive finds a dead client."""
    idle_s: float | None = None
    """For a WebSocket: after this long without a message, `receive` is called with None."""
    linger_s = 0.0
    """The pause between an error or a time-out and the close."""

    def __init__(self, info: ConnectionInfo) -> None:
        self.info = info
        self.file_duration_s: float | None = None
        self.headers: dict[str, str] = {}
        """Added to the response that accepts a WebSocket."""

        # The connection keeps these up to date.
        self.channel_count = 1
        """The channels that are transcribed separately."""
        self.received_samples = 0
        self.time_limit_s: float | None = None
        """Set once `--max_connection_time` has ended the audio."""

    def start(self) -> Iterable[Command]:
        """The commands that follow from the request itself, before any message."""
        return ()

    @abstractmethod
    def receive(self, message: Any) -> Iterable[Command]:
        """Translate one message from the client. Its type depends on the transport."""

    def check_served(self, setup: Setup, opened: Opened) -> None:
        """Raise a FieldError if a Setup did not get its model or its languages, so that its text would be wrong.

        A stand-in for the model, or the loss of some among several languages, passes if the client can be warned.
        """
        asked, served, model = setup.options, opened.options, opened.model
        lacking = [code for code in asked.languages if code not in served.languages]
        if lacking and (len(lacking) == len(asked.languages) or not self.sends_warnings):
            raise FieldError("language", f"the model {model} does not know {LANGUAGE_NAMES[lacking[0]].title()}")
        wanted = setup.model or model
        if STOCK_MODELS.get(wanted, wanted) != STOCK_MODELS.get(model, model) and not self.sends_warnings:
            raise FieldError("model", f"{wanted!r:.60} is not available on this server. Its default is {model}")

    def opened(self, opened: Opened) -> Iterable[Outgoing]:
        """A Setup has taken effect. All later events belong to it."""
        return ()

    def file_opened(self, duration_s: float | None) -> None:
        """An upload is about to be decoded. The duration is what its container states, which may be an estimate."""
        self.file_duration_s = duration_s

    def audio_received(self) -> Iterable[Outgoing]:
        """More audio has been decoded, though not yet transcribed."""
        return ()

    @abstractmethod
    def encode(self, events: Sequence[Event], channel: int) -> Iterable[Outgoing]:
        """Translate the next events of one channel's session."""

    def translated(self, translation: Translation) -> Iterable[Outgoing]:
        """A completed segment, which `encode` has already had, is now available in a language of `translate_to`."""
        return ()

    def finish(self) -> Iterable[Outgoing]:
        """The last messages, after all text."""
        return ()

    def fail(self, failure: Failure) -> Iterable[Outgoing]:
        """The last messages to a client that has been accepted. The default suits an upload."""
        return [self.refuse(failure)]

    def refuse(self, failure: Failure) -> Reply:
        """The HTTP response to a client that has not been accepted."""
        return Reply(failure.message, failure.status, "text/plain", failure.headers)


def header_value(text: str) -> str:
    """Escape text so that it fits in one HTTP header."""
    return text.encode("unicode_escape").decode()
