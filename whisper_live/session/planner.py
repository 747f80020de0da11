"""What the live planner and the recording planner share: the budgets, and the building of requests.

There are three kinds of pass. A partial is cheap: it decodes the last seconds greedily, to show them soon. A commit
pass decodes all that is uncommitted behind some context, with word times. A final does the same for closed utterances.
"""

import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from whisper_live.audio import to_samples, to_seconds
from whisper_live.recognition.requests import Capabilities, Evidence, Hypothesis, Kind, Request
from whisper_live.session.committer import Committer, UtteranceText
from whisper_live.session.context import (
    MAX_CONTEXT_SAMPLES,
    DecodeContext,
    LanguageTracker,
    Phrase,
    phrases,
    sentence_start,
)
from whisper_live.session.options import DEFAULT_LATENCY, LATENCIES, SessionOptions, Timing
from whisper_live.session.packs import divide, window_shifts
from whisper_live.session.utterance import Utterance

_FULL_WINDOW_S = 30
"""No request is longer than this, even when it is padded."""
WINDOW_SAMPLES = to_samples(_FULL_WINDOW_S - 3)
"""The most audio in a request. It leaves room for the silence by which a model knows that the speech has ended."""

_BRIDGE_S = 2.5
"""The least context for a pass that begins in mid-speech. Without it, the word at the cut could be lost or doubled."""
_PARTIAL_CONTEXT_S = 1.2
"""The known speech before a partial's new audio. It lets the model find its place, and keeps it from looping."""
_ANCHORED_CONTEXT_S = 3.0
"""The context with which an anchored window starts again. It has more as it grows."""
_HURRIED_CONTEXT_S = 2.0
"""The same for hurried passes, which leave more words uncommitted."""
_MAX_PARTIAL_PREFIX_TOKENS = 160
"""An anchored partial may have more than other passes, because a new start would have all its audio encoded again."""


@dataclass(frozen=True, slots=True)
class DecodeBudget:
    """What a session may spend at one load level. The rules for committing a word are the same at every level."""

    idle: bool
    """If so, any model gets a beam, and a final starts when a pause begins, at the risk that the speech goes on."""
    min_partial_interval_s: float
    min_commit_interval_s: float
    max_context_s: float
    min_window_s: float
    """Finals are padded to this length. The shortest windows are those that Whisper misreads."""
    max_beam_size: int


BUDGETS = (
    DecodeBudget(True, 0.0, 0.0, max_context_s=30, min_window_s=10, max_beam_size=5),
    DecodeBudget(False, 0.4, 2.0, max_context_s=6, min_window_s=10, max_beam_size=5),
    DecodeBudget(False, 0.8, 2.4, max_context_s=5, min_window_s=8, max_beam_size=3),
    DecodeBudget(False, 1.0, 2.8, max_context_s=4, min_window_s=0, max_beam_size=3),
    DecodeBudget(False, 1.0, 6.0, max_context_s=2, min_window_s=0, max_beam_size=2),
)
"""One budget for each of the engine's LOAD_LEVELS.

Even the last keeps some context and a beam. Without either, whisper-base makes an eighth more errors there. It
saves on commit passes instead, each of which costs as much as three partials.
"""
SPARE_BUDGET = replace(BUDGETS[0], min_window_s=_FULL_WINDOW_S)
"""For SPARE_LEVEL. Whisper reads best in the window that it was trained on, and turbo then matches its offline text."""


@dataclass(eq=False, slots=True)
class Pass:
    """A request, and the utterances that it is for. They lie end to end in its window."""

    request: Request
    pack: Sequence[Utterance]
    forced: int
    """How many of the first utterance's words are known already, and so not in the result."""
    first_offset: int
    """Where the first utterance starts in the window. It is negative if the window leaves out its beginning."""
    hypothesis: Hypothesis | None = None
    failures: int = 0

    @property
    def kind(self) -> Kind:
        return self.request.kind

    def texts(self) -> list[UtteranceText]:
        assert self.hypothesis
        return divide(self.hypothesis, self.pack, self.first_offset)


class RequestBuilder:
    """Makes a session's passes from its options, its context and its budget."""

    def __init__(
        self,
        options: SessionOptions,
        timing: Timing,
        capabilities: Capabilities,
        language: LanguageTracker,
        context: DecodeContext,
        committer: Committer,
    ) -> None:
        self._options = options
        self._timing = timing
        self._capabilities = capabilities
        self._language = language
        self._context = context
        self._committer = committer
        self.budget = BUDGETS[0]
        self.splits_by_words = capabilities.word_times and not options.translate
        """Whether a text can be divided by time. The words of a translation come in another order."""
        self._stream = 1 + secrets.randbits(62)
        self.is_late = False
        """Whether the stream's passes have lately waited long for the model. The live planner keeps it up to date."""
        self.cache_is_full = False
        """While it is, windows are short, and only commit passes and finals ask for room in it."""
        self._anchor = 0
        """Where the last live window started."""

    @property
    def _context_s(self) -> float:
        return min(self._timing.context_s, self.budget.max_context_s)

    @property
    def _may_anchor(self) -> bool:
        """With much to spare, a model gets full windows instead."""
        return bool(self._capabilities.anchored_window_s) and self.budget is not SPARE_BUDGET

    @property
    def anchored(self) -> bool:
        """Whether live windows keep their start."""
        return self._may_anchor and not self.cache_is_full

    @property
    def hurried(self) -> bool:
        """Whether greedy commit passes take the place of partials, which saves encoding any audio a second time."""
        return self.is_late and self._capabilities.merges_passes and self.anchored and self.splits_by_words

    @property
    def partials_per_commit(self) -> float:
        return self._capabilities.partials_per_commit if self.anchored else math.inf

    def partial(self, utterance: Utterance) -> Pass:
        forced = len(self._committer.stable)
        last = phrases(utterance, self._committer.stable, self._committer.end_of(forced, utterance))[-1:]
        context_samples = max([to_samples(_PARTIAL_CONTEXT_S), *(len(phrase.samples) for phrase in last)])
        built = self._continuation(Kind.PARTIAL, [utterance], forced, context_samples * self.splits_by_words)
        built.request = replace(
            built.request,
            languages=(self._language.current,) if self._language.current else self._language.candidates,
            # Prompts of differing lengths would keep a backend without a step loop from batching.
            history=built.request.history if self._capabilities.checks_drafts else "",
            beam_size=1,
            word_times=False,
        )
        return built

    def timed(self, kind: Kind, pack: Sequence[Utterance]) -> Pass:
        """A commit pass or a live final, for utterances before which all is final. It continues that speech."""
        return self._bridged(kind, pack, self._committer.committed, self._context_s)

    def file_final(self, pack: Sequence[Utterance], follows: bool) -> Pass:
        """A final without context, which need not wait for any result. It `follows` if all before it is final."""
        built = self._bridged(Kind.FILE, pack, self._committer.committed if follows else 0, context_s=0)
        built.request = replace(
            built.request,
            history=built.request.history if follows else "",
            draft="",
            languages=self._language.candidates,
        )
        return built

    def _bridged(self, kind: Kind, pack: Sequence[Utterance], forced: int, context_s: float) -> Pass:
        if forced or pack[0].continues:
            context_s = max(context_s, _BRIDGE_S)
        return self._continuation(kind, pack, forced, to_samples(context_s) * self.splits_by_words)

    def _continuation(self, kind: Kind, pack: Sequence[Utterance], forced: int, context_samples: int) -> Pass:
        """A pass over what follows the first `forced` words, behind up to `context_samples` of known speech."""
        first, language = pack[0], self._language
        known_end = self._committer.end_of(forced, first)
        new = [first.samples[known_end - first.start_sample :], *(utterance.samples for utterance in pack[1:])]
        newer = phrases(first, self._committer.stable[:forced], known_end)
        history, known = self._known(kind, newer, known_end, sum(map(len, new)), context_samples)
        prefix_samples = sum(len(phrase.samples) for phrase in known)
        first_offset = prefix_samples - (known_end - first.start_sample)
        samples = np.concatenate([*(phrase.samples for phrase in known), *new])
        beams = self.budget.idle or self._capabilities.beams_under_load
        beam_size = min(self._timing.beam_size, self.budget.max_beam_size, self._capabilities.max_beam_size)
        hurried = self.hurried and kind is not Kind.FILE
        evidence = Evidence.CLEAR if forced else max(utterance.evidence for utterance in pack)
        # The language is first detected without the cache, because a wrong guess spoils all that follows.
        cached = language.current and (self.anchored if kind is Kind.PARTIAL else self._may_anchor)
        request = Request(
            samples=samples,
            kind=kind,
            languages=(language.current,) if language.confirmed else language.candidates,
            expected_language=language.current,
            chinese_script=self._options.chinese_script,
            translate=self._options.translate,
            prompt=self._options.prompt.strip(),
            hotwords=self._options.hotwords,
            history=history,
            prefix="".join(phrase.text for phrase in known),
            prefix_samples=prefix_samples,
            voiced=_voiced(pack, known_end, first_offset),
            draft=self._committer.text_after(forced),
            beam_size=beam_size if beams and not (hurried and kind is Kind.COMMIT) else 1,
            weigh_ending=kind is Kind.FINAL and self._options.semantic_turns is not None,
            word_times=self._options.word_times or self.splits_by_words,
            min_window_s=self.budget.min_window_s,
            stream=self._stream if cached and kind is not Kind.FILE else 0,
            hurried=hurried,
            retry=len(pack) == 1,
            evidence=evidence,
            second_opinion=evidence is Evidence.NONE and self._options.use_vad,
        )
        return Pass(request, pack, forced, first_offset)

    def _known(
        self, kind: Kind, newer: Sequence[Phrase], end_sample: int, new_samples: int, context_samples: int
    ) -> tuple[str, list[Phrase]]:
        """The known speech with which a window starts, up to `end_sample`, and the text before it."""
        room, recall = WINDOW_SAMPLES - new_samples, self._context.recall
        if self._capabilities.starts_at_sentences and context_samples:
            history, known = recall(room, newer, sentence_start(*recall(room, newer), context_samples))
        elif self.anchored and kind is not Kind.FILE and context_samples:
            history, known = self._since_anchor(kind, newer, end_sample, room, context_samples)
        else:
            history, known = recall(min(context_samples, room) or -1, newer)
        if kind is not Kind.PARTIAL:
            self._anchor = known[0].start_sample if known else end_sample
        return history, known

    def _since_anchor(
        self, kind: Kind, newer: Sequence[Phrase], end_sample: int, room: int, context_samples: int
    ) -> tuple[str, list[Phrase]]:
        """The known speech since the last window's start, or since a later one if the window has grown too long."""
        recall, most = self._context.recall, min(room, MAX_CONTEXT_SAMPLES)
        if kind is Kind.PARTIAL and self._anchor <= end_sample:
            return recall(room, newer, self._anchor, _MAX_PARTIAL_PREFIX_TOKENS)
        history, known = recall(most, newer, self._anchor)
        length_s = to_seconds(WINDOW_SAMPLES - room + sum(len(phrase.samples) for phrase in known))
        # A latency setting with more context than the default gets that much more here too, if the load allows.
        extra_s = max(0, self._context_s - LATENCIES[DEFAULT_LATENCY].context_s)
        if length_s <= self._capabilities.anchored_window_s + extra_s and self._anchor <= end_sample:
            return history, known
        context_s = _HURRIED_CONTEXT_S if self.hurried else _ANCHORED_CONTEXT_S
        return recall(min(most, context_samples, to_samples(context_s + extra_s)), newer)


def _voiced(pack: Sequence[Utterance], from_sample: int, first_offset: int) -> tuple[range, ...]:
    """The voiced stretches from a position of the stream on, as positions in the window."""
    return tuple(
        range(span.start - shift, span.stop - shift)
        for utterance, shift in zip(pack, window_shifts(pack, first_offset), strict=True)
        for span in utterance.voiced_from(max(from_sample, utterance.start_sample))
    )
