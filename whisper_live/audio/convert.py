"""The last step for all audio: from any sample rate and number of channels to 16 kHz, mixed or kept separate."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import soxr

from whisper_live.audio import SAMPLE_RATE, Channels


class Block(NamedTuple):
    """Decoded audio at its source's own rate."""

    samples: npt.NDArray[np.float32]
    """As [channels, samples]."""
    rate: int


class Converter:
    """Converts consecutive blocks without seams. Their format may change, as it does between broadcast programmes."""

    def __init__(self, separate: bool = False) -> None:
        self._rate, self._rows = SAMPLE_RATE, 0 if separate else 1
        self._resampler: soxr.ResampleStream | None = None

    def push(self, block: Block) -> Iterator[Channels]:
        samples = block.samples
        self._rows = self._rows or len(samples)
        if len(samples) != self._rows:  # Separate channels that change in number midway are mixed into the first row.
            samples = np.pad(samples.mean(axis=0, keepdims=True), [(0, self._rows - 1), (0, 0)])
        if block.rate != self._rate:
            yield from self.flush()
            self._rate = block.rate
        if block.rate != SAMPLE_RATE:
            self._resampler = self._resampler or soxr.ResampleStream(block.rate, SAMPLE_RATE, self._rows)
            samples = self._resampler.resample_chunk(samples.T).T
        if samples.size:
            yield np.ascontiguousarray(samples)

    def flush(self) -> Iterator[Channels]:
        """Yield what the resampler still holds. More blocks may be pushed afterwards."""
        resampler, self._resampler = self._resampler, None
        if resampler and (rest := resampler.resample_chunk(np.zeros((0, self._rows), np.float32), last=True)).size:
            yield np.ascontiguousarray(rest.T)
