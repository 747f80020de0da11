"""Loading Whisper's folder of engines: one copy on each GPU, and a runner for each of `--num_contexts`."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from safetensors.torch import load_file

from whisper_live.backends.pytorch import devices, memory
from whisper_live.backends.pytorch.graphs import Graphs, return_unused_memory
from whisper_live.backends.pytorch.loader import replicas
from whisper_live.backends.pytorch.model import TextDecoder, WeightLoader
from whisper_live.backends.pytorch.runner import TorchRunner
from whisper_live.backends.steps.loop import step_contexts
from whisper_live.backends.steps.runner import Runner
from whisper_live.backends.tensorrt.encoder import ChainedEncoder
from whisper_live.backends.tensorrt.execution import CONTEXT_BYTES
from whisper_live.backends.tensorrt.folder import EngineFolder
from whisper_live.backends.tensorrt.format1.runner import EngineRunner, Model, work_bytes
from whisper_live.backends.tensorrt.format2 import EngineEncoder, call_shapes
from whisper_live.backends.tensorrt.library import cuda_device
from whisper_live.backends.tensorrt.manifest import (
    DECODER,
    DECODER_WEIGHTS,
    EMBEDDINGS,
    ENCODER,
    FORMAT_VERSION,
    LAYER,
    LAYER_WEIGHTS,
    STEM,
    TOKENIZER,
    build_command,
)
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.settings import BackendSettings
from whisper_live.errors import ModelError
from whisper_live.models.files import Format, ModelFiles
from whisper_live.models.whisper.checkpoint import Shape
from whisper_live.models.whisper.family import Whisper
from whisper_live.models.whisper.vocabulary import Vocabulary
from whisper_live.runtime.memory import return_freed_memory

logger = logging.getLogger(__name__)


def load(files: ModelFiles, settings: BackendSettings) -> LoadedModel:
    runners: list[Runner[Any]] = []
    with ExitStack() as on_failure:
        for gpu_id in settings.gpus:
            loader = _Loader(folder := _engine_folder(files, settings, gpu_id), settings, on_failure)
            formats = {1: loader.format_1, 2: loader.format_2, 3: loader.format_3}
            try:
                runners += formats[folder.manifest.format_version]()
            except torch.OutOfMemoryError as error:
                raise ModelError(f"GPU {gpu_id} has too little free memory for {files.name}") from error
            folder.save_kernels()
        on_failure.pop_all()
    return_unused_memory()
    return_freed_memory()
    places, caches = list(map(cuda_device, settings.gpus)), [runner.past for runner in runners if runner.past]
    vocabulary, precision = loader.vocabulary, folder.manifest.precision
    capabilities = devices.capabilities("tensorrt", places, precision, vocabulary, loader.shape, bool(caches))
    return LoadedModel(Whisper, capabilities, vocabulary, step_contexts(runners, vocabulary), caches)


def _engine_folder(files: ModelFiles, settings: BackendSettings, gpu_id: int) -> EngineFolder:
    folder = EngineFolder(files, settings, gpu_id)
    if (manifest := folder.manifest).format_version < FORMAT_VERSION:
        command = build_command(folder.path, manifest.model, "--compute_type", manifest.precision)
        remedy = f"run: {command}" if files.format is Format.ENGINES else "delete that folder, and start again"
        _warn_once(f"The engines in {folder.path} are of an older format. For many more streams, {remedy}")
    return folder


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
    """Makes the runners of one GPU. `on_failure` gets what closes them."""

    def __init__(self, folder: EngineFolder, settings: BackendSettings, on_failure: ExitStack) -> None:
        assert isinstance(folder.manifest.shape, Shape)
        self.shape, self.vocabulary = folder.manifest.shape, Vocabulary(folder.path / TOKENIZER)
        self._folder, self._settings, self._on_failure = folder, settings, on_failure
        self._device, self._dtype, self._limits = folder.device, folder.dtype, memory.limits_for(settings)
        self._held = [on_failure.enter_context(ExitStack()) for _ in range(settings.num_contexts or 1)]
        """For each runner, its leases."""
        self._weight_bytes = folder.size_bytes(*folder.manifest.files)

    def format_3(self) -> Iterator[Runner[Any]]:
        decoder, encoders = self._decoder(), []
        weights = load_file(self._folder.path / LAYER_WEIGHTS, device=str(self._device))
        for held in self._held:
            stem, layer = (self._folder.lease(name, 1, held)[0].enqueue for name in (STEM, LAYER))
            encoders.append(ChainedEncoder(stem, layer, weights, self.shape, decoder.operations, held.close))
        torch.cuda.current_stream(self._device).synchronize()  # The runners' own streams do not wait for this one.
        taken = self._weight_bytes + len(encoders) * 2 * CONTEXT_BYTES
        for runner in replicas(encoders, decoder, self.vocabulary, taken, self._settings):
            yield self._ready(runner, warm=True)

    def format_2(self) -> Iterator[Runner[Any]]:
        decoder, shapes, encoders = self._decoder(), call_shapes(self._settings.shared), []
        with (loading := Graphs(self._device, captures=False)).active():
            for held in self._held:
                contexts = dict(zip(shapes, self._folder.lease(ENCODER, len(shapes), held), strict=True))
                encoders.append(EngineEncoder(contexts, self.shape, self._device, self._dtype, held.close))
            loading.wait()
        cells = self._cache_cells(sum(encoder.memory_bytes for encoder in encoders))
        for encoder in encoders:
            yield self._ready(TorchRunner(encoder, decoder, self.vocabulary, self._limits, cells), warm=True)

    def format_1(self) -> Iterator[Runner[Any]]:
        embeddings, models = load_file(self._folder.path / EMBEDDINGS, device=str(self._device)), []
        for held in self._held:
            (encoder,), (decoder,) = self._folder.lease(ENCODER, 1, held), self._folder.lease(DECODER, 1, held)
            models.append(Model(encoder.enqueue, decoder.enqueue, embeddings, self.shape, held.close))
        cells = self._cache_cells(len(models) * work_bytes(self.shape, self._dtype) * self._settings.shared)
        for model in models:
            yield self._ready(EngineRunner(model, self.vocabulary, self._limits, cells), self._settings.shared)

    def _decoder(self) -> TextDecoder:
        with (loading := Graphs(self._device, captures=False)).active():
            stored = _StoredWeights(load_file(self._folder.path / DECODER_WEIGHTS))
            weights = WeightLoader(stored, self.shape, self._device, self._dtype)
            decoder = TextDecoder(weights, devices.operations_for(self._device))
            loading.wait()
        return_unused_memory()
        return decoder

    def _ready(self, runner: TorchRunner | EngineRunner, warm: bool) -> Runner[Any]:
        self._on_failure.callback(runner.close)
        if warm:
            runner.warm_up()
        return runner

    def _cache_cells(self, work_bytes: int) -> int:
        taken = self._weight_bytes + work_bytes
        return memory.cache_sizes(self.shape, self._device, self._dtype, taken, self._settings, keeps_past=False)[0]
