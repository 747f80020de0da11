"""All that differs between the backends that share the step loop.

A job gets a slot: one encoded window with its cross-attention cache, and `row_count(job)` rows that share it. A row is
a self-attention cache of up to `row_length(job)` positions. The runner owns all of these and ranks the tokens; the
loop sees only ids and log-probabilities. One thread at a time calls a runner, though not always the same one.

What a call raises fails the jobs in that call, whose slots are then released. A DeviceLostError fails the model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import numpy.typing as npt

from whisper_live.whisper.job import Job
from whisper_live.whisper.vocabulary import Vocabulary

Slot = TypeVar("Slot")
"""Whatever a runner keeps for one job. The loop only hands it back."""

MAX_BEAM_SIZE = 5


def row_count(job: Job) -> int:
    return 1 if job.temperature else min(job.beam_size, MAX_BEAM_SIZE)


def row_length(job: Job) -> int:
    """No read or alignment of the job goes beyond this many positions."""
    return len(job.head) + bool(job.languages) + len(job.tail) + len(job.prefix) + job.max_tokens


def probed_tokens(vocabulary: Vocabulary) -> slice:
    """The ids that a probe reports. The languages and the no-speech token are among them."""
    return slice(vocabulary.start, vocabulary.no_timestamps)


@dataclass(frozen=True, slots=True)
class Limits:
    """How the loop is to feed a runner."""

    jobs: int
    """Slots held at once."""
    encode_frames: int
    """The sum of `window_frames` in one `encode`. A longer window goes alone, so 0 means one at a time."""
    decode_tokens: int
    """The sum of the reads' tokens in one `decode`. A job that has more goes alone."""
    steps_per_encode: int = 1
    """While rows are running, this many `decode` calls lie between two `encode` calls."""
    finals_first: bool = False
    """For a device on which every row costs time. A final then stops the encoding of other work, pauses its rows,
    and takes its slot if none is free, unless that work has waited so long that the queue would put it first."""


@dataclass(slots=True)
class DecoderInput(Generic[Slot]):
    """Tokens for one row to read: one for a step, or many for a prompt, a prefix and a draft."""

    slot: Slot
    tokens: Sequence[int]
    start: int
    """The position of `tokens[0]`. The row holds all before it. What it holds from there on is void."""
    scored: int = 1
    """After how many of the last `tokens` the next token is to be ranked. It may be 0."""
    candidates: int = 1
    """How many of the likeliest tokens are wanted at each of those: at most MAX_BEAM_SIZE + 1."""
    row: int = 0
    fork: tuple[int, int] | None = None
    """(source, first): before the read, copy positions `first` to `start` from the slot's row `source`. The two rows
    agree before `first`. No row is both a source and a target in one call."""
    suppress_first: bool = False
    """Whether `Vocabulary.suppressed_first` applies at the first scored position. `suppressed` applies at all."""
    temperature: float = 0.0
    """Above zero, the one candidate is drawn at this temperature. Its log-probability is still that at 1."""
    probe: int | None = None
    """An index into `tokens`, before the scored ones: report the odds of `probed_tokens` after that token."""


class Scores(NamedTuple):
    """The answer to a `decode`, in the order of its reads. The arrays need stay valid only until the next call."""

    tokens: npt.NDArray[np.integer]
    """[scored positions, the most candidates that a read wants, or more], the likeliest first. Columns beyond a
    read's own `candidates` may hold anything."""
    logprobs: npt.NDArray[np.floating]
    """Of `tokens`, by a softmax taken after suppression."""
    probes: npt.NDArray[np.floating]
    """[reads with a probe, probed tokens]: log-probabilities over the whole vocabulary, with nothing suppressed."""


class Runner(Protocol[Slot]):
    @property
    def limits(self) -> Limits: ...

    def reserve(self, job: Job) -> Slot | None:
        """A slot, or None if there is no room now. This should be quick: memory may be taken later, when it is used."""

    def encode(self, slots: Sequence[Slot], should_stop: Callable[[], bool]) -> bool:
        """Fill the cross-attention caches from the jobs' samples. The windows may differ in length.

        It may return before the device is done. A slow runner polls `should_stop`, which is cheap and may be called
        from any thread, and returns False if it gave up. The slots are then released, and their jobs queued again.
        """

    def decode(self, reads: Sequence[DecoderInput[Slot]]) -> Scores:
        """Run the decoder on all reads, with one wait for the device.

        Steps and longer reads come mixed, each at its own position. A slot's reads are adjacent, and name different
        rows. If it has several, they have one token each and the same `start`. No result depends on the other reads.
        """

    def align(self, slot: Slot, tokens: Sequence[int], positions: int) -> npt.NDArray[np.float32]:
        """Read `tokens` into row 0 from position 0, and say how well each fits the window's first `positions`.

        The result is [tokens, positions]: `decoding.alignment.fit` of the alignment heads' cross-attention scores.
        """

    def release(self, slot: Slot) -> None:
        """Free a slot, whatever its state. This does not fail."""

    def close(self) -> None:
        """Free the memory."""
