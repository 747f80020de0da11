"""The jobs that wait for a model, in the order in which they should run."""

import bisect
import heapq
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter

from whisper_live.models.family import Job, Output
from whisper_live.recognition.requests import Priority

_PATIENCE_S = {Priority.FINAL: 0.0, Priority.PARTIAL: 1.5, Priority.FILE: 20.0}
"""How long newer finals may overtake a job. After that it ranks with them, so no job starves."""
_LOOK_AHEAD = 64
"""How many tickets `take` may pass over, so that its cost does not grow with the queue."""


@dataclass(eq=False, slots=True)
class Ticket:
    """A job in the scheduler. A context may read `job`, `priority`, `due` and `cancelled`."""

    job: Job
    priority: Priority
    since: float
    """When the wait began, by `time.monotonic()`."""
    answer: Callable[["Ticket", Output | Exception], None]
    """Called with the result, on any thread, unless the ticket was cancelled first."""
    cancelled: bool = False
    started_at: float = 0.0
    due: float = field(init=False)
    """Tickets run in the order of this time."""
    place: tuple[float, int] | None = field(init=False, default=None)
    """The ticket's sort key while it is in the queue."""

    def __post_init__(self) -> None:
        self.due = self.since + _PATIENCE_S[self.priority]


class TicketQueue:
    """Tickets by due time. Thread-safe, and no operation scans the queue."""

    def __init__(self) -> None:
        self._live: list[tuple[float, int, Ticket]] = []
        self._files: list[tuple[float, int, Ticket]] = []
        self._files_due = 0.0
        """A file's windows all fall due together. This keeps them from holding up live audio one after another."""
        self._arrivals = itertools.count()
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._closed = False

    def __len__(self) -> int:
        return len(self._live) + len(self._files)

    def put(self, ticket: Ticket) -> bool:
        """Add a ticket, unless it is cancelled. Returns False if the queue is closed."""
        with self._lock:
            if not self._closed and not ticket.cancelled:
                if not (self._live or self._files):  # Only then can a thread be waiting.
                    self._changed.notify_all()
                ticket.place = ticket.due, next(self._arrivals)
                bisect.insort(self._line_of(ticket), (*ticket.place, ticket))
            return not self._closed

    def cancel(self, ticket: Ticket) -> None:
        """Remove a ticket that waits. A context that is running it drops it at its next step."""
        with self._lock:
            ticket.cancelled = True
            self._remove(ticket)

    def peek(self) -> Ticket | None:
        with self._lock:
            return next(self._in_order()) if self._files else self._live[0][2] if self._live else None

    def take(self, limit: int, accept: Callable[[Ticket], bool] | None = None) -> list[Ticket]:
        with self._lock:
            if limit == 1 and self._live and not self._files and (accept is None or accept(self._live[0][2])):
                ticket = self._live.pop(0)[2]  # The step loop takes nearly every ticket this way.
                ticket.place = None
                return [ticket]
            candidates = itertools.islice(self._in_order(), limit + _LOOK_AHEAD)
            taken = list(itertools.islice(filter(accept, candidates), limit))
            for ticket in taken:
                self._remove(ticket)
                if ticket.priority is Priority.FILE:
                    self._files_due = time.monotonic() + _PATIENCE_S[Priority.FILE]
        return taken

    def wait(self) -> bool:
        """Block until a ticket waits. Returns False once the queue is closed."""
        with self._lock:
            self._changed.wait_for(lambda: len(self) or self._closed)
            return not self._closed

    def close(self) -> list[Ticket]:
        """Refuse new tickets, and return those that were waiting."""
        with self._lock:
            self._closed = True
            self._changed.notify_all()
            return self.take(len(self))

    def _line_of(self, ticket: Ticket) -> list[tuple[float, int, Ticket]]:
        return self._files if ticket.priority is Priority.FILE else self._live

    def _remove(self, ticket: Ticket) -> None:
        if ticket.place:
            line = self._line_of(ticket)
            del line[bisect.bisect_left(line, ticket.place)]
            ticket.place = None

    def _in_order(self) -> Iterator[Ticket]:
        live = map(itemgetter(2), self._live)
        return heapq.merge(live, self._files_in_order(), key=attrgetter("due")) if self._files else live

    def _files_in_order(self) -> Iterator[Ticket]:
        for _, _, ticket in self._files:
            ticket.due = max(ticket.due, self._files_due)
            yield ticket
