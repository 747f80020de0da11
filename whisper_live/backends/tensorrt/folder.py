"""A folder of engines, opened on one GPU."""

import itertools
from contextlib import ExitStack

import torch

from whisper_live.backends.tensorrt.build import cached_engines, open_checkpoint
from whisper_live.backends.tensorrt.execution import Execution
from whisper_live.backends.tensorrt.library import cuda_device
from whisper_live.backends.tensorrt.manifest import Target, checked_manifest, unusable
from whisper_live.backends.tensorrt.repository import TensorRTModelRepository
from whisper_live.engine.settings import BackendSettings
from whisper_live.errors import ModelError
from whisper_live.models.files import Format, ModelFiles


class EngineFolder:
    """Each replica of the model holds ids in the folder's own repository, so the last to close frees all."""

    def __init__(self, files: ModelFiles, settings: BackendSettings, gpu_id: int) -> None:
        """A checkpoint is built first, unless the cache has its engines. Raises ModelError if they are unusable."""
        self.path, wanted, target = files.folder, settings.compute_type, Target.here(gpu_id)
        if files.format is not Format.ENGINES:
            checkpoint = open_checkpoint(files)
            cuda_device(gpu_id)  # TensorRT-RTX would build without one, and fail only then.
            self.path = cached_engines(checkpoint, wanted, gpu_id, settings.cache_path)
        self.manifest = manifest = checked_manifest(self.path, target, settings.cache_path)
        if wanted and wanted != manifest.precision:
            cause = f"They compute in {manifest.precision}, but --compute_type is {wanted}"
            raise unusable(self.path, cause, manifest.model, "--compute_type", wanted)
        self.dtype: torch.dtype = getattr(torch, manifest.precision)
        self._gpu_id, self._replicas, self._ids = gpu_id, settings.num_contexts or 1, itertools.count()
        self._repository = TensorRTModelRepository(gpu_id, cache_path=settings.cache_path)

    @property
    def device(self) -> torch.device:
        return cuda_device(self._gpu_id)

    def lease(self, name: str, count: int, held: ExitStack) -> list[Execution]:
        """`count` contexts of an engine, for one replica to keep until `held` is closed."""
        model_id = f"{name} {next(self._ids)}"
        try:
            self._repository.load_model(model_id, self.path / name, count * self._replicas)
        except (ModelError, OSError) as error:
            raise unusable(self.path, str(error), self.manifest.model) from error
        held.callback(self._repository.unload_model, model_id)
        return [held.enter_context(self._repository._lease(model_id)) for _ in range(count)]

    def size_bytes(self, *names: str) -> int:
        return sum((self.path / name).stat().st_size for name in names)

    def save_kernels(self) -> None:
        self._repository._save_kernels()
