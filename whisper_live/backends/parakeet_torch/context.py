"""One replica of Parakeet at work: it encodes a batch of windows while it decodes the batch before."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeAlias

import torch

from whisper_live.backends.parakeet_torch.decoder import Decoder, DecoderWeights, Span
from whisper_live.backends.parakeet_torch.encoder import Encoder
from whisper_live.backends.parakeet_torch.features import Features
from whisper_live.backends.parakeet_torch.operations import Operations
from whisper_live.backends.parakeet_torch.packing import ROW_FRAMES, CallShape, Packing, gap_frames
from whisper_live.backends.pytorch.graphs import Graphs, return_unused_memory
from whisper_live.engine.context import Feed
from whisper_live.engine.queue import Ticket
from whisper_live.errors import DeviceLostError, ModelError
from whisper_live.models.parakeet.features import frame_count
from whisper_live.models.parakeet.job import Job, Output
from whisper_live.models.parakeet.scripts import corrected
from whisper_live.models.parakeet.vocabulary import Vocabulary

_NOT_A_NUMBER = "the model's output is not a number. If its weights are sound, try --compute_type float32"

_Finished: TypeAlias = list[tuple[Ticket, Output | Exception | None]]
"""A batch's results. None stands for logits that were not numbers."""


class _Batch(NamedTuple):
    tickets: list[Ticket]
    spans: list[Span]
    encoded: torch.cuda.Event | None


class BatchContext:
    """An ExecutionContext. On a GPU the encoder and the decoder each have a stream, so neither waits for the host."""

    def __init__(
        self,
        encoder: Encoder,
        calls: Sequence[CallShape],
        weights: DecoderWeights,
        vocabulary: Vocabulary,
        operations: Operations,
        most_jobs: int,
        release: Callable[[], None] = lambda: None,
    ) -> None:
        """`calls` are the encoder's shapes, the largest first. `release` frees what the encoder holds."""
        self._encoder, self._calls, self._most_jobs, self._release = encoder, calls, most_jobs, release
        self._vocabulary = vocabulary
        self._shape = shape = weights.shape
        self._gap, device, most_frames = gap_frames(shape), weights.embeddings.device, calls[0].frames
        self._encoding = Graphs(device, captures=device.type == "cuda")
        self._decoding = Graphs(device, captures=device.type == "cuda", urgent=True)
        with self._encoding.active():
            self._features = Features(shape.mel_bins, most_frames, device)
            self._fresh = weights.embeddings.new_zeros((most_frames, shape.decoder_width))
            # Batches take turns in the two halves, so that one is encoded while the other is decoded.
            self._encoded = weights.embeddings.new_zeros((2 * most_frames, shape.decoder_width))
            self._half = 0
            self._encoding.wait()
        with self._decoding.active():
            self._decoder = Decoder(weights, operations, self._encoded, most_jobs, self._decoding)
        self._suspects: list[Ticket] = []
        """A NaN can spread to the other windows of a call, so a job fails only if it gives one by itself."""

    def warm_up(self) -> None:
        """Capture every CUDA graph now, so that no request meets a shape for the first time."""
        if self._encoding.captures:
            with self._encoding.active():
                for call in self._calls:
                    self._features.upload([], [], call.frames)
                    self._encoding.run(call, partial(self._run_encoder, call))
                self._encoding.wait()
            with self._decoding.active():
                self._decoder.warm_up()

    def serve(self, feed: Feed) -> None:
        finished: _Finished = []
        try:
            batch = self._encode(feed)
            while batch:
                with self._decoding.active():
                    if batch.encoded:
                        batch.encoded.wait()
                    self._decoder.start(batch.spans)
                # The device gets its next work first, and does it while the host delivers the last results.
                following = self._encode(feed) if self._encoding.stream else None
                self._deliver(feed, finished)
                finished, batch = self._finish(batch), following
                if not batch:
                    self._deliver(feed, finished)
                    finished, batch = [], self._encode(feed)
        except BaseException:
            self._suspects.clear()
            self._wait()
            raise

    def close(self) -> None:
        self._wait()
        self._encoding.close()
        self._decoding.close()
        del self._encoder, self._decoder, self._features, self._fresh, self._encoded
        self._release()
        return_unused_memory()

    def _wait(self) -> None:
        with suppress(RuntimeError):  # A lost device runs nothing any more.
            self._encoding.wait()
            self._decoding.wait()

    def _encode(self, feed: Feed) -> _Batch | None:
        """Take the jobs that fit in one call, the most urgent first, and start to encode them."""
        packing, lengths = Packing(self._calls, self._gap), list[int]()

        def fits(ticket: Ticket) -> bool:
            frames = frame_count(len(ticket.job.samples))
            if added := frames + self._gap <= ROW_FRAMES and packing.add(frames):
                lengths.append(frames)
            return added

        tickets = list(filter(fits, [self._suspects.pop()])) if self._suspects else feed.take(self._most_jobs, fits)
        if not tickets:
            for ticket in feed.take(1, lambda ticket: frame_count(len(ticket.job.samples)) + self._gap > ROW_FRAMES):
                feed.fail(ticket, ModelError("the window is longer than the model takes"))
            return None
        feed.count_batch(len(tickets))
        call, start = packing.shape, self._half * len(self._fresh)
        self._half = 1 - self._half
        with self._encoding.active():
            self._features.upload([ticket.job.samples for ticket in tickets], packing.firsts, call.frames)
            self._encoding.run(call, partial(self._run_encoder, call))
            self._encoded[start : start + call.frames] = self._fresh[: call.frames]
            event = self._encoding.stream.record_event() if self._encoding.stream else None
        spans = [Span(start + first, frames) for first, frames in zip(packing.firsts, lengths, strict=True)]
        return _Batch(tickets, spans, event)

    def _run_encoder(self, call: CallShape) -> None:
        self._fresh[: call.frames] = self._encoder(self._features(call.frames), call)

    def _finish(self, batch: _Batch) -> _Finished:
        """Wait for the decoder, and correct its outputs while the batch's frames are still there."""
        with self._decoding.active():
            outputs = self._decoder.finish()
        return [
            (ticket, self._corrected(ticket.job, output, span) if output else None)
            for ticket, output, span in zip(batch.tickets, outputs, batch.spans, strict=True)
        ]

    def _corrected(self, job: Job, output: Output, span: Span) -> Output | Exception:
        if not job.hotwords and not job.scripts:
            return output
        try:
            with self._decoding.active():
                return corrected(job, output, self._vocabulary, self._shape, partial(self._decoder.logits, span))
        except DeviceLostError:
            raise
        except Exception as error:  # One client's terms must not fail the others' jobs.
            return error

    def _deliver(self, feed: Feed, finished: _Finished) -> None:
        for ticket, output in finished:
            if isinstance(output, Exception):
                feed.fail(ticket, output)
            elif output is not None:
                feed.finish(ticket, output)
            elif len(finished) > 1:
                self._suspects.append(ticket)
            else:
                feed.fail(ticket, ModelError(_NOT_A_NUMBER))
