"""Hotwords for Parakeet: a term replaces words that sound like it, if the model finds it nearly as likely there.

`recognition/terms.py` finds the candidates. Each is aligned with the frames of the words that it would replace.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from whisper_live.models.parakeet.checkpoint import Shape
from whisper_live.models.parakeet.features import frame_count
from whisper_live.models.parakeet.job import Job, Output
from whisper_live.models.parakeet.search import Step
from whisper_live.models.parakeet.vocabulary import Vocabulary
from whisper_live.models.tensor_files import Tensor
from whisper_live.recognition.terms import Candidate, term_list

Joint: TypeAlias = Callable[[Sequence[int], int, range], Tensor]
"""Given `tokens`, `first` and `frames`: the joint network's logits, as [frames, len(tokens) - first + 1, outputs], for
those frames of the job after the prediction network has read `tokens[:first]`, one token more, and so on."""

_CONTEXT_TOKENS = 8
"""How much of the earlier text the prediction network reads. It remembers little more."""
_FOLLOWING_TOKENS = 2
"""How many tokens after a term are scored with it, so that it must fit what follows."""
_MAX_PAUSE_FRAMES = 4
"""How far a term may reach into the pauses beside the words that it replaces."""


def correct(job: Job, output: Output, vocabulary: Vocabulary, shape: Shape, joint: Joint) -> Output:
    """The output with the job's hotwords in it. Its probabilities stay the model's own."""
    steps = list(map(Step, output.tokens, output.frames, output.durations, output.probabilities))
    logprobs = [math.log(max(step.probability, 1e-9)) for step in steps]
    winners: list[tuple[float, Candidate, Sequence[Step]]] = []
    for candidate in term_list(job.hotwords).candidates(output.tokens, logprobs, vocabulary):
        start, stop, term, bonus = candidate
        if term == output.tokens[start:stop]:  # It keeps a similar term from taking its place.
            winners.append((bonus, candidate, steps[start:stop]))
            continue
        frames, following = _place(steps, start, stop, frame_count(len(job.samples)))
        context = output.tokens[max(0, start - _CONTEXT_TOKENS) : start]
        (own, _), (score, aligned) = (
            _align(tokens, frames, joint((*context, *tokens), len(context), frames), shape)
            for tokens in (output.tokens[start:stop] + following, term + following)
        )
        if (gain := bonus + score - own) > 0:
            winners.append((gain, candidate, aligned[: len(term)]))

    chosen: dict[tuple[int, int], Sequence[Step]] = {}
    for _, candidate, replacement in sorted(winners, reverse=True):
        if not any(start < candidate.stop and candidate.start < stop for start, stop in chosen):
            chosen[candidate.start, candidate.stop] = replacement
    for start, stop in sorted(chosen, reverse=True):
        steps[start:stop] = chosen[start, stop]
    return Output(*zip(*steps, strict=True))


def _place(steps: Sequence[Step], start: int, stop: int, window_frames: int) -> tuple[range, tuple[int, ...]]:
    """The frames in which to score a replacement for `steps[start:stop]`, and the tokens that follow it there."""
    end = stop
    while end < min(len(steps), stop + _FOLLOWING_TOKENS) and steps[end].frame <= _reach(steps[end - 1]):
        end += 1
    earliest = steps[start - 1].frame + steps[start - 1].duration if start else 0
    latest = min(steps[end].frame if end < len(steps) else window_frames, _reach(steps[end - 1]))
    first = min(max(earliest, steps[start].frame - _MAX_PAUSE_FRAMES), steps[start].frame)
    return range(first, max(latest, steps[end - 1].frame + 1)), tuple(step.token for step in steps[stop:end])


def _reach(step: Step) -> int:
    return step.frame + step.duration + _MAX_PAUSE_FRAMES


def _align(tokens: Sequence[int], frames: range, logits: Tensor, shape: Shape) -> tuple[float, list[Step]]:
    """The log-probability and the steps of the likeliest way to write exactly these tokens in these frames."""
    words, moves = map(_log_softmax, np.split(logits, [shape.vocabulary_size], axis=2))
    # By frame and number of tokens written. All that leaves the frames counts as the one frame after them.
    best: dict[tuple[int, int], tuple[float, list[Step]]] = {(0, 0): (0.0, [])}
    for frame, count in np.ndindex(len(frames), len(tokens) + 1):
        if (frame, count) not in best:
            continue
        score, steps = best[frame, count]
        for token in (shape.blank, *tokens[count : count + 1]):
            logprob, writes = float(words[frame, count, token]), token != shape.blank
            for duration, move in zip(shape.durations, moves[frame, count].tolist(), strict=True):
                target = min(frame + max(duration, not writes), len(frames)), count + writes
                if target not in best or score + logprob + move > best[target][0]:
                    step = Step(token, frames[frame], duration, math.exp(logprob))
                    best[target] = score + logprob + move, [*steps, step] if writes else steps
    return best.get((len(frames), len(tokens)), (-math.inf, []))


def _log_softmax(logits: Tensor) -> Tensor:
    shifted: Tensor = logits - logits.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted
