"""Decides what to decode next of live audio: partials and commit passes while it is spoken, and then its final."""

from collections.abc import Collection, Sequence

from whisper_live.audio import to_samples
from whisper_live.recognition.requests import FIRST_WORD_SAMPLES, Kind, Request
from whisper_live.session.committer import Committer
from whisper_live.session.context import LanguageTracker
from whisper_live.session.options import SessionOptions, Timing
from whisper_live.session.planner import Pass, RequestBuilder
from whisper_live.session.segmenter import Segmenter
from whisper_live.session.utterance import Utterance

_INTERVAL_AFTER_NEW_WORD = 1.5
"""Just after a word has appeared, the next needs some time to be spoken, so the interval is this much longer."""
_INTERVAL_PER_DELAY = 2
"""The interval is at least this multiple of the time that the last partial took, or a slow machine would never rest."""
_DETECTION_SAMPLES = to_samples(1)
"""On less speech than this, the guess at the language jumps about."""
_PARTIAL_LENGTH_PER_INTERVAL = 14
_COMMIT_LENGTH_PER_INTERVAL = 3
"""A pass waits for new audio in proportion to its length, which bounds the cost where no word becomes stable."""
_RECENT_PASS_SAMPLES = to_samples(1.2)
_SURER_PAUSE_SAMPLES = to_samples(0.35)
_SLOW_DELAY_SAMPLES = to_samples(0.2)
"""If partials take _SLOW_DELAY_SAMPLES or more and a commit pass ran within _RECENT_PASS_SAMPLES, a final starts
only after _SURER_PAUSE_SAMPLES of silence.
"""
_LATE_SAMPLES = to_samples(0.9)
"""A stream becomes late when this much audio has not been decoded, because its pass is still waiting for the model."""
_STILL_LATE_SAMPLES = to_samples(0.6)
_LATE_FOR_SAMPLES = to_samples(5)
"""It stays late until no more than _STILL_LATE_SAMPLES have waited for _LATE_FOR_SAMPLES."""
_HURRIED_INTERVAL_S = 0.5
"""The interval of hurried passes at every load level. The queue lengthens it no more than it must."""
_MAX_DELAY_SAMPLES = to_samples(0.5)
_MAX_OVERDUE_SAMPLES = to_samples(3)


class LivePlanner:
    """Keeps at most one pass in flight for the utterance that is still being spoken."""

    def __init__(
        self,
        options: SessionOptions,
        timing: Timing,
        segmenter: Segmenter,
        builder: RequestBuilder,
        language: LanguageTracker,
        committer: Committer,
    ) -> None:
        self._partials = options.partials
        self._judges_pauses = options.semantic_turns is not None
        """Whether a pause's final decides the end of the turn. It then starts at once, whatever the load."""
        self._timing = timing
        self._segmenter = segmenter
        self._audio, self._endpointer = self._segmenter.audio, self._segmenter.endpointer
        self._builder = builder
        self._language = language
        self._committer = committer
        self.current: Pass | None = None
        """An early final stays here with its result, until the pause is confirmed or the speech goes on."""
        self._interval_samples = self._delay_samples = self._late_until_sample = 0
        self._asked_sample = self._answered_sample = self._timed_sample = options.start_sample
        """Where the audio ended of the last pass that was asked for, that was answered, and that had word times."""

    @property
    def overdue_samples(self) -> int:
        """How much audio has come since the current pass was first due."""
        if self.current is None:
            return 0
        unshown = max(self._answered_sample, self.current.pack[0].speech_start_sample)
        return max(0, min(self._audio.received - unshown - self._interval_samples, _MAX_OVERDUE_SAMPLES))

    def plan(self, partial_stretch: float, left_over: Utterance | None, unstarted: Collection[Request]) -> None:
        self._drop_stale(unstarted)
        endpointer, builder, budget = self._endpointer, self._builder, self._builder.budget
        builder.is_late = endpointer.open_end < self._late_until_sample
        stretch = max(partial_stretch, _INTERVAL_AFTER_NEW_WORD if self._committer.grew else 1)
        least_s = _HURRIED_INTERVAL_S if builder.hurried else budget.min_partial_interval_s
        interval_s = max(self._timing.partial_interval_ms / 1000 * stretch, least_s)
        self._interval_samples = max(to_samples(interval_s), round(self._delay_samples * _INTERVAL_PER_DELAY))
        if self.current and self.current.kind is Kind.FINAL:
            awaited = self.current.hypothesis is None and not (self._judges_pauses and endpointer.pausing)
            if awaited or self.current.pack[0].speech_end_sample == endpointer.speech_end:
                return
            self.current = None
        if endpointer.pausing and (self._judges_pauses or (budget.idle and self._final_is_worth_the_risk())):
            self.current = builder.timed(Kind.FINAL, [self._segmenter.so_far().following(left_over)])
        elif self.current is None and (kind := self._due()):
            utterance = self._segmenter.so_far().following(left_over)
            self.current = builder.timed(kind, [utterance]) if kind is Kind.COMMIT else builder.partial(utterance)
        else:
            return
        self._asked_sample = endpointer.open_end

    def answered(self, done: Pass) -> None:
        """Note that the current pass has its result, or has failed."""
        self._answered_sample = done.pack[0].end_sample
        if done.kind is Kind.PARTIAL:
            self._delay_samples = min(self._endpointer.open_end - self._answered_sample, _MAX_DELAY_SAMPLES)
        else:
            self._timed_sample = self._answered_sample
        if done.request.hurried:  # No partial will come to correct the delay.
            self._delay_samples = 0
        self.current = done if done.kind is Kind.FINAL else None

    def _drop_stale(self, unstarted: Collection[Request]) -> None:
        """A pass that the model has not begun may as well cover the newest audio."""
        newer = self._endpointer.open_end - self._asked_sample >= to_samples(self._timing.partial_interval_ms / 1000)
        if self.current and self.current.request in unstarted and self.current.kind is not Kind.FINAL and newer:
            end = self._endpointer.open_end
            waiting = end - max(self._answered_sample, self.current.pack[0].speech_start_sample)
            if self._partials and waiting >= (_STILL_LATE_SAMPLES if self._builder.is_late else _LATE_SAMPLES):
                self._late_until_sample = end + _LATE_FOR_SAMPLES
            self.current, self._asked_sample = None, self._answered_sample

    def final(self, pack: Sequence[Utterance]) -> Pass:
        """The final for these closed utterances. It is the early one, if that was for this very audio."""
        early, self.current = self.current, None
        whole = len(pack) == 1 and not pack[0].unbroken
        if early and whole and early.kind is Kind.FINAL and early.pack[0].end_sample == pack[0].end_sample:
            return early
        return self._builder.timed(Kind.FINAL, pack)

    def _final_is_worth_the_risk(self) -> bool:
        """Most short pauses do not end the utterance. Their final is wasted unless a commit pass was due anyway."""
        endpointer, current = self._endpointer, self.current
        timed = current.pack[0].end_sample if current and current.kind is Kind.COMMIT else self._timed_sample
        recent = (
            max(endpointer.speech_end - endpointer.spoken_samples, endpointer.open_end - _RECENT_PASS_SAMPLES) < timed
        )
        costly = recent and self._delay_samples >= _SLOW_DELAY_SAMPLES
        return not costly or self._audio.received - endpointer.speech_end >= _SURER_PAUSE_SAMPLES

    def _due(self) -> Kind | None:
        endpointer, budget = self._endpointer, self._builder.budget
        speech_start, end = endpointer.speech_end - endpointer.spoken_samples, endpointer.open_end
        if endpointer.spoken_samples < (FIRST_WORD_SAMPLES if self._language.current else _DETECTION_SAMPLES):
            return None
        stable_end = self._committer.stable[-1].end_sample if self._committer.stable else speech_start
        interval = max(self._interval_samples, (end - stable_end) // _PARTIAL_LENGTH_PER_INTERVAL)
        if endpointer.pausing:  # No more audio will come, so the last word should not wait for a whole interval.
            interval //= 2
        if end - self._asked_sample < max(1, interval):
            return None
        untimed = end - max(self._timed_sample, speech_start)
        commit_interval_s = max(self._timing.commit_interval_s, budget.min_commit_interval_s)
        commit_interval = min(to_samples(commit_interval_s), self._builder.partials_per_commit * max(1, interval))
        commit_interval = max(commit_interval, (end - stable_end) // _COMMIT_LENGTH_PER_INTERVAL)
        if self._builder.splits_by_words and untimed >= commit_interval:
            return Kind.COMMIT
        if not self._partials or not (self._segmenter.gate.detected or self._committer.stable):
            return None
        return Kind.COMMIT if self._builder.hurried else Kind.PARTIAL
