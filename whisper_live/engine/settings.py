"""What an operator can set for an engine, and what a backend is told as a result."""

# ruff: noqa: RUF009 (`option` returns a dataclass field.)

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from whisper_live.models.cache import DEFAULT_CACHE_PATH
from whisper_live.models.names import STOCK_MODELS
from whisper_live.runtime.cores import usable_cores
from whisper_live.runtime.options import option

BACKENDS = {
    "faster_whisper": None,
    "onnxruntime": None,
    "openvino": "openvino",
    "torch": "torch",
    "tensorrt": "tensorrt",
}
"""The extra that each backend needs installed."""

TORCH_COMPUTE_TYPES = {"cuda": ("float16", "fp8", "bfloat16", "float32"), "cpu": ("float32", "bfloat16")}
"""By device, what the torch backend computes in. Every such device has the first."""


models, hardware, sessions = (partial(option, topic) for topic in ("models", "hardware", "sessions"))


@dataclass(frozen=True, slots=True, kw_only=True)
class EngineSettings:
    model: str | None = models(None, "a stock name, Hugging Face id or folder, pinned for all clients", "MODEL")
    default_model: str | None = models(None, "for clients that name none; by default base, or turbo on a GPU", "MODEL")
    allow_model: tuple[str, ...] = models((), "further ids or folders that clients may name", "LIST")
    single_model: bool = True
    max_models: int = models(3, "how many shared models may be loaded at once", "N", least=1)
    model_idle_s: float = models(300, "unload a shared model that nobody has used for this long", "S")
    cache_path: Path = models(Path(DEFAULT_CACHE_PATH), "where converted models are kept", "FOLDER", "-c")

    backend: str | None = hardware(None, "by default the fastest that is installed", None, "-b", choices=BACKENDS)
    device: str | None = hardware(None, "by default cuda if there is a GPU", choices=("cpu", "cuda"))
    compute_type: str | None = hardware(None, "by default int8 on a CPU, fp8 or float16 on CUDA", "TYPE")
    threads: int | None = hardware(None, "by default the usable cores", "N", "--omp_num_threads", "-omp", least=1)
    gpus: tuple[int, ...] = hardware((0,), "load the model on each of these, as in 0,1", "LIST")
    gpu_memory: float | None = hardware(None, "the memory budget on each GPU", "GB", least=0.001)
    num_contexts: int | None = hardware(None, "how many calls may run on one model at once", "N", least=1)
    batch_max_size: int | None = hardware(None, "the most passes that one call may hold", "N", least=1)

    full_window: bool = sessions(False, "always encode 30 s, for fine-tunes that misread shorter windows")
    max_lag: float = sessions(4.0, "admit as many streams as stay within this lag, or half on a GPU", "S", least=0.001)

    def offered_models(self, default: str) -> list[str]:
        """The names that a client may ask for. A path or a Hub id is among them only if the operator listed it."""
        return list(dict.fromkeys([default, *self.allow_model, *(() if self.model else STOCK_MODELS)]))


@dataclass(frozen=True, slots=True)
class BackendSettings:
    """How a backend is to use the machine."""

    device: str = "cpu"
    """`cpu` or `cuda`."""
    compute_type: str | None = None
    """None means int8 on a CPU where the backend has it, and fp8 or float16 on CUDA."""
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
