"""Loading a model into CTranslate2."""

import re
import struct
from pathlib import Path

import ctranslate2

from whisper_live.backends.faster_whisper.context import GeneratingContext
from whisper_live.backends.faster_whisper.convert import converted
from whisper_live.backends.faster_whisper.cuda import load_cuda_libraries
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.settings import BackendSettings
from whisper_live.errors import ModelError
from whisper_live.whisper.checkpoint import Checkpoint, can_translate
from whisper_live.whisper.files import Format, ModelFiles, read_json, tokenizer_file
from whisper_live.whisper.recognizer import Capabilities
from whisper_live.whisper.vocabulary import Vocabulary

_THREADS_PER_CONTEXT = 4
"""More threads add little to one call, so further cores get contexts of their own. These share the weights."""
_BATCH_SIZE = {"cpu": 4, "cuda": 16}


def load(files: ModelFiles, settings: BackendSettings) -> LoadedModel:
    device = settings.device
    compute_type = _compute_type(settings)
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
        model = ctranslate2.models.Whisper(
            str(folder),
            device,
            device_index=gpus,
            compute_type=compute_type,
            inter_threads=per_device,
            intra_threads=max(1, settings.threads // per_device),
        )
        shapes = _shapes(folder / "model.bin")
    except (RuntimeError, ValueError, MemoryError, struct.error) as error:
        raise ModelError(f"CTranslate2 cannot load {folder}: {error}") from error

    size = shapes["decoder/embeddings/weight"][0]
    vocabulary = Vocabulary(tokenizer_file(folder, size))
    decoder_layers = len({match[0] for name in shapes if (match := re.match(r"decoder/layer_\d+", name))})
    capabilities = Capabilities(
        backend="faster_whisper",
        device=f"{device} ({compute_type})",
        languages=frozenset(vocabulary.language_tokens or ["en"]),
        translates=can_translate(vocabulary.multilingual, model.n_mels, decoder_layers),
        word_times=bool(read_json(folder / "config.json").get("alignment_heads")),
    )
    batch_size = min(_BATCH_SIZE[device], settings.batch_max_size or _BATCH_SIZE[device])
    count = per_device * len(gpus)
    return LoadedModel(
        capabilities, vocabulary, [GeneratingContext(model, vocabulary, size, batch_size) for _ in range(count)]
    )


def _compute_type(settings: BackendSettings) -> str:
    supported = ctranslate2.get_supported_compute_types(settings.device, settings.gpus[0] * (settings.device == "cuda"))
    preferred = "float16" if settings.device == "cuda" else "int8"
    wanted = settings.compute_type or (preferred if preferred in supported else "float32")
    if wanted not in supported:
        raise ModelError(
            f"--compute_type {wanted} does not run on this {settings.device}; these do: {', '.join(sorted(supported))}"
        )
    return wanted


def _shapes(file: Path) -> dict[str, tuple[int, ...]]:
    """The shape of each variable in a model.bin. Nothing else in a CTranslate2 folder says what size the model is."""
    with file.open("rb") as stream:

        def read(layout: str) -> tuple[int, ...]:
            return struct.unpack(f"<{layout}", stream.read(struct.calcsize(f"<{layout}")))

        def read_name() -> str:
            return stream.read(*read("H"))[:-1].decode()

        read("I")  # The format's version.
        read_name()
        _revision, count = read("II")
        shapes = {}
        for _ in range(count):
            name = read_name()
            shapes[name] = read("I" * read("B")[0])
            stream.seek(read("BI")[1], 1)
        return shapes
