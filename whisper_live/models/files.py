"""Finding a model's files from its name, and fingerprinting them."""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import Any

from whisper_live.errors import ModelError
from whisper_live.models import hub
from whisper_live.models.names import STOCK_MODELS

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_DIGESTS = "digests-v1"


class Format(Enum):
    HUGGING_FACE = "a Hugging Face checkpoint"
    """Or anything else that `Checkpoint` reads as one: OpenAI's `.pt` files and LoRA adapters."""
    CTRANSLATE2 = "a CTranslate2 model"
    ENGINES = "a folder of TensorRT engines"


@dataclass(frozen=True, slots=True)
class ModelFiles:
    name: str
    """The name that the user gave."""
    folder: Path
    format: Format
    weights: tuple[Path, ...]
    fingerprint: str = ""
    """A hash of the files' content, which does not depend on where they are. `locate` sets it."""
    base: "ModelFiles | None" = None
    """The model that a LoRA adapter applies to. `weights` are then the base model's, followed by the adapter's."""
    is_lone_file: bool = False
    """Whether the user named a `.pt` file. The other files in its folder then do not belong to it."""

    def find(self, name: str) -> Path | None:
        """The model's file of this name, if it has one. An adapter inherits those of its base model."""
        if not self.is_lone_file and (self.folder / name).is_file():
            return self.folder / name
        return self.base.find(name) if self.base else None

    def read(self, name: str) -> dict[str, Any]:
        """The content of the model's JSON file of this name. It is empty if there is no such file."""
        return read_json(file) if (file := self.find(name)) else {}


class NotDownloadedError(ModelError):
    """The model is on the Hub, and was not to be downloaded."""


def locate(name: str, cache_path: Path) -> ModelFiles:
    """Find a model as `find_files` does, and compute its fingerprint."""
    files = find_files(name)
    stems = "config", "generation_config", "tokenizer", "manifest", *(["adapter_config"] if files.base else [])
    metadata = [file for stem in stems if (file := files.find(f"{stem}.json"))]
    try:
        digests = [file_digest(file, cache_path) for file in (*files.weights, *metadata)]
    except OSError as error:
        raise ModelError(f"The model {name} cannot be read: {error}") from error
    return replace(files, fingerprint=hashlib.sha256(" ".join(digests).encode()).hexdigest())


def find_files(name: str, download: bool = True) -> ModelFiles:
    """Find a stock name, a folder or `.pt` file, or a Hub id, in that order. An adapter's base model is found too."""
    files = _own_files(name, download)
    if not _is_adapter(files):
        return files
    config = files.folder / hub.ADAPTER_CONFIG
    base_name = read_json(config).get("base_model_name_or_path")
    try:
        if not base_name or not isinstance(base_name, str):
            raise ModelError("It is empty")
        if _is_adapter(base := _own_files(base_name, download)):
            raise ModelError(f"{base_name} is an adapter itself")
    except ModelError as error:
        raise type(error)(f"The base_model_name_or_path in {config} cannot be used. {error}") from error
    return replace(files, base=base, weights=base.weights + files.weights)


def _own_files(name: str, download: bool) -> ModelFiles:
    path = Path(name).expanduser()
    if name in STOCK_MODELS or (not path.exists() and _HUB_ID.fullmatch(name)):
        repository = STOCK_MODELS.get(name, name)
        if not download and not hub.cached_model(repository):
            raise NotDownloadedError(f"{repository} is not downloaded yet")
        try:
            path = hub.download_model(repository)
        except ModelError as error:
            raise ModelError(str(error) if name in STOCK_MODELS else f"There is no folder {name}. {error}") from error
    if path.is_dir():
        return ModelFiles(name, path, *_find_weights(path))
    if not path.exists():
        raise ModelError(f"The model {name!r} is no folder, Hugging Face id or stock name ({', '.join(STOCK_MODELS)})")
    if path.suffix != ".pt":
        raise ModelError(f"The model {name} is a file; give the folder that holds it")
    return ModelFiles(name, path.parent, Format.HUGGING_FACE, (path,), is_lone_file=True)


def _is_adapter(files: ModelFiles) -> bool:
    return any(file.name in hub.ADAPTER_WEIGHTS for file in files.weights)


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


def _find_weights(folder: Path) -> tuple[Format, tuple[Path, ...]]:
    if name := next((name for name in hub.WEIGHTS if (folder / name).is_file()), None):
        kind = Format.CTRANSLATE2 if name == hub.CTRANSLATE2_WEIGHTS else Format.HUGGING_FACE
        return kind, tuple(folder / file for file in hub.weight_files(folder, name))
    engines = tuple(sorted([*folder.glob("*.engine"), *folder.glob("*/*.engine")]))
    if engines or (folder / "manifest.json").is_file():
        return Format.ENGINES, engines
    if len(openai_files := tuple(folder.glob("*.pt"))) == 1:
        return Format.HUGGING_FACE, openai_files
    raise ModelError(
        f"{folder} holds no model: expected model.safetensors, pytorch_model.bin, a LoRA adapter, a single .pt file, "
        "CTranslate2's model.bin or TensorRT engines"
    )
