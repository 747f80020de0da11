"""What the runner needs of a graph runtime."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from whisper_live.backends.graphs.builder import Array
from whisper_live.backends.graphs.layers import Layers

Program: TypeAlias = Callable[[Mapping[str, Array]], Sequence[Array]]
"""A loaded graph: from its inputs, which it does not copy, to all its outputs. Any threads may call it at once."""


class Runtime(NamedTuple):
    backend: str
    int8_layers: type[Layers]
    compile: Callable[[Path, int], Program]
    """From a graph's file, and the number of threads that one call is to use."""
