"""From a model's name to its files, and from loaded weights to a shared recognizer."""
