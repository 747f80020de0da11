"""The last step for all audio: from any sample rate and number of channels to 16 kHz, mixed or kept separate."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import soxr

from whisper_live.audio import SAMPLE_RATE, Channels
from whisper_live.audio.mix import Mixer

_WILD = 32.0
"""Beyond this, a sample is either an error or on the scale of integers."""
_MAX_SAMPLE = 2.0**32
_SCALE_MEMORY_S = 3

_Floats = npt.NDArray[np.float32]


class Block(NamedTuple):
    """Decoded audio at its source's own rate."""

    samples: _Floats
    """As [channels, samples]."""
    rate: int
    layout: tuple[str, ...] = ()
    """FFmpeg's name for each channel, where the source gives them."""


class Converter:
    """Converts consecutive blocks without seams. Their format may change, as it does between broadcast programmes."""

    def __init__(self, separate: bool = False, rate: int = SAMPLE_RATE) -> None:
        self._output_rate = rate
        self._rate, self._rows = rate, 0 if separate else 1
        self._resampler: soxr.ResampleStream | None = None
        self._mixer = Mixer(1, SAMPLE_RATE, ())
        self._normal_scale_s = 0.001
        """The time spent within full scale, less the time spent far beyond it. A single sample cannot outweigh it."""

    def push(self, block: Block) -> Iterator[Channels]:
        if not block.samples.size:
            return
        samples = self._without_wild_samples(block.samples, block.rate)
        self._rows = self._rows or len(samples)
        if len(samples) != self._rows:
            if self._mixer.format != (form := (len(samples), block.rate, block.layout)):
                self._mixer = Mixer(*form)
            samples = self._mixer.mix(samples)[None]
            if self._rows > 1:  # Separate channels have changed in number midway. The mix goes into the first row.
                samples = np.pad(samples, [(0, self._rows - 1), (0, 0)])
        if block.rate != self._rate:
            yield from self.flush()
            self._rate = block.rate
        if block.rate != self._output_rate:
            self._resampler = self._resampler or soxr.ResampleStream(block.rate, self._output_rate, self._rows)
            samples = self._resampler.resample_chunk(samples.T).T
        if samples.size:
            yield np.ascontiguousarray(samples)

    def flush(self) -> Iterator[Channels]:
        """Yield what the resampler still holds. More blocks may be pushed afterwards."""
        resampler, self._resampler = self._resampler, None
        if resampler and (rest := resampler.resample_chunk(np.zeros((0, self._rows), np.float32), last=True)).size:
            yield np.ascontiguousarray(rest.T)

    def _without_wild_samples(self, samples: _Floats, rate: int) -> _Floats:
        """Silence NaN and samples far beyond the rest. Audio that is all on the scale of integers is left as it is."""
        peak = max(samples.max(), -samples.min())
        if peak <= _WILD:
            evidence = samples.size if 0 < peak < 1 else 0
        else:  # NaN comes here too.
            with np.errstate(invalid="ignore"):
                size = np.abs(samples)
                normal, usable = size < 1, size <= _MAX_SAMPLE
                evidence = int(np.count_nonzero(normal & (size > 0)) - np.count_nonzero(usable & (size > _WILD)))
                on_normal_scale = self._normal_scale_s + evidence / len(samples) / rate > 0
                samples = np.where(size <= 2 if on_normal_scale else usable, samples, np.float32(0))
        balance_s = self._normal_scale_s + evidence / len(samples) / rate
        self._normal_scale_s = max(-_SCALE_MEMORY_S, min(balance_s, _SCALE_MEMORY_S))
        return samples


def in_chunks(pieces: Iterable[Channels], size: int) -> Iterator[Channels]:
    """The same audio in chunks of `size` samples, but for the last."""
    held: list[Channels] = []
    count = 0
    for piece in pieces:
        while count + piece.shape[1] >= size:
            yield np.concatenate([*held, piece[:, : size - count]], axis=1)
            held, count, piece = [], 0, piece[:, size - count :]
        held.append(piece)
        count += piece.shape[1]
    if count:
        yield np.concatenate(held, axis=1)
