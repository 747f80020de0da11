"""TensorRT engines by id. Ids whose files are identical share one engine and one pool of contexts."""

import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import torch

from whisper_live.backends.tensorrt.engine import Engine
from whisper_live.backends.tensorrt.execution import Execution
from whisper_live.backends.tensorrt.metadata import ModelMetadata, checked_inputs, fitting_profile
from whisper_live.engine.pool import PoolClosedError
from whisper_live.engine.repository import Repository
from whisper_live.models.files import file_digest


class TensorRTModelRepository:
    """Serves any TensorRT engine to any number of threads."""

    def __init__(self, gpu_id: int = 0, default_num_contexts: int = 4, *, cache_path: str | Path | None = None) -> None:
        """`cache_path` is a folder in which to remember the files' hashes, and the kernels of TensorRT-RTX."""
        self.gpu_id = gpu_id
        self.default_num_contexts = _checked_count(default_num_contexts)
        self._cache_path = None if cache_path is None else Path(cache_path)
        self._engines: Repository[Engine] = Repository()
        self._paths: dict[str, Path] = {}
        self._lock = threading.Lock()
        self._id_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()

    def load_model(
        self, model_id: str, file_path: str | Path, num_contexts: int | None = None, force_reload: bool = False
    ) -> ModelMetadata:
        """Point `model_id` at the engine in the file. Whoever loads an engine first sets the size of its pool.

        An id that already holds another engine needs `force_reload`, and keeps the old one if the new one fails.
        """
        file = Path(file_path).expanduser()
        count = self.default_num_contexts if num_contexts is None else _checked_count(num_contexts)
        digest = file_digest(file, self._cache_path)
        with self._id_lock(model_id):
            held = self._engines.get(model_id)
            if held and held.metadata.file_hash != digest and not force_reload:
                raise ValueError(f"The id {model_id!r} holds another engine. Pass force_reload=True to replace it")
            if held and held.metadata.file_hash == digest and force_reload:
                self._engines.release(model_id)
            engine = self._engines.acquire(
                model_id, digest, lambda: Engine(file, digest, self.gpu_id, count, self._cache_path)
            )
            self._paths[model_id] = file
        return replace(engine.metadata, file_path=file)

    def infer(
        self, model_id: str, inputs: Mapping[str, Any], synchronize: bool = True, timeout: float | None = 5.0
    ) -> dict[str, torch.Tensor]:
        """Run the engine on CUDA tensors, after the work on the current stream, and return new CUDA tensors.

        Without `synchronize` it returns at once, and the current stream waits for the outputs. `timeout` limits the
        wait for a free context, in seconds.
        """
        while True:
            engine = self._engine(model_id)
            tensors = checked_inputs(engine.metadata, inputs, engine.device)
            profile = fitting_profile(engine.metadata, tensors)
            try:
                with engine.pool.lease(timeout) as execution:
                    return execution.infer(tensors, profile, synchronize)
            except TimeoutError as error:
                raise RuntimeError(
                    f"No context of {model_id!r} came free: {error}. "
                    "Give a longer timeout, or load the engine with a larger num_contexts"
                ) from None
            except PoolClosedError:
                continue  # The id was unloaded or reloaded while this call waited.

    def unload_model(self, model_id: str) -> None:
        """Forget the id, if it is known. An engine's last id frees it, once the calls that run on it have ended."""
        with self._id_lock(model_id):
            self._engines.release(model_id)
            self._paths.pop(model_id, None)

    def get_metadata(self, model_id: str) -> ModelMetadata | None:
        engine = self._engines.get(model_id)
        if engine is None:
            return None
        return replace(engine.metadata, file_path=self._paths.get(model_id, engine.metadata.file_path))

    def get_model_info(self, model_id: str) -> dict[str, Any] | None:
        for engine, ids in self._engines.loaded():
            if model_id in ids:
                pool = engine.pool.stats()
                return {
                    "engine_references": len(ids),
                    "shared_with_model_ids": [other for other in ids if other != model_id],
                    "context_pool_size": pool.size,
                    "contexts_in_use": pool.in_use,
                }
        return None

    def get_stats(self) -> dict[str, int | float]:
        loaded = [(engine.memory_bytes, len(ids), engine.pool.stats()) for engine, ids in self._engines.loaded()]
        return {
            "total_model_ids": sum(ids for _, ids, _ in loaded),
            "unique_engines": len(loaded),
            "total_contexts": sum(pool.size for _, _, pool in loaded),
            "contexts_in_use": sum(pool.in_use for _, _, pool in loaded),
            "calls_waiting": sum(pool.waiting for _, _, pool in loaded),
            "waited_s": sum(pool.waited_s for _, _, pool in loaded),
            "memory_used_bytes": sum(size for size, _, _ in loaded),
            "memory_saved_bytes": sum(size * max(0, ids - 1) for size, ids, _ in loaded),
        }

    def _lease(self, model_id: str) -> AbstractContextManager[Execution]:
        """Lease a context for as long as the Whisper backend keeps the CUDA graph that it captures on it."""
        return self._engine(model_id).pool.lease()

    def _save_kernels(self) -> None:
        for engine, _ in self._engines.loaded():
            engine.save_kernels()

    def _engine(self, model_id: str) -> Engine:
        engine = self._engines.get(model_id)
        if engine is None:
            with self._id_lock(model_id):  # It may be in the middle of a reload.
                engine = self._engines.get(model_id)
        if engine is None:
            raise ValueError(f"No model is loaded as {model_id!r}")
        return engine

    def _id_lock(self, model_id: str) -> threading.Lock:
        """The lock for changes to one id. Changes to different ids can run side by side."""
        with self._lock:
            return self._id_locks.setdefault(model_id, threading.Lock())


def _checked_count(num_contexts: int) -> int:
    if not isinstance(num_contexts, int) or num_contexts < 1:
        raise ValueError(f"The number of contexts must be a whole number of at least 1, not {num_contexts!r}")
    return num_contexts
