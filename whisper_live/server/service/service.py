"""Puts together what all connections of one front end share, and starts and stops it."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from whisper_live.audio.vad import Vad
from whisper_live.engine.messages import Catalog
from whisper_live.enrich.speakers.analyser import Analyser
from whisper_live.enrich.translators import Translator, load_translator
from whisper_live.runtime.cores import usable_cores
from whisper_live.runtime.link import Link, LocalLink
from whisper_live.runtime.metrics import Collect, Collected, MetricFamily
from whisper_live.runtime.shared_memory import SharedAudio
from whisper_live.server.broadcast.broadcasts import Broadcasts
from whisper_live.server.broadcast.translation import BroadcastTranslator
from whisper_live.server.coordinator import Coordinator, Crowded, Drain, Granted, Publish, SetKeys, ToFrontEnd
from whisper_live.server.hooks import run_hook
from whisper_live.server.metrics import Metrics, combine
from whisper_live.server.service.admission import Admissions
from whisper_live.server.service.driver import Shared
from whisper_live.server.service.engines import Engines
from whisper_live.server.service.loop_delay import watch_event_loop
from whisper_live.server.service.vad import VadBatcher
from whisper_live.server.settings import ServerSettings


class Service:
    """Create it, `start` it, admit connections, and at the end `drain` and `close` it, all on one event loop.

    By default it runs its own engine and coordinator. A front-end process is given links to those of the server.
    """

    def __init__(
        self,
        settings: ServerSettings,
        coordinator: Link | None = None,
        engines: Sequence[Link] = (),
        audio: SharedAudio | None = None,
    ) -> None:
        self.settings = settings
        self.metrics = Metrics()
        self.metrics.measure_process("front_end" if engines else "server")
        self.coordinator = coordinator or LocalLink.to(Coordinator(settings).attach)
        self.coordinator.on_message = self._handle
        self.engines = Engines(settings, self.metrics, engines, audio)
        self.admissions = Admissions(settings, self.metrics, self.coordinator, self.engines)
        self.speakers = Analyser(settings.speaker_model, settings.segmentation_model, usable_cores())
        self.broadcasts = Broadcasts(self._publish, settings.cache_path)
        self.on_crowded: Callable[[str | None], None] = lambda key_name: None
        """Looks for dead peers among the clients of this key, or among all."""

        # `start` sets these.
        self.models = Catalog(0, settings.offered_models(settings.model or ""))
        self.vad: Vad
        self.translator: Translator | None = None
        self.broadcast_translator: BroadcastTranslator | None = None
        self._shared: Shared | None = None
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def ready(self) -> bool:
        """Whether a balancer should send newcomers here."""
        return self.admissions.is_open and self.engines.any_works

    async def start(self) -> None:
        """Wait until the default model is loaded. Connections that arrive meanwhile wait for this."""
        settings = self.settings
        if settings.speaker_model:
            self.speakers.load()
        self.vad = await asyncio.to_thread(Vad, usable_cores())
        self.translator = await asyncio.to_thread(
            load_translator, settings.translation_model, settings.translation_url, settings.translation_api_key
        )
        if self.translator:
            self.broadcast_translator = BroadcastTranslator(self.broadcasts, self.translator, self._publish)
        self.models = await self.engines.start()
        hook = settings.hooks.audio_preprocessor
        self._shared = Shared(VadBatcher(self.vad), self.metrics, partial(run_hook, hook) if hook else None)
        self._shared.traces = settings.traces
        self._tasks.append(asyncio.create_task(watch_event_loop(self._shared)))
        self.admissions.open(self._shared)

    async def drain(self) -> None:
        """Let the sessions complete their text, and then end the broadcasts."""
        await self.admissions.drain()
        self.broadcasts.close()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._shared:
            self._shared.vad.close()
        self.admissions.close()
        self.speakers.close()
        if self.translator:
            await self.translator.close()
        await self.engines.close()

    async def collect_metrics(self) -> list[MetricFamily]:
        """The metrics of the whole server."""
        front_ends = await self.coordinator.ask(Collect(), Collected)
        return combine([*front_ends.families, *await self.engines.collect_metrics()])

    def _publish(self, content: dict[str, Any]) -> None:
        self.coordinator.send(Publish(content))

    def _handle(self, message: ToFrontEnd) -> None:
        async def drain(id: int) -> None:
            await self.admissions.drain()  # The broadcasts go on: another front end's speaker may still have text.
            self.coordinator.send(Granted(id))

        match message:
            case Collect():
                self.coordinator.send(Collected(message.id, self.metrics.collect()))
            case Publish():
                self.broadcasts.apply(message.content)
                if self.broadcast_translator:
                    self.broadcast_translator.apply(message.content)
            case SetKeys():
                self.admissions.set_keys(message.keys)
            case Crowded():
                self.on_crowded(message.key_name)
            case Drain():
                self._tasks.append(asyncio.create_task(drain(message.id)))
