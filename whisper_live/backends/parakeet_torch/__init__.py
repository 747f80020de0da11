"""Parakeet on PyTorch: the windows of many streams in one call, and all of their tokens chosen on the device."""
