"""Measures how late the event loop runs, and spaces partials out when it has too much to do."""

import asyncio
import time

from whisper_live.server.service.driver import Shared

_INTERVAL_S = 0.1
_SMOOTHING_S = 2.0
"""The delay is an average over about this long."""
_DELAY_PER_STRETCH_S = 0.02
"""At twice this delay, partials come half as often."""
_MAX_STRETCH = 8.0


async def watch_event_loop(shared: Shared) -> None:
    delay_s = 0.0
    while True:
        due_s = time.monotonic() + _INTERVAL_S
        await asyncio.sleep(_INTERVAL_S)
        late_s = min(1.0, max(0.0, time.monotonic() - due_s))
        delay_s += _INTERVAL_S / _SMOOTHING_S * (late_s - delay_s)
        shared.partial_stretch = min(_MAX_STRETCH, max(1.0, delay_s / _DELAY_PER_STRETCH_S))
        shared.metrics.loop_delay.set(delay_s)
