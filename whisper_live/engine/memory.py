"""Giving memory back to the system."""

import ctypes
import gc
import sys


def return_freed_memory() -> None:
    """After a load or an unload, glibc would otherwise keep hundreds of megabytes for the process."""
    gc.collect()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
