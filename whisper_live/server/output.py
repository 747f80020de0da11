"""The way from a connection's sessions to its client: speakers, enrichers, merging channels, and translation."""

import asyncio
import logging
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from functools import partial

from whisper_live.enrich import Chain, Enricher
from whisper_live.enrich.channels import TimeOrder
from whisper_live.enrich.post_processor import PostProcessor
from whisper_live.enrich.redaction import Redactor
from whisper_live.enrich.replacement import Replacer
from whisper_live.enrich.speakers.analyser import read_clip
from whisper_live.enrich.speakers.labeller import Labeller
from whisper_live.enrich.translation import TranslationQueue
from whisper_live.protocols.base import Outgoing, Protocol, Setup
from whisper_live.protocols.fields import redaction_kinds
from whisper_live.server.driver import Stream
from whisper_live.server.service import Service
from whisper_live.session.events import Event, Notice

logger = logging.getLogger(__name__)

MAX_HOLD_S = 7.0
"""How long an enricher may hold live text back once events have stopped coming."""


class Output:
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
        self._setup = setup
        self._send = send
        self._enrichers: list[Enricher] = []
        """A chain for each channel."""
        self._labellers: dict[int, Labeller] = {}
        """By channel, with speaker labels."""
        self._order = TimeOrder(setup.options.start_sample, setup.options.live)
        self._sending = asyncio.Lock()
        self._warned: set[Notice] = set()

    def set_channel_count(self, count: int) -> None:
        self._protocol.channel_count = count
        while len(self._enrichers) < count:
            self._enrichers.append(self._new_chain())
            self._order.add_channel()

    async def attach(self, stream: Stream, channel: int, setup: Setup) -> None:
        """Prepare for a stream that has no audio yet. Raises AudioError for a known speaker's bad recording."""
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
        enricher, batches = self._enrichers[channel], aiter(source)
        while True:
            try:
                async with asyncio.timeout(MAX_HOLD_S if stream.options.live and enricher.holding else None):
                    events = await anext(batches, None)
            except TimeoutError:
                batches = aiter(source)
                await self._deliver(await enricher.release(last=False), channel)
                continue
            if events is None:
                break
            await self._deliver(await enricher.process(events), channel)
        await self._deliver(await enricher.release(last=is_complete()), channel, last=True)

    async def write_translations(self, queue: TranslationQueue) -> None:
        async for result in queue:
            if isinstance(result, Notice):
                await self._deliver([result], 0)
            else:
                async with self._sending:
                    await self._send(self._protocol.translated(result))

    def _new_chain(self) -> Enricher:
        """Redaction comes first, so that neither a replacement nor a hook can copy a number past it."""
        options, enrichment = self._setup.options, self._setup.enrichment
        enrichers: list[Enricher] = []
        if self.redact:
            enrichers.append(Redactor(self.redact, options.start_sample, options.history))
        if enrichment.replace:
            enrichers.append(Replacer(enrichment.replace))
        if hook := self._service.settings.hooks.segment_post_processor:
            enrichers.append(PostProcessor(partial(self._service.run_hook, hook)))
        return Chain(enrichers)

    async def _deliver(self, events: list[Event], channel: int, last: bool = False) -> None:
        events = [event for event in events if not isinstance(event, Notice) or self._note_warning(event)]
        async with self._sending:
            runs = self._order.push(channel, events, last) if len(self._enrichers) > 1 else [(channel, events)]
            for index, run in runs:
                for queue in self.translations:
                    queue.put(run, index)
                await self._send(self._protocol.encode(run, index) if run else ())

    def _note_warning(self, notice: Notice) -> bool:
        """Return whether a warning is new. Each channel's session gives the same warnings about the options."""
        if notice in self._warned:
            return False
        self._warned.add(notice)
        if not self._protocol.sends_warnings:
            logger.warning("A client cannot be served as it asked: %s", notice.message)
        return True
