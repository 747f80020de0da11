"""Downloads from the Hugging Face Hub, into its own cache."""

import json
import os
from pathlib import Path

from whisper_live.errors import ModelError

_SMALL_FILES = "config.json", "generation_config.json", "tokenizer.json", "vocabulary.json", "vocabulary.txt"
SHARD_INDEX = "model.safetensors.index.json"
_WEIGHTS = "model.safetensors", SHARD_INDEX, "model.bin"


def download_model(repository: str) -> Path:
    """Return a local folder with the repository's model. A complete cached copy is used without the network."""
    folder = _snapshot(repository, [*_SMALL_FILES, *_WEIGHTS], local=True)
    if folder and _is_complete(folder):
        return folder
    # The weights come last, so that having them means having everything. Only one of their formats is downloaded.
    _snapshot(repository, list(_SMALL_FILES), local=False)
    for weights in _WEIGHTS:
        folder = _snapshot(repository, [weights], local=False)
        if folder and weights == SHARD_INDEX and (folder / weights).is_file():
            _snapshot(repository, shard_names(folder), local=False)
        if folder and _is_complete(folder):
            return folder
    raise ModelError(f"{repository} has neither model.safetensors nor CTranslate2's model.bin")


def download_file(repository: str, name: str) -> Path:
    for local in (True, False):
        if (folder := _snapshot(repository, [name], local)) and (folder / name).is_file():
            return folder / name
    raise ModelError(f"{repository} has no {name}")


def shard_names(folder: Path) -> list[str]:
    try:
        return sorted(set(json.loads((folder / SHARD_INDEX).read_bytes())["weight_map"].values()))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"{folder / SHARD_INDEX} does not list the model's shards: {error}") from error


def _is_complete(folder: Path) -> bool:
    if not (folder / "config.json").is_file():
        return False
    if (folder / "model.safetensors").is_file() or (folder / "model.bin").is_file():
        return True
    return (folder / SHARD_INDEX).is_file() and all((folder / name).is_file() for name in shard_names(folder))


def _snapshot(repository: str, files: list[str], local: bool) -> Path | None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        if local:
            found = (try_to_load_from_cache(repository, name) for name in files)
            return next((Path(path).parent for path in found if isinstance(path, str)), None)
        return Path(snapshot_download(repository, allow_patterns=files))
    except Exception as error:  # The Hub's client raises its HTTP library's errors too.
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(f"Cannot download {repository} from huggingface.co: {cause}") from error
