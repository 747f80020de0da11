"""A segment in the native protocol: how the server writes it, and how whoever receives it reads it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from whisper_live import transcripts
from whisper_live.audio import to_seconds
from whisper_live.session.events import Final, Partial, Segment


@dataclass(frozen=True, slots=True)
class HookedSegment(Segment):
    """A segment that has been through the operator's `segment_post_processor`."""

    fields: dict[str, Any] = field(default_factory=dict)
    """The hook's result, which the native protocol sends with any keys that the hook added."""


def segment_fields(event: Partial | Final) -> dict[str, Any]:
    """An event's segment as the native protocol sends it."""
    segment = event.segment
    state: dict[str, Any] = {"completed": isinstance(event, Final)}
    if isinstance(event, Partial):
        state |= {"settled": event.settled, "committed": event.committed}
    if isinstance(segment, HookedSegment):
        return segment.fields | state
    fields = {**_times(segment.start_sample, segment.end_sample), "text": segment.text, "language": segment.language}
    return fields | state | speaker_field(segment) | word_fields(segment)


def parse_segment(fields: Mapping[str, Any]) -> transcripts.Segment:
    words = tuple(
        transcripts.Word(str(word["word"]), *_span(word), float(word.get("probability", 1)), word.get("speaker"))
        for word in fields.get("words") or ()
    )
    return transcripts.Segment(
        str(fields["text"]), *_span(fields), words, fields.get("language"), fields.get("channel"), fields.get("speaker")
    )


def speaker_field(segment: Segment) -> dict[str, Any]:
    return {"speaker": segment.speaker} if segment.speaker else {}


def format_seconds(sample: int) -> str:
    return f"{to_seconds(sample):.3f}"


def word_fields(segment: Segment) -> dict[str, Any]:
    words = [
        {"word": word.text, **_times(word.start_sample, word.end_sample), "probability": round(word.probability, 4)}
        | speaker_field(segment)
        for word in segment.words
    ]
    return {"words": words} if words else {}


def _times(start_sample: int, end_sample: int) -> dict[str, str]:
    return {"start": format_seconds(start_sample), "end": format_seconds(end_sample)}


def _span(fields: Mapping[str, Any]) -> tuple[float, float]:
    return float(fields["start"]), float(fields["end"])
