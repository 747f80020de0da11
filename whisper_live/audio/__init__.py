"""Bytes and files to 16 kHz samples, and what is computed from them."""

from typing import TypeAlias

import numpy as np
import numpy.typing as npt

SAMPLE_RATE = 16_000

Samples: TypeAlias = npt.NDArray[np.float32]
"""Mono audio at SAMPLE_RATE, nominally within -1 and 1."""


def to_samples(seconds: float) -> int:
    return round(seconds * SAMPLE_RATE)


def to_seconds(samples: int) -> float:
    return samples / SAMPLE_RATE
