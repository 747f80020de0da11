"""Decoded frames, at any rate, layout and level, to chunks of samples."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby

import av
import numpy as np

from whisper_live.audio import SAMPLE_RATE, Samples, to_samples
from whisper_live.audio.pcm import Resampler

CHUNK_SAMPLES = to_samples(0.1)
_QUIETEST_PEAK = 0.1
_LOUDEST_PEAK = 2.0
"""Lossy codecs and resampling overshoot 1 a little. Far above it, a float file is on another scale."""
_MOST_GAIN = 300.0


def mono_samples(frames: Iterable[av.AudioFrame], batch_seconds: float = 0.0) -> Iterator[Samples]:
    """Mix down and resample. The format may change on the way, as it does between a broadcast's programmes."""
    for (rate, _, _), alike in groupby(frames, lambda frame: (frame.sample_rate, frame.format.name, frame.layout.name)):
        to_float, resampler = av.AudioResampler(format="flt"), Resampler(rate)
        for frame in _joined(alike, round(batch_seconds * rate)):
            for converted in to_float.resample(frame):
                channels = converted.to_ndarray().reshape(converted.samples, -1)
                finite = np.nan_to_num(channels, nan=0.0, posinf=0.0, neginf=0.0)
                yield resampler.push(finite.mean(axis=1, dtype=np.float32))
        yield resampler.flush()


def _joined(frames: Iterable[av.AudioFrame], least_samples: int) -> Iterator[av.AudioFrame]:
    """A codec's frames are so short that the calls on each would cost more than decoding it."""
    held = av.AudioFifo()
    for frame in frames:
        frame.pts = None  # or they must follow on exactly
        held.write(frame)
        if held.samples >= least_samples and (joined := held.read()):
            yield joined
    if rest := held.read():
        yield rest


def silent_frames(seconds: float) -> Iterator[av.AudioFrame]:
    for left in range(to_samples(seconds), 0, -SAMPLE_RATE):
        frame = av.AudioFrame.from_ndarray(np.zeros((1, min(left, SAMPLE_RATE)), np.float32), "flt", "mono")
        frame.sample_rate = SAMPLE_RATE
        yield frame


def in_chunks(pieces: Iterable[Samples]) -> Iterator[Samples]:
    """Chunks of CHUNK_SAMPLES, and then what is left."""
    held = np.zeros(0, np.float32)
    for piece in pieces:
        held = np.concatenate([held, piece])
        while len(held) >= CHUNK_SAMPLES:
            yield held[:CHUNK_SAMPLES]
            held = held[CHUNK_SAMPLES:]
    if len(held):
        yield held


def levelled(chunks: Iterable[Samples], ahead_chunks: int) -> Iterator[Samples]:
    """Raise a very quiet recording and lower one that is off the scale. Any other is left as it is.

    The gain follows the highest peak so far, so it never rises in a pause.
    """
    waiting: deque[Samples] = deque()
    peak = _QUIETEST_PEAK / _MOST_GAIN

    def oldest() -> Samples:
        gain = 1 / peak if peak > _LOUDEST_PEAK else max(_QUIETEST_PEAK / peak, 1.0)
        return (waiting.popleft() * gain).clip(-1, 1).astype(np.float32, copy=False)

    for chunk in chunks:
        peak = max(peak, float(np.abs(chunk).max()))
        waiting.append(chunk)
        if len(waiting) > ahead_chunks:
            yield oldest()
    while waiting:
        yield oldest()
