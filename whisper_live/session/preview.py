"""What to decode of the utterance that is still being spoken."""

from whisper_live.audio import to_samples
from whisper_live.session.cutter import Cutter, Utterance
from whisper_live.session.effort import DecodeBudget
from whisper_live.session.language import LanguageTracker
from whisper_live.session.requests import Decode, RequestBuilder

_FIRST_PARTIAL_SAMPLES = to_samples(0.25)
_DETECTION_SAMPLES = to_samples(1)
"""On less speech than this, the guess at the language jumps about."""
_MAX_OVERDUE_SAMPLES = to_samples(3)


class Preview:
    """Has at most one decode: a partial or, once a pause begins, the final in case that pause lasts."""

    def __init__(self, cutter: Cutter, composer: RequestBuilder, language: LanguageTracker, partials: bool) -> None:
        self._cutter = cutter
        self._composer = composer
        self._language = language
        self._partials = partials
        self.decode: Decode | None = None
        self._early = False
        self._interval_samples = 0
        self._asked_sample = self._answered_sample = cutter.received

    @property
    def overdue_samples(self) -> int:
        """How much audio has come since the partial was first due."""
        if self.decode is None or self._early:
            return 0
        unshown = max(self._answered_sample, self.decode.pack[0].speech_start_sample)
        return max(0, min(self._cutter.received - unshown - self._interval_samples, _MAX_OVERDUE_SAMPLES))

    def plan(
        self, effort: DecodeBudget, interval_s: float, left_over: Utterance | None, draft: tuple[int, ...]
    ) -> None:
        cutter, self._interval_samples = self._cutter, to_samples(interval_s)
        if self.decode and self._early:
            if self.decode.pack[0].speech_end_sample == cutter.speech_end:
                return
            self.decode = None
        if cutter.pausing and effort.early_finals:
            pack = [cutter.so_far().following(left_over)]
            self.decode, self._early = self._composer.final(pack, effort, bridges=bool(left_over), draft=draft), True
        elif self.decode is None and self._partial_is_due():
            self.decode, self._early = self._composer.partial(cutter.so_far().following(left_over), draft), False
            self._asked_sample = cutter.heard_end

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
        cutter = self._cutter
        needed = _FIRST_PARTIAL_SAMPLES if self._language.settled else _DETECTION_SAMPLES
        if not self._partials or not cutter.speaking or cutter.spoken_samples < needed:
            return False
        return cutter.heard_end - self._asked_sample >= (1 if cutter.pausing else self._interval_samples)
