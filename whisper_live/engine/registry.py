"""Chooses the device and the backend. A backend is imported only when it is used."""

import ctypes
import importlib
import importlib.util
import logging
import sys
from collections.abc import Callable, Container
from functools import cache
from typing import Any

from whisper_live.engine.context import LoadedModel
from whisper_live.engine.settings import BACKENDS, TORCH_COMPUTE_TYPES, BackendSettings, EngineSettings
from whisper_live.errors import ModelError
from whisper_live.models.family import FAMILIES, Family, family_named, family_of
from whisper_live.models.files import Format, ModelFiles
from whisper_live.runtime.cores import usable_cores
from whisper_live.runtime.nvidia_driver import driver_fault

logger = logging.getLogger(__name__)

Loader = Callable[[ModelFiles, BackendSettings], LoadedModel]


def import_loader(backend: str) -> Loader:
    """Import a backend. Returns the function that loads a model with it, whatever the model's family."""
    modules = {name: module for name in FAMILIES if (module := family_named(name).backends.get(backend))}
    try:
        loaders: dict[str, Loader] = {
            name: importlib.import_module(f"whisper_live.backends.{module}").load for name, module in modules.items()
        }
    except ImportError as error:
        target = f"'.[{extra}]'" if (extra := BACKENDS[backend]) else "."
        raise ModelError(
            f"The {backend} backend cannot start: {error}. In the source folder: pip install {target}"
        ) from error
    return lambda files, settings: loaders[family_for(backend, files).name](files, settings)


def family_for(backend: str, files: ModelFiles) -> type[Family[Any]]:
    """The model's family. Raises ModelError if the backend cannot run it."""
    if backend not in (family := family_of(files)).backends:
        raise ModelError(
            f"The {backend} backend cannot run {files.name}, a {family.name.title()} model. "
            f"These can: {', '.join(family.backends)}"
        )
    return family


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
    if gpus and (fault := driver_fault("12")):
        if settings.device == "cuda" or settings.backend == "tensorrt":
            raise ModelError(f"No backend can use the GPU: {fault}")
        logger.warning("Running on the CPU, because no backend can use the GPU: %s", fault)
        gpus = 0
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


def choose_backend(
    model: Format,
    settings: BackendSettings,
    wanted: str | None,
    is_default_model: bool,
    able: Container[str] = BACKENDS,
) -> str:
    """The `wanted` backend, if any. A further model that it cannot run gets its own default instead.

    `able` names the backends of the model's family.
    """
    suits = is_default_model or (model is not Format.ENGINES and wanted in able)
    backend = wanted if wanted and suits else default_backend(model, settings)
    if backend == "faster_whisper" and backend in able:
        _name_the_faster_backend(settings.device)
    return backend


def default_backend(model: Format, settings: BackendSettings) -> str:
    """The fastest that is installed, can read the model, and has the compute type."""
    if model is Format.ENGINES:
        return "tensorrt"
    if settings.device == "cpu":
        return "onnxruntime" if settings.compute_type in (None, "int8") else "faster_whisper"
    if settings.compute_type in (None, *TORCH_COMPUTE_TYPES["cuda"]) and importlib.util.find_spec("torch"):
        devices = importlib.import_module("whisper_live.backends.pytorch.devices")
        if devices.can_use(settings.gpus[0]):
            return "torch"
    return "faster_whisper"


@cache
def _name_the_faster_backend(device: str) -> None:
    """Once, because with `--no_single_model` every connection loads a model."""
    faster = "onnxruntime" if device == "cpu" else "torch"
    remedy = "To use it," if importlib.util.find_spec(faster) else "Run python install.py in the source folder, then"
    logger.warning(
        "The %s backend runs the same models, CTranslate2 folders too, and holds more streams than faster_whisper. "
        "%s name the model with --model, and leave out -b, -fw and --compute_type",
        faster,
        remedy,
    )
