"""Stages between a session and its protocol, which change the text or add to it. No route can bypass them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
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
    """A stage that changes each event on its own, whatever its channel."""

    @abstractmethod
    async def process(self, events: list[Event]) -> list[Event]:
        """Take the next events, and return those to pass on."""
