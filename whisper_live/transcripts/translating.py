"""Translates a whole saved transcript."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from whisper_live.enrich.translation import translate_text
from whisper_live.enrich.translators import Translator
from whisper_live.errors import ModelError
from whisper_live.recognition.languages import language_name
from whisper_live.transcripts.decoding import Warn
from whisper_live.transcripts.segments import Segment, timestamp

_SEGMENTS_AT_ONCE = 8
"""If all of these fail, the translator is given up."""


async def translated(translator: Translator, segments: Sequence[Segment], target: str, warn: Warn) -> list[Segment]:
    """Translate segments whose language is known. Any that fail stay as they were, and `warn` is told which.

    Raises ModelError if the translator does not work.
    """
    results = list(segments)
    todo = [at for at, each in enumerate(segments) if each.language != target and any(map(str.isalpha, each.text))]
    failures: dict[int, ModelError] = {}

    async def translate(at: int) -> None:
        source = str(segments[at].language).partition("-")[0]
        try:
            text = await translate_text(translator, segments[at].text, source, target)
            results[at] = replace(segments[at], text=text, words=(), language=target)
        except ModelError as error:
            failures[at] = error

    for first in range(0, len(todo), _SEGMENTS_AT_ONCE):
        await asyncio.gather(*map(translate, batch := todo[first : first + _SEGMENTS_AT_ONCE]))
        if len(failures.keys() & batch) == min(_SEGMENTS_AT_ONCE, len(todo)):
            raise ModelError(f"cannot translate into {language_name(target)}: {failures[batch[0]]}")
    if failures:
        times, cause = ", ".join(timestamp(segments[at].start) for at in sorted(failures)), failures[min(failures)]
        warn(f"the text at {times} is not translated into {language_name(target)}: {cause}")
    return results
