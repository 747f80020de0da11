"""Whisper as ONNX graphs, built straight from a checkpoint."""
