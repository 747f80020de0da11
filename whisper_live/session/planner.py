"""Decides what to decode next, and builds the requests for it."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from whisper_live.audio import Samples, to_samples
from whisper_live.session.events import Flushed, TurnEnded, TurnStarted
from whisper_live.session.options import SessionOptions, Timing
from whisper_live.session.segmenter import Cut, Segmenter, Utterance
from whisper_live.session.transcript import DecodeContext, LanguageTracker, Lead
from whisper_live.whisper.recognizer import Capabilities, Hypothesis, Priority, Request
from whisper_live.whisper.windows import FULL_WINDOW_S, PADDING_S


@dataclass(frozen=True, slots=True)
class DecodeBudget:
    """What a session may spend at one load level. It gives up speed and context, and never words."""

    early_finals: bool
    """Whether a final starts when a pause begins, at the risk that the speech goes on."""
    max_beam_size: int
    max_context_s: float


BUDGETS = (
    DecodeBudget(early_finals=True, max_beam_size=5, max_context_s=30),
    DecodeBudget(early_finals=False, max_beam_size=5, max_context_s=30),
    DecodeBudget(early_finals=False, max_beam_size=5, max_context_s=4),
    DecodeBudget(early_finals=False, max_beam_size=1, max_context_s=0),
)
"""One budget for each of the engine's LOAD_LEVELS."""


WINDOW_SAMPLES = to_samples(FULL_WINDOW_S - PADDING_S)
_BRIDGE_S = 2.5
"""The context after a cut in unbroken speech, at any load: without it, the word at the cut could be lost or doubled."""


@dataclass(eq=False, slots=True)
class Decode:
    """A request, and the utterances that it is for. They lie end to end in it, after its prefix."""

    request: Request
    pack: Sequence[Utterance]
    hypothesis: Hypothesis | None = None
    failures: int = 0


class RequestBuilder:
    """Makes a session's requests, from its options and what it has heard."""

    def __init__(
        self,
        options: SessionOptions,
        timing: Timing,
        capabilities: Capabilities,
        language: LanguageTracker,
        context: DecodeContext,
    ) -> None:
        self._options = options
        self._timing = timing
        self._capabilities = capabilities
        self._language = language
        self._context = context
        self._prompt = " ".join(filter(None, (options.hotwords.strip(), options.prompt.strip())))
        self.splits_by_words = capabilities.word_times and not options.translate
        """Whether a text can be divided by time. The words of a translation come in another order."""

    def partial(self, utterance: Utterance, draft: tuple[int, ...]) -> Decode:
        # Prompts of differing lengths would keep a backend without a step loop from batching.
        with_history = self._capabilities.checks_drafts and self._language.settled
        request = Request(
            samples=utterance.samples,
            priority=Priority.PARTIAL,
            languages=self._language.candidates,
            translate=self._options.translate,
            prompt=self._prompt,
            history=self._context.recall(0).history if with_history else "",
            draft=draft,
        )
        return Decode(request, [utterance])

    def final(
        self,
        pack: Sequence[Utterance],
        budget: DecodeBudget,
        bulk: bool = False,
        follows: bool = True,
        bridges: bool = False,
        draft: tuple[int, ...] = (),
    ) -> Decode:
        """`follows` says that all before the pack is final, and `bridges` that it begins in unbroken speech."""
        pieces: list[Samples] = [utterance.samples for utterance in pack]
        lead = Lead()
        if follows and self._language.settled:
            context_s = 0 if bulk else min(self._timing.context_s, budget.max_context_s)
            wanted = to_samples(max(context_s, _BRIDGE_S * bridges)) * self.splits_by_words
            lead = self._context.recall(min(wanted, WINDOW_SAMPLES - sum(map(len, pieces))))
        divided = len(pack) > 1 or pack[-1].unbroken or (not bulk and budget.max_context_s > 0)
        request = Request(
            samples=np.concatenate([*(phrase.samples for phrase in lead.phrases), *pieces]),
            priority=Priority.FILE if bulk else Priority.FINAL,
            languages=self._language.candidates,
            translate=self._options.translate,
            prompt=self._prompt,
            history=lead.history,
            prefix="".join(phrase.text for phrase in lead.phrases),
            prefix_samples=sum(len(phrase.samples) for phrase in lead.phrases),
            draft=draft,
            beam_size=min(self._timing.beam_size, budget.max_beam_size, self._capabilities.max_beam_size),
            word_times=self._options.word_times or (divided and self.splits_by_words),
            retry=len(pack) == 1,
        )
        return Decode(request, pack)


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
        """Remove and yield the events that lie before the first utterance."""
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


_FIRST_PARTIAL_SAMPLES = to_samples(0.25)
_DETECTION_SAMPLES = to_samples(1)
"""On less speech than this, the guess at the language jumps about."""
_MAX_OVERDUE_SAMPLES = to_samples(3)


class OpenUtterancePlanner:
    """Has at most one decode: a partial or, once a pause begins, the final in case that pause lasts."""

    def __init__(
        self, segmenter: Segmenter, builder: RequestBuilder, language: LanguageTracker, partials: bool
    ) -> None:
        self._segmenter = segmenter
        self._builder = builder
        self._language = language
        self._partials = partials
        self.decode: Decode | None = None
        self._early = False
        self._interval_samples = 0
        self._asked_sample = self._answered_sample = segmenter.received

    @property
    def overdue_samples(self) -> int:
        """How much audio has come since the partial was first due."""
        if self.decode is None or self._early:
            return 0
        unshown = max(self._answered_sample, self.decode.pack[0].speech_start_sample)
        return max(0, min(self._segmenter.received - unshown - self._interval_samples, _MAX_OVERDUE_SAMPLES))

    def plan(
        self, budget: DecodeBudget, interval_s: float, left_over: Utterance | None, draft: tuple[int, ...]
    ) -> None:
        segmenter, self._interval_samples = self._segmenter, to_samples(interval_s)
        if self.decode and self._early:
            if self.decode.pack[0].speech_end_sample == segmenter.speech_end:
                return
            self.decode = None
        if segmenter.pausing and budget.early_finals:
            pack = [segmenter.so_far().following(left_over)]
            self.decode, self._early = self._builder.final(pack, budget, bridges=bool(left_over), draft=draft), True
        elif self.decode is None and self._partial_is_due():
            self.decode, self._early = self._builder.partial(segmenter.so_far().following(left_over), draft), False
            self._asked_sample = segmenter.open_end

    def answered(self) -> None:
        """The decode is over. An early final is kept, with its result, for when the pause is confirmed."""
        if self.decode:
            self._answered_sample = self.decode.pack[0].end_sample
        if not self._early:
            self.decode = None

    def refresh(self) -> None:
        """The model has not begun on the decode. A partial may then as well cover the newest audio."""
        if not self._early and self._partial_is_due():
            self.decode = None

    def take_final(self, utterance: Utterance) -> Decode | None:
        """The early final, if it was for this very audio."""
        decode, self.decode = self.decode, None
        fits = decode and self._early and decode.pack[0].end_sample == utterance.end_sample and not utterance.unbroken
        return decode if fits else None

    def _partial_is_due(self) -> bool:
        segmenter = self._segmenter
        needed = _FIRST_PARTIAL_SAMPLES if self._language.settled else _DETECTION_SAMPLES
        if not self._partials or not segmenter.speaking or segmenter.spoken_samples < needed:
            return False
        return segmenter.open_end - self._asked_sample >= (1 if segmenter.pausing else self._interval_samples)
