"""The threads on which recordings are decoded and scored."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_MAX_THREADS = 16
"""More would gain nothing, since one thread has to put the results in order."""

_Result = TypeVar("_Result")


class Workers(ThreadPoolExecutor):
    """A pool that all recordings share, so that together they use no more cores than it has threads."""

    def __init__(self, count: int) -> None:
        self._count = min(count, _MAX_THREADS)
        super().__init__(self._count, thread_name_prefix="recording")

    def ahead(self, tasks: Iterable[Callable[[], _Result]]) -> Generator[_Result, None, None]:
        """The results in order. Only as many tasks as there are threads run ahead of the reader."""
        running: deque[Future[_Result]] = deque()
        try:
            for task in tasks:
                running.append(self.submit(task))
                while running and (len(running) > self._count or running[0].done()):
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            for future in running:
                future.cancel()
