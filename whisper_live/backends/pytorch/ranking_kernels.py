# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""Suppression, softmax and top-k in two Triton kernels, which read the logits once."""

import torch
import triton
import triton.language as tl

_CHUNK = 2048
_PART = 20
"""What a chunk reports: eight logits, their ids, and a peak and a sum each without and with suppression."""


def rank(
    logits: torch.Tensor, size: int, rules: torch.Tensor, requests: torch.Tensor, probed: slice, out: torch.Tensor
) -> None:
    """Fill `out`, float32 [positions, 8 ids + 8 log-probabilities + probed], from the first `size` columns of `logits`.

    A token is suppressed where its rule is at least the position's level. `requests` is float32 [positions, 4]: unused,
    candidates, level, and a token to report in place of the likeliest (or -1).
    """
    chunks = triton.cdiv(size, _CHUNK)
    parts = out.new_empty((len(logits), chunks, _PART))
    _rank_chunk[len(logits), chunks](logits, rules, requests, parts, logits.stride(0), size, chunks, _CHUNK, _PART)
    count = probed.stop - probed.start
    blocks = triton.next_power_of_2(chunks), triton.next_power_of_2(count)
    _merge[(len(logits),)](logits, requests, parts, out, logits.stride(0), probed.start, count, chunks, _PART, *blocks)


@triton.jit
def _rank_chunk(
    logits,
    rules,
    requests,
    parts,
    stride: tl.constexpr,
    SIZE: tl.constexpr,
    CHUNKS: tl.constexpr,
    CHUNK: tl.constexpr,
    PART: tl.constexpr,
):
    position, first = tl.program_id(0), tl.program_id(1) * CHUNK
    request, part = requests + position * 4, parts + (position * CHUNKS + tl.program_id(1)) * PART
    ids = first + tl.arange(0, CHUNK)
    # Not minus infinity, which would make the sum of a wholly suppressed chunk undefined.
    never: tl.constexpr = -1e30
    raw = tl.where(ids < SIZE, tl.load(logits + position * stride + ids, ids < SIZE, 0.0).to(tl.float32), never)
    allowed = tl.where(tl.load(rules + ids, ids < SIZE, 0) < tl.load(request + 2), raw, never)
    raw_peak, peak = tl.max(raw), tl.max(allowed)
    tl.store(part + 16, raw_peak)
    tl.store(part + 17, tl.sum(tl.exp(raw - raw_peak)))
    tl.store(part + 18, peak)
    tl.store(part + 19, tl.sum(tl.exp(allowed - peak)))

    for place in range(tl.load(request + 1).to(tl.int32)):
        logit, at = tl.max(allowed, 0, return_indices=True)
        tl.store(part + place, logit)
        tl.store(part + 8 + place, (first + at).to(tl.float32))
        allowed = tl.where(ids == first + at, never, allowed)


@triton.jit
def _log_sum_exp(pairs, inside):
    peaks = tl.load(pairs, inside, -1e30)
    peak = tl.max(peaks)
    return peak + tl.log(tl.sum(tl.load(pairs + 1, inside, 0.0) * tl.exp(peaks - peak)))


@triton.jit
def _merge(
    logits,
    requests,
    parts,
    out,
    stride: tl.constexpr,
    FIRST_PROBED: tl.constexpr,
    PROBED: tl.constexpr,
    CHUNKS: tl.constexpr,
    PART: tl.constexpr,
    CHUNK_BLOCK: tl.constexpr,
    PROBE_BLOCK: tl.constexpr,
):
    position = tl.program_id(0)
    mine, row = parts + position * CHUNKS * PART, out + position * (16 + PROBED)
    chunks, probes = tl.arange(0, CHUNK_BLOCK), tl.arange(0, PROBE_BLOCK)
    raw = tl.load(logits + position * stride + FIRST_PROBED + probes, probes < PROBED).to(tl.float32)
    tl.store(row + 16 + probes, raw - _log_sum_exp(mine + chunks * PART + 16, chunks < CHUNKS), probes < PROBED)

    total = _log_sum_exp(mine + chunks * PART + 18, chunks < CHUNKS)
    candidates = tl.load(requests + position * 4 + 1).to(tl.int32)
    entries = tl.arange(0, CHUNK_BLOCK * 8)
    inside = (entries // 8 < CHUNKS) & (entries % 8 < candidates)
    keys = tl.load(mine + entries // 8 * PART + entries % 8, inside, -float("inf"))
    for place in range(candidates):
        at = tl.argmax(keys, 0)
        entry = mine + at // 8 * PART + at % 8
        tl.store(row + place, tl.load(entry + 8))
        tl.store(row + 8 + place, tl.load(entry) - total)
        keys = tl.where(entries == at, -float("inf"), keys)
    target = tl.load(requests + position * 4 + 3)
    if target >= 0:
        tl.store(row, target)
        tl.store(row + 8, tl.load(logits + position * stride + target.to(tl.int32)).to(tl.float32) - total)
