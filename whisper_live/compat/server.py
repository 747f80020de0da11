"""`TranscriptionServer`, which starts the server with the arguments that WhisperLive's class takes."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from whisper_live.audio import Samples
from whisper_live.compat.flags import pinned_model
from whisper_live.engine.settings import BACKENDS
from whisper_live.errors import OptionError
from whisper_live.models.cache import DEFAULT_CACHE_PATH
from whisper_live.runtime.options import comma_separated
from whisper_live.server.access.keys import DEFAULT_NAME
from whisper_live.server.hosting.listen import serve
from whisper_live.server.settings import Hooks, Key, ServerSettings

logger = logging.getLogger(__name__)


class TranscriptionServer:
    def run(
        self,
        host: str,
        port: int = 9090,
        backend: str | None = None,
        faster_whisper_custom_model_path: str | None = None,
        whisper_tensorrt_path: str | None = None,
        trt_multilingual: bool = False,
        trt_py_session: bool = False,
        single_model: bool = True,
        max_clients: int | None = None,
        max_connection_time: float | None = None,
        cache_path: str = DEFAULT_CACHE_PATH,
        rest_port: int = 8000,
        enable_rest: bool = False,
        cors_origins: str | None = None,
        batch_enabled: bool = False,
        batch_max_size: int | None = None,
        batch_window_ms: int = 50,
        batch_max_queue_wait_s: float = 0.5,
        batch_max_admissions_per_s: float = 5.0,
        batch_beam_size: int = 1,
        batch_temperature_fallback: bool = False,
        raw_pcm_input: bool = False,
        metrics_port: int = 0,
        api_key: str | None = None,
        websocket_auth: Callable[[Any, Any], Any] | None = None,
        rate_limit_rpm: int = 0,
        segment_post_processor: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
        transcript_finalizer: Callable[[list[dict[str, Any]]], dict[str, Any] | None] | None = None,
        audio_preprocessor: Callable[[Samples, int], Samples] | None = None,
        default_model: str | None = None,
        allowed_origins: str | None = None,
    ) -> None:
        """Serve until SIGTERM or Ctrl-C.

        The `trt_` arguments, and the `batch_` ones except `batch_max_size`, are accepted and have no effect:
        an engine folder says what it is, and batching is always on and never waits.
        """
        if backend is not None and backend not in BACKENDS:
            raise OptionError(f"backend {backend!r} is none of {', '.join(BACKENDS)}")
        if api_key == "":
            raise OptionError("api_key is empty. Give a key, or None to serve without one")
        if backend == "tensorrt" and not whisper_tensorrt_path:
            # TensorRT is WhisperLive's default, and programs rely on it falling back when no engines are given.
            logger.warning("No whisper_tensorrt_path is given, so the default backend is used in place of TensorRT")
            backend = None
        backend, model = pinned_model(backend, None, faster_whisper_custom_model_path, whisper_tensorrt_path)
        settings = ServerSettings(
            host=host,
            port=int(port),
            rest_port=rest_port if enable_rest else None,
            metrics_port=metrics_port or None,
            api_key=(api_key,) if api_key else (),
            keys=(Key(DEFAULT_NAME, api_key),) if api_key else (),
            cors_origins=comma_separated(cors_origins or ""),
            allowed_origins=comma_separated(allowed_origins or ""),
            rate_limit_rpm=rate_limit_rpm or None,
            backend=backend,
            model=model,
            default_model=default_model,
            single_model=single_model or batch_enabled,
            cache_path=Path(cache_path),
            batch_max_size=batch_max_size,
            raw_pcm_input=raw_pcm_input,
            max_clients=max_clients,
            max_connection_time=max_connection_time or None,
            hooks=Hooks(audio_preprocessor, segment_post_processor, transcript_finalizer, websocket_auth),
        )
        serve(settings)
