"""Streaming speech-to-text for Whisper models. docs/api.md lists the public names."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from whisper_live.api import Alignment, Model, Transcript, align, transcribe

__version__ = "0.3.0"  # The package's metadata is built from this line.
__all__ = ["Alignment", "Model", "Transcript", "align", "transcribe"]


def __getattr__(name: str) -> object:
    """Import the API on first use. It brings in the server's libraries, which a client does not need."""
    if name in __all__:
        return getattr(importlib.import_module("whisper_live.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
