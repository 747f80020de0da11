"""Loading a model into ONNX Runtime."""

from pathlib import Path

from whisper_live.audio.onnx_runtime import import_onnxruntime
from whisper_live.backends.cpu.loading import load_graphs
from whisper_live.backends.cpu.runtime import Program, Runtime
from whisper_live.backends.graphs.int8 import FusedInt8Layers
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.settings import BackendSettings
from whisper_live.whisper.files import ModelFiles


def load(files: ModelFiles, settings: BackendSettings) -> LoadedModel:
    _new_arena()
    try:
        return load_graphs(Runtime("onnxruntime", FusedInt8Layers, compile_graph), files, settings)
    finally:
        _new_arena()  # The model alone now holds its arena, which is freed with it.


def compile_graph(file: Path, threads: int, callers: int) -> Program:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Each graph would keep an arena as large as its largest call, and a plan for each shape that it ever saw.
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.use_env_allocators", "1")
    # Threads spin between the operators of one call, which are shorter than a wake-up, and never after it.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _new_arena() -> None:
    """Give the graphs loaded from now on one arena. Without any, page faults take a sixth of the time."""
    onnxruntime = import_onnxruntime()
    kind, place = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    growth = onnxruntime.OrtArenaCfg({})
    onnxruntime.create_and_register_allocator(onnxruntime.OrtMemoryInfo("Cpu", kind, 0, place), growth)
