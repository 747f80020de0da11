"""The encodings in which a client may send audio, and the values of raw PCM samples."""

import io
from dataclasses import dataclass
from functools import cache

import numpy as np
import numpy.typing as npt
import soundfile

from whisper_live.audio import SAMPLE_RATE

CONTAINER = "container"
PCM_WIDTHS = {"float32": 4, "int16": 2, "uint8": 1, "mulaw": 1, "alaw": 1}
"""Bytes for one sample of one channel."""
MIN_RATE, MAX_RATE = 8_000, 192_000
MAX_CHANNELS = 32

_MAX_FLOAT = 65536.0
"""Some clients send floats on the scale of 16-bit integers. A larger value is not audio."""
_USUAL_TOP_BYTES = bytes([*range(0x48), *range(0x80, 0xC8)])
"""The last byte of each float32 that is not enormous."""
_JUDGED_BYTES, _MIN_JUDGED_BYTES = 2048, 128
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
    """The value of each byte in an 8-bit encoding."""
    codes, subtype = io.BytesIO(bytes(range(256))), {"uint8": "PCM_U8", "mulaw": "ULAW", "alaw": "ALAW"}[encoding]
    values, _ = soundfile.read(codes, dtype="float32", format="RAW", subtype=subtype, samplerate=MIN_RATE, channels=1)
    return np.asarray(values)


class Int16Detector:
    """Finds 16-bit integers in a stream that should be float32.

    Every second integer is then read as an exponent: a negative one makes the float enormous or NaN, and a positive
    one makes it minute. No real signal has many of both.
    """

    def __init__(self) -> None:
        self.detected = False
        """Whether any have been found so far."""
        self._inside = False
        self._recent = b""
        """The end of the last piece, which helps to judge a very short one."""

    def silenced(self, data: bytes) -> bytes:
        """These whole floats, with zeros for each stretch of integers. Real floats after such a stretch are kept."""
        recent, self._recent = self._recent, (self._recent + data[-_MIN_JUDGED_BYTES:])[-_MIN_JUDGED_BYTES:]
        if not self._inside and not data[3::4].translate(None, _USUAL_TOP_BYTES):
            return data
        pieces = []
        for at in range(0, len(data), _JUDGED_BYTES):
            piece = data[at : at + _JUDGED_BYTES]
            recent = (recent + piece)[-max(len(piece), _MIN_JUDGED_BYTES) :]
            with np.errstate(invalid="ignore"):
                size = np.abs(np.frombuffer(recent, "<f4"))
                enormous, minute = np.mean(~(size < 1e5)), np.mean((size > 0) & (size < 1e-10))
            if len(recent) >= _MIN_JUDGED_BYTES and min(enormous, minute) > _MIN_EXTREME_SHARE:
                self._inside = self.detected = True
            elif enormous + minute < _MIN_EXTREME_SHARE:
                self._inside = False
            pieces.append(bytes(len(piece)) if self._inside else piece)
        return b"".join(pieces)
