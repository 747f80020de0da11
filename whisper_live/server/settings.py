"""All that an operator can set."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from whisper_live.audio import Samples
from whisper_live.engine.settings import EngineSettings
from whisper_live.errors import OptionError
from whisper_live.session.options import DEFAULT_LATENCY


@dataclass(frozen=True, slots=True)
class Hooks:
    """The operator's own code. It runs in threads, so it may block."""

    audio_preprocessor: Callable[[Samples, int], Samples] | None = None
    segment_post_processor: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    transcript_finalizer: Callable[[list[dict[str, Any]]], dict[str, Any] | None] | None = None
    websocket_auth: Callable[[Any, Any], Any] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ServerSettings(EngineSettings):
    """Each field is the flag of that name; `whisper-live serve --help` describes them."""

    host: str = "127.0.0.1"
    port: int = 9090
    rest_port: int | None = None
    metrics_port: int | None = None
    wyoming_port: int | None = None
    ssl_certfile: Path | None = None
    ssl_keyfile: Path | None = None
    api_key: str | None = field(default=None, repr=False)
    cors_origins: tuple[str, ...] = ()
    rate_limit_rpm: int | None = None
    workers: int | None = None
    allowed_origins: tuple[str, ...] = ()
    redact: tuple[str, ...] = ()

    latency: str = DEFAULT_LATENCY
    raw_pcm_input: bool = False

    max_clients: int | None = None
    max_connection_time: float | None = None
    drain_s: float = 30.0

    hooks: Hooks = Hooks()


def pinned_model(
    backend: str | None, model: str | None, faster_whisper_model: str | None, tensorrt_model: str | None
) -> tuple[str | None, str | None]:
    """The backend and the model, from the three ways of naming one. Two of them also name a backend."""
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


def comma_separated(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))
