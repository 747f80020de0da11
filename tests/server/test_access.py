import json
import os
import ssl
import subprocess

import httpx
import pytest
import websockets

from tests.servers import free_port, http_url, metric, process_server, talk, thread_server
from tests.support import sample
from whisper_live import __version__
from whisper_live.server.app import SOCKETS, UPLOADS
from whisper_live.server.listen import warn_if_open
from whisper_live.server.settings import Hooks

KEY = "s3cret-key"


async def test_a_key_guards_all_but_the_probes_over_tls_and_is_never_logged(tmp_path):
    certificate, private, key_file = (tmp_path / name for name in ("cert.pem", "key.pem", "api.key"))
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", private, "-out", certificate]
    subprocess.run([*request, *subject], check=True, capture_output=True)
    key_file.write_text(f"\ufeff{KEY}\r\n")
    tls = ssl.create_default_context(cafile=certificate)
    environment = os.environ | {"WHISPER_LIVE_API_KEY_FILE": str(key_file), "WHISPER_LIVE_LOG_FORMAT": "json"}
    flags = "--ssl_certfile", certificate, "--ssl_keyfile", private, "--log_level", "debug"
    with process_server(*flags, env=environment) as server, httpx.Client(verify=tls) as client:
        for path, connect in [
            ("", {"additional_headers": {"Authorization": f"Bearer {KEY}"}}),
            (f"/ws?token={KEY}", {}),
            ("", {"subprotocols": ["bearer", KEY]}),
        ]:
            heard = await talk(server.url + path, sample("thanks").audio, connect={"ssl": tls} | connect, hf_token=KEY)
            assert "Thank" in heard.text
        for path in ("", f"?token={KEY}x", "?token=%ff"):
            with pytest.raises(websockets.InvalidStatus, match="401"):
                await websockets.connect(server.url + path, ssl=tls)
        codes = [
            client.get(http_url(server.url, path)).status_code
            for path in ("/health", "/ready", "/metrics", "/v1/models")
        ]
        assert codes == [200, 200, 401, 401]
        assert 'reason="auth"} 5.0' in client.get(http_url(server.url, f"/metrics?token={KEY}")).text
        assert KEY not in server.log
        assert {json.loads(line)["level"] for line in server.log.splitlines()} - {"debug"} == {"info"}


async def test_a_browser_gets_its_subprotocol_back(server_url):
    async with websockets.connect(server_url, subprotocols=["bearer", KEY]) as connection:
        assert connection.subprotocol == "bearer"


def test_the_product_and_its_version_are_shown(backend, caplog):
    with caplog.at_level("INFO"), thread_server(api_key=KEY) as url:
        health = httpx.get(http_url(url, "/health")).json()
        assert metric(url, "build_info", KEY, product="whisper-live-server", version=__version__) == 1
    assert health == {"status": "ok", "product": "whisper-live-server", "version": __version__}
    assert f"Starting whisper-live-server {__version__}" in caplog.messages


def test_the_rate_limit_and_the_port_for_metrics(backend):
    port = free_port()
    with thread_server(rate_limit_rpm=2, metrics_port=port) as url:
        assert [httpx.get(http_url(url, "/v1/models")).status_code for _ in range(3)] == [200, 200, 429]
        assert httpx.get(http_url(url, "/health")).status_code == 200
        assert "whisperlive_connections_active" in httpx.get(f"http://127.0.0.1:{port}/").text
        assert httpx.get(f"http://127.0.0.1:{port}/v1/models").status_code == 404


async def statuses(url, headers):
    """The HTTP status of each route that transcribes or lists models."""
    found = set()
    for path in SOCKETS:
        try:
            async with websockets.connect(url + path, additional_headers=headers):
                found.add(101)
        except websockets.InvalidStatus as refusal:
            found.add(refusal.response.status_code)
    found.add(httpx.get(http_url(url, "/v1/models"), headers=headers).status_code)
    return found | {httpx.post(http_url(url, path), headers=headers).status_code for path in UPLOADS}


async def test_the_operators_check_and_the_allowed_origins_guard_every_route(backend):
    def check(connection, request):
        return None if request.headers.get("X-Team") == "blue" else connection.respond(401, "wrong team")

    team, accepted = {"X-Team": "blue"}, {101, 200, 400}  # The uploads are empty.
    origins = "https://Notes.example/", "moz-extension://*"
    with thread_server(hooks=Hooks(websocket_auth=check), allowed_origins=origins) as url:
        assert (await statuses(url, {}), await statuses(url, team)) == ({401}, accepted)
        for origin in "https://notes.example", "moz-extension://1f3a", http_url(url):
            assert await statuses(url, team | {"Origin": origin}) == accepted
        for origin in "https://notes.example.test", "http://notes.example", "null", "http://127.0.0.1:1":
            assert await statuses(url, team | {"Origin": origin}) == {403}
        assert httpx.get(http_url(url, "/ready")).status_code == 200


async def test_without_allowed_origins_the_first_other_site_is_logged(backend, caplog):
    with thread_server() as url:
        for origin in http_url(url), "https://first.example", "https://second.example":
            async with websockets.connect(url, origin=origin):
                pass
    assert ["first.example" in message for message in caplog.messages if "--allowed_origins" in message] == [True]


def test_listening_beyond_loopback_without_a_key_is_warned_of(caplog):
    for address, key in [("127.0.0.1", None), ("::1", None), ("0.0.0.0", KEY), ("0.0.0.0", None)]:
        warn_if_open(address, key)
    assert ["no --api_key" in message for message in caplog.messages] == [True]
