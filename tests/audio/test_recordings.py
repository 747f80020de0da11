"""Recordings as people make them give all their speech at the right time, from a file and from a socket."""

import io
import itertools
import os
import threading
import tracemalloc
from types import SimpleNamespace

import av
import numpy as np
import pytest
import soundfile
import soxr

from tests.audio.recordings import (
    Pipe,
    arecord_s24,
    as_file,
    as_messages,
    chained_ogg,
    decoded,
    piped,
    pushed,
    read,
    wav,
    with_gap,
)
from tests.client.media import encode, likeness
from tests.harness import until
from tests.support import sample
from whisper_live.audio import stream, to_seconds
from whisper_live.audio.files import AudioFile
from whisper_live.audio.format import CONTAINER, AudioFormat
from whisper_live.audio.stream import StreamDecoder
from whisper_live.errors import AudioError

FRAGMENTED = {"movflags": "empty_moov+default_base_moof", "frag_duration": "500000"}
ID3V1 = b"TAG" + b"A title".ljust(125, b"\0")
by_each_route = pytest.mark.parametrize("route", [as_file, as_messages])


@pytest.fixture
def speech():
    return sample("story").audio[:48_000]


def id3v2(content):
    return b"ID3\4\0\0" + bytes(len(content) >> shift & 0x7F for shift in (21, 14, 7, 0)) + content


@by_each_route
@pytest.mark.parametrize("right", [-1, -0.8, 0, 1])
def test_stereo_sides_never_cancel(speech, route, right):
    audio = route(wav(np.c_[speech, right * speech]))
    assert np.dot(audio, speech) / np.dot(speech, speech) == pytest.approx((1 + abs(right)) / 2, abs=0.02)


def test_raw_stereo_with_an_offset_on_each_side_does_not_cancel(speech):
    for left, right in (0.3, -0.3), (0.3, 0.3):
        for sign in 1, -1:
            frames = np.c_[0.05 * speech + left, sign * 0.05 * speech + right].astype("<f4")
            [audio] = decoded([frames.tobytes()], "float32", channels=2)
            assert likeness(np.diff(audio).clip(-0.05, 0.05), np.diff(speech)) > 0.9


@by_each_route
@pytest.mark.parametrize(("layout", "count"), [("5.1", 6), ("7.1", 8), (None, 6)])
def test_dialogue_in_the_centre_stands_out_and_speech_elsewhere_is_kept(speech, route, layout, count):
    def written(channels):
        return piped([channels], "matroska", "flac", 16_000, layout) if layout else wav(channels)

    channels = np.random.default_rng(0).normal(0, speech.std(), (len(speech), count))
    channels[:, 2] = speech / 2
    assert likeness(route(written(channels)), speech) > 0.9
    channels[:] = 0
    channels[:, 0] = channels[:, 1] = speech
    audio = route(written(channels))
    assert likeness(audio, speech) > 0.99
    assert np.abs(audio).max() > 0.03


@by_each_route
@pytest.mark.parametrize("layout", ["5.1", None])
def test_dialogue_stands_out_against_music(speech, route, layout):
    beats = np.random.default_rng(0).normal(0, 3 * speech.std(), (len(speech), 6))
    channels = beats * (np.arange(len(speech)) % 8000 < 2000)[:, None]
    channels[:, 2], channels[:, 3] = speech, 0.2 * np.sin(np.arange(len(speech)) / 50)
    audio = route(piped([channels / 2], "matroska", "flac", 16_000, layout) if layout else wav(channels / 2))
    assert likeness(audio[8000:], speech[8000:]) > 0.9


@by_each_route
@pytest.mark.parametrize(
    ("form", "inputs", "hissing"),
    [
        ("WAV", (0, 1), 6),
        ("FLAC", (0, 1), 6),
        ("WAV", (2, 0), 6),
        ("FLAC", (2, 5), 6),
        ("WAV", (2, 1), 3),
        ("AAC", (0, 1), 6),
    ],
)
def test_six_microphones_are_not_surround_sound(speech, route, form, inputs, hissing):
    """Two people take turns on two `inputs`, and the first few inputs are switched on and have hiss."""
    channels = np.random.default_rng(0).normal(0, 0.003, (2 * len(speech), 6)) * (np.arange(6) < hissing)
    for turn, channel in zip(np.split(channels, 2), inputs, strict=True):
        turn[:, channel] += speech / 2
    audio = route(piped([channels], "matroska", "aac", 16_000, "5.1") if form == "AAC" else wav(channels, form=form))
    assert likeness(audio[-len(speech) :], speech) > 0.95


@pytest.mark.parametrize(
    ("extension", "subtype", "rate"),
    [
        *((extension, "ULAW", 8000) for extension in ("ul", "ulaw", "PCMU")),
        *((extension, "ALAW", 8000) for extension in ("al", "alaw")),
        ("gsm", "GSM610", 8000),
        ("sln", "PCM_16", 8000),
        ("sln16", "PCM_16", 16_000),
        ("sln44", "PCM_16", 44_100),
    ],
)
def test_the_extension_tells_the_encoding_of_a_telephone_recording(speech, tmp_path, extension, subtype, rate):
    path = tmp_path / f"call.{extension}"
    soundfile.write(path, soxr.resample(speech, 16_000, rate), rate, subtype, "LITTLE", "RAW")
    for audio, file in read(path), read(io.BytesIO(path.read_bytes()), file_name=path.name):
        assert (likeness(audio, speech) > 0.9, file.warnings) == (True, [])
    path.write_bytes(wav(speech))
    assert likeness(read(path)[0], speech) > 0.999, "a header counts for more than the name"


def test_the_default_track_is_read_and_another_can_be_chosen(speech):
    data = piped([speech[::-1], speech], "matroska", "flac", 16_000, default=1)
    assert likeness(as_messages(data), speech) > 0.99
    audio, file = read(io.BytesIO(data))
    assert likeness(audio, speech) > 0.99
    assert (file.track, file.tracks) == (2, ["1: flac, mono", "2: flac, mono, default"])
    assert likeness(read(io.BytesIO(data), track=1)[0], speech[::-1]) > 0.99
    assert "only track 2 is transcribed" in file.other_tracks_warning
    for track, expected, warning_count in (None, speech, 1), (1, speech[::-1], 0):
        decoder = StreamDecoder(AudioFormat(CONTAINER), track=track)
        [audio] = np.concatenate([*decoder.push(data), *decoder.finish()], axis=1)
        assert (likeness(audio, expected) > 0.99, len(decoder.warnings)) == (True, warning_count)
    with pytest.raises(AudioError, match="no audio track 2"):
        decoded([speech.tobytes()], "float32", track=2)
    for missing in 0, 3:
        with pytest.raises(AudioError, match=f"no audio track {missing}. It has 1: flac"):
            read(io.BytesIO(data), track=missing)


@by_each_route
def test_lost_packets_do_not_make_later_audio_early(speech, route):
    audio = np.r_[speech / 4, 0.9 * np.sin(np.arange(3200) / 4)]
    result = route(piped([audio], "webm", "libopus", keep=lambda index: index % 7 != 3))
    assert to_seconds(np.argmax(np.abs(result) > 0.6)) == pytest.approx(to_seconds(len(speech)), abs=0.07)


@pytest.mark.parametrize(
    ("container", "codec", "seekable"),
    [("webm", "libopus", True), ("webm", "libopus", False), ("mp4", "aac", True), ("matroska", "flac", True)],
)
def test_a_long_gap_keeps_its_length(speech, container, codec, seekable):
    with AudioFile(io.BytesIO(with_gap(speech, 700, container, codec, seekable))) as file:
        assert to_seconds(sum(chunk.size for chunk in file.read_channels())) == pytest.approx(706, abs=0.2)
    assert file.warnings == []


def test_a_gap_of_days_is_closed_with_a_warning(speech):
    data, decoder = with_gap(speech, 200_000, "webm", "libopus"), StreamDecoder(AudioFormat(CONTAINER))
    audio, file = read(io.BytesIO(data))
    assert len(audio) == pytest.approx(sum(piece.size for piece in [*decoder.push(data), *decoder.finish()]), abs=9)
    assert to_seconds(len(audio)) == pytest.approx(6, abs=0.2)
    for [warning] in file.warnings, decoder.warnings:
        assert "gap of 200000 s" in warning


@by_each_route
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "PCM_32", "FLOAT", "ULAW"])
def test_big_endian_wav(speech, route, subtype):
    np.testing.assert_allclose(route(wav(np.c_[speech, speech], subtype, endian="BIG")), speech, atol=0.02)


@by_each_route
@pytest.mark.parametrize("top_byte", ["sign", "zero"])
def test_24_bits_in_four_bytes(speech, route, top_byte):
    np.testing.assert_allclose(route(arecord_s24(speech, top_byte)), speech, atol=1e-4)


def test_an_avi_is_recognised_in_messages(speech):
    decoder = StreamDecoder(AudioFormat(), declared=False)
    pieces = [*pushed(decoder, [piped([speech], "avi", "mp3")]), *decoder.finish()]
    assert (likeness(np.concatenate(pieces, axis=1)[0], speech) > 0.95, decoder.warnings) == (True, [])


def test_fragmented_mp4_is_decoded_while_it_arrives(speech):
    data = piped([speech], "mp4", "aac", options=FRAGMENTED)
    assert likeness(as_messages(data), speech) > 0.95
    decoder = StreamDecoder(AudioFormat(CONTAINER))
    assert sum(piece.size for piece in pushed(decoder, [data[: len(data) // 2]])) > 16_000
    decoder.close()


def test_a_socket_holds_an_mp4_with_its_index_at_the_end_up_to_a_limit(speech, monkeypatch):
    assert likeness(as_messages(encode(speech, "mp4", "aac")), speech) > 0.95
    monkeypatch.setattr(stream, "_MAX_HELD_BYTES", 10_000)
    with pytest.raises(AudioError, match="index at the end"):
        as_messages(encode(speech, "mp4", "aac"))


@pytest.mark.parametrize(
    "write",
    [
        wav,
        lambda audio: wav(audio, "PCM_24", form="WAVEX"),
        lambda audio: wav(audio, form="FLAC"),
        lambda audio: piped([audio], "webm", "libopus"),
        lambda audio: piped([audio], "ogg", "libopus"),
        lambda audio: piped([audio], "mp4", "aac", options=FRAGMENTED),
    ],
)
def test_a_whole_file_in_each_message(speech, write):
    parts = np.split(speech, 3)
    files = [write(part) for part in parts]
    [audio] = decoded(files, "float32", declared=False)
    assert to_seconds(len(audio)) == pytest.approx(3, abs=0.15)
    for part, result in zip(parts, np.array_split(audio, 3), strict=True):
        assert likeness(result, part) > 0.85
    np.testing.assert_array_equal(decoded([b"".join(files)])[0], audio)


JOINED = {
    "ogg": chained_ogg,
    "opus": lambda audio: b"".join(encode(audio, "ogg", "libopus", layout=one) for one in ("mono", "stereo", "mono")),
    "mp4": lambda audio: b"".join(encode(audio, "mp4", "aac", rate) for rate in (44_100, 16_000, 48_000)),
    "fragmented mp4": lambda audio: piped([audio], "mp4", "aac", options=FRAGMENTED) * 3,
    "webm": lambda audio: encode(audio, "webm", "libopus") * 3,
    "a browser's webm": lambda audio: piped([audio], "webm", "libopus") * 3,
    "flac": lambda audio: b"".join(encode(audio, "flac", "flac", rate) for rate in (44_100, 16_000, 48_000)),
    "wav": lambda audio: b"".join(encode(audio, "wav", "pcm_s16le", rate) for rate in (44_100, 16_000, 48_000)),
}


@pytest.mark.parametrize("kind", JOINED)
def test_joined_files_are_read_to_the_end_by_every_route(speech, kind):
    data = JOINED[kind](speech := speech[:24_000])
    results = [read(opener(data)) for opener in (io.BytesIO, Pipe)]
    assert [file.warnings for _, file in results] == [[], []]
    for audio in *(audio for audio, _ in results), as_messages(data):
        assert to_seconds(len(audio)) == pytest.approx(4.5, abs=0.2)
        assert all(likeness(third, speech) > 0.9 for third in np.array_split(audio, 3))


@pytest.mark.parametrize("kind", ["ogg", "a browser's webm", "fragmented mp4", "mp4"])
def test_a_message_may_end_inside_the_header_of_the_next_file(speech, kind):
    data = JOINED[kind](speech[:8000])
    joint, whole = data.index(data[:12], 1), decoded([data])
    for cut in range(joint - 1, joint + 16, 2):
        decoder = StreamDecoder(AudioFormat(CONTAINER))
        pieces = [*pushed(decoder, [data[:cut], data[cut:]]), *decoder.finish()]
        assert (sum(piece.size for piece in pieces), decoder.warnings) == (whole.size, [])


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_pipe_that_claims_to_be_seekable_is_read_as_a_pipe(speech, wrapped):
    class WindowsPipe(io.FileIO):
        """Its seeks succeed and do nothing. One to the end may give the number of bytes that are waiting."""

        def seekable(self):
            return True

        def seek(self, _, whence=0):
            return 100 if whence == io.SEEK_END and not wrapped else 0

        def tell(self):
            return 0

    reading, writing = os.pipe()
    os.write(writing, encode(speech, "mp4", "aac", 16_000, "mono"))
    os.close(writing)
    with io.BufferedReader(WindowsPipe(reading)) as pipe:
        wrapper = SimpleNamespace(read=pipe.read, seek=pipe.seek, tell=pipe.tell, seekable=pipe.seekable)
        audio, file = read(wrapper if wrapped else pipe)
    assert (likeness(audio, speech) > 0.95, file.warnings) == (True, [])


def test_wav_files_that_were_joined(speech):
    data = wav(speech[:16_001], "PCM_24") + wav(np.c_[speech, speech][16_001:], "FLOAT")
    np.testing.assert_allclose(as_file(data), speech, atol=1e-4)


@pytest.mark.parametrize(
    ("container", "codec"),
    [
        ("mp3", "libmp3lame"),
        ("adts", "aac"),
        ("flac", "flac"),
        ("ogg", "libopus"),
        ("webm", "libopus"),
        ("avi", "libmp3lame"),
        ("mpegts", "mp2"),
    ],
)
def test_a_whole_file_is_not_called_damaged(speech, container, codec):
    speech = speech[:24_000]
    whole = encode(speech, container, codec, layout="mono")
    for data in piped([speech], container, codec), whole + bytes(2000), whole + bytes(300_000), whole + ID3V1:
        assert likeness(as_file(data), speech) > 0.9


@pytest.mark.parametrize("opener", [io.BytesIO, Pipe])
def test_joined_mp3_files_with_tags_and_pictures_are_whole(speech, opener):
    tag = id3v2(np.random.default_rng(0).bytes(60_000))
    halves = [encode(half, "mp3", "libmp3lame", options={"id3v2_version": "0"}) for half in np.split(speech, 2)]
    audio, file = read(opener(b"".join(tag + half + ID3V1 for half in halves)))
    assert file.warnings == []
    assert to_seconds(len(audio)) == pytest.approx(3, abs=0.15)


@pytest.mark.parametrize(("container", "codec"), [("flac", "flac"), ("mp3", "libmp3lame")])
def test_damage_in_the_middle_is_reported_on_both_routes(speech, container, codec):
    data = bytearray(encode(speech, container, codec, layout="mono"))
    data[len(data) // 2 : len(data) // 2 + 900] = b"\x55" * 900
    assert "damaged" in read(io.BytesIO(data))[1].warnings[0]
    decoder = StreamDecoder(AudioFormat(CONTAINER))
    assert sum(piece.size for piece in [*decoder.push(bytes(data)), *decoder.finish()]) > 0.9 * len(speech)
    assert "damaged" in decoder.warnings[0]


@by_each_route
@pytest.mark.parametrize("value", [np.nan, np.inf, 30_000, -1e30])
@pytest.mark.parametrize("where", [slice(0, 1), slice(20_000, 20_001), slice(20_000, 23_000)])
def test_wild_samples_cost_only_themselves(speech, route, value, where):
    broken, expected = speech.copy(), speech.copy()
    broken[where], expected[where] = value, 0
    np.testing.assert_allclose(route(wav(broken, "FLOAT")), expected, atol=1e-6)


def test_floats_on_the_scale_of_integers_are_not_wild(speech):
    [audio] = decoded([part.tobytes() for part in np.split(speech * 32_768, 30)], "float32")
    np.testing.assert_array_equal(audio, speech * 32_768)


@pytest.mark.parametrize("message_bytes", [64, 6400, 10**6])
def test_a_stretch_of_int16_silences_only_itself(speech, message_bytes):
    data = speech.tobytes() + (speech[16_000:32_000] * 32_767).astype("<i2").tobytes() + speech.tobytes()
    decoder = StreamDecoder(AudioFormat())
    messages = [data[at : at + message_bytes] for at in range(0, len(data), message_bytes)]
    [audio] = np.concatenate(pushed(decoder, messages), axis=1)
    np.testing.assert_array_equal(audio[:47_000], speech[:47_000])
    assert np.count_nonzero(audio[48_600:55_400]) == 0
    np.testing.assert_array_equal(audio[-47_000:], speech[-47_000:])
    [warning] = decoder.warnings
    assert "int16" in warning


@by_each_route
def test_a_sample_rate_that_no_speech_has_is_refused(route):
    with pytest.raises(AudioError, match="sample rate of 100 Hz"):
        route(wav(np.zeros(100 * 3600), rate=100, form="FLAC"))


def test_one_message_that_holds_an_hour_is_decoded_a_little_at_a_time():
    data = wav(np.zeros(4000 * 3600, np.int16), rate=4000, form="FLAC")
    before, decoder = set(threading.enumerate()), StreamDecoder(AudioFormat(CONTAINER))
    tracemalloc.start()
    lengths = [piece.size for piece in itertools.islice(decoder.push(data), 200)]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert to_seconds(max(lengths)) < 5
    assert peak_bytes < 5e6
    [thread] = set(threading.enumerate()) - before
    decoder.close()
    until(lambda: not thread.is_alive())


def test_a_packet_of_thousands_of_frames_is_not_decoded():
    file = io.BytesIO()
    with av.open(io.BytesIO(wav(np.zeros(16_000 * 120), form="FLAC"))) as source, av.open(file, "w", "matroska") as out:
        packet = av.Packet(b"".join(map(bytes, source.demux())))
        packet.stream, packet.pts = out.add_stream_from_template(source.streams.audio[0]), 0
        out.mux(packet)
    with pytest.raises(AudioError, match="no audio that can be decoded"):
        as_file(file.getvalue())


@pytest.mark.parametrize("form", ["WAV", "RF64", "W64", "AIFF"])
def test_zeros_after_a_file_are_not_searched_for_chunks(speech, form):
    class Counted(io.BytesIO):
        seeks = 0

        def seek(self, *arguments):
            self.seeks += 1
            return super().seek(*arguments)

    file = Counted(wav(speech, form=form) + bytes(1_000_000))
    np.testing.assert_allclose(read(file)[0][: len(speech)], speech, atol=1e-4)
    assert file.seeks < 20_000
