"""The folder that keeps what is derived from checkpoints."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from whisper_live.errors import ModelError

DEFAULT_CACHE_PATH = "~/.cache/whisper-live"


def cached_folder(cache_path: Path, kind: str, version: int, name: str, build: Callable[[Path], None]) -> Path:
    """The folder `KIND-vVERSION/NAME` of the cache, which `build` fills if it is not there.

    It appears whole or not at all, and of several processes only one builds it. A change to what a kind's folders
    hold takes a new version, so that releases can share a cache.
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
    """Fill a folder beside `folder`, and rename it once it is safely on disk. The caller keeps other writers out."""
    staging = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(staging, ignore_errors=True)  # What a killed process left.
    staging.mkdir(parents=True)
    try:
        build(staging)
        for path in filter(Path.is_file, staging.rglob("*")):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        staging.rename(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
