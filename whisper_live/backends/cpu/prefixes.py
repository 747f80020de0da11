"""The decoder's past: its keys and values for the forced tokens of each live stream's last window.

A window that keeps its start forces the same prompt and words in pass after pass, and on a CPU reading them again
would cost more than the rest of a partial. Their audio is seconds old, so what they saw of it still holds.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from whisper_live.backends.graphs.builder import Array
from whisper_live.backends.steps.past import EXPIRES_AFTER_S, PastCache
from whisper_live.models.whisper.job import Job


@dataclass(frozen=True, slots=True)
class Prefix:
    """What the decoder computed for a job's leading tokens."""

    tokens: tuple[int, ...]
    entries: Array
    """As in a SelfAttentionCache, one for each token."""
    probe: Array
    """The job's row of `Scores.probes`."""
    attention: Mapping[tuple[int, ...], Array]
    """As in a Slot, if the job needed word times."""
    checksums: tuple[int, ...]
    """Of the window's leading pages. A later window that begins with these has the same start."""

    @property
    def size_bytes(self) -> int:
        return self.entries.nbytes + sum(scores.nbytes for scores in self.attention.values())


@dataclass(slots=True)
class _Held:
    prefix: Prefix
    size_bytes: int
    used_s: float = field(default_factory=time.monotonic)


class PastWithPrefixes(PastCache):
    """A page table that also holds each stream's prefixes. Both are a cache, and a stream gives them up together.

    A stream has one prefix for the jobs that need word times and one for the partials, whose prompt is shorter.
    """

    def __init__(self, page_count: int, prefix_bytes: int) -> None:
        super().__init__(page_count, fewest_frames=1)
        self._prefix_bytes = prefix_bytes
        self._prefixes: dict[tuple[int, bool], _Held] = {}
        """By stream, and by whether the job needed word times."""

    def prefix_of(self, job: Job) -> Prefix | None:
        """The prefix that the stream's last job of this kind left, if its window had the same start."""
        if not job.past or not (held := self._prefixes.get((job.past.stream, job.align))):
            return None
        held.used_s, checksums = time.monotonic(), held.prefix.checksums
        return held.prefix if job.past.checksums[: len(checksums)] == checksums else None

    def keep_prefix(self, job: Job, prefix: Prefix) -> None:
        """Replace the job's earlier prefix. If there is no room for the new one, its next job will have none."""
        assert job.past
        key, held = (job.past.stream, job.align), _Held(prefix, prefix.size_bytes)
        with self._lock:
            self._prefixes.pop(key, None)
            if held.size_bytes + sum(other.size_bytes for other in self._prefixes.values()) <= self._prefix_bytes:
                self._prefixes[key] = held

    def forget(self, job: Job) -> None:
        super().forget(job)
        if job.past:
            with self._lock:
                self._prefixes = {key: held for key, held in self._prefixes.items() if key[0] != job.past.stream}

    def expire(self) -> None:
        super().expire()
        oldest_s = time.monotonic() - EXPIRES_AFTER_S
        with self._lock:
            self._prefixes = {key: held for key, held in self._prefixes.items() if held.used_s > oldest_s}
