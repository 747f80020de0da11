"""An utterance, and the audio that a session holds until it has become one or been found silent."""

from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from whisper_live.audio import Samples
from whisper_live.recognition.requests import Evidence
from whisper_live.session.events import TurnEnded, TurnStarted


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


class HeldAudio:
    """The audio from `floor` to `received`."""

    def __init__(self, start_sample: int) -> None:
        self.received = start_sample
        self.floor = start_sample
        """All audio before this position was silent, or belongs to a closed utterance."""
        self._buffer = np.empty(0, np.float32)
        self._buffer_start = start_sample

    def append(self, samples: Samples) -> None:
        """No sample is overwritten, so views stay valid. A full buffer gives way to one that starts at `floor`."""
        if self.received + len(samples) > self._buffer_start + len(self._buffer):
            held = self.until(self.received)
            self._buffer, self._buffer_start = np.empty(2 * len(held) + len(samples), np.float32), self.floor
            self._buffer[: len(held)] = held
        start = self.received - self._buffer_start
        self._buffer[start : start + len(samples)] = samples
        self.received += len(samples)

    def until(self, end: int) -> Samples:
        """A view of the audio from `floor` to this position."""
        return self._buffer[self.floor - self._buffer_start : min(end, self.received) - self._buffer_start]
