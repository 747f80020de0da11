"""Continuous batching: jobs join and leave between the decoder's steps."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Generic

from whisper_live.backends.steps.runner import DecoderInput, Runner, Slot, row_count
from whisper_live.backends.steps.search import Search, Text, search
from whisper_live.engine.context import Feed
from whisper_live.engine.queue import Ticket
from whisper_live.errors import DeviceLostError, ModelError
from whisper_live.whisper.alignment import heard_positions, token_starts
from whisper_live.whisper.job import Output
from whisper_live.whisper.recognizer import Priority
from whisper_live.whisper.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


@dataclass(eq=False, slots=True)
class _Task(Generic[Slot]):
    ticket: Ticket
    slot: Slot
    search: Search[Slot]
    reads: list[DecoderInput[Slot]] = field(default_factory=list)


def step_contexts(runners: Sequence[Runner[Slot]], vocabulary: Vocabulary) -> list["StepContext[Slot]"]:
    """A context for each replica of a model. A waiting job goes to the one that runs the fewest rows."""
    contexts: list[StepContext[Slot]] = []
    contexts += [StepContext(runner, vocabulary, contexts) for runner in runners]
    return contexts


class StepContext(Generic[Slot]):
    def __init__(self, runner: Runner[Slot], vocabulary: Vocabulary, replicas: Sequence["StepContext[Slot]"]) -> None:
        self.runner = runner
        self._vocabulary = vocabulary
        self._replicas = replicas
        self._tasks: list[_Task[Slot]] = []
        self._steps_owed = 0
        # Other replicas' threads read these two.
        self._rows = 0
        self._full = False

    def serve(self, feed: Feed) -> None:
        try:
            while True:
                for task in [task for task in self._tasks if task.ticket.cancelled]:
                    self._put_back(feed, task)
                if admitted := self._admit(feed):
                    self._encode(feed, admitted)
                if not self._tasks:
                    return
                self._step(feed)
        finally:
            for task in list(self._tasks):
                self._release(task)

    def close(self) -> None:
        self.runner.close()

    def _overtakes(self, ticket: Ticket | None, other: Ticket) -> bool:
        if ticket is None or not self.runner.limits.finals_first:
            return False
        return ticket.priority is Priority.FINAL and other.priority is not Priority.FINAL and ticket.due < other.due

    def _is_my_turn(self) -> bool:
        return all(other._full or other._rows >= self._rows for other in self._replicas)

    def _admit(self, feed: Feed) -> list[_Task[Slot]]:
        """Take one encoder batch, in the queue's order: a job that must wait for room is not passed."""
        admitted: list[_Task[Slot]] = []
        frames = 0
        while (ticket := feed.peek()) and self._is_my_turn():
            job = ticket.job
            overtaken = [task for task in self._tasks if self._overtakes(ticket, task.ticket)]
            frames += job.window_frames
            if admitted and frames > self.runner.limits.encode_frames:
                break
            if self._steps_owed > 0 and len(self._tasks) > len(admitted) + len(overtaken):
                break
            if any(self._overtakes(task.ticket, ticket) for task in self._tasks):
                break
            slot = self.runner.reserve(job) if len(self._tasks) < self.runner.limits.jobs else None
            if slot is None and overtaken and not admitted:
                self._put_back(feed, overtaken[-1])
                frames = 0
            elif slot is None and self._tasks:
                self._full = True
                break
            elif not feed.take(1, lambda waiting: waiting.job is job):  # noqa: B023 (It is called at once.)
                if slot is not None:
                    self.runner.release(slot)
                break
            elif slot is None:
                feed.fail(ticket, ModelError("the request needs more memory than the model was given"))
            else:
                admitted.append(_Task(ticket, slot, search(job, slot, self._vocabulary)))
                self._tasks.append(admitted[-1])
                self._rows += row_count(job)
        return admitted

    def _encode(self, feed: Feed, tasks: list[_Task[Slot]]) -> None:
        def should_stop() -> bool:
            waiting = feed.peek() if self._is_my_turn() else None
            return all(task.ticket.cancelled or self._overtakes(waiting, task.ticket) for task in tasks)

        with self._failing(feed, tasks):
            encoded = self.runner.encode([task.slot for task in tasks], should_stop)
            for task in tasks:
                if encoded:
                    task.reads = next(task.search)
                else:
                    self._put_back(feed, task)
            if encoded:
                self._steps_owed = self.runner.limits.steps_per_encode

    def _running(self) -> list[_Task[Slot]]:
        """The tasks of the next step, the oldest first."""
        tasks, limits = self._tasks, self.runner.limits
        if limits.finals_first:
            tasks = [task for task in tasks if not any(self._overtakes(other.ticket, task.ticket) for other in tasks)]
        running: list[_Task[Slot]] = []
        room = limits.decode_tokens
        for task in tasks:
            tokens = len(task.reads) * len(task.reads[0].tokens)
            if tokens <= room or not running:
                running.append(task)
                room -= tokens
        return running

    def _step(self, feed: Feed) -> None:
        tasks = self._running()
        self._steps_owed -= 1
        done: list[tuple[_Task[Slot], tuple[Output, Text]]] = []
        with self._failing(feed, tasks):
            scores = self.runner.decode([read for task in tasks for read in task.reads])
            feed.count_batch(len(tasks))
            tokens, logprobs, probes = scores.tokens.tolist(), scores.logprobs.tolist(), iter(scores.probes)
            at = 0
            for task in tasks:
                read = task.reads[0]
                after = at + len(task.reads) * read.scored
                probe = None if read.probe is None else next(probes)
                try:
                    task.reads = task.search.send((tokens[at:after], logprobs[at:after], probe))
                except StopIteration as stop:
                    done.append((task, stop.value))
                at = after
        for task, (output, text) in done:
            if task in self._tasks:
                with self._failing(feed, [task]):
                    if task.ticket.job.align and output.tokens and not task.ticket.cancelled:
                        output = self._aligned(task, output, text)
                    self._release(task)
                    feed.finish(task.ticket, output)

    def _aligned(self, task: _Task[Slot], output: Output, text: Text) -> Output:
        job = task.ticket.job
        tokens = [*job.forced_tokens(output.language)[len(job.head) - 1 :], *output.tokens]
        fit = self.runner.align(task.slot, tokens, heard_positions(job))
        # A position attends to the sound of the token that follows it.
        starts = token_starts(fit[-(len(job.prefix) + len(output.tokens) + 1) :])[len(job.prefix) :]
        return replace(output, token_starts=starts, token_probabilities=tuple(map(math.exp, text.logprobs)))

    @contextmanager
    def _failing(self, feed: Feed, tasks: Sequence[_Task[Slot]]) -> Iterator[None]:
        """Let an error fail `tasks` alone."""
        try:
            yield
        except DeviceLostError:
            raise
        except Exception as error:
            logger.error("The model failed: %s", error, exc_info=not isinstance(error, ModelError))
            for task in tasks:
                self._release(task)
                feed.fail(task.ticket, error)

    def _put_back(self, feed: Feed, task: _Task[Slot]) -> None:
        self._release(task)
        feed.put_back(task.ticket)

    def _release(self, task: _Task[Slot]) -> None:
        if task in self._tasks:
            self._tasks.remove(task)
            self._rows -= row_count(task.ticket.job)
            self._full = False
            self.runner.release(task.slot)
