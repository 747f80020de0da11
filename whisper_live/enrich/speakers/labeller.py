"""Labelling the segments of one channel, beside its session."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from whisper_live.audio import Samples, to_samples, to_seconds
from whisper_live.audio.vad import Probabilities
from whisper_live.enrich.speakers.analyser import Analyser
from whisper_live.enrich.speakers.clustering import Voiceprint
from whisper_live.enrich.speakers.models import SpeakerModels
from whisper_live.enrich.speakers.options import SavedSpeakers, SpeakerOptions, pack_state
from whisper_live.enrich.speakers.roster import Roster
from whisper_live.enrich.speakers.steps import Step, StepCutter, Voice, clip_voiceprint, find_voices
from whisper_live.errors import ModelError, WhisperLiveError
from whisper_live.session.events import (
    Event,
    Final,
    LanguageDetected,
    Notice,
    Partial,
    Progress,
    Segment,
    SpeakerState,
    Transcribed,
)
from whisper_live.session.options import SessionOptions

logger = logging.getLogger(__name__)

MAX_WAIT_S = 5.0
"""How long a live segment stays a partial for want of its label. Then it is completed without one."""
_WAIT_PER_CLIP_S = 0.5
"""The first segments may wait this much longer for each known speaker's recording that has to be analysed."""
_MAX_UNFINISHED_STEPS = 32
"""Each holds a few seconds of audio. With more, a recording is no longer read, and a live stream skips the oldest."""
_UNHEARD_TAIL_SAMPLES = to_samples(0.6)
"""So much of a segment's end may lie in the open step. It takes the speaker of the words before it."""


class _Analysis(NamedTuple):
    start_sample: int
    task: asyncio.Task[list[Voice]]


class _Held(NamedTuple):
    event: Event
    due_s: float
    """When to pass it on even without a label."""


class Labeller:
    """Takes a session's audio and events, and gives the events with speakers. Close it when the connection ends.

    The voices are found while the speech model works, so a segment seldom has to wait. If it must, its text is shown
    at once as a committed partial, and so is the text after it.
    """

    def __init__(
        self, analyser: Analyser, options: SpeakerOptions, clips: Sequence[tuple[str, Samples]], channel: int
    ) -> None:
        """`clips` are the known speakers' names and audio."""
        self._analyser = analyser
        self._options = options
        self._channel = channel
        self._analyses: deque[_Analysis] = deque()
        self._held: deque[_Held] = deque()
        self._ready: list[Event] = []
        self._reading: asyncio.Future[list[Event] | None] | None = None
        self._roster: Roster | None = None
        self._failed = False
        self._opened_by_s = time.monotonic() + _WAIT_PER_CLIP_S * len(clips)
        self._opening = asyncio.create_task(self._open(clips))

    def follow(self, batches: AsyncIterator[list[Event]], options: SessionOptions, keeps_words: bool) -> None:
        """Begin with a session, before it has any audio. The speakers of an earlier session remain."""
        self._batches: AsyncIterator[list[Event]] | None = batches
        self._session = options
        self._keeps_words = keeps_words
        self._cutter = StepCutter(options.start_sample)
        self._zero_s = time.monotonic() - to_seconds(options.start_sample)
        """The time of the stream's first sample, had it come in real time."""
        self._partial: Partial | None = None
        """The session's open segment."""
        self._shown: Partial | None = None
        self._error: WhisperLiveError | None = None

    def hear(self, samples: Samples, probabilities: Probabilities) -> None:
        if not self._failed:
            self._analyse(self._cutter.push(samples, probabilities))

    def __aiter__(self) -> "Labeller":
        return self

    async def __anext__(self) -> list[Event]:
        """The next events. It may be cancelled, and then loses none."""
        while True:
            await self._release()
            self._show_text()
            if self._ready:
                events, self._ready = self._ready, []
                return events
            if self._batches is None and not self._held:
                raise self._error or StopAsyncIteration
            await self._wait()

    def close(self) -> None:
        for task in (self._opening, self._reading, *(analysis.task for analysis in self._analyses)):
            if task:
                task.cancel()

    async def _open(self, clips: Sequence[tuple[str, Samples]]) -> None:
        try:
            self._models = models = await asyncio.wrap_future(self._analyser.load())
        except ModelError as error:
            self._fail(str(error))
            return
        prints: dict[str, Voiceprint] = {}
        saved = self._options.saved.get(self._channel)
        resumed = saved.prints if saved and _fits(saved, models) else {}
        for name, clip in clips:
            if name in resumed:
                continue
            if found := await self._analyser.run(lambda: clip_voiceprint(models, clip), live=True):  # noqa: B023
                prints[name] = prints[name] + found if name in prints else found
            else:
                self._ready.append(Notice(f"The recording of {name!r} holds no speech, so it is not used"))
        prints |= resumed
        if saved and not _fits(saved, models):
            self._ready.append(Notice("This server has another speaker model, so the speakers get new labels"))
        numbered = saved.numbered if saved else 0
        self._roster = Roster(prints, numbered, self._options.threshold, self._options.most_labels)

    def _fail(self, cause: str) -> None:
        if not self._failed:
            self._failed = True
            self._ready.append(Notice(f"Speakers are not labelled: {cause}"))

    def _analyse(self, steps: list[Step]) -> None:
        self._analyses += (_Analysis(step.start_sample, asyncio.create_task(self._find(step))) for step in steps)
        if steps and self._session.live:
            for analysis in self._unfinished()[:-_MAX_UNFINISHED_STEPS]:
                if self._zero_s + to_seconds(analysis.start_sample) < time.monotonic():
                    analysis.task.cancel()

    async def _find(self, step: Step) -> list[Voice]:
        await asyncio.shield(self._opening)
        if self._failed:
            return []
        try:
            return await self._analyser.run(lambda: find_voices(self._models, step), self._session.live)
        except Exception:  # The transcript matters more than its labels.
            logger.exception("The speaker models failed")
            self._fail("the model failed; the server's log has the cause")
            return []

    def _unfinished(self, before_sample: float = float("inf")) -> list[_Analysis]:
        return [each for each in self._analyses if each.start_sample < before_sample and not each.task.done()]

    async def _wait(self) -> None:
        """Wait for the session's next events, for an analysis that is needed, or for a held segment's time limit."""
        unfinished = [analysis.task for analysis in self._unfinished()]
        # Events that stay unread make the session stop taking audio.
        behind = len(unfinished) > _MAX_UNFINISHED_STEPS
        if self._batches and not self._reading and not behind:
            self._reading = asyncio.ensure_future(anext(self._batches, None))
        awaited: list[asyncio.Future[Any]] = [task for task in (self._opening, *unfinished[:1]) if not task.done()]
        due_s = self._held[0].due_s if self._held and self._session.live else None
        await asyncio.wait(
            [*awaited, self._reading] if self._reading else awaited,
            timeout=due_s and due_s - time.monotonic(),
            return_when=asyncio.FIRST_COMPLETED,
        )
        if self._reading and self._reading.done():
            reading, self._reading = self._reading, None
            try:
                events = reading.result()
            except WhisperLiveError as error:  # It is raised after the text that came before it.
                events, self._error = None, error
            if events is None:
                self._batches = None
                self._analyse(self._cutter.cut())
            for event in events or ():
                self._take(event)

    def _take(self, event: Event) -> None:
        if isinstance(event, Notice | LanguageDetected):
            self._ready.append(event)
            return
        if isinstance(event, Partial):
            self._partial = event
            return
        due_s = time.monotonic()
        if isinstance(event, Final):
            self._partial, end_sample = None, event.segment.end_sample
            # Audio that came faster than real time has until its own time.
            due_s = max(due_s, self._zero_s + to_seconds(end_sample), self._opened_by_s) + MAX_WAIT_S
            open_sample = self._cutter.open_sample
            heard_sample = max(event.segment.start_sample + 1, end_sample - _UNHEARD_TAIL_SAMPLES)
            if open_sample is not None and open_sample < heard_sample:
                self._analyse(self._cutter.cut())
        if self._options.whole and not self._failed and isinstance(event, Final | Progress):
            self._ready.append(Transcribed(event.until_sample))
        self._held.append(_Held(event, due_s))

    async def _release(self) -> None:
        """Move the events at the head of the queue to those that are ready, as far as their labels are known."""
        if self._options.whole and not self._failed:
            if self._held and self._batches is None and self._opening.done() and not self._unfinished():
                events = [held.event for held in self._held]
                voices = self._take_voices(float("inf"))
                self._ready += await self._analyser.run(lambda: self._labelled(events, voices), live=False)
                self._held.clear()
            return
        while self._held:
            event, due_s = self._held[0]
            if isinstance(event, Final) and event.segment.text and not self._failed:
                late = self._unfinished(event.segment.end_sample)
                if late or not self._opening.done():
                    if not self._session.live or time.monotonic() < due_s:
                        return
                    self._ready.append(Notice("Some segments have no speaker, because its label came too late"))
                    for analysis in late:
                        analysis.task.cancel()
                    self._ready.append(self._as_asked(event))
                else:
                    self._ready += self._labelled([event], self._take_voices(event.segment.end_sample))
            else:
                self._ready.append(self._as_asked(event))
            self._shown = None if isinstance(event, Final) else self._shown
            self._held.popleft()

    def _take_voices(self, before_sample: float) -> list[Voice]:
        voices: list[Voice] = []
        while self._analyses and self._analyses[0].start_sample < before_sample:
            task = self._analyses.popleft().task
            voices += () if task.cancelled() else task.result()
        return voices

    def _labelled(self, events: list[Event], voices: list[Voice]) -> list[Event]:
        """The events with each Final split among its speakers, after the state that holds those speakers."""
        assert self._roster
        segments = [event.segment for event in events if isinstance(event, Final)]
        parts = iter(self._roster.label(voices, segments))
        saved = SavedSpeakers(self._models.fingerprint, self._roster.numbered, self._roster.prints)
        labelled: list[Event] = [SpeakerState(pack_state(self._channel, saved))]
        for event in events:
            if isinstance(event, Final):
                *earlier, last = next(parts)
                labelled += [*(Final(part, part.end_sample) for part in earlier), Final(last, event.until_sample)]
            else:
                labelled.append(event)
        return list(map(self._as_asked, labelled))

    def _show_text(self) -> None:
        """Send a partial with all the text that has not been sent as final, if that has changed."""
        waiting = [held.event.segment for held in self._held if self._session.live and isinstance(held.event, Final)]
        partial = _joined(waiting, self._partial) if waiting else self._partial
        if partial and partial.segment.text and partial != self._shown and self._session.partials:
            self._shown = partial
            self._ready.append(self._as_asked(partial))

    def _as_asked(self, event: Event) -> Event:
        """The session always times its words for the labels, but the client gets them only if it asked."""
        if self._keeps_words or not isinstance(event, Partial | Final):
            return event
        return replace(event, segment=replace(event.segment, words=()))


def _joined(finals: Sequence[Segment], partial: Partial | None) -> Partial:
    segments = [*finals, partial.segment] if partial else finals
    length = sum(len(segment.text) for segment in finals)
    segment = replace(
        finals[0],
        end_sample=segments[-1].end_sample,
        text="".join(segment.text for segment in segments),
        words=tuple(word for segment in segments for word in segment.words),
        tokens=(),
    )
    settled, committed = (partial.settled, partial.committed) if partial else (0, 0)
    return Partial(segment, length + settled, length + committed)


def _fits(saved: SavedSpeakers, models: SpeakerModels) -> bool:
    sizes = {len(each.vector) for each in saved.prints.values()}
    return saved.model == models.fingerprint and sizes <= {models.embedding_size}
