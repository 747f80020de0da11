"""Which devices to use, in what precision, and with which operations."""

import logging
from dataclasses import replace

import torch

from whisper_live.backends.nvidia_driver import driver_fault
from whisper_live.backends.pytorch.operations import Norm, Operations
from whisper_live.backends.steps.runner import MAX_BEAM_SIZE
from whisper_live.engine.settings import BackendSettings
from whisper_live.errors import ModelError
from whisper_live.whisper.checkpoint import Shape, can_translate
from whisper_live.whisper.recognizer import Capabilities
from whisper_live.whisper.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_GPU_FILE_WINDOWS = 64


def devices(settings: BackendSettings) -> list[torch.device]:
    if settings.device == "cpu":
        return [torch.device("cpu")]
    if not torch.cuda.is_available():
        raise ModelError(f"PyTorch {torch.__version__} cannot use --device cuda: {why_no_gpu()}")
    count = torch.cuda.device_count()
    if missing := [index for index in settings.gpus if index >= count]:
        raise ModelError(f"--gpus names GPU {missing[0]}, but this machine has {count}, counted from 0")
    return [torch.device("cuda", index) for index in settings.gpus]


def why_no_gpu() -> str:
    """Why CUDA is not available to PyTorch."""
    if not torch.version.cuda:
        return "it was built without CUDA"
    return driver_fault(torch.version.cuda) or "it finds no GPU"


def compute_type(settings: BackendSettings) -> str:
    offered = ("float16", "fp8", "bfloat16", "float32") if settings.device == "cuda" else ("float32", "bfloat16")
    if settings.compute_type not in (None, *offered):
        raise ModelError(
            f"--compute_type {settings.compute_type} does not run with torch on {settings.device}; "
            f"these do: {', '.join(offered)}"
        )
    return settings.compute_type or offered[0]


def operations_for(device: torch.device) -> Operations:
    """Triton's kernels, if they can be built for the device."""
    if device.type != "cuda":
        return Operations()
    try:
        if torch.cuda.get_device_capability(device) < (8, 0):
            raise RuntimeError("it needs an Ampere GPU or a newer one")
        from whisper_live.backends.pytorch.kernels import Kernels

        with torch.cuda.device(device):
            ones = torch.ones((1, 16), device=device)
            Kernels().add_norm(ones, ones.clone(), Norm(ones[0].clone(), ones[0].clone()))
    except Exception as error:  # A missing module, C compiler or header each raises its own kind.
        logger.warning("Triton does not run here, which makes the GPU many times slower: %s", error)
        return Operations()
    return Kernels()


def has_kernels(gpu_id: int) -> bool:
    """Whether PyTorch sees this GPU and can run our Triton kernels on it."""
    return torch.cuda.is_available() and operations_for(torch.device("cuda", gpu_id)).fused


def capabilities(
    backend: str, places: list[torch.device], compute_type: str, vocabulary: Vocabulary, shape: Shape
) -> Capabilities:
    names = (f"{device} {torch.cuda.get_device_name(device)}" if device.type == "cuda" else "cpu" for device in places)
    found = Capabilities(
        backend=backend,
        device=f"{', '.join(names)} ({compute_type})",
        languages=frozenset(vocabulary.language_tokens or ["en"]),
        translates=can_translate(vocabulary.multilingual, shape.mel_bins, shape.decoder_layers),
        max_beam_size=1 if _is_turbo(shape) else MAX_BEAM_SIZE,
        checks_drafts=True,
    )
    if places[0].type != "cuda":
        return found
    padded = replace(found, partial_padding_s=1, commit_padding_s=None)
    return replace(padded, file_windows=_GPU_FILE_WINDOWS, beams_under_load=False)


def _is_turbo(shape: Shape) -> bool:
    """Whether this is large-v3-turbo's shape. A beam does not make that model more accurate."""
    return (shape.encoder_layers, shape.decoder_layers) == (32, 4)
