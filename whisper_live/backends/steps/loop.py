"""Continuous batching: jobs join and leave between the decoder's steps."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeAlias

import numpy as np

from whisper_live.backends.steps.past import NO_VISIT, Visit
from whisper_live.backends.steps.runner import AlignmentInput, DecoderInput, Runner, Slot, row_count
from whisper_live.backends.steps.search import Search, search
from whisper_live.engine.context import Feed
from whisper_live.engine.queue import Ticket
from whisper_live.errors import DeviceLostError, ModelError
from whisper_live.models.whisper.alignment import encoder_positions
from whisper_live.models.whisper.job import Output
from whisper_live.models.whisper.vocabulary import Vocabulary
from whisper_live.recognition.requests import Priority

logger = logging.getLogger(__name__)

_ENCODES_IN_FLIGHT = 2
"""One runs on the device, and the next waits behind it, so that the device need not wait for the host."""
_FILE_SHARE = 0.25
"""Of a GPU's slots. A file's windows take long to decode, and must leave room for live audio."""
_NOT_A_NUMBER = "the model's output is not a number. If its weights are sound, try --compute_type float32"


@dataclass(eq=False, slots=True)
class _Task(Generic[Slot]):
    """A job that holds a slot."""

    ticket: Ticket
    slot: Slot
    search: Search[Slot] = field(init=False)
    inputs: list[DecoderInput[Slot]] = field(default_factory=list)
    """For its next step. There are none while its window is being encoded."""
    visit: Visit = NO_VISIT
    """Its pages, until its first `encode` is over. If that fails, the next one encodes the whole window."""
    visited: Visit = NO_VISIT
    """The visit with which its window was encoded."""
    encoded_alone: bool = False


_Unaligned: TypeAlias = dict[_Task[Slot], tuple[Output, AlignmentInput[Slot]]]
"""Finished tasks whose tokens have yet to be timed."""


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
        self._feed: Feed
        self._tasks: dict[_Task[Slot], None] = {}
        """The oldest comes first."""
        self._encoding: deque[Sequence[_Task[Slot]]] = deque()
        self._steps_before_encode = 0
        self._file_tasks = 0
        # Other replicas' threads read these two.
        self._rows = 0
        self._full = False

    def serve(self, feed: Feed) -> None:
        self._feed = feed
        try:
            while True:
                for task in [task for task in self._tasks if task.ticket.cancelled]:
                    self._put_back(task)
                while len(self._encoding) < _ENCODES_IN_FLIGHT and (admitted := self._admit()):
                    self._isolating_faults(self._encode, admitted)
                if not self._tasks:
                    return
                self._start_encoded()
                if running := self._next_step():
                    self._steps_before_encode -= 1
                    self._isolating_faults(self._step, running)
        finally:
            self._encoding.clear()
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

    def _admit(self) -> list[_Task[Slot]]:
        """Take one encoder batch, in the queue's order. If a job must wait for room, so do those behind it."""
        admitted: list[_Task[Slot]] = []
        limits, frames = self.runner.limits, 0
        while (ticket := self._feed.peek()) and self._is_my_turn():
            job, overtaken = ticket.job, []
            if admitted and frames + job.window_frames > limits.encode_frames:
                break
            if limits.finals_first:
                overtaken = [task for task in self._tasks if self._overtakes(ticket, task.ticket)]
                if any(self._overtakes(task.ticket, ticket) for task in self._tasks):
                    break
            elif ticket.priority is Priority.FILE and self._file_tasks >= limits.jobs * _FILE_SHARE:
                break
            if self._steps_before_encode > 0 and len(self._tasks) > len(admitted) + len(overtaken):
                break
            most = limits.jobs + (limits.spare_slots if overtaken else 0)
            slot = self.runner.reserve(job) if len(self._tasks) < most else None
            if slot is None and overtaken and not admitted:
                self._put_back(overtaken[-1])
            elif slot is None and self._tasks:
                self._full = True
                break
            elif not self._feed.take(1, lambda waiting: waiting is ticket):
                if slot is not None:
                    self.runner.release(slot)
                break
            elif slot is None:
                self._feed.fail(ticket, ModelError("the request needs more memory than the model was given"))
            else:
                admitted.append(task := _Task(ticket, slot))
                self._tasks[task] = None
                if self.runner.past:
                    task.visit = self.runner.past.begin(job)
                frames += job.window_frames - 2 * task.visit.kept_positions
                self._rows += row_count(job)
                self._file_tasks += ticket.priority is Priority.FILE
        return admitted

    def _encode(self, tasks: Sequence[_Task[Slot]]) -> None:
        def should_stop() -> bool:
            waiting = self._feed.peek() if self._is_my_turn() else None
            return all(task.ticket.cancelled or self._overtakes(waiting, task.ticket) for task in tasks)

        encoded = False
        try:
            encoded = self.runner.encode([task.slot for task in tasks], should_stop, [task.visit for task in tasks])
        finally:
            for task in tasks:
                self._end_visit(task, encoded)
        if encoded:
            tasks[0].encoded_alone = len(tasks) == 1 and not tasks[0].visited.kept
            self._encoding.append(tasks)
            self._steps_before_encode = self.runner.limits.steps_per_encode
        else:
            for task in tasks:
                self._put_back(task)

    def _end_visit(self, task: _Task[Slot], encoded: bool) -> None:
        task.visited, task.visit = task.visit, NO_VISIT
        if self.runner.past:
            self.runner.past.end(task.visited, encoded)

    def _start_encoded(self) -> None:
        """Begin the searches whose windows are encoded. With nothing to decode meanwhile, wait for the first."""
        while self._encoding:
            tasks = [task for task in self._encoding[0] if task in self._tasks]
            idle = not any(task.inputs for task in self._tasks)
            if tasks and not self.runner.is_encoded(tasks[0].slot, wait=idle):
                return
            self._encoding.popleft()
            for task in tasks:
                task.search = search(task.ticket.job, task.slot, self._vocabulary)
                task.inputs = next(task.search)

    def _next_step(self) -> list[_Task[Slot]]:
        """The tasks that fit in the next decoder call, the oldest first."""
        tasks, limits = [task for task in self._tasks if task.inputs], self.runner.limits
        if limits.finals_first:
            tasks = [task for task in tasks if not any(self._overtakes(other.ticket, task.ticket) for other in tasks)]
        running: list[_Task[Slot]] = []
        room = limits.decode_tokens
        for task in tasks:
            tokens = len(task.inputs) * len(task.inputs[0].tokens)
            if tokens <= room or not running:
                running.append(task)
                room -= tokens
        return running

    def _step(self, tasks: Sequence[_Task[Slot]]) -> None:
        scores = self.runner.decode([given for task in tasks for given in task.inputs])
        self._feed.count_batch(len(tasks))
        tokens, logprobs, probes = scores.tokens.tolist(), scores.logprobs.tolist(), iter(scores.probes)
        any_nan = np.isnan(scores.logprobs[:, 0]).any() or np.isnan(scores.probes).any()
        unaligned: _Unaligned[Slot] = {}
        broken, after = [], 0
        for task in tasks:
            first = task.inputs[0]
            at, after = after, after + len(task.inputs) * first.scored
            probe = None if first.probe is None else next(probes)
            if any_nan and np.isnan([*scores.logprobs[at:after, 0], *(() if probe is None else probe)]).any():
                broken.append(task)
                continue
            try:
                task.inputs = task.search.send((tokens[at:after], logprobs[at:after], probe))
            except StopIteration as stop:
                output = stop.value
                if task.ticket.job.align and output.tokens:
                    unaligned[task] = output, _alignment_input(task, output)
                else:
                    self._finish(task, output)
            except Exception as error:
                self._fail(task, error)
        for batch in self._alignment_batches(unaligned):
            self._isolating_faults(lambda some: self._align(some, unaligned), batch)
        for task in broken:
            self._handle_nan(task)

    def _alignment_batches(self, unaligned: _Unaligned[Slot]) -> Iterator[list[_Task[Slot]]]:
        batch: list[_Task[Slot]] = []
        total = 0
        for task, (_, text) in unaligned.items():
            tokens = len(text.tokens)
            if batch and total + tokens > self.runner.limits.decode_tokens:
                yield batch
                batch, total = [], 0
            batch.append(task)
            total += tokens
        if batch:
            yield batch

    def _align(self, tasks: Sequence[_Task[Slot]], unaligned: _Unaligned[Slot]) -> None:
        results = self.runner.token_starts([unaligned[task][1] for task in tasks])
        for task, starts in zip(tasks, results, strict=True):
            self._finish(task, replace(unaligned[task][0], token_starts=starts[len(task.ticket.job.prefix) :]))

    def _handle_nan(self, task: _Task[Slot]) -> None:
        """A NaN can spread to the other windows of an encoder call, so a job fails only if it gives one by itself."""
        if self.runner.past:
            self.runner.past.forget(task.ticket.job)
        if task.encoded_alone:
            self._fail(task, ModelError(_NOT_A_NUMBER))
        else:
            task.inputs = []
            self._isolating_faults(self._encode, [task])

    def _isolating_faults(self, call: Callable[[Sequence[_Task[Slot]]], None], tasks: Iterable[_Task[Slot]]) -> None:
        """Make the call. If it raises, repeat it for each task alone, so that only the one at fault fails."""
        if not (held := [task for task in tasks if task in self._tasks]):
            return
        try:
            call(held)
        except DeviceLostError:
            raise
        except Exception as error:
            if len(held) == 1:
                self._fail(held[0], error)
                return
            for task in held:
                self._isolating_faults(call, [task])

    def _finish(self, task: _Task[Slot], output: Output) -> None:
        self._release(task)
        if (visit := task.visited) is not NO_VISIT:
            output = replace(output, kept_frames=2 * visit.kept_positions, cache_is_full=visit.refused)
        self._feed.finish(task.ticket, output)

    def _fail(self, task: _Task[Slot], error: Exception) -> None:
        logger.error("The model failed: %s", error, exc_info=None if isinstance(error, ModelError) else error)
        self._release(task)
        self._feed.fail(task.ticket, error)

    def _put_back(self, task: _Task[Slot]) -> None:
        self._release(task)
        self._feed.put_back(task.ticket)

    def _release(self, task: _Task[Slot]) -> None:
        if task in self._tasks:
            del self._tasks[task]
            self._rows -= row_count(task.ticket.job)
            self._file_tasks -= task.ticket.priority is Priority.FILE
            self._full = False
            if task.visit is not NO_VISIT:
                self._end_visit(task, encoded=False)
            self.runner.release(task.slot)


def _alignment_input(task: _Task[Slot], output: Output) -> AlignmentInput[Slot]:
    job = task.ticket.job
    tokens = [*job.forced_tokens(output.language)[len(job.head) - 1 :], *output.tokens]
    # A token attends to the sound of the one that follows it, so the token before the text is timed too.
    return AlignmentInput(task.slot, tokens, encoder_positions(job), len(job.prefix) + len(output.tokens) + 1)
