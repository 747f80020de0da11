import io
import random

import numpy as np
import pytest
import soundfile
import soxr

from tests.support import recorded, sample
from whisper_live.audio.container import ContainerDecoder
from whisper_live.audio.format import is_int16
from whisper_live.audio.pcm import PcmDecoder, to_floats
from whisper_live.errors import AudioError


def in_pieces(decoder, data, seed=0):
    chance, at, pieces = random.Random(seed), 0, []
    while at < len(data):
        size = chance.choice([0, 1, 3, 160, 511, 4097])
        pieces.append(decoder.push(data[at : at + size]))
        at += size
    return pieces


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
    decoder = PcmDecoder("float32", rate, channels)
    samples = np.concatenate([*in_pieces(decoder, np.repeat(source, channels).tobytes()), decoder.flush()])
    np.testing.assert_allclose(samples, soxr.resample(source, rate, 16000), atol=1e-5)


def test_nan_and_infinity_become_silence():
    assert to_floats(np.array([np.nan, 0.5, np.inf, -np.inf], "<f4").tobytes(), "float32").tolist() == [0, 0.5, 0, 0]


@pytest.mark.parametrize("level", [1, 0.002])
def test_int16_is_told_from_float32(level):
    audio = sample("sentence").audio[8000:9600] * level
    assert is_int16((audio * 32767).astype("<i2").tobytes())
    for floats in (audio, audio * 32767, audio * 1e-30, audio * 0, audio * np.nan):
        assert not is_int16(floats.astype("<f4").tobytes())


@pytest.mark.parametrize("container_format", ["webm", "ogg"])
def test_a_recording_is_decoded_while_it_arrives(container_format):
    audio = sample("sentence").audio
    decoder = ContainerDecoder()
    early = np.concatenate(in_pieces(decoder, recorded(audio, container_format)))
    samples = np.concatenate([early, decoder.finish()])
    assert len(early) > len(audio) - 4000
    assert len(samples) == pytest.approx(len(audio), abs=400)
    assert np.corrcoef(samples[: len(audio) - 400], audio[:-400])[0, 1] > 0.9


def test_a_recording_that_stops_within_a_packet_gives_what_it_has():
    data = recorded(sample("sentence").audio, "webm")
    decoder = ContainerDecoder()
    assert len(decoder.push(data[: len(data) // 2 + 7])) + len(decoder.finish()) > 14000


def test_a_recording_without_its_header_is_an_error_that_says_so():
    decoder = ContainerDecoder()
    with pytest.raises(AudioError, match="first byte"):
        [decoder.push(recorded(sample("sentence").audio, "webm")[1000:]), decoder.finish()]


def test_a_playlist_opens_no_file():
    decoder = ContainerDecoder()
    with pytest.raises(AudioError):
        [decoder.push(b"ffconcat version 1.0\nfile tests/samples/yes.flac\n"), decoder.finish()]
