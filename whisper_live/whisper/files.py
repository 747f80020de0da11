"""Finding a model's files from its name, and fingerprinting them."""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

from whisper_live.errors import ModelError
from whisper_live.whisper import hub
from whisper_live.whisper.names import STOCK_MODELS

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_DIGESTS = "digests-v1"


class Format(Enum):
    HUGGING_FACE = "a Hugging Face checkpoint"
    CTRANSLATE2 = "a CTranslate2 model"
    ENGINES = "a folder of TensorRT engines"


@dataclass(frozen=True, slots=True)
class ModelFiles:
    name: str
    """The name that the user gave."""
    folder: Path
    format: Format
    weights: tuple[Path, ...]
    fingerprint: str
    """A hash of the files' content, which does not depend on where they are."""


def locate(name: str, cache_path: Path) -> ModelFiles:
    """Find a stock name, a folder or a Hub id, in that order, downloading what is missing."""
    path = Path(name).expanduser()
    if name in STOCK_MODELS:
        folder = hub.download_model(STOCK_MODELS[name])
    elif path.is_dir():
        folder = path
    elif path.exists():
        raise ModelError(f"The model {name} is a file; give the folder that holds it")
    elif _HUB_ID.fullmatch(name):
        try:
            folder = hub.download_model(name)
        except ModelError as error:
            raise ModelError(f"There is no folder {name}. {error}") from error
    else:
        raise ModelError(f"The model {name!r} is no folder, Hugging Face id or stock name ({', '.join(STOCK_MODELS)})")
    kind, weights = _find_weights(folder)
    metadata = [folder / f"{stem}.json" for stem in ("config", "generation_config", "tokenizer", "manifest")]
    try:
        digests = [file_digest(file, cache_path) for file in (*weights, *filter(Path.is_file, metadata))]
    except OSError as error:
        raise ModelError(f"The model {name} cannot be read: {error}") from error
    return ModelFiles(name, folder, kind, weights, hashlib.sha256(" ".join(digests).encode()).hexdigest())


def file_digest(file: Path, cache_path: Path | None = None) -> str:
    """The file's SHA-256. It takes seconds for a large model, so the cache remembers it until the file changes."""
    record = None
    if cache_path:
        status = file.stat()
        identity = f"{file.resolve()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        record = cache_path.expanduser() / _DIGESTS / hashlib.sha256(identity.encode(errors="replace")).hexdigest()
        with suppress(OSError, ValueError):
            if re.fullmatch(r"[0-9a-f]{64}", known := record.read_text()):
                return known
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    if record:
        with suppress(OSError):  # With a read-only cache, the file is just hashed again next time.
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_text(digest)
    return digest


def read_json(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"{file} cannot be read: {error}") from error
    if not isinstance(content, dict):
        raise ModelError(f"{file} does not hold a JSON object")
    return content


def tokenizer_file(folder: Path, vocabulary_size: int) -> Path:
    """The folder's tokenizer. Many fine-tunes come without one, and get that of the stock model."""
    if (file := folder / "tokenizer.json").is_file():
        return file
    stock = {51864: "tiny.en", 51865: "tiny", 51866: "large-v3"}.get(vocabulary_size)
    if stock is None:
        raise ModelError(f"{folder} has no tokenizer.json, and its {vocabulary_size} tokens are no stock model's")
    try:
        return hub.download_file(STOCK_MODELS[stock], file.name)
    except ModelError as error:
        raise ModelError(f"{folder} has no tokenizer.json, so the stock one is needed. {error}") from error


def _find_weights(folder: Path) -> tuple[Format, tuple[Path, ...]]:
    if (folder / "model.safetensors").is_file():
        return Format.HUGGING_FACE, (folder / "model.safetensors",)
    if (folder / hub.SHARD_INDEX).is_file():
        return Format.HUGGING_FACE, tuple(folder / name for name in hub.shard_names(folder))
    if (folder / "model.bin").is_file():
        return Format.CTRANSLATE2, (folder / "model.bin",)
    engines = tuple(sorted([*folder.glob("*.engine"), *folder.glob("*/*.engine")]))
    if engines or (folder / "manifest.json").is_file():
        return Format.ENGINES, engines
    if (folder / "pytorch_model.bin").is_file():
        raise ModelError(
            f"{folder} holds pickled weights. Save them as safetensors, with transformers' save_pretrained"
        )
    raise ModelError(
        f"{folder} holds no model: expected model.safetensors, CTranslate2's model.bin or TensorRT engines"
    )
