"""The native WebSocket protocol in AsyncAPI 3.0, and the declarations of the messages that the server sends on it."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field
from starlette.datastructures import URL

from whisper_live.protocols.fields import Message
from whisper_live.protocols.handshake import Handshake
from whisper_live.protocols.shown import ShownFinal
from whisper_live.server.routes.descriptions.schemas import Described, components, info, reference

_OVERVIEW = """Live transcription over a WebSocket. Send the handshake, then audio, then END_OF_AUDIO.

| Close code | Meaning |
|---|---|
| 1000 | All audio is transcribed, or the time limit is reached |
| 1008, 1009 | The client's fault |
| 1011, 1012 | The server failed or is shutting down. Resume with time_offset |
| 1013 | The server is full |
"""

_Seconds = Annotated[str, Field(pattern=r"^\d+\.\d{3}$", description="Seconds since the first sample, as a string")]


class Word(Described):
    word: str
    start: _Seconds
    end: _Seconds
    probability: float
    speaker: NotRequired[str]


class _Text(Described):
    start: _Seconds
    end: _Seconds
    text: str
    """With its leading space, in languages that have one."""
    completed: bool
    channel: NotRequired[int]
    speaker: NotRequired[str]


class Segment(_Text):
    """A completed segment, which never changes, or the partial that follows those."""

    language: str
    words: NotRequired[list[Word]]
    committed: NotRequired[int]
    """How many leading code points of a partial will never change."""
    settled: NotRequired[int]
    """How many leading code points of a partial are unlikely to change."""


class TranslatedSegment(_Text):
    target_language: str


class _Reply(Described):
    uid: str | int | None
    """As in the handshake."""


class Ready(_Reply):
    """The server has accepted the handshake."""

    message: Literal["SERVER_READY"]
    backend: Literal["faster_whisper"]
    runtime: str
    """The backend that really runs the model."""
    model: str
    redact: NotRequired[list[str]]
    watch_url: NotRequired[str]
    broadcast_key: NotRequired[str]


class Language(_Reply):
    """The detected language. It comes again if the guess changes."""

    language: str
    language_prob: float
    channel: NotRequired[int]


class Transcript(_Reply):
    """New text, or with `progress` only how far the audio is final."""

    final_until: _Seconds
    """All audio before this time is final or silent, so a resume need not send it."""
    segments: NotRequired[list[Segment]]
    """The last completed segments, and then at most one partial for each channel."""
    end_of_turn: NotRequired[Literal[True]]
    channel: NotRequired[int]
    """The channel whose turn has ended."""
    speaker_state: NotRequired[str]
    """Opaque voiceprints, for the next handshake."""
    broadcast_finals: NotRequired[list[ShownFinal]]
    """For `shown.finals` in the next handshake."""


class Progress(_Reply):
    """How far a recording is transcribed, while its text waits for its speakers."""

    transcribed_until: _Seconds


class Translation(_Reply):
    """The last completed segments, in one language of `translate_to`."""

    translated_segments: list[TranslatedSegment]


class Notice(_Reply):
    """A warning. The session goes on."""

    status: Literal["WARNING"]
    message: str
    broadcast_revoked: NotRequired[Literal[True]]


class Failure(_Reply):
    """An error. The socket is then closed."""

    status: Literal["ERROR"]
    message: str


class Full(_Reply):
    """The server has no room. The socket is then closed with 1013."""

    status: Literal["WAIT"]
    message: float
    """The minutes to wait."""
    reason: str


class TimeLimit(_Reply):
    """The session has reached the server's time limit. The socket is then closed."""

    message: Literal["DISCONNECT"]


_REPLIES = Ready, Language, Transcript, Progress, Translation, Notice, Failure, Full, TimeLimit


def native_protocol() -> Message:
    """Return the whole description but for its `servers`."""
    received = {
        "Handshake": {"summary": "The first message. Null or '' means the default.", "payload": reference(Handshake)},
        "Audio": {
            "summary": "A binary frame of any size, in the handshake's audio_format.",
            "contentType": "application/octet-stream",
            "payload": {"type": "string", "format": "binary"},
        },
        "EndOfAudio": {
            "summary": "As text or binary. The server completes the text, and closes with 1000.",
            "contentType": "text/plain",
            "payload": {"type": "string", "const": "END_OF_AUDIO"},
        },
    }
    sent = {reply.__name__: {"summary": reply.__doc__, "payload": reference(reply)} for reply in _REPLIES}
    schemas = components([Handshake, *_REPLIES])
    schemas["Handshake"]["description"] = "The options of a stream."
    schemas["VadParameters"]["description"] = "Settings of the voice detector, under faster-whisper's names."

    def operation(action: str, messages: Message) -> Message:
        references = [{"$ref": f"#/channels/stream/messages/{name}"} for name in messages]
        return {"action": action, "channel": {"$ref": "#/channels/stream"}, "messages": references}

    return {
        "asyncapi": "3.0.0",
        "info": info(_OVERVIEW),
        "defaultContentType": "application/json",
        "channels": {"stream": {"address": "/", "messages": received | sent}},
        "operations": {"receiveAudio": operation("receive", received), "sendText": operation("send", sent)},
        "components": {"schemas": schemas},
    }


def server_at(url: URL, needs_key: bool) -> Message:
    server: Message = {"host": url.netloc, "protocol": url.scheme.replace("http", "ws")}
    if prefix := url.path.rstrip("/"):
        server["pathname"] = prefix
    if needs_key:
        bearer = {"type": "http", "scheme": "bearer", "description": "A browser sends the subprotocols bearer and KEY"}
        server["security"] = [bearer]
    return server
