"""Loading a checkpoint into PyTorch: a replica on each device."""

import torch

from whisper_live.backends.pytorch import budget, devices
from whisper_live.backends.pytorch.graphs import Graphs, return_unused_memory
from whisper_live.backends.pytorch.model import Whisper
from whisper_live.backends.pytorch.runner import TorchRunner
from whisper_live.backends.steps.loop import step_contexts
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.settings import BackendSettings
from whisper_live.whisper.checkpoint import Checkpoint
from whisper_live.whisper.files import ModelFiles


def load(files: ModelFiles, settings: BackendSettings) -> LoadedModel:
    compute_type = devices.compute_type(settings)
    checkpoint, places, limits = Checkpoint(files), devices.devices(settings), budget.limits_for(settings)
    contexts = settings.num_contexts or 1
    if settings.device == "cpu":
        torch.set_num_threads(max(1, settings.threads // contexts))

    runners: list[TorchRunner] = []
    for device in places:
        with (loading := Graphs(device, captures=False)).active():
            model = Whisper(checkpoint, device, getattr(torch, compute_type), devices.operations_for(device))
            loading.wait()
        return_unused_memory()
        cells = budget.cache_cells(
            model.shape, device, model.dtype, model.weight_bytes, limits, contexts, settings.gpu_memory_gb
        )
        for _ in range(contexts):
            runners.append(TorchRunner(model, checkpoint.vocabulary, limits, cells))
            if settings.shared:
                runners[-1].warm_up()
    return_unused_memory()

    capabilities = devices.capabilities("torch", places, compute_type, checkpoint.vocabulary, checkpoint.shape)
    return LoadedModel(capabilities, checkpoint.vocabulary, step_contexts(runners, checkpoint.vocabulary))
