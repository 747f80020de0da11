"""The crosstalk gate, and the merging of channels."""

import numpy as np
import pytest

from tests.support import sample, silence
from whisper_live.enrich.channels import CrosstalkGate, TimeOrder
from whisper_live.session.events import Final, Partial, Progress, Segment, TurnStarted

FIRST, SECOND = sample("unbroken").audio[:80_000], sample("unbroken").audio[200_000:280_000]


def gated(*channels, size=16_000):
    audio, gate = np.stack(channels).astype(np.float32), CrosstalkGate(len(channels))
    return np.concatenate([gate.apply(audio[:, at : at + size]) for at in range(0, audio.shape[1], size)], axis=1)


def room():
    response = np.random.default_rng(0).normal(size=4000) * np.logspace(0, -3, 4000)
    return response / np.linalg.norm(response)


@pytest.mark.parametrize("path", [[1.0], [0.0] * 2000 + [-1.0], room()], ids=["direct", "delayed", "room"])
def test_a_leak_10_db_down_is_muted(path):
    leak = np.convolve(FIRST, path)[: len(FIRST)]
    leak *= 0.316 * FIRST.std() / leak.std()
    loud, quiet = gated(FIRST, leak)
    assert np.array_equal(loud, FIRST)
    assert quiet.var() < 0.05 * leak.var()


@pytest.mark.parametrize("path", [[0.0] * 480 + [1.0], room()], ids=["delayed", "room"])
def test_a_leak_is_subtracted_where_both_people_talk(path):
    loud = sample("unbroken").audio[:200_000]
    own = np.pad(sample("story").audio[:32_000], (len(loud) - 32_000, 0)) / 2
    leak = 0.316 * np.convolve(loud, path)[: len(loud)]
    left = (gated(loud, own + leak)[1] - own)[-32_000:]
    assert left.var() < 0.2 * leak[-32_000:].var()


def test_a_quiet_speaker_who_talks_over_a_loud_one_is_kept():
    assert gated(FIRST, SECOND / 10)[1].var() > 0.98 * (SECOND / 10).var()


def test_two_channels_with_the_same_sound_do_not_mute_each_other():
    assert np.array_equal(gated(FIRST, FIRST), [FIRST, FIRST])


def test_the_gate_does_not_depend_on_the_size_of_messages():
    channels = FIRST, FIRST / 4 + SECOND / 8 * (np.arange(len(SECOND)) > 60_000)
    assert np.allclose(gated(*channels, size=700), gated(*channels), atol=1e-4)


def said(start, end):
    return Final(Segment(start, end, " word", "en"), end)


def two_channels(live):
    order = TimeOrder(0, live)
    order.add_channel()
    order.add_channel()
    return lambda *arguments: [(channel, event) for channel, run in order.push(*arguments) for event in run]


def test_segments_come_by_their_start_and_progress_never_lies_inside_one():
    push = two_channels(live=True)
    push(0, [TurnStarted(10), Partial(said(10, 20).segment, 0)])
    assert push(1, [said(30, 40), Progress(60)]) == []
    merged = push(0, [said(10, 90)]) + push(1, [Progress(100)])
    assert [(channel, type(event), event.until_sample) for channel, event in merged] == [
        (0, Final, 0),
        (1, Final, 10),
        (1, Progress, 10),
        (1, Progress, 90),
    ]


def test_progress_advances_though_the_channels_never_pause_together():
    push, second = two_channels(live=False), 16_000
    for at in range(0, 200 * second, 10 * second):
        merged = push(0, [said(at, at + 10 * second)]) + push(1, [said(at + 5 * second, at + 15 * second)])
    assert merged[-1][1].until_sample >= 130 * second


def test_a_silent_channel_delays_a_recording_but_not_live_text():
    assert len(two_channels(live=True)(1, [said(30, 40)])) == 1
    push = two_channels(live=False)
    assert push(1, [said(30, 40)]) == []
    assert [channel for channel, _ in push(0, [], True)] == [1]


def test_removing_a_leak_adds_no_sound_to_a_digital_silence():
    played = np.concatenate([sample("sentence").audio, silence(3)]) / 4
    microphone = np.roll(played, 900) / 4
    heard = CrosstalkGate(2).apply(np.stack([microphone, played]))[0]
    assert not heard[np.flatnonzero(microphone)[-1] + 512 :].any()
