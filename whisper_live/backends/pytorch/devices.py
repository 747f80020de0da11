"""Which devices to use, in what precision, and with which operations."""

import logging
import re
from dataclasses import replace
from functools import cache

import torch

from whisper_live.backends.pytorch.operations import GpuOperations, Norm, Operations
from whisper_live.backends.steps.runner import MAX_BEAM_SIZE
from whisper_live.engine.settings import TORCH_COMPUTE_TYPES, BackendSettings
from whisper_live.errors import ModelError
from whisper_live.models.whisper.checkpoint import Shape, can_translate
from whisper_live.models.whisper.vocabulary import Vocabulary
from whisper_live.recognition.requests import Capabilities
from whisper_live.runtime.nvidia_driver import driver_fault

logger = logging.getLogger(__name__)

_GPU_FILE_WINDOWS = 64
_ANCHORED_WINDOW_S = 9.0
"""A stream's pages grow with its window. At this length, those of 1,100 streams of turbo take 38 GB."""
_PARTIAL_FRESH_S = 1.0
_PARTIALS_PER_COMMIT = 5
"""With fewer, words are committed a little sooner, and more of them are wrong."""
_TRITON_CAPABILITY = 8, 0
"""The compute capability of Ampere, the oldest GPUs that our Triton kernels run on."""
_FP8_CAPABILITY = 8, 9
"""The compute capability of Ada, the first GPUs that multiply in fp8."""


def devices(settings: BackendSettings) -> list[torch.device]:
    if settings.device == "cpu":
        return [torch.device("cpu")]
    if not torch.cuda.is_available():
        raise ModelError(f"PyTorch {torch.__version__} cannot use --device cuda: {why_no_gpu()}")
    count = torch.cuda.device_count()
    if missing := [index for index in settings.gpus if index >= count]:
        raise ModelError(f"--gpus names GPU {missing[0]}, but this machine has {count}, counted from 0")
    places = [torch.device("cuda", index) for index in settings.gpus]
    for device in places:
        if settings.compute_type == "fp8" and not has_fp8(device):
            name = torch.cuda.get_device_name(device)
            raise ModelError(f"--compute_type fp8 needs an Ada or Hopper GPU, or a newer one. {device} is a {name}")
    return places


def why_no_gpu() -> str:
    """Why CUDA is not available to PyTorch."""
    if not torch.version.cuda:
        return "it was built without CUDA"
    return driver_fault(torch.version.cuda) or "it finds no GPU"


def compute_type(settings: BackendSettings) -> str:
    """The compute type that was asked for, or else the one that every device of its kind has."""
    offered = TORCH_COMPUTE_TYPES[settings.device]
    if settings.compute_type not in (None, *offered):
        raise ModelError(
            f"--compute_type {settings.compute_type} does not run with torch on {settings.device}; "
            f"these do: {', '.join(offered)}"
        )
    return settings.compute_type or offered[0]


def has_fp8(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= _FP8_CAPABILITY


def prefers_fp8(device: torch.device, shape: Shape) -> bool:
    """Whether fp8 is the default. It is for an encoder of large-v3's shape, such as turbo's, on which it was measured.

    A small encoder does not limit the GPU, and without Triton the conversions are passes of their own.
    """
    return (shape.encoder_layers, shape.mel_bins) == (32, 128) and has_fp8(device) and not triton_fault(device)


def operations_for(device: torch.device) -> Operations:
    """Triton's kernels if they can be built for the device, and otherwise PyTorch's own operations."""
    if device.type != "cuda":
        return Operations()
    if triton_fault(device):
        return GpuOperations()
    from whisper_live.backends.pytorch.kernels import Kernels

    return Kernels()


@cache
def triton_fault(device: torch.device) -> str | None:
    """Why Triton's kernels do not run on this GPU, or None if they do. The cause is logged once."""
    try:
        if torch.cuda.get_device_capability(device) < _TRITON_CAPABILITY:
            raise RuntimeError("it needs an Ampere GPU or a newer one")
        from whisper_live.backends.pytorch.kernels import Kernels

        with torch.cuda.device(device):
            ones = torch.ones((1, 16), device=device)
            Kernels().add_norm(ones, ones.clone(), Norm(ones[0].clone(), ones[0].clone()))
    except Exception as error:  # A missing module, C compiler or header each raises its own kind.
        logger.info("Using PyTorch's own kernels, which are slower, because Triton does not run here: %s", error)
        return str(error)
    return None


def can_use(gpu_id: int) -> bool:
    """Whether this build of PyTorch sees the GPU and has code for it. Its builds leave out the oldest GPUs."""
    if not torch.cuda.is_available():
        return False
    oldest = min((int(re.sub(r"\D", "", name)) for name in torch.cuda.get_arch_list()), default=0)
    return torch.cuda.get_device_capability(gpu_id) >= divmod(oldest, 10)


def capabilities(
    backend: str,
    places: list[torch.device],
    compute_type: str,
    vocabulary: Vocabulary,
    shape: Shape,
    keeps_past: bool = False,
) -> Capabilities:
    names = (f"{device} {torch.cuda.get_device_name(device)}" if device.type == "cuda" else "cpu" for device in places)
    found = Capabilities(
        backend=backend,
        device=f"{', '.join(names)} ({compute_type})",
        languages=frozenset(vocabulary.language_tokens or ["en"]),
        translates=can_translate(vocabulary.multilingual, shape.mel_bins, shape.decoder_layers),
        max_beam_size=1 if shape.is_turbo else MAX_BEAM_SIZE,
        checks_drafts=True,
    )
    if keeps_past:
        found = replace(found, anchored_window_s=_ANCHORED_WINDOW_S, partial_fresh_s=_PARTIAL_FRESH_S)
    if places[0].type != "cuda":
        return found
    found = replace(found, partial_padding_s=1, commit_padding_s=None, partials_per_commit=_PARTIALS_PER_COMMIT)
    return replace(found, file_windows=_GPU_FILE_WINDOWS, beams_under_load=False)
