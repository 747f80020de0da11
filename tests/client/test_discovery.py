"""With no --url, nothing goes to a program on the default port until it has answered as this product."""

from contextlib import nullcontext
from functools import partial

import pytest
import soundfile

from tests.client.scripted import count, counting, health, scripted
from whisper_live.cli.main import main, run_command
from whisper_live.client.connection import Endpoint
from whisper_live.compat import run_client as whisperlive_client


@pytest.fixture(autouse=True)
def _a_recording_and_a_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WHISPER_LIVE_API_KEY", "secret")
    soundfile.write("talk.wav", counting(3) + 5000, 16_000)


def test_our_server_is_used_and_named(server_url, monkeypatch, capsys):
    monkeypatch.setattr("whisper_live.cli.client_common.DEFAULT_URL", server_url.replace("127.0.0.1", "localhost"))
    assert main(["transcribe", "talk.wav"]) == 0
    assert f"Using the server at {server_url}" in capsys.readouterr().err


@pytest.mark.parametrize(("status", "body"), [(200, "<html>"), (200, '{"status": "ok"}'), (404, "[]")])
def test_another_program_gets_neither_the_audio_nor_the_key(status, body, monkeypatch, capsys):
    def answer(socket, request):
        requests.append(request)
        return socket.respond(status, body)

    requests = []
    with scripted(count, process_request=answer) as (other, _), scripted(count) as (local, _):
        monkeypatch.setattr("whisper_live.cli.client_common.DEFAULT_URL", other)
        monkeypatch.setattr("whisper_live.compat.run_client.DEFAULT_URL", other)
        monkeypatch.setattr("whisper_live.api.local_endpoint", lambda *_, **__: nullcontext(Endpoint(local)))
        assert main(["transcribe", "talk.wav"]) == 0
        assert run_command(whisperlive_client, "run_client.py", ["-f", "talk.wav"]) == 1
    assert [(each.path, "secret" in str(each.headers)) for each in requests] == [("/health", False)] * 2
    assert "runs in this process" in capsys.readouterr().err


def test_a_program_that_takes_over_the_port_in_an_outage_gets_nothing(monkeypatch):
    def answer(socket, request):
        return socket.respond(200, "<html>") if handshakes and request.path == "/health" else health(socket, request)

    with scripted(partial(count, words=1), process_request=answer) as (url, handshakes):
        monkeypatch.setattr("whisper_live.cli.client_common.DEFAULT_URL", url)
        assert main(["transcribe", "talk.wav", "--retry_seconds", "0.3"]) == 1
    assert len(handshakes) == 1
