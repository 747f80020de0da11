"""Native clients on the paths that Flux and Vosk have taken since the first release."""

import json

import pytest
from websockets import ConnectionClosed
from websockets.sync.client import connect

from tests.protocols.adapters import THANKS, says
from tests.servers import thread_server
from whisper_live.server.routes import shared_paths

HELLO = json.dumps({"uid": "native", "language": "en"})


@pytest.mark.parametrize(("path", "hello"), [("/v2/listen", HELLO), ("/vosk?token=any", HELLO.encode())])
def test_a_native_client_is_served(server_url, path, hello):
    with connect(server_url + path) as connection:
        for message in hello, THANKS.audio.tobytes(), "END_OF_AUDIO":
            connection.send(message)
        ready, *_, last = map(json.loads, connection)
    assert (ready["message"], says(last["segments"][0]["text"], THANKS.text)) == ("SERVER_READY", True)


def test_a_full_server_answers_each_client_in_its_own_protocol(monkeypatch):
    with thread_server(max_clients=1) as url, connect(f"{url}/vosk") as first:
        first.send(bytes(3200))
        assert json.loads(first.recv()) == {"partial": ""}
        for path in "/vosk", "/v2/listen":
            with connect(url + path) as native:
                native.send(HELLO)
                assert json.loads(native.recv())["status"] == "WAIT"
        monkeypatch.setattr(shared_paths, "HANDSHAKE_WAIT_S", 0.01)  # A client that stays silent is taken for Vosk's.
        for path in "/vosk", "/vosk?language=en":
            with connect(url + path) as vosk, pytest.raises(ConnectionClosed, match=r"1013.*limit of 1 clients"):
                vosk.recv()
