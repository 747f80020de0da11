"""Loading a model into ONNX Runtime."""

from functools import partial
from pathlib import Path

from whisper_live.audio.onnx_runtime import import_onnxruntime
from whisper_live.backends.cpu.loading import load_graphs
from whisper_live.backends.cpu.runtime import Program, Runtime
from whisper_live.backends.graphs.int8 import Int8Layers
from whisper_live.backends.settings import BackendSettings
from whisper_live.models.context import Weights
from whisper_live.models.files import ModelFiles


def load(files: ModelFiles, settings: BackendSettings) -> Weights:
    return load_graphs(Runtime("onnxruntime", Int8Layers, compile_graph), files, settings)


def compile_graph(file: Path, threads: int) -> Program:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Each graph would keep an arena as large as its largest call, and a plan for each shape that it ever saw.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    # Threads spin between the operators of one call, which are shorter than a wake-up, and never after it.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return partial(session.run, None)
