"""The operator's `segment_post_processor` hook, which sees segments in the native protocol's form."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any

from whisper_live.audio import to_seconds
from whisper_live.enrich import Enricher
from whisper_live.session.events import Event, Final, Partial, Segment


@dataclass(frozen=True, slots=True)
class _Processed(Segment):
    fields: dict[str, Any] = field(default_factory=dict)
    """The hook's result, which the native protocol sends with any keys that the hook added."""


class PostProcessor(Enricher):
    def __init__(self, hook: Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]) -> None:
        self._hook = hook

    async def process(self, events: list[Event]) -> list[Event]:
        return [await self._apply(event) if isinstance(event, Partial | Final) else event for event in events]

    async def _apply(self, event: Partial | Final) -> Event:
        fields = await self._hook(segment_fields(event))
        kept = {name: getattr(event.segment, name) for name in Segment.__dataclass_fields__}
        return replace(event, segment=_Processed(**kept, fields=fields))


def segment_fields(event: Partial | Final) -> dict[str, Any]:
    """An event's segment as the native protocol sends it."""
    segment = event.segment
    state: dict[str, Any] = {"completed": isinstance(event, Final)}
    if isinstance(event, Partial):
        state["settled"] = event.settled
    if isinstance(segment, _Processed):
        return segment.fields | state
    fields = {**_times(segment.start_sample, segment.end_sample), "text": segment.text, "language": segment.language}
    words = [
        {"word": word.text, **_times(word.start_sample, word.end_sample), "probability": round(word.probability, 4)}
        for word in segment.words
    ]
    return fields | state | ({"words": words} if words else {})


def format_seconds(sample: int) -> str:
    return f"{to_seconds(sample):.3f}"


def _times(start_sample: int, end_sample: int) -> dict[str, str]:
    return {"start": format_seconds(start_sample), "end": format_seconds(end_sample)}
