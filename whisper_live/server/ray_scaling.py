"""How many replicas run on Ray Serve, and what each one gets. Ray need not be installed for this."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from whisper_live.errors import OptionError
from whisper_live.server.settings import ServerSettings

SCALE_DOWN_S = 300.0
MOST_CPUS = 4
SESSIONS_PER_CPU = 2
SESSIONS_PER_GPU = 100


@dataclass(frozen=True, slots=True)
class Scaling:
    min_replicas: int
    max_replicas: int
    sessions_per_replica: float
    cpus_per_replica: int
    gpus_per_replica: float
    scale_down_s: float


def plan(
    settings: ServerSettings,
    nodes: Sequence[Mapping[str, float]],
    min_replicas: int = 1,
    max_replicas: int | None = None,
    sessions_per_replica: float | None = None,
    gpus_per_replica: float | None = None,
    scale_down_s: float = SCALE_DOWN_S,
) -> Scaling:
    """Fill in what the operator left open, from each node's resources as Ray counts them."""
    gpus = gpus_per_replica
    if gpus is None:
        gpus = float(settings.device == "cuda" or (settings.device is None and any(n.get("GPU") for n in nodes)))
    if not gpus and settings.device == "cuda":
        raise OptionError("--device cuda needs a --gpus_per_replica above 0")

    # A node's cores are divided among its GPUs' replicas, so that no GPU idles for want of them.
    shares = [n.get("CPU", 0) * (gpus / n["GPU"] if gpus else 1) for n in nodes if n.get("GPU", 0) >= gpus]
    cpus = settings.threads or max(1, int(min(MOST_CPUS, max(shares, default=MOST_CPUS))))
    per_gpu = int(1 / gpus) if gpus else 0
    room = sum(int(min(n.get("CPU", 0) / cpus, n.get("GPU", 0) * per_gpu if gpus else math.inf)) for n in nodes)
    # With --max_replicas the operator vouches for nodes that Ray's autoscaler has yet to add.
    if max_replicas is None and room < max(min_replicas, 1):
        raise OptionError(
            f"The cluster has room for {room} replicas with {cpus} CPUs and {gpus:g} GPUs each, and "
            f"{max(min_replicas, 1)} must run. Lower --threads, --gpus_per_replica or --min_replicas; "
            "or give --max_replicas, to wait for more nodes"
        )
    if max_replicas is not None and max_replicas < min_replicas:
        raise OptionError("--max_replicas is below --min_replicas")
    sessions = sessions_per_replica or (SESSIONS_PER_GPU * gpus if gpus else SESSIONS_PER_CPU * cpus)
    return Scaling(min_replicas, max_replicas or room, sessions, cpus, gpus, scale_down_s)
