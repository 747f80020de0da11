"""The operator's `segment_post_processor` hook, which sees segments in the native protocol's form."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

from whisper_live.audio import to_samples
from whisper_live.enrich import Enricher
from whisper_live.enrich.edits import Edit, edited
from whisper_live.protocols.segments import HookedSegment, segment_fields, word_fields
from whisper_live.recognition.requests import Word
from whisper_live.session.events import Event, Final, Partial, Segment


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
            fields |= word_fields(segment)
        kept = {name: getattr(segment, name) for name in Segment.__dataclass_fields__}
        kept |= {"text": text, "speaker": str(fields["speaker"]) if fields.get("speaker") else None}
        if isinstance(event, Partial):
            event = replace(event, settled=min(event.settled, len(text)))
        return replace(event, segment=HookedSegment(**kept, fields=fields))


def _word(fields: dict[str, Any]) -> Word:
    start_sample, end_sample = (to_samples(float(fields[edge])) for edge in ("start", "end"))
    return Word(fields["word"], start_sample, end_sample, fields.get("probability", 1.0))
