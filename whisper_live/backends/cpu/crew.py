"""Sharing cores among a model's contexts: one that works alone borrows those of the others."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import TypeVar

Item = TypeVar("Item")


class CorePool:
    """Counts the threads that compute, and adds helpers only while they are fewer than `cores`. None spins."""

    def __init__(self, cores: int) -> None:
        self.cores = cores
        self._busy = 0
        self._lock = threading.Lock()
        self._borrower = threading.Lock()
        self._helpers = ThreadPoolExecutor(cores, "model-helper")

    def occupy(self, count: int) -> None:
        """Take cores that are the caller's own, or with a negative count leave them. Helpers make way."""
        with self._lock:
            self._busy += count

    @contextmanager
    def borrowing(self, count: int) -> Iterator[bool]:
        """Hold `count` further cores for a moment, if they are idle and no other thread is doing the same."""
        with ExitStack() as held:
            if granted := self._borrower.acquire(blocking=False):
                held.callback(self._borrower.release)
                if granted := self._borrow(count):
                    held.callback(self.occupy, -count)
            yield granted

    def share(self, work: Callable[[Item], None], items: Iterable[Item], should_stop: Callable[[], bool]) -> list[Item]:
        """Call `work` on each item, on this thread and on idle cores. Returns the items left by `should_stop`."""
        left = deque(items)
        helping: list[Future[None]] = []

        def work_off(may_go_on: Callable[[], bool]) -> None:
            while may_go_on():
                try:
                    item = left.popleft()
                except IndexError:
                    return
                work(item)

        def help_out() -> None:
            try:
                work_off(lambda: self._busy <= self.cores and not should_stop())
            finally:
                self.occupy(-1)

        def recruit() -> bool:
            for _ in range(len(left) - 1):
                if not self._borrow(1):
                    break
                helping.append(self._helpers.submit(help_out))
            return not should_stop()

        try:
            work_off(recruit)
        finally:
            wait(helping)
        for helper in helping:
            helper.result()
        return list(left)

    def close(self) -> None:
        self._helpers.shutdown()

    def _borrow(self, count: int) -> bool:
        with self._lock:
            granted = self._busy + count <= self.cores
            self._busy += count * granted
            return granted
