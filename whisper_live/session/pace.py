"""Measures how fast audio arrives, to tell a recording from live speech and to notice a stalled sender."""

from whisper_live.audio import to_seconds

_STALL_S = 0.8
"""A sender has stalled once its next message is this late."""
_LONGEST_MESSAGE_S = 10.0
"""However long a message is, we wait no longer than this for the next."""
_LIVE_RATE = 1.5
"""Live audio arrives at no more than this multiple of real time."""
_RECORDING_LEAD_S = 12.0
"""Audio that has run this far ahead of _LIVE_RATE is a recording, or the backlog of a resumed stream."""
_CAUGHT_UP_S = 0.6
"""A sender that has kept to _LIVE_RATE for this long is live again, whatever it sent before."""


class Pace:
    def __init__(self) -> None:
        self.stalls_at_s: float | None = None
        """When to conclude that no more audio is coming for now."""
        self._lead_s = self._message_s = 0.0
        self._last_s: float | None = None
        self._caught_up = False
        self._recent_since_s = self._recent_audio_s = 0.0
        """When the latest measurement of the rate began, and how much audio has come since."""

    @property
    def faster_than_real_time(self) -> bool:
        """Whether the audio comes faster than anybody speaks it."""
        return self._lead_s > _RECORDING_LEAD_S and not self._caught_up

    def arrived(self, sample_count: int, now_s: float) -> None:
        if self._last_s is None:
            self._recent_since_s, self._recent_audio_s = now_s, 0.0
        else:
            self._lead_s = max(0.0, self._lead_s - (now_s - self._last_s) * _LIVE_RATE)
            self._measure_rate(now_s)
        self._lead_s = min(self._lead_s + to_seconds(sample_count), 2 * _RECORDING_LEAD_S)
        self._message_s += to_seconds(sample_count)
        self._recent_audio_s += to_seconds(sample_count)
        self._last_s, self.stalls_at_s = now_s, None

    def hold(self) -> None:
        """Stop measuring the sender's pace while we apply back-pressure."""
        self._last_s = None

    def listening(self, now_s: float) -> None:
        """Note the end of a message. A client that sends long messages may take as long to send the next."""
        if self._message_s:
            self.stalls_at_s = now_s + _STALL_S + min(self._message_s, _LONGEST_MESSAGE_S)
        self._message_s = 0.0

    def _measure_rate(self, now_s: float) -> None:
        elapsed_s = now_s - self._recent_since_s
        too_fast = self._recent_audio_s > _LIVE_RATE * max(elapsed_s, _CAUGHT_UP_S)
        if too_fast or elapsed_s >= _CAUGHT_UP_S:
            self._caught_up = not too_fast
            self._recent_since_s, self._recent_audio_s = now_s, 0.0
