"""The state machine of one audio channel. It joins the segmenter, the two planners and the committer."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from statistics import fmean

from whisper_live.audio import Samples, to_samples, to_seconds
from whisper_live.audio.vad import Probabilities
from whisper_live.recognition.requests import SPARE_LEVEL, Capabilities, Hypothesis, Kind, Request, Word
from whisper_live.recognition.rules import ALL_RULES, Rule, Rules
from whisper_live.recognition.text import ends_in_digit
from whisper_live.session.backlog import Backlog
from whisper_live.session.committer import Committer, UtteranceText, after_overlap
from whisper_live.session.context import DecodeContext, LanguageTracker, Phrase, phrases
from whisper_live.session.events import (
    Event,
    Final,
    Flushed,
    Notice,
    Partial,
    Progress,
    TurnEnded,
    TurnEvent,
    TurnStarted,
)
from whisper_live.session.live_planner import LivePlanner
from whisper_live.session.missed_speech import power_of
from whisper_live.session.options import DEFAULT_LATENCY, LATENCIES, SessionOptions
from whisper_live.session.pace import Pace
from whisper_live.session.planner import BUDGETS, SPARE_BUDGET, Pass, RequestBuilder
from whisper_live.session.recording_planner import RecordingPlanner
from whisper_live.session.segmenter import Segmenter
from whisper_live.session.turns import TurnJudge, has_false_stop
from whisper_live.session.utterance import Utterance

_MID_WORD_WAIT_S = 1.2
"""Audio that stops within a word has more likely been held up than ended, and a cut there would split the word."""
_PROGRESS_SAMPLES = to_samples(1)
_RECALL_SAMPLES = to_samples(10)
"""After this much silence, earlier audio is no longer used as context."""
_BABBLE_WORDS, _BABBLE_PROBABILITY = 3, 0.5
"""So many words that are less likely than this, on average, are babble. As context, the model would go on with it."""
_SOUND_LEVEL = 0.01
_SOUND_STRIDE = 13
"""The level is estimated from one sample in this many."""
_TEXTLESS_SAMPLES = to_samples(15)
"""This much sound without any text gets a warning."""


class Session:
    """Takes audio, results and the time, and says what to decode and what to tell the client.

    Call `step` after any input. Audio is let go only once it is final or silent.
    """

    def __init__(self, options: SessionOptions, capabilities: Capabilities, rules: Rules = ALL_RULES) -> None:
        timing = LATENCIES[options.latency or DEFAULT_LATENCY]
        self._options = options
        self._rules = rules = replace(rules, without=rules.without | capabilities.needless_rules)
        self._segmenter = Segmenter(options, timing, rules)
        self._audio, self._endpointer = self._segmenter.audio, self._segmenter.endpointer
        self._pace = Pace()
        self._judge = TurnJudge(options.semantic_turns, options.translate)
        self._language = language = LanguageTracker(options.languages, options.language_per_turn)
        self._keeps_context = capabilities.keeps_context
        self._context = DecodeContext(options.history)
        self._committer = Committer(timing, options.word_times, rules)
        self._builder = RequestBuilder(options, timing, capabilities, language, self._context, self._committer)
        self._live = LivePlanner(options, timing, self._segmenter, self._builder, language, self._committer)
        windows = capabilities.file_windows
        self._backlog = Backlog(windows, self._builder.splits_by_words, joins_turns=not language.per_turn)
        self._recording = RecordingPlanner(
            windows, options.live, self._backlog, self._builder, language, self._committer, rules
        )

        self._arrived: list[tuple[Samples, Probabilities]] = []
        """The audio that has come since the last step."""
        self._finals: list[Pass] = []
        """The finals that are not delivered yet. They cover the first utterances of the backlog, in order."""
        self._left_over: UtteranceText | None = None
        """The tail of an utterance that was cut at its length limit. It is decoded again with the next one."""
        self._last_words: tuple[Word, ...] = ()
        """Those of the last final, which a recording's next window may overlap."""
        self._last_answer: Pass | None = None
        """The last pass whose result was used. It is kept until its turn ends."""
        self._spoken_sample = self._reported_sample = options.start_sample
        self._textless_samples = 0
        """How much sound has come since the last text."""
        self._ended = self._suspended = self._warned = self._in_turn = False
        self._events: list[Event] = []

    def step(
        self, load_level: int = 0, partial_stretch: float = 1.0, unstarted: Collection[Request] = ()
    ) -> tuple[list[Request], list[Event]]:
        """One cycle of a stream. Return the requests that should be running now, and the events for the client.

        The caller starts the requests that are new, and cancels those that are missing. `load_level` is SPARE_LEVEL or
        an index into BUDGETS, `partial_stretch` multiplies the time between partials, and `unstarted` are the requests
        that the model has not begun, which may be replaced by ones with newer audio.
        """
        self._builder.budget = SPARE_BUDGET if load_level == SPARE_LEVEL else BUDGETS[load_level]

        # The new audio joins the open utterance, or is dropped as silence. Closed utterances wait in the backlog.
        self._cut_audio()

        # A result for the open utterance changes the text that is shown, and may commit words.
        if (done := self._live.current) and done.hypothesis and done is not self._last_answer:
            self._live.answered(done)
            self._update_open_utterance(done, done.hypothesis)

        # Results for closed utterances become final text, in the order of the audio.
        self._unpack_finals()
        self._deliver()
        self._end_turn_if_finished()

        # Closed utterances are decoded first. Only then does the open one get a partial or a commit pass.
        self._plan_finals()
        if self._backlog or not self._endpointer.speaking or self._bulk or self._ended:
            self._live.current = None
        else:
            self._live.plan(partial_stretch, self._left_over_audio, unstarted)

        events, self._events = self._events, []
        return [each.request for each in self._passes() if each.hypothesis is None], events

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
        return not self._endpointer.voiced

    @property
    def next_tick_s(self) -> float | None:
        """When to call `tick` if no audio comes before."""
        in_turn = self._endpointer.in_turn or self._judge.paused
        if self._pace.stalls_at_s is None or not self._options.live or not in_turn or self._ended:
            return None
        return self._pace.stalls_at_s + (0 if self.between_words else _MID_WORD_WAIT_S)

    def feed(self, samples: Samples, probabilities: Probabilities, now_s: float) -> None:
        """Take audio, and the probabilities of speech in the frames that it completes."""
        self._pace.arrived(len(samples), now_s)
        self._arrived.append((samples, probabilities))

    def listening(self, now_s: float) -> None:
        """Note that the driver has fed all that it received, and now waits for the client."""
        self._pace.listening(now_s)

    def tick(self, now_s: float) -> None:
        """Complete the text if the audio has stopped coming."""
        if self.next_tick_s is not None and now_s >= self.next_tick_s:
            self._close_turn()

    def flush(self) -> None:
        """Complete the text so far. A Flushed event follows it."""
        self._close_turn()
        self._backlog.extend([Flushed(self._audio.received)])

    def end(self) -> None:
        self._close_turn()
        self._ended = True

    def suspend(self) -> None:
        """End without the uncommitted speech, which the client will send again: a cut here could split a word."""
        self._ended = self._suspended = True

    def resolve(self, request: Request, hypothesis: Hypothesis) -> None:
        """Take a result. That of a request which is no longer wanted is ignored."""
        if done := self._find(request):
            done.hypothesis = hypothesis
            if request.stream:
                self._builder.cache_is_full = hypothesis.cache_is_full

    def fail(self, request: Request) -> bool:
        """Take a failure. A final is tried once more; if that fails too, this returns False and the session is lost."""
        if (failed := self._find(request)) is None:
            return True
        if failed is self._live.current and failed.kind is not Kind.FINAL:
            self._live.answered(failed)
        failed.request, failed.failures = replace(request), failed.failures + 1
        return failed.failures < 2

    def overdue_samples(self, request: Request) -> int:
        """How much audio has come since a pass like this one was first due. A final is never overdue."""
        return 0 if request.kind.is_final else self._live.overdue_samples

    def spans_of(self, request: Request) -> tuple[range, ...]:
        """The samples of the stream that a running request is for, with a range for each utterance."""
        running = self._find(request)
        return tuple(range(each.start_sample, each.end_sample) for each in running.pack) if running else ()

    @property
    def _bulk(self) -> bool:
        """Whether to treat the audio as a recording."""
        return not self._options.live or self._pace.faster_than_real_time

    @property
    def _left_over_audio(self) -> Utterance | None:
        return self._left_over.utterance if self._left_over else None

    def _passes(self) -> list[Pass]:
        return [*self._finals, self._live.current] if self._live.current else self._finals

    def _find(self, request: Request) -> Pass | None:
        return next((each for each in self._passes() if each.request is request and not each.hypothesis), None)

    def _cut_audio(self) -> None:
        for samples, probabilities in self._arrived:
            self._backlog.extend(self._segmenter.push(samples, probabilities))
            if self.full:
                self._pace.hold()
            if power_of(samples[::_SOUND_STRIDE]) >= _SOUND_LEVEL**2:
                self._textless_samples += len(samples)
        self._arrived.clear()

    def _close_turn(self) -> None:
        self._cut_audio()
        self._backlog.extend(self._segmenter.flush())
        self._judge.close(self._audio.received)

    def _end_turn_if_finished(self) -> None:
        """End the turn within a pause, if the text before that pause is surely finished."""
        endpointer, last = self._endpointer, self._last_answer
        if not last or not last.hypothesis or not endpointer.in_turn or self._backlog:
            return
        paused = last.pack[0].speech_end_sample == endpointer.speech_end and not endpointer.voiced
        if last.kind.is_final and paused and self._judge.is_sure(last.hypothesis, last.request.prefix):
            self._backlog.extend(self._segmenter.end_turn())
            self._deliver()

    def _update_open_utterance(self, done: Pass, hypothesis: Hypothesis) -> None:
        self._last_answer = done
        if not hypothesis.reliable:
            return
        if done.kind is Kind.PARTIAL or not self._builder.splits_by_words:
            self._publish(self._committer.show(done.pack[0], hypothesis), hypothesis)
        else:
            self._weigh_language(done, hypothesis, final=False)
            heard, may_commit = done.texts()[0], self._language.confirmed
            self._publish(self._committer.advance(heard, hypothesis, may_commit, done.request.hurried), hypothesis)

    def _unpack_finals(self) -> None:
        """Replace each answered window of several utterances by a final for each."""
        for at, done in reversed(list(enumerate(self._finals))):
            if (hypothesis := done.hypothesis) and len(done.pack) > 1:
                if hypothesis.reliable:
                    self._weigh_language(done, hypothesis, final=False)
                self._finals[at : at + 1] = self._recording.unpack(done, hypothesis, follows=at == 0)

    def _plan_finals(self) -> None:
        floor = self._audio.floor
        if self._bulk:
            self._finals += self._recording.plan(self._finals, self._left_over_audio, floor, self._ended)
            return
        # A live final continues the text before it, so only one runs at a time.
        while not self._finals and (pack := self._backlog.take_pack(self._left_over_audio, floor, only_full=False)):
            self._finals.append(self._live.final(pack))
            self._deliver()  # An early final may have its result already.

    def _deliver(self) -> None:
        """Turn what is ready at the head of the backlog into events."""
        self._pass_events()
        while self._finals and (hypothesis := self._finals[0].hypothesis):
            self._backlog.pop_utterance()
            final = self._finals.pop(0)
            # Sound that the detector rejected starts no turn, unless the model finds words in it.
            if own_turn := bool(hypothesis.text) and not self._in_turn:
                self._pass_turn(TurnStarted(final.pack[0].speech_start_sample))
            self._finish(final, hypothesis)
            if own_turn:
                self._pass_turn(TurnEnded(self._spoken_sample))
            self._pass_events()
        if self._backlog:
            return
        self._announce_turns(self._judge.wait_until(self._endpointer.silent_until))
        if self._suspended:
            self._publish(self._committer.abandon(), Hypothesis(""))
        if not self._warned and self._textless_samples - self._endpointer.spoken_samples >= _TEXTLESS_SAMPLES:
            self._warned = True
            self._events.append(_no_text_notice(self._options, to_seconds(self._textless_samples)))
        until = self._left_over.utterance.start_sample if self._left_over else self._audio.floor
        if until - self._reported_sample >= (1 if self._ended else _PROGRESS_SAMPLES):
            self._reported_sample = until
            self._events.append(Progress(until))
            if until - self._spoken_sample > _RECALL_SAMPLES and not self._keeps_context:
                self._context.forget_audio()

    def _pass_events(self) -> None:
        for event in self._backlog.pop_events():
            if isinstance(event, Flushed):
                self._announce_turns(self._judge.wait_until(event.at_sample))
                self._events.append(event)
            else:
                self._pass_turn(event)

    def _pass_turn(self, event: TurnStarted | TurnEnded) -> None:
        self._in_turn = isinstance(event, TurnStarted)
        self._announce_turns(self._judge.translate(event))

    def _announce_turns(self, events: Iterable[TurnEvent]) -> None:
        for event in events:
            self._events.append(event)
            if isinstance(event, TurnEnded):
                self._last_answer = None
                self._language.end_turn()
                if self._language.per_turn:
                    self._context.forget()

    def _finish(self, final: Pass, hypothesis: Hypothesis) -> None:
        self._weigh_language(final, hypothesis, final=True)
        self._judge.hear(hypothesis, final.request.prefix)
        self._last_answer = final
        [heard] = final.texts()
        if self._left_over and heard.utterance.start_sample < self._left_over.utterance.start_sample:
            heard = after_overlap(heard, self._last_words, self._left_over)
        if not self._builder.splits_by_words:
            heard = replace(heard, utterance=replace(heard.utterance, unbroken=False))
        events, whole, self._left_over = self._committer.finish(heard, final.forced, hypothesis)
        self._publish(events, hypothesis)
        self._last_words, self._spoken_sample = whole.words, whole.utterance.end_sample
        if self._left_over and not self._bulk:
            rest = replace(hypothesis, text=self._left_over.text, tokens=())
            self._publish(self._committer.show(self._left_over.utterance, rest), rest)
        self._keep_as_context(whole, hypothesis)

    def _keep_as_context(self, whole: UtteranceText, hypothesis: Hypothesis) -> None:
        closed, fire = not self._left_over, self._rules.fire
        usable = hypothesis.reliable and self._language.current
        if not usable or self._would_mislead(whole):
            self._context.forget()
        elif whole.words and self._builder.splits_by_words and not self._bulk:
            *spoken, last = phrases(whole.utterance, whole.words, whole.utterance.end_sample)
            if closed and self._options.semantic_turns and has_false_stop(hypothesis) and fire(Rule.FALSE_STOP):
                last = replace(last, text=last.text.rstrip("."))
            self._context.add([*spoken, last])
        elif whole.text:
            token_count = sum(word.token_count for word in whole.words) or len(hypothesis.tokens)
            self._context.add([Phrase(whole.utterance.samples, whole.text, token_count, whole.utterance.start_sample)])

    def _would_mislead(self, whole: UtteranceText) -> bool:
        """Whether the model would read the next speech worse with this text as its context."""
        chances = [word.probability for word in whole.words]
        is_babble = len(chances) >= _BABBLE_WORDS and fmean(chances) < _BABBLE_PROBABILITY
        if is_babble and self._rules.fire(Rule.BABBLE_CONTEXT):
            return True
        return not self._left_over and ends_in_digit(whole.text) and self._rules.fire(Rule.DIGIT_CONTEXT)

    def _weigh_language(self, done: Pass, hypothesis: Hypothesis, final: bool) -> None:
        if self._language.weigh(hypothesis, sum(utterance.speech_samples for utterance in done.pack), final):
            self._context.forget()

    def _publish(self, events: Iterable[Partial | Final], hypothesis: Hypothesis) -> None:
        for event in events:
            if event.segment.text:
                self._textless_samples = 0
            if isinstance(event, Final):
                self._reported_sample = event.until_sample
            elif not self._options.partials:
                continue
            self._events += [*self._language.announce(hypothesis), event]


def _no_text_notice(options: SessionOptions, seconds: float) -> Notice:
    advice = "check the language and the audio format, or try a larger model"
    if options.use_vad:
        advice = "set use_vad to false, so that the model gets all the audio"
    return Notice(f"{seconds:.0f} s of sound gave no text. If it holds speech or singing, {advice}")
