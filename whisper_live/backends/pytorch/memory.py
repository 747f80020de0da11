"""How much work a runner takes on, how large its cache is, and which job has which part of it."""

import bisect

import torch

from whisper_live.backends.pytorch.pages import page_bytes, silence_bytes
from whisper_live.backends.steps.runner import MAX_BEAM_SIZE, Limits
from whisper_live.engine.settings import BackendSettings
from whisper_live.errors import ModelError
from whisper_live.models.whisper.checkpoint import Shape
from whisper_live.models.whisper.vocabulary import MAX_POSITIONS
from whisper_live.models.whisper.windows import FULL_WINDOW_FRAMES, to_pages

GB = 10**9
_DRIVER_BYTES = 0.9 * GB
"""What CUDA takes for a process, its libraries and its graphs. PyTorch does not count it."""
_LARGEST_JOB_CELLS = 1 + FULL_WINDOW_FRAMES // 2 + MAX_BEAM_SIZE * MAX_POSITIONS
_USUAL_JOB_CELLS = 1200
_ALIGNMENT_BYTES = 150 * 10**6
_JOBS_SHARE = 0.5
"""Beside a cache of the encoder's past, the jobs get at most this share of the memory."""
_FEWEST_PAGES = to_pages(60)
_MOST_PAGES = to_pages(12_000)
"""About 8 s for each of more streams than one engine can serve."""
_CPU_PAGES = to_pages(120)
_DEFAULT_SHARE = 0.6
"""Without a budget, the caches may take this share of the free memory."""
_ENOUGH_LEFT_BYTES = 20 * GB
"""On a large GPU they may take more, as long as this much is left for other models."""


def limits_for(settings: BackendSettings) -> Limits:
    if not settings.shared:
        return Limits(jobs=1, encode_frames=0, decode_tokens=MAX_POSITIONS, finals_first=True)
    if settings.device == "cpu":
        return Limits(settings.batch_max_size or 8, 0, MAX_POSITIONS, steps_per_encode=8, finals_first=True)
    return Limits(settings.batch_max_size or 256, encode_frames=16_000, decode_tokens=2048, steps_per_encode=0)


def cache_sizes(
    shape: Shape, device: torch.device, dtype: torch.dtype, taken: int, settings: BackendSettings, keeps_past: bool
) -> tuple[int, int]:
    """For one context: the cells for its jobs, and the pages for the encoder's past. Too few pages count as none.

    `taken` is how many bytes of the GPU's memory the model has already.
    """
    limits, contexts, budget_gb = limits_for(settings), settings.num_contexts or 1, settings.gpu_memory_gb
    most = limits.jobs * _LARGEST_JOB_CELLS
    if device.type == "cpu":
        return most, _CPU_PAGES * keeps_past  # The system provides memory when it is first written.
    row_bytes = shape.width * dtype.itemsize
    encoder = max(limits.encode_frames, FULL_WINDOW_FRAMES) * 12 * row_bytes
    decoder = limits.decode_tokens * (2 * shape.vocabulary_size * dtype.itemsize + shape.decoder_layers * row_bytes)
    cell_bytes = 2 * shape.decoder_layers * row_bytes * contexts
    work, least = (encoder + decoder + _ALIGNMENT_BYTES) * contexts, _LARGEST_JOB_CELLS * cell_bytes
    room = cache_bytes(device, budget_gb, taken, work, least)
    usual = max(_LARGEST_JOB_CELLS, limits.jobs * _USUAL_JOB_CELLS)
    cells = min(usual, max(_LARGEST_JOB_CELLS, int(room * _JOBS_SHARE) // cell_bytes))
    pages = ((room - cells * cell_bytes) // contexts - silence_bytes(shape, dtype)) // page_bytes(shape, dtype)
    if keeps_past and pages >= _FEWEST_PAGES:
        return cells, min(pages, _MOST_PAGES)
    return min(room // cell_bytes, most if budget_gb else usual), 0


def cache_bytes(device: torch.device, budget_gb: float | None, weights: int, work: int, least: int) -> int:
    """The bytes that the budget leaves for caches once the weights are loaded."""
    free = torch.cuda.mem_get_info(device)[0] - work
    if free < least:
        raise ModelError(f"{device} has {(least - free) / GB:.1f} GB too little free memory for this model")
    if budget_gb is None:
        return max(least, int(free * _DEFAULT_SHARE), free - _ENOUGH_LEFT_BYTES)
    fixed = int(_DRIVER_BYTES) + weights + work
    if budget_gb * GB < fixed + least:
        raise ModelError(
            f"--gpu_memory {budget_gb:g} is too little: this model needs {(fixed + least) / GB + 0.05:.1f} GB or more"
        )
    return min(int(budget_gb * GB) - fixed, max(least, free - int(_DRIVER_BYTES)))


class Arena:
    """Hands out runs of consecutive cells of a cache that was allocated once, taking the first free run that fits."""

    def __init__(self, cells: range) -> None:
        self._free = [cells]

    def take(self, count: int) -> range | None:
        for at, run in enumerate(self._free):
            if len(run) >= count:
                self._free[at : at + 1] = [run[count:]] if len(run) > count else []
                return run[:count]
        return None

    def give_back(self, run: range) -> None:
        at = bisect.bisect(self._free, run.start, key=lambda other: other.start)
        if at < len(self._free) and self._free[at].start == run.stop:
            run = range(run.start, self._free.pop(at).stop)
        if at and self._free[at - 1].stop == run.start:
            at -= 1
            run = range(self._free.pop(at).start, run.stop)
        self._free.insert(at, run)
