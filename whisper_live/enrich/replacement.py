"""Fixed spellings for phrases."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from whisper_live.enrich import Enricher
from whisper_live.enrich.edits import Edit, edited
from whisper_live.recognition.languages import UNSPACED_LANGUAGES
from whisper_live.recognition.text import caseless, is_letter, is_unspaced
from whisper_live.session.events import Event, Final, Partial

_BETWEEN_WORDS = re.compile(r",? |-")


class Replacer(Enricher):
    """Matches whole words within one segment, in any case. Of two phrases that match, the longer one wins.

    It makes no regular expression of the phrases, because compiling one would hold up every other client.
    """

    def __init__(self, spellings: Mapping[str, str]) -> None:
        phrases = sorted(spellings, key=len, reverse=True)
        self._phrases = [(caseless(phrase).split(), spellings[phrase]) for phrase in phrases]
        self._longest_match = max(len(phrase) + phrase.count(" ") for phrase in phrases)

    async def process(self, events: list[Event]) -> list[Event]:
        return [self._apply(event) if isinstance(event, Partial | Final) else event for event in events]

    def _apply(self, event: Partial | Final) -> Event:
        text = event.segment.text
        lowered = caseless(text)
        found = (Edit(*span, spelling) for words, spelling in self._phrases for span in _spans(words, lowered))
        edits: list[Edit] = []
        for edit in sorted(found, key=lambda edit: edit.start):
            if not edits or edit.start >= edits[-1].end:
                edits.append(edit)
        if isinstance(event, Final):
            return edited(event, edits)
        # The last committed words could still turn out to begin a phrase.
        committed = max(0, event.committed - self._longest_match)
        if event.segment.language not in UNSPACED_LANGUAGES:
            committed = max(0, text.rfind(" ", 0, committed + 1))
        while _is_inside_word(text, committed):
            committed -= 1
        return edited(replace(event, committed=committed), edits)


def _spans(words: Sequence[str], text: str) -> Iterator[tuple[int, int]]:
    start = -1
    while (start := text.find(words[0], start + 1)) >= 0:
        end = start + len(words[0])
        for word in words[1:]:
            if not ((gap := _BETWEEN_WORDS.match(text, end)) and text.startswith(word, gap.end())):
                break
            end = gap.end() + len(word)
        else:
            if not (_is_inside_word(text, start) or _is_inside_word(text, end)):
                yield start, end


def _is_inside_word(text: str, position: int) -> bool:
    pair = text[max(0, position - 1) : position + 1]
    return len(pair) == 2 and all(map(is_letter, pair)) and not is_unspaced(pair)
