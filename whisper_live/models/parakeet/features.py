"""What Parakeet's encoder reads: the normalised log-mel spectrogram, and the encodings of relative positions."""

import numpy as np

from whisper_live.audio import Samples
from whisper_live.audio.mel import HOP_SAMPLES, mel_energy
from whisper_live.models.tensor_files import Tensor

FFT_SAMPLES = 512
HANN_SAMPLES = 400
PREEMPHASIS = 0.97
POWER_OFFSET = 2.0**-24
"""Added before the logarithm."""
DEVIATION_OFFSET = 1e-5
"""Added to a band's deviation before the band is divided by it."""
SUBSAMPLING = 8
"""The mel frames in one of the encoder's frames."""


def frame_count(samples: int) -> int:
    """How many frames the encoder gives for so many samples."""
    return -(-(samples // HOP_SAMPLES) // SUBSAMPLING)


def log_mel(samples: Samples, bins: int) -> Tensor:
    """The spectrogram, as [len(samples) // HOP_SAMPLES, bins]. Each band has a mean of 0 and a deviation of 1."""
    signal = np.pad(np.append(samples[:1], samples[1:] - PREEMPHASIS * samples[:-1]), HANN_SAMPLES // 2)
    windows = np.lib.stride_tricks.sliding_window_view(signal, HANN_SAMPLES)[::HOP_SAMPLES]
    hann = np.hanning(HANN_SAMPLES).astype(np.float32)
    spectrum = np.fft.rfft(windows[: len(samples) // HOP_SAMPLES] * hann, FFT_SAMPLES)
    mel = np.log(mel_energy(spectrum, bins) + POWER_OFFSET, dtype=np.float64)
    return np.asarray((mel - mel.mean(axis=0)) / (mel.std(axis=0, ddof=1) + DEVIATION_OFFSET), np.float32)


def relative_positions(frames: int, width: int) -> Tensor:
    """The sinusoids of the distances from `frames - 1` down to `1 - frames`, as [2 * frames - 1, width]."""
    angles = np.arange(frames - 1, -frames, -1)[:, None] / 10000 ** (np.arange(0, width, 2) / width)
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(-1, width).astype(np.float32)
