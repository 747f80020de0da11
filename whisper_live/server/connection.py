"""The life of one connection, in any protocol: admit it, decode its audio, transcribe, enrich, drain and close.

`Access` has authenticated the client before this starts.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import Any

from whisper_live.enrich import Chain, Enricher
from whisper_live.enrich.channels import TimeOrder
from whisper_live.enrich.post_processor import PostProcessor
from whisper_live.enrich.redaction import Redactor
from whisper_live.enrich.replacement import Replacer
from whisper_live.errors import AudioError, BusyError, OptionError, WhisperLiveError
from whisper_live.protocols.base import (
    Close,
    Command,
    Context,
    Control,
    Ending,
    Failure,
    HookCall,
    Opened,
    Outgoing,
    Protocol,
    Reply,
    Setup,
)
from whisper_live.protocols.fields import FieldError, LimitError, Message, redaction_kinds
from whisper_live.protocols.handshake import HandshakeError
from whisper_live.server.audio_input import AudioInput
from whisper_live.server.broadcast import Speaker
from whisper_live.server.driver import OnShutdown, Stream
from whisper_live.server.keys import Key
from whisper_live.server.service import Admission, Service
from whisper_live.session.events import Event, Notice
from whisper_live.whisper.languages import LANGUAGE_NAMES

logger = logging.getLogger(__name__)

HANDSHAKE_WAIT_S = 15.0
MAX_HOLD_S = 7.0
"""How long an enricher may hold live text back once events have stopped coming."""


class ClientLeftError(Exception):
    """The client has gone, so nothing more can be sent to it."""


class Transport(ABC):
    """Carries a protocol's messages. Every method except `close` raises ClientLeftError once the client has gone."""

    one_request = False
    """Whether the client sends one piece of audio and waits for its text. A shutdown then lets it finish, and the
    transport applies its own time limit to the first message."""
    live = True
    """False if the audio will be a recording, which is admitted and served behind live speech."""
    base_url = ""
    """The server's HTTP address as the client named it, with a last slash."""

    async def accept(self, headers: dict[str, str]) -> None:  # noqa: B027
        """Complete the transport's own opening handshake, if it has one."""

    @abstractmethod
    async def receive(self) -> Any: ...

    @abstractmethod
    async def send(self, message: Message | Reply) -> None: ...

    async def wait_closed(self) -> None:
        """Discard further input until the client leaves."""
        while True:
            await self.receive()

    @abstractmethod
    async def close(self, code: Close, reason: str) -> None: ...


class Connection:
    def __init__(
        self,
        service: Service,
        transport: Transport,
        protocol: type[Protocol],
        query: Iterable[tuple[str, str]] = (),
        key: Key | None = None,
    ) -> None:
        models, settings = service.models, service.settings
        context = Context(
            query=tuple(query),
            models=models.offered,
            languages=models.capabilities.languages if models.capabilities else LANGUAGE_NAMES,
            default_encoding="int16" if settings.raw_pcm_input else "float32",
            transcript_finalizer=settings.hooks.transcript_finalizer,
        )
        self._service = service
        self._transport = transport
        self._key = key
        self._protocol = protocol(context)
        self._commands: deque[Command] = deque()
        """Translated from the client's messages, and not yet carried out."""
        self._enrichers: list[Enricher] = []
        """One chain for each channel. They outlast a Setup, so that a change of settings cannot undo a redaction."""
        self._speaker: Speaker | None = None
        self._sending = asyncio.Lock()
        self._warned: set[Notice] = set()
        self._accepted = self._timed_out = False
        self._audio_error: AudioError | None = None

    async def run(self) -> None:
        with suppress(ClientLeftError):
            try:
                await self._serve()
            except ClientLeftError:
                raise
            except Exception as error:
                await self.fail(self._explain(error))

    async def fail(self, failure: Failure) -> None:
        """Tell the client why the connection ends, and close it."""
        if not self._accepted:
            await self._transport.send(self._protocol.refuse(failure))
            return
        await self._send(self._protocol.fail(failure))
        await asyncio.sleep(self._protocol.linger_s)
        await self._transport.close(failure.close, failure.message)

    async def _serve(self) -> None:
        protocol, transport, limit_s = self._protocol, self._transport, self._service.settings.max_connection_time
        self._commands += protocol.start()
        async with AsyncExitStack() as stack:
            admission = await self._admit(stack) if protocol.admit_first else None
            await transport.accept(protocol.headers)
            self._accepted = True
            await self._wait_for_setup()
            admission = admission or await self._admit(stack)
            deadline = asyncio.get_running_loop().time() + limit_s if limit_s else None

            setup = self._commands.popleft()
            assert isinstance(setup, Setup)
            if setup.broadcast:
                speaker = Speaker(self._service.broadcasts, setup.broadcast, transport.base_url)
                self._speaker = stack.enter_context(closing(speaker))
            stream = await self._transcribe(admission, setup, deadline)
            while (setup := self._next_setup()) and not stream.interrupted:
                self._commands.popleft()
                options = replace(setup.options, start_sample=stream.received_samples)
                stream = await self._transcribe(admission, replace(setup, options=options), deadline)
            if self._audio_error:
                raise self._audio_error

            await self._send(protocol.finish(Ending(stream.received_samples, limit_s if self._timed_out else None)))
            if self._timed_out:
                await asyncio.sleep(protocol.linger_s)
            if stream.interrupted:
                await transport.close(Close.RESTART, "The server is shutting down")
            else:
                reason = "--max_connection_time is reached" if self._timed_out else "All audio is transcribed"
                await transport.close(Close.DONE, reason)

    async def _admit(self, stack: AsyncExitStack) -> Admission:
        setup = self._next_setup()
        if setup is None:
            return await stack.enter_async_context(self._service.admit(live=self._transport.live, key=self._key))
        streams = setup.audio.channels if setup.enrichment.separate_channels else 1
        return await stack.enter_async_context(self._service.admit(setup.model, streams, setup.options.live, self._key))

    def _next_setup(self) -> Setup | None:
        return self._commands[0] if self._commands and isinstance(self._commands[0], Setup) else None

    async def _wait_for_setup(self) -> None:
        try:
            with self._service.pending_connection():
                async with asyncio.timeout(None if self._transport.one_request else HANDSHAKE_WAIT_S):
                    while not self._next_setup():
                        if not self._commands:
                            self._commands += self._protocol.receive(await self._transport.receive())
                        elif not isinstance(command := self._commands.popleft(), Setup | bytes | Control):
                            await self._send([command])
        except TimeoutError:
            raise OptionError(f"No handshake came within the limit of {HANDSHAKE_WAIT_S:.0f} s") from None

    async def _transcribe(self, admission: Admission, setup: Setup, deadline: float | None) -> Stream:
        """Run the sessions of one Setup until all their text is sent. Return the first channel's stream."""
        on_shutdown = OnShutdown.RESUME if setup.resumable else OnShutdown.FLUSH
        on_shutdown = OnShutdown.FINISH if self._transport.one_request else on_shutdown
        streams: list[Stream] = []
        writers: list[asyncio.Task[None]] = []
        order = TimeOrder(setup.options.start_sample, setup.options.live)

        async def open_channels(count: int) -> None:
            known = len(streams)
            while len(streams) < count:
                streams.append(
                    await stack.enter_async_context(admission.open_stream(setup.options, setup.model, on_shutdown))
                )
            self._protocol.channel_count = count
            for channel in range(known, count):
                order.add_channel()
                if channel == len(self._enrichers):
                    self._enrichers.append(self._new_enricher(setup))
                if channel:
                    writers.append(tasks.create_task(self._write(streams[channel], channel, order)))

        async with AsyncExitStack() as stack:
            await open_channels(1)
            first = streams[0]
            await self._send(
                self._protocol.opened(
                    Opened(first.options, first.model, first.capabilities.backend, self._redacted(setup))
                )
            )
            for warning in setup.warnings:
                first.notify(Notice(warning))
            audio = stack.enter_context(closing(AudioInput(setup, streams, open_channels)))
            try:
                async with asyncio.TaskGroup() as tasks:
                    if setup.file:
                        readers = [
                            audio.feed_file(setup.file, self._protocol.file_opened),
                            self._transport.wait_closed(),
                        ]
                    else:
                        readers = [self._read(audio, streams, deadline)]
                    reading = [tasks.create_task(reader) for reader in readers]
                    await self._write(first, 0, order)
                    for writer in writers:
                        await writer
                    for task in reading:
                        task.cancel()
            except ExceptionGroup as errors:
                raise errors.exceptions[0]  # noqa: B904
        return first

    async def _read(self, audio: AudioInput, streams: list[Stream], deadline: float | None) -> None:
        """Carry out the client's commands until its audio ends, or it asks for a new Setup."""
        commands, protocol = self._commands, self._protocol
        try:
            async with asyncio.timeout_at(deadline):
                while True:
                    while not commands:
                        commands += protocol.receive(await self._transport.receive())
                    if isinstance(commands[0], Setup) or (command := commands.popleft()) is Control.END:
                        break
                    if isinstance(command, bytes):
                        await audio.push(command)
                        await self._send(protocol.audio_received(streams[0].received_samples))
                    elif isinstance(command, Control):
                        await audio.flush()
                    elif not isinstance(command, Setup):
                        await self._send([command])
                await audio.finish()
        except TimeoutError:
            self._timed_out = True
            commands.clear()
        except AudioError as error:
            self._audio_error = error  # It is reported after the text of the audio that could be read.
            commands.clear()
        for stream in streams:
            stream.end()
        if not self._next_setup():
            await self._transport.wait_closed()

    async def _write(self, stream: Stream, channel: int, order: TimeOrder) -> None:
        """Pass one channel's events through its enrichers to the client."""
        enricher, batches = self._enrichers[channel], aiter(stream)
        while True:
            try:
                async with asyncio.timeout(MAX_HOLD_S if stream.options.live and enricher.holding else None):
                    events = await anext(batches, None)
            except TimeoutError:
                batches = aiter(stream)
                await self._send_events(await enricher.release(last=False), channel, order)
                continue
            if events is None:
                break
            await self._send_events(await enricher.process(events), channel, order)
        complete = not (stream.interrupted or self._timed_out or self._audio_error or self._next_setup())
        await self._send_events(await enricher.release(last=complete), channel, order, last=True)

    def _redacted(self, setup: Setup) -> tuple[str, ...]:
        return redaction_kinds((*self._service.settings.redact, *setup.enrichment.redact))

    def _new_enricher(self, setup: Setup) -> Enricher:
        """Redaction comes first, so that neither a replacement nor a hook can copy a number past it."""
        settings, options = self._service.settings, setup.options
        enrichers: list[Enricher] = []
        if kinds := self._redacted(setup):
            enrichers.append(Redactor(kinds, options.start_sample, options.history))
        if setup.enrichment.replace:
            enrichers.append(Replacer(setup.enrichment.replace))
        if hook := settings.hooks.segment_post_processor:
            enrichers.append(PostProcessor(partial(self._service.run_hook, hook)))
        return Chain(enrichers)

    async def _send_events(self, events: list[Event], channel: int, order: TimeOrder, last: bool = False) -> None:
        events = [event for event in events if not isinstance(event, Notice) or self._is_news(event)]
        async with self._sending:
            runs = order.push(channel, events, last) if self._protocol.channel_count > 1 else [(channel, events)]
            for index, run in runs:
                await self._send(self._protocol.encode(run, index) if run else ())

    def _is_news(self, notice: Notice) -> bool:
        """Whether to pass a warning on. Each channel's session gives the same warnings about the options."""
        if notice in self._warned:
            return False
        self._warned.add(notice)
        if not self._protocol.sends_warnings:
            logger.warning("A client cannot be served as it asked: %s", notice.message)
        return True

    async def _send(self, messages: Iterable[Outgoing]) -> None:
        for message in messages:
            if result := await self._service.run_hook(message.function) if isinstance(message, HookCall) else message:
                relayed = self._speaker.relay(result) if self._speaker and isinstance(result, dict) else result
                await self._transport.send(relayed)

    def _explain(self, error: Exception) -> Failure:
        """Log and count an error that ends the connection, and decide what the client may see of it."""
        if isinstance(error, BusyError):
            return Failure(str(error), HTTPStatus.SERVICE_UNAVAILABLE)
        if not isinstance(error, WhisperLiveError):
            logger.error("A session failed", exc_info=error)
            self._service.metrics.errors.labels("internal").inc()
            return Failure("The server failed; its log has the cause", HTTPStatus.INTERNAL_SERVER_ERROR)
        logger.warning("A session ended with an error: %s", error)
        if isinstance(error, HandshakeError):
            self._service.metrics.rejected.labels("handshake").inc()
        if not isinstance(error, OptionError | AudioError):
            return Failure(str(error), HTTPStatus.INTERNAL_SERVER_ERROR)
        status = error.status if isinstance(error, LimitError) else HTTPStatus.BAD_REQUEST
        return Failure(str(error), status, error.field if isinstance(error, FieldError) else None)
