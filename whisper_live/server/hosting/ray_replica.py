"""One replica on Ray Serve: the service and its app, in one of Ray's processes."""

import asyncio
import logging
from collections.abc import Callable

import ray
from fastapi import FastAPI
from ray.serve.metrics import Gauge

from whisper_live.server.app import create_app
from whisper_live.server.metrics import visible_to
from whisper_live.server.service.service import Service
from whisper_live.server.settings import ServerSettings

logger = logging.getLogger(__name__)

_POLL_S = 0.2
"""How often a replica looks whether Ray is stopping it."""
_EXPORT_INTERVAL_S = 2.0


class Replica:
    """The class that Ray deploys. Ray calls its methods by their names, all on one event loop."""

    def __init__(self, settings: ServerSettings, configure_logging: Callable[[], None]) -> None:
        configure_logging()
        self._settings = settings
        self._service: Service
        self._tasks: list[asyncio.Task[None]] = []

    async def __serve_build_asgi_app__(self) -> FastAPI:
        """The replica gets no traffic before this returns."""
        self._service = Service(self._settings)
        await self._service.start()
        self._tasks += map(asyncio.create_task, (self._drain_when_stopped(), self._export_metrics()))
        return create_app(self._service)

    async def check_health(self) -> None:
        """Ray replaces a replica for which this raises."""
        if self._service.engines.failure:
            raise self._service.engines.failure

    async def __del__(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self._service.close()

    async def _drain_when_stopped(self) -> None:
        # Ray stops a replica only after its last request, but a session lasts for as long as somebody talks. Ray has
        # no public way to learn that it is waiting for that, so this reads a private flag.
        try:
            (actor,) = ray._private.worker.global_worker.actors.values()
            while not actor._replica_impl._shutting_down:
                await asyncio.sleep(_POLL_S)
        except (AttributeError, ValueError):
            logger.warning("On Ray %s a scale-down cuts sessions off after --drain_s, unflushed", ray.__version__)
        else:
            await self._service.drain()

    async def _export_metrics(self) -> None:
        """A request for /metrics reaches only one replica, so each also reports to its node's exporter.

        The exporter asks for none of our keys, so it gets no key's name.
        """
        gauges: dict[str, Gauge] = {}
        while True:
            for family in visible_to(None, await self._service.collect_metrics()):
                for name, labels, value in family.samples:
                    if name.startswith("whisperlive_") and not name.endswith("_created"):
                        if name not in gauges:
                            gauges[name] = Gauge(name, family.documentation, tuple(labels))
                        gauges[name].set(value, dict(labels))
            await asyncio.sleep(_EXPORT_INTERVAL_S)
