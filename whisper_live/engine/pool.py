"""A pool of contexts, each used by one thread at a time. A pool of one is a plain lock."""

import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

C = TypeVar("C")


class PoolClosedError(RuntimeError):
    """The model was unloaded."""


@dataclass(frozen=True, slots=True)
class PoolStats:
    size: int
    in_use: int
    waiting: int
    waited_s: float
    """The total time that callers have waited since the pool was made."""


class Pool(Generic[C]):
    """Leases contexts to threads in the order in which they ask."""

    def __init__(self, contexts: Iterable[C]) -> None:
        self._free = deque(contexts)
        self.size = len(self._free)
        self._changed = threading.Condition()
        self._line: deque[object] = deque()
        self._closed = False
        self._waited_s = 0.0

    @contextmanager
    def lease(self, timeout_s: float | None = None) -> Iterator[C]:
        """Hold a context until the block ends. Raises TimeoutError if none comes free in time."""
        place, began = object(), time.monotonic()
        with self._changed:
            self._line.append(place)
            try:
                if not self._changed.wait_for(
                    lambda: self._closed or (self._line[0] is place and self._free), timeout_s
                ):
                    raise TimeoutError(f"all {self.size} contexts stayed in use for {timeout_s} s")
                if self._closed:
                    raise PoolClosedError("the model was unloaded")
                context = self._free.popleft()
            finally:
                self._line.remove(place)
                self._waited_s += time.monotonic() - began
                self._changed.notify_all()
        try:
            yield context
        finally:
            with self._changed:
                self._free.append(context)
                self._changed.notify_all()

    def close(self) -> list[C]:
        """Refuse new leases, wait for the running ones, and return the contexts for the caller to free."""
        with self._changed:
            if self._closed:
                return []
            self._closed = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: len(self._free) == self.size)
            contexts, self.size = list(self._free), 0
            self._free.clear()
            return contexts

    def stats(self) -> PoolStats:
        with self._changed:
            return PoolStats(self.size, self.size - len(self._free), len(self._line), self._waited_s)
