"""Translating a connection's completed segments. It runs beside the transcript, and so never delays it."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from whisper_live.audio import to_seconds
from whisper_live.enrich.translators import SilentTranslatorError, Translator
from whisper_live.errors import ModelError, OptionError
from whisper_live.recognition.chinese import in_script
from whisper_live.recognition.languages import LANGUAGE_NAMES, UNSPACED_LANGUAGES, language_name
from whisper_live.recognition.sentences import sentences_of
from whisper_live.session.events import Event, Final, Notice, Segment
from whisper_live.session.options import SessionOptions

MAX_WAIT_S = 30.0
"""How long a broadcast's viewers wait for a translation before they get the original."""
WARN_LAG_S = 10.0
"""A live client is warned when a segment has waited this long for its turn."""
MAX_LAG_S = 120.0
"""While the speech goes on, a live segment that has waited this long is skipped."""
_SEGMENTS_AT_ONCE = 4
_LONGEST_UNCHANGED_WORDS = 4
"""A name or "OK" may be the same in two languages. A longer sentence that comes back unchanged was not translated."""


@dataclass(frozen=True, slots=True)
class Translation:
    source: Segment
    channel: int
    language: str
    """A code, or a tag such as `zh-TW`."""
    text: str
    """With a leading space, in languages that have one."""


class Untranslated(NamedTuple):
    """A completed segment of an earlier connection, which ended before one of the segment's translations came."""

    source: Segment
    """Its language is empty if the client does not know it."""
    channel: int
    language: str


async def translate_text(translator: Translator, text: str, source: str, target: str) -> str:
    """Translate into a code, or a tag such as `zh-TW`. Raises ModelError.

    Each sentence is translated on its own, because small models drop all but the first.
    """
    if source == (code := _code(target)):
        return in_script(text, target)
    if not translator.supports(source, code):
        raise ModelError(_lacks(source, target))
    sentences = sentences_of(text, source)
    results = await asyncio.gather(
        *(translator.watchdog.wait_for(translator.translate(sentence, source, code)) for sentence in sentences)
    )
    for sentence, result in zip(sentences, results, strict=True):
        if not result.strip() or (result == sentence and len(sentence.split()) > _LONGEST_UNCHANGED_WORDS):
            raise ModelError("the translator gave no translation")
    space = "" if code in UNSPACED_LANGUAGES else " "
    return in_script("".join(space + result.strip() for result in results), target)


class _Waiting(NamedTuple):
    segment: Segment
    channel: int
    since_s: float


class TranslationQueue:
    """Takes the events that were sent to a client. Iterating gives their translations into one language, in order.

    A segment that cannot be translated gives a Notice instead. The iteration ends after `end`.
    """

    def __init__(
        self, translator: Translator | None, target: str, options: SessionOptions, earlier: Iterable[Untranslated] = ()
    ) -> None:
        """Raises OptionError if no language that the session may have can be translated into `target`."""
        if translator is None:
            raise OptionError("This server has no translator. Start it with --translation_model or --translation_url")
        self._translator = translator
        self._target = target
        self._options = options
        self._sources: Sequence[str] = ("en",) if options.translate else options.languages
        if not any(map(self._can_translate, self._sources or LANGUAGE_NAMES.keys() - {_code(target)})):
            raise OptionError(f"Cannot translate: {_lacks(self._sources[0] if self._sources else None, target)}")
        now_s = time.monotonic()
        self._zero_s = now_s - to_seconds(options.start_sample)
        """The time of the stream's first sample, had it come in real time."""
        self._waiting = deque(_Waiting(one.source, one.channel, now_s) for one in earlier if one.language == target)
        self._changed = asyncio.Event()
        self._ended = False

    def put(self, events: Iterable[Event], channel: int) -> None:
        for event in events:
            if isinstance(event, Final) and event.segment.text.strip():
                # Audio that came faster than real time is not late until its own time.
                since_s = max(time.monotonic(), self._zero_s + to_seconds(event.segment.end_sample))
                self._waiting.append(_Waiting(event.segment, channel, since_s))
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
            for notice in self._limit_lag():
                yield notice
            batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), _SEGMENTS_AT_ONCE))]
            tasks = [asyncio.create_task(self._translate(segment, channel)) for segment, channel, _ in batch]
            try:
                for waiting, task in zip(batch, tasks, strict=True):
                    result = await task
                    yield self._failure([waiting], str(result)) if isinstance(result, ModelError) else result
            finally:
                for task in tasks:
                    task.cancel()
            unanswered = sum(isinstance(task.result(), SilentTranslatorError) for task in tasks)
            if unanswered == _SEGMENTS_AT_ONCE and self._waiting:
                # A dead translator would otherwise hold the connection for hours.
                given_up, self._waiting = self._waiting, deque()
                yield self._failure(given_up, str(tasks[0].result()))

    def _limit_lag(self) -> list[Notice]:
        """Warn a live client of a slow translator, and skip to the recent speech if it has fallen too far behind."""
        lag_s = time.monotonic() - self._waiting[0].since_s
        if not self._options.live or lag_s < WARN_LAG_S:
            return []
        name = language_name(self._target)
        notices = [Notice(f"The translation into {name} is over {WARN_LAG_S:g} s behind: the translator is too slow")]
        if lag_s >= MAX_LAG_S and not self._ended:
            skipped = [self._waiting.popleft()]
            while self._waiting and time.monotonic() - self._waiting[0].since_s > MAX_LAG_S / 2:
                skipped.append(self._waiting.popleft())
            notices.append(self._failure(skipped, f"the translator fell {MAX_LAG_S:g} s behind"))
        return notices

    async def _translate(self, segment: Segment, channel: int) -> Translation | Notice | ModelError:
        source = "en" if self._options.translate else segment.language or next(iter(self._sources), "")
        if not source:
            return ModelError("its language was not given")
        if not self._can_translate(source):
            return Notice(f"Some speech is not translated: {_lacks(source, self._target)}")
        try:
            text = await translate_text(self._translator, segment.text, source, self._target)
        except ModelError as error:
            return error
        return Translation(segment, channel, self._target, text)

    def _can_translate(self, source: str) -> bool:
        return source == _code(self._target) or self._translator.supports(source, _code(self._target))

    def _failure(self, lost: Sequence[_Waiting], cause: str) -> Notice:
        times = f"{to_seconds(lost[0].segment.start_sample):.1f} to {to_seconds(lost[-1].segment.end_sample):.1f} s"
        return Notice(f"The speech from {times} is not translated into {language_name(self._target)}: {cause}")


def _code(tag: str) -> str:
    return tag.partition("-")[0]


def _lacks(source: str | None, target: str) -> str:
    origin = f"{language_name(source)} to " if source else ""
    return f"this server's translator lacks {origin}{language_name(target)}"
