"""A record of how one channel's audio became text, for `transcribe --explain`. Its texts are not redacted."""

from dataclasses import dataclass, field
from typing import NamedTuple

from whisper_live.recognition.requests import Hypothesis
from whisper_live.recognition.rules import Rule


class Reading(NamedTuple):
    """What one pass of the model gave, before any filter."""

    text: str


@dataclass(slots=True)
class Window:
    """What happened to one request."""

    spans: tuple[range, ...]
    """The samples of the stream that it was made of. The silence between them was left out."""
    steps: list[Reading | Rule] = field(default_factory=list)
    """The passes, and the rules that fired on them, in order."""
    result: Hypothesis | None = None
    """None if the request failed or was cancelled."""
    later_rules: list[Rule] = field(default_factory=list)
    """The rules that the session applied to the result."""


@dataclass(slots=True)
class Trace:
    windows: list[Window] = field(default_factory=list)
    detector_rules: list[tuple[int, Rule]] = field(default_factory=list)
    """The rules that fired on arriving audio, each with the sample up to which that had come."""
