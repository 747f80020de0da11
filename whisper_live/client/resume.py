"""One audio stream, carried over as many connections as it takes. docs/clients.md describes the retry rules."""

import asyncio
import json
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np
import numpy.typing as npt
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from whisper_live.client import events
from whisper_live.client.connection import Connection, Endpoint, InterruptionError, UnreachableError, retry_delays
from whisper_live.client.events import Event, ServerError
from whisper_live.client.options import MAX_BUFFERED_SECONDS, RETRY_SECONDS, SAMPLE_BYTES, Options
from whisper_live.errors import OptionError
from whisper_live.protocols.segments import parse_segment
from whisper_live.protocols.splice import TURN_PAUSE_S, Splice
from whisper_live.recognition.languages import language_tag
from whisper_live.transcripts import Segment, printable
from whisper_live.transcripts.naming import Namer

_CONTEXT_CHARACTERS = 1000
_KEEP_LANGUAGE_AFTER_CHARACTERS = 100
_LIVE_TIMEOUT_SECONDS = 20.0
_FILE_TIMEOUT_SECONDS = 120.0
"""A file waits behind live streams, and the server reads none of its pings during that wait."""
_STABLE_CONNECTION_SECONDS = 10.0
_MAX_UNTRANSLATED = 3000
"""No more finals than this are sent again for their translations, so that they fit in a handshake."""
_UNHEARD_SECONDS = 1.0
"""If a server closes normally with more audio than this not final, it has lost text."""
_CLIENT_FAULT_CODES = frozenset({CloseCode.POLICY_VIOLATION, CloseCode.UNSUPPORTED_DATA, CloseCode.MESSAGE_TOO_BIG})


class ReplayBuffer:
    """The state that a new connection resumes from: the audio that is not yet final, and the latest text."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._uid = str(uuid.uuid4())
        self._pcm = bytearray()
        self.start_sample = 0
        """The position of the first buffered sample in the stream. All earlier audio is final or silent."""
        self._sent_sample = 0
        self.ended = False
        self._context = ""
        self._last_finals: dict[int | None, Segment] = {}
        self._partials: dict[int | None, events.Partial] = {}
        self._splices: dict[int | None, Splice] = {}
        self._latest_start_seconds: dict[int | None, float] = {}
        """The start of the last final that was received. Messages repeat it.

        These four are by channel, which is None unless the channels are separate.
        """
        self._speaker_state: str | None = None
        self._broadcast_finals: list[Any] = []
        """The viewers' last finals, which a restarted server needs for those who lack them."""
        self._translated_until: dict[tuple[str | None, int | None], float] = {}
        """The end of the last translation, by language and channel."""
        self._targets = options.translation_tags
        if options.extra.get("enable_translation"):
            with suppress(OptionError):  # The server reports a language that it does not know.
                self._targets += (language_tag(options.extra.get("target_language")) or "fr",)
        self.untranslated: deque[tuple[Segment, str]] = deque(maxlen=_MAX_UNTRANSLATED)
        """Each final whose translation into a language has yet to come, with that language."""
        self._sample_bytes = SAMPLE_BYTES * options.channels

    @property
    def seconds(self) -> float:
        return len(self._pcm) / self._sample_bytes / self._options.sample_rate

    @property
    def unsent_seconds(self) -> float:
        """The buffered audio that has not been sent on the current connection."""
        return self.seconds - (self._sent_sample - self.start_sample) / self._options.sample_rate

    @property
    def audio(self) -> npt.NDArray[np.int16]:
        """A copy of the buffered audio, with a column for each channel."""
        whole_bytes = len(self._pcm) - len(self._pcm) % self._sample_bytes
        return np.frombuffer(self._pcm[:whole_bytes], "<i2").reshape(-1, self._options.channels)

    def add(self, pcm: bytes) -> None:
        self._pcm += pcm

    def rewind(self) -> dict[str, Any]:
        """Mark all buffered audio as unsent, and return the handshake for a connection that starts with it."""
        self._sent_sample = self.start_sample
        self._splices = {channel: Splice(partial) for channel, partial in self._partials.items() if partial.committed}
        self._latest_start_seconds = {channel: last.start for channel, last in self._last_finals.items()}
        handshake = {"uid": self._uid, **self._options.handshake()}
        if self._options.separate_channels and self._last_finals:
            finals = map(self._last_finals.get, range(self._options.channels))
            handshake["channel_offsets"] = [final.end if final else 0 for final in finals]
        if self._speaker_state:
            handshake["speaker_state"] = self._speaker_state
        if self.untranslated:
            handshake["untranslated"] = [
                _as_fields(final) | {"speaker": final.speaker, "target_language": target}
                for final, target in self.untranslated
            ]
        if self.start_sample:
            handshake |= {"time_offset": self.start_sample / self._options.sample_rate, "context": self._context}
        # A language detected from the text so far is more reliable than one detected from the next few words.
        keep = len(self._context) >= _KEEP_LANGUAGE_AFTER_CHARACTERS and not self._options.language_per_turn
        if keep and (last_final := self._last_finals.get(None)) and last_final.language:
            handshake["language"] = last_final.language
        return handshake

    def shown(self) -> dict[str, Any]:
        """Return the handshake's `shown`, by which the viewers of a broadcast keep the same words."""
        partials = [_as_fields(each.segment) | {"committed": each.committed} for each in self._partials.values()]
        return {"partials": [each for each in partials if each["committed"]], "finals": self._broadcast_finals}

    def next_frame(self) -> bytes:
        """Return up to a second of the audio that has not been sent on the current connection."""
        start = self._sent_sample - self.start_sample
        end = min(start + self._options.sample_rate, len(self._pcm) // self._sample_bytes)
        self._sent_sample += end - start
        return bytes(self._pcm[start * self._sample_bytes : end * self._sample_bytes])

    def read(self, message: Mapping[str, Any]) -> Iterator[Event]:
        """Yield the new events in a transcript or progress message, and drop the audio that it makes final."""
        final_until = float(message.get("final_until") or 0)
        self._speaker_state = message.get("speaker_state") or self._speaker_state
        self._broadcast_finals = message.get("broadcast_finals", self._broadcast_finals)
        partials = {}
        for fields in message.get("segments") or ():
            segment = parse_segment(fields)
            if not fields.get("completed"):
                counts = int(fields.get("settled") or 0), int(fields.get("committed") or 0)
                partials[segment.channel] = events.Partial(segment, *counts)
            elif not segment.text:
                yield from self._end_splice(segment.channel, segment.end)
                yield from self._withdraw_partial(segment.channel, segment.end)
            elif segment.start > self._latest_start_seconds.get(segment.channel, -1):  # Messages repeat the last final.
                self._latest_start_seconds[segment.channel] = segment.start
                if segment.channel is None:
                    final_until = max(final_until, segment.end)
                yield from self._take_final(segment)
        for channel in list(self._splices):
            turn_ended = message.get("end_of_turn") and message.get("channel") == channel
            yield from self._end_splice(channel, final_until + (TURN_PAUSE_S if turn_ended else 0))
        for fields in message.get("translated_segments") or ():
            yield from self._take_translation(parse_segment({**fields, "language": fields["target_language"]}))
        if held_until := message.get("transcribed_until"):
            yield events.Progress(self.start_sample / self._options.sample_rate, float(held_until))
        if message.get("end_of_turn"):
            yield events.EndOfTurn(message.get("channel"))
        for channel in self._partials.keys() - partials.keys():
            yield from self._withdraw_partial(channel, final_until)
        for partial in partials.values():
            yield from self._take_partial(partial)
        yield from self._drop_audio(final_until)

    def _take_final(self, heard: Segment) -> Iterator[Event]:
        yield from self._end_splice(heard.channel, heard.start)
        splice = self._splices.get(heard.channel)
        yield from map(self._completed, splice.final(heard) if splice else [heard])

    def _take_partial(self, partial: events.Partial) -> Iterator[Event]:
        channel = partial.segment.channel
        if partial.segment.start <= self._latest_start_seconds.get(channel, -1):
            return
        yield from self._end_splice(channel, partial.segment.start)
        if splice := self._splices.get(channel):
            partial = splice.partial(partial)
        if partial != self._partials.get(channel):
            self._partials[channel] = partial
            yield partial

    def _take_translation(self, segment: Segment) -> Iterator[Event]:
        subject = segment.language, segment.channel
        if _middle(segment) >= self._translated_until.get(subject, 0):
            self._translated_until[subject] = segment.end
            # Translations come in order, so the server has given up on any earlier final that still lacks one.
            waiting = [
                (final, target)
                for final, target in self.untranslated
                if (target, final.channel) != subject or _middle(final) > segment.end
            ]
            self.untranslated = deque(waiting, _MAX_UNTRANSLATED)
            yield events.Translation(segment)

    def _completed(self, final: Segment) -> events.Final:
        self._last_finals[final.channel] = final
        self._partials.pop(final.channel, None)
        self._splices.pop(final.channel, None)
        self._context = (self._context + final.text)[-_CONTEXT_CHARACTERS:]
        self.untranslated += ((final, target) for target in self._targets if final.text.strip())
        return events.Final(final)

    def _end_splice(self, channel: int | None, passed_seconds: float) -> Iterator[Event]:
        """Complete committed text that the new connection has passed without a final that covers it."""
        if (splice := self._splices.get(channel)) and passed_seconds >= splice.shown.segment.end:
            yield from map(self._completed, splice.unconfirmed_finals(self._options.word_timestamps))

    def _withdraw_partial(self, channel: int | None, before_seconds: float) -> Iterator[Event]:
        partial = self._partials.get(channel)
        if partial and partial.segment.start < before_seconds and channel not in self._splices:
            del self._partials[channel]
            yield events.Partial(replace(partial.segment, text="", words=()))

    def _drop_audio(self, final_until: float) -> Iterator[Event]:
        if self._splices:  # Their text is not final yet, so another connection would need its audio.
            return
        # Audio that was never sent cannot be final, whatever the server says.
        final_sample = round(min(final_until * self._options.sample_rate, self._sent_sample))
        if final_sample > self.start_sample:
            del self._pcm[: (final_sample - self.start_sample) * self._sample_bytes]
            self.start_sample = final_sample
            yield events.Progress(final_sample / self._options.sample_rate)


def _middle(timed: Segment) -> float:
    return (timed.start + timed.end) / 2


def _as_fields(segment: Segment) -> dict[str, Any]:
    return {name: getattr(segment, name) for name in ("text", "start", "end", "language", "channel")}


class ResumingStream:
    """Sends the audio in `buffer`, passes the events to `report`, and reconnects after a failure."""

    def __init__(
        self, endpoint: Endpoint, options: Options, retry_seconds: float | None, report: Callable[[Event], None]
    ) -> None:
        self.buffer = ReplayBuffer(options)
        self.changed = asyncio.Event()
        """Set it after adding audio to the buffer or ending it. It is also set whenever audio has been sent."""
        self._endpoint = endpoint
        self._options = options
        self._retry_seconds = retry_seconds
        self._report = report
        self._namer = Namer(options.channel_names, options.me)
        self._timeout_seconds = _LIVE_TIMEOUT_SECONDS if options.live else _FILE_TIMEOUT_SECONDS
        self._broadcast_key: str | None = None
        self._link_revoked = False
        # These four describe the current connection.
        self._first_sample = 0
        self._ready_at: float | None = None
        self._end_sent = False
        self._server_error: str | None = None

    async def run(self) -> None:
        """Return once all the audio is final, or raise ServerError."""
        delays, first_attempt = self._retry_delays(), True
        while True:
            self._first_sample = self.buffer.start_sample
            try:
                return await self._run_connection()
            except InterruptionError as interruption:
                if first_attempt and isinstance(interruption, UnreachableError):
                    raise  # A wrong address is more likely than an outage.
                reason = str(interruption)
            if self.buffer.ended and self.buffer.seconds < 0.001 and not self.buffer.untranslated:
                return None
            # Getting a Ready does not restart the retry time, or audio that fails every server would be sent for ever.
            stable = self._ready_at is not None and time.monotonic() - self._ready_at > _STABLE_CONNECTION_SECONDS
            if self.buffer.start_sample > self._first_sample or (stable and self._server_error is None):
                delays = self._retry_delays()
            if (delay := next(delays, None)) is None:
                raise ServerError(reason + self._why_retries_ended())
            if first_attempt or self._ready_at is not None:  # Report each outage once.
                self._report(events.Reconnecting(reason))
            first_attempt = False
            await asyncio.sleep(delay)

    @property
    def _waits_for_full_buffer(self) -> bool:
        return self._retry_seconds is None and self._options.live

    def _retry_delays(self) -> Iterator[float]:
        yield from retry_delays(RETRY_SECONDS if self._retry_seconds is None else self._retry_seconds)
        if self._waits_for_full_buffer:  # The time is limited too, since a source that has ended fills no buffer.
            delays = retry_delays(MAX_BUFFERED_SECONDS - RETRY_SECONDS)
            yield from takewhile(lambda _: self.buffer.seconds < MAX_BUFFERED_SECONDS, delays)

    def _why_retries_ended(self) -> str:
        if self._waits_for_full_buffer:
            return f" (gave up, since no more than {MAX_BUFFERED_SECONDS} s of audio can wait)"
        seconds = RETRY_SECONDS if self._retry_seconds is None else self._retry_seconds
        return f" (gave up after {seconds:g} s)" if seconds else ""

    def _handshake(self) -> dict[str, Any]:
        handshake = self.buffer.rewind()
        if self._link_revoked:  # A server that has restarted knows of no revocation, and the key would open the link.
            return handshake | {"broadcast": False}
        names = {"me": self._options.me, "speaker_numbers": self._namer.numbers}
        if self._broadcast_key:
            return handshake | {"broadcast": self._broadcast_key, "shown": self.buffer.shown() | names}
        return handshake | {"shown": names} if self._options.broadcast and self._options.me else handshake

    async def _run_connection(self) -> None:
        self._ready_at, self._end_sent, self._server_error = None, False, None
        connection = await self._endpoint.open()
        tasks = [asyncio.create_task(connection.drop_when_silent(self._timeout_seconds))]
        try:
            with suppress(ConnectionClosed):
                await connection.send(json.dumps(self._handshake()))
            with suppress(ConnectionClosed):
                async for data in connection:
                    was_ready = self._ready_at is not None
                    try:
                        self._handle_message(json.loads(data))
                    except (ValueError, TypeError, KeyError, AttributeError) as error:
                        raise ServerError(f"{self._endpoint.name} does not speak WhisperLive's protocol") from error
                    if self._ready_at is not None and not was_ready:
                        tasks.append(asyncio.create_task(self._send_audio(connection)))
        finally:
            for task in tasks:
                task.cancel()
            await connection.close_soon()
        self._raise_unless_complete(connection.close_code, connection.close_reason)

    async def _send_audio(self, connection: Connection) -> None:
        with suppress(ConnectionClosed):  # The receiving loop handles the close, after the messages before it.
            while True:
                if frame := self.buffer.next_frame():
                    await connection.send(frame)
                    self.changed.set()
                elif self.buffer.ended:
                    self._end_sent = True
                    return await connection.send(b"END_OF_AUDIO")
                else:
                    self.changed.clear()
                    await self.changed.wait()

    def _handle_message(self, message: Mapping[str, Any]) -> None:
        self._link_revoked |= bool(message.get("broadcast_revoked"))
        match message.get("status"), message.get("message"):
            case "WAIT", _:
                reason = message.get("reason")
                raise InterruptionError("the server is full" + (f" ({printable(str(reason))})" if reason else ""))
            case "ERROR", text:
                self._server_error = printable(str(text))
            case "WARNING", text:
                self._report(events.Notice(str(text)))
            case _, "SERVER_READY" if "runtime" not in message:
                raise ServerError(f"{self._endpoint.name} is a WhisperLive server, which needs WhisperLive's client")
            case _, "SERVER_READY" if self._options.redact and not message.get("redact"):
                raise ServerError(f"the server at {self._endpoint.name} is too old to redact")
            case _, "SERVER_READY":
                self._ready_at = time.monotonic()
                self._report_ready(message)
            case _, "DISCONNECT":
                self._server_error = "the stream has reached the server's time limit"
            case _ if "language" in message:
                probability = float(message.get("language_prob") or 0)
                self._report(events.Language(str(message["language"]), probability, message.get("channel")))
            case _:
                for event in self.buffer.read(message):
                    if isinstance(event, events.Partial | events.Final | events.Translation):
                        event = replace(event, segment=self._namer.named(event.segment))
                    self._report(event)

    def _report_ready(self, message: Mapping[str, Any]) -> None:
        watch_url, key = message.get("watch_url"), message.get("broadcast_key")
        if watch_url:
            # The server cannot know a proxy's scheme or path prefix, so only the link's last part is taken from it.
            watch_url = self._endpoint.page_url(f"watch/{watch_url.rpartition('/')[2]}")
            self._broadcast_key = str(key)
        self._report(
            events.Ready(message.get("model"), message["runtime"], watch_url, key, tuple(message.get("redact") or ()))
        )
        if self._options.broadcast and not watch_url and not self._link_revoked:
            self._report(events.Notice("this server gives no link to the captions"))

    def _raise_unless_complete(self, close_code: int | None, close_reason: str | None) -> None:
        """Raise InterruptionError for a close that is worth a retry, and ServerError for one that is not."""
        if close_code in _CLIENT_FAULT_CODES or (close_code == CloseCode.NORMAL_CLOSURE and self._server_error):
            reason = self._server_error or printable(close_reason or "")
            raise ServerError(reason or f"the server refused the stream (close code {close_code})")
        if close_code != CloseCode.NORMAL_CLOSURE or not self._end_sent:
            shutdown = close_code in (CloseCode.SERVICE_RESTART, CloseCode.GOING_AWAY)
            reason = "the server is shutting down" if shutdown else "the connection was lost"
            raise InterruptionError(self._server_error or reason)
        if self.buffer.seconds > _UNHEARD_SECONDS:
            reason = f"the server closed with the last {self.buffer.seconds:.0f} s of audio not transcribed"
            raise (InterruptionError if self.buffer.start_sample > self._first_sample else ServerError)(reason)
