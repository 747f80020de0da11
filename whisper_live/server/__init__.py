"""The server. `TranscriptionServer` starts it from Python."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from whisper_live.compat.server import TranscriptionServer

__all__ = ["TranscriptionServer"]


def __getattr__(name: str) -> object:
    """Import WhisperLive's class on first use, since it is built on this package."""
    if name in __all__:
        return getattr(importlib.import_module("whisper_live.compat.server"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
