"""What lies between Parakeet's matrix products, in plain PyTorch. kernels.py has the same in Triton, and faster.

All of them fit in a CUDA graph. One that takes `into` gives its result in the number format which that product reads.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from whisper_live.backends.parakeet_torch.features import Windows
from whisper_live.backends.parakeet_torch.packing import CallShape
from whisper_live.backends.pytorch.operations import Linear, Norm
from whisper_live.models.parakeet.checkpoint import NORM_EPSILON, Shape

MASKED = -30_000.0
"""Not minus infinity, which makes a fused attention's running softmax undefined if its first block is all masked."""
FRAME, AFTER, SYMBOLS, READS = range(4)
"""The columns of `Rows.places`."""


class Depthwise(NamedTuple):
    """A convolution that has a kernel for each channel."""

    weight: Tensor
    """[taps, channels]."""
    bias: Tensor


class Positions(NamedTuple):
    """A layer's keys for the distances from a key to a query."""

    keys: Tensor
    """[2 * longest - 1, width], from the distance `longest - 1` down to `1 - longest`."""
    query_shift: Tensor
    """What is added to a query before it meets these keys."""


class Rows(NamedTuple):
    """The decoder's state, with a row for each window."""

    places: Tensor
    """Integers: the row's FRAME, the frame AFTER its window, the SYMBOLS on its frame so far, and whether the
    prediction network READS a token in the next step."""
    states: Tensor
    """[rows, 1 + layers, width]: the last token's embedding, and then each layer's output."""
    cells: Tensor
    """[rows, layers, width], in float32."""


class Operations:
    fused = False
    """Whether these are Triton's kernels. Their attention costs the same in a row of any length."""

    def first_convolutions(self, windows: Windows, first: Depthwise, second: Depthwise) -> Tensor:
        """The subsampling's first two convolutions, from the mel frames to [time, frequency, channels]."""
        kernels = first.weight.T.reshape(-1, 1, 3, 3).contiguous(memory_format=torch.channels_last)
        image = functional.conv2d(windows.mel.to(kernels.dtype)[None, None], kernels, first.bias, 2, 1)
        return self.halve(image[0].permute(1, 2, 0), windows.inside[::2], second)

    def halve(self, image: Tensor, inside: Tensor, kernel: Depthwise) -> Tensor:
        """ReLU, zeros for the times that are not `inside`, and a 3 by 3 convolution of stride 2. It spoils `image`."""
        image = image.relu_().mul_(inside[:, None, None])[None].permute(0, 3, 1, 2)
        kernels = kernel.weight.T.reshape(-1, 1, 3, 3)
        return functional.conv2d(image, kernels, kernel.bias, 2, 1, groups=len(kernels))[0].permute(1, 2, 0)

    def add_norm(self, residual: Tensor, change: Tensor, norm: Norm, into: Linear, last: Norm | None = None) -> Tensor:
        """Add `change` to `residual` in place, and return the sum normalised.

        `last` is the norm that ends a layer. It is applied to the sum in place, before `norm`.
        """
        residual.add_(change)
        if last:
            residual.copy_(functional.layer_norm(residual, residual.shape[1:], *last, NORM_EPSILON))
        return _converted(functional.layer_norm(residual, residual.shape[1:], *norm, NORM_EPSILON), into)

    def swish(self, hidden: Tensor, into: Linear) -> Tensor:
        return _converted(functional.silu(hidden, inplace=True), into)

    def arrange(self, windows: Windows, call: CallShape, dtype: torch.dtype) -> Tensor:
        """What `attend` needs in order to keep the windows apart. One result serves all layers."""
        afters = windows.afters.view(call.rows, 1, -1)
        apart = afters[..., None] != afters[..., None, :]
        return torch.zeros_like(apart, dtype=dtype).masked_fill_(apart, MASKED)

    def attend(self, joined: Tensor, positions: Positions, heads: int, arranged: Tensor, into: Linear) -> Tensor:
        """Attention within each window, from [frames, query and key and value]. The queries include the scale."""
        rows, _, frames, _ = arranged.shape
        queries, keys, values = joined.view(rows, frames, 3, heads, -1).permute(2, 0, 3, 1, 4)
        middle = len(positions.keys) // 2
        distances = positions.keys[middle + 1 - frames : middle + frames].view(2 * frames - 1, heads, -1)
        by_distance = (queries + positions.query_shift.view(heads, 1, -1)) @ distances.permute(1, 2, 0)
        # Each query's scores begin one column before those of the query above it.
        by_key = by_distance.as_strided(
            (rows, heads, frames, frames), (*by_distance.stride()[:2], 2 * frames - 2, 1), frames - 1
        )
        mixed = functional.scaled_dot_product_attention(queries, keys, values, by_key + arranged, scale=1.0)
        return _converted(mixed.transpose(1, 2).reshape(len(joined), -1), into)

    def convolve(self, gated: Tensor, windows: Windows, kernel: Depthwise, into: Linear) -> Tensor:
        """The gate, the convolution over time and the swish, from [frames, value and gate]."""
        taps, width = kernel.weight.shape
        signal = functional.glu(gated).mul_(windows.afters[:, None] > 0)
        mixed = functional.conv1d(signal.T[None], kernel.weight.T[:, None], kernel.bias, 1, taps // 2, groups=width)
        return self.swish(mixed[0].T.contiguous(), into)

    def remember(self, gates: Tensor, rows: Rows, layer: int) -> None:
        """Update one LSTM layer, in the rows that read a token."""
        reads, cells, states = rows.places[:, READS, None] > 0, rows.cells[:, layer], rows.states[:, layer + 1]
        admit, keep, _, show = gates.float().sigmoid().chunk(4, 1)
        torch.where(reads, keep * cells + admit * gates.chunk(4, 1)[2].float().tanh(), cells, out=cells)
        torch.where(reads, (show * cells.tanh()).to(states.dtype), states, out=states)

    def join(self, predicted: Tensor, encoded: Tensor, rows: Rows) -> Tensor:
        """The joint network's input, at each row's frame."""
        return predicted.add_(encoded[torch.minimum(rows.places[:, FRAME], rows.places[:, AFTER] - 1)]).relu_()

    def choose(
        self, logits: Tensor, rows: Rows, embeddings: Tensor, durations: Tensor, shape: Shape, record: Tensor
    ) -> None:
        """Take each row's likeliest token and duration, and move on.

        A row of `record` gets the token, its frame, its duration, its probability, and the frames that are left.
        A row that has passed the end of its window records blanks.
        """
        frame, after, symbols, _ = rows.places.unbind(1)
        probability, token = logits[:, : shape.vocabulary_size].float().softmax(1).max(1)
        token = token.where(frame < after, shape.blank)
        duration = durations[logits[:, shape.vocabulary_size :][:, : len(durations)].argmax(1)]
        reads = token != shape.blank
        moved = torch.maximum(duration, ~reads | (symbols + 1 >= shape.max_symbols))
        record.copy_(torch.stack([token, frame, duration, probability, after - frame - moved], 1))
        rows.places.copy_(torch.stack([frame + moved, after, (symbols + 1) * (moved == 0), reads], 1))
        rows.states[:, 0] = embeddings[token]


def _converted(rows: Tensor, into: Linear) -> Tensor:
    return (rows.float() / into.scales.input).to(into.weight.dtype) if into.scales else rows
