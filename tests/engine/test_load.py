"""The load policy, on a simulated clock."""

from concurrent.futures import Future
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest

from tests.session.fakes import CAPABILITIES
from whisper_live.engine import load
from whisper_live.engine.load import NEWCOMER_S, SAMPLE_INTERVAL_S, SPEAKER_S, Demand, LoadMonitor
from whisper_live.engine.settings import BackendSettings
from whisper_live.models.whisper.family import Whisper
from whisper_live.recognition.requests import LOAD_LEVELS, SPARE_LEVEL, Priority


class Model:
    """A monitor whose first guess at the capacity is 100 streams, on a model whose lag a test decides."""

    def __init__(self, throughput=900):
        self.monitor, self.now_s, self.demands = LoadMonitor(throughput, max_lag_s=2, update_cost_s=9), 0.0, []

    def offer(self, count):
        """Returns how many of these newcomers are admitted."""
        before = len(self.demands)
        for _ in range(count):
            if self.monitor.has_room(1):
                self.demands.append(Demand(1, self.now_s + NEWCOMER_S))
                self.monitor.join(self.demands[-1])
        return len(self.demands) - before

    def leave(self, count):
        for _ in range(count):
            self.monitor.leave(self.demands.pop(), self.now_s)

    def run(self, seconds, lag_s, speaking=True):
        for _ in range(round(seconds / SAMPLE_INTERVAL_S)):
            self.now_s += SAMPLE_INTERVAL_S
            for demand in self.demands if speaking else ():
                demand.counts_until_s, demand.has_spoken = self.now_s + SPEAKER_S, True
            self.monitor.unanswered[Priority.PARTIAL]["job"] = self.now_s - 0.45 * lag_s
            self.monitor.sample(self.now_s)


def test_a_burst_is_admitted_at_once_up_to_the_capacity_and_no_further():
    model = Model()
    assert model.offer(200) == 100
    assert model.monitor.has_room(0)  # A file only uses what live streams leave.


@pytest.mark.parametrize("true_capacity", [50, 200])
def test_the_capacity_is_learnt_from_the_lag(true_capacity):
    model = Model()
    for _ in range(200):
        model.leave(len(model.demands) // 20)
        model.offer(400)
        model.run(1, lag_s=2 * (len(model.demands) / true_capacity) ** 2)
    model.leave(len(model.demands))
    assert model.offer(400) == pytest.approx(true_capacity, rel=0.15)


def test_only_a_fast_model_with_few_streams_and_no_lag_has_capacity_to_spare():
    slow, fast = Model(throughput=200), Model(throughput=6000)
    slow.offer(1)
    fast.offer(50)
    assert (slow.monitor.session_level, fast.monitor.session_level) == (0, SPARE_LEVEL)
    fast.offer(100)
    assert fast.monitor.session_level == 0
    fast.leave(100)
    fast.run(5, lag_s=1.5)
    assert fast.monitor.session_level == fast.monitor.level > 0


def test_twice_the_lag_admits_less_than_twice_the_streams():
    assert [round(LoadMonitor(100, lag_s, 6).capacity) for lag_s in (2, 4)] == [17, 25]


def test_the_stated_capacity_does_not_grow_with_a_very_long_lag():
    patient = LoadMonitor(throughput=300, max_lag_s=600, update_cost_s=9)
    assert (patient.capacity, patient.stated_lag_s) == (LoadMonitor(300, 4, 9).capacity, 4)
    patient.join(Demand(500, 10))
    assert patient.has_room(1)


def test_silent_connections_hold_no_capacity():
    model = Model()
    model.offer(100)
    for _ in range(10):
        model.run(4.1, lag_s=0, speaking=False)
        assert model.offer(200) == 100


def test_a_model_without_lag_outgrows_an_estimate_that_was_far_too_low():
    model = Model(throughput=1)
    for _ in range(60):
        model.offer(100)
        model.run(1, lag_s=0)
    assert len(model.demands) > 30


def test_the_load_falls_as_soon_as_clients_leave():
    model = Model()
    model.offer(2)
    model.run(10, lag_s=3)
    assert model.offer(1) == 0
    model.leave(1)
    assert model.offer(1) == 1
    model.leave(2)
    assert (model.monitor.capacity_used, model.monitor.level) == (0, 0)


def test_the_level_rises_step_by_step_and_falls_when_the_lag_has_gone():
    model, levels = Model(), [0]
    model.offer(1)
    for step in range(900):
        model.run(SAMPLE_INTERVAL_S, lag_s=10 if step < 200 else 0)
        if model.monitor.level != levels[-1]:
            levels.append(model.monitor.level)
    assert levels == [*range(LOAD_LEVELS), *reversed(range(LOAD_LEVELS - 1))]


@dataclass
class OneSecondJobs:
    full_window: bool = False

    def probe(self, request):
        return None

    def cost_s(self, job):
        return 1.0


def throughput_of(monkeypatch, rounds_s, busy_share=1.0):
    """On a CPU with one context, whose rounds take these times, and get this share of the core."""
    clock, durations_s = SimpleNamespace(now_s=0.0), iter(rounds_s)

    def run(job):
        clock.now_s += next(durations_s)
        (done := Future()).set_result(None)
        return done

    timers = SimpleNamespace(perf_counter=lambda: clock.now_s, process_time=lambda: clock.now_s * busy_share)
    monkeypatch.setattr(load, "time", timers)
    scheduler = SimpleNamespace(family=OneSecondJobs(), pool=SimpleNamespace(size=1), run=run)
    return load.measure_throughput(scheduler, BackendSettings("cpu", threads=1))


def test_a_cpu_is_judged_by_its_usual_round_and_leaves_room_for_the_sessions(monkeypatch):
    assert throughput_of(monkeypatch, [0.3, 0.1, 0.05, 0.1, 0.1]) == pytest.approx(9)
    assert throughput_of(monkeypatch, [3]) == pytest.approx(0.3)  # A slow model is measured only once.
    assert 4.5 < throughput_of(monkeypatch, [0.2] * 5, busy_share=0.5) < 9


def test_a_stream_costs_more_where_load_does_not_drop_its_beam():
    beams = replace(CAPABILITIES, partial_fresh_s=1.0)
    kinds = beams, replace(beams, merges_passes=True), replace(beams, beams_under_load=False)
    assert [Whisper(None, kind).update_cost_s for kind in kinds] == [12, 6, 6]
