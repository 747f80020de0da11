"""A device's stream, its CUDA graphs, and the buffers through which the host talks to them."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import numpy.typing as npt
import torch

from whisper_live.errors import DeviceLostError, ModelError

_ONE_CAPTURE = threading.Lock()
"""PyTorch allows one capture at a time in a process, and no emptying of its cache meanwhile."""


@cache
def _stream_lock(stream: int) -> AbstractContextManager[bool]:
    """PyTorch has only 32 streams to hand out, and one model's work must not land in another's capture."""
    return threading.RLock()


class Staged:
    """An array with a fixed address on the host and on the device, so that its copies can be part of a graph."""

    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> None:
        self._pinned = torch.zeros(shape, dtype=dtype, pin_memory=device.type == "cuda")
        self.host = self._pinned.numpy()
        self.device = self._pinned.to(device)

    def upload(self, rows: int) -> torch.Tensor:
        """Start copying the first rows to the device, and return them. `host` must not change until the next wait."""
        return self.device[:rows].copy_(self._pinned[:rows], non_blocking=True)

    def download(self, rows: int) -> None:
        """Start copying the first rows to the host. They are in `host` after the next wait."""
        self._pinned[:rows].copy_(self.device[:rows], non_blocking=True)


@contextmanager
def uploading(target: torch.Tensor) -> Iterator[npt.NDArray[Any]]:
    """Give an array to fill, and then start its copy to `target`. Unlike with Staged, no wait is needed in between."""
    # PyTorch does not hand out this pinned memory again until the copy is done.
    source = torch.empty(target.shape, dtype=target.dtype, pin_memory=target.is_cuda)
    yield source.numpy()
    target.copy_(source, non_blocking=True)


class Buckets:
    """The sizes for which there are graphs: `per_octave` of them for each doubling, at least `step` apart."""

    def __init__(self, largest: int, step: int, per_octave: int) -> None:
        self._step = step
        self._per_octave = per_octave
        self.largest = largest

    def above(self, size: int) -> int:
        step = max(self._step, (1 << size.bit_length()) // (2 * self._per_octave))
        return min(self.largest, -(-size // step) * step)

    def __iter__(self) -> Iterator[int]:
        """The largest comes first, so that the graphs of the others can use its memory."""
        return iter(sorted({self.above(size) for size in range(1, self.largest + 1)}, reverse=True))


class Graphs:
    """Runs work on a stream of its own, as CUDA graphs if `captures`. On a CPU it just runs it."""

    def __init__(self, device: torch.device, captures: bool, urgent: bool = False) -> None:
        """The GPU starts the kernels of an `urgent` stream before those of the others."""
        self.device = device
        self.captures = captures
        self.stream = None
        if device.type == "cuda":
            self.stream = torch.cuda.Stream(device, -1 if urgent else 0)  # type: ignore[no-untyped-call]
        self._graphs: dict[Hashable, torch.cuda.CUDAGraph] = {}
        self._pool = torch.cuda.graph_pool_handle() if captures else None

    def size(self, buckets: Buckets, size: int) -> int:
        return buckets.above(size) if self.captures else size

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this stream the thread's current one, and explain the device's errors."""
        with self.explaining_errors():
            if self.stream is None:
                yield
            else:
                with _stream_lock(self.stream.cuda_stream), self.stream:
                    yield

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise ModelError(
                f"{self.device} is out of memory. Use a smaller model or --gpu_memory, or stop what else uses it"
            ) from error
        except RuntimeError as error:
            # An error that CUDA cannot recover from is repeated by every later call.
            try:
                self.wait()
            except RuntimeError:
                raise DeviceLostError(f"{self.device} failed: {str(error).splitlines()[0]}") from error
            raise

    def run(self, key: Hashable, work: Callable[[], object]) -> None:
        """Start `work`, under `active`. The first call for a key captures a graph, and later calls replay it.

        So `work` may touch only tensors that outlive it and those that it makes, and may not wait for the device.
        """
        if graph := self._graphs.get(key):
            graph.replay()
            return
        work()
        if self.captures:
            graph = torch.cuda.CUDAGraph()
            with _ONE_CAPTURE:
                graph.capture_begin(self._pool, capture_error_mode="thread_local")
                try:
                    work()
                finally:
                    graph.capture_end()
            self._graphs[key] = graph

    def wait(self) -> None:
        if self.stream is not None:
            self.stream.synchronize()

    def close(self) -> None:
        with _ONE_CAPTURE:
            self._graphs.clear()


def return_unused_memory() -> None:
    with _ONE_CAPTURE:
        torch.cuda.empty_cache()
