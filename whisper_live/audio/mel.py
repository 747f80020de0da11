"""Mel filters, and Whisper's log-mel spectrogram."""

from functools import cache

import numpy as np
import numpy.typing as npt

from whisper_live.audio import SAMPLE_RATE, Samples

FFT_SAMPLES = 400
HOP_SAMPLES = 160
POWER_FLOOR = 1e-10
DYNAMIC_RANGE_DECADES = 8.0


@cache
def mel_filters(bins: int, fft_samples: int = FFT_SAMPLES) -> npt.NDArray[np.float32]:
    """Slaney's area-normalised triangles, as [bins, fft_samples // 2 + 1]."""
    # The scale is linear up to 1 kHz (mel 15), and logarithmic above.
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2 / 1000) / log_step, bins + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(log_step * (mels - 15)))[:, None]
    low, peak, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(fft_samples, 1 / SAMPLE_RATE)
    triangles = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).clip(min=0)
    return np.asarray(triangles * 2 / (high - low), np.float32)


def mel_energy(spectrum: npt.NDArray[np.complexfloating], bins: int) -> npt.NDArray[np.floating]:
    """The power in each mel band, as [frames, bins], of a real FFT's [frames, frequencies]."""
    power = spectrum.real**2 + spectrum.imag**2
    # The filters are 97% zeros. A matrix product would also wake BLAS threads, which spin on the model's cores.
    filters = mel_filters(bins, 2 * (spectrum.shape[1] - 1))
    rows, columns = np.nonzero(filters)
    return np.add.reduceat(power[:, columns] * filters[rows, columns], np.searchsorted(rows, range(bins)), axis=1)


def log_mel(samples: Samples, bins: int, frames: int) -> npt.NDArray[np.float32]:
    """The spectrogram, as [bins, frames], of `samples` followed by silence."""
    heard = min(frames, (len(samples) + FFT_SAMPLES // 2) // HOP_SAMPLES + 1)
    signal = np.zeros(min(frames, heard + 2) * HOP_SAMPLES, np.float32)
    signal[: len(samples)] = samples[: len(signal)]
    signal = np.pad(signal, FFT_SAMPLES // 2, mode="reflect")
    windows = np.lib.stride_tricks.sliding_window_view(signal, FFT_SAMPLES)[::HOP_SAMPLES][:heard]
    spectrum = np.fft.rfft(windows * np.hanning(FFT_SAMPLES + 1)[:-1].astype(np.float32))
    energy = mel_energy(spectrum, bins)

    mel = np.full((bins, frames), np.log10(POWER_FLOOR), np.float32)
    mel[:, :heard] = np.log10(np.maximum(energy.T, POWER_FLOOR))
    np.maximum(mel, mel.max() - DYNAMIC_RANGE_DECADES, out=mel)
    mel += 4
    mel /= 4
    return mel
