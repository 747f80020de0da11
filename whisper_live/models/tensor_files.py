"""Reading tensors from safetensors files and from PyTorch's pickles, without torch and without running any code."""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes  # This also adds bfloat16, which some fine-tunes use, to numpy and so to safetensors.
import numpy as np
import numpy.typing as npt
from safetensors import SafetensorError, safe_open

from whisper_live.errors import ModelError

Tensor: TypeAlias = npt.NDArray[np.float32]
LazyTensors: TypeAlias = dict[str, Callable[[], Tensor]]
"""By name, a function that reads the tensor. A model is never whole in memory."""

_STORAGE_TYPES = {
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "DoubleStorage": np.float64,
    "LongStorage": np.int64,
}


def open_tensors(file: Path) -> LazyTensors:
    """The tensors of a `.safetensors` file, or of a state dict that `torch.save` wrote."""
    if file.suffix != ".safetensors":
        return state_dict(load_pickle(file), file)
    try:
        with safe_open(file, "np") as tensors:
            return {name: partial(_read_safetensor, file, name) for name in list(tensors.keys())}
    except (SafetensorError, OSError) as error:
        raise ModelError(f"{file} is damaged or incomplete: {error}") from error


def load_pickle(file: Path) -> Any:
    """What `torch.save` wrote, with a placeholder for each tensor. Only plain data and tensors are accepted."""
    try:
        with zipfile.ZipFile(file) as archive:
            (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(name) as stream:
                unpickler = _WeightsUnpickler(stream)
                unpickler.file, unpickler.root = file, name.removesuffix("data.pkl")
                return unpickler.load()
    except ModelError:
        raise
    except Exception as error:  # A damaged pickle can raise almost anything.
        raise ModelError(f"{file} is damaged or incomplete, or is not from PyTorch 1.6 or later: {error}") from error


def state_dict(content: Any, file: Path) -> LazyTensors:
    """The tensors in a dictionary that `load_pickle` returned for `file`."""
    items = content.items() if isinstance(content, Mapping) else ()
    if tensors := {str(name): value.read for name, value in items if isinstance(value, _PickledTensor)}:
        return dict(tensors)
    raise ModelError(f"{file} does not hold a model's weights")


def _read_safetensor(file: Path, name: str) -> Tensor:
    with safe_open(file, "np") as tensors:
        return np.asarray(tensors.get_tensor(name), np.float32)


class _PickledTensor(NamedTuple):
    file: Path
    member: str
    storage_type: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """The offset and the strides count elements."""

    def read(self) -> Tensor:
        try:
            with zipfile.ZipFile(self.file) as archive:
                data = archive.read(self.member)
            dtype = np.dtype(_STORAGE_TYPES[self.storage_type])
            strides = [stride * dtype.itemsize for stride in self.strides]
            # This constructor checks that the view lies within the data.
            view: npt.NDArray[Any] = np.ndarray(self.shape, dtype, data, self.offset * dtype.itemsize, strides)
            return view.astype(np.float32, order="C")
        except (OSError, zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
            raise ModelError(f"{self.file} is damaged or incomplete: {error}") from error


class _WeightsUnpickler(pickle.Unpickler):
    """A pickle can only call what `find_class` gives it, and this one gives it nothing that has an effect."""

    file: Path
    root: str

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda storage, *layout: _PickledTensor(self.file, *storage, *layout[:3])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name in _STORAGE_TYPES:
                return name
        raise ModelError(
            f"{self.file} refers to {f'{module}.{name}'!r:.80}, but only weights are read from it, never code. "
            "Save just the model's state dict, or save it as safetensors"
        )

    def persistent_load(self, storage: Any) -> tuple[str, str]:
        _, storage_type, key, *_ = storage
        return f"{self.root}data/{key}", storage_type
