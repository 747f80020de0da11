"""Cuts audio into utterances and turns. The cuts depend on the audio alone, not on its framing or on the load."""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from whisper_live.audio import Samples, to_samples
from whisper_live.audio.vad import FRAME_SAMPLES, Probabilities
from whisper_live.session.events import TurnEnded, TurnStarted
from whisper_live.session.options import MAX_UTTERANCE_S, Timing, VadOptions

TAIL_SAMPLES = 5 * FRAME_SAMPLES
"""The audio after the detected speech that is decoded with it."""
_SHORTEST_PAUSE_SAMPLES = 2 * FRAME_SAMPLES
_BLIP_PAUSE_SAMPLES = to_samples(0.3)
_LONGEST_LEAD_SAMPLES = to_samples(1)
_LONGEST_DOUBT_SAMPLES = to_samples(1.5)
_DOUBT_SHARE = 0.3
"""Of the threshold. The detector may hover above this for a word or two before it is sure, so that audio is kept."""
_CUT_CHOICE_FRAMES = 32
_MERGE_PIECES = 64


@dataclass(frozen=True, slots=True, eq=False)
class Utterance:
    """Speech, with the audio around it."""

    start_sample: int
    samples: Samples = field(repr=False)
    speech_start_sample: int
    speech_end_sample: int
    unbroken: bool = False
    """Whether it was cut for its length, perhaps within a word. The next one then begins where it ends."""

    @property
    def end_sample(self) -> int:
        return self.start_sample + len(self.samples)

    @property
    def speech_samples(self) -> int:
        return self.speech_end_sample - self.speech_start_sample

    def after(self, position: int) -> "Utterance":
        samples = self.samples[position - self.start_sample :]
        return replace(self, start_sample=position, samples=samples, speech_start_sample=position)

    def following(self, earlier: "Utterance | None") -> "Utterance":
        """This utterance, with one that ends where it begins put in front."""
        if earlier is None:
            return self
        samples = np.concatenate([earlier.samples, self.samples])
        start, speech_start = earlier.start_sample, earlier.speech_start_sample
        return replace(self, start_sample=start, samples=samples, speech_start_sample=speech_start)


Cut: TypeAlias = Utterance | TurnStarted | TurnEnded


class Segmenter:
    """Holds the audio of the open utterance, and drops silence."""

    def __init__(self, vad: VadOptions, timing: Timing, start_sample: int = 0) -> None:
        self._begin_above = vad.threshold
        self._end_below = max(vad.threshold - 0.15, 0.01) if vad.end_threshold is None else vad.end_threshold
        self._confirming_frames = max(2, round(to_samples(min(vad.min_speech_ms / 1000, 2)) / FRAME_SAMPLES))
        self._pause = max(_SHORTEST_PAUSE_SAMPLES, to_samples((vad.pause_ms or timing.pause_ms) / 1000))
        self._lead = min(to_samples(vad.lead_ms / 1000), _LONGEST_LEAD_SAMPLES)
        self._longest = to_samples(min(max(vad.max_speech_s, 3), MAX_UTTERANCE_S, timing.utterance_s + 4))
        self._long = min(self._longest, to_samples(timing.utterance_s))

        self.received = start_sample
        self.floor = start_sample
        """Audio before this was silent, or has left in an utterance."""
        self.speech_end = start_sample
        self._scored = start_sample
        self._pieces: list[Samples] = []
        self._pieces_start = start_sample
        self._speech_start: int | None = None
        self._sure_frames = 0
        self._doubt = range(0)
        """The latest stretch that may have been speech."""
        self.voiced = False
        self._turn_end: int | None = None
        """Where the speech of the open turn ends so far."""
        self._recent: deque[float] = deque(maxlen=_CUT_CHOICE_FRAMES)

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
        return self.speaking and self._scored >= self.speech_end + TAIL_SAMPLES

    @property
    def open_end(self) -> int:
        """Where the open utterance ends so far."""
        return min(self.received, self.speech_end + TAIL_SAMPLES)

    def so_far(self) -> Utterance:
        """The open utterance."""
        return self._utterance(self.open_end)

    def push(self, samples: Samples, probabilities: Probabilities) -> list[Cut]:
        """Take audio, and the probabilities of speech in the frames that it completes."""
        self._pieces.append(samples)
        self.received += len(samples)
        cuts: list[Cut] = []
        for probability in probabilities.tolist():
            self._step(probability, cuts)
        if self._speech_start is None or len(self._pieces) > _MERGE_PIECES or cuts:
            self._pieces, self._pieces_start = [self._audio(self.received).copy()], self.floor
        return cuts

    def flush(self) -> list[Cut]:
        """End the utterance and the turn with the audio that has come."""
        cuts: list[Cut] = []
        if self.speaking:
            if self.voiced:
                self.speech_end = self._turn_end = self.received
            cuts.append(self._close(self.open_end))
        self._speech_start, self.floor = None, self.received
        self._pieces, self._pieces_start = [], self.received
        return cuts + self._end_turn()

    def _step(self, probability: float, cuts: list[Cut]) -> None:
        frame_start, self._scored = self._scored, self._scored + FRAME_SAMPLES
        self._recent.append(probability)
        self.voiced = probability >= (self._end_below if self.voiced else self._begin_above)
        if probability >= _DOUBT_SHARE * self._begin_above:
            self._doubt = range(self._doubt.start if self._doubt else frame_start, self._scored)
        elif self._scored - self._doubt.stop >= _BLIP_PAUSE_SAMPLES:
            self._doubt = range(0)
        if self.voiced:
            if self._speech_start is None:
                self._speech_start, self._sure_frames = max(frame_start, self.floor), 0
            self._sure_frames += probability >= self._begin_above
            self.speech_end = self._scored

        if self._speech_start is not None:
            silence, length = self._scored - self.speech_end, self.speech_end - self._speech_start
            if self.speaking:
                if self._turn_end is None:
                    cuts.append(TurnStarted(self._speech_start))
                self._turn_end = self.speech_end
                if silence >= self._needed_pause(length):
                    cuts.append(self._close(min(self._scored, self.speech_end + TAIL_SAMPLES)))
                elif self.voiced and length >= self._longest:
                    cuts.append(self._cut_unbroken())
            elif silence >= _BLIP_PAUSE_SAMPLES or length >= self._longest:
                self._speech_start = None

        if self._speech_start is None:
            onset = self._doubt.start if self._doubt else self._scored
            self.floor = max(self.floor, onset - self._lead, self._scored - _LONGEST_DOUBT_SAMPLES)
            if self._turn_end is not None and self._scored - self._turn_end >= self._pause:
                cuts += self._end_turn()

    def _needed_pause(self, length: int) -> float:
        """The longer the speech has gone on, the shorter a pause is taken for a cut."""
        urgency = min(1.0, max(0.0, (length / self._long - 0.25) / 0.75))
        return min(self._pause, to_samples(2)) * (1 - urgency) + _SHORTEST_PAUSE_SAMPLES * urgency

    def _cut_unbroken(self) -> Utterance:
        choices = list(self._recent)[:-2]
        quietest = min(reversed(range(len(choices))), key=choices.__getitem__)
        cut = self._scored - (len(self._recent) - quietest - 1) * FRAME_SAMPLES
        utterance = replace(self._close(cut), unbroken=True)
        self._speech_start = cut
        return utterance

    def _close(self, end: int) -> Utterance:
        utterance = self._utterance(end)
        self._speech_start, self.floor = None, end
        return replace(utterance, samples=utterance.samples.copy())

    def _end_turn(self) -> list[Cut]:
        end, self._turn_end = self._turn_end, None
        return [] if end is None else [TurnEnded(end)]

    def _utterance(self, end: int) -> Utterance:
        assert self._speech_start is not None
        return Utterance(self.floor, self._audio(end), self._speech_start, min(self.speech_end, end))

    def _audio(self, end: int) -> Samples:
        if len(self._pieces) != 1:
            self._pieces = [np.concatenate(self._pieces)]
        return self._pieces[0][self.floor - self._pieces_start : end - self._pieces_start]
