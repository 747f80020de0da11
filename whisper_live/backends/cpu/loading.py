"""Loading a model into either graph runtime."""

from pathlib import Path

from whisper_live.backends.cpu.model import Model
from whisper_live.backends.cpu.runner import CpuRunner
from whisper_live.backends.cpu.runtime import Runtime
from whisper_live.backends.graphs.cpu_layers import CpuLayers
from whisper_live.backends.graphs.pieces import piece_count, write_pieces
from whisper_live.backends.steps.loop import step_contexts
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.memory import return_freed_memory
from whisper_live.engine.settings import BackendSettings
from whisper_live.errors import ModelError
from whisper_live.progress import progress_bar
from whisper_live.whisper.cache import cached_folder
from whisper_live.whisper.checkpoint import Checkpoint
from whisper_live.whisper.files import ModelFiles
from whisper_live.whisper.recognizer import Capabilities

_FORMAT_VERSION = 1
_MOST_CONTEXTS = 16
"""A tenth of a step holds the interpreter's lock. Further cores help to encode."""


def load_graphs(runtime: Runtime, files: ModelFiles, settings: BackendSettings) -> LoadedModel:
    if settings.device != "cpu":
        raise ModelError(f"The {runtime.backend} backend runs on the CPU only, not on {settings.device}")
    compute_type = settings.compute_type or "int8"
    flavours = {"int8": runtime.int8_layers, "float32": CpuLayers}
    if compute_type not in flavours:
        raise ModelError(f"--compute_type {compute_type} does not run on {runtime.backend}; these do: int8, float32")
    checkpoint = Checkpoint(files)

    def build(folder: Path) -> None:
        with progress_bar(f"Preparing {files.name} for {runtime.backend}", piece_count(checkpoint.shape)) as advance:
            write_pieces(checkpoint, flavours[compute_type], folder, advance)

    name = f"{files.fingerprint[:32]}-{compute_type}"
    folder = cached_folder(settings.cache_path, runtime.backend, _FORMAT_VERSION, name, build)
    contexts = settings.num_contexts or (min(settings.threads, _MOST_CONTEXTS) if settings.shared else 1)
    try:
        model = Model(folder, checkpoint.shape, runtime, settings.threads, contexts)
    except Exception as error:  # The runtimes raise nothing narrower.
        raise ModelError(f"{runtime.backend} cannot load {folder}. If it is damaged, delete it: {error}") from error
    return_freed_memory()
    vocabulary = checkpoint.vocabulary
    capabilities = Capabilities(
        runtime.backend, f"cpu ({compute_type})", checkpoint.languages, checkpoint.translates, checks_drafts=True
    )
    runners = [CpuRunner(model, vocabulary) for _ in range(contexts)]
    return LoadedModel(capabilities, vocabulary, step_contexts(runners, vocabulary))
