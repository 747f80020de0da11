import io

import numpy as np
import pytest
import soundfile
import soxr

from tests.audio.recordings import decoded, in_pieces, pushed
from tests.support import recorded, sample
from whisper_live.audio.format import AudioFormat, Int16Detector, to_floats
from whisper_live.audio.stream import StreamDecoder
from whisper_live.errors import AudioError


@pytest.mark.parametrize(
    ("encoding", "subtype"), [("mulaw", "ULAW"), ("alaw", "ALAW"), ("uint8", "PCM_U8"), ("int16", "PCM_16")]
)
def test_every_byte_means_what_libsndfile_says(encoding, subtype):
    data = bytes(range(256))
    expected, _ = soundfile.read(
        io.BytesIO(data), format="RAW", subtype=subtype, samplerate=8000, channels=1, dtype="float32"
    )
    np.testing.assert_array_equal(to_floats(data, encoding), expected)


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (16000, 1), (44100, 2), (192000, 6)])
def test_pieces_of_any_size_give_the_same_samples_as_the_whole(rate, channels):
    source = soxr.resample(sample("yes").audio, 16000, rate)
    [samples] = decoded(in_pieces(np.repeat(source, channels).tobytes()), "float32", rate, channels)
    np.testing.assert_allclose(samples, soxr.resample(source, rate, 16000), atol=1e-5)


def test_channels_can_be_kept_separate():
    source = soxr.resample(sample("yes").audio, 16000, 8000)
    frames = np.c_[source, source[::-1]]
    channels = decoded(in_pieces(frames.tobytes()), "float32", 8000, 2, separate=True)
    np.testing.assert_allclose(channels, soxr.resample(frames, 8000, 16000).T, atol=1e-5)


def test_nan_and_infinity_become_silence():
    assert to_floats(np.array([np.nan, 0.5, np.inf, -np.inf], "<f4").tobytes(), "float32").tolist() == [0, 0.5, 0, 0]


@pytest.mark.parametrize("level", [1, 0.002])
def test_int16_is_told_from_float32(level):
    audio = sample("sentence").audio[8000:9600] * level
    assert not any(Int16Detector().silenced((audio * 32767).astype("<i2").tobytes()))
    for floats in (audio, audio * 32767, audio * 1e-30, audio * 0, audio * np.nan):
        assert Int16Detector().silenced(floats.tobytes()) == floats.tobytes()


@pytest.mark.parametrize("container_format", ["webm", "ogg"])
def test_a_recording_is_decoded_while_it_arrives(container_format):
    audio = sample("sentence").audio
    decoder = StreamDecoder(AudioFormat(), declared=False)
    data = recorded(audio, container_format)
    [early] = np.concatenate(pushed(decoder, [data[:20], *in_pieces(data[20:])]), axis=1)
    [samples] = np.concatenate([[early], *decoder.finish()], axis=1)
    assert len(early) > len(audio) - 4000
    assert len(samples) == pytest.approx(len(audio), abs=400)
    assert np.corrcoef(samples[: len(audio) - 400], audio[:-400])[0, 1] > 0.9


def test_a_recording_that_stops_within_a_packet_gives_what_it_has():
    data = recorded(sample("sentence").audio, "webm")
    assert decoded([data[: len(data) // 2 + 7]]).size > 14000


def test_a_recording_without_its_header_is_an_error_that_says_so():
    with pytest.raises(AudioError, match="first byte"):
        decoded([recorded(sample("sentence").audio, "webm")[1000:]])


def test_a_playlist_opens_no_file():
    with pytest.raises(AudioError):
        decoded([b"ffconcat version 1.0\nfile tests/samples/yes.flac\n"])
