"""Loading Parakeet's folder of engines: one copy on each GPU, and a context for each of `--num_contexts`."""

from collections.abc import Iterator
from contextlib import ExitStack

from safetensors.numpy import load_file

from whisper_live.backends.parakeet_torch import loader
from whisper_live.backends.parakeet_torch.context import BatchContext
from whisper_live.backends.parakeet_torch.decoder import DecoderWeights
from whisper_live.backends.parakeet_torch.packing import ROW_COUNTS, ROW_FRAMES, CallShape
from whisper_live.backends.pytorch.graphs import Graphs
from whisper_live.backends.tensorrt.execution import CONTEXT_BYTES
from whisper_live.backends.tensorrt.folder import EngineFolder
from whisper_live.backends.tensorrt.manifest import DECODER_WEIGHTS, ENCODER, TOKENIZER
from whisper_live.backends.tensorrt.parakeet.encoder import EngineEncoder
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.settings import BackendSettings
from whisper_live.models.files import ModelFiles
from whisper_live.models.parakeet.checkpoint import Shape
from whisper_live.models.parakeet.vocabulary import Vocabulary
from whisper_live.runtime.memory import return_freed_memory

_FRAME_VALUES = 260_000
"""How many numbers the features and the engine need at once for each frame of a call."""


def load(files: ModelFiles, settings: BackendSettings) -> LoadedModel:
    contexts, places = list[BatchContext](), []
    with ExitStack() as on_failure:
        for gpu_id in settings.gpus:
            folder = EngineFolder(files, settings, gpu_id)
            vocabulary = Vocabulary(folder.path / TOKENIZER)
            contexts += _contexts(folder, vocabulary, settings, on_failure)
            places.append(folder.device)
        on_failure.pop_all()
    return_freed_memory()
    return loader.loaded_model("tensorrt", places, folder.manifest.precision, vocabulary, contexts)


def _contexts(
    folder: EngineFolder, vocabulary: Vocabulary, settings: BackendSettings, on_failure: ExitStack
) -> Iterator[BatchContext]:
    shape, device, dtype, count = folder.manifest.shape, folder.device, folder.dtype, settings.num_contexts or 1
    assert isinstance(shape, Shape)
    # Each further row of the largest call brings at most one more execution context.
    row_bytes = ROW_FRAMES * _FRAME_VALUES * dtype.itemsize + CONTEXT_BYTES
    rows = loader.most_rows(device, settings, folder.size_bytes(ENCODER, DECODER_WEIGHTS, DECODER_WEIGHTS), row_bytes)
    calls = [CallShape(count, ROW_FRAMES) for count in ROW_COUNTS if count <= rows]
    with (loading := Graphs(device, captures=False)).active():
        operations = loader.operations_for(device)
        decoder = DecoderWeights.load(load_file(folder.path / DECODER_WEIGHTS).__getitem__, shape, device, dtype)
    for _ in range(count):
        held = on_failure.enter_context(ExitStack())
        with loading.active():
            executions = dict(zip(calls, folder.lease(ENCODER, len(calls), held), strict=True))
            encoder = EngineEncoder(executions, shape, device, dtype)
            loading.wait()
        context = BatchContext(encoder, calls, decoder, vocabulary, operations, loader.most_jobs(settings), held.close)
        on_failure.callback(context.close)
        context.warm_up()
        yield context
    folder.save_kernels()
