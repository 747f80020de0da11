"""The way from a connection's sessions to its client: speakers, merging channels, enrichers, and translation."""

import asyncio
import logging
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from functools import partial
from itertools import groupby

from whisper_live.enrich import Enricher
from whisper_live.enrich.channels import TimeOrder
from whisper_live.enrich.redaction import ChannelEvent, Redactor
from whisper_live.enrich.replacement import Replacer
from whisper_live.enrich.speakers.analyser import read_clip
from whisper_live.enrich.speakers.labeller import Labeller
from whisper_live.enrich.translation import TranslationQueue
from whisper_live.protocols.base import Outgoing, Protocol, Setup
from whisper_live.protocols.fields import redaction_kinds
from whisper_live.server.connection.post_processor import PostProcessor
from whisper_live.server.hooks import run_hook
from whisper_live.server.service.driver import Stream
from whisper_live.server.service.service import Service
from whisper_live.session.events import Event, Notice
from whisper_live.session.options import SessionOptions

logger = logging.getLogger(__name__)

MAX_HOLD_S = 7.0
"""How long the redactor may hold live text back once events have stopped coming."""


class Delivery:
    """Lasts as long as the connection, so that a change of settings in the middle of a number cannot reveal it."""

    def __init__(
        self, service: Service, protocol: Protocol, setup: Setup, send: Callable[[Iterable[Outgoing]], Awaitable[None]]
    ) -> None:
        """`setup` is the connection's first. Raises OptionError for a translation that the server cannot give."""
        self.redact = redaction_kinds((*service.settings.redact, *setup.enrichment.redact))
        self.translations = [
            TranslationQueue(service.translator, target, setup.options, setup.enrichment.untranslated)
            for target in setup.enrichment.translate_to
        ]
        self._service = service
        self._protocol = protocol
        self._send = send
        self._redactor: Redactor | None = None
        """One for all channels, because one side of a call asks for what the other side says."""
        self._enrichers: list[Enricher] = []
        self._channel_count = 0
        self._open_channels: set[int] = set()
        self._labellers: dict[int, Labeller] = {}
        """By channel, with speaker labels."""
        self._order = TimeOrder(setup.options.start_sample, setup.options.live)
        self._sending = asyncio.Lock()
        self._warned: set[Notice] = set()

    def set_channel_count(self, count: int) -> None:
        self._protocol.channel_count = count
        while self._channel_count < count:
            self._channel_count += 1
            self._order.add_channel()

    async def attach(self, stream: Stream, channel: int, setup: Setup) -> None:
        """Prepare for a stream that has no audio yet.

        Raises OptionError for a language that cannot be redacted, and AudioError for a known speaker's bad recording.
        """
        self._open_channels.add(channel)
        if channel == 0:
            self._configure(setup, stream.options)
        if (speakers := setup.enrichment.speakers) and channel not in self._labellers:
            clips = [(name, await asyncio.to_thread(read_clip, name, file)) for name, file in speakers.known]
            self._labellers[channel] = Labeller(self._service.speakers, speakers, clips, channel)
        if labeller := self._labellers.get(channel):
            labeller.follow(aiter(stream), stream.options, keeps_words=setup.options.word_times)
            stream.on_audio = labeller.hear

    def close(self) -> None:
        for labeller in self._labellers.values():
            labeller.close()

    async def write(self, stream: Stream, channel: int, is_complete: Callable[[], bool]) -> None:
        """Send a stream's events until it ends. `is_complete` then says whether the speech has ended too."""
        # Speakers come before the other enrichers, which then see the segments as the client will.
        source: AsyncIterable[list[Event]] = self._labellers.get(channel, stream)
        batches = aiter(source)
        while True:
            is_holding = self._redactor and self._redactor.holding
            try:
                async with asyncio.timeout(MAX_HOLD_S if stream.options.live and is_holding else None):
                    events = await anext(batches, None)
            except TimeoutError:
                batches = aiter(source)
                await self._release(last=False)
                continue
            await self._take(events or [], channel, last=events is None)
            if events is None:
                break
        self._open_channels.discard(channel)
        if not self._open_channels:
            await self._release(last=is_complete())

    async def write_translations(self, queue: TranslationQueue) -> None:
        async for result in queue:
            async with self._sending:
                if isinstance(result, Notice):
                    await self._deliver([ChannelEvent(0, result)])
                else:
                    await self._send(self._protocol.translated(result))

    def _configure(self, setup: Setup, options: SessionOptions) -> None:
        """A later Setup can add kinds of redaction, but never takes one away."""
        self.redact = redaction_kinds((*self.redact, *setup.enrichment.redact))
        if self._redactor:
            self._redactor.configure(self.redact, options)
        elif self.redact:
            self._redactor = Redactor(self.redact, options)
        self._enrichers = [Replacer(setup.enrichment.replace)] if setup.enrichment.replace else []
        if hook := self._service.settings.hooks.segment_post_processor:
            self._enrichers.append(PostProcessor(partial(run_hook, hook)))

    async def _take(self, events: list[Event], channel: int, last: bool) -> None:
        """Redaction comes before the enrichers, so that neither a replacement nor a hook can copy a number past it."""
        async with self._sending:
            runs = self._order.push(channel, events, last) if self._channel_count > 1 else [(channel, events)]
            for index, run in runs:
                redactor = self._redactor
                await self._deliver(redactor.process(run, index) if redactor else [ChannelEvent(index, e) for e in run])

    async def _release(self, last: bool) -> None:
        if self._redactor:
            async with self._sending:
                await self._deliver(self._redactor.release(last))

    async def _deliver(self, events: list[ChannelEvent]) -> None:
        for channel, group in groupby(events, key=lambda each: each.channel):
            run = [event for _, event in group if not isinstance(event, Notice) or self._note_warning(event)]
            for enricher in self._enrichers:
                run = await enricher.process(run)
            for queue in self.translations:
                queue.put(run, channel)
            await self._send(self._protocol.encode(run, channel) if run else ())

    def _note_warning(self, notice: Notice) -> bool:
        """Return whether a warning is new. Each channel's session gives the same warnings about the options."""
        if notice in self._warned:
            return False
        self._warned.add(notice)
        if not self._protocol.sends_warnings:
            logger.warning("A client cannot be served as it asked: %s", notice.message)
        return True
