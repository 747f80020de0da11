"""The seam between a model's architecture and the rest of the program.

A family turns a request into jobs, checks their outputs, prices them, and says which options it supports. Its jobs and
outputs are its own: only the family and its backends look inside them.
"""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeAlias, TypeVar

from whisper_live.models.files import ModelFiles
from whisper_live.recognition.requests import Capabilities, Hypothesis, Request
from whisper_live.recognition.rules import ALL_RULES, Rules

FAMILIES = ("parakeet", "whisper")
"""The packages in `whisper_live.models`. Files that no other family recognises go to the last, which says what is wrong
with them."""

Job: TypeAlias = Any
"""One pass of a model: a dataclass of plain data, complete in itself, with its audio in a field named `samples`."""
Output: TypeAlias = Any
"""What a backend makes of a job: a dataclass of plain data, with its text in a field named `tokens`."""


class Vocabulary(Protocol):
    @property
    def file(self) -> Path:
        """Where a front end in another process reads it from."""

    def decode(self, tokens: Sequence[int]) -> str: ...


V = TypeVar("V", bound=Vocabulary)


@dataclass(frozen=True)
class Family(ABC, Generic[V]):
    """A subclass is a family. An instance plans the jobs of one loaded model, and holds no weights."""

    name: ClassVar[str]
    """Its entry in FAMILIES."""
    credit: ClassVar[tuple[str, str]] = "", ""
    """Who made the architecture, and its web page."""
    job_type: ClassVar[type]
    output_type: ClassVar[type]
    backends: ClassVar[Mapping[str, str]]
    """By backend, the module in `whisper_live.backends` whose `load` function loads this family."""
    takes_prompt: ClassVar[bool] = True
    refuses_options: ClassVar[bool] = False
    """Whether any language that the model lacks is an error, even one of several, or the operator's `--language`."""

    vocabulary: V
    capabilities: Capabilities
    full_window: bool = False
    """Whether the operator asked for `--full_window`."""
    rules: Rules = ALL_RULES

    @classmethod
    @abstractmethod
    def recognises(cls, files: ModelFiles) -> bool:
        """Whether the files say that they hold a model of this family. It reads no weights."""

    @classmethod
    @abstractmethod
    def check_checkpoint(cls, files: ModelFiles) -> None:
        """Open a checkpoint without loading it. Raises ModelError if it is unusable."""

    @classmethod
    @abstractmethod
    def read_vocabulary(cls, file: Path) -> V: ...

    def described(self, files: ModelFiles) -> Capabilities:
        """The backend's capabilities, completed with what the model's name and files say."""
        return self.capabilities

    @abstractmethod
    def attempts(self, request: Request) -> Generator[Job, Output, Hypothesis]:
        """Yield at least one job, and be sent the output of each, until one is good enough or none is left to try."""

    @abstractmethod
    def cost_s(self, job: Job) -> float:
        """The price of a job: the seconds of audio and padding that it encodes."""

    def text_of(self, output: Output) -> str:
        """The text of one pass, before any check or filter."""
        return self.vocabulary.decode(output.tokens)

    def saved_s(self, output: Output) -> float:
        """How much of a finished job's price a cache has saved."""
        return 0.0

    @property
    def update_cost_s(self) -> float:
        """The first guess at the price of one update of a live stream's text. The engine corrects it by the lag."""
        return 9.0

    def probe(self, request: Request) -> Job:
        """A job that costs what a live stream's does, although the request is noise. It measures the throughput."""
        return next(self.attempts(request))

    def supported_hotwords(self, hotwords: str, prompt: str) -> tuple[str, str | None]:
        """The hotwords that will take effect, and a warning if some will not."""
        return hotwords, None


class Plan:
    """Steps through a request's attempts. Whoever holds it runs each job, and passes the output to `advance`."""

    def __init__(self, request: Request, family: Family[Any]) -> None:
        self._attempts = family.attempts(request)
        self.first_job = next(self._attempts)

    def advance(self, output: Output) -> Job | Hypothesis:
        """Take the output of the last job. Return the next job, or the hypothesis if there is none."""
        try:
            return self._attempts.send(output)
        except StopIteration as done:
            return done.value


def family_named(name: str) -> type[Family[Any]]:
    family: type[Family[Any]] = importlib.import_module(f"whisper_live.models.{name}.family").FAMILY
    return family


def family_of(files: ModelFiles) -> type[Family[Any]]:
    families = [family_named(name) for name in FAMILIES]
    return next((family for family in families if family.recognises(files)), families[-1])
