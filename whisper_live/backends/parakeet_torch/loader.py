"""Loading a Parakeet checkpoint into PyTorch: a replica on each device."""

from collections.abc import Sequence
from contextlib import ExitStack

import torch

from whisper_live.backends.parakeet_torch.context import BatchContext
from whisper_live.backends.parakeet_torch.decoder import DecoderWeights
from whisper_live.backends.parakeet_torch.encoder import Conformer, EncoderWeights
from whisper_live.backends.parakeet_torch.operations import Operations
from whisper_live.backends.parakeet_torch.packing import ROW_COUNTS, ROW_FRAMES, CallShape
from whisper_live.backends.pytorch import devices, memory
from whisper_live.backends.pytorch.graphs import Buckets, Graphs, return_unused_memory
from whisper_live.backends.pytorch.model import tensor_bytes
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.settings import BackendSettings
from whisper_live.models.files import ModelFiles
from whisper_live.models.parakeet.checkpoint import Checkpoint
from whisper_live.models.parakeet.family import Parakeet, capabilities
from whisper_live.models.parakeet.vocabulary import Vocabulary

_GPU_JOBS, _CPU_JOBS = 256, 8
"""The most windows in one call, unless `--batch_max_size` says otherwise."""
_GPU_FILE_WINDOWS = 64
"""Three calls' worth of a recording's windows: one is decoded, one is encoded, and one waits."""
_FUSED_FRAME_VALUES, _PLAIN_FRAME_VALUES = 130_000, 250_000
"""How many numbers the encoder needs at once for each frame of a call, as measured with Triton and without."""
_CONTEXT_BYTES = 200 * 10**6
"""The decoder's state and graphs, and the work space of cuBLAS."""


def load(files: ModelFiles, settings: BackendSettings) -> LoadedModel:
    compute_type, checkpoint, places = devices.compute_type(settings), Checkpoint(files), devices.devices(settings)
    count, in_fp8, shape = settings.num_contexts or 1, compute_type == "fp8", checkpoint.shape
    dtype = torch.float16 if in_fp8 else getattr(torch, compute_type)
    if settings.device == "cpu":
        torch.set_num_threads(max(1, settings.threads // count))

    contexts: list[BatchContext] = []
    with ExitStack() as on_failure:
        for device in places:
            with (loading := Graphs(device, captures=False)).active():
                operations = operations_for(device)
                encoder = Conformer(EncoderWeights(checkpoint, device, dtype), operations, in_fp8)
                decoder = DecoderWeights.load(checkpoint.tensor, shape, device, dtype)
                loading.wait()
            return_unused_memory()
            taken = tensor_bytes(encoder.subsampling, encoder.layers, encoder.projection) + decoder.size_bytes
            frame_bytes = (_FUSED_FRAME_VALUES if operations.fused else _PLAIN_FRAME_VALUES) * dtype.itemsize
            calls = call_shapes(device, operations, most_rows(device, settings, taken, frame_bytes * ROW_FRAMES))
            for _ in range(count):
                context = BatchContext(encoder, calls, decoder, checkpoint.vocabulary, operations, most_jobs(settings))
                contexts.append(context)
                on_failure.callback(context.close)
                if settings.shared:
                    context.warm_up()
        on_failure.pop_all()
    return loaded_model("torch", places, compute_type, checkpoint.vocabulary, contexts)


def operations_for(device: torch.device) -> Operations:
    """Triton's kernels if they can be built for the device, and otherwise PyTorch's own operations."""
    if device.type != "cuda" or devices.triton_fault(device):
        return Operations()
    from whisper_live.backends.parakeet_torch.kernels import Kernels

    return Kernels()


def most_jobs(settings: BackendSettings) -> int:
    return (settings.batch_max_size or (_CPU_JOBS if settings.device == "cpu" else _GPU_JOBS)) if settings.shared else 1


def most_rows(device: torch.device, settings: BackendSettings, taken_bytes: int, row_bytes: int) -> int:
    """The rows of the largest call that fits in `--gpu_memory`, once the weights have taken their part."""
    if device.type == "cpu":
        return 1
    count = settings.num_contexts or 1
    room = memory.cache_bytes(device, settings.gpu_memory_gb, taken_bytes, count * _CONTEXT_BYTES, count * row_bytes)
    return next(rows for rows in ROW_COUNTS if rows <= min(room // (count * row_bytes), most_jobs(settings)))


def call_shapes(device: torch.device, operations: Operations, rows: int) -> list[CallShape]:
    """The largest comes first. Plain attention costs the square of a row's length, so its rows are short."""
    if device.type == "cpu":
        return [CallShape(1, frames) for frames in range(ROW_FRAMES, 0, -1)]
    if operations.fused:
        return [CallShape(1, frames) for frames in Buckets(rows * ROW_FRAMES, step=128, per_octave=4)]
    return [CallShape(count, ROW_FRAMES) for count in ROW_COUNTS if count <= rows]


def loaded_model(
    backend: str,
    places: Sequence[torch.device],
    compute_type: str,
    vocabulary: Vocabulary,
    contexts: Sequence[BatchContext],
) -> LoadedModel:
    return_unused_memory()
    names = (f"{device} {torch.cuda.get_device_name(device)}" if device.type == "cuda" else "cpu" for device in places)
    on_a_gpu = {"file_windows": _GPU_FILE_WINDOWS} if places[0].type == "cuda" else {}
    found = capabilities(backend, f"{', '.join(names)} ({compute_type})", vocabulary, **on_a_gpu)
    return LoadedModel(Parakeet, found, vocabulary, contexts)
