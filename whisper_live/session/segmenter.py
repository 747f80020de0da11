"""Cuts audio into utterances and turns. The cuts do not depend on how the audio is divided into messages.

The session adds cuts of its own: at a flush, when the sender stalls, and when a turn's words are surely finished.
"""

from collections import deque
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import TypeAlias

import numpy as np

from whisper_live.audio import Samples, to_samples
from whisper_live.audio.vad import FRAME_SAMPLES, Probabilities
from whisper_live.session.events import TurnEnded, TurnStarted
from whisper_live.session.missed_speech import BLOCK_SAMPLES, TRACE_PROBABILITY, RejectedSound, VoiceTrace, power_of
from whisper_live.session.options import MAX_UTTERANCE_S, SessionOptions, Timing, VadOptions
from whisper_live.whisper.recognizer import Evidence
from whisper_live.whisper.rules import ALL_RULES, Rule, Rules

_TAIL_SAMPLES = 5 * FRAME_SAMPLES
"""The audio after the detected speech that is decoded with it."""
_SEMANTIC_TAIL_SAMPLES = 3 * FRAME_SAMPLES
"""A turn that ends by its meaning waits for nothing but the tail and the model, so the tail is shorter."""
_SHORTEST_PAUSE_SAMPLES = 2 * FRAME_SAMPLES
_LONGEST_CUT_PAUSE_SAMPLES = to_samples(2)
"""This much silence ends an utterance, even if a turn needs more."""
_BLIP_PAUSE_SAMPLES = to_samples(0.3)
"""A sound that is too short to be speech is forgotten after this much silence."""
_SHORT_WORD_FACTOR = 2
"""Such a sound is kept if it is loud, and the detector suspected a voice for this multiple of `min_speech_ms`."""
_LONGEST_LEAD_SAMPLES = to_samples(1)
_LONGEST_DOUBT_SAMPLES = to_samples(1.5)
_DOUBT_SHARE = 0.3
"""An utterance starts where the probability first passed this share of the threshold. That can be words earlier."""
_CUT_CHOICE_FRAMES = 12
"""Unbroken speech is cut within this many of its last frames, which are too recent to hold a committed word."""
_CLEAR_SHARE = 0.6
"""Speech is clear if its probability gets this far from the threshold towards 1."""
_MERGE_PIECES = 64
_POWER_SMOOTHING = 0.1
_PAUSE_POWER_SHARE = 0.2
"""Where the detector cannot be trusted, a pause must be this much quieter than the speech before it."""
_LEVEL_SAMPLES = to_samples(2)
"""The level of speech is measured over this much of its end."""
_SHORTEST_SOUND_SAMPLES = to_samples(2.2)
"""Less rejected sound than this cannot hold enough words for the model's second opinion to be believed."""
_SHORTEST_LEAD_IN_SAMPLES = to_samples(1.2)
_LONGEST_LEAD_IN_SAMPLES = to_samples(3)
"""Rejected sound just before speech is decoded with it if its length is between these. A breath is shorter."""
_MANY_MASKED_FRAMES = _SHORTEST_SOUND_SAMPLES // FRAME_SAMPLES
_DIGITAL_SILENCE = 2**-15
_SEPARATE_SOUND_SAMPLES = to_samples(3)
"""Without `use_vad`, speech that follows this much other sound starts an utterance of its own."""


@dataclass(frozen=True, slots=True, eq=False)
class Utterance:
    """Speech, with the audio around it."""

    start_sample: int
    samples: Samples = field(repr=False)
    speech_start_sample: int
    speech_end_sample: int
    unbroken: bool = False
    """Whether it was cut for its length, perhaps within a word. The next one then begins where it ends."""
    evidence: Evidence = Evidence.CLEAR
    continues: bool = False
    """Whether it begins in mid-speech, just after the last final word."""
    loud: bool = False
    """With weak evidence: whether it is about as loud as the latest clear speech. A breath or a rustle is not."""
    voiced: tuple[range, ...] = field(default=(), repr=False)
    """The stretches that the voice detector was sure of, in order. They may reach beyond `samples`."""

    @property
    def end_sample(self) -> int:
        return self.start_sample + len(self.samples)

    @property
    def speech_samples(self) -> int:
        return self.speech_end_sample - self.speech_start_sample

    def voiced_from(self, position: int) -> list[range]:
        """The parts of `voiced` between this position and the utterance's end."""
        parts = (range(max(span.start, position), min(span.stop, self.end_sample)) for span in self.voiced)
        return [part for part in parts if part]

    def after(self, position: int) -> "Utterance":
        samples = self.samples[position - self.start_sample :]
        return replace(self, start_sample=position, samples=samples, speech_start_sample=position, continues=False)

    def following(self, earlier: "Utterance | None") -> "Utterance":
        """This utterance, with one that ends where it begins put in front."""
        if earlier is None:
            return self
        return replace(
            earlier,
            samples=np.concatenate([earlier.samples, self.samples]),
            speech_end_sample=self.speech_end_sample,
            unbroken=self.unbroken,
            evidence=max(earlier.evidence, self.evidence),
            voiced=(*earlier.voiced_from(earlier.start_sample), *self.voiced_from(self.start_sample)),
        )


Cut: TypeAlias = Utterance | TurnStarted | TurnEnded


class Segmenter:
    """Holds the audio of the open utterance, and drops silence.

    The voice detector does not have the last word. A masked voice keeps its utterance open for as long as the sound
    stays loud. Other sustained sound becomes an utterance with `Evidence.NONE`, which starts no turn.
    """

    def __init__(self, options: SessionOptions, timing: Timing, rules: Rules = ALL_RULES) -> None:
        self._rules = rules
        vad, start_sample = options.vad, options.start_sample
        self._begin_above = vad.threshold
        self._end_below = max(vad.threshold - 0.15, 0.01) if vad.end_threshold is None else vad.end_threshold
        self._sure_above = float(max(self._begin_above, self._end_below, TRACE_PROBABILITY))
        self._confirming_frames = max(2, round(to_samples(min(vad.min_speech_ms / 1000, 2)) / FRAME_SAMPLES))
        self._pause = max(_SHORTEST_PAUSE_SAMPLES, to_samples((vad.pause_ms or timing.pause_ms) / 1000))
        self._tail = _SEMANTIC_TAIL_SAMPLES if options.semantic_turns else _TAIL_SAMPLES
        self._lead = min(to_samples(vad.lead_ms / 1000), _LONGEST_LEAD_SAMPLES)
        self._longest = to_samples(min(max(vad.max_speech_s, 3), MAX_UTTERANCE_S, timing.utterance_s + 4))
        self._long = min(self._longest, to_samples(timing.utterance_s))

        self.received = start_sample
        self.floor = start_sample
        """All audio before this position was silent, or belongs to a closed utterance."""
        self.speech_end = start_sample
        self._scored = start_sample
        self._pieces: list[Samples] = []
        self._pieces_start = start_sample
        self._speech_start: int | None = None
        self._sure_frames = 0
        self._peak = 0.0
        """The highest probability of speech in the open utterance."""
        self._doubt = range(0)
        """The latest stretch that may have been speech."""
        self.voiced = False
        self._sure_spans: deque[range] = deque()
        """The stretches after `floor` that the detector was sure of."""
        self._turn_end: int | None = None
        """Where the speech of the open turn ends so far."""
        self._keeps_all = not options.use_vad
        self._sound_end = start_sample
        """With `_keeps_all`: where the last frame ends that was not digital silence."""
        self._detected_frames = 0
        self._speech_power = 0.0
        self.detected = True
        """Whether the voice detector has heard speech in the open utterance."""
        self._recent: deque[float] = deque(maxlen=_CUT_CHOICE_FRAMES)
        self._finds_missed = options.use_vad and vad.threshold <= VadOptions().threshold
        """Whether to look for speech that the detector missed. A client that raises the threshold wants less text."""
        self._trace = VoiceTrace()
        self._masked_frames = 0
        """How many frames of the open utterance count as speech against the detector's word."""
        self._rejected = RejectedSound(start_sample)
        self._rejected_continues = False
        """Whether the rejected sound was cut for its length, so that its rest must be decoded too."""
        self._lead_start = start_sample
        """Where the audio of the next utterance would start if there were no rejected sound before it."""

    @property
    def speaking(self) -> bool:
        """Whether an utterance is open, and has had enough speech to be one."""
        return self._speech_start is not None and self._sure_frames >= self._confirming_frames

    @property
    def in_turn(self) -> bool:
        return self._turn_end is not None

    @property
    def spoken_samples(self) -> int:
        """The length of the open utterance's speech."""
        return 0 if self._speech_start is None else self.speech_end - self._speech_start

    @property
    def pausing(self) -> bool:
        """Whether the open utterance has all its audio, unless the speech goes on."""
        return self.speaking and self._scored >= self.speech_end + self._tail

    @property
    def silent_until(self) -> int:
        """Up to where there has been no sign of new speech."""
        return self._scored if self._speech_start is None else self._speech_start

    @property
    def open_end(self) -> int:
        """Where the open utterance ends so far."""
        return min(self.received, self.speech_end + self._tail)

    def so_far(self) -> Utterance:
        """The open utterance."""
        return self._utterance(self.open_end)

    def push(self, samples: Samples, probabilities: Probabilities) -> list[Cut]:
        """Take audio, and the probabilities of speech in the frames that it completes."""
        self._pieces.append(samples)
        self.received += len(samples)
        cuts: list[Cut] = []
        for sure, run in groupby(probabilities.tolist(), self._sure_above.__le__):
            frames = list(run)
            if sure:
                self._note_sure(range(self._scored, self._scored + len(frames) * FRAME_SAMPLES))
            while frames:
                if not (taken := self._extend_speech(frames) if sure else 0):
                    self._step(self._corrected(frames[0], cuts), cuts)
                del frames[: taken or 1]
        idle = self._speech_start is None and not self._rejected.changing_samples
        if idle or len(self._pieces) > _MERGE_PIECES or cuts:
            self._pieces, self._pieces_start = [self._audio(self.received).copy()], self.floor
        return cuts

    def flush(self) -> list[Cut]:
        """End the utterance and the turn with the audio that has come."""
        cuts: list[Cut] = []
        if not self.speaking and self._sound_end > self.floor:
            cuts.append(self._close_sound(self.received))
        elif self.speaking:
            if self.voiced:
                self.speech_end = self._turn_end = self.received
            cuts.append(self._close(self.open_end))
        elif self._rejected_is_worth_decoding:
            cuts += self._close_rejected(self.received)
        self._restart(self.received)
        self._pieces, self._pieces_start = [], self.received
        return cuts + self._end_turn()

    def end_turn(self) -> list[Cut]:
        """End the turn at the pause that has begun, without waiting for it to last."""
        return [*([self._close(self.open_end)] if self.speaking else ()), *self._end_turn()]

    def _note_sure(self, span: range) -> None:
        spans = self._sure_spans
        while spans and spans[0].stop <= self.floor:
            spans.popleft()
        spans.append(range(spans.pop().start, span.stop) if spans and spans[-1].stop == span.start else span)

    def _extend_speech(self, probabilities: list[float]) -> int:
        """Add frames of sure speech to the open utterance, short of its length limit, and return how many.

        This does what `_step` would do for each. Most frames of a recording come this way, which spares the event loop.
        """
        if self._keeps_all or not (self.voiced and self.speaking and self.in_turn):
            return 0
        taken = probabilities[: max(0, (self._longest - self.spoken_samples - 1) // FRAME_SAMPLES)]
        if taken:
            start, self._scored = self._scored, self._scored + len(taken) * FRAME_SAMPLES
            self._trace.add(taken, start)
            self._recent.extend(taken)
            self._doubt = range(self._doubt.start if self._doubt else start, self._scored)
            self._sure_frames += len(taken)
            self._peak = max(self._peak, *taken)
            self.speech_end = self._turn_end = self._scored
        return len(taken)

    def _corrected(self, probability: float, cuts: list[Cut]) -> float:
        """The probability to use for the next frame, given the detector's."""
        if self._keeps_all:
            corrected = self._keep_sound(probability, cuts)
            self._masked_frames += probability < self._begin_above <= corrected
            return corrected
        if probability >= TRACE_PROBABILITY:
            self._trace.add([probability], self._scored)
        masked = self._finds_missed and probability < self._begin_above and self._is_masked_frame()
        if masked and (self._masked_frames or self._rules.fire(Rule.MASKED_VOICE)):  # It counts once per utterance.
            self._masked_frames += 1
            return self._begin_above
        return probability

    def _keep_sound(self, probability: float, cuts: list[Cut]) -> float:
        """The next frame's probability when `use_vad` is off. Any sound between two turns then counts as speech."""
        pending = self._speech_start is None and self._sound_end > self.floor
        if pending and self._scored - self.floor >= _SEPARATE_SOUND_SAMPLES:
            cuts.append(self._close_sound(self._sound_end))
        frame = self._audio(self._scored + FRAME_SAMPLES)[max(0, self._scored - self.floor) :]
        if np.abs(frame).max(initial=0) < _DIGITAL_SILENCE:
            return 0.0
        self._sound_end = self._scored + FRAME_SAMPLES
        self._detected_frames = self._detected_frames + 1 if probability >= self._begin_above else 0
        if self._speech_start is None:
            self.detected = self.in_turn
        elif not self.detected and self._detected_frames >= self._confirming_frames:
            if self.spoken_samples >= _SEPARATE_SOUND_SAMPLES:
                cuts.append(self._cut_unbroken())
            self.detected = True
        power = float(frame.var())
        if self._detected_frames:
            self._speech_power += _POWER_SMOOTHING * (power - self._speech_power)
        # The detector also loses speech in music, so only a drop in level counts as a pause.
        still_loud = self.speaking and power > _PAUSE_POWER_SHARE * self._speech_power
        return probability if self.detected and not still_loud else 1.0

    def _is_masked_frame(self) -> bool:
        """Whether the next frame continues a masked voice, though the detector rejects it."""
        end = self._scored + FRAME_SAMPLES
        if not self._trace.is_masked(end) or not self.speaking:
            return False
        audio = self._audio(end)
        power, speech_power = power_of(audio[-FRAME_SAMPLES:]), power_of(audio[-_LEVEL_SAMPLES:])
        return power > _PAUSE_POWER_SHARE * speech_power and self._rejected.is_loud(speech_power, end)

    def _step(self, probability: float, cuts: list[Cut]) -> None:
        frame_start, self._scored = self._scored, self._scored + FRAME_SAMPLES
        self._recent.append(probability)
        self.voiced = probability >= (self._end_below if self.voiced else self._begin_above)
        doubt = self._doubt
        if probability >= _DOUBT_SHARE * self._begin_above:
            self._doubt = range(self._doubt.start if self._doubt else frame_start, self._scored)
        elif self._scored - self._doubt.stop >= _BLIP_PAUSE_SAMPLES:
            self._doubt = range(0)
        if self.voiced:
            if self._speech_start is None:
                self._speech_start, self._sure_frames, self._peak = max(frame_start, self.floor), 0, 0.0
            self._sure_frames += probability >= self._begin_above
            if probability > self._peak:
                self._peak = probability
            self.speech_end = self._scored
            if self._sure_frames == self._confirming_frames and probability >= self._begin_above:
                self._settle_rejected(cuts)

        if self._speech_start is not None:
            silence, length = self._scored - self.speech_end, self.speech_end - self._speech_start
            if self.speaking:
                if self._turn_end is None:
                    cuts.append(TurnStarted(self._speech_start))
                self._turn_end = self.speech_end
                if silence and silence >= self._needed_pause(length):
                    cuts.append(self._close(min(self._scored, self.speech_end + self._tail)))
                elif self.voiced and length >= self._longest:
                    cuts.append(self._cut_unbroken())
            elif silence >= _BLIP_PAUSE_SAMPLES and self._is_short_word(doubt) and self._rules.fire(Rule.SHORT_WORD):
                self._speech_start = max(min(doubt.start, self._speech_start), self.floor)
                self._sure_frames = self._confirming_frames
                self._settle_rejected(cuts)
            elif silence >= _BLIP_PAUSE_SAMPLES or length >= self._longest:
                self._speech_start = None

        if self._speech_start is None:
            onset = self._doubt.start if self._doubt else self._scored
            self._lead_start = max(self._lead_start, onset - self._lead, self._scored - _LONGEST_DOUBT_SAMPLES)
            if self._finds_missed:
                self._follow_rejected(cuts)
                self.floor = min(self._lead_start, self._rejected.start_sample)
            elif self._sound_end <= self.floor:
                self.floor = self._lead_start
            if self._turn_end is not None and self._scored - self._turn_end >= self._pause:
                cuts += self._end_turn()

    def _is_short_word(self, doubt: range) -> bool:
        """Whether a sound that was too short for the detector is a word, as "bye" on a telephone often is."""
        lasts = len(doubt) >= _SHORT_WORD_FACTOR * self._confirming_frames * FRAME_SAMPLES
        return self._finds_missed and lasts and self._is_loud(doubt.start, doubt.stop)

    def _is_loud(self, start: int, end: int) -> bool:
        return self._rejected.is_as_loud_as_voice(power_of(self._audio(end)[max(0, start - self.floor) :]))

    @property
    def _rejected_is_worth_decoding(self) -> bool:
        return self._rejected_continues or self._rejected.changing_samples >= _SHORTEST_SOUND_SAMPLES

    def _follow_rejected(self, cuts: list[Cut]) -> None:
        """Examine the audio that the detector has rejected, and close a stretch of sound that has ended or is long."""
        rejected = self._rejected
        while (start := rejected.examined_sample) + BLOCK_SAMPLES <= self._scored:
            rejected.examine(self._audio(start + BLOCK_SAMPLES)[-BLOCK_SAMPLES:])
            if rejected.has_ended:
                if self._rejected_is_worth_decoding:
                    cuts += self._close_rejected(rejected.end_sample + BLOCK_SAMPLES)
                rejected.drop()
            elif rejected.end_sample - rejected.start_sample >= self._long:
                cuts += self._close_rejected(start, unbroken=True)
                rejected.start_sample, rejected.changing_samples = start, BLOCK_SAMPLES

    def _settle_rejected(self, cuts: list[Cut]) -> None:
        """Speech has begun. Divide the rejected sound before it between this utterance and one of its own."""
        assert self._speech_start is not None
        rejected, start = self._rejected, self._lead_start
        leads_in = rejected.changing_samples >= _SHORTEST_LEAD_IN_SAMPLES
        if self._rejected_continues or (leads_in and self._rules.fire(Rule.LEAD_IN)):
            if self._trace.is_masked(self._scored):
                self._speech_start = min(self._speech_start, max(self._trace.start_sample, self.floor))
                start = min(start, self._speech_start - self._lead)
            if start - self.floor >= _LONGEST_LEAD_IN_SAMPLES:
                cuts += self._close_rejected(start)
        elif self._finds_missed:
            self.floor = start
        self._rejected_continues = False
        rejected.drop()

    def _close_rejected(self, end: int, unbroken: bool = False) -> list[Utterance]:
        start, samples = self.floor, self._audio(end).copy()
        self.floor, self._lead_start, self._rejected_continues = end, max(self._lead_start, end), unbroken
        sound = Utterance(start, samples, start, end, unbroken, Evidence.NONE)
        return [sound] if self._rules.fire(Rule.REJECTED_SOUND) else []

    def _needed_pause(self, length: int) -> float:
        """The longer the speech has gone on, the shorter a pause is taken for a cut."""
        urgency = min(1.0, max(0.0, (length / self._long - 0.25) / 0.75))
        if self._masked_frames >= _MANY_MASKED_FRAMES:  # A short dip in the music may well lie within a word.
            urgency = 0.0
        return min(self._pause, _LONGEST_CUT_PAUSE_SAMPLES) * (1 - urgency) + _SHORTEST_PAUSE_SAMPLES * urgency

    def _cut_unbroken(self) -> Utterance:
        choices = list(self._recent)[:-2]
        quietest = min(reversed(range(len(choices))), key=choices.__getitem__)
        cut = self._scored - (len(self._recent) - quietest - 1) * FRAME_SAMPLES
        utterance = replace(self._close(cut), unbroken=True)
        self._speech_start, self.detected = cut, not self._keeps_all
        return utterance

    def _close(self, end: int) -> Utterance:
        utterance = self._utterance(end)
        if self._finds_missed and utterance.evidence is Evidence.CLEAR and not self._trace.is_masked(end):
            self._rejected.note_voice(power_of(utterance.samples[-_LEVEL_SAMPLES:]), end)
        self._restart(end)
        return replace(utterance, samples=utterance.samples.copy())

    def _restart(self, at_sample: int) -> None:
        """Let go of the audio before this position."""
        self._speech_start, self.floor, self._lead_start = None, at_sample, at_sample
        self._masked_frames = 0
        self._rejected.restart(at_sample)

    def _close_sound(self, end: int) -> Utterance:
        """Make an utterance of sound that `use_vad` keeps, though no speech has followed it."""
        self._speech_start, self.speech_end, self.detected = self.floor, end, False
        return self._close(end)

    def _end_turn(self) -> list[Cut]:
        end, self._turn_end = self._turn_end, None
        return [] if end is None else [TurnEnded(end)]

    def _utterance(self, end: int) -> Utterance:
        assert self._speech_start is not None
        speech = self._speech_start, min(self.speech_end, end)
        clear = self._peak >= self._begin_above + _CLEAR_SHARE * (1 - self._begin_above)
        guessed = self._masked_frames >= _MANY_MASKED_FRAMES and not clear
        evidence = Evidence.NONE if guessed or not self.detected else Evidence.CLEAR if clear else Evidence.WEAK
        loud = evidence is Evidence.WEAK and self._is_loud(*speech)
        return Utterance(
            self.floor, self._audio(end), *speech, evidence=evidence, loud=loud, voiced=tuple(self._sure_spans)
        )

    def _audio(self, end: int) -> Samples:
        if len(self._pieces) != 1:
            self._pieces = [np.concatenate(self._pieces)]
        return self._pieces[0][self.floor - self._pieces_start : end - self._pieces_start]
