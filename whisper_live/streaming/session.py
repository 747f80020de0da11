"""The session's state machine."""

from collections import deque
from dataclasses import dataclass, replace

from whisper_live.audio import Samples, to_samples, to_seconds
from whisper_live.audio.vad import Probabilities
from whisper_live.decoding.recognizer import Hypothesis, Request, Traits
from whisper_live.streaming.cutter import Cut, Cutter, Utterance
from whisper_live.streaming.division import Share, divide, shifted, skips_speech, split_unbroken
from whisper_live.streaming.effort import EFFORTS, Effort
from whisper_live.streaming.events import Event, Flushed, Progress, TurnEnded
from whisper_live.streaming.language import LanguageTracker
from whisper_live.streaming.memory import Memory
from whisper_live.streaming.options import DEFAULT_LATENCY, LATENCIES, SessionOptions
from whisper_live.streaming.pace import Pace
from whisper_live.streaming.requests import WINDOW_SAMPLES, Composer
from whisper_live.streaming.transcript import Transcript

BULK_WINDOWS = 6
"""How many windows of a recording are decoded at once. Live audio has one decode in flight."""
MAX_BACKLOG_SAMPLES = (BULK_WINDOWS + 2) * WINDOW_SAMPLES
_MAX_BACKLOG_ITEMS = 2000
_PROGRESS_SAMPLES = to_samples(1)
_FIRST_PARTIAL_SAMPLES = to_samples(0.25)
_DETECTION_SAMPLES = to_samples(1)
"""On less speech than this, the guess at the language jumps about."""
_MAX_OVERDUE_SAMPLES = to_samples(3)
_RECALL_SAMPLES = to_samples(10)
"""After this much silence, earlier audio is no context any more."""


@dataclass(eq=False, slots=True)
class _Decode:
    request: Request
    pack: list[Utterance]
    hypothesis: Hypothesis | None = None
    failures: int = 0


class Session:
    """Takes audio, results and the time, and says what to decode and what to tell the client.

    After any input, call `requests` and then `events`. Audio is let go only once it is final or silent.
    """

    def __init__(self, options: SessionOptions, traits: Traits) -> None:
        self._timing = timing = LATENCIES[options.latency or DEFAULT_LATENCY]
        self._options = options
        self._partial_samples = to_samples(timing.partial_interval_ms / 1000)
        self._cutter = Cutter(options.vad, timing, options.start_sample)
        self._pace = Pace()
        self._language = LanguageTracker(options.languages, options.language_per_turn)
        self._memory = Memory(timing.context_s, options.history)
        self._composer = Composer(options, timing, traits, self._language, self._memory)
        self._transcript = Transcript(options.word_times)

        self._backlog: deque[Cut | Flushed] = deque()
        self._finals: list[_Decode] = []
        """For the first utterances of the backlog."""
        self._early: _Decode | None = None
        """The final of the open utterance, in case its pause lasts."""
        self._partial: _Decode | None = None
        self._left_over: Utterance | None = None
        """Of an unbroken utterance. It goes in front of the next one."""
        self._previewed_sample = self._shown_sample = options.start_sample
        """How far partials have been asked for, and answered."""
        self._spoken_sample = self._reported_sample = options.start_sample
        self._ended = False
        self._events: list[Event] = []

    @property
    def full(self) -> bool:
        """Whether to stop feeding for now."""
        waiting = sum(len(item.samples) for item in self._backlog if isinstance(item, Utterance))
        return waiting >= MAX_BACKLOG_SAMPLES or len(self._backlog) >= _MAX_BACKLOG_ITEMS

    @property
    def done(self) -> bool:
        """Whether the input has ended and all of it is final."""
        return self._ended and not self._backlog

    @property
    def between_words(self) -> bool:
        return not self._cutter.voiced

    @property
    def next_tick_s(self) -> float | None:
        return self._pace.stalls_at_s if self._options.live and self._cutter.in_turn and not self._ended else None

    def feed(self, samples: Samples, probabilities: Probabilities, now_s: float) -> None:
        """Take audio, and the probabilities of speech in the frames that it completes."""
        self._pace.arrived(len(samples), now_s)
        self._backlog += self._cutter.push(samples, probabilities)
        if self.full:
            self._pace.hold()

    def listening(self, now_s: float) -> None:
        """The driver has begun to wait for audio. Any time before this, it was busy or the buffer was full."""
        self._pace.listening(now_s)

    def tick(self, now_s: float) -> None:
        """Complete the text if the audio has stopped coming."""
        if self.next_tick_s is not None and now_s >= self.next_tick_s:
            self._backlog += self._cutter.flush()

    def flush(self) -> None:
        """Complete the text so far. A Flushed event follows it."""
        self._backlog += [*self._cutter.flush(), Flushed(self._cutter.received)]

    def end(self) -> None:
        self._backlog += self._cutter.flush()
        self._ended = True

    def suspend(self) -> None:
        """End without the open utterance, which the client will send again: a cut here could split a word."""
        self._ended = True

    def resolve(self, request: Request, hypothesis: Hypothesis) -> None:
        """Take a result. That of a request which is no longer wanted is ignored."""
        if (decode := self._find(request)) is None:
            return
        if len(pack := decode.pack) > 1 and (
            not hypothesis.reliable or skips_speech(divide(hypothesis, pack, request.prefix_samples))
        ):
            at = self._finals.index(decode)
            self._finals[at : at + 1] = [self._final([utterance], EFFORTS[0], follows=False) for utterance in pack]
            return
        decode.hypothesis = hypothesis
        if decode is self._partial:
            self._partial = None
        elif decode is not self._early:
            return
        self._shown_sample = decode.pack[0].end_sample
        if hypothesis.reliable and not self._bulk:
            self._events += self._language.announce(hypothesis)
            self._events += self._transcript.partial(decode.pack[0], hypothesis) if self._options.partials else []

    def fail(self, request: Request) -> bool:
        """Take a failure. A final is tried once more; if that fails too, this returns False and the session is lost."""
        if (decode := self._find(request)) is self._partial:
            self._partial = None
        elif decode:
            decode.request, decode.failures = replace(request), decode.failures + 1
            return decode.failures < 2
        return True

    def refresh(self, request: Request) -> None:
        """The model has not begun on this request. If it is a partial, it may as well cover the newest audio."""
        if self._partial and self._partial.request is request and self._wants_partial():
            self._partial = None

    def requests(self, load_level: int = 0, partial_stretch: float = 1.0) -> list[Request]:
        """What should be running now. Start what is new here, and cancel what is missing.

        `load_level` is an index into EFFORTS, and `partial_stretch` multiplies the time between partials.
        """
        self._partial_samples = to_samples(self._timing.partial_interval_ms / 1000 * partial_stretch)
        self._deliver()
        effort = EFFORTS[load_level]
        self._plan_finals(effort)
        if self._backlog or not self._cutter.speaking or self._bulk or self._ended:
            self._early = self._partial = None
        else:
            self._plan_preview(effort)
        self._deliver()
        return [decode.request for decode in self._decodes() if decode.hypothesis is None]

    def overdue_samples(self, request: Request) -> int:
        """How much audio has come since a partial like this one was first due. A final is never overdue."""
        if self._partial is None or self._partial.request is not request:
            return 0
        unshown = max(self._shown_sample, self._partial.pack[0].speech_start_sample)
        return max(0, min(self._cutter.received - unshown - self._partial_samples, _MAX_OVERDUE_SAMPLES))

    def events(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    @property
    def _bulk(self) -> bool:
        return not self._options.live or self._pace.hurried

    def _decodes(self) -> list[_Decode]:
        return [decode for decode in (*self._finals, self._early, self._partial) if decode]

    def _find(self, request: Request) -> _Decode | None:
        return next((decode for decode in self._decodes() if decode.request is request), None)

    def _plan_finals(self, effort: Effort) -> None:
        while pack := self._next_pack():
            early, self._early = self._early, None
            if early and early.pack[0].end_sample == pack[0].end_sample and not pack[0].unbroken:
                self._finals.append(early)
            else:
                self._finals.append(self._final(pack, effort, follows=not self._finals))

    def _final(self, pack: list[Utterance], effort: Effort, follows: bool = True) -> _Decode:
        draft = self._transcript.draft if follows else ()
        return _Decode(self._composer.final(pack, effort, self._bulk, follows, bool(self._left_over), draft), pack)

    def _next_pack(self) -> list[Utterance]:
        """The waiting utterances that the next final should take together, if one should start."""
        independent = self._bulk and (self._language.settled or self._language.per_turn)
        if self._finals and (
            not independent or len(self._finals) >= BULK_WINDOWS or self._finals[-1].pack[-1].unbroken
        ):
            return []
        taken_until = self._finals[-1].pack[-1].end_sample if self._finals else -1
        pack: list[Utterance] = []
        complete = self._ended
        for item in self._backlog:
            if isinstance(item, Utterance) and item.end_sample > taken_until:
                if pack and sum(len(utterance.samples) for utterance in (*pack, item)) > WINDOW_SAMPLES:
                    return pack
                pack.append(item if pack or self._finals else item.following(self._left_over))
                if item.unbroken or not self._composer.splits_by_words:
                    return pack
            elif pack and (isinstance(item, Flushed) or (isinstance(item, TurnEnded) and self._language.per_turn)):
                return pack
        # A recording waits for a full window, and so gets the same text however fast it comes.
        return pack if complete or self.full or (self._options.live and not self._finals) else []

    def _plan_preview(self, effort: Effort) -> None:
        cutter = self._cutter
        if self._early and self._early.pack[0].speech_end_sample != cutter.speech_end:
            self._early = None
        if self._early:
            return
        if cutter.pausing and effort.early_finals:
            self._early, self._partial = self._final([cutter.so_far().following(self._left_over)], effort), None
        elif self._partial is None and self._wants_partial():
            utterance = cutter.so_far().following(self._left_over)
            self._partial = _Decode(self._composer.partial(utterance, self._transcript.draft), [utterance])
            self._previewed_sample = utterance.end_sample

    def _wants_partial(self) -> bool:
        cutter = self._cutter
        needed = _FIRST_PARTIAL_SAMPLES if self._language.settled else _DETECTION_SAMPLES
        if not self._options.partials or not cutter.speaking or cutter.spoken_samples < needed:
            return False
        return cutter.heard_end - self._previewed_sample >= (1 if cutter.pausing else self._partial_samples)

    def _deliver(self) -> None:
        """Turn what is ready at the head of the backlog into events."""
        while True:
            self._pass_marks()
            if not self._finals or (hypothesis := self._finals[0].hypothesis) is None:
                break
            decode = self._finals.pop(0)
            shares = divide(hypothesis, decode.pack, decode.request.prefix_samples)
            speech = sum(utterance.speech_samples for utterance in decode.pack)
            self._language.weigh(hypothesis, to_seconds(speech), decode.pack[-1].unbroken)
            self._events += self._language.announce(hypothesis)
            for share in shares:
                self._pass_marks()
                self._backlog.popleft()
                self._commit(share, hypothesis)

        until = self._left_over.start_sample if self._left_over else self._cutter.floor
        if not self._backlog and until - self._reported_sample >= (1 if self._ended else _PROGRESS_SAMPLES):
            self._reported_sample = until
            self._events.append(Progress(until))
            if until - self._spoken_sample > _RECALL_SAMPLES:
                self._memory.forget_audio()

    def _pass_marks(self) -> None:
        while self._backlog and not isinstance(mark := self._backlog[0], Utterance):
            self._events.append(mark)
            self._backlog.popleft()
            if isinstance(mark, TurnEnded) and self._language.per_turn:
                self._language.end_turn()
                self._memory.forget()

    def _commit(self, share: Share, hypothesis: Hypothesis) -> None:
        rest = None
        if share.utterance.unbroken and self._composer.splits_by_words:
            share, rest = split_unbroken(share)
        self._left_over = rest.utterance if rest else None
        self._spoken_sample = share.utterance.end_sample
        if finals := self._transcript.final(share, hypothesis):
            self._reported_sample = share.utterance.end_sample
            self._events += finals
        if rest and self._options.partials and not self._bulk:
            self._events += self._transcript.partial(rest.utterance, replace(hypothesis, text=rest.text, tokens=()))

        if not hypothesis.reliable or not self._language.settled:
            self._memory.forget()
        elif share.text:
            words = [shifted(word, -share.utterance.start_sample) for word in share.words]
            self._memory.add(share.utterance.samples, share.text, words)
