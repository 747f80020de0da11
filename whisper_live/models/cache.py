"""The on-disk cache of converted models."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from whisper_live.errors import ModelError

DEFAULT_CACHE_PATH = "~/.cache/whisper-live"


def cached_folder(cache_path: Path, kind: str, version: int, name: str, build: Callable[[Path], None]) -> Path:
    """Return the cache's folder `KIND-vVERSION/NAME`. If it does not exist yet, `build` is called to fill it.

    The folder appears atomically, and only one process builds it. Any change to the content of a kind's folders
    needs a new version, so that releases can share a cache.
    """
    folder = cache_path.expanduser() / f"{kind}-v{version}" / name
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{name}.lock")):
            if not folder.is_dir():
                publish_folder(folder, build)
    except OSError as error:
        raise ModelError(
            f"Cannot write to the model cache {cache_path}: {error}. Set another with --cache_path"
        ) from error
    return folder


def publish_folder(folder: Path, build: Callable[[Path], None]) -> None:
    """Let `build` fill a temporary folder, sync it to disk and rename it to `folder`. The caller must hold a lock."""
    staging = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(staging, ignore_errors=True)  # A killed process may have left one.
    staging.mkdir(parents=True)
    try:
        build(staging)
        for path in filter(Path.is_file, staging.rglob("*")):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        staging.rename(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
