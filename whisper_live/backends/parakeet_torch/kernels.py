# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""Parakeet's operations as Triton kernels. They read on the device where the windows lie."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from whisper_live.backends.parakeet_torch import operations
from whisper_live.backends.parakeet_torch.features import Windows
from whisper_live.backends.parakeet_torch.operations import Depthwise, Operations, Positions, Rows
from whisper_live.backends.parakeet_torch.packing import CallShape
from whisper_live.backends.pytorch.operations import Linear, Norm
from whisper_live.models.parakeet.checkpoint import NORM_EPSILON, Shape

_FRAME, _AFTER, _SYMBOLS, _READS = map(
    tl.constexpr, (operations.FRAME, operations.AFTER, operations.SYMBOLS, operations.READS)
)
_MASKED = tl.constexpr(operations.MASKED)
_SWISH_BLOCK = 4096


class Kernels(Operations):
    fused = True
    attention_tile, attention_warps = 32, 4
    """The queries of one program, and the keys that it reads at a time. A live window has about 80 frames."""
    convolution_tile = 16, 128
    """The frames or frequencies, and the channels, of one program."""
    halving_tile = 32, 128
    """The same for the subsampling's first convolutions."""

    def first_convolutions(self, windows: Windows, first: Depthwise, second: Depthwise) -> Tensor:
        # The first convolution's result is 128 times the size of the mel frames, so it is never written to memory.
        return self._halve(windows.mel, windows.inside[::2], -(-windows.mel.shape[1] // 2), second, first)

    def halve(self, image: Tensor, inside: Tensor, kernel: Depthwise) -> Tensor:
        return self._halve(image, inside, image.shape[1], kernel, None)

    def _halve(self, source: Tensor, inside: Tensor, bands: int, kernel: Depthwise, first: Depthwise | None) -> Tensor:
        channels, tile = len(kernel.bias), self.halving_tile if first else self.convolution_tile
        result = kernel.bias.new_empty((len(inside) // 2, -(-bands // 2), channels))
        grid = len(result), triton.cdiv(result.shape[1], tile[0]), triton.cdiv(channels, tile[1])
        sizes = inside.stride(0), source.shape[1], bands, channels
        _halve[grid](source, inside, *(first or (None, None)), *kernel, result, *sizes, *tile)
        return result

    def add_norm(self, residual: Tensor, change: Tensor, norm: Norm, into: Linear, last: Norm | None = None) -> Tensor:
        (result, scale), width = _result(residual, into), residual.shape[1]
        sizes = NORM_EPSILON, width, triton.next_power_of_2(width)
        _add_norm[(len(residual),)](residual, change, *(last or (None, None)), *norm, result, scale, *sizes)
        return result

    def swish(self, hidden: Tensor, into: Linear) -> Tensor:
        result, scale = _result(hidden, into)
        _swish[(triton.cdiv(hidden.numel(), _SWISH_BLOCK),)](hidden, result, scale, hidden.numel(), _SWISH_BLOCK)
        return result

    def arrange(self, windows: Windows, call: CallShape, dtype: torch.dtype) -> Tensor:
        return torch.stack([windows.firsts, windows.afters], 1)

    def attend(self, joined: Tensor, positions: Positions, heads: int, arranged: Tensor, into: Linear) -> Tensor:
        (result, scale), frames, tile = _result(joined, into), len(joined), self.attention_tile
        width = result.shape[1]
        sizes = len(positions.keys), width, width // heads, max(16, triton.next_power_of_2(width // heads)), tile
        _attend[triton.cdiv(frames, tile), heads](
            joined, *positions, arranged, result, scale, frames, *sizes, num_warps=self.attention_warps, num_stages=1
        )
        return result

    def convolve(self, gated: Tensor, windows: Windows, kernel: Depthwise, into: Linear) -> Tensor:
        (result, scale), (taps, width), tile = _result(gated, into), kernel.weight.shape, self.convolution_tile
        signal, frames = gated.new_empty(result.shape), len(gated)
        grid = triton.cdiv(frames, tile[0]), triton.cdiv(width, tile[1])
        _gate[grid](gated, windows.afters, signal, frames, width, *tile)
        _convolve[grid](signal, *kernel, result, scale, frames, taps, width, *tile)
        return result

    def remember(self, gates: Tensor, rows: Rows, layer: int) -> None:
        count, layers, width = rows.cells.shape
        sizes = layers, width, triton.next_power_of_2(width)
        _remember[(count,)](gates, rows.places, rows.states, rows.cells, layer, *sizes)

    def join(self, predicted: Tensor, encoded: Tensor, rows: Rows) -> Tensor:
        count, width = predicted.shape
        _join[(count,)](predicted, encoded, rows.places, width, triton.next_power_of_2(width))
        return predicted

    def choose(
        self, logits: Tensor, rows: Rows, embeddings: Tensor, durations: Tensor, shape: Shape, record: Tensor
    ) -> None:
        _choose[(len(logits),)](
            logits,
            rows.places,
            rows.states,
            embeddings,
            durations,
            record,
            LOGITS=logits.stride(0),
            STATES=rows.states.stride(0),
            TOKENS=shape.vocabulary_size,
            BLANK=shape.blank,
            DURATIONS=len(durations),
            MAX_SYMBOLS=shape.max_symbols,
            WIDTH=shape.decoder_width,
            TOKEN_BLOCK=triton.next_power_of_2(shape.vocabulary_size),
            DURATION_BLOCK=triton.next_power_of_2(len(durations)),
            WIDTH_BLOCK=triton.next_power_of_2(shape.decoder_width),
            num_warps=16,
        )


def _result(rows: Tensor, into: Linear) -> tuple[Tensor, Tensor | None]:
    """Room for the input of `into`, and what that input must be divided by."""
    return into.weight.new_empty((len(rows), into.weight.shape[1])), into.scales.input if into.scales else None


@triton.jit
def _scaled(values, scale):
    if scale is not None:
        values *= 1 / tl.load(scale)
    return values


@triton.jit
def _halve(
    source,
    inside,
    first_weight,
    first_bias,
    weight,
    bias,
    result,
    INSIDE_STRIDE: tl.constexpr,
    BINS: tl.constexpr,
    BANDS: tl.constexpr,
    CHANNELS: tl.constexpr,
    BAND_TILE: tl.constexpr,
    CHANNEL_TILE: tl.constexpr,
):
    """One time of the result. With `first_weight`, the image is computed from the mel frames in `source`."""
    bands = (tl.program_id(1) * BAND_TILE + tl.arange(0, BAND_TILE))[:, None]
    channels = (tl.program_id(2) * CHANNEL_TILE + tl.arange(0, CHANNEL_TILE))[None, :]
    real = channels < CHANNELS
    zeros = tl.zeros((BAND_TILE, CHANNEL_TILE), tl.float32)
    total = zeros + tl.load(bias + channels, real, 0.0).to(tl.float32)
    if first_weight is not None:
        taps = tl.arange(0, 16)  # A product needs 16, of which nine are real.
        first_factors = tl.load(first_weight + taps[:, None] * CHANNELS + channels, real & (taps < 9)[:, None], 0.0)
    for down in range(3):
        time = 2 * tl.program_id(0) - 1 + down
        if tl.load(inside + time * INSIDE_STRIDE, time >= 0, 0) != 0:
            for across in tl.static_range(3):
                band = 2 * bands - 1 + across
                seen = (band >= 0) & (band < BANDS)
                if first_weight is None:
                    image = tl.load(source + (time * BANDS + band) * CHANNELS + channels, seen & real, 0.0)
                    image = image.to(tl.float32)
                else:
                    mel_frame, mel_bin = (2 * time - 1 + taps // 3)[None, :], 2 * band - 1 + (taps % 3)[None, :]
                    there = (taps < 9)[None, :] & (mel_frame >= 0) & (mel_bin >= 0) & (mel_bin < BINS)
                    patches = tl.load(source + mel_frame * BINS + mel_bin, there, 0.0).to(first_factors.dtype)
                    image = zeros + tl.load(first_bias + channels, real, 0.0).to(tl.float32)
                    image = tl.dot(patches, first_factors, image, input_precision="ieee")
                factors = tl.load(weight + (3 * down + across) * CHANNELS + channels, real, 0.0).to(tl.float32)
                total += tl.where(seen, tl.maximum(image, 0.0), 0.0) * factors
    HALF: tl.constexpr = (BANDS + 1) // 2
    tl.store(result + (tl.program_id(0) * HALF + bands) * CHANNELS + channels, total, real & (bands < HALF))


@triton.jit
def _normalised(row, weight, bias, columns, EPSILON: tl.constexpr, WIDTH: tl.constexpr):
    real = columns < WIDTH
    row = tl.where(real, row - tl.sum(row) / WIDTH, 0.0)
    row *= tl.rsqrt(tl.sum(row * row) / WIDTH + EPSILON)
    return row * tl.load(weight + columns, real, 0.0) + tl.load(bias + columns, real, 0.0)


@triton.jit
def _add_norm(
    residual,
    change,
    last_weight,
    last_bias,
    weight,
    bias,
    result,
    scale,
    EPSILON: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    columns = tl.arange(0, BLOCK)
    real, at = columns < WIDTH, tl.program_id(0) * WIDTH + columns
    row = tl.load(residual + at, real, 0.0).to(tl.float32) + tl.load(change + at, real, 0.0).to(tl.float32)
    if last_weight is not None:
        row = _normalised(row, last_weight, last_bias, columns, EPSILON, WIDTH)
    tl.store(residual + at, row, real)
    tl.store(result + at, _scaled(_normalised(row, weight, bias, columns, EPSILON, WIDTH), scale), real)


@triton.jit
def _swish(hidden, result, scale, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(hidden + at, at < size, 0.0).to(tl.float32)
    tl.store(result + at, _scaled(x * tl.sigmoid(x), scale), at < size)


@triton.jit
def _attend(
    joined,
    distance_keys,
    query_shift,
    spans,
    result,
    scale,
    frames,
    DISTANCES: tl.constexpr,
    WIDTH: tl.constexpr,
    HEAD: tl.constexpr,
    HEAD_BLOCK: tl.constexpr,
    TILE: tl.constexpr,
):
    """One head of TILE consecutive frames, which may be of several windows, with a running softmax over the keys."""
    block, start = tl.arange(0, TILE), tl.program_id(0) * TILE
    rows = start + block
    firsts, afters = tl.load(spans + 2 * rows, rows < frames, 0), tl.load(spans + 2 * rows + 1, rows < frames, 0)
    real = tl.arange(0, HEAD_BLOCK)[None, :] < HEAD
    columns = (tl.program_id(1) * HEAD + tl.arange(0, HEAD_BLOCK))[None, :]
    present = (rows < frames)[:, None] & real
    queries = tl.load(joined + rows[:, None] * (3 * WIDTH) + columns, present, 0.0)
    shifted = queries + tl.load(query_shift + columns, real, 0.0)
    # A tile of queries and a block of keys have 2 * TILE - 1 distances. This says which of them each pair has.
    distance_of_pair = TILE - 1 - block[:, None] + block[None, :]

    peak = tl.full((TILE,), _MASKED, tl.float32)
    total = tl.zeros((TILE,), tl.float32)
    mixed = tl.zeros((TILE, HEAD_BLOCK), tl.float32)
    end = tl.max(afters)
    for first in range(tl.min(tl.where(afters > 0, firsts, end)), end, TILE):
        cells = first + block
        at, stored = joined + cells[:, None] * (3 * WIDTH) + columns, (cells < end)[:, None] & real
        distances = (DISTANCES // 2 - (start + TILE - 1 - first) + tl.arange(0, 2 * TILE))[:, None]
        known = (distances >= 0) & (distances < DISTANCES) & real
        by_distance = tl.load(distance_keys + distances * WIDTH + columns, known, 0.0)
        scores = tl.gather(tl.dot(shifted, tl.trans(by_distance), input_precision="ieee"), distance_of_pair, 1)
        scores += tl.dot(queries, tl.trans(tl.load(at + WIDTH, stored, 0.0)), input_precision="ieee")
        seen = (cells[None, :] >= firsts[:, None]) & (cells[None, :] < afters[:, None])
        scores = tl.where(seen, scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        values = tl.load(at + 2 * WIDTH, stored, 0.0)
        mixed = tl.dot(weights.to(values.dtype), values, mixed * fade[:, None], input_precision="ieee")
        peak, total = higher, total * fade + tl.sum(weights, 1)
    mixed *= (1 / tl.where(afters > 0, total, 1.0))[:, None]
    tl.store(result + rows[:, None] * WIDTH + columns, _scaled(mixed, scale), present)


@triton.jit
def _gate(gated, afters, signal, frames, WIDTH: tl.constexpr, FRAME_TILE: tl.constexpr, CHANNEL_TILE: tl.constexpr):
    rows = (tl.program_id(0) * FRAME_TILE + tl.arange(0, FRAME_TILE))[:, None]
    channels = (tl.program_id(1) * CHANNEL_TILE + tl.arange(0, CHANNEL_TILE))[None, :]
    inside = (tl.load(afters + rows, rows < frames, 0) > 0) & (channels < WIDTH)
    at = gated + rows * (2 * WIDTH) + channels
    values, gates = tl.load(at, inside, 0.0).to(tl.float32), tl.load(at + WIDTH, inside, 0.0).to(tl.float32)
    tl.store(signal + rows * WIDTH + channels, values * tl.sigmoid(gates), (rows < frames) & (channels < WIDTH))


@triton.jit
def _convolve(
    signal,
    weight,
    bias,
    result,
    scale,
    frames,
    TAPS: tl.constexpr,
    WIDTH: tl.constexpr,
    FRAME_TILE: tl.constexpr,
    CHANNEL_TILE: tl.constexpr,
):
    rows = (tl.program_id(0) * FRAME_TILE + tl.arange(0, FRAME_TILE))[:, None]
    channels = (tl.program_id(1) * CHANNEL_TILE + tl.arange(0, CHANNEL_TILE))[None, :]
    real = channels < WIDTH
    total = tl.zeros((FRAME_TILE, CHANNEL_TILE), tl.float32) + tl.load(bias + channels, real, 0.0).to(tl.float32)
    for tap in tl.static_range(TAPS):
        near = rows + (tap - TAPS // 2)
        values = tl.load(signal + near * WIDTH + channels, (near >= 0) & (near < frames) & real, 0.0)
        total += values.to(tl.float32) * tl.load(weight + tap * WIDTH + channels, real, 0.0).to(tl.float32)
    tl.store(result + rows * WIDTH + channels, _scaled(total * tl.sigmoid(total), scale), (rows < frames) & real)


@triton.jit
def _tanh(x):
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _remember(
    gates, places, states, cells, LAYER: tl.constexpr, LAYERS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr
):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    if tl.load(places + 4 * row + _READS) > 0:
        real, at = columns < WIDTH, gates + row * (4 * WIDTH) + columns
        admit = tl.sigmoid(tl.load(at, real, 0.0).to(tl.float32))
        keep = tl.sigmoid(tl.load(at + WIDTH, real, 0.0).to(tl.float32))
        news = _tanh(tl.load(at + 2 * WIDTH, real, 0.0).to(tl.float32))
        show = tl.sigmoid(tl.load(at + 3 * WIDTH, real, 0.0).to(tl.float32))
        cell_at = cells + (row * LAYERS + LAYER) * WIDTH + columns
        cell = keep * tl.load(cell_at, real, 0.0) + admit * news
        tl.store(cell_at, cell, real)
        tl.store(states + (row * (LAYERS + 1) + LAYER + 1) * WIDTH + columns, show * _tanh(cell), real)


@triton.jit
def _join(predicted, encoded, places, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    frame, real, at = tl.load(places + 4 * row + _FRAME), columns < WIDTH, predicted + row * WIDTH + columns
    if frame < tl.load(places + 4 * row + _AFTER):
        total = tl.load(at, real, 0.0) + tl.load(encoded + frame * WIDTH + columns, real, 0.0)
        tl.store(at, tl.where(total < 0, 0.0, total), real)  # Unlike tl.maximum, this lets a NaN be noticed.


@triton.jit
def _choose(
    logits,
    places,
    states,
    embeddings,
    durations,
    record,
    LOGITS: tl.constexpr,
    STATES: tl.constexpr,
    TOKENS: tl.constexpr,
    BLANK: tl.constexpr,
    DURATIONS: tl.constexpr,
    MAX_SYMBOLS: tl.constexpr,
    WIDTH: tl.constexpr,
    TOKEN_BLOCK: tl.constexpr,
    DURATION_BLOCK: tl.constexpr,
    WIDTH_BLOCK: tl.constexpr,
):
    row = tl.program_id(0)
    place, noted, own = places + 4 * row, record + 5 * row, logits + row * LOGITS
    frame, after, symbols = tl.load(place + _FRAME), tl.load(place + _AFTER), tl.load(place + _SYMBOLS)
    tl.debug_barrier()  # Every warp must have read the place before one of them changes it.
    if frame < after:
        tokens, choices = tl.arange(0, TOKEN_BLOCK), tl.arange(0, DURATION_BLOCK)
        scores = tl.load(own + tokens, tokens < TOKENS, -float("inf")).to(tl.float32)
        token = tl.minimum(tl.argmax(scores, 0), TOKENS - 1)  # Among NaNs, any column may win.
        probability = 1 / tl.sum(tl.exp(scores - tl.max(scores)))
        choice = tl.argmax(tl.load(own + TOKENS + choices, choices < DURATIONS, -float("inf")).to(tl.float32), 0)
        duration = tl.load(durations + tl.minimum(choice, DURATIONS - 1))
        moved = tl.maximum(duration, ((token == BLANK) | (symbols + 1 >= MAX_SYMBOLS)).to(tl.int32))
        tl.store(place + _FRAME, frame + moved)
        tl.store(place + _SYMBOLS, tl.where(moved == 0, symbols + 1, 0))
        tl.store(place + _READS, (token != BLANK).to(tl.int32))
        columns = tl.arange(0, WIDTH_BLOCK)
        embedding = tl.load(embeddings + token * WIDTH + columns, columns < WIDTH, 0.0)
        tl.store(states + row * STATES + columns, embedding, columns < WIDTH)
        tl.store(noted, token.to(tl.float32))
        tl.store(noted + 1, frame.to(tl.float32))
        tl.store(noted + 2, duration.to(tl.float32))
        tl.store(noted + 3, probability)
        tl.store(noted + 4, (after - frame - moved).to(tl.float32))
    else:
        fields = tl.arange(0, 8)
        tl.store(noted + fields, tl.where(fields == 0, BLANK, 0).to(tl.float32), fields < 5)
