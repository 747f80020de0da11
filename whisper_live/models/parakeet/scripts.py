"""Holds Parakeet to the scripts of the expected languages. It often takes a few words for another language's."""

from collections.abc import Collection
from functools import lru_cache

import numpy as np

from whisper_live.models.parakeet import hotwords
from whisper_live.models.parakeet.checkpoint import Shape
from whisper_live.models.parakeet.features import frame_count
from whisper_live.models.parakeet.job import Job, Output
from whisper_live.models.parakeet.search import Step, greedy_steps
from whisper_live.models.parakeet.vocabulary import Vocabulary
from whisper_live.models.tensor_files import Tensor

_FRAMES_PER_CALL = 16
"""The joint network is asked about this many frames at once, so that a pause takes few calls."""
_MAX_TOKENS = 64
"""The search gives up after this many tokens. Each costs a call, for which a GPU's other jobs wait."""


def corrected(job: Job, output: Output, vocabulary: Vocabulary, shape: Shape, joint: hotwords.Joint) -> Output:
    """The output of the greedy search, held to the job's scripts and with its hotwords in it."""
    if job.scripts:
        output = _search(job.scripts, frame_count(len(job.samples)), vocabulary, shape, joint) or output
    return hotwords.correct(job, output, vocabulary, shape, joint) if job.hotwords else output


def _search(
    scripts: Collection[str], frames: int, vocabulary: Vocabulary, shape: Shape, joint: hotwords.Joint
) -> Output | None:
    """Decode by the rule of `Job`, but put the likeliest token of these scripts in place of one of another.

    Only forbidding the other scripts would lose the words, because the blank is then the likeliest.
    """
    own = np.concatenate([vocabulary.tokens_by_script[script] for script in scripts])
    steps: list[Step] = []

    @lru_cache(maxsize=1)
    def joined(token_count: int, first_frame: int) -> Tensor:
        some = range(first_frame, min(first_frame + _FRAMES_PER_CALL, frames))
        return joint([step.token for step in steps], token_count, some)[:, 0]

    def logits_at(frame: int) -> Tensor:
        offset = frame % _FRAMES_PER_CALL
        return np.asarray(joined(len(steps), frame - offset)[offset])

    def written(token: int, logits: Tensor) -> int:
        return int(own[logits[own].argmax()]) if any(map(str.isalpha, vocabulary.piece(token))) else token

    for step in greedy_steps(frames, shape, logits_at, written):
        if len(steps) == _MAX_TOKENS:
            return None
        steps.append(step)
    return Output(*zip(*steps, strict=True))
