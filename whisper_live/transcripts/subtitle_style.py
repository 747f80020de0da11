"""The limits that subtitles keep to: ours, and those that Netflix and the BBC publish."""

import math
from dataclasses import dataclass, replace

from whisper_live.errors import OptionError

_GAP_FRAMES = 2
"""The least time between two cues, which lets a viewer see that the text has changed."""
_SLOWEST_FRAME_RATE = 24
"""Assumed where the frame rate is not given. Two of these frames are at least two of any usual video."""


@dataclass(frozen=True, slots=True)
class Limits:
    """The defaults are those of the style "default"."""

    line_columns: int = 42
    characters_per_second: float = 20
    """Spaces count. A Chinese, Japanese or Korean character counts as two."""
    words_per_minute: float = math.inf
    shortest_seconds: float = 5 / 6
    longest_seconds: float = 7
    closed_gap_seconds: float = 0.5
    """A shorter gap would flicker, so the cue before it stays until two frames before the next."""
    least_hold_seconds: float = 0
    """How long a cue stays after its speech, even if it has been read."""
    most_hold_seconds: float = math.inf
    """How long a cue may stay after its speech."""
    frame_rate: float | None = None
    """If it is known, cues start and end on frames."""

    @property
    def gap_seconds(self) -> float:
        return _GAP_FRAMES / (self.frame_rate or _SLOWEST_FRAME_RATE)

    def reading_seconds(self, characters: int, words: int) -> float:
        return max(characters / self.characters_per_second, 60 * words / self.words_per_minute, self.shortest_seconds)


_LIMITS = {
    "default": Limits(),
    # Netflix's Timed Text Style Guide: its general requirements and its timing guidelines.
    "netflix": Limits(characters_per_second=17, least_hold_seconds=0.5),
    # The BBC's Subtitle Guidelines, sections 3.1, 4, 4.5 and 5.2.
    "bbc": Limits(line_columns=37, words_per_minute=180, closed_gap_seconds=1, most_hold_seconds=1.5),
}
STYLES = tuple(_LIMITS)
_NETFLIX_LANGUAGES = {
    "en": (42, 20), "ar": (42, 20), "hi": (42, 22), "ru": (39, 17), "th": (35, 17),
    "ja": (26, 8), "ko": (32, 24), "zh": (32, 18), "yue": (32, 18),
}  # fmt: skip
"""The line's width and the reading speed for adults, where a language's own guide differs from most."""
_RANGES = {"width": (10, 200), "speed": (1, 100), "fps": (10, 240)}
"""The least and the most that a user may ask for."""


@dataclass(frozen=True, slots=True)
class SubtitleStyle:
    """The rules for SRT and VTT files: one of STYLES, and what is to differ from it. Raises OptionError."""

    name: str = "default"
    width: int | None = None
    """The most characters in a line. Here and in `speed`, a Chinese, Japanese or Korean character counts as two."""
    speed: float | None = None
    """The most characters a second."""
    fps: float | None = None
    """The video's frame rate."""

    def __post_init__(self) -> None:
        if self.name not in STYLES:
            raise OptionError(f"a subtitle style is one of {', '.join(STYLES)}, not {self.name!r}")
        for field, (least, most) in _RANGES.items():
            if (value := getattr(self, field)) is not None and not least <= value <= most:
                raise OptionError(f"the subtitles' {field} must be from {least} to {most}, not {value:g}")

    def limits(self, language: str) -> Limits:
        limits = replace(_LIMITS[self.name], frame_rate=self.fps)
        if self.name == "netflix" and language in _NETFLIX_LANGUAGES:
            width, speed = _NETFLIX_LANGUAGES[language]
            limits = replace(limits, line_columns=width, characters_per_second=speed)
        if self.speed:
            limits = replace(limits, characters_per_second=self.speed, words_per_minute=math.inf)
        return replace(limits, line_columns=self.width or limits.line_columns)


DEFAULT_STYLE = SubtitleStyle()
