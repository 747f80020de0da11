"""One execution context of an engine, with its stream."""

import ctypes
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Any, Protocol

import torch

from whisper_live.backends.tensorrt.library import import_tensorrt
from whisper_live.backends.tensorrt.metadata import ModelMetadata
from whisper_live.errors import ModelError

Tensors = dict[str, torch.Tensor]

CONTEXT_BYTES = 80 * 10**6
"""What an execution context takes of the GPU's memory, as measured. TensorRT does not report it."""
_ALIGNMENT_BYTES = 256
"""What TensorRT asks of every tensor's address."""
_NON_BLOCKING = 1


class FixedContext(Protocol):
    """An execution context that is set up once."""

    def bind(self, tensors: Mapping[str, torch.Tensor]) -> int:
        """Fix the inputs and outputs, and return the bytes of activation memory that their shapes need."""

    def start(self, activations: torch.Tensor) -> None:
        """Run on the current stream."""


class Execution:
    """An execution context, which one thread at a time uses under a lease.

    It owns no activation memory. Each call takes what its shapes need from PyTorch's allocator, so an idle context
    costs next to nothing, and a CUDA graph keeps the memory in its own pool.
    """

    def __init__(
        self,
        context: Any,
        metadata: ModelMetadata,
        on_host: frozenset[str],
        device: torch.device,
        starting: AbstractContextManager[object],
    ) -> None:
        """`starting` is a lock that is held while a call is set up and started."""
        self._starting = starting
        self._context = context
        self._metadata = metadata
        self._on_host = on_host
        self._device = device
        self._profile = 0
        # PyTorch's own streams come from a pool of 32, so two contexts, or a context and a capture, could share one.
        self._driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        self._handle = ctypes.c_void_p()
        if status := self._driver.cuStreamCreate(ctypes.byref(self._handle), _NON_BLOCKING):
            raise ModelError(f"Cannot make a stream on {device}: CUDA error {status}")
        self._stream = torch.cuda.ExternalStream(self._handle.value, device)  # type: ignore[no-untyped-call]
        self._in_flight: list[torch.Tensor] = []
        self.peak_scratch_bytes = 0

    def infer(self, inputs: Tensors, profile: int, synchronize: bool) -> Tensors:
        """Run on the context's own stream, after what the caller's stream holds."""
        self._wait()
        with torch.cuda.device(self._device):
            caller = torch.cuda.current_stream()
            if profile != self._profile:
                if not self._context.set_optimization_profile_async(profile, self._stream.cuda_stream):
                    raise ModelError(f"TensorRT cannot switch {self._metadata.file_path} to profile {profile}")
                self._profile = profile
            try:
                with self._starting:
                    outputs = self._enqueue(
                        inputs, self._in_flight, self._stream, lambda: self._stream.wait_stream(caller)
                    )
            except BaseException:
                self._wait()
                raise
            if synchronize or self._on_host:
                self._wait()
            else:
                caller.wait_stream(self._stream)
            return {name: tensor.to(self._device) for name, tensor in outputs.items()}

    def enqueue(self, inputs: Tensors) -> Tensors:
        """Run on the current stream, which may be capturing a CUDA graph. The inputs are not checked."""
        with self._starting:
            return self._enqueue(inputs, [], torch.cuda.current_stream(self._device), lambda: None)

    def bind(self, tensors: Mapping[str, torch.Tensor]) -> int:
        """Fix the inputs and outputs for `start`, and return the bytes of activation memory that they need."""
        for name, tensor in tensors.items():
            if name in self._metadata.input_names and not self._context.set_input_shape(name, tuple(tensor.shape)):
                raise ModelError(f"{self._metadata.file_path} refuses the shape {tuple(tensor.shape)} for {name!r}")
            self._context.set_tensor_address(name, tensor.data_ptr())
        return int(self._context.update_device_memory_size_for_shapes())

    def start(self, activations: torch.Tensor) -> None:
        """Run on the bound tensors, on the current stream, which may be capturing a CUDA graph."""
        with self._starting:
            self._context.set_device_memory(activations.data_ptr(), len(activations))
            self._execute(torch.cuda.current_stream(self._device))

    def close(self) -> None:
        with suppress(RuntimeError):  # A lost device runs nothing any more.
            self._wait()
        self._context = None
        self._driver.cuStreamDestroy_v2(self._handle)

    def _wait(self) -> None:
        """Wait for the last call: TensorRT forbids changing a context whose work still runs."""
        self._stream.synchronize()
        self._in_flight.clear()

    def _enqueue(
        self, inputs: Tensors, held: list[torch.Tensor], stream: torch.cuda.Stream, follow_caller: Callable[[], None]
    ) -> Tensors:
        """`follow_caller` makes `stream` wait for the caller's earlier work, which may use this call's memory."""
        context, dtypes = self._context, self._metadata.dtypes

        def allocate(size_bytes: int) -> torch.Tensor:
            held.append(torch.empty(max(1, size_bytes), dtype=torch.uint8, device=self._device))
            return held[-1]

        def allocate_late(size_bytes: int) -> torch.Tensor:
            memory = allocate(size_bytes)
            follow_caller()
            return memory

        def bind(name: str, tensor: torch.Tensor) -> None:
            held.append(tensor)
            context.set_tensor_address(name, tensor.data_ptr() or allocate(0).data_ptr())  # Null means unset.

        for name, given in inputs.items():
            tensor = given.cpu() if name in self._on_host else given
            if not tensor.is_contiguous() or tensor.data_ptr() % _ALIGNMENT_BYTES:
                tensor = tensor.clone(memory_format=torch.contiguous_format)
            if not context.set_input_shape(name, tuple(tensor.shape)):
                raise ValueError(f"The engine refuses the shape {tuple(tensor.shape)} for its input {name!r}")
            bind(name, tensor)
        try:
            unresolved = context.infer_shapes()
        except RuntimeError:
            unresolved = True
        if unresolved:
            shapes = {name: tuple(tensor.shape) for name, tensor in inputs.items()}
            raise ValueError(f"The shapes of the inputs do not go together: {shapes}")

        outputs, late = {}, {}
        for name in self._metadata.output_names:
            shape = tuple(context.get_tensor_shape(name))
            if -1 in shape:
                late[name] = _late_output_class()(allocate_late)
                context.set_output_allocator(name, late[name])
            else:
                device = "cpu" if name in self._on_host else self._device
                outputs[name] = torch.empty(shape, dtype=dtypes[name], device=device)
                bind(name, outputs[name])
        needed = context.update_device_memory_size_for_shapes()
        # A graph's memory is never freed. Rounding up lets a slightly larger graph reuse an earlier one's block.
        scratch = allocate(1 << needed.bit_length() if torch.cuda.is_current_stream_capturing() else needed)
        self.peak_scratch_bytes = max(self.peak_scratch_bytes, len(scratch))
        context.set_device_memory(scratch.data_ptr(), len(scratch))
        follow_caller()
        self._execute(stream)
        return outputs | _collect(late, dtypes)

    def _execute(self, stream: torch.cuda.Stream) -> None:
        if not self._context.execute_async_v3(stream.cuda_stream):
            raise ModelError(f"TensorRT failed to run {self._metadata.file_path}, and logged why to standard error")


def _collect(late: Mapping[str, Any], dtypes: Mapping[str, torch.dtype]) -> Tensors:
    outputs = {}
    for name, output in late.items():
        outputs[name] = output.memory[: output.shape.numel() * dtypes[name].itemsize].view(dtypes[name])
        outputs[name] = outputs[name].view(output.shape)
        output.memory = output.allocate = None  # The context keeps its allocators.
    return outputs


@cache
def _late_output_class() -> Any:
    base: Any = import_tensorrt().api.IOutputAllocator

    class LateOutput(base):  # type: ignore[misc]
        """An output whose size depends on the data, such as a detector's boxes. TensorRT asks for it as it runs."""

        def __init__(self, allocate: Callable[[int], torch.Tensor]) -> None:
            base.__init__(self)
            self.allocate = allocate
            self.memory = allocate(0)
            self.shape = torch.Size()

        def reallocate_output(self, name: str, memory: int, size: int, alignment: int, stream: int = 0) -> int:
            self.memory = self.allocate(size)
            return self.memory.data_ptr()

        reallocate_output_async = reallocate_output  # Which one is called depends on the version.

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shape = torch.Size(tuple(shape))

    return LateOutput
