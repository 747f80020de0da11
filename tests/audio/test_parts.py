import gc
import io
from functools import cache

import av
import numpy as np
import psutil
import pytest

from tests.audio.recordings import wav
from tests.client.media import encode
from tests.support import sample
from whisper_live.audio import parts
from whisper_live.audio.files import AudioFile
from whisper_live.audio.track import Track
from whisper_live.audio.workers import Workers


@pytest.fixture(autouse=True)
def _short_parts(monkeypatch):
    monkeypatch.setattr(parts, "_PART_BYTES", range(50_000, 50_000))


@cache
def written(container, rate, layout):
    audio = sample("unbroken").audio[: 16_000 * (20 if rate > 16_000 else 30)]
    return encode(audio, container, "libmp3lame" if container == "mp3" else container, rate, layout)


def read(data, threads=0, separate=False):
    with AudioFile(io.BytesIO(data)) as file, Workers(threads or 1) as workers:
        chunks = list(file.read_channels(separate, 7, workers if threads else None))
    return np.concatenate(chunks, axis=1), file.warnings


@pytest.mark.parametrize(
    ("kind", "separate"),
    [(("flac", 16_000, "mono"), False), (("mp3", 16_000, "stereo"), True)],
)
def test_parts_give_the_samples_of_the_whole_with_any_number_of_threads(kind, separate, monkeypatch):
    expected, _ = read(written(*kind), separate=separate)
    monkeypatch.delattr(Track, "blocks")  # There is no falling back.
    channels, warnings = read(written(*kind), 3, separate)
    assert warnings == []
    assert 0 <= channels.shape[1] - expected.shape[1] < 1200, "only an MP3 encoder's padding may be added"
    np.testing.assert_allclose(channels[:, : expected.shape[1] - 200], expected[:, :-200], atol=1e-4)
    np.testing.assert_array_equal(read(written(*kind), 1, separate)[0], channels)


@pytest.mark.parametrize("container", ["flac", "mp3"])
def test_resampled_parts_are_off_by_less_than_a_sample(container, monkeypatch):
    data = written(container, 44_100, "mono")
    [expected], _ = read(data)
    monkeypatch.delattr(Track, "blocks")
    [audio], _ = read(data, 2)
    assert -1 <= len(audio) - len(expected) < 500
    steps = np.abs(np.diff(expected)).mean()
    assert np.abs(audio[: len(expected) - 1] - expected[:-1]).mean() < steps


@pytest.mark.parametrize("kind", [("flac", 16_000, "mono"), ("mp3", 16_000, "stereo")])
@pytest.mark.parametrize("fault", ["cut", "hole", "joined"])
def test_an_irregular_file_gives_what_it_gives_without_threads(kind, fault):
    data = written(*kind)
    middle = len(data) * 2 // 3
    data = {
        "cut": data[:middle],
        "hole": data[:middle] + b"\x55" * 9000 + data[middle + 9000 :],
        "joined": data + written(kind[0], 44_100, "mono"),
    }[fault]
    (expected, expected_warnings), (channels, warnings) = read(data), read(data, 2)
    assert warnings == expected_warnings
    np.testing.assert_allclose(channels, expected, atol=1e-4)


def test_a_part_that_holds_too_much_audio_is_not_decoded_at_once(monkeypatch):
    monkeypatch.setattr(parts, "_MAX_PART_SAMPLES", 16_000 * 20)
    speech = sample("unbroken").audio[: 16_000 * 15]
    audio = np.r_[speech, np.zeros(16_000 * 60), speech]
    file = AudioFile(io.BytesIO(wav(audio, form="FLAC")))
    with file, Workers(1) as workers, pytest.raises(parts.IrregularFileError):
        list(parts.decode_parts(file._reader, file._track, False, workers))
    np.testing.assert_allclose(read(wav(audio, form="FLAC"), 2)[0][0], audio, atol=1e-4)


def test_parts_are_freed_without_the_garbage_collector():
    def alive():
        return sum(type(one) in (av.filter.Graph, av.AudioFrame) for one in gc.get_objects())

    data = written("mp3", 16_000, "stereo")
    gc.collect()
    gc.disable()
    try:
        descriptor_count, object_count = psutil.Process().num_fds(), alive()
        read(data, 2)
        assert psutil.Process().num_fds() <= descriptor_count
        assert alive() <= object_count
    finally:
        gc.enable()
