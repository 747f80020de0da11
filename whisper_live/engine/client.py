"""A front end's side of the engine's interface. It is the same whether the engine is in this process or another.

The client turns a request into jobs, checks each output, and retries. That is most of the Python work on a request, and
here it is spread over the front ends instead of competing with the GPU's thread.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from whisper_live.engine import messages
from whisper_live.engine.metrics import PassMetrics
from whisper_live.models.family import Family, Job, Output, Plan, Vocabulary, family_named
from whisper_live.recognition.requests import Hypothesis, Priority, Request
from whisper_live.runtime.link import Failed, Link, batch_interval_s, closed_error
from whisper_live.runtime.metrics import Collect, Collected, MetricFamily
from whisper_live.runtime.shared_memory import SharedAudio

FROZEN_S = 5.0
"""An engine whose process has been silent for this long gets no newcomers."""


@dataclass(eq=False, slots=True)
class Recognition:
    """A request in flight."""

    reservation: "Reservation"
    plan: Plan
    priority: Priority
    since: float
    on_done: Callable[[Hypothesis | Exception], None]
    submitted_s: float
    started: bool = False
    """Whether the model is known to have begun on it."""
    job_id: int = 0

    @property
    def is_replaceable(self) -> bool:
        """Whether it still waits, and has waited so long that the news of a start is unlikely to be on its way."""
        waited_s = time.monotonic() - self.submitted_s
        return not self.started and waited_s >= 30 * self.reservation.client.link.batch_interval_s

    def cancel(self) -> None:
        """Free the model. `on_done` is not called after this."""
        self.reservation.client.cancel(self)


@dataclass(eq=False, slots=True)
class Reservation:
    """A connection's hold on a model."""

    client: "EngineClient"
    opened: messages.Opened
    family: Family[Any]
    load_level: int
    live_streams: int

    def submit(
        self,
        request: Request,
        since: float,
        on_done: Callable[[Hypothesis | Exception], None],
        plan: Plan | None = None,
    ) -> Recognition:
        """Queue a request. An earlier `since` moves it forward. `on_done` is called later, on the event loop."""
        plan = plan or Plan(request, self.family)
        recognition = Recognition(self, plan, request.priority, since, on_done, time.monotonic())
        self.client.run(recognition, plan.first_job)
        return recognition

    def make_room_for(self, live_streams: int) -> None:
        if live_streams > self.live_streams:
            self.live_streams = live_streams
            self.client.link.send(messages.Resize(self.opened.id, live_streams))

    def close(self) -> None:
        self.client.count_reservations(-1)
        self.client.link.send(messages.Close(self.opened.id))


class EngineClient:
    def __init__(
        self,
        link: Link,
        vocabularies: dict[str, Vocabulary],
        full_window: bool,
        metrics: PassMetrics,
        audio: SharedAudio | None = None,
    ) -> None:
        """`vocabularies` holds those that this process has read, by their file. The client adds to it."""
        self.link = link
        self._full_window = full_window
        self.reservation_count = 0
        self.model_is_stalled = False
        self._vocabularies = vocabularies
        self._reading = asyncio.Lock()
        self._metrics = metrics
        self._audio = audio
        self._running: dict[int, tuple[Recognition, Job]] = {}
        link.on_message, link.on_close = self._handle, self._fail_all

    @property
    def is_frozen(self) -> bool:
        """Whether the engine's process is alive but answers nothing."""
        return self.link.silent_s >= FROZEN_S

    async def describe(self) -> messages.Catalog:
        """Wait until the engine has loaded its default model."""
        catalog = await self.link.ask(messages.Describe(), messages.Catalog)
        if catalog.description:
            await self._vocabulary(catalog.description)
        return catalog

    async def collect(self) -> list[MetricFamily]:
        return (await self.link.ask(Collect(), Collected)).families

    async def open(self, model: str | None, live_streams: int, admitted: bool = False) -> Reservation:
        """Reserve the named model, or else the default with a warning. Raises BusyError if it has no room."""
        question = messages.Open(model, live_streams, admitted, id=next(self.link.ids))
        self.count_reservations(1)
        try:
            opened = await self.link.ask(question, messages.Opened)
            vocabulary = await self._vocabulary(found := opened.description)
        except BaseException:
            self.count_reservations(-1)
            self.link.send(messages.Close(question.id))
            raise
        family = family_named(found.family)(vocabulary, found.capabilities, self._full_window, self._metrics.rules)
        return Reservation(self, opened, family, opened.load_level, live_streams)

    def count_reservations(self, change: int) -> None:
        self.reservation_count += change
        self.link.batch_interval_s = batch_interval_s(self.reservation_count)

    def run(self, recognition: Recognition, job: Job) -> None:
        if self._audio:
            job = replace(job, samples=self._audio.store(job.samples))
        recognition.job_id = id = next(self.link.ids)
        self._running[id] = recognition, job
        reservation_id = recognition.reservation.opened.id
        self.link.send(messages.Submit(id, reservation_id, job, recognition.priority, recognition.since))
        if self.link.closed:
            asyncio.get_running_loop().call_soon(self._fail_all)

    def cancel(self, recognition: Recognition) -> None:
        if recognition.job_id in self._running:
            self._retire(recognition.job_id, "cancelled" if recognition.started else "withdrawn")
            self.link.send(messages.Cancel(recognition.job_id))

    async def _vocabulary(self, model: messages.Description) -> Vocabulary:
        if (file := model.vocabulary_file) not in self._vocabularies:
            async with self._reading:  # A burst of clients must not read the file once each.
                if file not in self._vocabularies:
                    read = family_named(model.family).read_vocabulary
                    self._vocabularies[file] = await asyncio.to_thread(read, Path(file))
        return self._vocabularies[file]

    def _retire(self, id: int, outcome: str, saved_s: float = 0.0) -> None:
        recognition, job = self._running.pop(id)
        if self._audio:
            self._audio.release(job.samples)
        model, priority = recognition.reservation.opened.model, recognition.priority.name.lower()
        self._metrics.passes.labels(priority, outcome).inc()
        if outcome != "withdrawn":
            cost_s = recognition.reservation.family.cost_s(job) - saved_s
            self._metrics.window_seconds.labels(model, priority).inc(cost_s)

    def _handle(self, message: messages.Started | messages.Done | messages.Stalled | Failed) -> None:
        if isinstance(message, messages.Stalled):
            self.model_is_stalled = message.stalled
        elif isinstance(message, messages.Started):
            for id in self._running.keys() & message.ids:
                self._running[id][0].started = True
        elif message.id in self._running:
            recognition, _ = self._running[message.id]
            recognition.started = True
            family, saved_s = recognition.reservation.family, 0.0
            result: Hypothesis | Exception | None
            if isinstance(message, Failed):
                result = message.error()
            else:
                output = self.link.unpack(message.output, family.output_type)
                result, saved_s = self._proceed(recognition, message, output), family.saved_s(output)
            self._retire(message.id, "failed" if isinstance(result, Exception) else "done", saved_s)
            if result is not None:
                recognition.on_done(result)

    def _proceed(self, recognition: Recognition, done: messages.Done, output: Output) -> Hypothesis | Exception | None:
        """Check a job's output. Returns None if it failed the checks and another attempt was submitted."""
        recognition.reservation.load_level = done.load_level
        now_s, priority = time.monotonic(), recognition.priority.name.lower()
        self._metrics.transcription_latency.observe(now_s - done.started_s)
        self._metrics.queue_wait.labels(priority).observe(done.started_s - recognition.since)
        self._metrics.lag.labels(priority).observe(now_s - recognition.since)
        try:
            if isinstance(step := recognition.plan.advance(output), Hypothesis):
                return step
            self.run(recognition, step)
        except Exception as error:
            return error
        return None

    def _fail_all(self) -> None:
        for id in list(self._running):
            self._handle(Failed.of(id, closed_error()))
