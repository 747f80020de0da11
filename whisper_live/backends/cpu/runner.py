"""The step loop's runner on a CPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from whisper_live.backends.cpu.model import Model
from whisper_live.backends.cpu.rows import Rows
from whisper_live.backends.cpu.runtime import Tensors
from whisper_live.backends.graphs.builder import Array
from whisper_live.backends.steps.ranking import Ranking, needed_positions
from whisper_live.backends.steps.runner import DecoderInput, Limits, Scores
from whisper_live.whisper.alignment import fit
from whisper_live.whisper.job import Job
from whisper_live.whisper.vocabulary import MAX_POSITIONS, Vocabulary


@dataclass(eq=False, slots=True)
class Slot:
    job: Job
    rows: Rows
    window: Tensors


class CpuRunner:
    """Runs one job at a time. Most of the work is the encoder's, which a batch does not make cheaper on a CPU."""

    limits = Limits(jobs=1, encode_frames=0, decode_tokens=MAX_POSITIONS, finals_first=True)

    def __init__(self, model: Model, vocabulary: Vocabulary) -> None:
        self._model = model
        self._rank = Ranking(vocabulary, model.shape.vocabulary_size)

    def reserve(self, job: Job) -> Slot:
        self._model.crew.occupy(1)
        return Slot(job, Rows(self._model.shape), {})

    def encode(self, slots: Sequence[Slot], should_stop: Callable[[], bool]) -> bool:
        (slot,) = slots
        if (window := self._model.encode(slot.job, should_stop)) is None:
            return False
        slot.window = window
        return True

    def decode(self, reads: Sequence[DecoderInput[Slot]]) -> Scores:
        wanted, first = [], 0
        for read in reads:
            wanted += [first + position for position in needed_positions(read)]
            first += len(read.tokens)
        slot = reads[0].slot
        return self._rank(reads, self._model.decode(slot.window, slot.rows, reads, wanted)[0])

    def align(self, slot: Slot, tokens: Sequence[int], positions: int) -> Array:
        _, scores = self._model.decode(slot.window, Rows(self._model.shape), [DecoderInput(slot, tokens, 0)], [0])
        return fit(scores[..., :positions])

    def release(self, slot: Slot) -> None:
        slot.window = {}
        self._model.crew.occupy(-1)

    def close(self) -> None:
        self._model.close()
