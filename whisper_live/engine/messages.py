"""The engine's interface: every message that a front end and an engine exchange.

A front end opens a reservation on a model, submits jobs under it, and closes it. Reservations and jobs are known by ids
that the front end chooses. The id of a reservation is that of the Open message that asked for it.
"""

from typing import TypeAlias

from whisper_live.recognition.requests import Capabilities, Priority
from whisper_live.runtime.link import Answer, Failed, Message, Opaque, Question
from whisper_live.runtime.metrics import Collect, Collected


class Description(Message):
    """What a front end needs to plan a model's jobs."""

    family: str
    capabilities: Capabilities
    vocabulary_file: str


class Describe(Question):
    """Answered by a Catalog, once the default model is loaded."""


class Catalog(Answer):
    offered: list[str]
    """The names of the models that a client may ask for, the default first."""
    description: Description | None = None
    """That of the default model, once it is loaded."""


class Open(Question):
    """Answered by Opened, or by Failed with a BusyError if the model has no room for these streams."""

    model: str | None
    live_streams: int
    admitted: bool = False
    """The connection already holds a place, so it is not refused for load."""


class Opened(Answer):
    model: str
    description: Description
    load_level: int
    warning: str | None
    """Why the model is not the one that was asked for."""


class Resize(Message):
    """Change how many live streams a reservation carries."""

    reservation: int
    live_streams: int


class Close(Message):
    reservation: int


class Submit(Message):
    """Answered by Done or Failed, unless it is cancelled first. Started may come before that."""

    id: int
    reservation: int
    job: Opaque
    """Of the family's `job_type`."""
    priority: Priority
    since: float
    """When the wait began, by `time.monotonic()`, which all processes of a machine share."""


class Cancel(Message):
    id: int


class Started(Message):
    """The model has begun on these jobs, so replacing one with a job for newer audio would waste work."""

    ids: list[int]


class Done(Message):
    id: int
    output: Opaque
    """Of the family's `output_type`."""
    started_s: float
    load_level: int


class Stalled(Message):
    """The models have had work for a long time and finished none of it; or, if not `stalled`, they run again."""

    stalled: bool


ToEngine: TypeAlias = Describe | Open | Resize | Close | Submit | Cancel | Collect
FromEngine: TypeAlias = Catalog | Opened | Started | Done | Failed | Stalled | Collected
