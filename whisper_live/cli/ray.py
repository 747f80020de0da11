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

from whisper_live.cli import serve as serve_command
from whisper_live.cli.environment import default_to_environment
from whisper_live.cli.logs import configure_logging
from whisper_live.cli.serve import number
from whisper_live.errors import ModelError, OptionError
from whisper_live.server import ray_scaling
from whisper_live.server.listen import stop_on_signals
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
    flag = parser.add_argument_group("Ray").add_argument
    actions = [
        flag("--address", help="of a cluster's head, or auto (default: RAY_ADDRESS, or else start one here)"),
        flag("--detach", action="store_true", help="exit once it runs, and leave it running on the cluster"),
        flag("--min_replicas", type=number(int, 0), default=1, metavar="N", help="default: %(default)s"),
        flag("--max_replicas", type=number(int, 1), metavar="N", help="default: as many as the cluster holds now"),
        flag(
            "--sessions_per_replica",
            type=number(int, 1),
            metavar="N",
            help="add a replica when they have more on average "
            f"(default: {ray_scaling.SESSIONS_PER_GPU} for a GPU, or {ray_scaling.SESSIONS_PER_CPU} for each core)",
        ),
        flag(
            "--gpus_per_replica",
            type=number(float, 0, 1),
            metavar="SHARE",
            help="1, a share such as 0.5, or 0 (default: 1 if the cluster has GPUs)",
        ),
        flag(
            "--scale_down_s",
            type=number(float, 0),
            default=ray_scaling.SCALE_DOWN_S,
            metavar="S",
            help="drain a replica that has been spare for this long (default: %(default)s)",
        ),
    ]
    default_to_environment(parser, actions)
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
        raise OptionError("Ray is not installed. In the source folder: pip install '.[ray]'")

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

    from whisper_live.server.ray_deployment import application

    with ExitStack() as stack:
        try:
            ray.init(address or "local", logging_level="warning", **({} if address else {"include_dashboard": False}))
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            raise OptionError(f"Cannot use the Ray cluster at {address or 'this machine'}: {error}") from error
        stack.callback(ray.shutdown)
        scaling = ray_scaling.plan(
            settings,
            [node["Resources"] for node in ray.nodes() if node["Alive"]],
            arguments.min_replicas,
            arguments.max_replicas,
            arguments.sessions_per_replica,
            arguments.gpus_per_replica,
            arguments.scale_down_s,
        )
        logger.info("Starting with %s", ", ".join(f"{k} {getattr(scaling, k):g}" for k in scaling.__slots__))
        tls = {
            name: str(path.resolve()) for name in ("ssl_certfile", "ssl_keyfile") if (path := getattr(settings, name))
        }
        logging_here = partial(configure_logging, arguments.log_format, arguments.log_level)
        try:
            serve.start(
                http_options={"host": settings.host, "port": settings.port, **tls},
                logging_config={"log_level": "WARNING", "enable_access_log": False},
            )
            if not arguments.detach:
                stack.callback(serve.delete, APPLICATION)  # It returns when the replicas have drained.
            serve.run(application(settings, scaling, logging_here), name=APPLICATION)
        except (RuntimeError, ray.exceptions.RayError) as error:
            raise ModelError(f"Ray Serve could not start the server: {_cause(error)}") from error
        logger.info("Ready on %s://%s:%d", "wss" if tls else "ws", settings.host, settings.port)
        if not arguments.detach:
            with stop_on_signals(stop := threading.Event()):
                stop.wait()


def _cause(error: Exception) -> str:
    """The last line of the traceback that Ray keeps of a replica's failure, or else of its own error."""
    from ray import serve

    status = serve.status().applications.get(APPLICATION)
    told = "".join(deployment.message for deployment in status.deployments.values()) if status else ""
    return re.sub(r"^[\w.]+Error: ", "", (told or str(error)).strip().rpartition("\n")[2])
