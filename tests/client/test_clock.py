"""Two simulated devices hear the same clicks. However they behave, the clicks must come out together."""

import heapq

import numpy as np
import pytest

from whisper_live.client.clock import CommonClock

RATE = 16_000
CLICK_PERIOD_S = 5


def device(channel, start_s, end_s, ppm=0, block_s=0.04, lost=(0, 0), stalled=(0, 0)):
    """Yield (arrival, channel, block) for a device whose blocks come late by a random time, and None at its start."""
    random, size, rate = np.random.default_rng(channel), round(block_s * RATE), RATE * (1 + ppm / 1e6)
    yield (arrival := start_s), channel, None
    for first_s in np.arange(start_s, end_s, size / rate):
        block, last_s = np.zeros(size, np.float32), first_s + size / rate
        if (click := round((1 - first_s) % CLICK_PERIOD_S * rate)) < size:
            block[click] = 1
        delay_s = random.exponential(0.01) + 0.3 * (random.random() < 0.005)
        arrival = max(arrival, last_s + delay_s, stalled[1] * (last_s > stalled[0])) + 1e-4
        if not lost[0] <= first_s < lost[1]:
            yield arrival, channel, block


def click_times(*devices):
    """For each channel, when its clicks come out of the clock."""
    clock, times, position = CommonClock(2), ([], []), 0

    def take(last=False):
        nonlocal position
        while len(chunk := clock.take(last)):
            for at, channel in np.argwhere(chunk > 0.4) if chunk.max() > 0.4 else ():
                if not times[channel] or position + at > times[channel][-1] * RATE + 10:
                    times[channel].append((position + at) / RATE)
            position += len(chunk)

    for arrival, channel, block in heapq.merge(*devices, key=lambda event: event[0]):
        clock.change_device(channel) if block is None else clock.add(channel, block, arrival)
        take()
    take(last=True)
    return list(map(np.array, times))


def spoken(start_s, end_s):
    return [at for at in range(1, end_s, CLICK_PERIOD_S) if at >= start_s]


def test_an_hour_with_clocks_100_ppm_apart_stays_within_50_ms():
    """Uncorrected, the channels would end 360 ms apart."""
    own, others = click_times(device(0, 0, 3600, 30, 0.2), device(1, 0.4, 3600, -70, 0.25))
    assert len(own) == len(others) == 720
    assert np.abs(own - others).max() < 0.05
    # The leak filter needs more: after the first minutes, the offset must hardly move from one click to the next.
    assert np.median(np.abs(np.diff(own - others))[60:]) < CLICK_PERIOD_S * 30e-6


@pytest.mark.parametrize(
    "fault",
    [{"ppm": 3000}, {"ppm": -3000}, {"lost": (21.5, 21.7)}, {"lost": (22, 25.5)}, {"stalled": (18, 19.2)}],
    ids=["fast", "slow", "an overrun", "suspended", "late"],
)
def test_a_faulty_device_keeps_in_step(fault):
    own, others = click_times(device(0, 0, 90), device(1, 0, 90, **fault))
    assert own == pytest.approx(spoken(0, 90), abs=0.02)
    assert others == pytest.approx(own, abs=0.05)


def test_a_process_that_was_stopped_loses_nothing():
    own, others = click_times(device(0, 0, 60, stalled=(12, 33)), device(1, 0, 60, stalled=(12, 33)))
    assert own == pytest.approx(spoken(0, 60), abs=0.02)
    assert others == pytest.approx(own, abs=0.02)


def test_audio_that_comes_after_its_channel_was_given_up_is_kept_and_the_channel_catches_up():
    own, others = click_times(device(0, 0, 60), device(1, 0, 60, stalled=(10, 14)))
    assert len(others) == len(own)
    assert others[3:] == pytest.approx(own[3:], abs=0.02)


def test_a_channel_starts_late_and_changes_its_device():
    own, others = click_times(device(0, 0, 60), device(1, 3, 18, ppm=200), device(1, 27, 50, ppm=-200, block_s=0.01))
    assert own == pytest.approx(spoken(0, 60), abs=0.02)
    assert others == pytest.approx(spoken(3, 18) + spoken(27, 50), abs=0.02)


def test_one_channel_does_not_wait_long_for_the_other():
    clock = CommonClock(2)
    for arrival, channel, block in list(device(0, 0, 2.3))[1:]:
        clock.add(channel, block, arrival)
    assert len(clock.take()) > 0.7 * RATE
