import io

import numpy as np
import pytest

from tests.audio.recordings import wav
from tests.support import recordings, sample, silence
from whisper_live.audio.files import AudioFile
from whisper_live.audio.level import levelled
from whisper_live.audio.recording import score_recording
from whisper_live.audio.silero import load_silero
from whisper_live.audio.vad import FRAME_SAMPLES, Vad, VadStream


@pytest.fixture(scope="module")
def vad():
    return Vad(recording_threads=3)


def scored(vad, audio):
    return vad.score([(VadStream(), audio.astype(np.float32))])[0]


def whispered(speech):
    """The speech's spectral envelope on noise, with no pitch."""
    window, noise = np.hanning(400), np.random.default_rng(0).normal(size=len(speech))
    result, speech = np.zeros(len(speech)), np.diff(speech, prepend=0)
    for at in range(0, len(speech) - 400, 100):
        cepstrum = np.fft.irfft(np.log(np.abs(np.fft.rfft(speech[at : at + 400] * window)) + 1e-6))
        cepstrum[30:-29] = 0
        envelope = np.exp(np.fft.rfft(cepstrum).real)
        result[at : at + 400] += np.fft.irfft(np.fft.rfft(noise[at : at + 400] * window) * envelope) * window
    return result * speech.std() / result.std()


def test_the_rebuilt_network_gives_what_silero_gives():
    from faster_whisper.vad import get_vad_model

    audio = sample("story").audio[: FRAME_SAMPLES * 200]
    encoder, decoder = load_silero()
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(audio, (64, 0)), 576)[::FRAME_SAMPLES]
    [features] = encoder.run(None, {"windows": windows * 4, "gain": np.full((200, 1), 0.25, np.float32)})
    blank = np.zeros((1, 1, 128), np.float32)
    speech, _, _ = decoder.run(None, {"features": features[:, None], "hidden": blank, "cell": blank})
    np.testing.assert_allclose(speech.ravel()[:-1], get_vad_model()(audio.copy())[:-1], atol=1e-4)


def test_streams_scored_together_and_in_pieces_get_what_each_gets_alone(vad):
    audios = [
        sample(name).audio[: FRAME_SAMPLES * 280] * level for name, level in [("story", 1), ("unbroken", 0.1)]
    ] * 2
    streams, sizes = [VadStream() for _ in audios], [1600, 1600, 700, 40_000]
    calls = [
        vad.score([(one, audio[at * size :][:size]) for one, audio, size in zip(streams, audios, sizes, strict=True)])
        for at in range(210)
    ]
    for audio, scores in zip(audios, zip(*calls, strict=True), strict=True):
        np.testing.assert_allclose(np.concatenate(scores), scored(vad, audio), atol=1e-4)
    assert all(len(stream.states) <= 2 for stream in streams)


def test_a_recording_scored_ahead_gets_what_a_live_stream_gets(vad):
    audio = np.resize(sample("story").audio, 16_000 * 101 + 7) * np.linspace(1, 0.1, 16_000 * 101 + 7, dtype="f4")
    with AudioFile(io.BytesIO(wav(audio, "FLOAT"))) as file:
        pieces, probabilities = zip(*score_recording(file, vad), strict=True)
    assert len(pieces) == 3
    np.testing.assert_array_equal(np.concatenate(pieces), audio)
    np.testing.assert_allclose(np.concatenate(probabilities), scored(vad, audio), atol=1e-4)


@pytest.mark.parametrize(("voice", "level"), [(np.asarray, 0.005), (whispered, 0.05)])
def test_a_quiet_voice_after_a_loud_one_is_heard(vad, voice, level):
    loud, quiet = sample("story").audio, voice(sample("sentence").audio) * level
    audio = np.r_[loud, silence(1), quiet] + np.random.default_rng(0).normal(0, 1e-5, len(loud) + 16_000 + len(quiet))
    assert np.mean(scored(vad, audio)[-len(quiet) // FRAME_SAMPLES :] > 0.35) > 0.6


def test_a_dc_offset_changes_nothing(vad):
    speech = sample("sentence").audio * 0.02
    np.testing.assert_allclose(scored(vad, speech + 0.3)[80:], scored(vad, speech)[80:], atol=0.3)
    assert np.mean(scored(vad, speech + 0.3) > 0.5) > 0.7
    window = np.r_[speech + 0.3, silence(0.2), speech + 0.3]
    np.testing.assert_allclose(levelled(window), levelled(np.r_[speech, silence(0.2), speech]), atol=1e-3)


@pytest.mark.parametrize("level", [0.5, 0.003])
def test_noise_after_a_voice_is_not_speech(vad, level):
    voice, time = sample("sentence").audio, np.arange(16_000 * 5) / 16_000
    white = np.random.default_rng(0).normal(size=len(time))
    hum = sum(np.sin(2 * np.pi * 50 * k * time) / k for k in range(1, 8))
    for noise in white, np.convolve(white, np.ones(30), "same"), hum:
        probabilities = scored(vad, np.r_[voice, silence(0.5), noise * level / np.abs(noise).max()])
        assert probabilities[-len(noise) // FRAME_SAMPLES :].max() < 0.5


def test_real_noise_and_music_are_not_speech(vad):
    for noise in recordings("noise/"):
        assert np.sum(scored(vad, noise.audio) > 0.5) < 3, f"{noise.path.name} would start an utterance"


def test_room_tone_in_a_pause_is_not_speech(vad):
    [reading] = recordings("read/clean-5105")
    assert scored(vad, reading.audio[: 16_000 * 6])[round(5.2 / 0.032) : round(5.8 / 0.032)].max() < 0.5
