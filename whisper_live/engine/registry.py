"""Backends by name. Each is imported only when it is used."""

import ctypes
import importlib
import importlib.util
import sys
from collections.abc import Callable
from typing import NamedTuple

from whisper_live.engine.context import LoadedModel
from whisper_live.engine.settings import BackendSettings
from whisper_live.errors import ModelError
from whisper_live.whisper.files import Format, ModelFiles

Loader = Callable[[ModelFiles, BackendSettings], LoadedModel]


class _Backend(NamedTuple):
    module: str
    """Has a Loader named `load`."""
    extra: str | None


BACKENDS = {
    "faster_whisper": _Backend("faster_whisper.loader", None),
    "onnxruntime": _Backend("cpu.onnxruntime_loader", None),
    "openvino": _Backend("cpu.openvino_loader", "openvino"),
    "torch": _Backend("pytorch.loader", "torch"),
    "tensorrt": _Backend("tensorrt.loader", "tensorrt"),
}


def import_loader(backend: str) -> Loader:
    module, extra = BACKENDS[backend]
    try:
        load: Loader = importlib.import_module(f"whisper_live.backends.{module}").load
    except ImportError as error:
        target = f"'.[{extra}]'" if extra else "."
        raise ModelError(
            f"The {backend} backend cannot start: {error}. In the source folder: pip install {target}"
        ) from error
    return load


def cuda_device_count() -> int:
    """Ask the driver itself, which every backend needs and none has to be imported for."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def default_backend(model: Format, settings: BackendSettings) -> str:
    """The fastest that is installed and can read the model."""
    if model is not Format.HUGGING_FACE:
        return "tensorrt" if model is Format.ENGINES else "faster_whisper"
    if settings.device == "cpu":
        return "onnxruntime" if settings.compute_type in (None, "int8") else "faster_whisper"
    if importlib.util.find_spec("torch"):
        devices = importlib.import_module("whisper_live.backends.pytorch.devices")
        if devices.has_kernels(settings.gpus[0]):  # Without them the torch backend is the slower.
            return "torch"
    return "faster_whisper"
