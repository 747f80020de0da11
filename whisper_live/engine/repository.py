"""Shares loaded models: all holders that ask for the same key get the same copy of the weights."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from whisper_live.errors import ModelError


class Closable(Protocol):
    def close(self) -> None:
        """Free the model, after the calls that run on it have ended."""


M = TypeVar("M", bound=Closable)


class RepositoryFullError(ModelError):
    """As many models as allowed are in use."""


@dataclass(eq=False)
class _Entry(Generic[M]):
    key: Hashable
    model: Future[M] = field(default_factory=Future)
    claims: int = 0
    """The number of holders, plus the callers who wait for the load."""
    expiry: threading.Timer | None = None


class Repository(Generic[M]):
    """Loads each key once, counts its holders, and unloads it `idle_s` after the last has left. Thread-safe."""

    def __init__(self, idle_s: float = 0.0, max_loaded: int | None = None) -> None:
        self._idle_s = idle_s
        self._max_loaded = max_loaded
        self._lock = threading.Lock()
        self._entries: dict[Hashable, _Entry[M]] = {}
        self._held: dict[Hashable, _Entry[M]] = {}

    def acquire(self, holder: Hashable, key: Hashable, load: Callable[[], M]) -> M:
        """Make `holder` hold the model of `key`, and release the model that it held before.

        Only the first caller runs `load`. The others wait for it, and share its error.
        """
        evicted = None
        with self._lock:
            entry = self._entries.get(key)
            first = entry is None
            if entry is None:
                evicted = self._make_room()
                entry = self._entries[key] = _Entry(key)
            entry.claims += 1
            _stop_expiry(entry)
        if first:
            try:
                if evicted:
                    evicted.model.result().close()
                entry.model.set_result(load())
            except BaseException as error:
                with self._lock:
                    self._entries.pop(key, None)
                entry.model.set_exception(error)
        model = entry.model.result()
        with self._lock:
            before = self._held.get(holder)
            self._held[holder] = entry
        if before:
            self._unclaim(before)
        return model

    def release(self, holder: Hashable) -> None:
        """Release the model that `holder` holds, if any."""
        with self._lock:
            entry = self._held.pop(holder, None)
        if entry:
            self._unclaim(entry)

    def get(self, holder: Hashable) -> M | None:
        with self._lock:
            entry = self._held.get(holder)
        return entry.model.result() if entry else None

    def models(self) -> list[M]:
        """Each loaded copy. Its cost does not grow with the number of holders."""
        with self._lock:
            return [entry.model.result() for entry in self._entries.values() if entry.model.done()]

    def loaded(self) -> list[tuple[M, list[Hashable]]]:
        """Each loaded copy, with its holders."""
        with self._lock:
            holders: dict[_Entry[M], list[Hashable]] = {e: [] for e in self._entries.values() if e.model.done()}
            for holder, entry in self._held.items():
                holders.get(entry, []).append(holder)
        return [(entry.model.result(), names) for entry, names in holders.items()]

    def close(self) -> None:
        """Unload everything, after the loads that are under way."""
        with self._lock:
            entries = list(self._entries.values())
            self._entries.clear()
            self._held.clear()
        for entry in entries:
            _stop_expiry(entry)
            if entry.model.exception() is None:
                entry.model.result().close()

    def _make_room(self) -> _Entry[M] | None:
        if self._max_loaded is None or len(self._entries) < self._max_loaded:
            return None
        idle = next((entry for entry in self._entries.values() if not entry.claims), None)
        if idle is None:
            raise RepositoryFullError(f"the limit of {self._max_loaded} loaded models is reached, and all are in use")
        _stop_expiry(idle)
        return self._entries.pop(idle.key)

    def _unclaim(self, entry: _Entry[M]) -> None:
        with self._lock:
            entry.claims -= 1
            if entry.claims:
                return
            if self._idle_s > 0:
                entry.expiry = threading.Timer(self._idle_s, self._unload_if_idle, [entry])
                entry.expiry.daemon = True
                entry.expiry.start()
                return
        self._unload_if_idle(entry)

    def _unload_if_idle(self, entry: _Entry[M]) -> None:
        with self._lock:
            if entry.claims or self._entries.get(entry.key) is not entry:
                return
            del self._entries[entry.key]
        entry.model.result().close()


def _stop_expiry(entry: _Entry[M]) -> None:
    if entry.expiry:
        entry.expiry.cancel()
        entry.expiry = None
