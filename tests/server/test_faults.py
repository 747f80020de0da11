"""Failures, overload, dead peers and shutdown."""

import asyncio
import signal
import socket
import threading
import urllib.error
import urllib.request
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np
import pytest
import websockets

from tests.servers import Talk, hello, http_url, metric, process_server, send_audio, talk, thread_server, until
from tests.support import sample, silence, words
from whisper_live.errors import DeviceLostError
from whisper_live.models.family import Plan
from whisper_live.recognition.requests import Priority
from whisper_live.server.hosting.listen import serve
from whisper_live.server.service.service import Service
from whisper_live.server.settings import Hooks, ServerSettings
from whisper_live.session.options import SessionOptions

SENTENCE = sample("sentence")
TURN = np.concatenate([sample("thanks").audio, silence(0.7)])


def status(url, path):
    try:
        with urllib.request.urlopen(http_url(url, path)) as reply:
            return reply.status
    except urllib.error.HTTPError as error:
        return error.code


@pytest.fixture
def quick_pings(monkeypatch):
    monkeypatch.setattr("whisper_live.server.hosting.listen.PING_INTERVAL_S", 0.25)


async def test_a_failure_for_one_client_is_told_to_it_and_touches_no_other(backend):
    with thread_server() as url:
        failed, fine = await asyncio.gather(talk(url, TURN, initial_prompt="fail"), talk(url, TURN))
        assert (failed.close_code, "injected" in failed.statuses("ERROR")[0]) == (1011, True)
        assert fine.text == (await talk(url, TURN)).text == " word"
        assert metric(url, "errors_total", type="transcription") == 1


async def test_an_error_is_counted_once_for_its_connection(backend):
    with thread_server() as url:
        assert (await talk(url, b"no audio" * 9999, audio_format="webm")).close_code == 1008
        assert metric(url, "errors_total", type="audio") == 1
        stereo = np.stack([TURN, TURN[::-1]], axis=1)
        assert (await talk(url, stereo, channels=2, separate_channels=True, initial_prompt="fail")).close_code == 1011
        assert metric(url, "errors_total", type="transcription") == 1


@pytest.mark.parametrize("error", [TimeoutError, StopIteration, ValueError])
async def test_a_failing_preprocessor_is_an_error_that_follows_the_text_so_far(backend, caplog, error):
    calls = []

    def fails_on_the_second_frame(samples, rate):
        calls.append(samples)
        if len(calls) > 1:
            raise error("private")
        return samples

    with thread_server(hooks=Hooks(audio_preprocessor=fails_on_the_second_frame), max_connection_time=600) as url:
        assert 'whisperlive_errors_total{type="hook"} 0.0' in httpx.get(http_url(url, "/metrics")).text
        heard = await talk(url, np.tile(TURN, 2), frame_bytes=TURN.nbytes)
        assert metric(url, "errors_total", type="hook") == 1
    [told] = heard.statuses("ERROR")
    assert (heard.text, heard.close_code, error.__name__ in told, "private" in told) == (" word", 1011, True, False)
    assert f"{error.__name__}: private" in caplog.text


async def test_a_partial_that_raises_is_logged_once_and_counted_as_failed(backend, caplog, monkeypatch):
    class BrokenForPartials(Plan):
        def __init__(self, request, *arguments):
            super().__init__(request, *arguments)
            self.broken = request.priority is Priority.PARTIAL

        def advance(self, output):
            step = super().advance(output)
            if self.broken:
                raise IndexError("injected")
            return step

    monkeypatch.setattr("whisper_live.engine.client.Plan", BrokenForPartials)
    with thread_server() as url:
        async with websockets.connect(url) as connection:
            await connection.send(hello())
            for count, piece in enumerate(np.split(SENTENCE.audio[:24000], 2), 1):
                await connection.send(piece.tobytes())
                await asyncio.to_thread(
                    until,
                    lambda count=count: metric(url, "passes_total", priority="partial", outcome="failed") >= count,
                )
            await connection.send(b"END_OF_AUDIO")
            heard = await Talk().hear(connection)
        assert not metric(url, "passes_total", priority="partial", outcome="done")
    assert (heard.close_code, bool(heard.finals), caplog.text.count("IndexError: injected")) == (1000, True, 1)


async def test_ready_is_off_while_the_model_hangs(backend, monkeypatch):
    monkeypatch.setattr("whisper_live.engine.core.STALL_S", 0.5)
    with thread_server() as url:
        await asyncio.sleep(1)
        assert status(url, "/ready") == 200, "an idle model has not stalled"
        backend.running.clear()
        speaker = asyncio.create_task(talk(url, TURN))
        await asyncio.to_thread(until, lambda: status(url, "/ready") == 503)
        backend.running.set()
        assert (await speaker).text == " word"
        until(lambda: status(url, "/ready") == 200)


async def test_freed_memory_is_returned_once_the_last_client_has_left(backend, monkeypatch):
    returns = []
    monkeypatch.setattr("whisper_live.server.service.admission.IDLE_S", 0.05)
    monkeypatch.setattr("whisper_live.server.service.admission.return_freed_memory", lambda: returns.append(True))
    with thread_server() as url:
        async with websockets.connect(url):  # One that never says what it wants does not count as a client.
            async with websockets.connect(url) as staying:
                await staying.send(hello())
                await staying.recv()
                await talk(url, TURN)
                await asyncio.sleep(0.3)
                assert not returns
            await asyncio.to_thread(until, lambda: returns)


async def test_a_lost_device_is_told_and_ends_the_server_with_an_error(backend):
    url = Future()
    with ThreadPoolExecutor(1) as thread:
        serving = thread.submit(serve, ServerSettings(port=0, model="tiny"), None, url.set_result)
        heard = await talk(url.result(60), TURN, initial_prompt="lose")
        assert heard.close_code in (1011, 1012)
        assert isinstance(serving.exception(60), DeviceLostError)


async def test_a_stalled_model_holds_its_sessions_and_newcomers_wait(backend, quick_pings):
    with thread_server(max_lag=0.5) as url:
        backend.running.clear()
        speaker = asyncio.create_task(talk(url, np.tile(TURN, 3)))
        await asyncio.to_thread(until, lambda: metric(url, "load") > 1 and metric(url, "load_level") > 0)
        refused = await talk(url, TURN)
        assert (status(url, "/health"), status(url, "/ready")) == (200, 200)
        backend.running.set()
        assert (await speaker).close_code == 1000
        assert (await speaker).finals
        await asyncio.to_thread(until, lambda: metric(url, "load") < 1)
        assert (await talk(url, TURN)).text == " word"
    [wait] = refused.messages
    assert (wait["status"], wait["uid"], type(wait["message"]), refused.close_code) == ("WAIT", "test", float, 1013)


async def test_back_pressure_outlasts_the_ping_timeout(backend, quick_pings):
    audio = np.tile(sample("unbroken").audio, 12)
    with thread_server() as url:
        backend.running.clear()
        uploading = asyncio.create_task(talk(url, audio, 64000, live=False, progress=True))
        await asyncio.to_thread(until, lambda: metric(url, "audio_processed_seconds_total") > 200)
        await asyncio.sleep(2)
        assert metric(url, "audio_processed_seconds_total") < 260
        backend.running.set()
        heard = await uploading
    assert (heard.close_code, float(heard.messages[-1]["final_until"])) == (
        1000,
        pytest.approx(len(audio) / 16000, abs=0.001),
    )


async def test_an_idle_client_stays_and_a_dead_one_frees_its_place(backend, quick_pings):
    with thread_server() as url:
        async with websockets.connect(url) as idle, websockets.connect(url, ping_interval=None) as dead:
            for connection in (idle, dead):
                await connection.send(hello())
                await connection.recv()
            dead.transport.pause_reading()
            await asyncio.to_thread(until, lambda: metric(url, "connections_active") == 1)
            dead.transport.abort()
            await send_audio(idle, TURN)
            assert (await Talk().hear(idle, lambda heard: heard.finals)).text == " word"


async def test_a_client_that_does_not_read_is_not_read_from(backend, monkeypatch):
    monkeypatch.setattr("whisper_live.server.service.driver.MAX_UNREAD_EVENTS", 8)
    with thread_server() as url:
        small = socket.socket()
        small.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        small.connect(("127.0.0.1", int(url.rpartition(":")[2])))
        async with websockets.connect(url, sock=small, ping_interval=None) as deaf:
            await deaf.send(hello(uid="x" * 256, send_last_n_segments=0, word_timestamps=True))
            deaf.transport.pause_reading()
            with suppress(TimeoutError):
                for _ in range(3000):
                    await asyncio.wait_for(deaf.send(TURN.tobytes()), 2)
            assert metric(url, "audio_processed_seconds_total") < 1500
            deaf.transport.abort()
        await asyncio.to_thread(until, lambda: metric(url, "connections_active") == 0)


async def test_sessions_that_end_abruptly_leave_nothing_behind(backend):
    async def visit(url, abruptly):
        async with websockets.connect(url) as connection:
            await connection.send(hello(audio_format="webm" if abruptly == 2 else None))
            await connection.send(b"\x1a\x45\xdf\xa3" if abruptly == 2 else TURN.tobytes())
            await connection.recv()
            if abruptly:
                connection.transport.abort()

    with thread_server() as url:
        for _ in range(3):
            await asyncio.gather(*(visit(url, n % 3) for n in range(20)))
        await asyncio.to_thread(until, lambda: metric(url, "connections_active") == 0)
        until(lambda: not [thread for thread in threading.enumerate() if thread.name == "container"])
        assert metric(url, "connections_total") == 60


async def test_fixed_limits_on_clients_and_time(backend):
    with thread_server(max_clients=1, max_connection_time=2) as url:
        async with websockets.connect(url) as connection:
            await connection.send(hello())
            await send_audio(connection, TURN)
            await connection.recv()
            assert "limit of 1 clients" in (await talk(url, b"")).close_reason
            heard = await Talk().hear(connection)
    assert (heard.text, heard.messages[-1]["message"]) == (" word", "DISCONNECT")


async def test_connections_that_send_no_handshake_are_limited_in_number_and_time(backend, monkeypatch):
    monkeypatch.setattr("whisper_live.server.service.admission.MAX_PENDING_CONNECTIONS", 1)
    monkeypatch.setattr("whisper_live.server.connection.lifecycle.HANDSHAKE_WAIT_S", 2)
    with thread_server() as url:
        async with websockets.connect(url) as mute:
            assert "limit of 1 pending" in (await talk(url, b"")).close_reason
            assert "limit of 2 s" in (await Talk().hear(mute)).statuses("ERROR")[0]


@pytest.mark.parametrize("sent", [b"", b"GET /health HT", b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"])
async def test_a_tcp_peer_that_sends_no_request_is_closed_and_a_quiet_websocket_is_not(backend, monkeypatch, sent):
    monkeypatch.setattr("whisper_live.server.hosting.keepalive.REQUEST_WAIT_S", 0.5)
    with thread_server() as url:
        async with websockets.connect(url) as quiet:
            reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
            writer.write(sent)
            if sent.endswith(b"\n"):
                await reader.readuntil(b"}")
                writer.write(b"GET")
            assert await asyncio.wait_for(reader.read(), 10) == b""
            writer.close()
            await quiet.send(hello())
            assert "SERVER_READY" in await quiet.recv()


async def test_slow_hooks_hold_up_no_other_work_in_threads(backend):
    entered, release = [], threading.Event()

    def slow(samples, rate):
        entered.append(release.wait(60))
        return samples

    service = Service(ServerSettings(model="tiny", hooks=Hooks(audio_preprocessor=slow)))
    await service.start()
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    async with service.admissions.admit() as admission, admission.open_stream(SessionOptions()) as stream:
        feeding = asyncio.create_task(stream.feed(TURN))
        await asyncio.sleep(0)
        await asyncio.wait_for(asyncio.to_thread(release.set), 10)
        await feeding
    await service.close()
    assert entered == [True]


async def test_sigterm_turns_ready_off_flushes_and_closes_with_1012():
    with process_server() as server:
        async with websockets.connect(server.url) as connection:
            await connection.send(hello())
            await connection.send(np.concatenate([silence(8), SENTENCE.audio[:-2500]]).tobytes())
            heard = await Talk().hear(connection, lambda heard: heard.partials)
            server.process.send_signal(signal.SIGTERM)
            until(lambda: status(server.url, "/ready") == 503)
            await heard.hear(connection)
        assert (words(heard.text)[:6], heard.close_code) == (words(SENTENCE.text)[:6], 1012)
        assert server.process.wait(60) == 0
        assert "Traceback" not in server.log
        assert "morning" not in server.log
