"""Loading a checkpoint into PyTorch: a replica on each device."""

from collections.abc import Iterator, Sequence

import torch

from whisper_live.backends.pytorch import devices, memory
from whisper_live.backends.pytorch.encoding import EncoderModel, TorchEncoder, call_sizes
from whisper_live.backends.pytorch.fp8 import mostly_fp8
from whisper_live.backends.pytorch.graphs import Graphs, return_unused_memory
from whisper_live.backends.pytorch.model import AudioEncoder, TextDecoder, WeightLoader
from whisper_live.backends.pytorch.pages import Pages
from whisper_live.backends.pytorch.runner import TorchRunner
from whisper_live.backends.steps.loop import step_contexts
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.settings import BackendSettings
from whisper_live.models.files import ModelFiles
from whisper_live.models.whisper.checkpoint import Checkpoint
from whisper_live.models.whisper.family import Whisper
from whisper_live.models.whisper.vocabulary import Vocabulary


def load(files: ModelFiles, settings: BackendSettings) -> LoadedModel:
    compute_type = devices.compute_type(settings)
    checkpoint, places = Checkpoint(files), devices.devices(settings)
    shape, vocabulary = checkpoint.shape, checkpoint.vocabulary
    if not settings.compute_type and all(devices.prefers_fp8(device, shape) for device in places):
        compute_type = "fp8"
    contexts, fp8 = settings.num_contexts or 1, compute_type == "fp8"
    dtype = torch.float16 if fp8 else getattr(torch, compute_type)
    if settings.device == "cpu":
        torch.set_num_threads(max(1, settings.threads // contexts))

    runners: list[TorchRunner] = []
    for device in places:
        with (loading := Graphs(device, captures=False)).active():
            weights = WeightLoader(checkpoint, shape, device, dtype)
            operations = devices.operations_for(device)
            encoder = AudioEncoder(weights, operations, mostly_fp8 if fp8 else None)
            decoder = TextDecoder(weights, operations)
            loading.wait()
        return_unused_memory()
        taken = encoder.weight_bytes + decoder.weight_bytes
        for runner in replicas([encoder] * contexts, decoder, vocabulary, taken, settings):
            runners.append(runner)
            if settings.shared:
                runner.warm_up()
    return_unused_memory()

    caches = [runner.past for runner in runners if runner.past]
    capabilities = devices.capabilities("torch", places, compute_type, vocabulary, shape, bool(caches))
    return LoadedModel(Whisper, capabilities, vocabulary, step_contexts(runners, vocabulary), caches)


def replicas(
    encoders: Sequence[EncoderModel],
    decoder: TextDecoder,
    vocabulary: Vocabulary,
    taken: int,
    settings: BackendSettings,
) -> Iterator[TorchRunner]:
    """A runner for each encoder, on the decoder's device. Their caches get the budget, less `taken` bytes."""
    shape, device, dtype, limits = decoder.shape, decoder.device, decoder.dtype, memory.limits_for(settings)
    # With several replicas, a stream's next job would seldom run on the one that has its past.
    keeps_past = decoder.operations.keeps_past and settings.shared and len(encoders) == len(settings.gpus) == 1
    cells, page_count = memory.cache_sizes(shape, device, dtype, taken, settings, keeps_past)
    for encoder in encoders:
        with (loading := Graphs(device, captures=False)).active():
            most_positions = call_sizes(limits.encode_frames).largest
            pages = Pages(shape, page_count, cells, most_positions, dtype, device) if page_count else None
            packer = TorchEncoder(encoder, limits.encode_frames, device, pages)
            loading.wait()
        yield TorchRunner(packer, decoder, vocabulary, limits, cells, pages)
