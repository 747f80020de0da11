"""How many cores this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The physical cores in the affinity mask, or fewer under a container's CPU quota."""
    logical = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    cores = len(logical)
    with suppress(OSError):  # Hyperthreads share their core's vector units, so a second one adds no speed.
        topology = root / "sys/devices/system/cpu"
        cores = len({(topology / f"cpu{cpu}/topology/thread_siblings_list").read_text() for cpu in logical})
    return max(1, min([cores, *map(math.floor, _quotas(root))]))


def _quotas(root: Path) -> Iterator[float]:
    groups = root / "sys/fs/cgroup"
    own = Path()
    with suppress(OSError, StopIteration):
        own = Path(next(row[4:] for row in (root / "proc/self/cgroup").read_text().splitlines() if row[:4] == "0::/"))
    for group in (own, *own.parents):
        with suppress(OSError, ValueError):  # Without a limit the quota is "max".
            quota, period = (groups / group / "cpu.max").read_text().split()
            yield int(quota) / int(period)
    with suppress(OSError, ValueError):
        if (v1_quota := int((groups / "cpu/cpu.cfs_quota_us").read_text())) > 0:
            yield v1_quota / int((groups / "cpu/cpu.cfs_period_us").read_text())
