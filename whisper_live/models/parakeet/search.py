"""The greedy search on the host, by the rule of `Job`."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from whisper_live.models.parakeet.checkpoint import Shape
from whisper_live.models.tensor_files import Tensor


class Step(NamedTuple):
    """One token's entries in an Output."""

    token: int
    frame: int
    duration: int
    probability: float


def greedy_steps(
    frames: int,
    shape: Shape,
    logits_at: Callable[[int], Tensor],
    written: Callable[[int, Tensor], int] = lambda token, logits: token,
) -> Iterator[Step]:
    """Yield each token that is no blank. `written` may put another in place of the likeliest.

    `logits_at` gives the joint network's output at a frame, after the tokens that have been yielded so far.
    """
    frame = symbols = 0
    while frame < frames:
        logits, durations = np.split(logits_at(frame), [shape.vocabulary_size])
        best, duration = int(logits.argmax()), shape.durations[durations.argmax()]
        if best != shape.blank:
            token, odds = written(best, logits), np.exp(logits - logits[best])
            yield Step(token, frame, duration, float(odds[token]) / float(odds.sum()))
            symbols += 1
        if duration or best == shape.blank or symbols == shape.max_symbols:
            frame, symbols = frame + max(1, duration), 0
