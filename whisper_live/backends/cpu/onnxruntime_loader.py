"""Loading a model into ONNX Runtime."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from whisper_live.audio.onnx_runtime import import_onnxruntime
from whisper_live.backends.cpu.loading import load_graphs
from whisper_live.backends.cpu.model import CompiledGraph
from whisper_live.backends.graphs.cpu_layers import FusedInt8Layers
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.settings import BackendSettings
from whisper_live.models.files import ModelFiles


def load(files: ModelFiles, settings: BackendSettings) -> LoadedModel:
    with shared_arena():
        return load_graphs("onnxruntime", FusedInt8Layers, compile_graph, files, settings)


@contextmanager
def shared_arena() -> Iterator[None]:
    """The graphs that are compiled in this block get a memory arena of their own."""
    _new_arena()
    try:
        yield
    finally:
        _new_arena()  # Only the model now refers to its arena, so unloading the model frees it.


def compile_graph(file: Path, threads: int, callers: int) -> CompiledGraph:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # By default each graph keeps a memory plan for every input shape, and an arena as large as its largest call.
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.use_env_allocators", "1")
    # Waking a thread takes longer than most operators, so threads spin during a call. They must not spin after it.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _new_arena() -> None:
    """Let the graphs loaded from now on share one memory arena. With no arena, page faults cost a sixth of the time."""
    onnxruntime = import_onnxruntime()
    kind, place = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    growth = onnxruntime.OrtArenaCfg({})
    onnxruntime.create_and_register_allocator(onnxruntime.OrtMemoryInfo("Cpu", kind, 0, place), growth)
