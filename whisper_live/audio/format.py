"""How a client's audio is encoded, and how to tell that it is not."""

from dataclasses import dataclass

import numpy as np

from whisper_live.audio import SAMPLE_RATE

CONTAINER = "container"
MIN_RATE, MAX_RATE = 8_000, 192_000
MAX_CHANNELS = 32

_CONTAINER_MARKS = b"\x1a\x45\xdf\xa3", b"OggS", b"RIFF", b"fLaC"
_JUDGED_FLOATS = 32
_ODD_SHARE = 0.15


@dataclass(frozen=True, slots=True)
class AudioFormat:
    encoding: str = "float32"
    """A key of PCM_WIDTHS, or CONTAINER, whose header gives the rate and the channels."""
    rate: int = SAMPLE_RATE
    channels: int = 1


def begins_container(data: bytes) -> bool:
    return data.startswith(_CONTAINER_MARKS)


def is_int16(data: bytes) -> bool:
    """Whether bytes that should be float32 are 16-bit integers.

    Every second integer then stands where the exponent is: the negative ones make a float enormous or NaN,
    and the positive ones make it minute. No real signal is full of both.
    """
    floats = np.frombuffer(data, "<f4", len(data) // 4)
    if len(floats) < _JUDGED_FLOATS:
        return False
    with np.errstate(invalid="ignore"):
        size = np.abs(floats)
        return bool(min(np.mean(~(size < 1e5)), np.mean((size > 0) & (size < 1e-10))) > _ODD_SHARE)
