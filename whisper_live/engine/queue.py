"""The line of jobs that wait for a model."""

import bisect
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from whisper_live.whisper.attempts import Attempts
from whisper_live.whisper.job import Job
from whisper_live.whisper.recognizer import Pending, Priority

_PATIENCE_S = {Priority.FINAL: 0.0, Priority.PARTIAL: 4.0, Priority.FILE: 20.0}
"""How long newer finals may overtake a job. After that it is their equal, so nothing starves."""


@dataclass(eq=False, slots=True)
class Ticket:
    """A request's current job. A context reads `job`, `priority` and `cancelled`; the rest is the scheduler's."""

    job: Job
    priority: Priority
    pending: Pending
    attempts: Attempts
    started_at: float = 0.0
    due: float = field(init=False)

    def __post_init__(self) -> None:
        self.due = self.pending.since + _PATIENCE_S[self.priority]

    @property
    def cancelled(self) -> bool:
        return self.pending.cancelled()


class TicketQueue:
    """Tickets by due time. Thread-safe."""

    def __init__(self) -> None:
        self._tickets: list[Ticket] = []
        self._changed = threading.Condition()
        self._closed = False

    def __len__(self) -> int:
        return len(self._tickets)

    def put(self, ticket: Ticket) -> bool:
        """False if the queue is closed."""
        with self._changed:
            if not self._closed:
                bisect.insort(self._tickets, ticket, key=lambda other: other.due)
                self._changed.notify_all()
            return not self._closed

    def discard(self, ticket: Ticket) -> None:
        with self._changed:
            if ticket in self._tickets:
                self._tickets.remove(ticket)

    def peek(self) -> Ticket | None:
        with self._changed:
            return self._tickets[0] if self._tickets else None

    def take(self, limit: int, accept: Callable[[Ticket], bool] | None = None) -> list[Ticket]:
        taken: list[Ticket] = []
        with self._changed:
            for ticket in self._tickets:
                if len(taken) >= limit:
                    break
                if accept is None or accept(ticket):
                    taken.append(ticket)
            for ticket in taken:
                self._tickets.remove(ticket)
                ticket.pending.started = True
                ticket.started_at = ticket.started_at or time.monotonic()
            if any(ticket.priority is Priority.FILE for ticket in taken):
                self._restart_patience(Priority.FILE)
        return taken

    def _restart_patience(self, priority: Priority) -> None:
        """A file's windows come of age together. One of them may then hold up live audio, but not all in a row."""
        due = time.monotonic() + _PATIENCE_S[priority]
        for ticket in self._tickets:
            if ticket.priority is priority:
                ticket.due = max(ticket.due, due)
        self._tickets.sort(key=lambda ticket: ticket.due)

    def wait(self) -> bool:
        """Block until a ticket waits. False once the queue is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._tickets or self._closed)
            return not self._closed

    def close(self) -> list[Ticket]:
        """Refuse new tickets, and hand over those that wait."""
        with self._changed:
            self._closed = True
            left, self._tickets = self._tickets, []
            self._changed.notify_all()
        return left
