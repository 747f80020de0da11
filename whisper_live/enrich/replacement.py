"""Fixed spellings for phrases."""

import re
from collections.abc import Mapping
from dataclasses import replace

from whisper_live.enrich import Enricher
from whisper_live.enrich.edits import Edit, edited
from whisper_live.session.events import Event, Final, Partial
from whisper_live.whisper.languages import UNSPACED_LANGUAGES

_SPACED_LETTER = r"[^\W\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]"
"""A letter or digit, except those of the scripts that put no spaces between words."""
_BETWEEN_WORDS = r"(?:,? |-)"


class Replacer(Enricher):
    """Matches whole words within one segment, in any case. Of two phrases that match, the longer one wins."""

    def __init__(self, spellings: Mapping[str, str]) -> None:
        phrases = sorted(spellings, key=len, reverse=True)
        self._spellings = [spellings[phrase] for phrase in phrases]
        self._pattern = re.compile("|".join(f"({_pattern(phrase)})" for phrase in phrases), re.IGNORECASE)
        self._longest_match = max(len(phrase) + phrase.count(" ") for phrase in phrases)

    async def process(self, events: list[Event]) -> list[Event]:
        return [self._apply(event) if isinstance(event, Partial | Final) else event for event in events]

    def _apply(self, event: Partial | Final) -> Event:
        text = event.segment.text
        edits = [
            Edit(*match.span(), self._spellings[(match.lastindex or 1) - 1]) for match in self._pattern.finditer(text)
        ]
        if isinstance(event, Final):
            return edited(event, edits)
        # The last committed words could still turn out to begin a phrase.
        committed = max(0, event.committed - self._longest_match)
        if event.segment.language not in UNSPACED_LANGUAGES:
            committed = max(0, text.rfind(" ", 0, committed + 1))
        return edited(replace(event, committed=committed), edits)


def _pattern(phrase: str) -> str:
    words = phrase.split()
    before = f"(?<!{_SPACED_LETTER})" if re.match(_SPACED_LETTER, words[0][0]) else ""
    after = f"(?!{_SPACED_LETTER})" if re.match(_SPACED_LETTER, words[-1][-1]) else ""
    return before + _BETWEEN_WORDS.join(map(re.escape, words)) + after
