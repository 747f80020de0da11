"""A channel that repeats another is muted, and a channel with a voice of its own never is."""

import io

import numpy as np
import pytest

from tests.audio.recordings import piped
from tests.support import sample
from whisper_live.audio.copies import CopyFilter
from whisper_live.audio.files import AudioFile

by_message_size = pytest.mark.parametrize("message_samples", [320, 16_000])


@pytest.fixture
def speech():
    return sample("story").audio[:80_000] / 2


def filtered(channels, message_samples):
    copies, channels = CopyFilter(len(channels)), np.array(channels, np.float32)
    messages = np.split(channels, range(message_samples, channels.shape[1], message_samples), axis=1)
    return np.concatenate([copies.apply(message) for message in messages], axis=1), copies.copies


def hiss(seed):
    return np.random.default_rng(seed).normal(0, 3e-4, 80_000)


@by_message_size
@pytest.mark.parametrize("gain", [1, -1, 0.7, 1.4])
def test_a_copy_is_muted_whatever_its_polarity_and_its_own_hiss(speech, gain, message_samples):
    (first, second), copies = filtered([speech + hiss(0), gain * speech + hiss(1)], message_samples)
    np.testing.assert_allclose(first, speech + hiss(0), atol=1e-6)
    assert (np.abs(second).max() < 0.005, copies) == (True, {1: 0})


@pytest.mark.parametrize("codec", ["aac", "libmp3lame", "libopus"])
def test_a_copy_is_found_after_lossy_coding(speech, codec):
    data = piped([np.c_[speech + hiss(0), 0.8 * speech + hiss(1)]], "matroska", codec, layout="stereo")
    with AudioFile(io.BytesIO(data)) as file:
        (_, second), copies = filtered(np.concatenate(list(file.read_channels(separate=True)), axis=1), 1600)
    assert (np.abs(second).max() < 0.005, copies) == (True, {1: 0})


@by_message_size
def test_one_voice_saying_different_things_and_crosstalk_are_left_alone(speech, message_samples):
    for channels in (
        [speech, np.roll(speech, 23_456)],
        [speech / 10, speech],
        [speech * 0, speech],
        [speech, speech * 0],
    ):
        result, copies = filtered(channels, message_samples)
        np.testing.assert_array_equal(result, channels)
        assert copies == {}


@by_message_size
def test_hiss_or_hum_that_two_sides_share_is_not_reported(speech, message_samples):
    for noise in hiss(0), 0.01 * np.sin(np.arange(80_000) / 50):
        channels = [np.r_[noise, speech + noise, noise, noise], np.r_[noise, noise, noise, speech + noise]]
        (_, second), copies = filtered(channels, message_samples)
        assert (np.sum(second[-80_000:] ** 2) > 0.98 * np.sum(channels[1][-80_000:] ** 2), copies) == (True, {})


@by_message_size
@pytest.mark.parametrize("level", [1, 0.03])
def test_a_caller_is_heard_right_after_an_announcement_on_both_channels(speech, level, message_samples):
    caller = level * speech[32_000:]
    (_, second), _ = filtered([np.r_[speech[:32_000], caller * 0], np.r_[speech[:32_000], caller]], message_samples)
    assert not second[1600:32_000].any()
    assert np.sum(second[32_000:] ** 2) > 0.97 * np.sum(caller**2)
