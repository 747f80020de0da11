"""Decides which audio counts as speech, which is let go, and with what evidence the rest goes to the model.

There is a gate for each degree of trust in the voice detector.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whisper_live.audio import to_samples
from whisper_live.audio.vad import FRAME_SAMPLES
from whisper_live.recognition.requests import Evidence
from whisper_live.recognition.rules import Rule, Rules
from whisper_live.session.endpointer import Endpointer
from whisper_live.session.missed_speech import BLOCK_SAMPLES, TRACE_PROBABILITY, RejectedSound, VoiceTrace, power_of
from whisper_live.session.options import SessionOptions, VadOptions
from whisper_live.session.utterance import Cut, HeldAudio, Utterance

_LONGEST_DOUBT_SAMPLES = to_samples(1.5)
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


class SpeechGate:
    """Lets through what the voice detector takes for speech, with a little audio before it.

    The methods that take `cuts` append the utterances that they close.
    """

    def __init__(self, options: SessionOptions, endpointer: Endpointer, audio: HeldAudio) -> None:
        self._endpointer = endpointer
        self._audio = audio
        self._lead = to_samples(options.vad.lead_ms / 1000)
        self._lead_start = options.start_sample
        """Where the audio of the next utterance would start if there were no rejected sound before it."""
        self._sure_spans: deque[range] = deque()
        """The stretches after the floor that the detector was sure of."""
        self._masked_frames = 0
        """Frames of the open utterance that we treat as speech although the detector rejected them."""
        self.detected = True
        """Whether the voice detector has heard speech in the open utterance."""

    @property
    def is_masked(self) -> bool:
        """Whether much of the open utterance was rejected by the detector."""
        return self._masked_frames >= _MANY_MASKED_FRAMES

    def note_sure(self, span: range) -> None:
        """Take a stretch that the detector is sure of."""
        spans = self._sure_spans
        while spans and spans[0].stop <= self._audio.floor:
            spans.popleft()
        spans.append(range(spans.pop().start, span.stop) if spans and spans[-1].stop == span.start else span)

    def pass_sure(self, probabilities: Sequence[float]) -> int:
        """Pass a run of sure frames to the endpointer at once, and return how many it took."""
        return self._endpointer.extend(probabilities)

    def corrected(self, probability: float, cuts: list[Cut]) -> float:
        """The probability to use for the next frame, given the detector's."""
        return probability

    def is_short_word(self, doubt: range) -> bool:
        """Whether a sound that was too short for the detector is a word, as "bye" on a telephone often is."""
        return False

    def begin_speech(self, cuts: list[Cut]) -> None:
        """Note that the open utterance has had enough speech to be one."""

    def pass_silence(self, cuts: list[Cut]) -> None:
        """Take a frame outside any utterance, and let go of the audio that the next one will not need."""
        doubt, scored = self._endpointer.doubt, self._endpointer.scored
        onset = doubt.start if doubt else scored
        self._lead_start = max(self._lead_start, onset - self._lead, scored - _LONGEST_DOUBT_SAMPLES)
        self._let_go(cuts)

    def flush_sound(self, cuts: list[Cut]) -> None:
        """Close what is held outside any utterance, if it is worth decoding."""

    def utterance(self, end: int) -> Utterance:
        """The open utterance up to this position."""
        endpointer, audio = self._endpointer, self._audio
        assert endpointer.speech_start is not None
        speech = endpointer.speech_start, min(endpointer.speech_end, end)
        evidence = Evidence.CLEAR if endpointer.is_clear else Evidence.WEAK
        if not self.detected or (self.is_masked and evidence is Evidence.WEAK):
            evidence = Evidence.NONE
        loud = evidence is Evidence.WEAK and self._is_loud(*speech)
        return Utterance(
            audio.floor, audio.until(end), *speech, evidence=evidence, loud=loud, voiced=tuple(self._sure_spans)
        )

    def close(self, end: int) -> Utterance:
        """End the open utterance at this position."""
        utterance = self.utterance(end)
        self.restart(end)
        return replace(utterance, samples=utterance.samples.copy())

    def cut_unbroken(self) -> Utterance:
        """End the open utterance though it has no pause, and open the next."""
        cut = self._endpointer.quietest_cut
        utterance = replace(self.close(cut), unbroken=True)
        self._endpointer.speech_start = cut
        return utterance

    def restart(self, at_sample: int) -> None:
        """Let go of the audio before this position."""
        self._endpointer.speech_start, self._audio.floor, self._lead_start = None, at_sample, at_sample
        self._masked_frames = 0

    def _let_go(self, cuts: list[Cut]) -> None:
        self._audio.floor = self._lead_start

    def _is_loud(self, start: int, end: int) -> bool:
        """Whether this stretch is known to be about as loud as the latest clear speech."""
        return False


class MissedSpeechGate(SpeechGate):
    """The default gate, which also looks for speech that the detector misses.

    A masked voice keeps its utterance open for as long as the sound stays loud. Other sustained sound becomes an
    utterance with `Evidence.NONE`, which starts no turn.
    """

    def __init__(self, options: SessionOptions, endpointer: Endpointer, audio: HeldAudio, rules: Rules) -> None:
        super().__init__(options, endpointer, audio)
        self._rules = rules
        self._trace = VoiceTrace()
        self._rejected = RejectedSound(options.start_sample)
        self._rejected_continues = False
        """Whether the rejected sound was cut for its length, so that its rest must be decoded too."""

    def pass_sure(self, probabilities: Sequence[float]) -> int:
        start = self._endpointer.scored
        if taken := super().pass_sure(probabilities):
            self._trace.add(probabilities[:taken], start)
        return taken

    def corrected(self, probability: float, cuts: list[Cut]) -> float:
        if probability >= TRACE_PROBABILITY:
            self._trace.add([probability], self._endpointer.scored)
            if not self._endpointer.speaking:
                self._rejected.note_trace(self._endpointer.scored)
        masked = probability < self._endpointer.begin_above and self._is_masked_frame()
        if masked and (self._masked_frames or self._rules.fire(Rule.MASKED_VOICE)):  # It counts once per utterance.
            self._masked_frames += 1
            return self._endpointer.begin_above
        return probability

    def is_short_word(self, doubt: range) -> bool:
        lasts = len(doubt) >= self._endpointer.confirming_frames * FRAME_SAMPLES
        return lasts and self._is_loud(doubt.start, doubt.stop) and self._rules.fire(Rule.SHORT_WORD)

    def begin_speech(self, cuts: list[Cut]) -> None:
        """Divide the rejected sound before the speech between this utterance and one of its own."""
        endpointer, start = self._endpointer, self._lead_start
        leads_in = self._rejected.has_trace or self._rejected.changing_samples >= _SHORTEST_LEAD_IN_SAMPLES
        if self._rejected_continues or (leads_in and self._rules.fire(Rule.LEAD_IN)):
            if self._trace.is_masked(endpointer.scored):
                start = min(start, endpointer.begin_earlier(self._trace.start_sample) - self._lead)
            if start - self._audio.floor >= _LONGEST_LEAD_IN_SAMPLES:
                self._close_rejected(start, cuts)
        else:
            self._audio.floor = start
        self._rejected_continues = False
        self._rejected.drop()

    def flush_sound(self, cuts: list[Cut]) -> None:
        if self._rejected_is_worth_decoding:
            self._close_rejected(self._audio.received, cuts)

    def close(self, end: int) -> Utterance:
        utterance = super().close(end)
        if utterance.evidence is Evidence.CLEAR and not self._trace.is_masked(end):
            self._rejected.note_voice(power_of(utterance.samples[-_LEVEL_SAMPLES:]), end)
        return utterance

    def restart(self, at_sample: int) -> None:
        super().restart(at_sample)
        self._rejected.restart(at_sample)

    @property
    def _rejected_is_worth_decoding(self) -> bool:
        rejected = self._rejected
        return self._rejected_continues or rejected.has_trace or rejected.changing_samples >= _SHORTEST_SOUND_SAMPLES

    def _let_go(self, cuts: list[Cut]) -> None:
        """Examine the audio that the detector has rejected, and close a stretch of sound that has ended or is long."""
        rejected = self._rejected
        while (start := rejected.examined_sample) + BLOCK_SAMPLES <= self._endpointer.scored:
            rejected.examine(self._audio.until(start + BLOCK_SAMPLES)[-BLOCK_SAMPLES:])
            if rejected.has_ended:
                if self._rejected_is_worth_decoding:
                    self._close_rejected(rejected.end_sample + BLOCK_SAMPLES, cuts)
                rejected.drop()
            elif rejected.end_sample - rejected.start_sample >= self._endpointer.long_samples:
                self._close_rejected(start, cuts, unbroken=True)
                rejected.start_sample, rejected.changing_samples = start, BLOCK_SAMPLES
        self._audio.floor = min(self._lead_start, rejected.start_sample)

    def _close_rejected(self, end: int, cuts: list[Cut], unbroken: bool = False) -> None:
        if self._rules.fire(Rule.REJECTED_SOUND):
            start = self._audio.floor
            cuts.append(Utterance(start, self._audio.until(end).copy(), start, end, unbroken, Evidence.NONE))
        self._audio.floor, self._lead_start, self._rejected_continues = end, max(self._lead_start, end), unbroken

    def _is_masked_frame(self) -> bool:
        """Whether the next frame continues a masked voice, though the detector rejects it."""
        end = self._endpointer.scored + FRAME_SAMPLES
        if not self._endpointer.speaking or not self._trace.is_masked(end):
            return False
        audio = self._audio.until(end)
        power, speech_power = power_of(audio[-FRAME_SAMPLES:]), power_of(audio[-_LEVEL_SAMPLES:])
        return power > _PAUSE_POWER_SHARE * speech_power and self._rejected.is_loud(speech_power, end)

    def _is_loud(self, start: int, end: int) -> bool:
        samples = self._audio.until(end)[max(0, start - self._audio.floor) :]
        return self._rejected.is_as_loud_as_voice(power_of(samples))


class OpenGate(SpeechGate):
    """The gate without `use_vad`. Any sound between two turns counts as speech, and only digital silence is let go."""

    def __init__(self, options: SessionOptions, endpointer: Endpointer, audio: HeldAudio) -> None:
        super().__init__(options, endpointer, audio)
        self._sound_end = options.start_sample
        """Where the last frame ends that was not digital silence."""
        self._detected_frames = 0
        """How many frames in a row the detector has taken for speech."""
        self._speech_power = 0.0

    def pass_sure(self, probabilities: Sequence[float]) -> int:
        return 0  # The level of each frame is needed.

    def corrected(self, probability: float, cuts: list[Cut]) -> float:
        corrected = self._sound_probability(probability, cuts)
        self._masked_frames += probability < self._endpointer.begin_above <= corrected
        return corrected

    def flush_sound(self, cuts: list[Cut]) -> None:
        if self._holds_sound:
            cuts.append(self._close_sound(self._audio.received))

    def cut_unbroken(self) -> Utterance:
        utterance, self.detected = super().cut_unbroken(), False
        return utterance

    @property
    def _holds_sound(self) -> bool:
        return self._sound_end > self._audio.floor

    def _let_go(self, cuts: list[Cut]) -> None:
        if not self._holds_sound:
            super()._let_go(cuts)

    def _sound_probability(self, probability: float, cuts: list[Cut]) -> float:
        endpointer, audio, start = self._endpointer, self._audio, self._endpointer.scored
        if endpointer.speech_start is None and self._holds_sound and start - audio.floor >= _SEPARATE_SOUND_SAMPLES:
            cuts.append(self._close_sound(self._sound_end))
        frame = audio.until(start + FRAME_SAMPLES)[max(0, start - audio.floor) :]
        if np.abs(frame).max(initial=0) < _DIGITAL_SILENCE:
            return 0.0
        self._sound_end = start + FRAME_SAMPLES
        self._detected_frames = self._detected_frames + 1 if probability >= endpointer.begin_above else 0
        if endpointer.speech_start is None:
            self.detected = endpointer.in_turn
        elif not self.detected and self._detected_frames >= endpointer.confirming_frames:
            if endpointer.spoken_samples >= _SEPARATE_SOUND_SAMPLES:
                cuts.append(self.cut_unbroken())
            self.detected = True
        power = float(frame.var())
        if self._detected_frames:
            self._speech_power += _POWER_SMOOTHING * (power - self._speech_power)
        # The detector also loses speech in music, so only a drop in level counts as a pause.
        still_loud = endpointer.speaking and power > _PAUSE_POWER_SHARE * self._speech_power
        return probability if self.detected and not still_loud else 1.0

    def _close_sound(self, end: int) -> Utterance:
        """Make an utterance of sound that no speech has followed."""
        self._endpointer.speech_start, self._endpointer.speech_end, self.detected = self._audio.floor, end, False
        return self.close(end)


def speech_gate(options: SessionOptions, endpointer: Endpointer, audio: HeldAudio, rules: Rules) -> SpeechGate:
    if not options.use_vad:
        return OpenGate(options, endpointer, audio)
    if options.vad.threshold > VadOptions().threshold:  # A client that raises the threshold wants less text.
        return SpeechGate(options, endpointer, audio)
    return MissedSpeechGate(options, endpointer, audio, rules)
