"""Decoding of bytes and files to 16 kHz samples, and what is computed from the samples: level, mel, voice activity."""

from typing import TypeAlias

import numpy as np
import numpy.typing as npt

SAMPLE_RATE = 16_000

Samples: TypeAlias = npt.NDArray[np.float32]
"""Mono audio at SAMPLE_RATE, nominally within -1 and 1."""
Channels: TypeAlias = npt.NDArray[np.float32]
"""Audio at SAMPLE_RATE, as [channels, samples]. Mixed audio has one row."""


def to_samples(seconds: float) -> int:
    return round(seconds * SAMPLE_RATE)


def to_seconds(samples: int) -> float:
    return samples / SAMPLE_RATE
