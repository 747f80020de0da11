"""How a backend is to use the machine."""

from dataclasses import dataclass, field
from pathlib import Path

from whisper_live.engine.cores import usable_cores
from whisper_live.whisper.cache import DEFAULT_CACHE_PATH


@dataclass(frozen=True, slots=True)
class BackendSettings:
    device: str = "cpu"
    """`cpu` or `cuda`."""
    compute_type: str | None = None
    """None means int8 on a CPU where the backend has it, and float16 on CUDA."""
    threads: int = field(default_factory=usable_cores)
    """For all of one model's contexts together."""
    gpus: tuple[int, ...] = (0,)
    gpu_memory_gb: float | None = None
    """On each GPU, for weights and caches."""
    num_contexts: int | None = None
    batch_max_size: int | None = None
    shared: bool = True
    """False if the model serves one connection, and so one request at a time."""
    cache_path: Path = Path(DEFAULT_CACHE_PATH)
