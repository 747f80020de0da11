"""What an operator can set for an engine, and what a backend is told as a result."""

from dataclasses import dataclass, field
from pathlib import Path

from whisper_live.engine.cores import usable_cores
from whisper_live.whisper.cache import DEFAULT_CACHE_PATH
from whisper_live.whisper.names import STOCK_MODELS


@dataclass(frozen=True, slots=True, kw_only=True)
class EngineSettings:
    backend: str | None = None
    model: str | None = None
    default_model: str | None = None
    allow_model: tuple[str, ...] = ()
    single_model: bool = True
    max_models: int = 3
    model_idle_s: float = 300
    cache_path: Path = Path(DEFAULT_CACHE_PATH)

    device: str | None = None
    compute_type: str | None = None
    threads: int | None = None
    gpus: tuple[int, ...] = (0,)
    gpu_memory: float | None = None
    num_contexts: int | None = None
    batch_max_size: int | None = None

    full_window: bool = False
    max_lag: float = 4.0

    def offered_models(self, default: str) -> list[str]:
        """The names that a client may ask for. A path or a Hub id is among them only if the operator listed it."""
        return list(dict.fromkeys([default, *self.allow_model, *(() if self.model else STOCK_MODELS)]))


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
