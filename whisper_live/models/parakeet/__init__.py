"""NVIDIA's Parakeet TDT, for all backends: its checkpoints, features, tokens, checks and retries."""
