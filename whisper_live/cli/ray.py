"""Run the server on Ray Serve, with as many replicas as the live sessions need.

It takes the flags of `serve`, and each flag can come from an environment variable as there.
"""

import argparse
import importlib.util
import logging
import os
import re
import threading
from contextlib import ExitStack
from functools import partial

from whisper_live import __version__
from whisper_live.cli import serve as serve_command
from whisper_live.cli.flags import add_flags, from_flags
from whisper_live.cli.logs import configure_logging
from whisper_live.errors import ModelError, OptionError
from whisper_live.server.hosting import ray_scaling
from whisper_live.server.hosting.listen import stop_on_signals
from whisper_live.server.metrics import PRODUCT
from whisper_live.server.settings import ServerSettings

logger = logging.getLogger(__name__)

APPLICATION = "whisper-live"
_NOT_ON_RAY = {
    "wyoming_port": "--wyoming_port does not work on Ray, whose proxy speaks only HTTP",
    "rest_port": "--enable_rest does not work on Ray: HTTP is on the main port",
    "metrics_port": "--metrics_port does not work on Ray: see `ray start --metrics-export-port`",
    "workers": "--workers does not work on Ray, where each replica is one process",
    "gpus": "--gpus does not work on Ray, which gives each replica its GPU: see --gpus_per_replica",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, ray_scaling.RayOptions)
    serve_command.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    settings = serve_command.settings_from(arguments)
    for name, refusal in _NOT_ON_RAY.items():
        if getattr(settings, name) != getattr(ServerSettings(), name):
            raise OptionError(refusal)
    if not settings.port:
        raise OptionError("--port 0 does not work on Ray, where all nodes listen on the same port")
    address = arguments.address or os.environ.get("RAY_ADDRESS")
    if arguments.detach and not address:
        raise OptionError("--detach needs the --address of a cluster that outlives this command")
    if not importlib.util.find_spec("ray"):
        raise OptionError("Ray is not installed. In the source folder: python install.py ray")

    # Ray reads these when it is imported.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_COLOR_PREFIX", "0")
    os.environ.setdefault("RAY_DEDUP_LOGS", "0")
    if not address:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system, the node's address is then loopback.
    configure_logging(arguments.log_format, arguments.log_level)
    _deploy(arguments, settings, address)
    return 0


def _deploy(arguments: argparse.Namespace, settings: ServerSettings, address: str | None) -> None:
    import ray
    from ray import serve

    from whisper_live.server.hosting.ray_deployment import application

    with ExitStack() as stack:
        try:
            ray.init(address or "local", logging_level="warning", **({} if address else {"include_dashboard": False}))
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            raise OptionError(f"Cannot use the Ray cluster at {address or 'this machine'}: {error}") from error
        stack.callback(ray.shutdown)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        scaling = ray_scaling.plan(settings, nodes, from_flags(ray_scaling.RayOptions, arguments))
        plan = ", ".join(f"{name} {getattr(scaling, name):g}" for name in scaling.__slots__)
        logger.info("Starting %s %s with %s", PRODUCT, __version__, plan)
        wanted: dict[str, object] = {"host": settings.host, "port": settings.port}
        for name in "ssl_certfile", "ssl_keyfile":
            wanted[name] = str(path.resolve()) if (path := getattr(settings, name)) else None
        logging_here = partial(configure_logging, arguments.log_format, arguments.log_level)
        try:
            serve.start(http_options=wanted, logging_config={"log_level": "WARNING", "enable_access_log": False})
            _check_proxy(wanted, serve.context._get_global_client().http_config)
            if not arguments.detach:
                stack.callback(serve.delete, APPLICATION)  # It returns when the replicas have drained.
            serve.run(application(settings, scaling, logging_here), name=APPLICATION)
        except (RuntimeError, ray.exceptions.RayError) as error:
            raise ModelError(f"Ray Serve could not start the server: {_cause(error)}") from error
        logger.info("Ready on %s://%s:%d", "wss" if settings.ssl_certfile else "ws", settings.host, settings.port)
        if not arguments.detach:
            with stop_on_signals(stop := threading.Event()):
                stop.wait()


def _check_proxy(wanted: dict[str, object], running: object) -> None:
    """Refuse to deploy behind a proxy that listens otherwise than asked. Ray keeps the one that it started first."""
    found = {name: getattr(running, name) for name in wanted}
    if differences := [
        f"--{name} {value}" if value else f"no --{name}" for name, value in found.items() if value != wanted[name]
    ]:
        raise OptionError(
            f"Ray Serve already runs on this cluster, with {' and '.join(differences)}, and cannot change that. "
            "Give the same here, or first stop it and all its applications with `serve shutdown`"
        )


def _cause(error: Exception) -> str:
    """The last line of a failed replica's traceback, or of Ray's own error if no replica failed."""
    from ray import serve

    status = serve.status().applications.get(APPLICATION)
    told = "".join(deployment.message for deployment in status.deployments.values()) if status else ""
    return re.sub(r"^[\w.]+Error: ", "", (told or str(error)).strip().rpartition("\n")[2])
