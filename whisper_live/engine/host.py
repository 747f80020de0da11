"""Decides which model a connection gets, and loads it."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from whisper_live.audio import SAMPLE_RATE
from whisper_live.engine.load import LoadMonitor, measure_throughput
from whisper_live.engine.messages import Description
from whisper_live.engine.pool import PoolStats
from whisper_live.engine.registry import backend_settings, choose_backend, import_loader
from whisper_live.engine.repository import Repository, RepositoryFullError
from whisper_live.engine.scheduler import Observer, Scheduler
from whisper_live.engine.settings import BackendSettings, EngineSettings
from whisper_live.errors import BusyError, DeviceLostError, ModelError
from whisper_live.models.family import Vocabulary, family_of
from whisper_live.models.files import ModelFiles, locate
from whisper_live.models.names import STOCK_MODELS, default_model
from whisper_live.recognition.requests import Capabilities, Kind, Request
from whisper_live.runtime.memory import available_memory_bytes, return_freed_memory

logger = logging.getLogger(__name__)

_RETRY_LOOKUP_S = 60.0
"""A model that could not be found is looked for again only after this long."""
_LOADING_THREADS = 64
"""Most of them only wait for another thread's load."""
_WORKING_BYTES = 200 * 10**6
"""What a copy of a model may need beyond its weights, for caches and activations."""


@dataclass(frozen=True, slots=True)
class HostedModel:
    """A loaded model as one connection holds it."""

    name: str
    holder: Hashable
    scheduler: Scheduler
    monitor: LoadMonitor
    warning: str | None = None

    @property
    def description(self) -> Description:
        family = self.scheduler.family
        return Description(family.name, family.capabilities, str(family.vocabulary.file))


class ModelHost:
    """Shares each loaded model among connections or, without `single_model`, loads a copy for each."""

    def __init__(self, settings: EngineSettings, observer: Observer) -> None:
        self.default = settings.model or ""
        self.description: Description | None = None
        """That of the default model, once it is loaded."""
        self.monitors: dict[str, LoadMonitor] = {}
        """By fingerprint, the default model's first. Copies of one model compete for one machine, so they share one."""
        self.vocabularies: dict[str, Vocabulary] = {}
        self._settings = settings
        self._observer = observer
        self._repository: Repository[Scheduler] = (
            Repository(settings.model_idle_s, settings.max_models) if settings.single_model else Repository()
        )
        self._threads = ThreadPoolExecutor(_LOADING_THREADS, thread_name_prefix="loading")
        self._copying = threading.Lock()
        self._lookups: dict[str, tuple[float, asyncio.Future[ModelFiles]]] = {}
        self._backend_settings: BackendSettings

    @property
    def offered(self) -> list[str]:
        return self._settings.offered_models(self.default)

    def models(self) -> list[Scheduler]:
        return self._repository.models()

    def pools(self) -> list[PoolStats]:
        return [model.pool.stats() for model in self.models()]

    async def start(self) -> Capabilities:
        """Load and warm the default model. Without `single_model`, that only proves that it loads."""
        loop, settings = asyncio.get_running_loop(), self._settings
        self._backend_settings = await loop.run_in_executor(self._threads, backend_settings, settings)
        on_gpu = self._backend_settings.device == "cuda"
        self.default = settings.model or settings.default_model or default_model(on_gpu=on_gpu)
        model = await self._acquire(self.default)
        self.description, capabilities = model.description, model.scheduler.capabilities
        logger.info(
            "Backend %s on %s, model %s (%s)",
            capabilities.backend,
            capabilities.device,
            self.default,
            "shared" if settings.single_model else "one copy for each connection",
        )
        if not settings.single_model:
            await loop.run_in_executor(self._threads, self._repository.release, model.holder)
        return capabilities

    async def close(self) -> None:
        await asyncio.to_thread(self._repository.close)
        self._threads.shutdown(wait=False)

    async def acquire(self, wanted: str | None) -> HostedModel:
        """Hold the wanted model, or else the default with a warning, until `release`."""
        cause = None
        if wanted and STOCK_MODELS.get(wanted, wanted) != STOCK_MODELS.get(self.default, self.default):
            cause = "this server does not offer it"
            if wanted in self.offered:
                try:
                    return await self._acquire(wanted)
                except (ModelError, BusyError) as error:
                    logger.warning("A client's model %s is not available: %s", wanted, error)
                    is_limit = isinstance(error, RepositoryFullError | BusyError)
                    cause = str(error) if is_limit else "it could not be loaded"
        warning = cause and f"Using the model {self.default}, not {wanted!r:.80}: {cause}"
        return replace(await self._acquire(self.default), warning=warning)

    def release(self, model: HostedModel) -> None:
        if self._stays_loaded(model.name):
            self._repository.release(model.holder)
        else:
            self._release_later(model.holder)

    def _stays_loaded(self, name: str) -> bool:
        """Whether acquiring and releasing this model cannot block."""
        return self.description is not None and name == self.default and self._settings.single_model

    async def _acquire(self, name: str) -> HostedModel:
        files, holder = await asyncio.shield(self._look_up(name)), object()
        key, load = (files.fingerprint, self._load) if self._settings.single_model else (holder, self._load_copy)
        arguments = holder, key, lambda: load(files)
        if self._stays_loaded(name):
            scheduler = self._repository.acquire(*arguments)
        else:
            acquiring = self._threads.submit(self._repository.acquire, *arguments)
            try:
                scheduler = await asyncio.wrap_future(acquiring)
            except asyncio.CancelledError:
                acquiring.add_done_callback(lambda _: self._release_later(holder))
                raise
        return HostedModel(name, holder, scheduler, self.monitors[files.fingerprint])

    def _release_later(self, holder: Hashable) -> None:
        with suppress(RuntimeError):  # The host is closed, and has freed every model.
            self._threads.submit(self._repository.release, holder)  # The last release waits for the model's call.

    def _look_up(self, name: str) -> asyncio.Future[ModelFiles]:
        began_s, lookup = self._lookups.get(name, (0.0, None))
        if lookup is None or (lookup.done() and lookup.exception() and time.monotonic() - began_s > _RETRY_LOOKUP_S):
            lookup = asyncio.wrap_future(self._threads.submit(locate, name, self._settings.cache_path))
            self._lookups[name] = time.monotonic(), lookup
        return lookup

    def _load_copy(self, files: ModelFiles) -> Scheduler:
        """Copies load one at a time, so that each sees how much memory the others have left."""
        no_room = BusyError("There is no memory for another copy of the model", "memory")
        with self._copying:
            copies = len(self.pools())
            needed = sum(file.stat().st_size for file in files.weights) + (copies + 1) * _WORKING_BYTES
            if copies and needed > available_memory_bytes():
                raise no_room
            try:
                return self._load(files)
            except ModelError as error:
                # A GPU backend checks its own memory. If the model has loaded before, that is what has changed.
                if copies and files.fingerprint in self.monitors and not isinstance(error, DeviceLostError):
                    logger.warning("Another copy of %s did not load: %s", files.name, error)
                    raise no_room from error
                raise

    def _load(self, files: ModelFiles) -> Scheduler:
        settings, hardware = self._settings, self._backend_settings
        family, is_default = family_of(files), files.name == self.default
        backend = choose_backend(files.format, hardware, settings.backend, is_default, family.backends)
        loaded = import_loader(backend)(files, hardware)
        loaded = replace(loaded, capabilities=family(loaded.vocabulary, loaded.capabilities).described(files))
        model = Scheduler(loaded, settings.full_window, self._observer, files.name)
        try:
            # The first pass allocates and compiles, and shows a broken library before any client meets it.
            model.submit(Request(np.zeros(SAMPLE_RATE, np.float32), Kind.PARTIAL, ("en",))).result()
            if files.fingerprint not in self.monitors:
                on_gpu = hardware.device == "cuda"
                # Near a GPU's limit a few more streams add much lag. On a small CPU each stream more is worth waiting.
                max_lag_s = settings.max_lag / 2 if on_gpu else settings.max_lag
                throughput = measure_throughput(model, hardware) if max_lag_s < math.inf else 1
                monitor = LoadMonitor(throughput, max_lag_s, model.family.update_cost_s)
                # A new dictionary, because the event loop may be iterating over the old one.
                self.monitors = self.monitors | {files.fingerprint: monitor}
                if max_lag_s < math.inf:
                    logger.info(
                        "The model %s is expected to hold %d live streams within a lag of %g s",
                        files.name,
                        monitor.capacity,
                        monitor.stated_lag_s,
                    )
        except BaseException:
            model.close()
            raise
        self.vocabularies.setdefault(str(loaded.vocabulary.file), loaded.vocabulary)
        return_freed_memory()
        return model
