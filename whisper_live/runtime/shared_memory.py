"""Memory that a front end writes its jobs' audio to, and that the engine processes read without a copy."""

import ctypes
import heapq
import mmap
import os

import numpy as np
from numpy.typing import NDArray

_MFD_CLOEXEC = 1
_SLOT_BYTES = 2**21
"""Enough for 32 s of audio."""
_SLOT_COUNT = 1024
"""Only pages that were written take memory. With every slot in use, audio travels inside the messages instead."""
_KEPT_SLOTS = 16
"""The memory of further slots goes back to the system whenever no job is in flight."""


class SharedAudio:
    """A slot for each job in flight. Only the front end that owns the memory may call `store` and `release`."""

    @staticmethod
    def create() -> int:
        """Return the descriptor of new memory. It has no name, so only a process that is given it can map it."""
        libc = ctypes.CDLL(None, use_errno=True)  # Conda's Python has no `os.memfd_create`.
        descriptor: int = libc.memfd_create(b"whisper-live audio", _MFD_CLOEXEC)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        os.ftruncate(descriptor, _SLOT_COUNT * _SLOT_BYTES)
        return descriptor

    def __init__(self, descriptor: int) -> None:
        """Map the memory, and close the descriptor."""
        self._memory = mmap.mmap(descriptor, 0)
        os.close(descriptor)
        self.samples = np.frombuffer(self._memory, np.float32)
        self._free = list(range(_SLOT_COUNT))
        self._slots: dict[int, int] = {}
        """By the id of the array that `store` returned."""
        self._highest_slot = 0

    def store(self, samples: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return a copy that lies in the shared memory, or `samples` itself if there is no room. Release it later."""
        if not self._free or samples.nbytes > _SLOT_BYTES:
            return samples
        slot = heapq.heappop(self._free)
        self._highest_slot = max(self._highest_slot, slot)
        start = slot * _SLOT_BYTES // self.samples.itemsize
        stored = self.samples[start : start + len(samples)]
        stored[:] = samples
        self._slots[id(stored)] = slot
        return stored

    def position_of(self, array: np.ndarray) -> int | None:
        """The index in `samples` at which a stored array begins, or None for any other array."""
        slot = self._slots.get(id(array))
        return None if slot is None else slot * _SLOT_BYTES // self.samples.itemsize

    def release(self, stored: NDArray[np.float32]) -> None:
        """Free a slot. An engine may still read it for a cancelled job, whose result nobody uses."""
        if (slot := self._slots.pop(id(stored), None)) is not None:
            heapq.heappush(self._free, slot)
        if not self._slots and self._highest_slot >= _KEPT_SLOTS:
            self._memory.madvise(mmap.MADV_REMOVE, _KEPT_SLOTS * _SLOT_BYTES)
            self._highest_slot = 0
