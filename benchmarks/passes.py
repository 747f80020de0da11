"""A model for simulated sessions: it batches the jobs of many threads and processes, and runs no job twice."""

import hashlib
import itertools
import pickle
import sqlite3
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, fields

from whisper_live.recognition.requests import Priority


@dataclass(eq=False)
class _Ticket:
    job: object
    result: Future = field(default_factory=Future)
    priority = Priority.FINAL
    cancelled = False
    due = 0.0


class Batcher:
    """Runs jobs on an execution context, to which it is the Feed."""

    def __init__(self, context):
        self._waiting, self._changed = [], threading.Condition()
        threading.Thread(target=self._serve, args=[context], daemon=True).start()

    def submit(self, job):
        """A future for the job's output."""
        self.put_back(ticket := _Ticket(job))
        return ticket.result

    def serve_remote(self, link):
        """Answer the `RemoteBatcher` at the other end of this pipe, until that closes."""

        def answer(number, done):
            link.send((number, done.exception() or done.result()))

        with suppress(EOFError, ConnectionError):
            while True:
                ticket_number, job = link.recv()
                ticket = _Ticket(job)
                ticket.result.add_done_callback(lambda done, number=ticket_number: answer(number, done))
                self.put_back(ticket)

    def _serve(self, context):
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
            context.serve(self)

    def peek(self):
        return self._waiting[0] if self._waiting else None

    def take(self, limit, accept=None):
        with self._changed:
            taken = list(itertools.islice(filter(accept, self._waiting), limit))
            for ticket in taken:
                self._waiting.remove(ticket)
        return taken

    def finish(self, ticket, output):
        ticket.result.set_result(output)

    def fail(self, ticket, error):
        ticket.result.set_exception(error)

    def put_back(self, ticket):
        with self._changed:
            self._waiting.append(ticket)
            self._changed.notify()

    def count_batch(self, size):
        pass


class RemoteBatcher:
    """Stands for the `Batcher` of another process."""

    def __init__(self, link):
        self._link, self._sending = link, threading.Lock()
        self._numbers, self._results = itertools.count(), {}
        threading.Thread(target=self._receive, daemon=True).start()

    def submit(self, job):
        with self._sending:
            self._results[number := next(self._numbers)] = result = Future()
            self._link.send((number, job))
        return result

    def _receive(self):
        while True:
            number, output = self._link.recv()
            result = self._results.pop(number)
            result.set_exception(output) if isinstance(output, Exception) else result.set_result(output)


class CachedModel:
    """Runs each distinct job once. With a `cache_file`, the outputs also serve later runs of the same model."""

    def __init__(self, loaded, batcher, cache_file=None):
        self.loaded, self._batcher = loaded, batcher
        self._results, self._lock = {}, threading.Lock()
        self._stored = sqlite3.connect(cache_file or "", 60, check_same_thread=False, isolation_level=None)
        self._stored.executescript("pragma synchronous = off; create table if not exists runs (job primary key, out)")

    def run(self, job):
        if getattr(job, "past", None):  # Its output depends on the stream's earlier jobs, which must really have run.
            return self._batcher.submit(job).result()
        digest = hashlib.sha1(job.samples.tobytes())
        values = {each.name: getattr(job, each.name) for each in fields(job)}
        digest.update(repr(values | {"samples": None, "draft": None}).encode())  # A draft only saves steps.
        key = digest.digest()
        with self._lock:
            if row := self._stored.execute("select out from runs where job = ?", [key]).fetchone():
                return pickle.loads(row[0])
            result = self._results.get(key) or self._results.setdefault(key, self._batcher.submit(job))
        output = result.result()
        with self._lock:
            if self._results.pop(key, None):
                self._stored.execute("replace into runs values (?, ?)", [key, pickle.dumps(output)])
        return output
