import math

import pytest

from whisper_live.runtime.memory import available_memory_bytes


@pytest.mark.parametrize(("limit", "available"), [("max", 4096), ("9000", 4096), ("3000", 1500)])
def test_the_available_memory_is_the_machines_or_less_in_a_container(tmp_path, limit, available):
    assert available_memory_bytes(tmp_path) == math.inf
    for name, content in {
        "proc/meminfo": "MemFree: 1 kB\nMemAvailable:    4 kB\n",
        "sys/fs/cgroup/memory.max": f"{limit}\n",
        "sys/fs/cgroup/memory.current": "2000\n",
        "sys/fs/cgroup/memory.stat": "active_file 7\ninactive_file 500\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert available_memory_bytes(tmp_path) == available
