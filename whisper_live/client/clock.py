"""Puts the audio of several devices on one clock. It has no thread and reads no clock: each block brings its time.

Devices start at different moments, run at slightly different rates, lose samples, and come and go. A block can arrive
late but never early, so the block that is least late shows where a device's audio belongs on the machine's clock.
"""

import math
from collections import deque

import numpy as np
import soxr

from whisper_live.audio import SAMPLE_RATE, Samples, to_samples, to_seconds

_WINDOW_SECONDS = 2.0
"""A device's position and rate are corrected this often."""
_INTERRUPTION_SECONDS = 0.5
"""After so long without a block, audio may have been lost, and the next blocks are placed anew."""
_SETTLING_SECONDS = 0.3
"""Blocks are placed once for this long none has come much sooner than those before it, as a backlog's would."""
_JUMP_SECONDS = 0.025
"""A larger error is mended at once, by adding or removing silence. A smaller one is mended by resampling."""
_NOISE_SECONDS = 0.002
"""A smaller error is left alone. The leak filter works best if devices that share a clock are not resampled."""
_CATCH_UP_SECONDS = 120.0
"""An error is resampled away over about this long, which is slow enough for the leak filter to follow."""
_RATE_WINDOWS = range(15, 61)
"""The fewest and the most windows that a device's rate is measured over."""
_MAX_RATE_ERROR = 0.01
_QUIET_FACTOR = 2.0
"""A block may be removed if it is at most this many times as loud as the quietest of the last _QUIET_BLOCKS."""
_QUIET_BLOCKS = 50
_MAX_WAIT_SECONDS = 1.5
"""The other channels wait this long for a device that gives nothing. Then its channel is silent."""


class CommonClock:
    """Takes each device's blocks as they arrive, and gives them back side by side. Times are seconds from the start."""

    def __init__(self, channel_count: int) -> None:
        self._tracks = [_Track() for _ in range(channel_count)]

    def add(self, channel: int, samples: Samples, arrival_seconds: float) -> None:
        self._tracks[channel].add(samples, arrival_seconds)

    def change_device(self, channel: int) -> None:
        self._tracks[channel].change_device()

    def take(self, last: bool = False) -> Samples:
        """Return up to a second of what all channels have, with a column for each. With `last`, none is waited for."""
        if last:
            for track in self._tracks:
                track.change_device()
        most = max(track.ready_samples for track in self._tracks)
        now_seconds = max(track.last_arrival_seconds for track in self._tracks)

        def share(track: _Track) -> int:
            is_absent = track.last_arrival_seconds < now_seconds - _MAX_WAIT_SECONDS
            return max(track.ready_samples, most - to_samples(_MAX_WAIT_SECONDS) if is_absent else 0)

        count = min(most if last else min(map(share, self._tracks)), SAMPLE_RATE)
        return np.stack([track.take(count) for track in self._tracks], axis=1)


class _Track:
    """One channel, whose sample n was heard n / SAMPLE_RATE seconds after the start."""

    def __init__(self) -> None:
        self.ready_samples = 0
        self.last_arrival_seconds = 0.0
        self._ready: deque[Samples] = deque()
        self._end_seconds = 0.0
        """Where the placed audio ends, counting what the resampler still holds."""
        self._surplus_samples = 0
        """How much has yet to be removed. It waits for a quiet block, so that no word is cut."""
        self._levels: deque[float] = deque(maxlen=_QUIET_BLOCKS)
        self._held: list[Samples] | None = []
        """The blocks since a start or an interruption, until it is known where they belong."""
        self._window_start_seconds = 0.0
        self._least_late = math.inf, 0.0, 0.0
        """Of the window's least late block: how far the device's clock was behind, its lateness, and its time."""
        self._begin_device()

    def _begin_device(self) -> None:
        self._resampler = soxr.ResampleStream(SAMPLE_RATE * (1 + 2 * _MAX_RATE_ERROR), SAMPLE_RATE, 1, vr=True)
        self._set_stretch(0.0)
        self._device_seconds = 0.0
        self._history: deque[tuple[float, float]] = deque(maxlen=_RATE_WINDOWS[-1])
        """For each window: its time, and how far the device's own clock was behind the machine's."""
        self._hold()

    def change_device(self) -> None:
        if self._held:
            self._place_held()
        self._append(self._resampler.resample_chunk(np.zeros(0, np.float32), last=True))
        self._begin_device()

    def add(self, samples: Samples, arrival_seconds: float) -> None:
        if self._held is None and arrival_seconds - self.last_arrival_seconds > _INTERRUPTION_SECONDS:
            self._hold()
        self.last_arrival_seconds = arrival_seconds
        self._device_seconds += to_seconds(len(samples))
        behind_seconds = arrival_seconds - self._device_seconds
        if self._held is None:
            self._place(samples)
            self._least_late = min(self._least_late, (behind_seconds, self._lateness(arrival_seconds), arrival_seconds))
            if arrival_seconds - self._window_start_seconds >= _WINDOW_SECONDS:
                self._correct()
            return
        self._held.append(samples)
        if behind_seconds < self._least_late[0] - _JUMP_SECONDS:
            self._window_start_seconds = arrival_seconds
        self._least_late = min(self._least_late, (behind_seconds, 0.0, arrival_seconds))
        if arrival_seconds - self._window_start_seconds >= _SETTLING_SECONDS:
            self._place_held()

    def take(self, count: int) -> Samples:
        """Remove and return the next samples. Silence stands in for those that have not come."""
        if count > self.ready_samples:
            self._add_silence(count - self.ready_samples)
        self.ready_samples -= count
        pieces = [np.zeros(0, np.float32)]
        while count:
            block = self._ready.popleft()
            if len(block) > count:
                self._ready.appendleft(block[count:])
            pieces.append(block[:count])
            count -= len(pieces[-1])
        return np.concatenate(pieces)

    def _hold(self) -> None:
        self._held = []
        self._open_window()

    def _open_window(self) -> None:
        self._window_start_seconds = self.last_arrival_seconds
        self._least_late = math.inf, 0.0, 0.0

    def _lateness(self, arrival_seconds: float) -> float:
        """How long after the end of the placed audio this is. It is 0 for a block on time, in the right place."""
        return arrival_seconds - self._end_seconds + to_seconds(self._surplus_samples)

    def _place_held(self) -> None:
        held, self._held = self._held or [], None
        start_seconds = self._least_late[0] + self._device_seconds - to_seconds(sum(map(len, held)))
        if abs(error_seconds := self._lateness(start_seconds)) > _JUMP_SECONDS or not self._history:
            self._jump(error_seconds)
        for block in held:
            self._place(block)
        self._open_window()

    def _place(self, samples: Samples) -> None:
        self._levels.append(level := float(np.abs(samples).max(initial=0)))
        if self._surplus_samples and level <= _QUIET_FACTOR * min(self._levels):
            removed = min(self._surplus_samples, len(samples))
            samples, self._surplus_samples = samples[removed:], self._surplus_samples - removed
        self._end_seconds += to_seconds(len(samples)) * (1 + self._stretch)
        self._append(self._resampler.resample_chunk(samples))

    def _correct(self) -> None:
        behind_seconds, error_seconds, at_seconds = self._least_late
        self._history.append((at_seconds, behind_seconds))
        if abs(error_seconds) > _JUMP_SECONDS:
            self._jump(error_seconds)
            error_seconds = 0.0
        beyond_noise = error_seconds - float(np.clip(error_seconds, -_NOISE_SECONDS, _NOISE_SECONDS))
        self._set_stretch(self._drift() + beyond_noise / _CATCH_UP_SECONDS)
        self._open_window()

    def _drift(self) -> float:
        """How many seconds the device's clock loses in a second. The median is not misled by a loss of samples."""
        if len(self._history) not in _RATE_WINDOWS:
            return 0.0
        history, step = np.array(self._history), len(self._history) // 5
        passed, lost = (history[step:] - history[:-step]).T
        drift = float(np.median(lost / passed))
        return drift if abs(drift) * np.ptp(history[:, 0]) > _NOISE_SECONDS else 0.0

    def _set_stretch(self, stretch: float) -> None:
        self._stretch = float(np.clip(stretch, -_MAX_RATE_ERROR, _MAX_RATE_ERROR))
        self._resampler.set_io_ratio(1, 1 + self._stretch)

    def _jump(self, error_seconds: float) -> None:
        missing_samples = round(error_seconds * SAMPLE_RATE) - self._surplus_samples
        self._surplus_samples = max(-missing_samples, 0)
        self._add_silence(max(missing_samples, 0))

    def _add_silence(self, count: int) -> None:
        self._end_seconds += to_seconds(count)
        self._append(np.broadcast_to(np.float32(0), count))  # It takes no memory, even after the machine has slept.

    def _append(self, samples: Samples) -> None:
        self._ready.append(samples)
        self.ready_samples += len(samples)
