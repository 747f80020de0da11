"""Loading Parakeet into ONNX Runtime, and the contexts that run its jobs."""

from functools import partial
from pathlib import Path

from whisper_live.backends.cpu.loading import compute_type_for, context_count, loading
from whisper_live.backends.cpu.onnxruntime_loader import compile_graph, shared_arena
from whisper_live.backends.parakeet_cpu.export import encoder_files, export_graphs
from whisper_live.backends.parakeet_cpu.model import CpuParakeet
from whisper_live.engine.context import Feed, LoadedModel
from whisper_live.engine.queue import Ticket
from whisper_live.engine.settings import BackendSettings
from whisper_live.models.cache import cached_folder
from whisper_live.models.files import ModelFiles
from whisper_live.models.parakeet.checkpoint import Checkpoint
from whisper_live.models.parakeet.family import Parakeet, capabilities
from whisper_live.models.parakeet.job import Output
from whisper_live.models.parakeet.scripts import corrected
from whisper_live.models.parakeet.vocabulary import Vocabulary
from whisper_live.progress import progress_bar
from whisper_live.recognition.requests import Priority
from whisper_live.runtime.memory import return_freed_memory

_BACKEND = "onnxruntime"
_FORMAT_VERSION = 1


def load(files: ModelFiles, settings: BackendSettings) -> LoadedModel:
    """Export the checkpoint's graphs unless the cache has them, and load them."""
    compute_type, checkpoint = compute_type_for(_BACKEND, settings), Checkpoint(files)
    vocabulary = checkpoint.vocabulary

    def build(folder: Path) -> None:
        with progress_bar(f"Preparing {files.name} for {_BACKEND}", len(encoder_files(checkpoint.shape))) as advance:
            export_graphs(checkpoint, compute_type == "int8", folder, advance)

    name = f"{files.fingerprint[:32]}-{compute_type}"
    folder = cached_folder(settings.cache_path, f"parakeet-{_BACKEND}", _FORMAT_VERSION, name, build)
    count = context_count(settings)
    with shared_arena(), loading(_BACKEND, folder):
        model = CpuParakeet(folder, checkpoint.shape, lambda file: compile_graph(file, 1, count), settings.threads)
    return_freed_memory()
    described = capabilities(_BACKEND, f"cpu ({compute_type})", vocabulary, file_windows=max(6, 2 * count))
    return LoadedModel(Parakeet, described, vocabulary, [CpuContext(model, vocabulary) for _ in range(count)])


class CpuContext:
    """Runs one job at a time, with the help of idle cores. Batching does not speed up the encoder on a CPU."""

    def __init__(self, model: CpuParakeet, vocabulary: Vocabulary) -> None:
        self._model = model
        self._vocabulary = vocabulary

    def serve(self, feed: Feed) -> None:
        self._model.pool.occupy(1)
        try:
            for ticket in feed.take(1):
                self._answer(ticket, feed)
        finally:
            self._model.pool.occupy(-1)

    def close(self) -> None:
        self._model.close()

    def _answer(self, ticket: Ticket, feed: Feed) -> None:
        def go_on() -> bool:
            """A file's window takes seconds, so live jobs that are due before it run between its stages."""
            while ticket.priority is Priority.FILE and (urgent := feed.take(1, overtakes)):
                self._answer(urgent[0], feed)
            return not ticket.cancelled

        def overtakes(other: Ticket) -> bool:
            return other.priority is not Priority.FILE and other.due < ticket.due

        job, model, output = ticket.job, self._model, Output()
        feed.count_batch(1)
        try:
            if (encoded := model.encode(job.samples, go_on)) is not None:
                joint = partial(model.joint, encoded)
                output = corrected(job, model.search(encoded), self._vocabulary, model.shape, joint)
        except Exception as error:
            feed.fail(ticket, error)
        else:
            feed.finish(ticket, output)
