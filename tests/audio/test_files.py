import io
import socket
import struct
import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr

from tests.audio.recordings import Pipe, read, wav
from tests.client.media import encode, likeness, write
from tests.support import sample
from whisper_live.audio import to_seconds
from whisper_live.audio.files import AudioFile
from whisper_live.errors import AudioError

KINDS = {
    "wav": ("wav", "pcm_s16le", 44_100),
    "flac": ("flac", "flac", 96_000),
    "mp3": ("mp3", "libmp3lame", 44_100),
    "m4a": ("ipod", "aac", 44_100),
    "aac": ("adts", "aac", 22_050),
    "ogg": ("ogg", "libopus", 48_000),
    "webm": ("webm", "libopus", 48_000),
    "ts": ("mpegts", "aac", 48_000),
}


@pytest.fixture
def speech():
    return sample("story").audio


@pytest.mark.parametrize("opener", [io.BytesIO, Pipe])
@pytest.mark.parametrize("kind", KINDS)
def test_each_format_gives_its_audio(speech, kind, opener):
    audio, file = read(opener(encode(speech, *KINDS[kind])))
    assert audio.dtype == np.float32
    assert likeness(audio, speech) > 0.95
    assert to_seconds(len(audio)) == pytest.approx(to_seconds(len(speech)), abs=0.15)
    assert file.warnings == []
    if opener is io.BytesIO:
        assert file.duration_seconds == pytest.approx(to_seconds(len(speech)), rel=0.2)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "IMA_ADPCM"])
def test_wav_of_any_depth(speech, subtype):
    audio, file = read(io.BytesIO(wav(speech, subtype)))
    assert np.abs(audio[: len(speech)] - speech).mean() < 0.01
    assert file.warnings == []


@pytest.mark.parametrize(("rate", "channels", "form"), [(8_000, 1, "WAV"), (192_000, 2, "RF64"), (48_000, 10, "WAVEX")])
def test_any_rate_and_number_of_channels(speech, rate, channels, form):
    tracks = np.zeros((len(resampled := soxr.resample(speech, 16_000, rate)), channels))
    tracks[:, -1] = resampled
    audio, _ = read(io.BytesIO(wav(tracks, rate=rate, form=form)))
    assert abs(len(audio) - len(speech)) <= 2
    assert likeness(audio, speech) > 0.95


@pytest.mark.parametrize("opener", [io.BytesIO, Pipe])
@pytest.mark.parametrize("claimed", [0, 1000, 0x7FFFFFFF, 0x7FFFF000, 0xFFFFFFFF])
def test_a_wrong_or_streaming_wav_length_loses_nothing(speech, claimed, opener):
    data = bytearray(wav(speech))
    data[4:8], data[40:44] = struct.pack("<I", min(claimed + 36, 0xFFFFFFFF)), struct.pack("<I", claimed)
    audio, file = read(opener(data))
    np.testing.assert_allclose(audio, speech, atol=1e-3)
    assert file.warnings == []


@pytest.mark.parametrize("opener", [io.BytesIO, Pipe])
def test_tags_after_a_wavs_audio_are_not_played(speech, opener):
    data = bytearray(wav(speech) + b"id3 " + struct.pack("<I", 8000) + b"\x7f" * 8000)
    data[4:8] = struct.pack("<I", len(data) - 8)
    assert len(read(opener(data))[0]) == len(speech)


@pytest.mark.parametrize("name", ["x.wav", "x.png", "x", "concat:a|b", "a %d.jpg", "-é 語.m3u8"])
def test_the_name_does_not_matter(speech, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(encode(speech, *KINDS["mp3"]))
    assert likeness(read(name)[0], speech) > 0.95


@pytest.mark.parametrize("scale", [0.001, 32_768])
def test_any_level(speech, scale):
    audio, _ = read(io.BytesIO(wav(speech * scale, "FLOAT")))
    assert 0.09 < np.abs(audio).max() <= 1
    assert likeness(audio, speech) > 0.999


@pytest.mark.parametrize("container", ["mp4", "matroska"])
def test_a_videos_audio_keeps_its_place_beside_the_picture(speech, container):
    audio, file = read(io.BytesIO(encode(speech, container, "aac", video_seconds=15, delay_seconds=2)))
    assert to_seconds(len(audio) - len(speech)) == pytest.approx(2, abs=0.1)
    assert not audio[:30_000].any()
    assert file.warnings == []


def test_surround_sound_in_planes(speech):
    assert likeness(read(io.BytesIO(encode(speech[:32_000], "mp4", "aac", layout="7.1")))[0], speech[:32_000]) > 0.9


def test_a_format_may_change_midway(speech):
    audio, _ = read(io.BytesIO(encode(speech, "adts", "aac", 44_100) + encode(speech, "adts", "aac", 22_050, "mono")))
    assert likeness(audio[-len(speech) - 3000 :], speech) > 0.95


@pytest.mark.parametrize("kind", ["wav", "flac", "mp3", "ogg", "webm", "aac", "m4a"])
def test_a_truncated_file_gives_its_audio_and_a_warning(speech, kind, tmp_path):
    path = tmp_path / "cut"
    write(str(path), speech, *KINDS[kind], options={"movflags": "faststart"} if kind == "m4a" else None)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    audio, file = read(path)
    assert 0.4 < len(audio) / len(speech) < 0.7
    assert likeness(audio, speech[: len(audio)]) > 0.9
    [warning] = file.warnings
    assert "cut is truncated" in warning


def test_an_mp4_cut_before_its_index_says_so(speech):
    with pytest.raises(AudioError, match=r"truncated.*index"):
        read(io.BytesIO(encode(speech, *KINDS["m4a"])[:20_000]))


@pytest.mark.parametrize(
    "make", [bytes, lambda: b"Dear diary,\n" * 500, lambda: wav([]), lambda: encode(None, "mp4", None, video_seconds=1)]
)
def test_no_audio_says_so(make):
    with pytest.raises(AudioError, match="has no audio"):
        read(io.BytesIO(make()))


def test_a_path_that_cannot_be_read_names_the_cause(tmp_path):
    with pytest.raises(AudioError, match=r"nothing\.wav: No such file"):
        read(tmp_path / "nothing.wav")
    with pytest.raises(AudioError, match="Is a directory"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("list.ffconcat", "ffconcat version 1.0\nfile {}\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{}\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_in_a_file_object_opens_no_file_and_no_url(speech, tmp_path, monkeypatch, name, script):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.ts").write_bytes(encode(speech, *KINDS["ts"]))
    playlist = tmp_path / name
    playlist.write_text(script.format("private.ts"))
    assert likeness(read(playlist)[0], speech) > 0.95, "by its path, the playlist works"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        for target in "private.ts", tmp_path / "private.ts", f"http://127.0.0.1:{listener.getsockname()[1]}/a.ts":
            playlist.write_text(script.format(target))
            with playlist.open("rb") as upload, pytest.raises(AudioError):
                read(upload)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_memory_does_not_grow_with_the_file(tmp_path):
    soundfile.write(tmp_path / "long.flac", np.zeros(16_000 * 300, np.int16), 16_000)
    tracemalloc.start()
    with AudioFile(tmp_path / "long.flac") as file:
        samples = sum(map(len, file))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert samples == 16_000 * 300
    assert peak_bytes < samples  # a quarter of its size as floats
