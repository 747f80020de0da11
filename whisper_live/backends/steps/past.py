"""The page table of the encoder's cache: which pages hold the past of which stream. It touches no tensor.

A page holds what the encoder computed for PAGE_POSITIONS positions of a live stream's window. A job reads the leading
pages whose audio is unchanged, and encodes only what follows them. It always carries all of its audio, so a page that
is missing costs time and never a word.
"""

import threading
import time
from dataclasses import dataclass, field

import numpy as np

from whisper_live.audio import to_samples
from whisper_live.engine.context import CacheCounts
from whisper_live.models.whisper.job import Job
from whisper_live.models.whisper.windows import FULL_WINDOW_FRAMES, PAGE_POSITIONS, PAGE_SAMPLES, SHORTEST_WINDOW_FRAMES

_EVICTABLE_AFTER_S = 2.0
"""A full cache takes the pages of a stream that has had no job for this long.

It takes none from the others. Streams come round in turn, so each would lose its pages just before it needs them.
"""
EXPIRES_AFTER_S = 5.0
"""A stream that has had no job for this long is silent or closed, and gives its pages back."""


@dataclass(slots=True)
class _Entry:
    """One stream's pages, in the order of its window."""

    pages: list[int] = field(default_factory=list)
    heard_pages: list[int] = field(default_factory=list)
    """For each page: how long the audio was, in pages, when it was encoded."""
    checksums: tuple[int, ...] = ()
    used_s: float = 0.0


@dataclass(frozen=True, slots=True, eq=False)
class Visit:
    """The pages of one job. No other job touches them until the visit ends."""

    kept: list[int]
    """The pages to read, for the window's first positions."""
    written: list[int]
    """The pages to fill, for the positions that follow those. Later positions are not stored."""
    refused: bool = False
    """Whether the cache had no room. The stream then loses its pages, so that the others can keep all of theirs."""

    @property
    def kept_positions(self) -> int:
        return len(self.kept) * PAGE_POSITIONS


NO_VISIT = Visit([], [])
"""The whole window is encoded, and none of it is stored."""


def silence_job() -> Job:
    """The window whose silence is stored. Its opening noise gives the spectrogram a floor like that of speech.

    It must be a full window: with silence from a shorter one, the model often runs on past the end of the speech.
    """
    noise = np.random.default_rng(5).normal(0, 0.05, to_samples(1.5)).astype(np.float32)
    return Job(noise, FULL_WINDOW_FRAMES, head=(), languages=(), tail=(), max_tokens=0)


class PastCache:
    """Hands out the pages from 0 to `page_count`. Any thread may call it."""

    def __init__(self, page_count: int, fewest_frames: int = SHORTEST_WINDOW_FRAMES) -> None:
        """A job is left at least `fewest_frames` to encode."""
        self._fewest_frames = fewest_frames
        self.page_count = page_count
        self._free = list(reversed(range(page_count)))
        self._entries: dict[int, _Entry] = {}
        """By stream, the least recently used first. A stream has none here during a visit."""
        self._visited: dict[Visit, tuple[int, _Entry]] = {}
        self._hits = self._misses = self._evictions = 0
        self._lock = threading.Lock()

    def begin(self, job: Job) -> Visit:
        """Say which pages a job reads and which it fills. Call `end` once it is encoded, or will not be."""
        if (past := job.past) is None:
            return NO_VISIT
        heard = len(job.samples) // PAGE_SAMPLES
        readable = min(heard - past.fresh_pages, (job.window_frames - self._fewest_frames) // 2 // PAGE_POSITIONS)
        with self._lock:
            entry = self._entries.pop(past.stream, None) or _Entry()
            kept = max(0, min(readable, _usable_pages(entry, past.checksums, past.fresh_pages)))
            self._free += entry.pages[kept:]
            wanted = max(0, len(past.checksums) - kept)
            written = self._take(wanted)
            visit = Visit(entry.pages[:kept], written, refused=len(written) < wanted)
            heard_pages = entry.heard_pages[:kept] + [heard] * len(written)
            self._visited[visit] = past.stream, _Entry(visit.kept + written, heard_pages, past.checksums)
            self._hits += kept
            self._misses += heard - kept
        return visit

    def end(self, visit: Visit, encoded: bool) -> None:
        """If the job was not `encoded`, its stream keeps only the pages that it was to read."""
        with self._lock:
            if visit in self._visited:
                stream, entry = self._visited.pop(visit)
                if not encoded:
                    self._free += visit.written
                    del entry.pages[len(visit.kept) :], entry.heard_pages[len(visit.kept) :]
                self._drop(stream)
                entry.used_s, self._entries[stream] = time.monotonic(), entry
                if visit.refused:
                    self._drop(stream)

    def forget(self, job: Job) -> None:
        """Drop the pages of the job's stream."""
        with self._lock:
            if job.past:
                self._drop(job.past.stream)

    def expire(self) -> None:
        """Take back the pages of silent and closed streams."""
        with self._lock:
            while (stream := self._idle_stream(EXPIRES_AFTER_S)) is not None:
                self._drop(stream)

    def counts(self) -> CacheCounts:
        return CacheCounts(
            self._hits, self._misses, self._evictions, self.page_count - len(self._free), self.page_count
        )

    def _take(self, count: int) -> list[int]:
        """This many pages, or none."""
        while len(self._free) < count and (stream := self._idle_stream(_EVICTABLE_AFTER_S)) is not None:
            self._evictions += len(self._entries[stream].pages)
            self._drop(stream)
        if (first := len(self._free) - count) < 0:
            return []
        taken = self._free[first:]
        del self._free[first:]
        return taken

    def _idle_stream(self, idle_s: float) -> int | None:
        stream = next(iter(self._entries), None)
        return stream if stream is not None and time.monotonic() - self._entries[stream].used_s >= idle_s else None

    def _drop(self, stream: int) -> None:
        if entry := self._entries.pop(stream, None):
            self._free += entry.pages


def _usable_pages(entry: _Entry, checksums: tuple[int, ...], fresh_pages: int) -> int:
    """How many leading pages have the same audio as before, and were encoded with `fresh_pages` of audio after them."""
    for at, (old, new, heard) in enumerate(zip(entry.checksums, checksums, entry.heard_pages, strict=False)):
        if old != new or heard - at <= fresh_pages:
            return at
    return min(len(entry.pages), len(checksums))
