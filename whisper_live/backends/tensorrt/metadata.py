"""What an engine takes and gives, and the check of a call against it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

Dims = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class ModelMetadata:
    file_path: Path
    file_hash: str
    """The SHA-256 of the file."""
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    shapes: Mapping[str, Dims]
    """The shapes of the inputs and the outputs. A dynamic dimension is -1."""
    dtypes: Mapping[str, torch.dtype]
    profiles: tuple[Mapping[str, tuple[Dims, Dims]], ...]
    """For each optimisation profile, the smallest and the largest shape of each input."""


def checked_inputs(metadata: ModelMetadata, inputs: Mapping[str, Any], device: torch.device) -> dict[str, torch.Tensor]:
    """The inputs as torch tensors on the same memory, once their names, types and device are right."""
    if not isinstance(inputs, Mapping):
        raise ValueError(f"The inputs must be a dict of tensors by name, not a {type(inputs).__name__}")
    if set(inputs) != set(metadata.input_names):
        raise ValueError(f"The engine takes the inputs {list(metadata.input_names)}, but was given {list(inputs)}")
    tensors = {}
    for name, given in inputs.items():
        try:
            tensor = tensors[name] = given if isinstance(given, torch.Tensor) else from_dlpack(given)
        except (RuntimeError, TypeError, BufferError, AttributeError) as error:
            kind = type(given).__name__
            raise ValueError(f"The input {name!r} is a {kind}, which gives no CUDA tensor through DLPack") from error
        if tensor.device != device:
            raise ValueError(f"The input {name!r} is on {tensor.device}, but the engine takes tensors on {device}")
        if tensor.dtype != metadata.dtypes[name]:
            raise ValueError(f"The input {name!r} is {tensor.dtype}, but the engine takes {metadata.dtypes[name]}")
    return tensors


def fitting_profile(metadata: ModelMetadata, tensors: Mapping[str, torch.Tensor]) -> int:
    """The first optimisation profile that takes these shapes."""
    for index, profile in enumerate(metadata.profiles):
        misfit = next((name for name, tensor in tensors.items() if not _within(tensor.shape, *profile[name])), None)
        if misfit is None:
            return index
    assert misfit is not None
    ranges = (profile[misfit] for profile in metadata.profiles)
    allowed = " or ".join(str(low) if low == high else f"{low} to {high}" for low, high in ranges)
    raise ValueError(f"The input {misfit!r} has the shape {tuple(tensors[misfit].shape)}; the engine takes {allowed}")


def _within(shape: Dims, smallest: Dims, largest: Dims) -> bool:
    return len(shape) == len(smallest) and all(a <= b <= c for a, b, c in zip(smallest, shape, largest, strict=True))
