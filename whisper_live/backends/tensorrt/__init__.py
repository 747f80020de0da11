"""Whisper and Parakeet on TensorRT, and a repository that serves any TensorRT engine."""

from whisper_live.backends.tensorrt.metadata import ModelMetadata
from whisper_live.backends.tensorrt.repository import TensorRTModelRepository

__all__ = ["ModelMetadata", "TensorRTModelRepository"]
