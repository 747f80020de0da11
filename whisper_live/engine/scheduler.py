"""Runs the jobs of all of a model's clients on that model's contexts."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from whisper_live.engine.context import LoadedModel
from whisper_live.engine.pool import Pool
from whisper_live.engine.queue import Ticket, TicketQueue
from whisper_live.errors import DeviceLostError, ModelError
from whisper_live.models.family import Job, Output, Plan
from whisper_live.recognition.requests import Hypothesis, Priority, Request
from whisper_live.runtime.memory import return_freed_memory

logger = logging.getLogger(__name__)


class Observer:
    """Is told of a scheduler's work, on the model's threads. This base class ignores it."""

    def started(self, ticket: Ticket) -> None: ...

    def batch(self, size: int) -> None: ...

    def device_lost(self, error: DeviceLostError) -> None: ...


class Scheduler:
    """Queues tickets by urgency. Each context has a thread that takes tickets and runs them under a lease."""

    def __init__(
        self, model: LoadedModel, full_window: bool = False, observer: Observer | None = None, name: str = ""
    ) -> None:
        self.capabilities = model.capabilities
        self.family = model.family(model.vocabulary, model.capabilities, full_window)
        self.name = name
        self.caches = model.caches
        self.pool = Pool(model.contexts)
        self.queue = TicketQueue()
        self.observer = observer or Observer()
        self._refusal: ModelError = ModelError("the model was unloaded")
        self._workers = [threading.Thread(target=self._work, name="model", daemon=True) for _ in model.contexts]
        for worker in self._workers:
            worker.start()

    def put(self, ticket: Ticket) -> None:
        """Queue a ticket without blocking. Clients' jobs come this way; the other two warm and measure a model."""
        if not self.queue.put(ticket):
            _fail(ticket, self._refusal)

    def run(self, job: Job, priority: Priority = Priority.FINAL, since: float | None = None) -> Future[Output]:
        """Queue one job. Cancelling the future frees the model, even after the job has started."""
        future: Future[Output] = Future()

        def answer(ticket: Ticket, result: Output | Exception) -> None:
            with suppress(InvalidStateError):  # It was cancelled meanwhile.
                future.set_exception(result) if isinstance(result, Exception) else future.set_result(result)

        ticket = Ticket(job, priority, time.monotonic() if since is None else since, answer)
        future.add_done_callback(lambda _: self.queue.cancel(ticket))
        self.put(ticket)
        return future

    def submit(self, request: Request, since: float | None = None) -> Future[Hypothesis]:
        """Run a request with all its retries."""
        future: Future[Hypothesis] = Future()
        plan = Plan(request, self.family)
        since = time.monotonic() if since is None else since

        def start(job: Job) -> None:
            running = self.run(job, request.priority, since)
            future.add_done_callback(lambda _: running.cancel())
            running.add_done_callback(proceed)

        def proceed(finished: Future[Output]) -> None:
            with suppress(InvalidStateError):  # It was cancelled meanwhile.
                try:
                    step = plan.advance(finished.result())
                    future.set_result(step) if isinstance(step, Hypothesis) else start(step)
                except Exception as error:
                    future.set_exception(error)

        start(plan.first_job)
        return future

    def close(self) -> None:
        """Fail the jobs that wait, let the running ones end, and free the model."""
        self._stop()
        for worker in self._workers:
            worker.join()
        for context in self.pool.close():
            context.close()
        return_freed_memory()

    def _stop(self) -> None:
        for ticket in self.queue.close():
            _fail(ticket, self._refusal)

    def _work(self) -> None:
        feed = _Feed(self)
        while self.queue.wait():
            try:
                with self.pool.lease() as context:
                    context.serve(feed)
            except DeviceLostError as error:
                self._refusal = error
                self._stop()
                feed.fail_all(error)
                self.observer.device_lost(error)
            except Exception as error:
                logger.exception("The model failed")
                feed.fail_all(error)


class _Feed:
    """A Feed that knows which tickets its context holds, so that none is left without an answer."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._held: set[Ticket] = set()
        self.peek = scheduler.queue.peek
        self.count_batch = scheduler.observer.batch

    def take(self, limit: int, accept: Callable[[Ticket], bool] | None = None) -> list[Ticket]:
        tickets = self._scheduler.queue.take(limit, accept)
        self._held.update(tickets)
        for ticket in tickets:
            if not ticket.started_at:
                ticket.started_at = time.monotonic()
                self._scheduler.observer.started(ticket)
        return tickets

    def finish(self, ticket: Ticket, output: Output) -> None:
        self._held.discard(ticket)
        if not ticket.cancelled:
            ticket.answer(ticket, output)

    def fail(self, ticket: Ticket, error: Exception) -> None:
        self._held.discard(ticket)
        _fail(ticket, error)

    def put_back(self, ticket: Ticket) -> None:
        self._held.discard(ticket)
        self._scheduler.put(ticket)

    def fail_all(self, error: Exception) -> None:
        # A context that fails before it takes a ticket would otherwise be called again for ever.
        for ticket in list(self._held) or self.take(1):
            self.fail(ticket, error)


def _fail(ticket: Ticket, error: Exception) -> None:
    if not ticket.cancelled:
        ticket.answer(ticket, error if isinstance(error, ModelError) else ModelError(f"the model failed: {error}"))
