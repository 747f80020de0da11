"""The encoder's keys and values for silence. They are computed once, and then stand in for most of a window's padding.

Whisper stops at the end of the speech only if it sees seconds of silence after it. That silence is nearly the same in
every window, and attending to it costs about a seventh as much as encoding it.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from whisper_live.backends.graphs.builder import Array
from whisper_live.backends.graphs.cpu_layers import position_axis
from whisper_live.models.whisper.job import Job
from whisper_live.models.whisper.windows import FULL_WINDOW_FRAMES

FORMAT_VERSION = 2
_FILE = "silence.npy"
_NEAR_POSITIONS = 24
"""Thinned silence is whole for up to this long after the window."""
_STRIDE = 13
"""After that, one position stands for this many. It suits whisper-base, but makes turbo less sure of its words."""
_MAX_HEADER_BYTES = 1 << 20
"""The header names every field. For a model with many layers, that is more than NumPy reads by default."""


def save_silence(folder: Path, stages: Iterable[Mapping[str, Array]]) -> None:
    """Write each encoder stage's keys and values for `silence_job`, as the fields of one record."""
    fields = {f"{stage}/{name}": tensor for stage, tensors in enumerate(stages) for name, tensor in tensors.items()}
    layout = [(field, value.dtype, value.shape) for field, value in fields.items()]
    np.save(folder / _FILE, np.array(tuple(fields.values()), layout))


class StoredSilence:
    """The file is mapped into memory, so all copies of a model share it."""

    def __init__(self, folder: Path, thinned: bool) -> None:
        """If `thinned`, a window that asks for silence gets all that is left of 30 s, but only samples of it."""
        record = np.load(folder / _FILE, mmap_mode="r", max_header_size=_MAX_HEADER_BYTES).view(np.ndarray)
        self._fields: dict[str, Array] = {field: record[field] for field in record.dtype.names}
        # Picking the samples in each pass would read all of the file, and push the weights out of the CPU's cache.
        self._samples = {
            field: _at(tensor, field, slice(_STRIDE // 2, None, _STRIDE)).copy()
            for field, tensor in self._fields.items()
            if thinned
        }

    def after(self, job: Job, stage: int, name: str) -> list[Array]:
        """A stage's output `name` for the silence after the job's window, in parts."""
        field, (whole, sampled) = f"{stage}/{name}", self._parts(job)
        parts = [_at(self._fields[field], name, whole)]
        return [*parts, _at(self._samples[field], name, sampled)] if self._samples else parts

    def log_weights(self, job: Job) -> Array:
        """What to add to the attention scores of those positions, so that each counts for all that it stands for."""
        counts = [part.stop - part.start for part in self._parts(job)]
        return np.repeat(np.log([1, _STRIDE], dtype=np.float32), counts)

    def _parts(self, job: Job) -> tuple[slice, slice]:
        """The positions that the job attends to one by one, and the samples that stand for the later ones."""
        start, end = job.window_frames // 2, FULL_WINDOW_FRAMES // 2
        if not self._samples:
            return slice(start, start + job.stored_frames // 2), slice(0, 0)
        first_sample = min(start + _NEAR_POSITIONS, end) // _STRIDE
        return slice(start, max(start, first_sample * _STRIDE)), slice(first_sample, end // _STRIDE)


def _at(tensor: Array, name: str, positions: slice) -> Array:
    return tensor[(slice(None),) * position_axis(name) + (positions,)]
