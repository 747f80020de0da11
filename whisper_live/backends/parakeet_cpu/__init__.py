"""Parakeet on a CPU, with ONNX Runtime."""
