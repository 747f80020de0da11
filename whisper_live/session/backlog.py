"""The utterances that wait for their finals, and how they are packed into windows."""

from collections import deque
from collections.abc import Iterable, Iterator

from whisper_live.audio import to_samples
from whisper_live.session.cutter import Cut, Utterance
from whisper_live.session.events import Flushed, TurnEnded, TurnStarted
from whisper_live.session.requests import WINDOW_SAMPLES

BULK_WINDOWS = 6
"""How many windows of a recording are decoded at once. Live audio has one decode in flight."""
MAX_BACKLOG_SAMPLES = (BULK_WINDOWS + 2) * WINDOW_SAMPLES
_MAX_ITEMS = 2000
_PACK_SPAN_SAMPLES = to_samples(90)
"""Where speech is sparse, a window is not held open for ever: the client keeps all audio that is not final."""


class Backlog:
    """Utterances, and the events that lie between them, in the order of the audio."""

    def __init__(self, joins_utterances: bool, joins_turns: bool) -> None:
        self._joins_utterances = joins_utterances
        self._joins_turns = joins_turns
        self._items: deque[Cut | Flushed] = deque()
        self._sample_count = 0

    def __bool__(self) -> bool:
        return bool(self._items)

    @property
    def full(self) -> bool:
        return self._sample_count >= MAX_BACKLOG_SAMPLES or len(self._items) >= _MAX_ITEMS

    def extend(self, items: Iterable[Cut | Flushed]) -> None:
        for item in items:
            self._items.append(item)
            self._sample_count += len(item.samples) if isinstance(item, Utterance) else 0

    def pop_events(self) -> Iterator[TurnStarted | TurnEnded | Flushed]:
        """Those before the first utterance."""
        while self._items and not isinstance(event := self._items[0], Utterance):
            self._items.popleft()
            yield event

    def pop_utterance(self) -> None:
        utterance = self._items.popleft()
        assert isinstance(utterance, Utterance)
        self._sample_count -= len(utterance.samples)

    def pack(self, after_sample: int, left_over: Utterance | None, floor_sample: int) -> tuple[list[Utterance], bool]:
        """The next utterances that fit one window, and whether none from `floor_sample` on could join them."""
        pack: list[Utterance] = []
        for item in self._items:
            if isinstance(item, Utterance) and item.end_sample > after_sample:
                if pack and (
                    sum(len(utterance.samples) for utterance in (*pack, item)) > WINDOW_SAMPLES
                    or item.start_sample - pack[0].start_sample > _PACK_SPAN_SAMPLES
                ):
                    return pack, True
                pack.append(item if pack else item.following(left_over))
                if item.unbroken or not self._joins_utterances:
                    return pack, True
            elif pack and (isinstance(item, Flushed) or (isinstance(item, TurnEnded) and not self._joins_turns)):
                return pack, True
        return pack, bool(pack) and (self.full or floor_sample - pack[0].start_sample > _PACK_SPAN_SAMPLES)
