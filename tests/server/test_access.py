import json
import os
import ssl
import subprocess

import httpx
import pytest
import websockets

from tests.servers import free_port, http_url, process_server, talk, thread_server
from tests.support import sample
from whisper_live.server.listen import warn_if_open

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
        assert {json.loads(line)["level"] for line in server.log.splitlines()} == {"info"}


async def test_a_browser_gets_its_subprotocol_back(server_url):
    async with websockets.connect(server_url, subprotocols=["bearer", KEY]) as connection:
        assert connection.subprotocol == "bearer"


def test_the_rate_limit_and_the_port_for_metrics(backend):
    port = free_port()
    with thread_server(rate_limit_rpm=2, metrics_port=port) as url:
        assert [httpx.get(http_url(url, "/v1/models")).status_code for _ in range(3)] == [200, 200, 429]
        assert httpx.get(http_url(url, "/health")).status_code == 200
        assert "whisperlive_connections_active" in httpx.get(f"http://127.0.0.1:{port}/").text
        assert httpx.get(f"http://127.0.0.1:{port}/v1/models").status_code == 404


def test_listening_beyond_loopback_without_a_key_is_warned_of(caplog):
    for address, key in [("127.0.0.1", None), ("::1", None), ("0.0.0.0", KEY), ("0.0.0.0", None)]:
        warn_if_open(address, key)
    assert ["no --api_key" in message for message in caplog.messages] == [True]
