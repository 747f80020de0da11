"""What an operator can set for the server, beside the settings of its engine."""

# ruff: noqa: RUF009 (`option` returns a dataclass field.)

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from whisper_live.audio import Samples
from whisper_live.engine.settings import EngineSettings, hardware, models, sessions
from whisper_live.recognition.trace import Trace
from whisper_live.runtime.options import option
from whisper_live.session.options import DEFAULT_LATENCY, LATENCIES

network, access = partial(option, "network"), partial(option, "access")


@dataclass(frozen=True, slots=True)
class Key:
    name: str
    """For logs and metrics."""
    secret: str = field(repr=False)
    max_streams: int | None = field(default=None, compare=False)
    """A key whose limit changes is still the same key, and keeps its sessions."""
    sees_all_keys: bool = field(default=False, compare=False)
    """Whether /metrics shows it the names and use of the other keys."""


@dataclass(frozen=True, slots=True)
class Hooks:
    """The operator's own code. It runs in threads, so it may block."""

    audio_preprocessor: Callable[[Samples, int], Samples] | None = None
    segment_post_processor: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    transcript_finalizer: Callable[[list[dict[str, Any]]], dict[str, Any] | None] | None = None
    websocket_auth: Callable[[Any, Any], Any] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ServerSettings(EngineSettings):
    host: str = network("127.0.0.1", "the address to listen on; 0.0.0.0 for all")
    port: int = network(9090, "for WebSockets and HTTP", "PORT", "-p", most=65535)
    rest_port: int | None = None
    traces: list[Trace] | None = None
    """For a model inside `transcribe --explain`: each session adds its Trace here."""
    metrics_port: int | None = network(None, "a second port that serves only /metrics", "PORT", most=65535)
    wyoming_port: int | None = network(None, "also speak Home Assistant's protocol, as on 10300", "PORT", most=65535)
    wyoming_host: str | None = network(None, "its address; by default --host, or 127.0.0.1 if there is a key", "HOST")
    workers: int | None = hardware(None, "front-end processes, or 0 for a single process; by default automatic", "N")

    api_key: tuple[str, ...] = access((), "require this key; repeatable. Its variable is more private", "KEY")
    api_key_file: Path | None = access(None, "read that key from a file", "FILE")
    keys_file: Path | None = access(None, "a TOML file of named keys, read again on SIGHUP", "FILE")
    open_metrics_port: bool = access(False, "ask for no key on --metrics_port, and name no key there")
    ssl_certfile: Path | None = access(None, "serve TLS with this PEM certificate", "FILE")
    ssl_keyfile: Path | None = access(None, "the certificate's private key", "FILE")
    cors_origins: tuple[str, ...] = access((), "origins that may call the HTTP API", "LIST", "--cors-origins")
    allowed_origins: tuple[str, ...] = access((), "web sites whose pages may use this server", "LIST")
    rate_limit_rpm: int | None = access(None, "the most HTTP API requests a minute from one address", "N")
    redact: tuple[str, ...] = access((), "remove from all text: pci, ssn, numbers, aggressive_numbers", "LIST")

    language: tuple[str, ...] = sessions((), "for clients that name none; of several, one is detected", "LIST")
    latency: str = sessions(DEFAULT_LATENCY, "sooner or more accurate, unless a client chooses", choices=LATENCIES)
    raw_pcm_input: bool = sessions(False, "take int16 from clients that name no audio_format")
    max_clients: int | None = sessions(None, "a fixed limit on connections", "N", least=1)
    max_connection_time: float | None = sessions(None, "end each session after this long", "S")
    max_upload_hours: float = sessions(6.0, "refuse an upload whose audio is longer", "H")
    drain_s: float = sessions(30.0, "how long a shutdown waits for sessions to complete their text", "S")

    translation_model: str | None = models(
        None, "a CTranslate2 translator's id or folder, or the chat model's name", "MODEL"
    )
    translation_url: str | None = models(None, "translate with this OpenAI-compatible chat endpoint", "URL")
    translation_api_key: str | None = models(None, "the key for --translation_url", "KEY")

    speaker_model: str | None = models(None, "the speaker embedding's ONNX file or hub id; by default CAM++", "MODEL")
    segmentation_model: str | None = models(None, "the same for speaker changes; by default pyannote's", "MODEL")

    hooks: Hooks = Hooks()
    keys: tuple[Key, ...] | None = None
    """The result of `read_keys`, if it was called before these settings went to another process or machine."""

    @property
    def needs_key(self) -> bool:
        """True even if a file lists no key: removing the last one must not open the server."""
        return bool(self.api_key or self.api_key_file or self.keys_file)

    @property
    def authenticates(self) -> bool:
        """Whether clients must show a key, or pass the operator's own check."""
        return self.needs_key or self.hooks.websocket_auth is not None
