"""Translating a connection's completed segments. It runs beside the transcript, and so never delays it."""

import asyncio
import re
from collections import deque
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass

from whisper_live.audio import to_seconds
from whisper_live.enrich.translators import Translator
from whisper_live.errors import ModelError, OptionError
from whisper_live.session.events import Event, Final, Notice, Segment
from whisper_live.session.options import SessionOptions
from whisper_live.whisper.languages import LANGUAGE_NAMES, UNSPACED_LANGUAGES

MAX_WAIT_S = 30.0
_SEGMENTS_AT_ONCE = 4
_SENTENCE_BREAK = re.compile(
    r"(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St)\.)(?<!\bMrs\.)(?:(?<=[.?!\u061f\u0964])|(?<=[.?!][\"')]))\s+"
    r"|(?<=[\u3002\uff1f\uff01])"
)
_LONGEST_UNCHANGED_WORDS = 4
"""A name or "OK" may be the same in two languages. A longer sentence that comes back unchanged was not translated."""


@dataclass(frozen=True, slots=True)
class Translation:
    source: Segment
    channel: int
    language: str
    text: str
    """With a leading space, in languages that have one."""


async def translate_text(translator: Translator, text: str, source: str, target: str) -> str:
    """Translate each sentence on its own, because small models drop all but the first. Raises ModelError."""
    if source == target:
        return text
    if not translator.supports(source, target):
        raise ModelError(_lacks(source, target))
    sentences = [sentence for part in _SENTENCE_BREAK.split(text) if (sentence := part.strip())]
    results = await asyncio.gather(*(translator.translate(sentence, source, target) for sentence in sentences))
    for sentence, result in zip(sentences, results, strict=True):
        if not result.strip() or (result == sentence and len(sentence.split()) > _LONGEST_UNCHANGED_WORDS):
            raise ModelError("the translator gave no translation")
    return "".join(("" if target in UNSPACED_LANGUAGES else " ") + result.strip() for result in results)


class TranslationQueue:
    """Takes the events that were sent to a client. Iterating gives their translations into one language, in order.

    A segment that cannot be translated gives a Notice instead. The iteration ends after `end`.
    """

    def __init__(self, translator: Translator | None, target: str, options: SessionOptions) -> None:
        """Raises OptionError if no language that the session may have can be translated into `target`."""
        if translator is None:
            raise OptionError("This server has no translator. Start it with --translation_model or --translation_url")
        sources: Sequence[str] = ("en",) if options.translate else options.languages
        if target not in sources and not any(translator.supports(code, target) for code in sources or LANGUAGE_NAMES):
            raise OptionError(f"Cannot translate: {_lacks(sources[0] if sources else None, target)}")
        self._translator = translator
        self._target = target
        self._text_is_english = options.translate
        self._waiting: deque[tuple[Segment, int]] = deque()
        self._changed = asyncio.Event()
        self._ended = False

    def put(self, events: Iterable[Event], channel: int) -> None:
        for event in events:
            if isinstance(event, Final) and event.segment.text.strip():
                self._waiting.append((event.segment, channel))
                self._changed.set()

    def end(self) -> None:
        self._ended = True
        self._changed.set()

    async def __aiter__(self) -> AsyncIterator[Translation | Notice]:
        while self._waiting or not self._ended:
            if not self._waiting:
                self._changed.clear()
                await self._changed.wait()
                continue
            batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), _SEGMENTS_AT_ONCE))]
            try:
                results = await asyncio.wait_for(asyncio.gather(*(self._one(*item) for item in batch)), MAX_WAIT_S)
            except TimeoutError:  # Give up the backlog too, or a dead translator would hold the connection for hours.
                last = (self._waiting or batch)[-1][0]
                self._waiting.clear()
                results = [self._failure(batch[0][0], last, f"the translator took over {MAX_WAIT_S:g} s")]
            for result in results:
                yield result

    async def _one(self, segment: Segment, channel: int) -> Translation | Notice:
        source = "en" if self._text_is_english else segment.language
        if source != self._target and not self._translator.supports(source, self._target):
            return Notice(f"Some speech is not translated: {_lacks(source, self._target)}")
        try:
            text = await translate_text(self._translator, segment.text, source, self._target)
        except ModelError as error:
            return self._failure(segment, segment, str(error))
        return Translation(segment, channel, self._target, text)

    def _failure(self, first: Segment, last: Segment, cause: str) -> Notice:
        times = f"{to_seconds(first.start_sample):.1f} to {to_seconds(last.end_sample):.1f} s"
        return Notice(f"The speech from {times} is not translated into {LANGUAGE_NAMES[self._target].title()}: {cause}")


def _lacks(source: str | None, target: str) -> str:
    origin = f"{LANGUAGE_NAMES[source].title()} to " if source else ""
    return f"this server's translator lacks {origin}{LANGUAGE_NAMES[target].title()}"
