"""How far the model is behind the live audio, and what follows from that."""

import math
from collections.abc import Iterable

from whisper_live.session.effort import BUDGETS
from whisper_live.whisper.recognizer import Priority

SAMPLE_INTERVAL_S = 0.1

_SMOOTHING_S = 2.0
_RAISE_ABOVE_S = 0.5, 1.0, 3.0
"""The lag at which each level gives way to the next."""
_LOWER_BELOW = 0.6
"""As a share of the lag that raised it: less effort lowers the lag, which must not at once bring the effort back."""
_RAISE_AFTER_S = 1.0
_LOWER_AFTER_S = 4.0
_LATENESS_PER_STRETCH_S = 0.02
_MAX_STRETCH = 8.0


class LoadMonitor:
    """Follows the age of the oldest unanswered request. That needs no knowledge of the hardware or the model."""

    def __init__(self) -> None:
        self.level = 0
        """An index into BUDGETS."""
        self.final_lag_s = 0.0
        self.partial_stretch = 1.0
        """Grows when the event loop is the limit, as it is before a large GPU is. Partials are most of its work."""
        self._lag_s = self._lateness_s = 0.0
        self._sampled_s = math.inf
        self._changed_s = -math.inf

    def sample(self, unanswered: Iterable[tuple[Priority, float]], now_s: float) -> None:
        """Take each open request's priority and the time of its making, once in SAMPLE_INTERVAL_S."""
        ages = dict.fromkeys(Priority, 0.0)
        for priority, since_s in unanswered:
            ages[priority] = max(ages[priority], now_s - since_s)
        weight = SAMPLE_INTERVAL_S / _SMOOTHING_S
        self.final_lag_s += weight * (ages[Priority.FINAL] - self.final_lag_s)
        self._lag_s += weight * (max(ages[Priority.FINAL], ages[Priority.PARTIAL]) - self._lag_s)
        late_s = min(1.0, max(0.0, now_s - self._sampled_s - SAMPLE_INTERVAL_S))
        self._lateness_s, self._sampled_s = self._lateness_s + weight * (late_s - self._lateness_s), now_s
        self.partial_stretch = min(_MAX_STRETCH, max(1.0, self._lateness_s / _LATENESS_PER_STRETCH_S))

        held_s = now_s - self._changed_s
        if self.level < len(BUDGETS) - 1 and self._lag_s > _RAISE_ABOVE_S[self.level] and held_s >= _RAISE_AFTER_S:
            self.level, self._changed_s = self.level + 1, now_s
        elif self.level and self._lag_s < _RAISE_ABOVE_S[self.level - 1] * _LOWER_BELOW and held_s >= _LOWER_AFTER_S:
            self.level, self._changed_s = self.level - 1, now_s
