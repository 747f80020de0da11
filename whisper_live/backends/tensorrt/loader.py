"""Loading a folder of engines: one copy on each GPU, and a runner for each context."""

from contextlib import ExitStack
from pathlib import Path

import torch
from safetensors.torch import load_file

from whisper_live.backends.pytorch import budget, devices
from whisper_live.backends.steps.loop import step_contexts
from whisper_live.backends.tensorrt.build import cached_engines
from whisper_live.backends.tensorrt.execution import Execution
from whisper_live.backends.tensorrt.library import cuda_device
from whisper_live.backends.tensorrt.manifest import (
    DECODER,
    EMBEDDINGS,
    ENCODER,
    TOKENIZER,
    Manifest,
    Target,
    checked_manifest,
    unusable,
)
from whisper_live.backends.tensorrt.repository import TensorRTModelRepository
from whisper_live.backends.tensorrt.runner import EngineRunner, Model
from whisper_live.backends.tensorrt.slots import CALL_POSITIONS
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.memory import return_freed_memory
from whisper_live.engine.settings import BackendSettings
from whisper_live.errors import ModelError
from whisper_live.whisper.checkpoint import Checkpoint
from whisper_live.whisper.files import Format, ModelFiles
from whisper_live.whisper.vocabulary import Vocabulary


def load(files: ModelFiles, settings: BackendSettings) -> LoadedModel:
    runners: list[EngineRunner] = []
    with ExitStack() as on_failure:
        for gpu_id in settings.gpus:
            folder, manifest = _engines(files, settings, gpu_id)
            vocabulary = Vocabulary(folder / TOKENIZER)
            try:
                runners += _runners(folder, manifest, vocabulary, settings, gpu_id, on_failure)
            except torch.OutOfMemoryError as error:
                raise ModelError(f"GPU {gpu_id} has too little free memory for {files.name}") from error
        on_failure.pop_all()
    return_freed_memory()
    places = [cuda_device(gpu_id) for gpu_id in settings.gpus]
    capabilities = devices.capabilities("tensorrt", places, manifest.precision, vocabulary, manifest.shape)
    return LoadedModel(capabilities, vocabulary, step_contexts(runners, vocabulary))


def _engines(files: ModelFiles, settings: BackendSettings, gpu_id: int) -> tuple[Path, Manifest]:
    folder, wanted, target = files.folder, settings.compute_type, Target.here(gpu_id)
    if files.format is not Format.ENGINES:
        checkpoint = Checkpoint(files)
        cuda_device(gpu_id)  # TensorRT-RTX would build without one, and fail only then.
        folder = cached_engines(checkpoint, wanted, gpu_id, settings.cache_path)
    manifest = checked_manifest(folder, target, settings.cache_path)
    if wanted and wanted != manifest.precision:
        cause = f"They compute in {manifest.precision}, but --compute_type is {wanted}"
        raise unusable(folder, cause, manifest.model, "--compute_type", wanted)
    return folder, manifest


def _runners(
    folder: Path,
    manifest: Manifest,
    vocabulary: Vocabulary,
    settings: BackendSettings,
    gpu_id: int,
    on_failure: ExitStack,
) -> list[EngineRunner]:
    """Each runner is an id of both engines in a repository of this load's own, so the last to close frees them."""
    device, count = cuda_device(gpu_id), settings.num_contexts or 1
    repository = TensorRTModelRepository(gpu_id, count, cache_path=settings.cache_path)

    def lease(name: str, number: int, held: ExitStack) -> Execution:
        model_id = f"{name} {number}"
        try:
            repository.load_model(model_id, folder / name)
        except (ModelError, OSError) as error:
            raise unusable(folder, str(error), manifest.model) from error
        held.callback(repository.unload_model, model_id)
        return held.enter_context(repository._lease(model_id))

    embeddings = load_file(folder / EMBEDDINGS, device=str(device))
    models = []
    for number in range(count):
        held = on_failure.enter_context(ExitStack())
        encoder, decoder = lease(ENCODER, number, held), lease(DECODER, number, held)
        models.append(Model(encoder.enqueue, decoder.enqueue, embeddings, manifest.shape, held.close))

    weight_bytes = sum((folder / name).stat().st_size for name in (ENCODER, DECODER, EMBEDDINGS))
    limits, dtype = budget.limits_for(settings), embeddings["tokens"].dtype
    # The encoder's output lies outside the cache until it is copied there.
    plane_bytes = count * CALL_POSITIONS * 2 * manifest.shape.decoder_layers * manifest.shape.width * dtype.itemsize
    fixed_bytes = weight_bytes + plane_bytes * settings.shared
    cells = budget.cache_cells(manifest.shape, device, dtype, fixed_bytes, limits, count, settings.gpu_memory_gb)
    runners = [EngineRunner(model, vocabulary, limits, cells) for model in models]
    for runner in runners:
        on_failure.callback(runner.close)
        if settings.shared:
            runner.warm_up()
    return runners
