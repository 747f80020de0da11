"""Writes a running session's Trace."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from whisper_live.models.family import Family, Job, Output, Plan
from whisper_live.recognition.requests import Hypothesis, Request
from whisper_live.recognition.rules import Rule, Rules
from whisper_live.recognition.trace import Reading, Trace, Window


class Tracer:
    """Tell it what the session is about to take, so that it knows what a rule has fired on."""

    def __init__(self, traces: list[Trace], rules: Rules) -> None:
        """Add a new Trace to `traces`."""
        self.rules = replace(rules, count=self._fired)
        """For the session."""
        self._trace = Trace()
        traces.append(self._trace)
        self._running: dict[Request, Window] = {}
        self._answered: Window | None = None
        self._fed_samples = 0

    def feeding(self, sample_count: int) -> None:
        self._answered = None
        self._fed_samples += sample_count

    def answering(self, request: Request) -> None:
        self._answered = self._running.pop(request)

    def plan(self, request: Request, spans: tuple[range, ...], family: Family[Any]) -> Plan:
        """Return a plan for the request that records its passes and rules."""
        self._trace.windows.append(window := Window(spans))
        self._running[request] = window
        return _TracedPlan(request, family, window)

    def _fired(self, rule: Rule) -> None:
        if self._answered:
            self._answered.later_rules.append(rule)
        else:
            self._trace.detector_rules.append((self._fed_samples, rule))


class _TracedPlan(Plan):
    def __init__(self, request: Request, family: Family[Any], window: Window) -> None:
        super().__init__(request, replace(family, rules=replace(family.rules, count=window.steps.append)))
        self._text_of: Callable[[Output], str] = family.text_of
        self._window = window

    def advance(self, output: Output) -> Job | Hypothesis:
        self._window.steps.append(Reading(self._text_of(output)))
        if isinstance(step := super().advance(output), Hypothesis):
            self._window.result = step
        return step
