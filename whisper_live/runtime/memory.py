"""How much memory is left, and giving memory back to the system."""

import ctypes
import gc
import math
import re
import sys
from contextlib import suppress
from pathlib import Path


def available_memory_bytes(root: Path = Path("/")) -> float:
    """What this process can still take without swapping or passing its container's limit. Infinite if unknown."""
    available = math.inf
    with suppress(OSError):
        available = 1024 * _entry(root / "proc/meminfo", "MemAvailable:")
    group = root / "sys/fs/cgroup"
    with suppress(OSError, ValueError):  # Without a limit, memory.max holds "max".
        used = int((group / "memory.current").read_text()) - _entry(group / "memory.stat", "inactive_file")
        available = min(available, int((group / "memory.max").read_text()) - used)
    return available


def _entry(file: Path, name: str) -> float:
    found = re.search(rf"^{name}\s+(\d+)", file.read_text(), re.MULTILINE)
    return int(found[1]) if found else math.inf


def return_freed_memory() -> None:
    """After a load, an unload or a large upload, glibc would otherwise keep hundreds of megabytes for the process."""
    gc.collect()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
