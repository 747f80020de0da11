"""The interface between the scheduler and a backend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from whisper_live.engine.queue import Ticket
from whisper_live.models.family import Family, Output
from whisper_live.recognition.requests import Capabilities


class Feed(Protocol):
    """One context's view of the queue. No call blocks."""

    def peek(self) -> Ticket | None:
        """The most urgent ticket that waits."""

    def take(self, limit: int, accept: Callable[[Ticket], bool] | None = None) -> list[Ticket]:
        """Remove and return up to `limit` tickets, the most urgent first. Those that `accept` refuses stay queued."""

    def finish(self, ticket: Ticket, output: Output) -> None:
        """Deliver a result. A cancelled ticket's result is discarded."""

    def fail(self, ticket: Ticket, error: Exception) -> None: ...

    def put_back(self, ticket: Ticket) -> None:
        """Return a ticket unfinished. It keeps its place in the queue, unless it was cancelled."""

    def count_batch(self, size: int) -> None:
        """Report, for the metrics, how many jobs one model call served."""


class ExecutionContext(Protocol):
    """What one thread needs to run a model: a device, caches and streams. It is used only under its lease."""

    def serve(self, feed: Feed) -> None:
        """Take tickets and run them, and return when none is held. It is called again as soon as a ticket waits.

        If this raises, the tickets that it holds fail with the error, and the context must be usable again.
        Raise DeviceLostError if it is not usable: that fails the whole model.
        """

    def close(self) -> None:
        """Free the memory."""


class CacheCounts(NamedTuple):
    """The use of a cache of the encoder's past, in pages. The first three only ever grow."""

    hits: int
    misses: int
    evictions: int
    used: int
    size: int


class EncoderCache(Protocol):
    """The engine's view of a cache of the encoder's past. No call blocks for long."""

    def expire(self) -> None:
        """Take back the pages of silent and closed streams. This is called about once a second."""

    def counts(self) -> CacheCounts: ...


@dataclass(frozen=True, slots=True)
class LoadedModel:
    """A model as a backend loaded it. Each context gets a thread."""

    family: type[Family[Any]]
    capabilities: Capabilities
    vocabulary: Any
    """Of the type that the family reads."""
    contexts: Sequence[ExecutionContext]
    caches: Sequence[EncoderCache] = ()
