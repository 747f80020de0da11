"""What the runner needs of a graph runtime."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

from whisper_live.backends.graphs.builder import Array
from whisper_live.backends.graphs.cpu_layers import CpuLayers

Tensors: TypeAlias = Mapping[str, Array]
Program: TypeAlias = Callable[[Tensors], Tensors]
"""A loaded graph: from its inputs, which it does not copy, to all its outputs. Any threads may call it at once."""


class Runtime(NamedTuple):
    backend: str
    int8_layers: type[CpuLayers]
    compile: Callable[[Path, int, int], Program]
    """From a graph's file, the threads that one call is to use, and the most calls that run at once."""
