"""Holds Parakeet to the scripts of the expected languages. It often takes a few words for another language's."""

from collections.abc import Collection

import numpy as np

from whisper_live.models.parakeet import hotwords
from whisper_live.models.parakeet.checkpoint import Shape
from whisper_live.models.parakeet.features import frame_count
from whisper_live.models.parakeet.job import Job, Output
from whisper_live.models.parakeet.vocabulary import Vocabulary

_FRAMES_PER_CALL = 16
"""The joint network is asked about this many frames at once. Most tokens are followed by another within them."""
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
    steps: list[tuple[int, int, int, float]] = []
    frame, symbols, known = 0, 0, range(0)
    while frame < frames:
        if frame not in known:
            known = range(frame, min(frame + _FRAMES_PER_CALL, frames))
            rows = joint([step[0] for step in steps], len(steps), known)[:, 0]
        logits, durations = np.split(rows[frame - known.start], [shape.vocabulary_size])
        token, duration = int(logits.argmax()), shape.durations[durations.argmax()]
        if token != shape.blank:
            if len(steps) == _MAX_TOKENS:
                return None
            odds = np.exp(logits - logits[token])
            if any(map(str.isalpha, vocabulary.piece(token))):
                token = int(own[logits[own].argmax()])
            steps.append((token, frame, duration, float(odds[token] / odds.sum())))
            symbols, known = symbols + 1, range(0)
        if duration or token == shape.blank or symbols == shape.max_symbols:
            frame, symbols = frame + max(1, duration), 0
    return Output(*zip(*steps, strict=True))
