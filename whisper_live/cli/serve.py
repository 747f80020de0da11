"""Run the speech-to-text server.

Each flag can also come from an environment variable: --max_clients from WHISPER_LIVE_MAX_CLIENTS.
"""

import argparse
import math
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from whisper_live.cli.environment import default_to_environment
from whisper_live.cli.logs import LOG_FORMATS, configure_logging
from whisper_live.engine.registry import BACKENDS
from whisper_live.errors import OptionError
from whisper_live.server.listen import serve
from whisper_live.server.settings import ServerSettings, comma_separated, pinned_model
from whisper_live.server.supervisor import supervise, worker_count
from whisper_live.session.options import LATENCIES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    defaults = ServerSettings()
    actions = []
    port, count, whole = number(int, 0, 65535), number(int, 1), number(int, 0)
    amount, positive = number(float, 0), number(float, 0.001)

    def flag(*names: str, help: str, **options: Any) -> None:
        name = names[0].lstrip("-").replace("-", "_")
        default = options.pop("default", getattr(defaults, name, None))
        if options.get("action") == "store_true":
            default = False
        elif default not in (None, ()) and "default" not in help:
            help += " (default: %(default)s)"
        actions.append(group.add_argument(*names, dest=name, default=default, help=help, **options))

    group = parser.add_argument_group("network")
    flag("--host", help="the address to listen on; 0.0.0.0 for all")
    flag("--port", "-p", type=port, help="for WebSockets and HTTP")
    flag("--workers", type=whole, metavar="N", help="front-end processes; 0 runs all in one (default: by the hardware)")
    flag("--metrics_port", type=port, metavar="PORT", help="a second port for /metrics")
    flag("--wyoming_port", type=port, metavar="PORT", help="also speak Home Assistant's protocol, usually on 10300")
    flag("--api_key", metavar="KEY", help="require this key on every route but the probes and the page")
    flag("--api_key_file", type=Path, metavar="FILE", help="read the key from a file")
    flag("--ssl_certfile", type=Path, metavar="FILE", help="serve TLS with this PEM certificate")
    flag("--ssl_keyfile", type=Path, metavar="FILE", help="and this key")
    flag(
        "--cors-origins",
        "--cors_origins",
        type=comma_separated,
        metavar="LIST",
        help="origins that may call the HTTP API",
    )

    flag(
        "--allowed_origins",
        type=comma_separated,
        metavar="LIST",
        help="web sites whose pages may use this server, beside its own page; by default any may",
    )
    flag("--redact", type=comma_separated, metavar="LIST", help="remove these from all text: numbers, pci, ssn")

    group = parser.add_argument_group("models")
    flag("--model", metavar="MODEL", help="a stock name, Hugging Face id or folder, pinned for all clients")
    flag("--faster_whisper_custom_model_path", "-fw", metavar="MODEL", help="the same, on the faster_whisper backend")
    flag("--trt_model_path", "-trt", metavar="MODEL", help="the same, on TensorRT: an engine folder or a checkpoint")
    flag("--default_model", metavar="MODEL", help="for clients that name none (default: base on a CPU, turbo on a GPU)")
    flag("--allow_model", type=comma_separated, metavar="LIST", help="further ids or folders that clients may name")
    flag("--no_single_model", "-nsm", action="store_true", help="load a model for each connection")
    flag("--max_models", type=count, metavar="N", help="shared models loaded at once")
    flag("--model_idle_s", type=amount, metavar="S", help="unload a shared model that nobody has used for this long")
    flag("--cache_path", "-c", type=Path, metavar="FOLDER", help="for converted models")

    group = parser.add_argument_group("hardware")
    flag("--backend", "-b", choices=BACKENDS, help="default: the fastest that is installed")
    flag("--device", choices=["cpu", "cuda"], help="default: cuda if there is a GPU")
    flag("--compute_type", metavar="TYPE", help="default: int8 on a CPU, float16 on CUDA")
    flag("--threads", "--omp_num_threads", "-omp", type=count, metavar="N", help="default: the usable cores")
    flag("--gpus", type=_indices, metavar="LIST", help="put a replica on each, as in 0,1 (default: 0)")
    flag("--gpu_memory", type=positive, metavar="GB", help="the budget on each GPU")
    flag("--num_contexts", type=count, metavar="N", help="calls that may run on one model at once")
    flag("--batch_max_size", type=count, metavar="N", help="an upper bound on the passes in one call")

    group = parser.add_argument_group("sessions")
    flag("--latency", choices=LATENCIES, help="sooner or more accurate, for clients that do not choose")
    flag("--full_window", action="store_true", help="always encode 30 s, for fine-tunes that misread shorter windows")
    flag("--raw_pcm_input", action="store_true", help="take int16 from clients that name no audio_format")
    flag(
        "--max_lag",
        type=positive,
        metavar="S",
        help="admit only as many streams as keep within this lag; on a GPU, within half of it",
    )
    flag("--max_clients", type=count, metavar="N", help="a fixed limit on sessions")
    flag("--max_connection_time", type=amount, metavar="S", help="end each session after this long")
    flag("--rate_limit_rpm", type=whole, metavar="N", help="HTTP API requests a minute from one address")
    flag("--drain_s", type=amount, metavar="S", help="how long a shutdown waits for sessions to be flushed")
    flag("--log_format", choices=LOG_FORMATS, default="text", help="of the log on standard error")
    flag("--log_level", choices=["debug", "info", "warning", "error"], default="info", help="no level logs transcripts")

    group = parser.add_argument_group("for WhisperLive's command lines")
    flag("--enable_rest", action="store_true", help="serve on --rest_port too; HTTP is always on the main port")
    flag("--rest_port", type=port, default=8000, metavar="PORT", help="see --enable_rest")
    flag("--trt_multilingual", "-m", action="store_true", help="no effect: the engine folder says what it is")
    flag("--trt_py_session", action="store_true", help="no effect")
    flag("--batch_inference", action="store_true", help="no effect: batching is always on")
    flag("--batch_window_ms", type=amount, metavar="MS", help="no effect: a batch never waits to fill")
    default_to_environment(parser, actions)


def run(arguments: argparse.Namespace) -> int:
    settings = settings_from(arguments)
    setup = partial(configure_logging, arguments.log_format, arguments.log_level)
    setup()
    if workers := worker_count(settings):
        supervise(replace(settings, workers=workers), setup)
    else:
        serve(settings)
    return 0


def settings_from(arguments: argparse.Namespace) -> ServerSettings:
    if arguments.ssl_keyfile and not arguments.ssl_certfile:
        raise OptionError("--ssl_keyfile needs --ssl_certfile")
    backend, model = pinned_model(
        arguments.backend, arguments.model, arguments.faster_whisper_custom_model_path, arguments.trt_model_path
    )
    given = {field.name: getattr(arguments, field.name) for field in fields(ServerSettings) if field.name in arguments}
    derived: dict[str, Any] = {
        "backend": backend,
        "model": model,
        "single_model": not arguments.no_single_model,
        "api_key": _api_key(arguments),
        "rest_port": arguments.rest_port if arguments.enable_rest else None,
        "metrics_port": arguments.metrics_port or None,
        "max_connection_time": arguments.max_connection_time or None,
    }
    return ServerSettings(**given | derived)


def _api_key(arguments: argparse.Namespace) -> str | None:
    key: str | None = arguments.api_key
    if file := arguments.api_key_file:
        if key:
            raise OptionError("Give the key with --api_key or with --api_key_file, not both")
        try:
            content = file.read_bytes()
            key = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig").strip()
        except (OSError, UnicodeError) as error:
            raise OptionError(
                f"--api_key_file cannot be read: {getattr(error, 'strerror', 'it is not text')}"
            ) from None
    if key is not None and not (key and key.isascii() and key.isprintable()):
        raise OptionError("The API key must be one line of ASCII text, and not empty")
    return key


def number(kind: type[int] | type[float], least: float, most: float = math.inf) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if least <= (value := kind(text)) <= most and math.isfinite(value):
                return value
        except ValueError:
            pass
        bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise argparse.ArgumentTypeError(f"{text!r} is not a {'whole ' if kind is int else ''}number {bounds}")

    return parse


def _indices(text: str) -> tuple[int, ...]:
    if not (indices := comma_separated(text)) or not all(map(str.isdecimal, indices)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of GPU numbers such as 0,1")
    return tuple(dict.fromkeys(map(int, indices)))
