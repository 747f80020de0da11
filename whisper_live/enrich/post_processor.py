"""The operator's `segment_post_processor` hook, which sees segments in the native protocol's form."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from typing import Any

from whisper_live.audio import to_samples, to_seconds
from whisper_live.enrich import Enricher
from whisper_live.enrich.edits import Edit, edited
from whisper_live.session.events import Event, Final, Partial, Segment
from whisper_live.whisper.recognizer import Word


@dataclass(frozen=True, slots=True)
class _Processed(Segment):
    fields: dict[str, Any] = field(default_factory=dict)
    """The hook's result, which the native protocol sends with any keys that the hook added."""


class PostProcessor(Enricher):
    """Makes the words and tokens follow the hook's text, so that what the hook removes appears in no other field."""

    def __init__(self, hook: Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]) -> None:
        self._hook = hook

    async def process(self, events: list[Event]) -> list[Event]:
        return [await self._apply(event) if isinstance(event, Partial | Final) else event for event in events]

    async def _apply(self, event: Partial | Final) -> Event:
        if isinstance(event, Partial):  # The hook may treat the completed segment differently.
            event = replace(event, segment=replace(event.segment, words=()), committed=0)
        given = segment_fields(event)
        fields = dict(await self._hook(given) or given)  # A hook may also change its argument and return nothing.
        segment, text = event.segment, str(fields.get("text") or "")
        if fields.get("words") != segment_fields(event).get("words"):
            words = tuple(map(_word, fields.get("words") or ()))
            segment = replace(segment, text="".join(word.text for word in words) or text, words=words, tokens=())
        if text not in (event.segment.text, segment.text):
            changes = SequenceMatcher(None, segment.text, text, autojunk=False).get_opcodes()
            edits = [
                Edit(start, end, text[first:after]) for kind, start, end, first, after in changes if kind != "equal"
            ]
            segment = edited(Final(segment, 0), edits).segment
            fields.pop("words", None)
            fields |= _word_fields(segment)
        kept = {name: getattr(segment, name) for name in Segment.__dataclass_fields__}
        kept |= {"text": text, "speaker": str(fields["speaker"]) if fields.get("speaker") else None}
        if isinstance(event, Partial):
            event = replace(event, settled=min(event.settled, len(text)))
        return replace(event, segment=_Processed(**kept, fields=fields))


def segment_fields(event: Partial | Final) -> dict[str, Any]:
    """An event's segment as the native protocol sends it."""
    segment = event.segment
    state: dict[str, Any] = {"completed": isinstance(event, Final)}
    if isinstance(event, Partial):
        state |= {"settled": event.settled, "committed": event.committed}
    if isinstance(segment, _Processed):
        return segment.fields | state
    fields = {**_times(segment.start_sample, segment.end_sample), "text": segment.text, "language": segment.language}
    return fields | state | speaker_field(segment) | _word_fields(segment)


def speaker_field(segment: Segment) -> dict[str, Any]:
    return {"speaker": segment.speaker} if segment.speaker else {}


def format_seconds(sample: int) -> str:
    return f"{to_seconds(sample):.3f}"


def _word_fields(segment: Segment) -> dict[str, Any]:
    words = [
        {"word": word.text, **_times(word.start_sample, word.end_sample), "probability": round(word.probability, 4)}
        | speaker_field(segment)
        for word in segment.words
    ]
    return {"words": words} if words else {}


def _word(fields: dict[str, Any]) -> Word:
    start_sample, end_sample = (to_samples(float(fields[edge])) for edge in ("start", "end"))
    return Word(fields["word"], start_sample, end_sample, fields.get("probability", 1.0))


def _times(start_sample: int, end_sample: int) -> dict[str, str]:
    return {"start": format_seconds(start_sample), "end": format_seconds(end_sample)}
