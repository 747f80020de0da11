"""Which model a client gets."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import numpy as np

from whisper_live.audio import SAMPLE_RATE
from whisper_live.engine.cores import usable_cores
from whisper_live.engine.memory import return_freed_memory
from whisper_live.engine.pool import PoolStats
from whisper_live.engine.registry import Loader, cuda_device_count, default_backend, import_loader
from whisper_live.engine.repository import Repository, RepositoryFullError
from whisper_live.engine.scheduler import Observer, Scheduler
from whisper_live.engine.settings import BackendSettings
from whisper_live.errors import ModelError
from whisper_live.server.settings import ServerSettings
from whisper_live.whisper.files import ModelFiles, locate
from whisper_live.whisper.names import STOCK_MODELS, default_model
from whisper_live.whisper.recognizer import Capabilities, Priority, Request

logger = logging.getLogger(__name__)

_RETRY_LOOKUP_S = 60.0
_LOADING_THREADS = 64
"""Most of them only wait for another's load."""


@dataclass(frozen=True, slots=True)
class Lease:
    name: str
    recognizer: Scheduler
    warning: str | None = None


class ModelHost:
    """Shares loaded models among sessions, or gives each its own."""

    def __init__(self, settings: ServerSettings, observer: Observer) -> None:
        self._settings = settings
        self._observer = observer
        shared = settings.single_model
        self._repository: Repository[Scheduler] = (
            Repository(settings.model_idle_s, settings.max_models) if shared else Repository()
        )
        self._threads = ThreadPoolExecutor(_LOADING_THREADS, thread_name_prefix="loading")
        self._lookups: dict[str, tuple[float, asyncio.Future[ModelFiles]]] = {}
        self.default = settings.model or ""
        self.capabilities: Capabilities | None = None
        """The default model's, once it is loaded."""
        self._load_weights: Loader
        self._backend_settings: BackendSettings

    @property
    def offered(self) -> list[str]:
        """The names that a client may ask for. A path or a Hub id is among them only if the operator listed it."""
        stock = () if self._settings.model else STOCK_MODELS
        return list(dict.fromkeys([self.default, *self._settings.allow_model, *stock]))

    def loaded(self) -> list[PoolStats]:
        return [model.pool.stats() for model, _ in self._repository.loaded()]

    async def start(self) -> Capabilities:
        """Load and warm the default model. With a model for each session, that only proves that it loads."""
        loop = asyncio.get_running_loop()
        await loop.run_in_executor(self._threads, self._choose_backend)
        self.capabilities = (await self._acquire(self, self.default)).capabilities
        if not self._settings.single_model:
            await loop.run_in_executor(self._threads, self._repository.release, self)
        return self.capabilities

    async def close(self) -> None:
        await asyncio.to_thread(self._repository.close)
        self._threads.shutdown(wait=False)

    @asynccontextmanager
    async def lease(self, wanted: str | None) -> AsyncIterator[Lease]:
        """The wanted model, or else the default with a warning."""
        holder = object()
        try:
            yield await self._choose(holder, wanted)
        finally:
            self._release(holder)

    async def _choose(self, holder: Hashable, wanted: str | None) -> Lease:
        cause = None
        if wanted and STOCK_MODELS.get(wanted, wanted) != STOCK_MODELS.get(self.default, self.default):
            cause = "this server does not offer it"
            if wanted in self.offered:
                try:
                    return Lease(wanted, await self._acquire(holder, wanted))
                except ModelError as error:
                    logger.warning("A client's model %s is not to be had: %s", wanted, error)
                    cause = str(error) if isinstance(error, RepositoryFullError) else "it could not be loaded"
        warning = cause and f"Using the model {self.default}, not {wanted!r:.80}: {cause}"
        return Lease(self.default, await self._acquire(holder, self.default), warning)

    async def _acquire(self, holder: Hashable, name: str) -> Scheduler:
        files = await asyncio.shield(self._look_up(name))
        key = files.fingerprint if self._settings.single_model else holder
        arguments = holder, key, lambda: self._load(files)
        if self.capabilities and name == self.default and self._settings.single_model:
            return self._repository.acquire(*arguments)  # It is loaded, and stays so: this cannot block.
        acquiring = self._threads.submit(self._repository.acquire, *arguments)
        try:
            return await asyncio.wrap_future(acquiring)
        except asyncio.CancelledError:
            acquiring.add_done_callback(lambda _: self._release(holder))
            raise

    def _release(self, holder: Hashable) -> None:
        with suppress(RuntimeError):  # The host is closed, and has freed all.
            self._threads.submit(self._repository.release, holder)  # The last release waits for the model's call.

    def _look_up(self, name: str) -> asyncio.Future[ModelFiles]:
        began_s, lookup = self._lookups.get(name, (0.0, None))
        if lookup is None or (lookup.done() and lookup.exception() and time.monotonic() - began_s > _RETRY_LOOKUP_S):
            lookup = asyncio.wrap_future(self._threads.submit(locate, name, self._settings.cache_path))
            self._lookups[name] = time.monotonic(), lookup
        return lookup

    def _choose_backend(self) -> None:
        settings = self._settings
        gpus = 0 if settings.device == "cpu" else cuda_device_count()
        if settings.device == "cuda" and not gpus:
            raise ModelError("--device cuda: no CUDA device was found. Check the driver with nvidia-smi")
        if gpus and max(settings.gpus) >= gpus:
            raise ModelError(f"--gpus names GPU {max(settings.gpus)}, but this machine has {gpus}, counted from 0")
        needed = {"tensorrt": "cuda", "onnxruntime": "cpu", "openvino": "cpu"}.get(settings.backend or "")
        if needed and settings.device not in (None, needed):
            raise ModelError(f"The {settings.backend} backend runs only with --device {needed}")
        device = needed or ("cuda" if gpus else "cpu")
        self.default = settings.model or settings.default_model or default_model(on_gpu=device == "cuda")
        self._backend_settings = BackendSettings(
            device=device,
            compute_type=settings.compute_type,
            threads=settings.threads or usable_cores(),
            gpus=settings.gpus,
            gpu_memory_gb=settings.gpu_memory,
            num_contexts=settings.num_contexts,
            batch_max_size=settings.batch_max_size,
            shared=settings.single_model,
            cache_path=settings.cache_path,
        )
        kind = locate(self.default, settings.cache_path).format
        self._load_weights = import_loader(settings.backend or default_backend(kind, self._backend_settings))

    def _load(self, files: ModelFiles) -> Scheduler:
        model = Scheduler(self._load_weights(files, self._backend_settings), self._settings.full_window, self._observer)
        try:
            # The first pass allocates and compiles, and shows a broken library before any client meets it.
            model.submit(Request(np.zeros(SAMPLE_RATE, np.float32), Priority.PARTIAL, ("en",))).result()
        except BaseException:
            model.close()
            raise
        return_freed_memory()
        return model
