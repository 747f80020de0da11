"""Running batches of jobs on CTranslate2."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import ctranslate2
import numpy as np

from whisper_live.audio.mel import HOP_SAMPLES, log_mel
from whisper_live.engine.context import Feed
from whisper_live.engine.queue import Ticket
from whisper_live.errors import ModelError
from whisper_live.models.whisper.job import Job, Output
from whisper_live.models.whisper.vocabulary import MAX_POSITIONS, Vocabulary
from whisper_live.models.whisper.windows import FRAMES_PER_S, POSITION_SAMPLES

_BATCH_SIZE = {"cpu": 4, "cuda": 16}
_GPU_WINDOWS_S = 5, 10, 15, 20, 30
"""On a GPU, windows are rounded up to these lengths. Padding costs it little, and more jobs can then share a call."""


class GeneratingContext:
    def __init__(self, model: Any, vocabulary: Vocabulary, vocabulary_size: int, batch_max_size: int | None) -> None:
        self._model = model
        self._vocabulary = vocabulary
        self._suppressed = list(vocabulary.suppressed(vocabulary_size))
        self._markup = [token for token in self._suppressed if token < vocabulary.end]
        self._batch_size = min(_BATCH_SIZE[model.device], batch_max_size or _BATCH_SIZE[model.device])

    def serve(self, feed: Feed) -> None:
        """Run the most urgent job, in a batch with the waiting jobs that have its shape and search settings."""
        kinds: list[Hashable] = []

        def alike(ticket: Ticket) -> bool:
            # CTranslate2 has no mask for padding: a batch needs one window length and one prompt length.
            job = ticket.job
            kind = self._frames(job), len(job.head), bool(job.prefix), job.beam_size
            if not kinds:
                kinds.append(kind)
            return kind == kinds[0]

        if tickets := feed.take(self._batch_size, alike):
            self._answer(feed, tickets)

    def close(self) -> None:
        self._model = None

    def _answer(self, feed: Feed, tickets: list[Ticket]) -> None:
        try:
            outputs = self._run([ticket.job for ticket in tickets])
        except Exception:
            if len(tickets) == 1:
                raise
            # One job may be at fault, or the batch too large for the memory.
            for ticket in tickets:
                try:
                    self._answer(feed, [ticket])
                except Exception as error:
                    feed.fail(ticket, error)
            return
        feed.count_batch(len(tickets))
        for ticket, output in zip(tickets, outputs, strict=True):
            if math.isnan(output.mean_logprob + output.no_speech_probability):
                feed.fail(ticket, ModelError("the model's output is not a number"))
            else:
                feed.finish(ticket, output)

    def _frames(self, job: Job) -> int:
        if self._model.device == "cpu":
            return job.window_frames
        return next(frames for seconds in _GPU_WINDOWS_S if (frames := seconds * FRAMES_PER_S) >= job.window_frames)

    def _run(self, jobs: Sequence[Job]) -> list[Output]:
        mels = np.stack([log_mel(job.samples, self._model.n_mels, self._frames(job)) for job in jobs])
        # With several GPUs, the next call may go to another.
        encoded = self._model.encode(ctranslate2.StorageView.from_array(mels), to_cpu=len(self._model.device_index) > 1)
        languages = self._languages(jobs, encoded)
        # On a GPU, each step takes time in the square of the suppressed tokens times the rows. Nearly all of those
        # tokens are special ones, which the model hardly ever chooses. So they are suppressed only once it has.
        outputs = self._generate(jobs, encoded, languages, self._markup)
        if any(token > self._vocabulary.end for output in outputs for token in output.tokens):
            outputs = self._generate(jobs, encoded, languages, self._suppressed)
        return self._aligned(jobs, outputs, encoded)

    def _generate(
        self, jobs: Sequence[Job], encoded: Any, languages: list[tuple[int | None, float]], suppressed: list[int]
    ) -> list[Output]:
        first, longest = jobs[0], max(len(job.prefix) + job.max_tokens for job in jobs)
        results = self._model.generate(
            encoded,
            [job.forced_tokens(language) for job, (language, _) in zip(jobs, languages, strict=True)],
            beam_size=first.beam_size,
            num_hypotheses=first.beam_size,
            # CTranslate2 generates at most half of max_length, and at most max_length less the prompt.
            max_length=min(MAX_POSITIONS, max(2 * longest, len(first.head) + len(first.tail) + longest)),
            return_scores=True,
            return_no_speech_prob=True,
            suppress_blank=not first.prefix,
            suppress_tokens=suppressed,
        )
        outputs = []
        for job, result, language in zip(jobs, results, languages, strict=True):
            # A score is the sum over the chosen tokens, divided by the length with the prefix. Behind a long prefix
            # that favours the text that ends first, so the texts are ranked anew by their own tokens.
            mean_logprob, tokens = max(
                (score * len(sequence) / (len(sequence) - len(job.prefix) + 1), sequence[len(job.prefix) :])
                for score, sequence in zip(result.scores, result.sequences_ids, strict=True)
            )
            kept = tuple(tokens[: job.max_tokens])
            outputs.append(Output(kept, mean_logprob if kept else 0.0, result.no_speech_prob, *language))
        return outputs

    def _languages(self, jobs: Sequence[Job], encoded: Any) -> list[tuple[int | None, float]]:
        chosen: list[tuple[int | None, float]] = [(job.languages[0] if job.languages else None, 1.0) for job in jobs]
        if any(len(job.languages) > 1 for job in jobs):
            for row, (job, ranking) in enumerate(zip(jobs, self._model.detect_language(encoded), strict=True)):
                probabilities = {self._vocabulary.language_tokens.get(name[2:-2]): value for name, value in ranking}
                best = max(job.languages, key=lambda token: probabilities.get(token, 0.0))
                if total := sum(probabilities.get(token, 0.0) for token in job.languages):
                    chosen[row] = best, probabilities[best] / total
        return chosen

    def _aligned(self, jobs: Sequence[Job], outputs: list[Output], encoded: Any) -> list[Output]:
        """Add token times to the outputs of the jobs that ask for them."""
        # An align call takes all rows of `encoded` but only one start sequence, so each sequence needs a call.
        groups: dict[tuple[int, ...], list[int]] = {}
        for row, (job, output) in enumerate(zip(jobs, outputs, strict=True)):
            if job.align and output.tokens:
                language = () if output.language is None else (output.language,)
                groups.setdefault((self._vocabulary.start, *language, *job.tail[:-1]), []).append(row)
        frames = [min(job.window_frames, max(16, len(job.samples) // HOP_SAMPLES)) for job in jobs]
        texts = [[*job.prefix, *output.tokens] or [0] for job, output in zip(jobs, outputs, strict=True)]
        for start, rows in groups.items():
            results = self._model.align(encoded, list(start), texts, frames)
            for row in rows:
                path = np.array(results[row].alignments)  # [steps, (token, position)], both ascending
                skipped = len(jobs[row].prefix)
                entered = np.searchsorted(path[:, 0], range(skipped, len(texts[row]) + 1)).clip(max=len(path) - 1)
                outputs[row] = replace(
                    outputs[row],
                    token_starts=tuple((path[entered, 1] * POSITION_SAMPLES).tolist()),
                    token_probabilities=tuple(results[row].text_token_probs[skipped:]),
                )
        return outputs
