"""The engines that a front end can use, and the choice among them."""

import asyncio
import random
from collections.abc import Sequence
from contextlib import suppress

from whisper_live.engine.client import FROZEN_S, EngineClient, Reservation
from whisper_live.engine.core import EngineCore
from whisper_live.engine.messages import Catalog
from whisper_live.engine.metrics import PassMetrics
from whisper_live.engine.settings import EngineSettings
from whisper_live.errors import BusyError, DeviceLostError
from whisper_live.runtime.link import Link, LocalLink, closed_error
from whisper_live.runtime.metrics import MetricFamily
from whisper_live.runtime.shared_memory import SharedAudio


class Engines:
    """The engine processes behind `links` or, if there are none, an engine of its own in this process."""

    def __init__(
        self, settings: EngineSettings, metrics: PassMetrics, links: Sequence[Link], audio: SharedAudio | None
    ) -> None:
        self.own = None if links else EngineCore(settings)
        if self.own:
            links = [LocalLink.to(self.own.attach)]
        vocabularies = self.own.host.vocabularies if self.own else {}
        self._clients = [EngineClient(link, vocabularies, settings.full_window, metrics, audio) for link in links]

    @property
    def any_works(self) -> bool:
        return any(not (each.is_frozen or each.model_is_stalled) for each in self._clients)

    @property
    def failure(self) -> DeviceLostError | None:
        """Once there is one, the process must exit."""
        if self.own:
            return self.own.failure
        return closed_error() if any(each.link.closed for each in self._clients) else None

    async def start(self) -> Catalog:
        """Wait until every engine has loaded the default model."""
        if self.own:
            await self.own.start()
        catalogs = [await each.describe() for each in self._clients]
        return catalogs[0]

    async def close(self) -> None:
        if self.own:
            await self.own.close()

    async def reserve(self, model: str | None, live_streams: int) -> Reservation:
        """Ask the engine on which we have the fewest connections first, but one whose model has stalled last."""
        if not (clients := [each for each in self._clients if not each.is_frozen]):
            raise BusyError("The server's engine does not answer", "frozen")
        *others, last = sorted(
            clients, key=lambda each: (each.model_is_stalled, each.reservation_count, random.random())
        )
        for client in others:
            with suppress(BusyError):
                return await client.open(model, live_streams)
        return await last.open(model, live_streams)

    async def collect_metrics(self) -> list[MetricFamily]:
        """The metrics of the engines that answer."""
        families = []
        for client in self._clients:
            with suppress(DeviceLostError, TimeoutError):
                if not client.is_frozen:
                    families += await asyncio.wait_for(client.collect(), FROZEN_S)
        return families
