"""Voice activity detection: the probability of speech in each 32 ms frame, for many streams in one call.

Silero's recurrent state adapts to what it has heard: after a loud voice it takes a quiet one for background. So a
frame is scored by a run of the network that started from a blank state two to four seconds earlier, and with a gain
that follows the last second. A probability thus depends on the last few seconds alone, which also lets the parts of
a recording be scored in parallel.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
from numpy.lib.stride_tricks import sliding_window_view

from whisper_live.audio import Samples
from whisper_live.audio.level import gains
from whisper_live.audio.silero import FRAME_SAMPLES as FRAME_SAMPLES
from whisper_live.audio.silero import OVERLAP_SAMPLES, STATE_WIDTH, load_silero
from whisper_live.audio.workers import Workers

_RUN_SPACING_FRAMES = 64
"""A run starts this often. It warms up for this many frames, and then gives the probabilities of as many more."""
MEMORY_SAMPLES = 2 * _RUN_SPACING_FRAMES * FRAME_SAMPLES
"""From a multiple of this on, the probabilities depend on no audio before the previous multiple."""
_LEVEL_FRAMES = 32
_TARGET_PEAK = 0.3
_MAX_GAIN = 100.0
_PAUSE_RATIO = 3.0
"""A frame in a pause is within this factor of the last second's lowest peak, and further than it from the highest."""
_SURE_PROBABILITY = 0.8
_PAUSE_FACTOR = 0.4
_ENCODER_BATCH_FRAMES = 256
"""Batches of this size keep the encoder's work in the processor's cache."""

Probabilities = npt.NDArray[np.float32]
_Floats = npt.NDArray[np.float32]


class VadStream:
    """The detector's state for one stream."""

    def __init__(self) -> None:
        self.unscored = np.zeros(OVERLAP_SAMPLES, np.float32).tobytes()
        """The samples that do not fill a frame yet, after the overlap with the last frame."""
        self.frame_count = 0
        self.peaks = np.zeros(_LEVEL_FRAMES - 1, np.float32).tobytes()
        self.states: dict[int, bytes] = {}
        """The recurrent state of each unfinished run, by the run's first frame."""


class Vad:
    """The model. It holds no stream's state, so one serves every client and every thread."""

    def __init__(self, recording_threads: int = 1) -> None:
        self._encoder, self._decoder = load_silero()
        self.workers = Workers(recording_threads)
        """For `score_recording`. The threads start when they are first needed."""

    def score(self, pieces: Sequence[tuple[VadStream, Samples]]) -> list[Probabilities]:
        """For each stream (named once), the probability of speech in every frame that its new samples complete."""
        # Each stream's data is kept as bytes. NumPy's copies release the GIL, and getting it back is slow under load.
        scores = [np.zeros(0, np.float32)] * len(pieces)
        by_length = defaultdict(list)
        for index, (stream, samples) in enumerate(pieces):
            signal = stream.unscored + samples.astype(np.float32, copy=False).tobytes()
            length = (len(signal) // 4 - OVERLAP_SAMPLES) // FRAME_SAMPLES
            stream.unscored = signal[4 * length * FRAME_SAMPLES :]
            if length:
                by_length[length].append((index, stream, signal[: 4 * (OVERLAP_SAMPLES + length * FRAME_SAMPLES)]))
        for members in by_length.values():
            indices, streams, signals = zip(*members, strict=True)
            for index, row in zip(indices, self._score_signals(streams, _stacked(signals)), strict=True):
                scores[index] = row
        return scores

    def score_whole(self, *pieces: Samples) -> Probabilities:
        """What `score` gives for a new stream of these pieces, but without holding the GIL while they are copied."""
        signal = np.concatenate([np.zeros(OVERLAP_SAMPLES, np.float32), *pieces])
        if len(signal) < OVERLAP_SAMPLES + FRAME_SAMPLES:
            return np.zeros(0, np.float32)
        return np.asarray(self._score_signals([VadStream()], signal[None])[0])

    def _score_signals(self, streams: Sequence[VadStream], signals: _Floats) -> Probabilities:
        """Score a row of samples for each stream. A row begins with the overlap of its first frame."""
        frames, recent_peaks = _framed(streams, signals)
        probabilities = self._decode(streams, self._encode(frames, recent_peaks.max(axis=2)))
        return _lowered_in_pauses(probabilities, recent_peaks)

    def _encode(self, frames: _Floats, levels: _Floats) -> _Floats:
        """The features of each frame, as [streams, frames, width], after the gain that its level calls for."""
        gain = gains(levels.reshape(-1, 1), _MAX_GAIN, _TARGET_PEAK)
        inputs = {"windows": frames.reshape(len(gain), -1), "gain": gain}
        features = [
            self._encoder.run(None, {name: rows[at : at + _ENCODER_BATCH_FRAMES] for name, rows in inputs.items()})[0]
            for at in range(0, len(gain), _ENCODER_BATCH_FRAMES)
        ]
        return np.concatenate(features).reshape(len(frames), -1, STATE_WIDTH)

    def _decode(self, streams: Sequence[VadStream], features: _Floats) -> Probabilities:
        """Advance every run that overlaps these frames. Returns [streams, frames]."""
        spacing, length = _RUN_SPACING_FRAMES, features.shape[1]
        by_steps = defaultdict(list)
        for row, stream in enumerate(streams):
            begin, end = stream.frame_count, stream.frame_count + length
            stream.frame_count = end
            for first in range(begin - begin % spacing - spacing, end, spacing):
                start, stop = max(first, begin), min(first + 2 * spacing, end)
                by_steps[stop - start].append((row, first, start - begin, start - first))

        probabilities = np.empty((len(streams), length), np.float32)
        blank = bytes(4 * 2 * STATE_WIDTH)
        for steps, runs in by_steps.items():
            rows, _, columns, ages = np.array(runs).T
            step = np.arange(steps)[:, None]
            rows, columns, warm = np.broadcast_arrays(rows, columns + step, ages + step >= spacing)  # [steps, runs]
            states = _stacked([streams[row].states.pop(first, blank) for row, first, _, _ in runs])[None]
            inputs = {"hidden": states[..., :STATE_WIDTH], "cell": states[..., STATE_WIDTH:]}
            speech, hidden, cell = self._decoder.run(None, inputs | {"features": features[rows, columns]})
            probabilities[rows[warm], columns[warm]] = speech.reshape(steps, -1)[warm]
            for (row, first, _, age), state in zip(runs, np.concatenate([hidden[0], cell[0]], axis=1), strict=True):
                if age + steps < 2 * spacing:
                    streams[row].states[first] = state.tobytes()
        return probabilities


def _framed(streams: Sequence[VadStream], signals: _Floats) -> tuple[_Floats, _Floats]:
    """The frames without their DC offset, and the last second's peaks at each. Both are [streams, frames, n]."""
    frames = sliding_window_view(signals, OVERLAP_SAMPLES + FRAME_SAMPLES, axis=1)[:, ::FRAME_SAMPLES]
    frames = frames - frames.mean(axis=2, keepdims=True)
    peaks = np.concatenate([_stacked([stream.peaks for stream in streams]), np.abs(frames).max(axis=2)], axis=1)
    for stream, recent in zip(streams, peaks[:, 1 - _LEVEL_FRAMES :], strict=True):
        stream.peaks = recent.tobytes()
    return frames, sliding_window_view(peaks, _LEVEL_FRAMES, axis=1)


def _lowered_in_pauses(probabilities: Probabilities, recent_peaks: _Floats) -> Probabilities:
    """Lower an unsure probability for a frame at the room's level just after a voice, so that the pause is noticed."""
    peak = recent_peaks[..., -1]
    in_pause = (peak <= _PAUSE_RATIO * recent_peaks.min(axis=2)) & (_PAUSE_RATIO * peak < recent_peaks.max(axis=2))
    return np.where(in_pause & (probabilities < _SURE_PROBABILITY), _PAUSE_FACTOR * probabilities, probabilities)


def _stacked(rows: Sequence[bytes]) -> _Floats:
    return np.frombuffer(b"".join(rows), np.float32).reshape(len(rows), -1)
