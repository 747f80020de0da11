"""Tests on a real cluster. test_ray.py runs this file in a network namespace."""

import httpx
import pytest
import websockets

from tests.deploy.replicas import faults
from tests.deploy.replicas.ray_cluster import ray_cluster, ray_server
from tests.deploy.support import assert_whole, endless_scripts
from tests.servers import http_url, until


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def server(cluster):
    with ray_server("--address", cluster.address, *faults.RAY_FLAGS) as server:
        yield server
        print(server.log)


async def test_the_key_is_asked_for(server):
    assert httpx.get(http_url(server.url, "/ready")).json() == {"ready": True}
    assert httpx.get(http_url(server.url, "/metrics")).status_code == 401
    with pytest.raises(websockets.InvalidStatus, match="401"):
        await websockets.connect(server.url)


def test_a_proxy_that_already_listens_elsewhere_is_refused(cluster, server):
    port = server.url.rpartition(":")[2]
    with (
        pytest.raises(AssertionError, match=f"already runs on this cluster, with --port {port},"),
        ray_server("--address", cluster.address),
    ):
        pass
    assert httpx.get(http_url(server.url, "/metrics")).status_code == 401, "the running server was left alone"


async def test_streams_spread_and_outlive_a_scale_down_and_a_kill(cluster, server):
    assert_whole(await faults.on_ray(cluster, server, endless_scripts()))


def test_sigterm_removes_the_replicas(cluster, server):
    server.process.terminate()
    assert server.process.wait(60) == 0, server.log
    until(lambda: not any(cluster.replicas()))
    assert faults.KEY not in server.log
