"""The encodings in which a client may send audio, and the values of raw PCM samples."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import numpy.typing as npt

from whisper_live.audio import SAMPLE_RATE

CONTAINER = "container"
PCM_WIDTHS = {"float32": 4, "int16": 2, "uint8": 1, "mulaw": 1, "alaw": 1}
"""Bytes for one sample of one channel."""
MIN_RATE, MAX_RATE = 8_000, 192_000
MAX_CHANNELS = 32

_MAX_FLOAT = 65536.0
"""Some clients send floats on the scale of 16-bit integers. A larger value is not audio."""
_MIN_JUDGED_FLOATS = 32
_MIN_EXTREME_SHARE = 0.15


@dataclass(frozen=True, slots=True)
class AudioFormat:
    encoding: str = "float32"
    """A key of PCM_WIDTHS, or CONTAINER, whose header gives the rate and the channels."""
    rate: int = SAMPLE_RATE
    channels: int = 1


def to_floats(data: bytes, encoding: str) -> npt.NDArray[np.float32]:
    """The values of little-endian PCM samples, with full scale at 1."""
    if encoding == "float32":
        floats = np.frombuffer(data, "<f4")
        with np.errstate(invalid="ignore"):
            return np.where(np.abs(floats) <= _MAX_FLOAT, floats, np.float32(0))  # NaN compares false.
    if encoding == "int16":
        return np.asarray(np.frombuffer(data, "<i2") * np.float32(1 / 32768), np.float32)
    return _byte_values(encoding)[np.frombuffer(data, np.uint8)]


@cache
def _byte_values(encoding: str) -> npt.NDArray[np.float32]:
    """The value of each byte in an 8-bit encoding. Mu-law and A-law are those of G.711."""
    code = np.arange(256)
    if encoding == "uint8":
        return ((code - 128) / 128).astype(np.float32)
    code ^= 0xFF if encoding == "mulaw" else 0x55
    negative, exponent, step = code >= 128, (code >> 4) & 7, code & 15
    if encoding == "mulaw":
        value = np.where(negative, -1, 1) * (((step * 8 + 132) << exponent) - 132)
    else:
        value = np.where(negative, 1, -1) * np.where(exponent, (step * 16 + 264) << exponent >> 1, step * 16 + 8)
    return np.asarray(value / 32768, np.float32)


def is_int16(data: bytes) -> bool:
    """Whether bytes that should be float32 are 16-bit integers.

    Every second integer is then read as an exponent: a negative one makes the float enormous or NaN, and a positive
    one makes it minute. No real signal has many of both.
    """
    floats = np.frombuffer(data, "<f4", len(data) // 4)
    if len(floats) < _MIN_JUDGED_FLOATS:
        return False
    with np.errstate(invalid="ignore"):
        size = np.abs(floats)
        return bool(min(np.mean(~(size < 1e5)), np.mean((size > 0) & (size < 1e-10))) > _MIN_EXTREME_SHARE)
