"""Draws half a minute of one channel as SVG: the sound, the detector's opinion, the windows and the words."""

from collections.abc import Iterator, Sequence
from html import escape

import numpy as np

from whisper_live.audio import to_seconds
from whisper_live.audio.activity import STEP_S, Activity, Span, steps
from whisper_live.recognition.rules import Rule
from whisper_live.recognition.trace import Window
from whisper_live.transcripts import Word
from whisper_live.transcripts.segments import DOUBTFUL_BELOW

ROW_S = 30
_WIDTH = 1200
"""This and the next five are in the drawing's own units, which are about a pixel."""
_SOUND_HEIGHT = 60
_WORDS_HEIGHT = 24
_LANE_HEIGHT = 14
_SCALE_HEIGHT = 14
_TICK_S = 5
_RANGE_DB = 60
"""The sound is drawn down to this far below the recording's loudest step."""


def clock(seconds: float, digits: int = 1) -> str:
    """Return a time as a player shows it, such as 1:02.5."""
    minutes, rest = divmod(round(seconds, digits), 60)
    whole = f"{minutes:.0f}" if minutes < 60 else f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
    return f"{whole}:{rest:0{3 + digits if digits else 2}.{digits}f}"


def spans_of(window: Window) -> list[Span]:
    return [Span(to_seconds(each.start), to_seconds(each.stop)) for each in window.spans]


def rules_of(window: Window) -> list[Rule]:
    return [*(step for step in window.steps if isinstance(step, Rule)), *window.later_rules]


def timeline(
    start: float,
    activity: Activity,
    channel: int,
    windows: dict[int, Window],
    words: Sequence[Word],
    wordless: Sequence[Span],
) -> str:
    """Return the row that begins at `start`. `windows` are by their numbers, and are those that reach into the row."""

    def x(seconds: float) -> float:
        return round((seconds - start) * _WIDTH / ROW_S, 1)

    def bar(kind: str, span: Span, top: float, height: float, title: str = "") -> str:
        place = f'x="{x(span.start)}" width="{max(x(span.end) - x(span.start) - 1, 1):.1f}" y="{top:.1f}"'
        return f'<rect class="{kind}" {place} height="{height:.1f}"><title>{escape(title)}</title></rect>'

    end, words_bottom = start + ROW_S, _SOUND_HEIGHT + _WORDS_HEIGHT + 2
    parts = [bar("speech", span, 0, _SOUND_HEIGHT) for span in activity.speech(start, end, channel)]
    parts += _curves(activity, channel, steps(start, end))
    for word in words:
        kind, height = (
            "doubtful" if word.probability < DOUBTFUL_BELOW else "sure",
            max(word.probability * _WORDS_HEIGHT, 2),
        )
        parts.append(bar(kind, Span(word.start, word.end), words_bottom - height, height, word.text))
    parts += [
        bar("wordless", span, words_bottom - 4, 4, "No words")
        for span in wordless
        if start < span.end and span.start < end
    ]
    lane_ends: list[float] = []
    for number, window in windows.items():
        spans = spans_of(window)
        lane = next((at for at, free in enumerate(lane_ends) if free <= spans[0].start), len(lane_ends))
        lane_ends[lane : lane + 1] = [spans[-1].end]
        top, kind = words_bottom + (lane + 1) * _LANE_HEIGHT, "mended" if rules_of(window) else "window"
        parts += [bar(kind, span, top - 2, 3, f"Window {number}") for span in spans]
        parts.append(f'<text x="{max(x(spans[0].start), 0)}" y="{top - 4}">{number}</text>')
    height = words_bottom + len(lane_ends) * _LANE_HEIGHT + _SCALE_HEIGHT
    ticks = range(round(start), round(min(end, activity.seconds)), _TICK_S)
    parts += [f'<text x="{x(tick)}" y="{height - 1}">|{clock(tick, 0)}</text>' for tick in ticks]
    return (
        f'<svg viewBox="0 0 {_WIDTH} {height}" data-from="{start}" data-seconds="{ROW_S}" role="img" '
        f'aria-label="The timeline from {clock(start, 0)}">{"".join(parts)}'
        f'<path class="playhead" d="M0 0V{height}" transform="translate(-9)"/></svg>'
    )


def _curves(activity: Activity, channel: int, within: slice) -> Iterator[str]:
    """Yield the level, mirrored about the middle, and the probability of speech. Every second step is enough."""
    levels, probabilities = activity.levels[channel, within][::2], activity.probabilities[channel, within][::2]
    xs = np.arange(len(levels)) * 2 * STEP_S * _WIDTH / ROW_S
    decibels = 20 * np.log10((levels + 1e-9) / (activity.levels.max() + 1e-6))
    halves = (1 + decibels / _RANGE_DB).clip(0) ** 2 * _SOUND_HEIGHT * 0.45 + 0.5
    outline = [
        *zip(xs, _SOUND_HEIGHT / 2 - halves, strict=True),
        *zip(xs[::-1], _SOUND_HEIGHT / 2 + halves[::-1], strict=True),
    ]
    line = zip(xs, 1 + (1 - probabilities) * (_SOUND_HEIGHT - 2), strict=True)
    for tag, kind, points in ("polygon", "sound", outline), ("polyline", "probability", line):
        yield f'<{tag} class="{kind}" points="{" ".join(f"{x:.0f},{y:.0f}" for x, y in points)}"/>'
