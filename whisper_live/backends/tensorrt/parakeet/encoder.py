"""The engine of Parakeet's encoder. Each number of rows has its own execution context and its own CUDA graph."""

from collections.abc import Mapping

import torch
from torch import Tensor

from whisper_live.backends.parakeet_torch.features import Windows
from whisper_live.backends.parakeet_torch.operations import Operations
from whisper_live.backends.parakeet_torch.packing import ROW_FRAMES, CallShape
from whisper_live.backends.tensorrt.execution import FixedContext
from whisper_live.models.parakeet.checkpoint import Shape
from whisper_live.models.parakeet.features import SUBSAMPLING


class EngineEncoder:
    """An Encoder. Its calls follow each other on one stream, so all its contexts share the same memory."""

    def __init__(
        self, contexts: Mapping[CallShape, FixedContext], model: Shape, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._contexts, rows, mel_frames = contexts, max(contexts).rows, SUBSAMPLING * ROW_FRAMES
        sizes = {
            "mel": (rows, 1, mel_frames, model.mel_bins),
            "inside": (rows, 1, mel_frames, 1),
            "mask": (rows, 1, ROW_FRAMES, ROW_FRAMES),
            "encoded": (rows, ROW_FRAMES, model.decoder_width),
        }
        self._buffers = {name: torch.zeros(size, dtype=dtype, device=device) for name, size in sizes.items()}
        needed_bytes = max(context.bind(self._tensors(call)) for call, context in contexts.items())
        self._activations = torch.empty(max(1, needed_bytes), dtype=torch.uint8, device=device)

    def __call__(self, windows: Windows, call: CallShape) -> Tensor:
        tensors = self._tensors(call)
        tensors["mel"].view_as(windows.mel).copy_(windows.mel)
        tensors["inside"].view_as(windows.inside).copy_(windows.inside)
        tensors["mask"].copy_(Operations().arrange(windows, call, tensors["mask"].dtype))
        self._contexts[call].start(self._activations)
        return tensors["encoded"].flatten(0, 1)

    def _tensors(self, call: CallShape) -> dict[str, Tensor]:
        return {name: buffer[: call.rows] for name, buffer in self._buffers.items()}
