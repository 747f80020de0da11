"""Loading a model into CTranslate2."""

import ctypes
import json
import logging
import re
import struct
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
from whisper_live.whisper.checkpoint import Checkpoint, can_translate, usable_alignment_heads
from whisper_live.whisper.files import Format, ModelFiles, read_json, tokenizer_file
from whisper_live.whisper.recognizer import Capabilities
from whisper_live.whisper.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_HEAD_WIDTH = 64
"""In every stock model."""
_THREADS_PER_CONTEXT = 4
"""More threads add little to one call, so further cores get contexts of their own. These share the weights."""
_BATCH_SIZE = {"cpu": 4, "cuda": 16}


def load(files: ModelFiles, settings: BackendSettings) -> LoadedModel:
    device = settings.device
    compute_type = compute_type_for(settings)
    if files.format is Format.CTRANSLATE2:
        folder = files.folder
    else:
        folder = converted(Checkpoint(files), compute_type, settings.cache_path)
    if device == "cuda":
        load_cuda_libraries()

    gpus = list(settings.gpus) if device == "cuda" else [0]
    wanted_contexts = settings.threads // _THREADS_PER_CONTEXT if device == "cpu" and settings.shared else 1
    per_device = settings.num_contexts or max(1, wanted_contexts)
    try:
        size, decoder_layers, heads = _decoder_sizes(folder / "model.bin")
        config = read_json(folder / "config.json")
        model = ctranslate2.models.Whisper(
            str(folder),
            device,
            device_index=gpus,
            compute_type=compute_type,
            inter_threads=per_device,
            intra_threads=max(1, settings.threads // per_device),
            files=_corrected_files(folder, config, decoder_layers, heads),
        )
    except (RuntimeError, ValueError, TypeError, KeyError, OSError, MemoryError, struct.error) as error:
        raise ModelError(f"CTranslate2 cannot load {folder}: {error}") from error

    vocabulary = Vocabulary(tokenizer_file(replace(files, folder=folder, is_lone_file=False), size))
    capabilities = Capabilities(
        backend="faster_whisper",
        device=f"{device} ({compute_type})",
        languages=frozenset(vocabulary.language_tokens or ["en"]),
        translates=can_translate(vocabulary.multilingual, model.n_mels, decoder_layers),
        word_times=bool(config.get("alignment_heads")),
    )
    batch_size = min(_BATCH_SIZE[device], settings.batch_max_size or _BATCH_SIZE[device])
    count = per_device * len(gpus)
    return LoadedModel(
        capabilities, vocabulary, [GeneratingContext(model, vocabulary, size, batch_size) for _ in range(count)]
    )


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
                "Run pip install '.[cuda]' in the source folder, or start with --device cpu"
            ) from error


def compute_type_for(settings: BackendSettings) -> str:
    supported = ctranslate2.get_supported_compute_types(settings.device, settings.gpus[0] * (settings.device == "cuda"))
    preferred = "float16" if settings.device == "cuda" else "int8"
    wanted = settings.compute_type or (preferred if preferred in supported else "float32")
    if wanted not in supported:
        raise ModelError(
            f"--compute_type {wanted} does not run on this {settings.device}; these do: {', '.join(sorted(supported))}"
        )
    return wanted


def _corrected_files(folder: Path, config: dict[str, Any], layers: int, heads: int) -> dict[str, bytes] | None:
    """The model's files with usable alignment heads in its config, or None if the folder can be loaded as it is.

    CTranslate2 does not check the heads, and crashes the process when it aligns with one that does not exist.
    """
    listed = config.get("alignment_heads")
    usable = [list(pair) for pair in usable_alignment_heads(listed or [], layers, heads)]
    if not listed or listed == usable:
        return None
    logger.warning("The alignment_heads of %s name heads that the model lacks. Word times use others", folder)
    contents = {file.name: file.read_bytes() for file in (folder / "model.bin", *folder.glob("vocabulary.*"))}
    return contents | {"config.json": json.dumps(config | {"alignment_heads": usable}).encode()}


def _decoder_sizes(file: Path) -> tuple[int, int, int]:
    """The numbers of tokens, layers and heads, from a model.bin. No other file of a CTranslate2 model has them."""
    with file.open("rb") as stream:

        def read(layout: str) -> tuple[int, ...]:
            return struct.unpack(f"<{layout}", stream.read(struct.calcsize(f"<{layout}")))

        def read_name() -> str:
            return stream.read(*read("H"))[:-1].decode()

        read("I")  # The format's version.
        read_name()
        _revision, count = read("II")
        shapes, heads = {}, 0
        for _ in range(count):
            name = read_name()
            shapes[name] = read("I" * read("B")[0])
            _type, size_bytes = read("BI")
            if name == "decoder/num_heads":
                heads = int.from_bytes(stream.read(size_bytes), "little")
            else:
                stream.seek(size_bytes, 1)
    layers = {match[0] for name in shapes if (match := re.match(r"decoder/layer_\d+", name))}
    tokens, width = shapes["decoder/embeddings/weight"]
    return tokens, len(layers), heads or width // _HEAD_WIDTH
