"""How many replicas run on Ray Serve, and what each one gets. Ray need not be installed for this."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from whisper_live.errors import OptionError
from whisper_live.runtime.options import option
from whisper_live.server.settings import ServerSettings

_MOST_CPUS = 4
"""The most cores that a replica gets by default."""
_SESSIONS_PER_CPU = 2
"""On a CPU, Ray adds a replica above this many sessions for each core."""
_SESSIONS_PER_GPU = 80
"""A replica is one Python process behind a Python proxy, and each fills a core at about this many streams."""

_ray = partial(option, "Ray")


@dataclass(frozen=True, slots=True)
class RayOptions:
    address: str | None = _ray(
        None, "a cluster's head, or auto; by default RAY_ADDRESS, or else a cluster started here"
    )
    detach: bool = _ray(False, "exit once the server runs, and leave it running on the cluster")
    min_replicas: int = _ray(1, "the fewest replicas", "N")
    max_replicas: int | None = _ray(None, "by default as many as the cluster holds now", "N", least=1)
    sessions_per_replica: int | None = _ray(
        None,
        f"add a replica above this average; by default {_SESSIONS_PER_GPU} for a GPU, {_SESSIONS_PER_CPU} for a core",
        "N",
        least=1,
    )
    gpus_per_replica: float | None = _ray(None, "such as 0.5; by default 1 if the cluster has GPUs", "SHARE", most=1)
    scale_down_s: float = _ray(300.0, "drain a replica that has not been needed for this long", "S")


@dataclass(frozen=True, slots=True)
class Scaling:
    min_replicas: int
    max_replicas: int
    sessions_per_replica: float
    cpus_per_replica: int
    gpus_per_replica: float
    scale_down_s: float


def plan(settings: ServerSettings, nodes: Sequence[Mapping[str, float]], options: RayOptions) -> Scaling:
    """Fill in what the operator left open, from each node's resources as Ray counts them."""
    gpus, min_replicas, max_replicas = options.gpus_per_replica, options.min_replicas, options.max_replicas
    if gpus is None:
        gpus = float(settings.device == "cuda" or (settings.device is None and any(n.get("GPU") for n in nodes)))
    if not gpus and settings.device == "cuda":
        raise OptionError("--device cuda needs a --gpus_per_replica above 0")

    # A node's cores are divided among its GPUs' replicas, so that every GPU can have one.
    shares = [n.get("CPU", 0) * (gpus / n["GPU"] if gpus else 1) for n in nodes if n.get("GPU", 0) >= gpus]
    cpus = settings.threads or max(1, int(min(_MOST_CPUS, max(shares, default=_MOST_CPUS))))
    per_gpu = int(1 / gpus) if gpus else 0
    room = sum(int(min(n.get("CPU", 0) / cpus, n.get("GPU", 0) * per_gpu if gpus else math.inf)) for n in nodes)
    # With --max_replicas there may be too few nodes now, because Ray's autoscaler can add more.
    if max_replicas is None and room < max(min_replicas, 1):
        raise OptionError(
            f"The cluster has room for {room} replicas with {cpus} CPUs and {gpus:g} GPUs each, and "
            f"{max(min_replicas, 1)} must run. Lower --threads, --gpus_per_replica or --min_replicas; "
            "or give --max_replicas, to wait for more nodes"
        )
    if max_replicas is not None and max_replicas < min_replicas:
        raise OptionError("--max_replicas is below --min_replicas")
    sessions = options.sessions_per_replica or (_SESSIONS_PER_GPU * gpus if gpus else _SESSIONS_PER_CPU * cpus)
    return Scaling(min_replicas, max_replicas or room, sessions, cpus, gpus, options.scale_down_s)
