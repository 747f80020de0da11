"""The step loop's runner for CPUs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter

import numpy as np

from whisper_live.backends.cpu.decoder_cache import MASKED, SelfAttentionCache, Stack
from whisper_live.backends.cpu.model import CpuModel, Decoding, Tensors
from whisper_live.backends.cpu.prefixes import PastWithPrefixes, Prefix
from whisper_live.backends.graphs.builder import Array
from whisper_live.backends.steps.past import Visit
from whisper_live.backends.steps.ranking import Ranking, needed_positions
from whisper_live.backends.steps.runner import AlignmentInput, DecoderInput, Limits, Scores
from whisper_live.backends.steps.search import common_length
from whisper_live.models.whisper.alignment import alignment_scores, encoder_positions, token_starts
from whisper_live.models.whisper.job import Job
from whisper_live.models.whisper.vocabulary import MAX_POSITIONS, Vocabulary

_MAX_REMEMBERED_HEADS = 32
"""A model that lists no alignment heads may use hundreds. Their scores for all beams would take gigabytes."""


@dataclass(eq=False, slots=True)
class Slot:
    job: Job
    cache: SelfAttentionCache
    window: Tensors
    rows: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """The tokens in each row."""
    attention: dict[tuple[int, ...], Array] = field(default_factory=dict)
    """By a text from its start-of-transcript token on, the alignment heads' scores for its last token."""

    def remember(self, reads: Sequence[DecoderInput["Slot"]], scores: Array) -> None:
        """Keep the alignment scores of the reads' tokens, which are [heads, tokens, positions]."""
        prompt_length = len(self.job.head) - 1
        columns = iter(scores[..., : encoder_positions(self.job)].swapaxes(0, 1))
        for read in reads:
            earlier = self.rows.get(read.fork[0] if read.fork else read.row, ())[: read.start]
            self.rows[read.row] = row = (*earlier, *read.tokens)
            self.attention |= {row[prompt_length : at + 1]: next(columns) for at in range(read.start, len(row))}

    def resume(self, opening: DecoderInput["Slot"], prefix: Prefix) -> DecoderInput["Slot"]:
        """Take over what `prefix` holds of the opening read's tokens. Returns a read of the rest."""
        assert opening.probe is not None
        tokens, count = tuple(opening.tokens), common_length(prefix.tokens, _worth_keeping(opening))
        self.attention = _leading(prefix.attention, tokens[opening.probe : count])
        self.cache.start_with(prefix.entries[:, :, :count], len(tokens) - count)
        self.rows = {0: tokens[:count]}
        probe = opening.probe - count if opening.probe >= count else None
        return replace(opening, tokens=tokens[count:], start=count, probe=probe)


def _leading(attention: Mapping[tuple[int, ...], Array], text: tuple[int, ...]) -> dict[tuple[int, ...], Array]:
    """The part of a slot's `attention` that is for the tokens of this text."""
    return {key: scores for key, scores in attention.items() if key and key == text[: len(key)]}


def _worth_keeping(opening: DecoderInput[Slot]) -> tuple[int, ...]:
    """The leading tokens of an opening read whose keys and values depend little on the newest audio.

    A token attends to the sound of the next one. So the last forced token is left out, and if no word is known yet,
    so is all after the prompt.
    """
    count = len(opening.tokens) - opening.scored if opening.slot.job.prefix else opening.probe
    return tuple(opening.tokens[:count])


class CpuRunner:
    """Encodes one window at a time, which batching would not speed up on a CPU, and decodes its jobs together."""

    def __init__(self, model: CpuModel, vocabulary: Vocabulary, past: PastWithPrefixes, jobs: int) -> None:
        """`jobs` is the most that one decoder call serves."""
        self.limits = Limits(
            jobs, encode_frames=0, decode_tokens=MAX_POSITIONS, steps_per_encode=0, finals_first=True, spare_slots=jobs
        )
        self.past = past
        self._model = model
        self._rank = Ranking(vocabulary, model.shape.vocabulary_size)
        self._stack = Stack()
        self._slots = 0

    def reserve(self, job: Job) -> Slot:
        self._slots += 1
        if self._slots == 1:
            self._model.pool.occupy(1)
        return Slot(job, SelfAttentionCache(self._model.shape), {})

    def encode(self, slots: Sequence[Slot], should_stop: Callable[[], bool], visits: Sequence[Visit]) -> bool:
        (slot,), (visit,) = slots, visits
        slot.window = self._model.encode(slot.job, should_stop, visit) or {}
        return bool(slot.window)

    def is_encoded(self, slot: Slot, wait: bool) -> bool:
        return True

    def decode(self, reads: Sequence[DecoderInput[Slot]]) -> Scores:
        # A search's opening read has the forced tokens. It alone has both a probe and scores.
        openings = {read.slot: read for read in reads if read.probe is not None and read.scored}
        prefixes = {slot: prefix for slot in openings if (prefix := self.past.prefix_of(slot.job))}
        shortened = [read.slot.resume(read, prefixes[read.slot]) if read.slot in prefixes else read for read in reads]
        by_slot = {slot: list(some) for slot, some in groupby(shortened, attrgetter("slot"))}
        jobs = [Decoding(slot.window, slot.cache, some, _wanted(some)) for slot, some in by_slot.items()]
        logits, alignments = self._model.decode(jobs, self._stack)
        for (slot, some), alignment in zip(by_slot.items(), alignments, strict=True):
            if slot.job.align and len(alignment) <= _MAX_REMEMBERED_HEADS:
                slot.remember(some, alignment)
        scores = self._rank(shortened, logits)
        computed = iter(scores.probes)
        probes = {
            read.slot: prefixes[read.slot].probe if short.probe is None else next(computed)
            for read, short in zip(reads, shortened, strict=True)
            if read.probe is not None
        }
        for slot, opening in openings.items():
            self._keep_prefix(opening, probes[slot], prefixes.get(slot))
        return scores._replace(probes=np.array(list(probes.values()), np.float32))

    def _keep_prefix(self, opening: DecoderInput[Slot], probe: Array, before: Prefix | None) -> None:
        slot, tokens = opening.slot, _worth_keeping(opening)
        if (past := slot.job.past) and past.checksums and tokens and not (before and before.tokens == tokens):
            attention = {key: each.copy() for key, each in _leading(slot.attention, tokens[opening.probe :]).items()}
            # The newest pages may change, as when a pause is cut out.
            checksums = past.checksums[: len(past.checksums) // 2 + 1]
            entries = slot.cache.first_entries(len(tokens))
            self.past.keep_prefix(slot.job, Prefix(tokens, entries, probe, attention, checksums))

    def token_starts(self, texts: Sequence[AlignmentInput[Slot]]) -> list[tuple[int, ...]]:
        return [token_starts(alignment_scores(self._attention(text))[-text.timed :]) for text in texts]

    def _attention(self, text: AlignmentInput[Slot]) -> Array:
        """The alignment heads' scores. The search has them already, unless the text was corrected or cut off."""
        slot, tokens = text.slot, tuple(text.tokens)
        if tokens not in slot.attention:
            alone = Decoding(slot.window, SelfAttentionCache(self._model.shape), [DecoderInput(slot, tokens, 0)], [0])
            return self._model.decode([alone], Stack())[1][0][..., : text.positions]
        scores = np.full((len(slot.attention[tokens]), len(tokens), text.positions), MASKED, np.float32)
        for at in range(len(tokens)):
            heard = slot.attention[tokens[: at + 1]][:, : text.positions]  # A kept token saw a shorter window.
            scores[:, at, : heard.shape[1]] = heard
        return scores

    def release(self, slot: Slot) -> None:
        slot.window = {}
        self._slots -= 1
        if not self._slots:
            self._stack = Stack()
            self._model.pool.occupy(-1)

    def close(self) -> None:
        self._model.close()


def _wanted(reads: Sequence[DecoderInput[Slot]]) -> list[int]:
    """The indices into the reads' tokens at which logits are needed."""
    wanted, first = [], 0
    for read in reads:
        wanted += [first + position for position in needed_positions(read)]
        first += len(read.tokens)
    return wanted
