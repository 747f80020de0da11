"""Headerless audio, in frames of any size, to samples."""

from functools import cache

import numpy as np
import numpy.typing as npt

from whisper_live.audio import SAMPLE_RATE, Samples

PCM_WIDTHS = {"float32": 4, "int16": 2, "uint8": 1, "mulaw": 1, "alaw": 1}
"""Bytes for one sample of one channel."""

_LOUDEST = 65536.0
"""Some clients send floats on the scale of 16-bit integers. What lies beyond even that is no audio."""


class Resampler:
    """Mono audio at `rate` to SAMPLE_RATE, with no seam between the pieces."""

    def __init__(self, rate: int) -> None:
        self._stream = None
        if rate != SAMPLE_RATE:
            import soxr

            self._stream = soxr.ResampleStream(rate, SAMPLE_RATE, 1, dtype="float32")

    def push(self, samples: Samples) -> Samples:
        return samples if self._stream is None else self._stream.resample_chunk(samples)

    def flush(self) -> Samples:
        """What the filter still holds. More may be pushed afterwards."""
        rest: Samples = np.zeros(0, np.float32)
        if self._stream is not None:
            rest = self._stream.resample_chunk(rest, last=True)
            self._stream.clear()
        return rest


class PcmDecoder:
    """Interleaved little-endian PCM. A frame may end in the middle of a sample."""

    def __init__(self, encoding: str, rate: int = SAMPLE_RATE, channels: int = 1) -> None:
        self._encoding = encoding
        self._channels = channels
        self._resampler = Resampler(rate)
        self._rest = b""

    def push(self, data: bytes) -> Samples:
        data = self._rest + data
        whole = len(data) - len(data) % (PCM_WIDTHS[self._encoding] * self._channels)
        self._rest = data[whole:]
        samples = to_floats(data[:whole], self._encoding)
        if self._channels > 1:
            samples = samples.reshape(-1, self._channels).mean(axis=1)
        return self._resampler.push(samples)

    def flush(self) -> Samples:
        return self._resampler.flush()


def to_floats(data: bytes, encoding: str) -> Samples:
    if encoding == "float32":
        floats = np.frombuffer(data, "<f4")
        with np.errstate(invalid="ignore"):
            return np.where(np.abs(floats) <= _LOUDEST, floats, np.float32(0))  # NaN compares false.
    if encoding == "int16":
        return np.asarray(np.frombuffer(data, "<i2") * np.float32(1 / 32768), np.float32)
    return _byte_values(encoding)[np.frombuffer(data, np.uint8)]


@cache
def _byte_values(encoding: str) -> npt.NDArray[np.float32]:
    """What each byte stands for. The two companded encodings are those of G.711."""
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
