"""Changing a segment's text so that its words, tokens and counts reveal nothing of the old text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from whisper_live.recognition.requests import Word
from whisper_live.session.events import Final, Partial, Segment

TextEvent = TypeVar("TextEvent", Partial, Final)


class Edit(NamedTuple):
    """Puts `text` in place of the characters from `start` up to `end`."""

    start: int
    end: int
    text: str


def edited(event: TextEvent, edits: Sequence[Edit]) -> TextEvent:
    """Apply edits, which must be in order and must not overlap."""
    if not edits:
        return event
    text = event.segment.text
    for edit in reversed(edits):
        text = text[: edit.start] + edit.text + text[edit.end :]
    segment = replace(event.segment, text=text, words=tuple(_words(event.segment, text, edits)), tokens=())
    if isinstance(event, Final):
        return replace(event, segment=segment)
    return replace(
        event, segment=segment, settled=_moved(event.settled, edits), committed=_moved(event.committed, edits)
    )


def _moved(position: int, edits: Sequence[Edit]) -> int:
    """Where a position lies after the edits. One inside an edit moves to the end of the new text."""
    before = [edit for edit in edits if edit.start < position]
    growth = sum(len(edit.text) - (edit.end - edit.start) for edit in before)
    return max(position, before[-1].end if before else 0) + growth


def _words(segment: Segment, text: str, edits: Sequence[Edit]) -> Iterator[Word]:
    """Cut the new text at the old word boundaries. Words that one edit joins become one word that spans their time."""
    old_end = segment.text.find(segment.words[0].text) if segment.words else 0
    new_start = 0
    joined: list[Word] = []
    for word in segment.words:
        old_end += len(word.text)
        joined.append(word)
        if any(edit.start < old_end < edit.end for edit in edits):
            continue
        new_end = len(text) if old_end >= len(segment.text) else _moved(old_end, edits)
        if text[new_start:new_end].strip():
            probability = min(part.probability for part in joined)
            yield replace(
                word, text=text[new_start:new_end], start_sample=joined[0].start_sample, probability=probability
            )
            new_start = new_end
        joined = []
