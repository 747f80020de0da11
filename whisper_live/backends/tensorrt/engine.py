"""One engine on a GPU, with its pool of execution contexts."""

import mmap
import threading
import uuid
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import torch

from whisper_live.backends.pytorch.graphs import return_unused_memory
from whisper_live.backends.tensorrt.execution import Execution
from whisper_live.backends.tensorrt.library import cuda_device, import_tensorrt
from whisper_live.backends.tensorrt.metadata import Dims, ModelMetadata
from whisper_live.engine.pool import Pool
from whisper_live.errors import ModelError

_KERNELS = "tensorrt-kernels-v1"
_DTYPES = {
    "FLOAT": torch.float32,
    "HALF": torch.float16,
    "BF16": torch.bfloat16,
    "FP8": torch.float8_e4m3fn,
    "INT8": torch.int8,
    "UINT8": torch.uint8,
    "INT32": torch.int32,
    "INT64": torch.int64,
    "BOOL": torch.bool,
}
_DIAGNOSES = {
    "VERSION_MISMATCH": "it was built with another version",
    "UNSUPPORTED_CC": "it was built for another GPU",
    "OLD_CUDA_DRIVER": "the NVIDIA driver is too old",
    "OLD_CUDA_RUNTIME": "the CUDA runtime is too old",
    "INSUFFICIENT_GPU_MEMORY": "the GPU has too little memory",
    "MALFORMED_ENGINE": "it is damaged, or no engine of this library",
}


class Engine:
    def __init__(self, file: Path, digest: str, gpu_id: int, num_contexts: int, cache_path: Path | None) -> None:
        self.device = cuda_device(gpu_id)
        self._library = import_tensorrt()
        self._weight_bytes = file.stat().st_size
        self._kernel_file = cache_path.expanduser() / _KERNELS / digest if cache_path else None
        self._runtime = self._engine = self._config = self._kernels = None
        self._executions: list[Execution] = []
        try:
            with torch.cuda.device(self.device):
                torch.cuda.mem_get_info()  # This activates the GPU's CUDA context, which TensorRT then uses.
                self._deserialize(file)
                self.metadata, on_host = _describe(self._engine, file, digest)
                # TensorRT-RTX can fail if two contexts of an engine start work at once. The work itself may overlap.
                starting = threading.Lock() if self._library.rtx else nullcontext()
                for _ in range(num_contexts):
                    context = self._new_context()
                    self._executions.append(Execution(context, self.metadata, on_host, self.device, starting))
        except BaseException:
            self._free()
            raise
        self.pool = Pool(self._executions)
        self.save_kernels()

    @property
    def memory_bytes(self) -> int:
        """The weights, by the file's size, and the most activation memory that each context has needed."""
        return self._weight_bytes + sum(execution.peak_scratch_bytes for execution in self._executions)

    def close(self) -> None:
        self.pool.close()
        self.save_kernels()
        self._free()

    def _free(self) -> None:
        with torch.cuda.device(self.device):
            for execution in self._executions:
                execution.close()
            # TensorRT requires that they be freed in this order.
            self._config = self._kernels = self._engine = self._runtime = None
        return_unused_memory()

    def _deserialize(self, file: Path) -> None:
        library = self._library
        self._runtime = runtime = library.api.Runtime(library.logger)
        cause = "it is empty"
        if self._weight_bytes:
            with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
                self._engine = runtime.deserialize_cuda_engine(content)
                if self._engine is not None:
                    return
                found = runtime.get_engine_validity(content)[1] if library.rtx else 0
            flags = library.api.EngineInvalidityDiagnostics if library.rtx else None
            cause = ", and ".join(
                text for name, text in _DIAGNOSES.items() if found and found & int(getattr(flags, name))
            )
        cause = cause or "it is damaged, was built with another version or for another GPU, or does not fit in memory"
        raise ModelError(f"{library.name} {library.version} cannot load {file}: {cause}")

    def _new_context(self) -> Any:
        engine: Any = self._engine
        strategy = self._library.api.ExecutionContextAllocationStrategy.USER_MANAGED
        if self._library.rtx and self._config is None:
            self._config = config = engine.create_runtime_config()
            config.set_execution_context_allocation_strategy(strategy)
            # In 1.4, a kernel that was specialised for one shape is also used for others, and gives wrong results.
            never = self._library.api.DynamicShapesKernelSpecializationStrategy.NONE
            config.dynamic_shapes_kernel_specialization_strategy = never
            self._kernels = kernels = config.create_runtime_cache()
            with suppress(OSError):  # TensorRT-RTX itself turns down kernels of another GPU or version.
                if self._kernel_file:
                    kernels.deserialize(self._kernel_file.read_bytes())
            config.set_runtime_cache(kernels)
        context = engine.create_execution_context(self._config or strategy)
        if context is None:
            raise ModelError(f"TensorRT cannot make a context for {self.metadata.file_path}. Is the GPU's memory full?")
        return context

    def save_kernels(self) -> None:
        """Store the kernels that TensorRT-RTX compiled, because compiling takes most of a load's time."""
        if self._kernels and self._kernel_file:
            partial = self._kernel_file.with_name(f".{uuid.uuid4().hex}.partial")
            with suppress(OSError):  # With a read-only cache, the next load compiles them again.
                partial.parent.mkdir(parents=True, exist_ok=True)
                try:
                    partial.write_bytes(self._kernels.serialize())
                    partial.replace(self._kernel_file)
                finally:
                    partial.unlink(missing_ok=True)


def _describe(engine: Any, file: Path, digest: str) -> tuple[ModelMetadata, frozenset[str]]:
    """The metadata, and the tensors that hold shapes: TensorRT wants those in host memory."""
    names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
    inputs = tuple(name for name in names if engine.get_tensor_mode(name).name == "INPUT")
    shapes = {name: tuple(engine.get_tensor_shape(name)) for name in names}
    for name in names:
        kinds = engine.get_tensor_dtype(name).name, engine.get_tensor_format(name).name
        if kinds[0] not in _DTYPES or kinds[1] != "LINEAR":
            raise ModelError(f"The tensor {name!r} of {file} is {' in '.join(kinds)}, which no torch tensor can hold")

    def limits(name: str, profile: int) -> tuple[Dims, Dims]:
        if -1 not in shapes[name]:
            return shapes[name], shapes[name]
        smallest, _, largest = engine.get_tensor_profile_shape(name, profile)
        return tuple(smallest), tuple(largest)

    metadata = ModelMetadata(
        file_path=file,
        file_hash=digest,
        input_names=inputs,
        output_names=tuple(name for name in names if name not in inputs),
        shapes=shapes,
        dtypes={name: _DTYPES[engine.get_tensor_dtype(name).name] for name in names},
        profiles=tuple({name: limits(name, at) for name in inputs} for at in range(engine.num_optimization_profiles)),
    )
    return metadata, frozenset(name for name in names if engine.get_tensor_location(name).name == "HOST")
