"""Stages between a session and its protocol, which change the text or add to it. No route can bypass them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from whisper_live.enrich.speakers.options import SpeakerOptions
from whisper_live.enrich.translation import Untranslated
from whisper_live.session.events import Event


@dataclass(frozen=True, slots=True)
class Enrichment:
    """What a client asks for beyond a plain transcript."""

    separate_channels: bool = False
    redact: tuple[str, ...] = ()
    """Keys of `redaction.KINDS`."""
    replace: Mapping[str, str] = field(default_factory=dict)
    """A spelling for each phrase."""
    translate_to: tuple[str, ...] = ()
    speakers: SpeakerOptions | None = None
    untranslated: tuple[Untranslated, ...] = ()
    """At a resume: what to translate before any new text."""


class Enricher(ABC):
    """One stage for one channel of one connection."""

    @property
    def holding(self) -> bool:
        """Whether events are being held back until more text is known."""
        return False

    @abstractmethod
    async def process(self, events: list[Event]) -> list[Event]:
        """Take the next events, and return those to pass on."""

    async def release(self, last: bool) -> list[Event]:
        """Return all that is held back. Unless `last`, more speech may follow, but the client cannot wait for it."""
        return []


class Chain(Enricher):
    """Several enrichers, in order."""

    def __init__(self, enrichers: Sequence[Enricher]) -> None:
        self._enrichers = enrichers

    @property
    def holding(self) -> bool:
        return any(enricher.holding for enricher in self._enrichers)

    async def process(self, events: list[Event]) -> list[Event]:
        for enricher in self._enrichers:
            events = await enricher.process(events)
        return events

    async def release(self, last: bool) -> list[Event]:
        events: list[Event] = []
        for enricher in self._enrichers:
            events = await enricher.process(events) + await enricher.release(last)
        return events
