"""The engine: it admits connections to its models and runs their jobs, for any number of front ends.

Whatever runs here for each job competes with the model's thread for the interpreter lock. So the engine only queues and
answers. Its client does all work on text, and keeps the metrics of the jobs.
"""

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from whisper_live.engine import messages
from whisper_live.engine.context import CacheCounts, EncoderCache
from whisper_live.engine.host import HostedModel, ModelHost
from whisper_live.engine.load import NEWCOMER_S, SAMPLE_INTERVAL_S, SPEAKER_S, Demand
from whisper_live.engine.metrics import EngineMetrics
from whisper_live.engine.queue import Ticket
from whisper_live.engine.scheduler import Observer
from whisper_live.engine.settings import EngineSettings
from whisper_live.errors import BusyError, DeviceLostError, ModelError
from whisper_live.models.family import Output
from whisper_live.recognition.requests import Priority
from whisper_live.runtime.link import Failed, Link, batch_interval_s
from whisper_live.runtime.metrics import Collect, Collected

logger = logging.getLogger(__name__)

STALL_S = 60.0
"""A model that has work and gets no further for this long has probably hung, as on a GPU that no longer answers."""
CACHE_INTERVAL_S = 1.0
"""How often the caches of the encoder's past expire their pages."""


@dataclass(eq=False, slots=True)
class _Reservation:
    model: HostedModel
    demand: Demand


@dataclass(eq=False, slots=True)
class _FrontEnd:
    link: Link
    opening: dict[int, asyncio.Task[None]] = field(default_factory=dict)
    reservations: dict[int, _Reservation] = field(default_factory=dict)
    tickets: dict[int, "_Ticket"] = field(default_factory=dict)


class _Ticket(Ticket):
    __slots__ = "front_end", "id", "model", "queued_s"
    id: int
    front_end: _FrontEnd
    model: HostedModel
    queued_s: float


class EngineCore(Observer):
    """Create it, `attach` links to it, `start` it and `close` it, all on one event loop."""

    def __init__(self, settings: EngineSettings) -> None:
        self.host = host = ModelHost(settings, self)
        self.metrics = metrics = EngineMetrics()
        self.failure: DeviceLostError | None = None
        """Once it is set, the process must exit."""
        self._loop = asyncio.get_running_loop()
        self._started = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._starts: deque[_Ticket] = deque()
        self._results: deque[tuple[_Ticket, Output | Exception]] = deque()
        """These two carry news from the model's threads to the event loop."""
        self._waited_s = 0.0
        self._wake_is_pending = False
        self._reservation_count = 0
        self._front_ends: set[_FrontEnd] = set()
        self._without_progress_s = 0.0
        self._stalled = False

        def highest(name: str) -> float:
            return max((getattr(monitor, name) for monitor in host.monitors.values()), default=0)

        metrics.load.set_function(lambda: highest("final_lag_s") / settings.max_lag)
        metrics.load_level.set_function(lambda: highest("level"))
        metrics.capacity_used.set_function(lambda: highest("capacity_used"))
        metrics.stream_capacity.set_function(lambda: next((monitor.capacity for monitor in host.monitors.values()), 0))
        metrics.context_wait.set_function(lambda: self._waited_s)
        metrics.models_loaded.set_function(lambda: len(host.pools()))
        metrics.contexts.set_function(lambda: sum(pool.size for pool in host.pools()))
        metrics.contexts_in_use.set_function(lambda: sum(pool.in_use for pool in host.pools()))

    async def start(self) -> None:
        """Load the default model."""
        await self.host.start()
        self._spawn(self._sample_load())
        self._spawn(self._tend_caches())
        self._started.set()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.host.close()

    def attach(self, link: Link) -> None:
        """Serve a front end. When its link closes, all that it held is released."""
        self._front_ends.add(front_end := _FrontEnd(link))
        link.on_message = partial(self._handle, front_end)
        link.on_close = partial(self._detach, front_end)

    def _handle(self, front_end: _FrontEnd, message: messages.ToEngine) -> None:
        match message:
            case messages.Submit():
                self._submit(front_end, message)
            case messages.Cancel():
                self._cancel(front_end, message.id)
            case messages.Open():
                front_end.opening[message.id] = self._spawn(self._open(front_end, message))
            case messages.Resize():
                front_end.reservations[message.reservation].demand.live_streams = message.live_streams
            case messages.Close():
                self._close(front_end, message.reservation)
            case messages.Describe():
                self._spawn(self._describe(front_end.link, message.id))
            case Collect():
                front_end.link.send(Collected(message.id, self.metrics.collect()))

    async def _describe(self, link: Link, id: int) -> None:
        await self._started.wait()
        if self._stalled:  # Not in `attach`: only a front end that asks is known to be connected and to listen.
            link.send(messages.Stalled(True))
        link.send(messages.Catalog(id, self.host.offered, self.host.description))

    async def _open(self, front_end: _FrontEnd, message: messages.Open) -> None:
        try:
            model = await self.host.acquire(message.model)
            if not message.admitted and not model.monitor.has_room(message.live_streams):
                self.host.release(model)
                raise BusyError("The server has all the speech that it can keep up with")
        except Exception as error:
            front_end.link.send(Failed.of(message.id, error))
        else:
            model.monitor.join(demand := Demand(message.live_streams, time.monotonic() + NEWCOMER_S))
            front_end.reservations[message.id] = _Reservation(model, demand)
            self._reservation_count += 1
            level = model.monitor.session_level
            front_end.link.send(messages.Opened(message.id, model.name, model.description, level, model.warning))
        finally:
            front_end.opening.pop(message.id, None)

    def _close(self, front_end: _FrontEnd, id: int) -> None:
        if opening := front_end.opening.pop(id, None):
            opening.cancel()
            front_end.link.send(Failed.of(id, ModelError("the reservation was closed before it was opened")))
        elif reservation := front_end.reservations.pop(id, None):
            reservation.model.monitor.leave(reservation.demand, time.monotonic())
            self.host.release(reservation.model)
            self._reservation_count -= 1

    def _detach(self, front_end: _FrontEnd) -> None:
        self._front_ends.discard(front_end)
        for id in list(front_end.tickets):
            self._cancel(front_end, id)
        for id in [*front_end.opening, *front_end.reservations]:
            self._close(front_end, id)

    def _submit(self, front_end: _FrontEnd, message: messages.Submit) -> None:
        reservation, now_s = front_end.reservations[message.reservation], time.monotonic()
        model = reservation.model
        job = front_end.link.unpack(message.job, model.scheduler.family.job_type)
        ticket = front_end.tickets[message.id] = _Ticket(job, message.priority, message.since, self._finished)
        ticket.id, ticket.front_end, ticket.model, ticket.queued_s = message.id, front_end, model, now_s
        if message.priority is not Priority.FILE:
            reservation.demand.counts_until_s, reservation.demand.has_spoken = now_s + SPEAKER_S, True
        model.monitor.unanswered[message.priority][ticket] = message.since
        model.scheduler.put(ticket)

    def _cancel(self, front_end: _FrontEnd, id: int) -> None:
        if ticket := front_end.tickets.get(id):
            ticket.model.scheduler.queue.cancel(ticket)
            self._retire(ticket)

    def _retire(self, ticket: _Ticket) -> None:
        del ticket.front_end.tickets[ticket.id]
        del ticket.model.monitor.unanswered[ticket.priority][ticket]
        self._waited_s += (ticket.started_at or time.monotonic()) - ticket.queued_s

    def started(self, ticket: Ticket) -> None:
        if isinstance(ticket, _Ticket):
            self._starts.append(ticket)
            self._wake()

    def batch(self, size: int) -> None:
        self.metrics.batch_size.observe(size)
        self._without_progress_s = 0.0

    def device_lost(self, error: DeviceLostError) -> None:
        self.failure = error

    def _finished(self, ticket: Any, result: Output | Exception) -> None:
        self._results.append((ticket, result))
        self._wake()

    def _wake(self) -> None:
        """Called on the model's threads. The event loop is woken once for all that a step has done."""
        self._without_progress_s = 0.0
        if not self._wake_is_pending:
            self._wake_is_pending = True
            with suppress(RuntimeError):  # The loop is closed.
                self._loop.call_soon_threadsafe(self._send_news)

    def _send_news(self) -> None:
        if (self._starts or self._results) and (interval_s := batch_interval_s(self._reservation_count)):
            self._loop.call_later(interval_s, self._send_news)  # While results keep coming, no thread has to wake us.
        else:
            self._wake_is_pending = False
        started: defaultdict[_FrontEnd, list[int]] = defaultdict(list)
        for _ in range(len(self._starts)):
            ticket = self._starts.popleft()
            started[ticket.front_end].append(ticket.id)
        for front_end, ids in started.items():
            front_end.link.send(messages.Started(ids))
        levels = {monitor: monitor.session_level for monitor in self.host.monitors.values()}
        for _ in range(len(self._results)):
            ticket, result = self._results.popleft()
            if ticket.id not in ticket.front_end.tickets:  # It was cancelled.
                continue
            self._retire(ticket)
            if isinstance(result, Exception):
                ticket.front_end.link.send(Failed.of(ticket.id, result))
            else:
                level = levels[ticket.model.monitor]
                ticket.front_end.link.send(messages.Done(ticket.id, result, ticket.started_at, level))

    async def _sample_load(self) -> None:
        while True:
            before_s = time.monotonic()
            await asyncio.sleep(SAMPLE_INTERVAL_S)
            now_s = time.monotonic()
            busy_contexts = sum(pool.in_use for pool in self.host.pools())
            self.metrics.busy_seconds.inc((now_s - before_s) * busy_contexts)
            self._without_progress_s = self._without_progress_s + SAMPLE_INTERVAL_S if busy_contexts else 0.0
            self._report_stall(self._without_progress_s >= STALL_S)
            for monitor in self.host.monitors.values():
                monitor.sample(now_s)

    async def _tend_caches(self) -> None:
        """Expire pages, and copy the caches' counts. The metrics go on counting after a model is unloaded."""
        metrics, before = self.metrics, dict[EncoderCache, CacheCounts]()
        while True:
            await asyncio.sleep(CACHE_INTERVAL_S)
            metrics.cache_used.clear()
            metrics.cache_size.clear()
            counted = {}
            for model in self.host.models():
                for cache in model.caches:
                    cache.expire()
                    now = counted[cache] = cache.counts()
                    last = before.get(cache, CacheCounts(0, 0, 0, 0, 0))
                    metrics.cache_hits.labels(model.name).inc(now.hits - last.hits)
                    metrics.cache_misses.labels(model.name).inc(now.misses - last.misses)
                    metrics.cache_evictions.labels(model.name).inc(now.evictions - last.evictions)
                    metrics.cache_used.labels(model.name).inc(now.used)
                    metrics.cache_size.labels(model.name).inc(now.size)
            before = counted

    def _report_stall(self, stalled: bool) -> None:
        if stalled != self._stalled:
            self._stalled = stalled
            logger.warning(f"The model has got no further for {STALL_S:g} s" if stalled else "The model runs again")
            for front_end in self._front_ends:
                front_end.link.send(messages.Stalled(stalled))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
