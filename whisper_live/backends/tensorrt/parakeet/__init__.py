"""Parakeet with its encoder on TensorRT. The features and the decoder are those of the torch backend."""
