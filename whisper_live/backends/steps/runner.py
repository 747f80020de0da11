"""The interface between the step loop and a runtime: everything that differs between the backends that share the loop.

Each job gets a slot, which holds its window's cross-attention cache and `row_count(job)` rows. A row is the
self-attention cache of one beam, of up to `row_length(job)` positions. The runner owns this memory and ranks the
tokens, so the loop sees only ids and log-probabilities. One thread at a time calls a runner, not always the same one.

If a call raises, the loop repeats it for each of its jobs alone, so a call must be safe to repeat. A runner reports NaN
as NaN log-probabilities of the rows concerned, and does not raise. A DeviceLostError fails the whole model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import numpy.typing as npt

from whisper_live.backends.steps.past import PastCache, Visit
from whisper_live.models.whisper.job import Job
from whisper_live.models.whisper.vocabulary import Vocabulary

Slot = TypeVar("Slot")
"""A runner's state for one job. It is opaque to the loop."""

MAX_BEAM_SIZE = 5


def row_count(job: Job) -> int:
    return min(job.beam_size, MAX_BEAM_SIZE)


def row_length(job: Job) -> int:
    """The most positions that decoding or aligning the job can fill in a row."""
    return len(job.head) + bool(job.languages) + len(job.tail) + len(job.prefix) + job.max_tokens


def probed_tokens(vocabulary: Vocabulary) -> slice:
    """The special tokens whose log-probabilities a probe reports. They include the languages and no-speech."""
    return slice(vocabulary.start, vocabulary.no_timestamps)


@dataclass(frozen=True, slots=True)
class Limits:
    """How much work the loop may give a runner at once, and in what order."""

    jobs: int
    """The most slots held at once."""
    encode_frames: int
    """The most frames in one `encode`, not counting kept ones. A longer window goes alone, so 0 turns batching off."""
    decode_tokens: int
    """The most tokens in one `decode`, summed over its reads. A job that has more is decoded alone."""
    steps_per_encode: int = 1
    """While rows are running, the loop makes this many `decode` calls between two `encode` calls. It may be 0."""
    finals_first: bool = False
    """Whether a final preempts other jobs, which suits a device on which every row adds time. The final interrupts
    their encoding, pauses their rows and may take their slots, unless they have waited long enough to be due first."""
    spare_slots: int = 0
    """Slots beyond `jobs` that only a preempting final gets, so that the jobs that it pauses keep their work."""


@dataclass(slots=True)
class DecoderInput(Generic[Slot]):
    """A "read": the tokens to feed into one row. A step has one, and a prompt, prefix or draft has many."""

    slot: Slot
    tokens: Sequence[int]
    start: int
    """The position of `tokens[0]`. The row already holds the earlier positions, and its later ones are discarded."""
    scored: int = 1
    """The next token is ranked after each of the last `scored` of `tokens`. It may be 0."""
    candidates: int = 1
    """How many of the likeliest tokens are wanted at each scored position: at most MAX_BEAM_SIZE + 1."""
    row: int = 0
    fork: tuple[int, int] | None = None
    """(source, first): before the read, copy positions `first` to `start` from the slot's row `source`. The two rows
    agree before `first`. No row is both a source and a target in one call."""
    suppress_first: bool = False
    """Whether `Vocabulary.suppressed_first` applies at the first scored position. `suppressed` applies at all."""
    probe: int | None = None
    """An index into `tokens`, before the scored ones, after which `probed_tokens` are to be scored."""
    targets: Sequence[int] = ()
    """If given, one token for each scored position. It is reported in place of the likeliest token, with its
    log-probability, even if it is suppressed. `candidates` is then 1."""


@dataclass(slots=True)
class AlignmentInput(Generic[Slot]):
    """A finished job's text, whose tokens are to be timed."""

    slot: Slot
    tokens: Sequence[int]
    """From the start-of-transcript token on. The runner may feed them into row 0 from position 0."""
    positions: int
    """How many of the encoder's positions hold audio."""
    timed: int
    """How many of the last `tokens` take part in the alignment path."""


class Scores(NamedTuple):
    """The result of a `decode`, in the order of its reads. The runner may reuse the arrays in its next call."""

    tokens: npt.NDArray[np.integer]
    """[scored positions, the most candidates that a read wants, or more], the likeliest first. Columns beyond a
    read's own `candidates` may hold anything."""
    logprobs: npt.NDArray[np.floating]
    """The log-probabilities of `tokens`, from a softmax over the tokens that are not suppressed."""
    probes: npt.NDArray[np.floating]
    """[reads with a probe, probed tokens]: log-probabilities over the whole vocabulary, with nothing suppressed."""


class Runner(Protocol[Slot]):
    @property
    def limits(self) -> Limits: ...

    @property
    def past(self) -> PastCache | None:
        """The table of its pages, if it keeps the encoder's past. Runners that share their pages share the table."""

    def reserve(self, job: Job) -> Slot | None:
        """Return a slot, or None if there is no room now. This must be quick, and may leave allocation for later."""

    def encode(self, slots: Sequence[Slot], should_stop: Callable[[], bool], visits: Sequence[Visit]) -> bool:
        """Fill the cross-attention caches from the jobs' samples. The windows may differ in length.

        Each slot's visit says which pages to read in place of encoding, and which to fill. Once this returns, a later
        call may use the same pages.

        It may return before the device is done. A slow runner polls `should_stop`, which is cheap and may be called
        from any thread, and returns False if it gave up. The slots are then released, and their jobs queued again.
        """

    def is_encoded(self, slot: Slot, wait: bool) -> bool:
        """Whether the device has finished the slot's `encode` call. With `wait`, block until it has."""

    def decode(self, reads: Sequence[DecoderInput[Slot]]) -> Scores:
        """Run the decoder on all reads, with one wait for the device.

        Reads differ in length and position. Those of one slot are adjacent and name different rows; if there are
        several, they have one token each and the same `start`. No read's result may depend on another read.
        """

    def token_starts(self, texts: Sequence[AlignmentInput[Slot]]) -> list[tuple[int, ...]]:
        """For each text, `whisper.alignment.token_starts` of the `alignment_scores` of its timed tokens.

        The texts have at most `limits.decode_tokens` tokens in all, unless there is only one.
        """

    def release(self, slot: Slot) -> None:
        """Free a slot, whatever its state. This does not fail."""

    def close(self) -> None:
        """Free the memory."""
