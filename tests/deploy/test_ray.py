import subprocess
import sys
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import pytest

from tests.deploy.support import isolated
from tests.servers import ROOT
from whisper_live.cli.main import main
from whisper_live.errors import OptionError
from whisper_live.server.hosting.ray_scaling import RayOptions, plan
from whisper_live.server.settings import ServerSettings

CPU_NODE, GPU_NODE = {"CPU": 16}, {"CPU": 12, "GPU": 4}


@pytest.mark.timeout(600)
def test_on_a_cluster_of_two_nodes(tiny_files):
    pytest.importorskip("ray")
    inner = [sys.executable, "-m", "pytest", "-xq", "--durations=5", Path(__file__).with_name("on_ray.py")]
    assert subprocess.run(isolated(*inner), cwd=ROOT).returncode == 0


@pytest.mark.parametrize(
    ("nodes", "settings", "options", "replicas_cpus_gpus"),
    [
        ([CPU_NODE, {"CPU": 2}, {}], {}, {}, (4, 4, 0)),
        ([{"CPU": 2}], {}, {}, (1, 2, 0)),
        ([CPU_NODE], {"threads": 8}, {}, (2, 8, 0)),
        ([CPU_NODE, GPU_NODE], {}, {}, (4, 3, 1)),
        ([CPU_NODE, GPU_NODE], {}, {"gpus_per_replica": 0.5}, (8, 1, 0.5)),
        ([{"CPU": 64, "GPU": 1}], {}, {"gpus_per_replica": 0.1}, (10, 4, 0.1)),
        ([{"CPU": 64, "GPU": 4}], {}, {"gpus_per_replica": 0.4}, (8, 4, 0.4)),
        ([CPU_NODE, GPU_NODE], {"device": "cpu"}, {}, (7, 4, 0)),
        ([{}], {"device": "cuda"}, {"max_replicas": 50}, (50, 4, 1)),
    ],
)
def test_the_defaults_fill_the_cluster(nodes, settings, options, replicas_cpus_gpus):
    scaling = plan(ServerSettings(**settings), nodes, RayOptions(**options))
    assert (scaling.max_replicas, scaling.cpus_per_replica, scaling.gpus_per_replica) == replicas_cpus_gpus


@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [
        ({"device": "cuda"}, {}, "room for 0 replicas"),
        ({}, {"min_replicas": 5}, "room for 4 replicas"),
        ({}, {"min_replicas": 3, "max_replicas": 2}, "below --min_replicas"),
        ({"device": "cuda"}, {"gpus_per_replica": 0}, "above 0"),
    ],
)
def test_what_cannot_run_is_refused_rather_than_waited_for(settings, options, cause):
    with pytest.raises(OptionError, match=cause):
        plan(ServerSettings(**settings), [CPU_NODE], RayOptions(**options))


@pytest.mark.parametrize("flags", ["--wyoming_port 10300", "--enable_rest", "--gpus 1", "--port 0", "--detach"])
def test_flags_that_would_do_nothing_are_refused(flags, capsys, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setitem(sys.modules, "ray", None)  # Out here it must not start, whatever becomes of the check.
    assert main(["ray", *flags.split()]) == 1
    assert f"whisper-live ray: {flags.split()[0]}" in capsys.readouterr().err


@pytest.mark.parametrize("cached", [{1: 4}, {0: 3, 1: 2}], ids=["one has expired", "one is out of date"])
async def test_the_emptiest_replica_is_chosen_whatever_counts_the_proxy_has_cached(cached):
    common = pytest.importorskip("ray.serve._private.common")
    from whisper_live.server.hosting.ray_deployment import FewestSessions

    deployment = common.DeploymentID("Replica")
    router = FewestSessions(deployment, common.DeploymentHandleSource.PROXY, use_replica_queue_len_cache=True)
    replicas = [
        Mock(
            replica_id=common.ReplicaID(str(n), deployment),
            max_ongoing_requests=9,
            get_queue_len=AsyncMock(return_value=n),
        )
        for n in (3, 4)
    ]
    router._replicas = {replica.replica_id: replica for replica in replicas}
    for index, count in cached.items():
        router.on_new_queue_len_info(replicas[index].replica_id, count)

    (candidates,) = await router.choose_replicas(replicas)
    assert await router._select_from_candidate_replicas(candidates, 0) is replicas[0]
