"""Sharing CPU cores among a model's contexts, so that a context that works alone can use them all."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import TypeVar

Item = TypeVar("Item")


class CorePool:
    """Counts the threads that are computing, and lends out helper threads only while cores are idle."""

    def __init__(self, cores: int) -> None:
        self.cores = cores
        self._busy = 0
        self._lock = threading.Lock()
        self._borrower = threading.Lock()
        self._helpers = ThreadPoolExecutor(cores, "model-helper")

    @property
    def idle_cores(self) -> int:
        return max(0, self.cores - self._busy)

    def occupy(self, count: int) -> None:
        """Mark `count` cores as busy, or as idle if it is negative. Helpers on those cores stop after their item."""
        with self._lock:
            self._busy += count

    @contextmanager
    def borrowing(self, count: int) -> Iterator[bool]:
        """Try to hold `count` idle cores during the block, and yield whether that worked. One thread may at a time."""
        with ExitStack() as held:
            if granted := self._borrower.acquire(blocking=False):
                held.callback(self._borrower.release)
                if granted := self._borrow(count):
                    held.callback(self.occupy, -count)
            yield granted

    def share(self, work: Callable[[Item], None], items: Iterable[Item], should_stop: Callable[[], bool]) -> list[Item]:
        """Call `work` on each item, on this thread and on idle cores. Returns the items left undone by a stop."""
        remaining = deque(items)
        helpers: list[Future[None]] = []

        def work_while(condition: Callable[[], bool]) -> None:
            while condition():
                try:
                    item = remaining.popleft()
                except IndexError:
                    return
                work(item)

        def run_helper() -> None:
            try:
                work_while(lambda: self._busy <= self.cores and not should_stop())
            finally:
                self.occupy(-1)

        def start_helpers_and_go_on() -> bool:
            for _ in range(len(remaining) - 1):
                if not self._borrow(1):
                    break
                helpers.append(self._helpers.submit(run_helper))
            return not should_stop()

        try:
            work_while(start_helpers_and_go_on)
        finally:
            wait(helpers)
        for helper in helpers:
            helper.result()
        return list(remaining)

    def close(self) -> None:
        self._helpers.shutdown()

    def _borrow(self, count: int) -> bool:
        with self._lock:
            granted = self._busy + count <= self.cores
            self._busy += count * granted
            return granted
