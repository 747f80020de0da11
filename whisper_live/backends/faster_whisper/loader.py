"""Loading a model into CTranslate2."""

import ctypes
import json
import logging
import platform
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import ctranslate2

from whisper_live.backends.faster_whisper.context import GeneratingContext
from whisper_live.backends.faster_whisper.convert import converted
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.settings import BackendSettings
from whisper_live.errors import ModelError
from whisper_live.models.files import Format, ModelFiles, read_json
from whisper_live.models.whisper.checkpoint import Checkpoint, Shape
from whisper_live.models.whisper.family import Whisper
from whisper_live.recognition.requests import Capabilities

logger = logging.getLogger(__name__)

_THREADS_PER_CONTEXT = 4
"""On a CPU, more threads add little to one call, so further cores get contexts of their own, on the same weights."""
_MOST_GPU_CONTEXTS = 4
"""A call waits for the host after each token and leaves the GPU idle, so several overlap. Each keeps a core busy."""
_GPU_FILE_WINDOWS = 16
"""The windows of one recording that are in flight on a GPU."""


def load(files: ModelFiles, settings: BackendSettings) -> LoadedModel:
    compute_type, checkpoint, on_gpu = compute_type_for(settings), Checkpoint(files), settings.device == "cuda"
    is_converted = files.format is Format.CTRANSLATE2
    folder = files.folder if is_converted else converted(checkpoint, compute_type, settings.cache_path)
    if on_gpu:
        load_cuda_libraries()

    gpus, config = list(settings.gpus) if on_gpu else [0], read_json(folder / "config.json")
    per_device = settings.num_contexts or _context_count(settings)
    try:
        model = ctranslate2.models.Whisper(
            str(folder),
            settings.device,
            device_index=gpus,
            compute_type=compute_type,
            inter_threads=per_device,
            intra_threads=1 if on_gpu else max(1, settings.threads // per_device),
            files=_corrected_files(folder, config, checkpoint.shape),
        )
    except (RuntimeError, ValueError, TypeError, OSError, MemoryError) as error:
        raise ModelError(f"CTranslate2 cannot load {folder}: {error}") from error

    capabilities = Capabilities(
        backend="faster_whisper",
        device=f"{settings.device} ({compute_type})",
        languages=checkpoint.languages,
        translates=checkpoint.translates,
        word_times=bool(config.get("alignment_heads")),
    )
    if checkpoint.shape.is_turbo:
        capabilities = replace(capabilities, max_beam_size=1)
    if on_gpu:
        capabilities = replace(capabilities, partial_padding_s=1, commit_padding_s=None)
        capabilities = replace(capabilities, file_windows=_GPU_FILE_WINDOWS, beams_under_load=False)
    contexts = [
        GeneratingContext(model, checkpoint.vocabulary, checkpoint.shape.vocabulary_size, settings.batch_max_size)
        for _ in range(per_device * len(gpus))
    ]
    return LoadedModel(Whisper, capabilities, checkpoint.vocabulary, contexts)


def _context_count(settings: BackendSettings) -> int:
    """How many calls run at once on each device."""
    if not settings.shared:
        return 1
    if settings.device == "cpu":
        return max(1, settings.threads // _THREADS_PER_CONTEXT)
    return max(2, min(_MOST_GPU_CONTEXTS, settings.threads // len(settings.gpus) - 1))


def load_cuda_libraries() -> None:
    """Load cuBLAS, from pip's folders if it is there. CTranslate2 would look only on the path, in its first call."""
    windows = sys.platform == "win32"
    names = ("cublasLt64_12.dll", "cublas64_12.dll") if windows else ("libcublasLt.so.12", "libcublas.so.12")
    folders = [Path(site, "nvidia", "cublas", "bin" if windows else "lib") for site in sys.path]
    for name in names:
        from_pip = next((folder / name for folder in folders if (folder / name).is_file()), name)
        try:
            ctypes.CDLL(str(from_pip), ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise ModelError(
                f"faster_whisper needs {name} to use the GPU ({error}). "
                "In the source folder, run python install.py for the fastest backend, or pip install '.[cuda]' for "
                "this one. Or start with --device cpu"
            ) from error


def compute_type_for(settings: BackendSettings) -> str:
    gpu = settings.gpus[0] * (settings.device == "cuda")
    try:
        supported = ctranslate2.get_supported_compute_types(settings.device, gpu)
    except (RuntimeError, ValueError) as error:  # Its wheels for Arm, for one, are built without CUDA.
        raise ModelError(
            f"CTranslate2 cannot use the GPU on this {platform.machine()} machine: {error}. "
            "Run python install.py in the source folder and leave out -b and -fw, or start with --device cpu"
        ) from error
    preferred = "float16" if settings.device == "cuda" else "int8"
    wanted = settings.compute_type or (preferred if preferred in supported else "float32")
    if wanted not in supported:
        raise ModelError(
            f"--compute_type {wanted} does not run on this {settings.device}; these do: {', '.join(sorted(supported))}"
        )
    return wanted


def _corrected_files(folder: Path, config: dict[str, Any], shape: Shape) -> dict[str, bytes] | None:
    """The model's files with usable alignment heads in its config, or None if the folder can be loaded as it is.

    CTranslate2 does not check the heads, and crashes the process when it aligns with one that does not exist.
    """
    listed, usable = config.get("alignment_heads"), [list(pair) for pair in shape.alignment_heads]
    if not listed or listed == usable:
        return None
    logger.warning("The alignment_heads of %s name heads that the model lacks. Word times use others", folder)
    contents = {file.name: file.read_bytes() for file in (folder / "model.bin", *folder.glob("vocabulary.*"))}
    return contents | {"config.json": json.dumps(config | {"alignment_heads": usable}).encode()}
