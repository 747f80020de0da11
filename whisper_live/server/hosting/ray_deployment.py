"""The server as an application of Ray Serve."""

import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ray import serve
from ray.serve.config import RequestRouterConfig
from ray.serve.request_router import FIFOMixin, RequestRouter

from whisper_live.server.hosting.ray_replica import Replica
from whisper_live.server.hosting.ray_scaling import Scaling
from whisper_live.server.settings import ServerSettings

_MAX_REQUESTS = 100_000
"""So high that Ray never queues a request. The service does its own admission, and refuses a client at once."""
_CLOSING_S = 5.0
"""The time that Ray gives a stopping replica beyond --drain_s."""
_REPLICAS_COMPARED = 8
"""Ray asks each of these for its sessions, so more would slow every connection down."""


class FewestSessions(FIFOMixin, RequestRouter):  # type: ignore[misc]
    """Routes to the replica with the fewest sessions. Ray's own router would first fill those on the proxy's node."""

    async def choose_replicas(self, candidate_replicas: list[Any], pending_request: Any = None) -> list[list[Any]]:
        """Offer some replicas in random order. Ray asks each for its number of sessions, and picks the emptiest."""
        offered = random.sample(candidate_replicas, min(len(candidate_replicas), _REPLICAS_COMPARED))
        # A proxy caches those numbers for 10 s, in which it misses every session that another node's proxy has placed.
        for replica in offered:
            self.replica_queue_len_cache.invalidate_key(replica.replica_id)
        return [offered]


def application(settings: ServerSettings, scaling: Scaling, configure_logging: Callable[[], None]) -> Any:
    """What `ray.serve.run` takes. Each replica calls `configure_logging` in its own process."""
    deployment = serve.deployment(
        serve.ingress()(Replica),
        ray_actor_options={"num_cpus": scaling.cpus_per_replica, "num_gpus": scaling.gpus_per_replica},
        max_ongoing_requests=_MAX_REQUESTS,
        request_router_config=RequestRouterConfig(request_router_class=FewestSessions),
        # A session is one request for as long as it lasts. Their number is steady, so a short average will do.
        autoscaling_config={
            "min_replicas": scaling.min_replicas,
            "max_replicas": scaling.max_replicas,
            "target_ongoing_requests": scaling.sessions_per_replica,
            "metrics_interval_s": 1,
            "look_back_period_s": 2,
            "upscale_delay_s": 2,
            "downscale_delay_s": scaling.scale_down_s,
        },
        health_check_period_s=2,
        graceful_shutdown_wait_loop_s=0.5,
        graceful_shutdown_timeout_s=settings.drain_s + _CLOSING_S,
        logging_config={"enable_access_log": False},
    )
    device = settings.device or ("cuda" if scaling.gpus_per_replica else "cpu")
    return deployment.bind(replace(settings, device=device, threads=scaling.cpus_per_replica), configure_logging)
