"""Shortens the speaker's pauses, so that the model hears each sentence whole.

Whisper ends a sentence at any long silence. Without the silence, it punctuates by the words on both sides.
"""

from collections import deque

import numpy as np

from whisper_live.audio import Samples, to_seconds
from whisper_live.audio.vad import FRAME_SAMPLES, Vad, VadStream

SERVER_VAD = {"neg_threshold": 0.0}
"""The server gets nothing but speech. It must not cut that at a gap, where it could not hear what follows."""

_VOICE_PROBABILITY = 0.15
"""A frame that is this likely to be speech is kept. It is far below the usual threshold, so that no word is cut."""
_TAIL_FRAMES = 3
"""The frames that are kept after the voice, for its last consonant."""
_LEAD_FRAMES = 5
"""The frames that are kept before the voice, since a soft start is detected late."""
_PAUSE_FRAMES = 16
"""A silence of this many frames, half a second, is a pause. A shorter one is left as it is."""


class PauseShortener:
    """Takes a stream's audio, and gives it back with each pause cut down to the gap between two words."""

    def __init__(self, vad: Vad) -> None:
        self._vad, self._stream = vad, VadStream()
        self._unscored = np.zeros(0, np.float32)
        self._held: deque[Samples] = deque(maxlen=_PAUSE_FRAMES)
        """The latest frames of the present silence."""
        self._silent_frames = 0
        self._given_samples = 0
        self._voice_heard = False
        self.pauses_s: list[float] = []
        """Where each pause lies in the shortened audio."""

    @property
    def silent_s(self) -> float:
        """How long the present silence has lasted."""
        return to_seconds(self._silent_frames * FRAME_SAMPLES)

    def push(self, samples: Samples) -> Samples:
        """Return the audio that is now known to be wanted. In a pause there is none."""
        [probabilities] = self._vad.score([(self._stream, samples)])
        frames, self._unscored = np.split(np.append(self._unscored, samples), [len(probabilities) * FRAME_SAMPLES])
        wanted: list[Samples] = []
        for frame, probability in zip(frames.reshape(-1, FRAME_SAMPLES), probabilities, strict=True):
            self._held.append(frame)
            if probability >= _VOICE_PROBABILITY:
                if self._silent_frames >= _PAUSE_FRAMES and self._voice_heard:
                    self._held = deque(list(self._held)[-_LEAD_FRAMES - 1 :], _PAUSE_FRAMES)
                    self.pauses_s.append(to_seconds(self._given_samples + len(wanted) * FRAME_SAMPLES))
                self._silent_frames, self._voice_heard = 0, True
            else:
                self._silent_frames += 1
            if self._voice_heard and self._silent_frames <= _TAIL_FRAMES:
                wanted += self._held
                self._held.clear()
        self._given_samples += len(wanted) * FRAME_SAMPLES
        return np.concatenate([samples[:0], *wanted])

    def filler(self) -> Samples:
        """Return a single silent sample. Sent now and then, it keeps the server from completing the text."""
        self._given_samples += 1
        return np.zeros(1, np.float32)

    def finish(self) -> Samples:
        """Return the rest of the audio, unless it is a pause."""
        rest = [*self._held, self._unscored] if self._silent_frames < _PAUSE_FRAMES else []
        return np.concatenate([self._unscored[:0], *rest])
