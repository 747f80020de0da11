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

FORMAT_VERSION = 1
_FILE = "silence.npy"
_MAX_HEADER_BYTES = 1 << 20
"""The header names every field. For a model with many layers, that is more than NumPy reads by default."""


def save_silence(folder: Path, stages: Iterable[Mapping[str, Array]]) -> None:
    """Write each encoder stage's keys and values for `silence_job`, as the fields of one record.

    Those in float32 are rounded to int8, or the file would be half as large as the model.
    """
    fields: dict[str, Array] = {}
    for stage, tensors in enumerate(stages):
        for name, tensor in tensors.items():
            field = f"{stage}/{name}"
            if tensor.dtype == np.float32 and name.endswith(("keys", "values")):
                peaks = np.abs(tensor).max(position_axis(name), keepdims=True)
                fields[f"{field}/step"] = step = np.maximum(peaks / 127, np.finfo(np.float32).tiny)
                fields[field] = np.rint(tensor / step).astype(np.int8)
            else:
                fields[field] = tensor
    layout = [(field, value.dtype, value.shape) for field, value in fields.items()]
    np.save(folder / _FILE, np.array(tuple(fields.values()), layout))


class StoredSilence:
    """The file is mapped into memory, so all copies of a model share it."""

    def __init__(self, folder: Path) -> None:
        record = np.load(folder / _FILE, mmap_mode="r", max_header_size=_MAX_HEADER_BYTES).view(np.ndarray)
        self._fields: dict[str, Array] = {field: record[field] for field in record.dtype.names}

    def after(self, job: Job, stage: int, name: str) -> Array:
        """A stage's output `name`, at the positions of the job's `stored_frames`."""
        start, field = job.window_frames // 2, f"{stage}/{name}"
        index = (slice(None),) * position_axis(name) + (slice(start, start + job.stored_frames // 2),)
        stored, step = self._fields[field][index], self._fields.get(f"{field}/step")
        return stored if step is None else stored * step
