"""The CPU runner, and how either graph runtime loads a checkpoint into it."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from whisper_live.backends.cpu import silence
from whisper_live.backends.cpu.model import Compiler, CpuModel, SelfAttentionCache, Tensors
from whisper_live.backends.graphs.builder import Array
from whisper_live.backends.graphs.cpu_export import export_graphs, progress_steps
from whisper_live.backends.graphs.cpu_layers import CpuLayers
from whisper_live.backends.steps.loop import step_contexts
from whisper_live.backends.steps.past import PastCache, Visit
from whisper_live.backends.steps.ranking import Ranking, needed_positions
from whisper_live.backends.steps.runner import AlignmentInput, DecoderInput, Limits, Scores
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.settings import BackendSettings
from whisper_live.errors import ModelError
from whisper_live.models.cache import cached_folder
from whisper_live.models.files import ModelFiles
from whisper_live.models.whisper.alignment import alignment_scores, token_starts
from whisper_live.models.whisper.checkpoint import Checkpoint
from whisper_live.models.whisper.family import Whisper
from whisper_live.models.whisper.job import Job
from whisper_live.models.whisper.vocabulary import MAX_POSITIONS, Vocabulary
from whisper_live.progress import progress_bar
from whisper_live.recognition.requests import Capabilities
from whisper_live.runtime.memory import return_freed_memory

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1
_MAX_CONTEXTS = 16
"""A tenth of each step holds the GIL, so more contexts would only wait for it. Further cores help with encoding."""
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
        prompt_length, columns = len(self.job.head) - 1, iter(scores.swapaxes(0, 1))
        for read in reads:
            earlier = self.rows.get(read.fork[0] if read.fork else read.row, ())[: read.start]
            self.rows[read.row] = row = (*earlier, *read.tokens)
            self.attention |= {row[prompt_length : at + 1]: next(columns) for at in range(read.start, len(row))}


class CpuRunner:
    """A Runner for one job at a time. Most of the work is the encoder's, which batching does not speed up on a CPU."""

    past: PastCache | None = None

    limits = Limits(jobs=1, encode_frames=0, decode_tokens=MAX_POSITIONS, finals_first=True)

    def __init__(self, model: CpuModel, vocabulary: Vocabulary) -> None:
        self._model = model
        self._rank = Ranking(vocabulary, model.shape.vocabulary_size)

    def reserve(self, job: Job) -> Slot:
        self._model.pool.occupy(1)
        return Slot(job, SelfAttentionCache(self._model.shape), {})

    def encode(self, slots: Sequence[Slot], should_stop: Callable[[], bool], visits: Sequence[Visit] = ()) -> bool:
        (slot,) = slots
        slot.window = self._model.encode(slot.job, should_stop) or {}
        return bool(slot.window)

    def is_encoded(self, slot: Slot, wait: bool) -> bool:
        return True

    def decode(self, reads: Sequence[DecoderInput[Slot]]) -> Scores:
        wanted, first = [], 0
        for read in reads:
            wanted += [first + position for position in needed_positions(read)]
            first += len(read.tokens)
        slot = reads[0].slot
        logits, scores = self._model.decode(slot.window, slot.cache, reads, wanted)
        if slot.job.align and len(scores) <= _MAX_REMEMBERED_HEADS:
            slot.remember(reads, scores)
        return self._rank(reads, logits)

    def token_starts(self, texts: Sequence[AlignmentInput[Slot]]) -> list[tuple[int, ...]]:
        """The search has usually computed the attention already. Only a corrected or cut-off text needs a pass."""
        (text,) = texts
        slot, tokens = text.slot, tuple(text.tokens)
        if tokens in slot.attention:
            scores = np.stack([slot.attention[tokens[: at + 1]] for at in range(len(tokens))], axis=1)
        else:
            cache = SelfAttentionCache(self._model.shape)
            _, scores = self._model.decode(slot.window, cache, [DecoderInput(slot, tokens, 0)], [0])
        return [token_starts(alignment_scores(scores[..., : text.positions])[-text.timed :])]

    def release(self, slot: Slot) -> None:
        slot.window = {}
        self._model.pool.occupy(-1)

    def close(self) -> None:
        self._model.close()


def compute_type_for(backend: str, settings: BackendSettings) -> str:
    if settings.device != "cpu":
        raise ModelError(f"The {backend} backend runs on the CPU only, not on {settings.device}")
    if settings.compute_type not in (None, "int8", "float32"):
        raise ModelError(f"--compute_type {settings.compute_type} does not run on {backend}; these do: int8, float32")
    return settings.compute_type or "int8"


def context_count(settings: BackendSettings) -> int:
    return settings.num_contexts or (min(settings.threads, _MAX_CONTEXTS) if settings.shared else 1)


def load_graphs(
    backend: str, int8_layers: type[CpuLayers], compile_graph: Compiler, files: ModelFiles, settings: BackendSettings
) -> LoadedModel:
    """Export the checkpoint's graphs unless the cache has them, and load them with a runner for each context."""
    compute_type, checkpoint = compute_type_for(backend, settings), Checkpoint(files)

    def build(folder: Path) -> None:
        with progress_bar(f"Preparing {files.name} for {backend}", progress_steps(checkpoint.shape)) as advance:
            export_graphs(checkpoint, int8_layers if compute_type == "int8" else CpuLayers, folder, advance)

    name = f"{files.fingerprint[:32]}-{compute_type}"
    folder = cached_folder(settings.cache_path, backend, _FORMAT_VERSION, name, build)
    contexts = context_count(settings)
    with loading(backend, folder):
        model = CpuModel(folder, checkpoint.shape, compile_graph, settings.threads, contexts)
    try:
        model.silence = _load_silence(model, backend, name, settings.cache_path)
    except BaseException:
        model.close()
        raise
    return_freed_memory()
    vocabulary, device = checkpoint.vocabulary, f"cpu ({compute_type})"
    capabilities = Capabilities(
        backend,
        device,
        checkpoint.languages,
        checkpoint.translates,
        stores_silence=bool(model.silence),
        checks_drafts=True,
    )
    runners = [CpuRunner(model, vocabulary) for _ in range(contexts)]
    return LoadedModel(Whisper, capabilities, vocabulary, step_contexts(runners, vocabulary))


def _load_silence(model: CpuModel, backend: str, name: str, cache_path: Path) -> silence.StoredSilence | None:
    def build(folder: Path) -> None:
        stages = []
        with progress_bar("Encoding silence", model.shape.encoder_layers + 1) as advance:
            for stage in model.encode_stages(silence.reference_job()):
                stages.append(stage)
                advance()
        silence.save_silence(folder, stages)

    try:
        folder = cached_folder(cache_path, "silence", silence.FORMAT_VERSION, f"{name}-{backend}", build)
    except ModelError as error:  # A read-only cache that an earlier release filled must go on working.
        logger.warning("Live passes will be slower, because encoded silence cannot be stored. %s", error)
        return None
    with loading(backend, folder):
        return silence.StoredSilence(folder)


@contextmanager
def loading(backend: str, folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The runtimes raise nothing narrower.
        raise ModelError(f"{backend} cannot load {folder}. If it is damaged, delete it: {error}") from error
