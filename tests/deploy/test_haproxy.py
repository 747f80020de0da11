import os

import httpx
import psutil
import pytest
import yaml

from tests.deploy.replicas import faults
from tests.deploy.replicas.proxy import HAPROXY, haproxy
from tests.deploy.support import assert_whole, endless_scripts
from tests.servers import ROOT, http_url

pytestmark = pytest.mark.skipif(not HAPROXY, reason="haproxy is not installed")


async def test_with_tls_and_a_prefix_streams_spread_and_outlive_a_kill_and_a_drain(tmp_path):
    assert_whole(await faults.behind_haproxy(tmp_path, endless_scripts()))


@pytest.mark.parametrize(("tls", "prefix"), [(True, "/speech"), (False, "")])
def test_routes(tmp_path, server_url, tls, prefix):
    with haproxy(tmp_path, ["127.0.0.1"], httpx.URL(server_url).port, tls, prefix) as proxy:
        proxy.wait_for_replicas(1)
        with httpx.Client(verify=proxy.trust or True, follow_redirects=True) as client:
            url = http_url(proxy.url)
            assert client.get(f"{url}/ready?token=secret").json() == {"ready": True}
            page = client.get(f"{url}?language=de")
            assert (page.url.path, page.url.query) == (f"{prefix}/", b"language=de")
            assert page.text == client.get(http_url(server_url)).text
            assert client.get(f"{url}/metrics").status_code == 404
            if prefix:
                assert client.get(f"{url}ready").status_code == 404
                assert client.get(f"{url.removesuffix(prefix)}/ready").status_code == 404
    log = proxy.log_file.read_text()
    assert "/ready" in log
    assert "secret" not in log


def test_as_compose_starts_it_the_proxy_reads_a_private_key_and_then_gives_up_root(tmp_path, server_url):
    if os.geteuid():
        pytest.skip("only root can start it as root")
    service = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]["proxy"]
    assert service["user"] == "root"
    with haproxy(tmp_path, ["127.0.0.1"], httpx.URL(server_url).port, run_as=service["environment"]["RUN_AS"]) as proxy:
        proxy.wait_for_replicas(1)
        assert psutil.Process(proxy.process.pid).username() == "haproxy"
