"""The load policy of one model: how many live streams it admits, and how much accuracy it gives up to keep up."""

import math
import statistics
import time
from dataclasses import dataclass, replace

import numpy as np

from whisper_live.audio import to_samples
from whisper_live.engine.scheduler import Scheduler
from whisper_live.engine.settings import BackendSettings
from whisper_live.recognition.requests import LOAD_LEVELS, SPARE_LEVEL, Kind, Priority, Request

SAMPLE_INTERVAL_S = 0.1
"""How often the lag is measured."""

_COUNT_INTERVAL_S = 1.0
"""How often the streams are counted anew, which takes a look at every connection."""
_SMOOTHING_S = 2.0
"""The lags are averages over about this long."""
_LEVEL_LAGS_S = 0.4, 0.78, 1.1, 1.5
"""For each load level but the last, the lag at which the next begins."""
_LOWER_BELOW = 0.6
"""A level is left only at this share of the lag that raised it, because raising it lowers the lag by itself."""
_RAISE_AFTER_S = 1.0
"""The load level rises no sooner than this after its last change."""
_LOWER_AFTER_S = 4.0
"""The load level falls no sooner than this after its last change."""

_SPARE_THROUGHPUT = 600.0
"""In window seconds a second. A full window then takes 50 ms."""
_SPARE_WINDOW_S_PER_STREAM = 60.0
"""About twice what a stream costs with full windows."""

_UNAVOIDABLE_LAG_S = 1.0
"""The first guess at a stream's cost assumes one update in the time that the allowed lag leaves beyond this."""
_LONGEST_UPDATE_INTERVAL_S = 1.5
"""Rarer updates save little, because each then has more audio and more words, and commit passes and finals remain."""
_LONGEST_STATED_LAG_S = 4.0
"""Beyond this lag the guess means nothing, because a stream's audio must be encoded however late its text may be."""
_PARTIAL_SHARE_OF_LAG = 0.45
"""How much of a word's lag may be spent waiting for the model. The rest passes before its partial is due."""
NEWCOMER_S = 3.0
"""A stream counts against the capacity for this long after it was opened."""
SPEAKER_S = 10.0
"""A stream counts against the capacity for this long after it last had speech to decode."""
_SETTLING_S = 4.0
"""After a burst of newcomers, the lag needs this long to show what they cost."""
_LEARNING_S = 8.0
"""The learnt cost of a stream takes this long to follow an error in full."""
_IDLE_LAG_S = 0.15
"""A model at load level 0 with less lag than this has room to spare."""
_IDLE_HEADROOM = 1.5
"""A model with room to spare can hold at least this many times its present streams."""
_MOST_CORRECTION = 4.0
"""The learnt cost stays within this factor of the first guess, so a stalled machine cannot shut clients out later."""
_MEASURING_S = 2.0
"""Measuring the throughput begins no further round after this long."""
_CPU_SHARE = 0.9
"""The share of the cores that the sessions and the voice detector leave to a model on a CPU."""


@dataclass(eq=False, slots=True)
class Demand:
    """What one connection asks of a model."""

    live_streams: int
    counts_until_s: float
    has_spoken: bool = False


class LoadMonitor:
    """Expects a load from the number of live streams, and corrects that by the lag that it measures.

    The capacity is the model's throughput divided by the cost of a stream, both in window seconds a second. A newcomer
    counts at once, long before it shows in the lag.
    """

    def __init__(self, throughput: float, max_lag_s: float, update_cost_s: float) -> None:
        self.level = 0
        self.final_lag_s = 0.0
        """The smoothed age of the oldest final that is not yet answered."""
        self.unanswered: dict[Priority, dict[object, float]] = {priority: {} for priority in Priority}
        """For each job that is not yet answered, when its wait began. The engine keeps it up to date."""
        self._throughput = throughput
        self._max_lag_s = max_lag_s
        self._update_cost_s = update_cost_s
        self._cost_factor = 1.0
        """The cost of a stream as the lag shows it, divided by the first guess."""
        self._demands: set[Demand] = set()
        self._streams = self._speakers = 0
        self._counted_s = -math.inf
        self._lag_s = self._lag_load = 0.0
        """The smoothed age of the oldest live job, in seconds and as a share of what is allowed."""
        self._settled_speakers = 0.0
        self._changed_s = -math.inf

    @property
    def session_level(self) -> int:
        """The level that sessions are told: `level`, or SPARE_LEVEL."""
        needed = max(_SPARE_THROUGHPUT, self._streams * _SPARE_WINDOW_S_PER_STREAM)
        return SPARE_LEVEL if not self.level and self._throughput >= needed else self.level

    @property
    def stated_lag_s(self) -> float:
        """The lag that `capacity` is for."""
        return min(self._max_lag_s, _LONGEST_STATED_LAG_S)

    @property
    def capacity(self) -> float:
        """How many live streams the model is expected to hold within `stated_lag_s`. It is for people to read."""
        return max(1.0, self._throughput / self._stream_cost(self.stated_lag_s))

    @property
    def _places(self) -> float:
        """How many live streams are admitted while the lag stays within `max_lag_s`. One always is."""
        cost = self._stream_cost(self._max_lag_s)
        return max(1.0, self._throughput / cost) if cost else math.inf

    def _stream_cost(self, lag_s: float) -> float:
        interval_s = min(lag_s - _UNAVOIDABLE_LAG_S, _LONGEST_UPDATE_INTERVAL_S)
        return self._update_cost_s / max(interval_s, lag_s / 4) * self._cost_factor

    @property
    def capacity_used(self) -> float:
        return max(self._streams / self._places, self._lag_load)

    def has_room(self, live_streams: int) -> bool:
        fits = not live_streams or not self._streams or self._streams + live_streams <= self._places
        return fits and self._lag_load <= 1

    def join(self, demand: Demand) -> None:
        self._demands.add(demand)
        self._streams += demand.live_streams

    def leave(self, demand: Demand, now_s: float) -> None:
        """Remove a connection. The smoothed lags fall by its share at once, or they would turn away the next client."""
        self._demands.discard(demand)
        if self._streams and now_s < demand.counts_until_s:
            remaining = max(0, self._streams - demand.live_streams)
            self._scale_lags(remaining / self._streams)
            self._streams = remaining
        if not self._demands:
            self._settled_speakers = self._streams = self.level = 0
            self._scale_lags(0)

    def sample(self, now_s: float) -> None:
        """Call once in every SAMPLE_INTERVAL_S."""
        if now_s - self._counted_s >= _COUNT_INTERVAL_S:
            counted = [demand for demand in self._demands if now_s < demand.counts_until_s]
            self._streams, self._counted_s = sum(demand.live_streams for demand in counted), now_s
            self._speakers = sum(demand.live_streams for demand in counted if demand.has_spoken)
        final_s, partial_s = (
            now_s - min(self.unanswered[kind].values(), default=now_s) for kind in (Priority.FINAL, Priority.PARTIAL)
        )
        weight = SAMPLE_INTERVAL_S / _SMOOTHING_S
        self.final_lag_s += weight * (final_s - self.final_lag_s)
        self._lag_s += weight * (max(final_s, partial_s) - self._lag_s)
        self._lag_load += weight * (max(final_s, partial_s / _PARTIAL_SHARE_OF_LAG) / self._max_lag_s - self._lag_load)
        self._adjust_level(now_s)
        self._learn(min(self._speakers, self._streams))

    def _scale_lags(self, factor: float) -> None:
        self.final_lag_s *= factor
        self._lag_s *= factor
        self._lag_load *= factor

    def _adjust_level(self, now_s: float) -> None:
        held_s = now_s - self._changed_s
        if self.level < LOAD_LEVELS - 1 and self._lag_s > _LEVEL_LAGS_S[self.level] and held_s >= _RAISE_AFTER_S:
            self.level, self._changed_s = self.level + 1, now_s
        elif self.level and self._lag_s < _LEVEL_LAGS_S[self.level - 1] * _LOWER_BELOW and held_s >= _LOWER_AFTER_S:
            self.level, self._changed_s = self.level - 1, now_s

    def _learn(self, speakers: int) -> None:
        self._settled_speakers += SAMPLE_INTERVAL_S / _SETTLING_S * (speakers - self._settled_speakers)
        if abs(speakers - self._settled_speakers) >= 0.2 * speakers:
            return
        expected = speakers / self._places
        if not self.level and self._lag_s < _IDLE_LAG_S:
            # The throughput was measured too low if the machine was busy with something else at the time.
            least = (speakers * _IDLE_HEADROOM + 1) * self._stream_cost(self._max_lag_s)
            self._throughput = max(self._throughput, least)
        # Partials use up whatever the model has to spare, so the lag says what streams cost only near the limit.
        elif self._lag_load > 1 or (speakers + 1) / self._places > 0.9:
            # The lag grows faster than the number of streams, so room is added in smaller steps than it is taken away.
            # None is added at a high load level, where the wait is short only because sessions ask for less.
            error = min(2.0, max(0.8 if self.level < 2 else 1.0, self._lag_load / expected))
            self._cost_factor *= error ** (SAMPLE_INTERVAL_S / _LEARNING_S)
            self._cost_factor = min(_MOST_CORRECTION, max(1 / _MOST_CORRECTION, self._cost_factor))


def measure_throughput(scheduler: Scheduler, hardware: BackendSettings) -> float:
    """The window seconds that a warm model gets through in a second, on passes like those of a live stream.

    With `full_window` a pass costs more, but counts as what it would be without, since it serves a stream no better.
    """
    noise = np.random.default_rng(0).normal(0, 0.05, to_samples(5)).astype(np.float32)
    request = Request(noise, Kind.PARTIAL, ("en",), prefix=" The first words of a sentence, and then")
    family = scheduler.family
    job, cost_s = family.probe(request), family.cost_s(replace(family, full_window=False).probe(request))
    rates, stop_s = [], time.perf_counter() + _MEASURING_S
    # A GPU reaches its throughput only with large batches, and a CPU with one job for each context.
    on_gpu = hardware.device == "cuda"
    for count in (16, 128, 128) if on_gpu else (scheduler.pool.size,) * 5:
        began_s, began_cpu_s = time.perf_counter(), time.process_time()
        for future in [scheduler.run(job) for _ in range(count)]:
            future.result()
        elapsed_s = time.perf_counter() - began_s
        if not on_gpu and (busy_s := (time.process_time() - began_cpu_s) / hardware.threads):
            # A round takes too long while other programs take cores, as front ends do at their start. But its CPU time
            # is then too short, because our threads do not compete for memory. So we take the mean of the two.
            elapsed_s = min(elapsed_s, math.sqrt(elapsed_s * busy_s))
        rates.append(count * cost_s / elapsed_s)
        if time.perf_counter() > stop_s:
            break
    # A shared CPU's rounds differ by a third, and a tenth too many streams doubles the lag, so its best would mislead.
    return max(rates) if on_gpu else _CPU_SHARE * statistics.median(rates)
