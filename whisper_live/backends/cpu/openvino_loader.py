"""Loading a model into OpenVINO."""

import os
import sys
from functools import cache
from pathlib import Path
from queue import LifoQueue
from typing import Any

from whisper_live.backends.cpu.loading import load_graphs
from whisper_live.backends.cpu.runtime import Program, Runtime, Tensors
from whisper_live.backends.graphs.int8 import Int8Layers
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.settings import BackendSettings
from whisper_live.errors import ModelError
from whisper_live.whisper.files import ModelFiles

_CONVERTER = "openvino.tools.ovc"
_CACHED_KERNELS = 200
"""Each new shape makes kernels, and by default thousands are kept for each graph."""


def load(files: ModelFiles, settings: BackendSettings) -> LoadedModel:
    import_openvino()
    return load_graphs(Runtime("openvino", Int8Layers, compile_graph), files, settings)


def import_openvino() -> Any:
    """The `openvino` module, without its model converter: by default that reports to its maker when it is imported.

    Older releases ignore the variable, but all do without a converter that cannot be imported.
    """
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
    modules: dict[str, Any] = sys.modules
    modules.setdefault(_CONVERTER, None)
    try:
        import openvino
    except ImportError as error:
        raise ModelError(
            f"The openvino backend cannot start: {error}. In the source folder: pip install '.[openvino]'"
        ) from error
    finally:
        if modules.get(_CONVERTER, True) is None:
            del modules[_CONVERTER]
    return openvino


@cache
def _core() -> Any:
    """Never freed: a Core gives its thread a signal stack, and would leave it pointing at memory that others reuse."""
    return import_openvino().Core()


def compile_graph(file: Path, threads: int, callers: int) -> Program:
    options = {
        "NUM_STREAMS": callers,
        "INFERENCE_NUM_THREADS": threads * callers,
        "ENABLE_CPU_PINNING": False,  # Each graph has threads of its own.
        "INFERENCE_PRECISION_HINT": "f32",
        "CPU_RUNTIME_CACHE_CAPACITY": _CACHED_KERNELS,
    }
    graph = _core().compile_model(file, "CPU", options)
    # An output also answers to the numbered name of the operator that made it.
    names = [next(name for name in output.names if not name[-1].isdigit()) for output in graph.outputs]
    idle: LifoQueue[Any] = LifoQueue()
    for _ in range(callers):
        idle.put(graph.create_infer_request())

    def run(inputs: Tensors) -> Tensors:
        request = idle.get()
        try:
            # A plain call would be tied to one stream by its thread, and might wait while another is free.
            request.start_async(dict(inputs), share_inputs=True)
            request.wait()
            return {name: tensor.data.copy() for name, tensor in zip(names, request.output_tensors, strict=True)}
        finally:
            idle.put(request)

    return run
