"""Finds where speech, utterances and turns begin and end, from one probability for each frame. It reads no samples."""

from collections import deque
from collections.abc import Sequence

from whisper_live.audio import to_samples
from whisper_live.audio.vad import FRAME_SAMPLES
from whisper_live.session.events import TurnEnded, TurnStarted
from whisper_live.session.options import MAX_UTTERANCE_S, SessionOptions, Timing
from whisper_live.session.utterance import HeldAudio

_TAIL_SAMPLES = 5 * FRAME_SAMPLES
"""The audio after the detected speech that is decoded with it."""
_SEMANTIC_TAIL_SAMPLES = 3 * FRAME_SAMPLES
"""A turn that ends by its meaning waits for nothing but the tail and the model, so the tail is shorter."""
_SHORTEST_PAUSE_SAMPLES = 2 * FRAME_SAMPLES
_LONGEST_CUT_PAUSE_SAMPLES = to_samples(2)
"""This much silence ends an utterance, even if a turn needs more."""
_BLIP_PAUSE_SAMPLES = to_samples(0.3)
"""A sound that is too short to be speech is forgotten after this much silence."""
_DOUBT_SHARE = 0.3
"""An utterance starts where the probability first passed this share of the threshold. That can be words earlier."""
_CUT_CHOICE_FRAMES = 12
"""Unbroken speech is cut within this many of its last frames, which are too recent to hold a committed word."""
_CLEAR_SHARE = 0.6
"""Speech is clear if its probability gets this far from the threshold towards 1."""


class Endpointer:
    """Follows the open utterance and the open turn. `Segmenter` acts on what it finds."""

    def __init__(self, options: SessionOptions, timing: Timing, audio: HeldAudio) -> None:
        vad, start_sample = options.vad, options.start_sample
        self._audio = audio
        self.begin_above = vad.threshold
        self.end_below = max(vad.threshold - 0.15, 0.01) if vad.end_threshold is None else vad.end_threshold
        self.confirming_frames = max(2, round(to_samples(vad.min_speech_ms / 1000) / FRAME_SAMPLES))
        self._pause = max(_SHORTEST_PAUSE_SAMPLES, to_samples((vad.pause_ms or timing.pause_ms) / 1000))
        self._tail = _SEMANTIC_TAIL_SAMPLES if options.semantic_turns else _TAIL_SAMPLES
        self._longest = to_samples(min(vad.max_speech_s, MAX_UTTERANCE_S, timing.utterance_s + 4))
        self.long_samples = min(self._longest, to_samples(timing.utterance_s))
        """By this length of speech, the shortest pause ends an utterance."""

        self.scored = start_sample
        """Where the last frame ends."""
        self.voiced = False
        """Whether the last frame was speech."""
        self.speech_start: int | None = None
        """Where the open utterance's speech starts, if one is open."""
        self.speech_end = start_sample
        self.doubt = range(0)
        """The latest stretch that may have been speech."""
        self._sure_frames = 0
        self._peak = 0.0
        """The highest probability of speech in the open utterance."""
        self._turn_end: int | None = None
        """Where the speech of the open turn ends so far."""
        self._recent: deque[float] = deque(maxlen=_CUT_CHOICE_FRAMES)

    @property
    def speaking(self) -> bool:
        """Whether an utterance is open, and has had enough speech to be one."""
        return self.speech_start is not None and self._sure_frames >= self.confirming_frames

    @property
    def in_turn(self) -> bool:
        return self._turn_end is not None

    @property
    def spoken_samples(self) -> int:
        """The length of the open utterance's speech."""
        return 0 if self.speech_start is None else self.speech_end - self.speech_start

    @property
    def pausing(self) -> bool:
        """Whether the open utterance has all its audio, unless the speech goes on."""
        return self.speaking and self.scored >= self.speech_end + self._tail

    @property
    def silent_until(self) -> int:
        """Up to where there has been no sign of new speech."""
        return self.scored if self.speech_start is None else self.speech_start

    @property
    def open_end(self) -> int:
        """Where the open utterance ends so far."""
        return min(self._audio.received, self.speech_end + self._tail)

    @property
    def is_clear(self) -> bool:
        """Whether the open utterance's probability has been well above the threshold."""
        return self._peak >= self.begin_above + _CLEAR_SHARE * (1 - self.begin_above)

    @property
    def is_too_long(self) -> bool:
        return self.spoken_samples >= self._longest

    @property
    def blip_is_over(self) -> bool:
        """Whether enough silence has followed a sound that is too short to be speech."""
        return self.scored - self.speech_end >= _BLIP_PAUSE_SAMPLES

    @property
    def turn_is_over(self) -> bool:
        return self._turn_end is not None and self.scored - self._turn_end >= self._pause

    @property
    def pause_cut(self) -> int:
        """Where the open utterance ends if a pause ends it now."""
        return min(self.scored, self.speech_end + self._tail)

    @property
    def quietest_cut(self) -> int:
        """Where to cut speech that has no pause."""
        choices = list(self._recent)[:-2]
        quietest = min(reversed(range(len(choices))), key=choices.__getitem__)
        return self.scored - (len(self._recent) - quietest - 1) * FRAME_SAMPLES

    def step(self, probability: float) -> bool:
        """Take the next frame. Return whether it is the one that confirms an utterance."""
        frame_start, self.scored = self.scored, self.scored + FRAME_SAMPLES
        self._recent.append(probability)
        self.voiced = probability >= (self.end_below if self.voiced else self.begin_above)
        if probability >= _DOUBT_SHARE * self.begin_above:
            self.doubt = range(self.doubt.start if self.doubt else frame_start, self.scored)
        elif self.scored - self.doubt.stop >= _BLIP_PAUSE_SAMPLES:
            self.doubt = range(0)
        if not self.voiced:
            return False
        if self.speech_start is None:
            self.speech_start, self._sure_frames, self._peak = max(frame_start, self._audio.floor), 0, 0.0
        self._sure_frames += probability >= self.begin_above
        self._peak = max(self._peak, probability)
        self.speech_end = self.scored
        return self._sure_frames == self.confirming_frames and probability >= self.begin_above

    def extend(self, probabilities: Sequence[float]) -> int:
        """Add frames of sure speech to the open utterance, short of its length limit, and return how many.

        This does what `step` and `continue_turn` would do for each.
        """
        if not (self.voiced and self.speaking and self.in_turn):
            return 0
        taken = probabilities[: max(0, (self._longest - self.spoken_samples - 1) // FRAME_SAMPLES)]
        if taken:
            start, self.scored = self.scored, self.scored + len(taken) * FRAME_SAMPLES
            self._recent.extend(taken)
            self.doubt = range(self.doubt.start if self.doubt else start, self.scored)
            self._sure_frames += len(taken)
            self._peak = max(self._peak, *taken)
            self.speech_end = self._turn_end = self.scored
        return len(taken)

    def begin_earlier(self, at_sample: int) -> int:
        """Take the open utterance for speech from this position on, as far as its audio is held. Return its start."""
        assert self.speech_start is not None
        self.speech_start = min(self.speech_start, max(at_sample, self._audio.floor))
        self._sure_frames = max(self._sure_frames, self.confirming_frames)
        return self.speech_start

    def has_paused(self, patient: bool) -> bool:
        """Whether a pause ends the utterance. Unless `patient`, the longer the speech, the shorter that pause."""
        urgency = 0.0 if patient else min(1.0, max(0.0, (self.spoken_samples / self.long_samples - 0.25) / 0.75))
        needed = min(self._pause, _LONGEST_CUT_PAUSE_SAMPLES) * (1 - urgency) + _SHORTEST_PAUSE_SAMPLES * urgency
        return self.scored - self.speech_end >= needed

    def continue_turn(self) -> list[TurnStarted]:
        """Extend the turn to the open utterance's speech. Return its start if it is a new one."""
        assert self.speech_start is not None
        before, self._turn_end = self._turn_end, self.speech_end
        return [TurnStarted(self.speech_start)] if before is None else []

    def stop_speech(self) -> None:
        """Note that no more audio follows. Speech that was going on reaches to the last sample."""
        if self.voiced:
            self.speech_end = self._turn_end = self._audio.received

    def end_turn(self) -> list[TurnEnded]:
        end, self._turn_end = self._turn_end, None
        return [] if end is None else [TurnEnded(end)]
