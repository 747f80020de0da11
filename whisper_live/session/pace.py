"""Measures how fast audio arrives, to tell a recording from live speech and to notice a stalled sender."""

from whisper_live.audio import to_seconds

_STALL_S = 0.8
_LONGEST_MESSAGE_S = 10.0
_LIVE_RATE = 1.5
_RECORDING_LEAD_S = 12.0


class Pace:
    def __init__(self) -> None:
        self.stalls_at_s: float | None = None
        """When to conclude that no more audio is coming for now."""
        self._lead_s = self._message_s = 0.0
        self._last_s: float | None = None

    @property
    def faster_than_real_time(self) -> bool:
        """Whether the audio comes faster than anybody speaks it."""
        return self._lead_s > _RECORDING_LEAD_S

    def arrived(self, sample_count: int, now_s: float) -> None:
        if self._last_s is not None:
            self._lead_s = max(0.0, self._lead_s - (now_s - self._last_s) * _LIVE_RATE)
        self._lead_s = min(self._lead_s + to_seconds(sample_count), 2 * _RECORDING_LEAD_S)
        self._message_s += to_seconds(sample_count)
        self._last_s, self.stalls_at_s = now_s, None

    def hold(self) -> None:
        """Stop measuring the sender's pace while we apply back-pressure."""
        self._last_s = None

    def listening(self, now_s: float) -> None:
        """Note the end of a message. A client that sends long messages may take as long to send the next."""
        if self._message_s:
            self.stalls_at_s = now_s + _STALL_S + min(self._message_s, _LONGEST_MESSAGE_S)
        self._message_s = 0.0
