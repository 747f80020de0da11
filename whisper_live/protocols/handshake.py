"""The handshake of the native protocol: the shared options, and those that only this protocol has.

Tests hold the table in docs/protocol.md, and our client's arguments, to these fields and their defaults.
"""

import json
import re
from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field

from whisper_live.audio import to_samples
from whisper_live.audio.format import CONTAINER, MAX_CHANNELS, PCM_WIDTHS, AudioFormat
from whisper_live.enrich.speakers.options import MAX_SPEAKERS, unpack_state
from whisper_live.enrich.translation import Untranslated
from whisper_live.errors import FieldError, OptionError
from whisper_live.protocols.base import ConnectionInfo, Setup
from whisper_live.protocols.fields import (
    Channels,
    Clip,
    Fields,
    Language,
    Name,
    Prompt,
    Rate,
    Seconds,
    SpeakerName,
    one_of,
    target_language,
)
from whisper_live.protocols.options import Given, Options
from whisper_live.protocols.shown import Shown
from whisper_live.recognition.languages import language_code
from whisper_live.session.events import Segment

MAX_HANDSHAKE_BYTES = 32 * 2**20
"""Large enough for 64 known speakers with 10 s of 16-bit WAV at 16 kHz each, which is 27 MB of base64."""
_MAX_COMMAS = 200_000
"""This bounds the number of JSON values, of which millions would stall the event loop for a second."""
MAX_NESTING = 16

_CONTAINERS = "webm", "ogg", "mp4", "wav", "flac", "mp3"
_ENCODINGS = {name: name for name in PCM_WIDTHS} | dict.fromkeys(_CONTAINERS, CONTAINER)


class HandshakeError(OptionError):
    """Carries the client's `uid` if it could be read, because WhisperLive's client ignores messages without it."""

    def __init__(self, message: str, uid: object = None) -> None:
        super().__init__(message)
        self.uid = uid


def _unguessable(broadcast: bool | str) -> bool | str:
    if isinstance(broadcast, str) and not re.fullmatch(r"[\w-]{22,}", broadcast, re.ASCII):
        raise OptionError("it must be true, or the broadcast_key of an earlier Ready message")
    return broadcast


def _readable_state(state: str) -> str:
    unpack_state(state)
    return state


class KnownSpeaker(Fields):
    name: SpeakerName
    audio_base64: Annotated[Clip, Field(repr=False)]


class UntranslatedFinal(Fields):
    """A final of an earlier connection, whose translation into one language never came."""

    text: Prompt
    start: Seconds
    end: Seconds
    target_language: Annotated[Name, AfterValidator(target_language)]
    language: Language = None
    channel: Annotated[int, Field(ge=0, lt=MAX_CHANNELS)] = 0
    speaker: Name | None = None

    def as_untranslated(self) -> Untranslated:
        times = to_samples(self.start), to_samples(self.end)
        segment = Segment(*times, self.text, language_code(self.language) or "", speaker=self.speaker)
        return Untranslated(segment, self.channel, self.target_language)


class Handshake(Options):
    inert: ClassVar = (
        "token",
        # WhisperLive's clients send these. They tune its own commit rule, limits and downloads.
        *("no_speech_thresh", "clip_audio", "same_output_threshold", "max_clients", "max_connection_time", "hf_token"),
    )

    uid: Name | int | None = None
    word_timestamps: bool = False
    audio_format: Annotated[str, one_of(*_ENCODINGS)] | None = None
    sample_rate: Rate = AudioFormat().rate
    channels: Channels = 1
    loopback: bool = False
    send_last_n_segments: Annotated[int, Field(ge=0, le=10**9)] = 10
    live: bool = True
    progress: bool = False
    time_offset: Seconds = 0
    channel_offsets: Annotated[tuple[Seconds, ...], Field(max_length=MAX_CHANNELS)] = ()
    context: Prompt = ""
    broadcast: Annotated[bool | Name, AfterValidator(_unguessable)] = False
    shown: Shown | None = None
    untranslated: Annotated[tuple[UntranslatedFinal, ...], Field(repr=False)] = ()
    enable_translation: bool = False
    target_language: Name = "fr"
    enable_diarization: bool = False
    known_speakers: Annotated[tuple[KnownSpeaker, ...], Field(max_length=MAX_SPEAKERS)] = ()
    speaker_state: Annotated[str, Field(repr=False), AfterValidator(_readable_state)] = ""

    def setup(self, info: ConnectionInfo) -> Setup:
        for name in "channel_offsets", "loopback":
            if getattr(self, name) and not self.separate_channels:
                raise FieldError(name, "it goes with separate_channels")
        warnings, targets, into_english = [], self.translate_to, False
        if self.enable_translation and info.has_translator:
            targets += (target_language(self.target_language),)
        elif self.enable_translation:  # Whisper itself can stand in for a translator into English.
            into_english = self.target_language.lower().partition("-")[0] in ("en", "english")
            if not into_english:
                warnings.append("This server translates only into English (task 'translate'), so it transcribes")
        speakers = self.speakers or self.enable_diarization or bool(self.known_speakers)
        session = self.session(
            translate=self.task == "translate" or into_english,
            word_times=self.word_timestamps,
            live=self.live,
            start_sample=to_samples(self.time_offset),
            history=self.context,
        )
        setup = self.model_copy(update={"translate_to": targets, "speakers": speakers}).build_setup(
            info,
            session,
            AudioFormat(_ENCODINGS[self.audio_format or info.default_encoding], self.sample_rate, self.channels),
            known=tuple((each.name, each.audio_base64) for each in self.known_speakers),
            saved=unpack_state(self.speaker_state),
            # A client that follows `final_until` may wait for it. One that knows the key `speakers` does not.
            whole=not self.live and (self.speakers or not self.progress),
        )
        untranslated = tuple(final.as_untranslated() for final in self.untranslated)
        return replace(
            setup,
            enrichment=replace(setup.enrichment, untranslated=untranslated),
            format_declared=self.audio_format is not None,
            resumable=self.progress,
            broadcast=self.broadcast,
            warnings=(*setup.warnings, *warnings),
            shown=self.shown,
            loopback=self.loopback,
            channel_offset_samples=dict(enumerate(map(to_samples, self.channel_offsets))),
        )


def parse_handshake(message: str | bytes, query: Given = ()) -> Handshake:
    """Parse the first message with the address's query, or raise a HandshakeError that names the field or the limit."""
    fields = _json_object(message)
    try:
        return Handshake.read([*fields.items(), *query])
    except FieldError as error:
        uid = fields.get("uid")
        echoed = uid[:256] if isinstance(uid, str) else uid if isinstance(uid, int) else None
        raise HandshakeError(f"Handshake field {error}", echoed) from None


def _json_object(message: str | bytes) -> dict[str, Any]:
    if len(message) > MAX_HANDSHAKE_BYTES:
        raise HandshakeError(f"The handshake is larger than the limit of {MAX_HANDSHAKE_BYTES // 2**20} MiB")
    if (message.count(",") if isinstance(message, str) else message.count(b",")) > _MAX_COMMAS:
        raise HandshakeError(f"The handshake has more than the limit of {_MAX_COMMAS} values")
    too_deep = HandshakeError(f"The handshake is nested deeper than the limit of {MAX_NESTING} levels")
    try:
        fields = json.loads(message)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        cause = f"it is not valid JSON ({error})" if isinstance(message, str) else "these bytes are not JSON"
        raise HandshakeError(f"The first message must be a JSON object of options, but {cause}") from None
    if not isinstance(fields, dict):
        raise HandshakeError(f"The first message must be a JSON object of options, not a {type(fields).__name__}")
    level: list[Any] = [fields]
    for _ in range(MAX_NESTING):
        members = (member for node in level for member in (node.values() if isinstance(node, dict) else node))
        level = [member for member in members if isinstance(member, dict | list)]
    if level:
        raise too_deep
    return fields
