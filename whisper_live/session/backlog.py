"""Holds the closed utterances until they are final, and packs them into windows."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from whisper_live.audio import to_samples
from whisper_live.recognition.requests import Evidence
from whisper_live.session.committer import OVERLAP_SAMPLES
from whisper_live.session.events import Flushed, TurnEnded, TurnStarted
from whisper_live.session.planner import WINDOW_SAMPLES
from whisper_live.session.utterance import Cut, Utterance

_MAX_ITEMS_PER_WINDOW = 250
_PACK_SPAN_SAMPLES = to_samples(90)
"""Where speech is sparse, a window is not held open for ever: the client keeps all audio that is not final."""


class Backlog:
    """The closed utterances that are not final yet, and the events between them, in the order of the audio."""

    def __init__(self, windows: int, joins_utterances: bool, joins_turns: bool) -> None:
        self._windows = windows + 2
        self._joins_utterances = joins_utterances
        self._joins_turns = joins_turns
        self._planned: deque[Cut | Flushed] = deque()
        self._waiting: deque[Cut | Flushed] = deque()
        self._sample_count = 0
        self.overlap: Utterance | None = None
        """The end of the last planned utterance, if that was cut for its length."""

    def __bool__(self) -> bool:
        return bool(self._planned or self._waiting)

    @property
    def full(self) -> bool:
        too_many = len(self._planned) + len(self._waiting) >= self._windows * _MAX_ITEMS_PER_WINDOW
        return too_many or self._sample_count >= self._windows * WINDOW_SAMPLES

    def extend(self, items: Iterable[Cut | Flushed]) -> None:
        for item in items:
            self._waiting.append(item)
            self._sample_count += len(item.samples) if isinstance(item, Utterance) else 0

    def pop_events(self) -> Iterator[TurnStarted | TurnEnded | Flushed]:
        """Remove and yield the events that lie before the first utterance."""
        while (items := self._planned or self._waiting) and not isinstance(event := items[0], Utterance):
            items.popleft()
            yield event

    def pop_utterance(self) -> None:
        utterance = self._planned.popleft()
        assert isinstance(utterance, Utterance)
        self._sample_count -= len(utterance.samples)

    def take_pack(self, lead: Utterance | None, floor_sample: int, only_full: bool) -> list[Utterance]:
        """Take the next utterances that fit one window, with `lead` put before the first.

        With `only_full`, none is taken while audio from `floor_sample` on could still join them.
        """
        pack: list[Utterance] = []
        taken, room = 0, WINDOW_SAMPLES
        for at, item in enumerate(self._waiting):
            if isinstance(item, Utterance):
                alone = item.evidence is Evidence.NONE  # Beside speech, its text would escape the stricter checks.
                if pack and alone:
                    break
                if pack and (len(item.samples) > room or item.start_sample - pack[0].start_sample > _PACK_SPAN_SAMPLES):
                    break
                pack.append(item if pack else item.following(lead))
                taken, room = at + 1, room - len(pack[-1].samples)
                if alone or item.unbroken or not self._joins_utterances:
                    break
            elif pack and (isinstance(item, Flushed) or (isinstance(item, TurnEnded) and not self._joins_turns)):
                break
        else:
            if not pack or (only_full and not self.full and floor_sample - pack[0].start_sample <= _PACK_SPAN_SAMPLES):
                return []
        self._planned.extend(self._waiting.popleft() for _ in range(taken))
        last, self.overlap = pack[-1], None
        if last.unbroken and self._joins_utterances:
            tail = last.after(max(last.start_sample, last.end_sample - OVERLAP_SAMPLES))
            self.overlap = replace(tail, evidence=Evidence.NONE)  # The next utterance is judged by its own.
        return pack
