"""Run the speech-to-text server.

Each flag can also come from an environment variable: --max_clients from WHISPER_LIVE_MAX_CLIENTS.
A LIST is separated by commas, and adds up if its flag is repeated.
"""

import argparse
import os
from dataclasses import dataclass, replace
from functools import partial

from whisper_live.cli.environment import PREFIX
from whisper_live.cli.flags import add_flags, from_flags
from whisper_live.cli.logs import LOG_FORMATS, configure_logging
from whisper_live.compat.flags import WhisperLiveFlags, pinned_model
from whisper_live.errors import OptionError
from whisper_live.recognition.languages import language_tag
from whisper_live.runtime.options import option
from whisper_live.server.access.keys import read_keys
from whisper_live.server.hosting.listen import serve
from whisper_live.server.hosting.supervisor import supervise, worker_count
from whisper_live.server.settings import ServerSettings

_logging = partial(option, "logging")
_NEEDED_FLAGS = {"ssl_keyfile": "ssl_certfile", "wyoming_host": "wyoming_port", "open_metrics_port": "metrics_port"}
"""Each of these flags would do nothing without the other."""


@dataclass(frozen=True, slots=True)
class LogFlags:
    log_format: str = _logging("text", "the format of the log on standard error", choices=LOG_FORMATS)
    log_level: str = _logging("info", "no level logs transcripts", choices=("debug", "info", "warning", "error"))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, ServerSettings, LogFlags, WhisperLiveFlags)


def run(arguments: argparse.Namespace) -> int:
    settings = settings_from(arguments)
    setup = partial(configure_logging, arguments.log_format, arguments.log_level)
    setup()
    if workers := worker_count(settings):
        supervise(replace(settings, workers=workers), setup)
    else:
        serve(settings, reloads_keys=True)
    return 0


def settings_from(arguments: argparse.Namespace) -> ServerSettings:
    for flag, needed in _NEEDED_FLAGS.items():
        if getattr(arguments, flag) and not getattr(arguments, needed):
            raise OptionError(f"--{flag} needs --{needed}")
    if arguments.open_metrics_port and arguments.metrics_port in (
        arguments.port,
        arguments.enable_rest and arguments.rest_port,
    ):
        raise OptionError("--open_metrics_port needs a --metrics_port that serves nothing else")
    if arguments.api_key and arguments.api_key_file:
        raise OptionError("Give the key with --api_key or with --api_key_file, not both")
    backend, model = pinned_model(
        arguments.backend, arguments.model, arguments.faster_whisper_custom_model_path, arguments.trt_model_path
    )
    settings = from_flags(
        ServerSettings,
        arguments,
        backend=backend,
        model=model,
        single_model=not arguments.no_single_model,
        language=tuple(dict.fromkeys(filter(None, map(language_tag, arguments.language)))),
        rest_port=arguments.rest_port if arguments.enable_rest else None,
        metrics_port=arguments.metrics_port or None,
        max_connection_time=arguments.max_connection_time or None,
    )
    if settings.needs_key:
        return replace(settings, keys=read_keys(settings))
    for name in "API_KEY", "API_KEY_FILE", "KEYS_FILE":
        # It is empty, most likely because a script failed to look the secret up.
        if PREFIX + name in os.environ:
            raise OptionError(f"{PREFIX}{name} is empty. Give it a value, or unset it to serve without a key")
    return settings
