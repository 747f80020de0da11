"""What a backend gives the scheduler, and what it gets from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from whisper_live.engine.queue import Ticket
from whisper_live.whisper.job import Output
from whisper_live.whisper.recognizer import Capabilities
from whisper_live.whisper.vocabulary import Vocabulary


class Feed(Protocol):
    """One context's view of the queue. No call blocks."""

    def peek(self) -> Ticket | None:
        """The most urgent ticket that waits."""

    def take(self, limit: int, accept: Callable[[Ticket], bool] | None = None) -> list[Ticket]:
        """Up to `limit` tickets, the most urgent first. `accept` sees them in that order; what it accepts is taken."""

    def finish(self, ticket: Ticket, output: Output) -> None:
        """Deliver a result. That of a cancelled ticket goes nowhere."""

    def fail(self, ticket: Ticket, error: Exception) -> None: ...

    def put_back(self, ticket: Ticket) -> None:
        """Return a ticket unfinished. It keeps its place in the queue, unless it was cancelled."""

    def count_batch(self, size: int) -> None:
        """Report, for the metrics, how many jobs one model call served."""


class Context(Protocol):
    """The means to run a model: a device, its caches and streams. It is used only under its lease."""

    def serve(self, feed: Feed) -> None:
        """Take tickets and work on them, and return when none is held. The next call comes as soon as any waits.

        If this raises, the tickets that it holds fail with the error, and the context must be usable again.
        A DeviceLostError says that it is not, and fails the whole model.
        """

    def close(self) -> None:
        """Free the memory."""


@dataclass(frozen=True, slots=True)
class LoadedModel:
    """A model as a backend loaded it. Each context gets a thread."""

    capabilities: Capabilities
    vocabulary: Vocabulary
    contexts: Sequence[Context]
