"""The life of one connection, in any protocol: admit it, decode its audio, transcribe, enrich, drain and close.

`Access` has authenticated the client before this starts.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Iterable
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import replace
from http import HTTPStatus

from whisper_live.errors import AudioError, BusyError, FieldError, ModelError, OptionError, WhisperLiveError
from whisper_live.models.family import family_named
from whisper_live.protocols.base import (
    Close,
    Command,
    ConnectionInfo,
    Control,
    Failure,
    Opened,
    Outgoing,
    Protocol,
    Setup,
)
from whisper_live.protocols.fields import LimitError
from whisper_live.protocols.handshake import HandshakeError
from whisper_live.recognition.languages import LANGUAGE_NAMES
from whisper_live.server.broadcast.publisher import Publisher
from whisper_live.server.connection.audio_input import AudioInput
from whisper_live.server.connection.delivery import Delivery
from whisper_live.server.connection.transport import ClientLeftError, Transport
from whisper_live.server.hooks import HookError, run_hook
from whisper_live.server.service.admission import Admission
from whisper_live.server.service.driver import OnShutdown, Stream
from whisper_live.server.service.service import Service
from whisper_live.server.settings import Key
from whisper_live.session.events import Notice

logger = logging.getLogger(__name__)

HANDSHAKE_WAIT_S = 15.0
"""How long an accepted socket may take to say what it wants."""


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
        capabilities = models.description and models.description.capabilities
        own_language = capabilities and capabilities.default_language
        info = ConnectionInfo(
            query=tuple(query),
            models=models.offered,
            languages=capabilities.languages if capabilities else LANGUAGE_NAMES,
            credit=family_named(models.description.family).credit if models.description else ("", ""),
            default_languages=settings.language or ((own_language,) if own_language else ()),
            default_encoding="int16" if settings.raw_pcm_input else "float32",
            has_translator=bool(settings.translation_model or settings.translation_url),
            transcript_finalizer=settings.hooks.transcript_finalizer,
        )
        self._service = service
        self._transport = transport
        self._key = key
        self._protocol = protocol(info)
        self._commands: deque[Command] = deque()
        """Translated from the client's messages, and not yet carried out."""
        self._publisher: Publisher | None = None
        self._accepted = False
        self._input_error: WhisperLiveError | None = None
        """It is reported after the text of the audio that came before it."""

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
        if self._accepted:
            await self._send(self._protocol.fail(failure))
        elif self._protocol.closes_when_busy and failure.close is Close.TRY_LATER:
            await self._transport.accept(self._protocol.headers)
        else:
            await self._transport.send(self._protocol.refuse(failure))
            return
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
                publisher = Publisher(self._service.broadcasts, setup, transport.base_url, self._send)
                self._publisher = stack.enter_context(closing(publisher))
            delivery = stack.enter_context(closing(Delivery(self._service, protocol, setup, self._send)))
            stream = await self._transcribe(admission, setup, delivery, deadline)
            while (changed := self._next_setup()) and not stream.interrupted:
                self._commands.popleft()
                options = replace(changed.options, start_sample=stream.received_samples)
                stream = await self._transcribe(admission, replace(changed, options=options), delivery, deadline)
            if self._input_error:
                raise self._input_error

            protocol.received_samples = stream.received_samples
            await self._send(protocol.finish())
            if protocol.time_limit_s:
                await asyncio.sleep(protocol.linger_s)
            if stream.interrupted:
                await transport.close(Close.RESTART, "The server is shutting down")
            else:
                reason = "--max_connection_time is reached" if protocol.time_limit_s else "All audio is transcribed"
                await transport.close(Close.DONE, reason)

    async def _admit(self, stack: AsyncExitStack) -> Admission:
        admit, setup = self._service.admissions.admit, self._next_setup()
        if setup is None:
            return await stack.enter_async_context(admit(live=self._transport.live, key=self._key))
        streams = setup.audio.channels if setup.enrichment.separate_channels else 1
        return await stack.enter_async_context(admit(setup.model, streams, setup.options.live, self._key))

    def _next_setup(self) -> Setup | None:
        return self._commands[0] if self._commands and isinstance(self._commands[0], Setup) else None

    async def _wait_for_setup(self) -> None:
        try:
            with self._service.admissions.pending():
                async with asyncio.timeout(None if self._transport.one_request else HANDSHAKE_WAIT_S):
                    while not self._next_setup():
                        if not self._commands:
                            self._commands += self._protocol.receive(await self._transport.receive())
                        elif not isinstance(command := self._commands.popleft(), Setup | bytes | Control):
                            await self._send([command])
        except TimeoutError:
            raise OptionError(f"No handshake came within the limit of {HANDSHAKE_WAIT_S:.0f} s") from None

    async def _transcribe(
        self, admission: Admission, setup: Setup, delivery: Delivery, deadline: float | None
    ) -> Stream:
        """Run the sessions of one Setup until all their text is sent. Return the first channel's stream."""
        on_shutdown = OnShutdown.RESUME if setup.resumable else OnShutdown.FLUSH
        on_shutdown = OnShutdown.FINISH if self._transport.one_request else on_shutdown
        options = replace(setup.options, word_times=True) if setup.enrichment.speakers else setup.options
        streams: list[Stream] = []
        writers: list[asyncio.Task[None]] = []

        def is_complete() -> bool:
            return not (first.interrupted or self._protocol.time_limit_s or self._input_error or self._next_setup())

        async def open_channels(count: int) -> None:
            delivery.set_channel_count(count)
            for channel in range(len(streams), count):
                own = replace(options, start_sample=setup.start_sample(channel))
                opening = admission.open_stream(own, setup.model, on_shutdown)
                streams.append(await stack.enter_async_context(opening))
                await delivery.attach(streams[channel], channel, setup)
                if channel:
                    writers.append(tasks.create_task(delivery.write(streams[channel], channel, is_complete)))

        async with AsyncExitStack() as stack:
            await open_channels(1)
            first = streams[0]
            served = replace(first.options, start_sample=options.start_sample)
            opened = Opened(served, first.model, first.family.capabilities.backend, delivery.redact, first.family.name)
            self._protocol.check_served(setup, opened)
            await self._send(self._protocol.opened(opened))
            for warning in setup.warnings:
                first.notify(Notice(warning))
            settings = self._service.settings
            vad = None if settings.hooks.audio_preprocessor else self._service.vad
            audio = stack.enter_context(closing(AudioInput(setup, streams, open_channels, vad)))
            try:
                async with asyncio.TaskGroup() as tasks:
                    if setup.file:
                        feeding = audio.feed_file(setup.file, self._protocol.file_opened, settings.max_upload_hours)
                        readers = [feeding, self._transport.wait_closed()]
                    else:
                        readers = [self._read(audio, streams, deadline)]
                    reading = [tasks.create_task(reader) for reader in readers]
                    translating = [tasks.create_task(delivery.write_translations(q)) for q in delivery.translations]
                    await delivery.write(first, 0, is_complete)
                    await asyncio.gather(*writers)
                    for queue in delivery.translations:
                        queue.end()
                    await asyncio.gather(*translating)
                    for task in reading:
                        task.cancel()
            except ExceptionGroup as errors:
                raise errors.exceptions[0]  # noqa: B904
        return first

    async def _read(self, audio: AudioInput, streams: list[Stream], deadline: float | None) -> None:
        """Carry out the client's commands until its audio ends, or it asks for a new Setup."""
        commands, protocol = self._commands, self._protocol
        try:
            async with asyncio.timeout_at(deadline) as time_limit:
                while True:
                    while not commands:
                        commands += protocol.receive(await self._transport.receive())
                    if isinstance(commands[0], Setup) or (command := commands.popleft()) is Control.END:
                        break
                    if isinstance(command, bytes):
                        await audio.push(command)
                        protocol.received_samples = streams[0].received_samples
                        await self._send(protocol.audio_received())
                    elif isinstance(command, Control):
                        await audio.flush()
                    elif not isinstance(command, Setup):
                        await self._send([command])
                await audio.finish()
        except TimeoutError:
            if not time_limit.expired():
                raise
            protocol.time_limit_s = self._service.settings.max_connection_time
            commands.clear()
        except (AudioError, OptionError, HookError) as error:
            self._input_error = error
            commands.clear()
        for stream in streams:
            stream.end()
        if not self._next_setup():
            await self._transport.wait_closed()

    async def _send(self, messages: Iterable[Outgoing]) -> None:
        for message in messages:
            if result := await run_hook(message) if callable(message) else message:
                relayed = self._publisher.relay(result) if self._publisher and isinstance(result, dict) else result
                await self._transport.send(relayed)

    def _explain(self, error: Exception) -> Failure:
        """Log and count an error that ends the connection, and decide what the client may see of it."""
        metrics = self._service.metrics
        if isinstance(error, BusyError):
            metrics.rejected.labels(error.reason).inc()
            return Failure(str(error), HTTPStatus.SERVICE_UNAVAILABLE)
        if not isinstance(error, WhisperLiveError):
            logger.error("A session failed", exc_info=error)
            metrics.errors.labels("internal").inc()
            return Failure("The server failed; its log has the cause", HTTPStatus.INTERNAL_SERVER_ERROR)
        logger.warning("A session ended with an error: %s", error)
        for kind, label in (AudioError, "audio"), (ModelError, "transcription"), (HookError, "hook"):
            if isinstance(error, kind):
                metrics.errors.labels(label).inc()
        if isinstance(error, HandshakeError):
            metrics.rejected.labels("handshake").inc()
        if not isinstance(error, OptionError | AudioError):
            return Failure(str(error), HTTPStatus.INTERNAL_SERVER_ERROR)
        status = error.status if isinstance(error, LimitError) else HTTPStatus.BAD_REQUEST
        return Failure(str(error), status, error.field if isinstance(error, FieldError) else None)
