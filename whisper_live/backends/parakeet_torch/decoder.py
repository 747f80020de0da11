"""Greedy TDT decoding of many windows at once. The device takes many steps before the host looks at any of them."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor
from torch.nn import functional

from whisper_live.backends.parakeet_torch.operations import Operations, Rows
from whisper_live.backends.pytorch.graphs import Graphs, Staged
from whisper_live.backends.pytorch.model import tensor_bytes
from whisper_live.backends.pytorch.operations import Linear
from whisper_live.models.parakeet.checkpoint import Shape
from whisper_live.models.parakeet.job import Output

_GRAPH_STEPS = 32
_STEPS_PER_FRAME = 0.7
"""So many steps are started unseen for each frame of the longest window. Speech seldom needs more."""
_ROW_COUNTS = 16, 64, 128
"""The batch sizes for which there are graphs, besides the largest."""
_HEAD_MULTIPLE = 64
"""The joint network's outputs are padded to this, because a product of an odd width cannot use the fast kernels."""


class Span(NamedTuple):
    """A window to decode."""

    first: int
    """Its first frame among the encoded ones."""
    frames: int


def weight_names(shape: Shape) -> list[str]:
    """The tensors that `DecoderWeights.load` reads."""
    kinds, layers = ("weight", "bias"), range(shape.decoder_layers)
    lstm = [f"decoder.lstm.{kind}_{source}_l{index}" for kind in kinds for source in ("ih", "hh") for index in layers]
    linear = [f"{module}.{kind}" for module in ("decoder.decoder_projector", "joint.head") for kind in kinds]
    return ["decoder.embedding.weight", *lstm, *linear]


class DecoderWeights(NamedTuple):
    shape: Shape
    embeddings: Tensor
    layers: list[Linear]
    """Each reads its input and its own last output, side by side."""
    lstm: torch.nn.LSTM
    """The same layers in float32, to read a whole text in one call."""
    projection: Linear
    head: Linear
    durations: Tensor

    @classmethod
    def load(
        cls, read: Callable[[str], npt.NDArray[np.float32]], shape: Shape, device: torch.device, dtype: torch.dtype
    ) -> "DecoderWeights":
        """`read` gives a tensor by the name that transformers has for it."""

        def tensor(name: str) -> Tensor:
            return torch.tensor(read(name), device=device)

        def layer(index: int) -> Linear:
            weights, biases = (
                [tensor(f"decoder.lstm.{kind}_{source}_l{index}") for source in ("ih", "hh")]
                for kind in ("weight", "bias")
            )
            return Linear(torch.cat(weights, 1).to(dtype), torch.add(*biases).to(dtype))

        head = torch.cat([tensor("joint.head.weight"), tensor("joint.head.bias")[:, None]], 1)
        # All logits share a large offset, which no choice depends on. Without it, half precision keeps more digits.
        for part in head[: shape.vocabulary_size], head[shape.vocabulary_size :]:
            part -= part.mean(0)
        head = functional.pad(head, (0, 0, 0, -len(head) % _HEAD_MULTIPLE)).to(dtype)
        lstm = torch.nn.LSTM(shape.decoder_width, shape.decoder_width, shape.decoder_layers, device=device)
        lstm.load_state_dict({name: tensor(f"decoder.lstm.{name}") for name in lstm.state_dict()})
        projection = [tensor(f"decoder.decoder_projector.{kind}") for kind in ("weight", "bias")]
        return cls(
            shape,
            tensor("decoder.embedding.weight").to(dtype),
            [layer(index) for index in range(shape.decoder_layers)],
            lstm.requires_grad_(False).eval(),
            Linear(projection[0].to(dtype), projection[1].to(dtype)),
            Linear(head[:, :-1].contiguous(), head[:, -1].contiguous()),
            torch.tensor(shape.durations, dtype=torch.int32, device=device),
        )

    @property
    def size_bytes(self) -> int:
        return tensor_bytes(self, list(self.lstm.parameters()))


class Decoder:
    """Decodes one batch at a time, from `encoded`, on the stream of `graphs`. Call it under `graphs.active()`."""

    def __init__(
        self, weights: DecoderWeights, operations: Operations, encoded: Tensor, most_rows: int, graphs: Graphs
    ) -> None:
        shape = weights.shape
        self._weights, self._shape, self._operations = weights, shape, operations
        self._encoded, self._graphs = encoded, graphs
        self._row_counts = [*(count for count in _ROW_COUNTS if count < most_rows), most_rows]
        self._places = Staged((most_rows, 4), torch.int32, graphs.device)
        states = encoded.new_zeros((most_rows, 1 + shape.decoder_layers, shape.decoder_width))
        cells = encoded.new_zeros((most_rows, shape.decoder_layers, shape.decoder_width), dtype=torch.float32)
        self._rows = Rows(self._places.device, states, cells)
        self._record = cells.new_zeros((_GRAPH_STEPS if graphs.captures else 1, most_rows, 5))
        self._spans: Sequence[Span] = ()
        self._records: list[Tensor] = []

    def warm_up(self) -> None:
        """Capture every graph."""
        for count in reversed(self._row_counts):
            self.start([Span(0, 1)] * count)
            self.finish()
        self.logits(Span(0, 1), (), 0, range(1))

    def start(self, spans: Sequence[Span]) -> None:
        """Start the steps that these windows are likely to need."""
        self._spans, self._records = spans, []
        count = self._row_count()
        self._places.host[:count] = 0, 0, 0, 0
        self._places.host[: len(spans)] = [(first, first + frames, 0, 1) for first, frames in spans]
        self._graphs.run(("reset", count), partial(self._reset, count))
        if self._graphs.captures:
            for _ in range(math.ceil(max(span.frames for span in spans) * _STEPS_PER_FRAME / _GRAPH_STEPS)):
                self._start_steps()

    def finish(self) -> list[Output | None]:
        """Each window's output, or None if its logits were not numbers."""
        self._graphs.wait()
        while not self._records or (self._records[-1].numpy()[-1, : len(self._spans), 4] > 0).any():
            self._start_steps()
            self._graphs.wait()
        record = np.concatenate([part.numpy()[:, : len(self._spans)] for part in self._records]).swapaxes(0, 1)
        broken, written = np.isnan(record[..., 3]).any(axis=1).tolist(), record[..., 0] != self._shape.blank
        record[..., 1] -= np.array([span.first for span in self._spans])[:, None]
        chosen = record[written].T
        columns = *map(tuple, chosen[:3].astype(np.int32).tolist()), tuple(chosen[3].tolist())
        ends = written.sum(axis=1).cumsum().tolist()
        return [
            None if is_broken else Output(*(column[start:end] for column in columns))
            for is_broken, start, end in zip(broken, [0, *ends], ends, strict=False)
        ]

    def logits(self, span: Span, tokens: Sequence[int], first: int, frames: range) -> npt.NDArray[np.float32]:
        """The joint network at some frames of a window, after each of `tokens[:first]` to all of `tokens`.

        The result is [frames, texts, tokens and durations]. It is a `hotwords.Joint`.
        """
        weights, shape = self._weights, self._shape
        embedded = weights.embeddings[torch.tensor([shape.blank, *tokens], device=self._graphs.device)]
        predicted = weights.projection(weights.lstm(embedded.float())[0][first:].to(embedded.dtype))
        encoded = self._encoded[span.first : span.first + span.frames][frames.start : frames.stop, None]
        logits = weights.head((encoded + predicted).relu_())[..., : shape.vocabulary_size + len(shape.durations)]
        return logits.float().cpu().numpy()

    def _row_count(self) -> int:
        needed = len(self._spans)
        return next(count for count in self._row_counts if count >= needed) if self._graphs.captures else needed

    def _start_steps(self) -> None:
        count = self._row_count()
        self._graphs.run(("steps", count), partial(self._steps, count))
        self._records.append(self._record.to("cpu", non_blocking=True, copy=True))

    def _reset(self, count: int) -> None:
        self._places.upload(count)
        self._rows.cells[:count] = 0
        self._rows.states[:count] = 0
        self._rows.states[:count, 0] = self._weights.embeddings[self._shape.blank]

    def _steps(self, count: int) -> None:
        operations, weights, rows = self._operations, self._weights, Rows(*(part[:count] for part in self._rows))
        for record in self._record[:, :count]:
            for index, layer in enumerate(weights.layers):
                operations.remember(layer(rows.states[:, index : index + 2].flatten(1)), rows, index)
            logits = weights.head(operations.join(weights.projection(rows.states[:, -1]), self._encoded, rows))
            operations.choose(logits, rows, weights.embeddings, weights.durations, self._shape, record)
