"""The state machine of one audio channel. It joins the segmenter, the planner and the transcript."""

from dataclasses import replace

from whisper_live.audio import Samples, to_samples, to_seconds
from whisper_live.audio.vad import Probabilities
from whisper_live.session.events import Event, Flushed, Progress, TurnEnded
from whisper_live.session.options import DEFAULT_LATENCY, LATENCIES, SessionOptions
from whisper_live.session.planner import BUDGETS, BULK_WINDOWS, Backlog, Decode, OpenUtterancePlanner, RequestBuilder
from whisper_live.session.segmenter import Segmenter, Utterance
from whisper_live.session.transcript import (
    DecodeContext,
    LanguageTracker,
    Transcript,
    UtteranceText,
    divide,
    shifted,
    skips_speech,
    split_unbroken,
)
from whisper_live.whisper.recognizer import Capabilities, Hypothesis, Priority, Request

_MID_WORD_WAIT_S = 1.2
"""Audio that stops within a word has more likely been held up than ended, and a cut there would split the word."""
_PROGRESS_SAMPLES = to_samples(1)
_RECALL_SAMPLES = to_samples(10)
"""After this much silence, earlier audio is no context any more."""


class Session:
    """Takes audio, results and the time, and says what to decode and what to tell the client.

    After any input, call `requests` and then `events`. Audio is let go only once it is final or silent.
    """

    def __init__(self, options: SessionOptions, capabilities: Capabilities) -> None:
        self._options = options
        self._timing = LATENCIES[options.latency or DEFAULT_LATENCY]
        self._segmenter = Segmenter(options.vad, self._timing, options.start_sample)
        self._pace = Pace()
        self._language = LanguageTracker(options.languages, options.language_per_turn)
        self._context = DecodeContext(self._timing.context_s, options.history)
        self._builder = RequestBuilder(options, self._timing, capabilities, self._language, self._context)
        self._open = OpenUtterancePlanner(self._segmenter, self._builder, self._language, options.partials)
        self._backlog = Backlog(self._builder.splits_by_words, joins_turns=not self._language.per_turn)
        self._transcript = Transcript(options.word_times)

        self._finals: list[Decode] = []
        """The final passes in flight. They cover the first utterances of the backlog, in order."""
        self._budget = BUDGETS[0]
        self._left_over: Utterance | None = None
        """The undecoded tail of an utterance that was cut at its length limit. It is prepended to the next one."""
        self._spoken_sample = self._reported_sample = options.start_sample
        self._ended = False
        self._events: list[Event] = []

    @property
    def full(self) -> bool:
        """Whether to stop feeding for now."""
        return self._backlog.full

    @property
    def done(self) -> bool:
        """Whether the input has ended and all of it is final."""
        return self._ended and not self._backlog

    @property
    def between_words(self) -> bool:
        return not self._segmenter.voiced

    @property
    def next_tick_s(self) -> float | None:
        if self._pace.stalls_at_s is None or not self._options.live or not self._segmenter.in_turn or self._ended:
            return None
        return self._pace.stalls_at_s + (0 if self.between_words else _MID_WORD_WAIT_S)

    def feed(self, samples: Samples, probabilities: Probabilities, now_s: float) -> None:
        """Take audio, and the probabilities of speech in the frames that it completes."""
        self._pace.arrived(len(samples), now_s)
        self._backlog.extend(self._segmenter.push(samples, probabilities))
        if self.full:
            self._pace.hold()

    def listening(self, now_s: float) -> None:
        """The driver has begun to wait for audio. Any time before this, it was busy or the buffer was full."""
        self._pace.listening(now_s)

    def tick(self, now_s: float) -> None:
        """Complete the text if the audio has stopped coming."""
        if self.next_tick_s is not None and now_s >= self.next_tick_s:
            self._backlog.extend(self._segmenter.flush())

    def flush(self) -> None:
        """Complete the text so far. A Flushed event follows it."""
        self._backlog.extend([*self._segmenter.flush(), Flushed(self._segmenter.received)])

    def end(self) -> None:
        self._backlog.extend(self._segmenter.flush())
        self._ended = True

    def suspend(self) -> None:
        """End without the open utterance, which the client will send again: a cut here could split a word."""
        self._ended = True

    def resolve(self, request: Request, hypothesis: Hypothesis) -> None:
        """Take a result. That of a request which is no longer wanted is ignored."""
        if (decode := self._find(request)) is None:
            return
        decode.hypothesis, pack = hypothesis, decode.pack
        if decode is self._open.decode:
            self._open.answered()
            if hypothesis.reliable and self._options.partials:
                self._events += [*self._language.announce(hypothesis), *self._transcript.partial(pack[0], hypothesis)]
        elif len(pack) > 1 and (
            not hypothesis.reliable or skips_speech(divide(hypothesis, decode.pack, decode.request.prefix_samples))
        ):
            at = self._finals.index(decode)
            self._finals[at : at + 1] = [
                self._builder.final([utterance], self._budget, self._bulk, follows=False) for utterance in pack
            ]

    def fail(self, request: Request) -> bool:
        """Take a failure. A final is tried once more; if that fails too, this returns False and the session is lost."""
        if (decode := self._find(request)) is None:
            return True
        if request.priority is Priority.PARTIAL:
            self._open.answered()
        decode.request, decode.failures = replace(request), decode.failures + 1
        return decode.failures < 2

    def refresh(self, request: Request) -> None:
        """The model has not begun on this request. If it is a partial, it may as well cover the newest audio."""
        if self._open.decode and self._open.decode.request is request:
            self._open.refresh()

    def requests(self, load_level: int = 0, partial_stretch: float = 1.0) -> list[Request]:
        """What should be running now. Start what is new here, and cancel what is missing.

        `load_level` is an index into BUDGETS, and `partial_stretch` multiplies the time between partials.
        """
        self._budget = BUDGETS[load_level]
        self._deliver()
        self._plan_finals()
        if self._backlog or not self._segmenter.speaking or self._bulk or self._ended:
            self._open.decode = None
        else:
            interval_s = self._timing.partial_interval_ms / 1000 * partial_stretch
            self._open.plan(self._budget, interval_s, self._left_over, self._transcript.draft)
        return [decode.request for decode in self._decodes() if decode.hypothesis is None]

    def overdue_samples(self, request: Request) -> int:
        """How much audio has come since a partial like this one was first due. A final is never overdue."""
        return self._open.overdue_samples if request.priority is Priority.PARTIAL else 0

    def events(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    @property
    def _bulk(self) -> bool:
        return not self._options.live or self._pace.faster_than_real_time

    def _decodes(self) -> list[Decode]:
        return [*self._finals, self._open.decode] if self._open.decode else self._finals

    def _find(self, request: Request) -> Decode | None:
        return next((decode for decode in self._decodes() if decode.request is request), None)

    def _plan_finals(self) -> None:
        independent = self._bulk and (self._language.settled or self._language.per_turn)
        while len(self._finals) < (BULK_WINDOWS if independent else 1):
            last = self._finals[-1].pack[-1] if self._finals else None
            if last and last.unbroken:
                return  # Its words say where the next begins.
            left_over = None if last else self._left_over
            pack, complete = self._backlog.pack(last.end_sample if last else -1, left_over, self._segmenter.floor)
            # A recording waits for a full window, and so gets the same text however fast it comes.
            if not pack or not (complete or self._ended or (self._options.live and not last)):
                return
            draft = () if last else self._transcript.draft
            self._finals.append(
                self._open.take_final(pack[0])
                or self._builder.final(pack, self._budget, self._bulk, not last, bool(left_over), draft)
            )
            self._deliver()  # An early final may have its result already.

    def _deliver(self) -> None:
        """Turn what is ready at the head of the backlog into events."""
        self._pass_events()
        while self._finals and (hypothesis := self._finals[0].hypothesis):
            decode = self._finals.pop(0)
            speech = sum(utterance.speech_samples for utterance in decode.pack)
            self._language.weigh(hypothesis, to_seconds(speech), decode.pack[-1].unbroken)
            self._events += self._language.announce(hypothesis)
            for part in divide(hypothesis, decode.pack, decode.request.prefix_samples):
                self._backlog.pop_utterance()
                self._commit(part, hypothesis)
                self._pass_events()

        until = self._left_over.start_sample if self._left_over else self._segmenter.floor
        if not self._backlog and until - self._reported_sample >= (1 if self._ended else _PROGRESS_SAMPLES):
            self._reported_sample = until
            self._events.append(Progress(until))
            if until - self._spoken_sample > _RECALL_SAMPLES:
                self._context.forget_audio()

    def _pass_events(self) -> None:
        for event in self._backlog.pop_events():
            self._events.append(event)
            if isinstance(event, TurnEnded) and self._language.per_turn:
                self._language.end_turn()
                self._context.forget()

    def _commit(self, part: UtteranceText, hypothesis: Hypothesis) -> None:
        rest = None
        if part.utterance.unbroken and self._builder.splits_by_words:
            part, rest = split_unbroken(part)
        self._left_over = rest.utterance if rest else None
        self._spoken_sample = part.utterance.end_sample
        if finals := self._transcript.final(part, hypothesis):
            self._reported_sample = part.utterance.end_sample
            self._events += finals
        if rest and self._options.partials and not self._bulk:
            self._events += self._transcript.partial(rest.utterance, replace(hypothesis, text=rest.text, tokens=()))

        if not hypothesis.reliable or not self._language.settled:
            self._context.forget()
        elif part.text:
            words = [shifted(word, -part.utterance.start_sample) for word in part.words]
            self._context.add(part.utterance.samples, part.text, words)


_STALL_S = 0.8
_LONGEST_MESSAGE_S = 10.0
_LIVE_RATE = 1.5
_RECORDING_LEAD_S = 12.0


class Pace:
    """Measures how fast the audio arrives, to tell a recording from live speech and to notice a stalled sender."""

    def __init__(self) -> None:
        self.stalls_at_s: float | None = None
        """When to conclude that no more audio is coming for now."""
        self._lead_s = self._message_s = 0.0
        self._last_s: float | None = None

    @property
    def faster_than_real_time(self) -> bool:
        """Whether the audio comes faster than anybody speaks it."""
        return self._lead_s > _RECORDING_LEAD_S

    def arrived(self, sample_count: int, now_s: float) -> None:
        if self._last_s is not None:
            self._lead_s = max(0.0, self._lead_s - (now_s - self._last_s) * _LIVE_RATE)
        self._lead_s = min(self._lead_s + to_seconds(sample_count), 2 * _RECORDING_LEAD_S)
        self._message_s += to_seconds(sample_count)
        self._last_s, self.stalls_at_s = now_s, None

    def hold(self) -> None:
        """Stop measuring the sender's pace while we apply back-pressure."""
        self._last_s = None

    def listening(self, now_s: float) -> None:
        """A whole message has been taken. A client that sends long ones is silent for as long between them."""
        if self._message_s:
            self.stalls_at_s = now_s + _STALL_S + min(self._message_s, _LONGEST_MESSAGE_S)
        self._message_s = 0.0
