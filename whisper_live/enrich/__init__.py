"""Stages between a session and its protocol, which change the text or add to it. No route can bypass them."""

from abc import ABC, abstractmethod

from whisper_live.session.events import Event


class Enricher(ABC):
    """One stage for one channel of one connection."""

    @abstractmethod
    async def process(self, events: list[Event]) -> list[Event]:
        """Take the next events, and return those to pass on. An enricher may hold events back."""

    async def finish(self) -> list[Event]:
        """Return what is still held back, at the end of the audio."""
        return []
