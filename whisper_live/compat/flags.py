"""The flags of WhisperLive's server that are not fields of ServerSettings."""

from dataclasses import dataclass
from functools import partial

from whisper_live.engine.settings import models
from whisper_live.errors import OptionError
from whisper_live.runtime.options import option

_kept = partial(option, "for WhisperLive's command lines")


@dataclass(frozen=True, slots=True)
class WhisperLiveFlags:
    no_single_model: bool = models(False, "load a copy of the model for each connection", None, "-nsm")
    faster_whisper_custom_model_path: str | None = models(None, "--model on the faster_whisper backend", "MODEL", "-fw")
    trt_model_path: str | None = models(None, "--model on TensorRT: an engine folder or a checkpoint", "MODEL", "-trt")
    enable_rest: bool = _kept(False, "serve on --rest_port too; HTTP is always on the main port")
    rest_port: int = _kept(8000, "see --enable_rest", "PORT", most=65535)
    trt_multilingual: bool = _kept(False, "no effect: the engine folder says what it is", None, "-m")
    trt_py_session: bool = _kept(False, "no effect")
    batch_inference: bool = _kept(False, "no effect: batching is always on")
    batch_window_ms: float | None = _kept(None, "no effect: a batch never waits to fill", "MS")


def pinned_model(
    backend: str | None, model: str | None, faster_whisper_model: str | None, tensorrt_model: str | None
) -> tuple[str | None, str | None]:
    """Return the backend and the model from --model, -fw and -trt. The last two also imply a backend."""
    named = {"faster_whisper": faster_whisper_model, "tensorrt": tensorrt_model}
    if backend is None and faster_whisper_model and tensorrt_model:
        raise OptionError("-fw and -trt name models for different backends; choose one with -b")
    backend = backend or next((name for name, path in named.items() if path), None)
    own = named.get(backend or "") or faster_whisper_model
    if tensorrt_model and not own:
        raise OptionError(f"-trt names TensorRT engines, but the backend is {backend}")
    if model and own and model != own:
        raise OptionError(f"Two models are named, {model} and {own}; give one")
    return backend, model or own
