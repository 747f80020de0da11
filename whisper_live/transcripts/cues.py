"""Groups timed text into subtitle cues of at most two lines, and times them so that they can be read.

The page has a copy, `server/page/cues.js`, so that it can save without the server. A test holds the two equal.
"""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from whisper_live.transcripts.breaks import BOUND, NEW_TURN, SENTENCE_END, Piece, break_costs, columns
from whisper_live.transcripts.subtitle_style import Limits

# These costs are on the scale of those in breaks.py.
_CUE_COST = 0.3
"""Of each cue, so that there are few."""
_HURRY_COST = 0.5
"""Of a cue that cannot stay until it is read. Each second that it lacks costs 1 more."""
_UNEVEN_COST = 1.5
"""Of a full line beside an empty one. It falls with the square of the difference in their widths."""
_UNUSED_BREAK_COSTS = {SENTENCE_END: 0.7, NEW_TURN: BOUND}
"""Of such a place in the middle of a line."""
_USUAL_SHORTEST_SECONDS = 1.0
"""Where there is room, even one word stays this long."""
_ROUNDING_SECONDS = 0.002
"""The most that a cue loses when the times of its frames are rounded inwards to milliseconds."""
_LINE_BREAK_WEIGHT = 0.75
"""A break within a cue disturbs less than one between two cues, since both lines are seen at once."""


class Cue(NamedTuple):
    text: str
    """Its lines are separated by a newline."""
    start: float
    end: float
    limits: Limits
    reading_seconds: float


def reading_length(text: str) -> int:
    """Count the characters as a reading speed does."""
    return len(text) + sum(unicodedata.east_asian_width(character) in "WF" for character in text)


def split(
    pieces: Sequence[Piece], language: str, limits: Limits, next_start: float, prefix: str = "", repeat: bool = False
) -> list[Cue]:
    """Group pieces into cues that have the times of their speech. `next_start` is that of the text after the pieces.

    Dynamic programming finds the cheapest grouping: few cues, of similar length, that can be read in time, and whose
    lines end at good places. The first cue starts with `prefix`, and with `repeat` all do.
    """
    breaks = [0.0, *break_costs(pieces, language), 0.0]
    starts = [*(piece.start for piece in pieces), next_start]
    # These are running totals, so that a stretch of pieces is measured by one subtraction.
    edges = [0, *accumulate(columns(piece.text) for piece in pieces)]
    lengths = [0, *accumulate(reading_length(piece.text) for piece in pieces)]
    spaces = [0, *accumulate(int(piece.text.startswith(" ")) for piece in pieces)]
    unused = [0.0, *accumulate(_UNUSED_BREAK_COSTS.get(cost, 0.0) for cost in breaks[1:])]
    most, prefix_columns = limits.line_columns, columns(prefix)

    def width(first: int, after: int) -> int:
        return edges[after] - edges[first] - (spaces[first + 1] - spaces[first])

    def layouts(first: int, after: int, indent: int) -> Iterator[tuple[float, int]]:
        """Yield the cost of each way to lay out a cue, and where its second line starts."""
        inside = unused[after - 1] - unused[first]
        if fits := indent + width(first, after) <= most or after - first == 1:
            yield inside, after
        for at in range(first + 1, after):
            if (upper := indent + width(first, at)) > most:
                break
            if (lower := width(at, after)) <= most and (not fits or breaks[at] == NEW_TURN):
                unevenness = _UNEVEN_COST * (upper - lower) ** 2 / most**2
                yield inside - (unused[at] - unused[at - 1]) + unevenness + breaks[at] * _LINE_BREAK_WEIGHT, at

    best = [(0.0, 0, 0)]  # For each number of pieces: the cost, and where the last cue and its second line start.
    for after in range(1, len(pieces) + 1):
        options = []
        for first in reversed(range(after)):
            indent = prefix_columns if repeat or not first else 0
            too_slow = after - first > 1 and pieces[after - 1].end - starts[first] > limits.longest_seconds
            if too_slow or (layout := min(layouts(first, after, indent), default=None)) is None:
                break
            emptiness = 1 - width(first, after) / (2 * most)
            latest_end = min(starts[after] - limits.gap_seconds, pieces[after - 1].end + limits.most_hold_seconds)
            needed = limits.reading_seconds(indent + lengths[after] - lengths[first], spaces[after] - spaces[first])
            lacking = needed - (latest_end - starts[first])
            cost = _CUE_COST + emptiness * emptiness + layout[0] + (_HURRY_COST + lacking if lacking > 0 else 0)
            options.append((best[first][0] + cost + breaks[after], first, layout[1]))
        best.append(min(options))

    cues, after = [], len(pieces)
    while after:
        _, first, middle = best[after]
        lines = ("".join(piece.text for piece in line).strip() for line in (pieces[first:middle], pieces[middle:after]))
        if text := "\n".join(filter(None, lines)):
            text = (prefix if repeat or not first else "") + text
            needed = limits.reading_seconds(reading_length(text), len(text.split()))
            cues.append(Cue(text, starts[first], pieces[after - 1].end, limits, needed))
        after = first
    return cues[::-1]


def schedule(cues: Sequence[Cue]) -> list[Cue]:
    """Hold each cue into the silence after it until it can be read, and leave two frames before the next."""
    timed = []
    earliest = 0
    for cue, following in zip(cues, [*cues[1:], None], strict=False):
        limits = cue.limits
        rate = limits.frame_rate or 1000  # Times are counted in frames, or else in milliseconds.
        gap, closed_gap = _at_least(limits.gap_seconds, rate), _at_least(limits.closed_gap_seconds, rate)
        start = max(_nearest(cue.start, rate), earliest)
        next_start = _nearest(following.start, rate) if following else math.inf
        reading = max(cue.reading_seconds + _ROUNDING_SECONDS, _USUAL_SHORTEST_SECONDS)
        wanted = max(_nearest(cue.end + limits.least_hold_seconds, rate), start + _at_least(reading, rate))
        latest = math.floor(min(start + limits.longest_seconds * rate, (cue.end + limits.most_hold_seconds) * rate))
        end: float = min(wanted, latest)
        if next_start - end < closed_gap:
            end = next_start - (gap if next_start - gap <= latest else closed_gap)
        end = max(end, start + gap)
        earliest = int(end) + gap
        start_ms, end_ms = _at_least(start / rate, 1000), -_at_least(-end / rate, 1000)
        timed.append(Cue(cue.text, start_ms / 1000, end_ms / 1000, limits, cue.reading_seconds))
    return timed


def _nearest(seconds: float, rate: float) -> int:
    return math.floor(seconds * rate + 0.5)


def _at_least(seconds: float, rate: float) -> int:
    return math.ceil(seconds * rate - 1e-6)  # An error in a float's last digit must not add a whole frame.


def broken_limits(cue: Cue) -> Iterator[str]:
    """Describe each limit that a scheduled cue breaks. No cue is too long, or too close to the next."""
    limits, seconds = cue.limits, cue.end - cue.start + 1e-6
    if reading_length(cue.text) > limits.characters_per_second * seconds:
        yield f"over {limits.characters_per_second:g} characters a second"
    if 60 * len(cue.text.split()) > limits.words_per_minute * seconds:
        yield f"over {limits.words_per_minute:g} words a minute"
    if seconds + _ROUNDING_SECONDS < limits.shortest_seconds:
        yield f"shorter than {limits.shortest_seconds:.2g} s"
    if max(map(columns, cue.text.split("\n"))) > limits.line_columns:
        yield f"wider than {limits.line_columns} characters"
