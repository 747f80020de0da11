"""Loading a folder of engines: one copy on each GPU, and a runner for each of `--num_contexts`."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from safetensors.torch import load_file

from whisper_live.backends.pytorch import devices, memory
from whisper_live.backends.pytorch.graphs import Graphs, return_unused_memory
from whisper_live.backends.pytorch.model import TextDecoder, WeightLoader
from whisper_live.backends.pytorch.runner import TorchRunner
from whisper_live.backends.steps.loop import step_contexts
from whisper_live.backends.steps.runner import Runner
from whisper_live.backends.tensorrt.build import cached_engines
from whisper_live.backends.tensorrt.encoder import EngineEncoder, call_shapes
from whisper_live.backends.tensorrt.execution import Execution
from whisper_live.backends.tensorrt.format1.runner import EngineRunner, Model, work_bytes
from whisper_live.backends.tensorrt.library import cuda_device
from whisper_live.backends.tensorrt.manifest import (
    DECODER,
    DECODER_WEIGHTS,
    EMBEDDINGS,
    ENCODER,
    FORMAT_VERSION,
    TOKENIZER,
    Manifest,
    Target,
    build_command,
    checked_manifest,
    unusable,
)
from whisper_live.backends.tensorrt.repository import TensorRTModelRepository
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.settings import BackendSettings
from whisper_live.errors import ModelError
from whisper_live.models.files import Format, ModelFiles
from whisper_live.models.whisper.checkpoint import Checkpoint
from whisper_live.models.whisper.family import Whisper
from whisper_live.models.whisper.vocabulary import Vocabulary
from whisper_live.runtime.memory import return_freed_memory

logger = logging.getLogger(__name__)


def load(files: ModelFiles, settings: BackendSettings) -> LoadedModel:
    runners: list[Runner[Any]] = []
    with ExitStack() as on_failure:
        for gpu_id in settings.gpus:
            folder, manifest = _engine_folder(files, settings, gpu_id)
            vocabulary = Vocabulary(folder / TOKENIZER)
            loader = _Loader(folder, manifest, vocabulary, settings, gpu_id, on_failure)
            try:
                runners += loader.format_1() if manifest.format_version == 1 else loader.format_2()
            except torch.OutOfMemoryError as error:
                raise ModelError(f"GPU {gpu_id} has too little free memory for {files.name}") from error
        on_failure.pop_all()
    return_freed_memory()
    places = [cuda_device(gpu_id) for gpu_id in settings.gpus]
    capabilities = devices.capabilities("tensorrt", places, manifest.precision, vocabulary, manifest.shape)
    return LoadedModel(Whisper, capabilities, vocabulary, step_contexts(runners, vocabulary))


def _engine_folder(files: ModelFiles, settings: BackendSettings, gpu_id: int) -> tuple[Path, Manifest]:
    folder, wanted, target = files.folder, settings.compute_type, Target.here(gpu_id)
    if files.format is not Format.ENGINES:
        checkpoint = Checkpoint(files)
        cuda_device(gpu_id)  # TensorRT-RTX would build without one, and fail only then.
        folder = cached_engines(checkpoint, wanted, gpu_id, settings.cache_path)
    manifest = checked_manifest(folder, target, settings.cache_path)
    if wanted and wanted != manifest.precision:
        cause = f"They compute in {manifest.precision}, but --compute_type is {wanted}"
        raise unusable(folder, cause, manifest.model, "--compute_type", wanted)
    if manifest.format_version < FORMAT_VERSION:
        command = build_command(folder, manifest.model, "--compute_type", manifest.precision)
        remedy = f"run: {command}" if files.format is Format.ENGINES else "delete that folder, and start again"
        _warn_once(f"The engines in {folder} are of an older format. A rebuild is many times as fast: {remedy}")
    return folder, manifest


@cache
def _warn_once(message: str) -> None:
    """With `--no_single_model`, every connection loads the folder again."""
    logger.warning("%s", message)


@dataclass(frozen=True, slots=True)
class _StoredWeights:
    tensors: dict[str, torch.Tensor]

    def __contains__(self, name: str) -> bool:
        return name in self.tensors

    def tensor(self, name: str) -> npt.NDArray[np.float32]:
        return self.tensors[name].float().numpy()


class _Loader:
    """Loads a folder on one GPU. Each runner holds ids in a repository of its own, so the last to close frees all."""

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        vocabulary: Vocabulary,
        settings: BackendSettings,
        gpu_id: int,
        on_failure: ExitStack,
    ) -> None:
        self._folder, self._manifest, self._vocabulary, self._settings = folder, manifest, vocabulary, settings
        self._device, self._dtype = cuda_device(gpu_id), getattr(torch, manifest.precision)
        self._limits, self._count = memory.limits_for(settings), settings.num_contexts or 1
        self._repository = TensorRTModelRepository(gpu_id, cache_path=settings.cache_path)
        self._on_failure = on_failure

    def format_2(self) -> Sequence[Runner[Any]]:
        shape, shapes, device = self._manifest.shape, call_shapes(self._settings.shared), self._device
        with (loading := Graphs(device, captures=False)).active():
            operations = devices.operations_for(device)
            weights = WeightLoader(
                _StoredWeights(load_file(self._folder / DECODER_WEIGHTS)), shape, device, self._dtype
            )
            decoder, encoders = TextDecoder(weights, operations), []
            for number in range(self._count):
                held = self._on_failure.enter_context(ExitStack())
                contexts = dict(zip(shapes, self._lease(ENCODER, number, len(shapes), held), strict=True))
                encoders.append(EngineEncoder(contexts, shape, device, self._dtype, held.close))
            loading.wait()
        return_unused_memory()
        cells = self._cache_cells(self._file_bytes(ENCODER, DECODER_WEIGHTS) + sum(e.memory_bytes for e in encoders))
        runners = []
        for encoder in encoders:
            runners.append(runner := TorchRunner(encoder, decoder, self._vocabulary, self._limits, cells))
            self._on_failure.callback(runner.close)
            runner.warm_up()
        self._repository._save_kernels()
        return runners

    def format_1(self) -> Sequence[Runner[Any]]:
        shape, models = self._manifest.shape, []
        embeddings = load_file(self._folder / EMBEDDINGS, device=str(self._device))
        for number in range(self._count):
            held = self._on_failure.enter_context(ExitStack())
            (encoder,), (decoder,) = self._lease(ENCODER, number, 1, held), self._lease(DECODER, number, 1, held)
            models.append(Model(encoder.enqueue, decoder.enqueue, embeddings, shape, held.close))
        work = self._count * work_bytes(shape, self._dtype) * self._settings.shared
        cells = self._cache_cells(self._file_bytes(ENCODER, DECODER, EMBEDDINGS) + work)
        runners = [EngineRunner(model, self._vocabulary, self._limits, cells) for model in models]
        for runner in runners:
            self._on_failure.callback(runner.close)
            if self._settings.shared:
                runner.warm_up()
        return runners

    def _lease(self, name: str, number: int, count: int, held: ExitStack) -> list[Execution]:
        """`count` contexts of an engine, for one runner to keep."""
        model_id = f"{name} {number}"
        try:
            self._repository.load_model(model_id, self._folder / name, count * self._count)
        except (ModelError, OSError) as error:
            raise unusable(self._folder, str(error), self._manifest.model) from error
        held.callback(self._repository.unload_model, model_id)
        return [held.enter_context(self._repository._lease(model_id)) for _ in range(count)]

    def _file_bytes(self, *names: str) -> int:
        return sum((self._folder / name).stat().st_size for name in names)

    def _cache_cells(self, taken_bytes: int) -> int:
        shape, budget_gb = self._manifest.shape, self._settings.gpu_memory_gb
        return memory.cache_cells(shape, self._device, self._dtype, taken_bytes, self._limits, self._count, budget_gb)
