"""How either graph runtime loads a checkpoint into CPU runners."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from whisper_live.backends.cpu import silence
from whisper_live.backends.cpu.model import Compiler, CpuModel, is_small
from whisper_live.backends.cpu.prefixes import PastWithPrefixes
from whisper_live.backends.cpu.runner import CpuRunner
from whisper_live.backends.graphs.cpu_export import export_graphs, progress_steps
from whisper_live.backends.graphs.cpu_layers import CpuLayers
from whisper_live.backends.steps.loop import step_contexts
from whisper_live.backends.steps.past import silence_job
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.settings import BackendSettings
from whisper_live.errors import ModelError
from whisper_live.models.cache import cached_folder
from whisper_live.models.files import ModelFiles
from whisper_live.models.whisper.checkpoint import Checkpoint
from whisper_live.models.whisper.family import Whisper
from whisper_live.models.whisper.windows import FULL_WINDOW_S
from whisper_live.progress import progress_bar
from whisper_live.recognition.requests import Capabilities
from whisper_live.runtime.memory import return_freed_memory

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 3
"""Releases up to 0.2.0 wrote version 1, whose decoder took one job at a time. No release wrote version 2."""
_MAX_CONTEXTS = 16
"""A tenth of each step holds the GIL, so more contexts would only wait for it. Further cores help with encoding."""
_JOBS_PER_CALL = 2
"""More jobs in a decoder call would save little, and the first would wait longer for the others' encoding."""
_PAST_BYTES_PER_CONTEXT = 128 << 20
"""Enough for ten streams of whisper-base. A larger model needs more for each stream, but a core serves fewer."""
_PREFIX_SHARE = 1 / 3
"""The part of that memory that is for the decoder's past. The rest is for the encoder's."""

_ANCHORED_WINDOW_S = 14.0
"""A longer window costs more attention, and a shorter one starts again more often, which encodes its context anew."""
_PARTIAL_FRESH_S = 1.0
"""With less, large models fail on conversation."""
_SMALL_PARTIAL_FRESH_S = 0.32
_SMALL_COMMIT_FRESH_S = 1.5
"""Whisper-base can do with this much for a commit pass, and with _SMALL_PARTIAL_FRESH_S for a partial."""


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
    small = is_small(checkpoint.shape)
    name = f"{files.fingerprint[:32]}-{compute_type}"

    def cached(kind: str, version: int, folder_name: str, build: Callable[[Path], None]) -> Path:
        try:
            return cached_folder(settings.cache_path, kind, version, folder_name, build)
        except ModelError as error:
            # A read-only cache that an earlier release filled must go on working.
            if not any(settings.cache_path.expanduser().glob(f"{backend}-v*/{name}")):
                raise
            logger.warning("%s must be prepared again at every start. %s", files.name, error)
            return cached_folder(Path(_temporary_cache().name), kind, version, folder_name, build)

    def export(folder: Path) -> None:
        with progress_bar(f"Preparing {files.name} for {backend}", progress_steps(checkpoint.shape)) as advance:
            export_graphs(checkpoint, int8_layers if compute_type == "int8" else CpuLayers, folder, advance)

    contexts = context_count(settings)
    past_bytes = contexts * _PAST_BYTES_PER_CONTEXT
    prefix_bytes = int(past_bytes * _PREFIX_SHARE)
    folder = cached(backend, _FORMAT_VERSION, name, export)
    with loading(backend, folder):
        model = CpuModel(folder, checkpoint.shape, compile_graph, settings.threads, contexts, past_bytes - prefix_bytes)
    try:
        folder = cached("silence", silence.FORMAT_VERSION, f"{name}-{backend}", lambda new: _encode_silence(model, new))
        with loading(backend, folder):
            model.silence = silence.StoredSilence(folder, thinned=small)
    except BaseException:
        model.close()
        raise
    return_freed_memory()
    capabilities = Capabilities(
        backend,
        f"cpu ({compute_type})",
        checkpoint.languages,
        checkpoint.translates,
        stores_silence=True,
        stored_silence_s=FULL_WINDOW_S,
        anchored_window_s=_ANCHORED_WINDOW_S,
        partial_fresh_s=_PARTIAL_FRESH_S,
        checks_drafts=True,
    )
    if small:
        capabilities = replace(
            capabilities,
            partial_fresh_s=_SMALL_PARTIAL_FRESH_S,
            commit_fresh_s=_SMALL_COMMIT_FRESH_S,
            merges_passes=True,
        )
    vocabulary, past = checkpoint.vocabulary, PastWithPrefixes(model.pages.count, prefix_bytes)
    jobs = settings.batch_max_size or _JOBS_PER_CALL
    runners = [CpuRunner(model, vocabulary, past, jobs) for _ in range(contexts)]
    return LoadedModel(Whisper, capabilities, vocabulary, step_contexts(runners, vocabulary), [past])


@cache
def _temporary_cache() -> tempfile.TemporaryDirectory[str]:
    """A folder that lasts as long as the process."""
    return tempfile.TemporaryDirectory(prefix="whisper-live-", ignore_cleanup_errors=True)


def _encode_silence(model: CpuModel, folder: Path) -> None:
    stages = []
    with progress_bar("Encoding silence", model.shape.encoder_layers + 1) as advance:
        for stage in model.encode_stages(silence_job()):
            stages.append(stage)
            advance()
    silence.save_silence(folder, stages)


@contextmanager
def loading(backend: str, folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The runtimes raise nothing narrower.
        raise ModelError(f"{backend} cannot load {folder}. If it is damaged, delete it: {error}") from error
