"""The inputs of the two engines in a folder of format 1, and the sizes that they were built for.

Neither engine holds state. The keys and values of all jobs lie in one cache on the GPU, a cell for each position. The
decoder is told which cells each job reads, so any jobs can share a call, and returns what is to be stored.
"""

from whisper_live.backends.tensorrt.export import Range

RANGES = {
    "windows": Range(1, 4, 16),
    "frames": Range(2, 1000, 3000),
    "heard": Range(1, 500, 1500),
    "jobs": Range(1, 16, 64),
    "tokens": Range(1, 1, 448),
    "past": Range(1, 63, 2240),
    "seen": Range(2, 64, 2688),
    "cells": Range(1, 2**14, 2**19),
}
"""By the dimension's name, which is part of the format. `heard` counts a window's positions, `past` a job's cached
tokens, and `seen` those and its new ones."""


def cache_names(decoder_layers: int) -> list[str]:
    """The decoder's inputs that hold the cache, in the order of the planes in both engines' output `planes`."""
    return [f"{part}_{layer}" for layer in range(decoder_layers) for part in ("keys", "values")]
