"""Downloads from the Hugging Face Hub, into its own cache."""

import json
import os
from pathlib import Path

from whisper_live.errors import ModelError

ADAPTER_CONFIG = "adapter_config.json"
CTRANSLATE2_WEIGHTS = "model.bin"
ADAPTER_WEIGHTS = "adapter_model.safetensors", "adapter_model.bin"
_SHARD_INDEX = ".index.json"
WEIGHTS = (
    "model.safetensors",
    f"model.safetensors{_SHARD_INDEX}",
    CTRANSLATE2_WEIGHTS,
    "pytorch_model.bin",
    f"pytorch_model.bin{_SHARD_INDEX}",
    *ADAPTER_WEIGHTS,
)
"""The files that hold or list a model's weights. If a folder has several, the first is used."""
_METADATA = "config.json", "generation_config.json", "tokenizer.json", "vocabulary.json", "vocabulary.txt"


def download_model(repository: str) -> Path:
    """Return a local folder with the repository's model. A complete cached copy is used without the network."""
    if folder := cached_model(repository):
        return folder
    # The weights come last, so that having them means having everything. Only one of their formats is downloaded.
    _check_access(repository)
    _download(repository, [*_METADATA, ADAPTER_CONFIG])
    for name in WEIGHTS:
        folder = _download(repository, [name])
        if name.endswith(_SHARD_INDEX) and (folder / name).is_file():
            _download(repository, weight_files(folder, name))
        if _is_complete(folder):
            return folder
    raise ModelError(f"{repository} holds no model: expected config.json and one of {', '.join(WEIGHTS)}")


def cached_model(repository: str) -> Path | None:
    """The repository's folder in the cache, if that has the whole model."""
    config = _cached_file(repository, "config.json") or _cached_file(repository, ADAPTER_CONFIG)
    return config.parent if config and _is_complete(config.parent) else None


def download_file(repository: str, name: str) -> Path:
    if file := _cached_file(repository, name):
        return file
    _check_access(repository)
    if (file := _download(repository, [name]) / name).is_file():
        return file
    raise ModelError(f"{repository} has no {name}")


def weight_files(folder: Path, name: str) -> list[str]:
    """The files that an entry of WEIGHTS stands for: itself, or the shards that it lists."""
    if not name.endswith(_SHARD_INDEX):
        return [name]
    try:
        return sorted(set(json.loads((folder / name).read_bytes())["weight_map"].values()))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"{folder / name} does not list the model's shards: {error}") from error


def _is_complete(folder: Path) -> bool:
    if not (name := next((name for name in WEIGHTS if (folder / name).is_file()), None)):
        return False
    config = ADAPTER_CONFIG if name in ADAPTER_WEIGHTS else "config.json"
    return all((folder / file).is_file() for file in (config, *weight_files(folder, name)))


def _cached_file(repository: str, name: str) -> Path | None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # Every download starts here, before the library's import.
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repository, name)
    return Path(path) if isinstance(path, str) else None


def _check_access(repository: str) -> None:
    """Ask the Hub directly. When it cannot be reached, a download would silently return an incomplete cached copy."""
    from huggingface_hub import HfApi

    try:
        HfApi().model_info(repository)
    except Exception as error:  # The Hub's client raises its HTTP library's errors too.
        raise _download_error(repository, error, "there is no connection to it. Check the network") from error


def _download(repository: str, files: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repository, allow_patterns=files))
    except Exception as error:
        raise _download_error(repository, error, "the download failed") from error


def _download_error(repository: str, error: Exception, default_cause: str) -> ModelError:
    from huggingface_hub import errors

    detail = str(error).strip().partition("\n")[0] or type(error).__name__
    match error:
        case errors.GatedRepoError():
            cause = "it is gated. Accept its terms on its page, and set HF_TOKEN to your access token"
        case errors.RepositoryNotFoundError():
            cause = "there is no such model. If it is private, set HF_TOKEN to an access token that may read it"
        case errors.OfflineModeIsEnabled():
            cause = "HF_HUB_OFFLINE is set, and the cache does not have it"
        case errors.HfHubHTTPError():
            cause = f"the server answered with status {error.response.status_code} ({detail})"
        case _:
            cause = f"{default_cause} ({detail})"
    return ModelError(f"Cannot download {repository} from huggingface.co: {cause}")
