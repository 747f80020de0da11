"""Handing out parts of a cache that was allocated once."""

import bisect


class Arena:
    """Runs of consecutive cells, the lowest that fits first."""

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
