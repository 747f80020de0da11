"""Cuts audio into utterances and turns. The cuts do not depend on how the audio is divided into messages.

The session adds cuts of its own: at a flush, when the sender stalls, and when a turn's words are surely finished.
"""

from itertools import groupby

from whisper_live.audio import Samples
from whisper_live.audio.vad import FRAME_SAMPLES, Probabilities
from whisper_live.recognition.rules import ALL_RULES, Rules
from whisper_live.session.endpointer import Endpointer
from whisper_live.session.missed_speech import TRACE_PROBABILITY
from whisper_live.session.options import SessionOptions, Timing
from whisper_live.session.speech_gate import speech_gate
from whisper_live.session.utterance import Cut, HeldAudio, Utterance


class Segmenter:
    """Passes each frame through the speech gate to the endpointer, and cuts where the endpointer finds an end."""

    def __init__(self, options: SessionOptions, timing: Timing, rules: Rules = ALL_RULES) -> None:
        self.audio = HeldAudio(options.start_sample)
        self.endpointer = Endpointer(options, timing, self.audio)
        self.gate = speech_gate(options, self.endpointer, self.audio, rules)
        self._sure_above = float(max(self.endpointer.begin_above, self.endpointer.end_below, TRACE_PROBABILITY))

    def so_far(self) -> Utterance:
        """The open utterance."""
        return self.gate.utterance(self.endpointer.open_end)

    def push(self, samples: Samples, probabilities: Probabilities) -> list[Cut]:
        """Take audio, and the probabilities of speech in the frames that it completes."""
        gate, endpointer = self.gate, self.endpointer
        self.audio.append(samples)
        cuts: list[Cut] = []
        for sure, run in groupby(probabilities.tolist(), self._sure_above.__le__):
            frames = list(run)
            if sure:
                gate.note_sure(range(endpointer.scored, endpointer.scored + len(frames) * FRAME_SAMPLES))
            while frames:
                # Most frames of a recording are passed in runs, which spares the event loop.
                if not (taken := gate.pass_sure(frames) if sure else 0):
                    self._step(gate.corrected(frames[0], cuts), cuts)
                del frames[: taken or 1]
        return cuts

    def flush(self) -> list[Cut]:
        """End the utterance and the turn with the audio that has come."""
        cuts: list[Cut] = []
        if self.endpointer.speaking:
            self.endpointer.stop_speech()
        else:
            self.gate.flush_sound(cuts)
        cuts += self.end_turn()
        self.gate.restart(self.audio.received)
        return cuts

    def end_turn(self) -> list[Cut]:
        """End the turn at the pause that has begun, without waiting for it to last."""
        endpointer = self.endpointer
        return [*([self.gate.close(endpointer.open_end)] if endpointer.speaking else ()), *endpointer.end_turn()]

    def _step(self, probability: float, cuts: list[Cut]) -> None:
        gate, endpointer = self.gate, self.endpointer
        doubt = endpointer.doubt
        if endpointer.step(probability):
            gate.begin_speech(cuts)

        if endpointer.speaking:
            cuts += endpointer.continue_turn()
            if endpointer.has_paused(patient=gate.is_masked):  # A short dip in the music may well lie within a word.
                cuts.append(gate.close(endpointer.pause_cut))
            elif endpointer.voiced and endpointer.is_too_long:
                cuts.append(gate.cut_unbroken())
        elif endpointer.speech_start is not None:
            if endpointer.blip_is_over and gate.is_short_word(doubt):
                endpointer.begin_earlier(doubt.start)
                gate.begin_speech(cuts)
            elif endpointer.blip_is_over or endpointer.is_too_long:
                endpointer.speech_start = None

        if endpointer.speech_start is None:
            gate.pass_silence(cuts)
            if endpointer.turn_is_over:
                cuts += endpointer.end_turn()
