"""Loading a model into OpenVINO."""

import os
import sys
from functools import cache
from pathlib import Path
from queue import LifoQueue
from typing import Any

from whisper_live.backends.cpu.loading import load_graphs
from whisper_live.backends.cpu.model import CompiledGraph, Tensors
from whisper_live.backends.graphs.cpu_layers import Int8Layers
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.settings import BackendSettings
from whisper_live.errors import ModelError
from whisper_live.models.files import ModelFiles

_CONVERTER = "openvino.tools.ovc"
_CACHED_KERNELS = 200
"""OpenVINO compiles kernels for every new input shape, and by default keeps thousands for each graph."""


def load(files: ModelFiles, settings: BackendSettings) -> LoadedModel:
    import_openvino()
    return load_graphs("openvino", Int8Layers, compile_graph, files, settings)


def import_openvino() -> Any:
    """Import `openvino` without its model converter, which sends telemetry as soon as it is imported.

    Older releases ignore the opt-out variable, but every release carries on if the converter's import fails.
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
    """The process's one Core. Freeing it would leave the signal stack that it installs pointing at freed memory."""
    openvino = import_openvino()
    # The bindings' first use of NumPy gives up the GIL while it holds a lock, so two threads at once would deadlock.
    openvino.Type.f32.to_dtype()
    return openvino.Core()


def compile_graph(file: Path, threads: int, callers: int) -> CompiledGraph:
    options = {
        "NUM_STREAMS": callers,
        "INFERENCE_NUM_THREADS": threads * callers,
        "ENABLE_CPU_PINNING": False,  # Each graph has threads of its own.
        "INFERENCE_PRECISION_HINT": "f32",
        "CPU_RUNTIME_CACHE_CAPACITY": _CACHED_KERNELS,
    }
    graph = _core().compile_model(file, "CPU", options)
    # Each output has two names: the one that we gave it, and the numbered name of its operator.
    names = [next(name for name in output.names if not name[-1].isdigit()) for output in graph.outputs]
    idle: LifoQueue[Any] = LifoQueue()
    for _ in range(callers):
        idle.put(graph.create_infer_request())

    def run(inputs: Tensors) -> Tensors:
        request = idle.get()
        try:
            # A synchronous call always uses its thread's stream, and might wait for it while another is free.
            request.start_async(dict(inputs), share_inputs=True)
            request.wait()
            return {name: tensor.data.copy() for name, tensor in zip(names, request.output_tensors, strict=True)}
        finally:
            idle.put(request)

    return run
