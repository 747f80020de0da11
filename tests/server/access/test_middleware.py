import json
import os
import ssl
import subprocess

import httpx
import psutil
import pytest
import websockets
from starlette.requests import HTTPConnection

from tests.servers import free_port, http_url, metric, process_server, talk, thread_server
from tests.support import sample
from whisper_live import __version__
from whisper_live.server.access.origins import Origins
from whisper_live.server.app import SOCKETS, UPLOADS
from whisper_live.server.hosting.listen import warn_if_open
from whisper_live.server.settings import Hooks, ServerSettings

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


async def test_without_a_key_other_sites_are_refused_on_every_route_and_logged_once(backend, caplog):
    with thread_server() as url:
        for origin in http_url(url), "http://localhost:3000", "chrome-extension://abc":
            assert await statuses(url, {"Origin": origin}) == {101, 200, 400}
        assert await statuses(url, {"Origin": "https://other.example"}) == {403}
        rebound = {"Host": "rebound.example", "Origin": "http://rebound.example"}
        refusals = [httpx.post(http_url(url, path), headers=rebound) for path in UPLOADS]
        refusals += [httpx.get(http_url(url, path), headers={"Host": "rebound.example"}) for path in ("/", "/metrics")]
        assert {(each.status_code, "--allowed_origins" in each.text) for each in refusals} == {(403, True)}
        for path in "/health", "/watch/abc", "/page/watch.js":
            assert httpx.get(http_url(url, path), headers=rebound).status_code == 200
    logged = [message.split()[2] for message in caplog.messages if "--allowed_origins" in message]
    assert logged == ["https://other.example", "http://rebound.example"]


BROWSER = {"user-agent": "Mozilla/5.0"}
NETWORK, LISTED = {"host": "0.0.0.0"}, {"allowed_origins": ("https://a.example",)}


@pytest.mark.parametrize(
    ("settings", "request_line", "origin", "headers", "accepted"),
    [
        ({}, "WS ws://[::1]:9090", "http://[::1]:9090", BROWSER, True),
        ({}, "WS ws://localhost", "http://[::1]:3000", BROWSER, True),
        ({}, "WS ws://localhost", "http://localhost.a.example", BROWSER, False),
        ({}, "WS ws://localhost", "http://127.0.0.1.a.example", BROWSER, False),
        ({}, "WS ws://localhost", "null", BROWSER, False),
        ({}, "WS ws://localhost", "http://192.168.1.9", BROWSER, False),
        (LISTED, "WS ws://localhost", "moz-extension://1f3a", BROWSER, True),
        (LISTED, "WS ws://localhost", "https://a.example", BROWSER, True),
        ({"cors_origins": ("https://a.example",)}, "POST http://localhost", "https://a.example", BROWSER, True),
        ({"cors_origins": ("*",)} | LISTED, "POST http://localhost", "https://b.example", BROWSER, False),
        # Our own page, and pages that pass for it.
        (NETWORK, "WS ws://192.168.1.9:9090", "http://192.168.1.9:9090", BROWSER, True),
        (NETWORK, "WS ws://box.local:9090", "http://box.local:9090", BROWSER, True),
        (NETWORK, "WS ws://a.example:9090", "http://a.example:9090", BROWSER, False),
        (NETWORK, "POST https://a.example", "http://a.example", {}, False),
        (NETWORK, "GET https://a.example", None, BROWSER, False),
        ({}, "WS ws://a.example:9090", "http://a.example:9090", {}, False),
        # Behind a proxy.
        ({}, "WS wss://a.example", "https://a.example", BROWSER, True),
        ({}, "GET https://a.example", None, BROWSER | {"sec-fetch-site": "none"}, True),
        (LISTED, "GET http://a.example", None, BROWSER, True),
        # Programs.
        ({}, "WS ws://a.example", None, {}, True),
        ({}, "POST http://a.example", None, {}, True),
        ({}, "GET http://server:9090", None, {}, True),
        (NETWORK, "GET http://a.example", None, {}, True),
        (NETWORK, "WS ws://a.example:9090", "http://a.example:9090", {}, True),
        # With a key.
        ({"api_key": (KEY,)}, "WS ws://localhost", "https://b.example", BROWSER, True),
        ({"api_key": (KEY,)} | LISTED, "WS ws://b.example", "http://b.example", BROWSER, False),
        ({"api_key": (KEY,)} | LISTED, "GET http://b.example", None, {}, True),
    ],
)
def test_which_pages_may_use_the_server(settings, request_line, origin, headers, accepted):
    method, scheme, host = request_line.replace("://", " ").split()
    headers = [
        (name.encode(), value.encode()) for name, value in (headers | {"host": host, "origin": origin}).items() if value
    ]
    scope = {"type": "websocket"} if method == "WS" else {"type": "http", "method": method}
    connection = HTTPConnection(scope | {"scheme": scheme, "headers": headers})
    assert (Origins(ServerSettings(**settings)).refused_site(connection) is None) == accepted


@pytest.mark.parametrize(
    ("settings", "address"),
    [({}, "127.0.0.2"), ({"api_key": KEY}, "127.0.0.1"), ({"api_key": KEY, "wyoming_host": "127.0.0.3"}, "127.0.0.3")],
)
def test_wyoming_follows_the_host_only_if_there_is_no_key(backend, settings, address):
    port = free_port()
    with thread_server(host="127.0.0.2", wyoming_port=port, **settings):
        assert [each.laddr.ip for each in psutil.Process().net_connections() if each.laddr.port == port] == [address]


def test_listening_beyond_loopback_without_a_key_is_warned_of(caplog):
    for address, key in [("127.0.0.1", None), ("::1", None), ("0.0.0.0", KEY), ("0.0.0.0", None)]:
        warn_if_open(address, key)
    assert ["with no key" in message for message in caplog.messages] == [True]
