"""Chooses the device and the backend. A backend is imported only when it is used."""

import ctypes
import importlib
import importlib.util
import sys
from collections.abc import Callable

from whisper_live.engine.context import LoadedModel
from whisper_live.engine.cores import usable_cores
from whisper_live.engine.settings import BACKENDS, BackendSettings, EngineSettings
from whisper_live.errors import ModelError
from whisper_live.whisper.files import Format, ModelFiles

Loader = Callable[[ModelFiles, BackendSettings], LoadedModel]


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
    """Ask the CUDA driver directly, so that no backend has to be imported."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def backend_settings(settings: EngineSettings) -> BackendSettings:
    """Choose the device, and check the operator's settings against this machine."""
    gpus = 0 if settings.device == "cpu" else cuda_device_count()
    if settings.device == "cuda" and not gpus:
        raise ModelError("--device cuda: no CUDA device was found. Check the driver with nvidia-smi")
    if gpus and max(settings.gpus) >= gpus:
        raise ModelError(f"--gpus names GPU {max(settings.gpus)}, but this machine has {gpus}, counted from 0")
    needed = {"tensorrt": "cuda", "onnxruntime": "cpu", "openvino": "cpu"}.get(settings.backend or "")
    if needed and settings.device not in (None, needed):
        raise ModelError(f"The {settings.backend} backend runs only with --device {needed}")
    return BackendSettings(
        device=needed or ("cuda" if gpus else "cpu"),
        compute_type=settings.compute_type,
        threads=settings.threads or usable_cores(),
        gpus=settings.gpus,
        gpu_memory_gb=settings.gpu_memory,
        num_contexts=settings.num_contexts,
        batch_max_size=settings.batch_max_size,
        shared=settings.single_model,
        cache_path=settings.cache_path,
    )


def choose_backend(model: Format, settings: BackendSettings, wanted: str | None, is_default_model: bool) -> str:
    """The `wanted` backend, if any. A further model in a format that only one backend reads gets that one instead."""
    return wanted if wanted and (is_default_model or model is Format.HUGGING_FACE) else default_backend(model, settings)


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
