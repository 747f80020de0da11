"""The recognizer that all of a model's clients share."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import InvalidStateError
from contextlib import suppress

from whisper_live.engine.context import LoadedModel
from whisper_live.engine.memory import return_freed_memory
from whisper_live.engine.pool import Pool, PoolClosedError
from whisper_live.engine.queue import Ticket, TicketQueue
from whisper_live.errors import DeviceLostError, ModelError
from whisper_live.whisper.attempts import attempts
from whisper_live.whisper.job import Output
from whisper_live.whisper.recognizer import Pending, Priority, Request

logger = logging.getLogger(__name__)


class Observer:
    """Is told of a scheduler's work, on the worker threads. This one ignores it."""

    def batch(self, size: int) -> None: ...

    def finished(self, priority: Priority, waited_s: float, ran_s: float) -> None: ...

    def device_lost(self, error: DeviceLostError) -> None: ...


class Scheduler:
    """A Recognizer: it queues requests by urgency, and a thread for each context works them off under a lease."""

    def __init__(self, weights: LoadedModel, full_window: bool = False, observer: Observer | None = None) -> None:
        self.capabilities = weights.capabilities
        self.pool = Pool(weights.contexts)
        self.queue = TicketQueue()
        self._vocabulary = weights.vocabulary
        self._full_window = full_window
        self._observer = observer or Observer()
        self._refusal: ModelError = ModelError("the model was unloaded")
        self._workers = [threading.Thread(target=self._work, name="model", daemon=True) for _ in weights.contexts]
        for worker in self._workers:
            worker.start()

    def submit(self, request: Request, since: float | None = None) -> Pending:
        pending = Pending(time.monotonic() if since is None else since)
        plan = attempts(request, self._vocabulary, self._full_window)
        ticket = Ticket(next(plan), request.priority, pending, plan)
        self._enqueue(ticket)
        _leave_queue_on_cancel(ticket, self.queue)
        return pending

    def close(self) -> None:
        """Fail what waits, let running calls end, and free the model."""
        self._stop()
        for worker in self._workers:
            worker.join()
        for context in self.pool.close():
            context.close()
        return_freed_memory()

    def _stop(self) -> None:
        for ticket in self.queue.close():
            _fail(ticket, self._refusal)

    def _enqueue(self, ticket: Ticket) -> None:
        if not ticket.cancelled and not self.queue.put(ticket):
            _fail(ticket, self._refusal)

    def _work(self) -> None:
        feed = _Feed(self.queue, self._enqueue, self._observer)
        while self.queue.wait():
            try:
                with self.pool.lease() as context:
                    context.serve(feed)
            except PoolClosedError:
                return
            except DeviceLostError as error:
                self._refusal = error
                self._stop()
                feed.fail_all(error)
                self._observer.device_lost(error)
            except Exception as error:
                logger.exception("The model failed")
                feed.fail_all(error)


class _Feed:
    """A Feed that knows which tickets its context holds, so that none is left without an answer."""

    def __init__(self, queue: TicketQueue, enqueue: Callable[[Ticket], None], observer: Observer) -> None:
        self._queue = queue
        self._enqueue = enqueue
        self._observer = observer
        self._held: set[Ticket] = set()

    def peek(self) -> Ticket | None:
        return self._queue.peek()

    def take(self, limit: int, accept: Callable[[Ticket], bool] | None = None) -> list[Ticket]:
        tickets = self._queue.take(limit, accept)
        self._held.update(tickets)
        return tickets

    def finish(self, ticket: Ticket, output: Output) -> None:
        try:
            ticket.job = ticket.attempts.send(output)
        except StopIteration as done:
            self._held.discard(ticket)
            with suppress(InvalidStateError):  # It was cancelled.
                ticket.pending.set_result(done.value)
            waited_s = ticket.started_at - ticket.pending.since
            self._observer.finished(ticket.priority, waited_s, time.monotonic() - ticket.started_at)
        else:
            self.put_back(ticket)

    def fail(self, ticket: Ticket, error: Exception) -> None:
        self._held.discard(ticket)
        _fail(ticket, error)

    def put_back(self, ticket: Ticket) -> None:
        self._held.discard(ticket)
        self._enqueue(ticket)

    def count_batch(self, size: int) -> None:
        self._observer.batch(size)

    def fail_all(self, error: Exception) -> None:
        # A context that fails before it takes anything would be called again for ever.
        for ticket in list(self._held) or self._queue.take(1):
            self.fail(ticket, error)


def _fail(ticket: Ticket, error: Exception) -> None:
    with suppress(InvalidStateError):
        ticket.pending.set_exception(
            error if isinstance(error, ModelError) else ModelError(f"the model failed: {error}")
        )


def _leave_queue_on_cancel(ticket: Ticket, queue: TicketQueue) -> None:
    # A future keeps its callbacks, and the cycle would keep the ticket's audio until the next garbage collection.
    waiting = [ticket]

    def leave(pending: object) -> None:
        if (done := waiting.pop()).cancelled:
            queue.discard(done)

    ticket.pending.add_done_callback(leave)
