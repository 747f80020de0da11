"""TensorRT 10 and 11, and TensorRT-RTX, behind one name."""

import importlib
import importlib.metadata
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from whisper_live.backends.pytorch.devices import why_no_gpu
from whisper_live.errors import ModelError
from whisper_live.runtime.nvidia_driver import driver_fault

INSTALL_HINT = "In the source folder: pip install '.[tensorrt]', or '.[tensorrt-rtx]' for TensorRT-RTX"

# The `tensorrt_rtx` package only re-exports its bindings, which also work without it.
_MODULES = {"tensorrt": "tensorrt", "tensorrt_rtx": "tensorrt_rtx", "tensorrt_rtx_bindings": "tensorrt_rtx"}
_OLDEST_VERSION = 10, 10
"""The first that can size a call's activation memory by its shapes, and not by the largest that the engine takes."""


@dataclass(frozen=True, slots=True)
class Library:
    name: str
    version: str
    api: Any
    logger: Any
    """TensorRT keeps the first logger that it is given, so this one lives as long as the process."""

    @property
    def rtx(self) -> bool:
        """TensorRT-RTX builds without a GPU, and compiles the kernels when an engine is loaded."""
        return self.name == "tensorrt_rtx"


@cache
def import_tensorrt() -> Library:
    for module, name in _MODULES.items():
        try:
            api = importlib.import_module(module)
        except (ImportError, OSError) as error:
            if isinstance(error, ModuleNotFoundError) and error.name == module:
                continue
            raise ModelError(f"{module} is installed, but cannot be imported: {error}. {INSTALL_HINT}") from error
        if not hasattr(api, "Builder"):  # This is only a folder of that name on the import path.
            continue
        if name == "tensorrt" and tuple(map(int, api.__version__.split(".")[:2])) < _OLDEST_VERSION:
            raise ModelError(f"TensorRT {api.__version__} is too old: 10.10 or later is needed. {INSTALL_HINT}")
        # This one writes warnings and errors to standard error.
        # A logger written in Python would take the GIL on TensorRT's own threads, for every verbose line.
        library = Library(name, api.__version__, api, api.Logger(api.Logger.WARNING))
        if not library.rtx:
            api.init_libnvinfer_plugins(library.logger, "")
        return library
    raise ModelError(f"TensorRT is not installed. {INSTALL_HINT}")


@cache
def _driver_fault() -> str | None:
    """Check the driver against the CUDA version of TensorRT's wheels, which may be newer than PyTorch's."""
    wheels = f"{import_tensorrt().name}_cu13_libs"
    return driver_fault("13") if any(True for _ in importlib.metadata.distributions(name=wheels)) else None


def cuda_device(gpu_id: int) -> torch.device:
    if not torch.cuda.is_available():
        raise ModelError(f"TensorRT needs an NVIDIA GPU, and PyTorch {torch.__version__} has none: {why_no_gpu()}")
    if fault := _driver_fault():
        raise ModelError(f"TensorRT cannot use the GPU: {fault}")
    if not 0 <= gpu_id < torch.cuda.device_count():
        raise ModelError(f"There is no GPU {gpu_id}: this machine has {torch.cuda.device_count()}, counted from 0")
    return torch.device("cuda", gpu_id)
