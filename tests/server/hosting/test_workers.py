"""The server as several processes. Starting one takes long, so most tests share one, and the last of them stops it."""

import asyncio
import signal
import sys
import urllib.error
import urllib.request
from contextlib import AsyncExitStack, asynccontextmanager

import numpy as np
import psutil
import pytest
import websockets

from tests.client.test_resume import disturbed
from tests.servers import Talk, hello, http_url, metric, process_server, talk, until
from tests.support import sample, silence, words

SENTENCE = sample("sentence")


KEYS = '[keys.team]\nkey = "team"\n'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    (keys := tmp_path_factory.mktemp("workers") / "keys.toml").write_text(KEYS + '[keys.guest]\nkey = "guest"')
    flags = "--workers", "2", "--threads", "1", "--max_clients", "4", "--rate_limit_rpm", "3", "--keys_file", keys
    with process_server(*flags) as server:
        server.keys_file, server.with_key = keys, f"{server.url}/?token=team"
        yield server


def children(server, name):
    alive = (child for child in psutil.Process(server.process.pid).children() if child.is_running())
    return [child for child in alive if child.status() != psutil.STATUS_ZOMBIE and child.cmdline()[-1:] == [name]]


def clients_of(process):
    return [each.raddr.port for each in process.net_connections() if each.status == psutil.CONN_ESTABLISHED]


def all_gone(processes):
    return all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in processes)


def status(url, path):
    try:
        with urllib.request.urlopen(http_url(url, path)) as reply:
            return reply.status
    except urllib.error.HTTPError as error:
        return error.code


@asynccontextmanager
async def sessions(url, count):
    async with AsyncExitStack() as stack:
        connections = [await stack.enter_async_context(websockets.connect(url)) for _ in range(count)]
        for connection in connections:
            await connection.send(hello())
            assert "SERVER_READY" in await connection.recv()
        yield connections


async def test_two_front_ends_share_the_clients_one_model_and_one_limit(server):
    async with sessions(server.with_key, 4):
        assert [len(clients_of(each)) for each in children(server, "front-end")] == [2, 2]
        assert "limit of 4 clients" in (await talk(server.with_key, b"")).close_reason
        for _ in range(2):  # Each front end answers one.
            assert (metric(server.url, "models_loaded", "team"), metric(server.url, "connections_active", "team")) == (
                1,
                4,
            )
    assert len(children(server, "engine")) == 1


def test_the_rate_limit_covers_all_front_ends(server):
    assert [status(server.url, "/v1/models?token=team") for _ in range(5)] == [200, 200, 200, 429, 429]


async def test_sighup_reloads_the_keys_and_ends_the_sessions_of_one_that_is_removed(server):
    async def reload(content, logged):
        server.keys_file.write_text(content)
        server.process.send_signal(signal.SIGHUP)
        await asyncio.to_thread(until, lambda: logged in server.log)

    async with sessions(f"{server.url}/?token=guest", 2) as guests, sessions(server.with_key, 1) as [member]:
        await reload("[keys.half", "The API keys stay as they were")
        assert status(server.url, "/metrics?token=guest") == 200
        await reload(KEYS + '[keys.new]\nkey = "new"', "Reloaded the API keys: team, new")
        for guest in guests:
            heard = await Talk().hear(guest)
            assert (heard.close_code, heard.statuses("ERROR")) == (1008, ["The API key has been removed"])
        assert [status(server.url, f"/metrics?token={key}") for key in ("guest", "new") * 2] == [401, 200] * 2
        await member.send(b"END_OF_AUDIO")
        assert (await Talk().hear(member)).close_code == 1000


async def test_the_result_is_that_of_a_single_process(server, server_url):
    here, there = [
        await talk(url, SENTENCE.audio, live=False, word_timestamps=True) for url in (server_url, server.with_key)
    ]
    assert words(there.text) == words(SENTENCE.text)
    assert [(word["word"], word["start"]) for word in there.finals[0]["words"]] == [
        (word["word"], word["start"]) for word in here.finals[0]["words"]
    ]
    assert (
        metric(server.url, "window_seconds_total", "team", model="tiny", priority="file") >= len(SENTENCE.audio) / 16000
    )


async def test_a_frozen_front_end_gets_no_connection_not_even_in_its_first_moment(server):
    frozen, running = children(server, "front-end")
    frozen.suspend()
    try:
        probes = [asyncio.to_thread(status, server.url, "/health") for _ in range(4)]
        assert await asyncio.wait_for(asyncio.gather(*probes), 10) == [200] * 4
        async with sessions(server.with_key, 3):
            assert len(clients_of(running)) == 3
    finally:
        frozen.resume()


async def test_while_the_engine_is_frozen_the_server_is_not_ready_and_newcomers_wait(server):
    [engine] = children(server, "engine")
    engine.suspend()
    try:
        until(lambda: all(status(server.url, "/ready") == 503 for _ in range(4)))
        assert "engine does not answer" in (await talk(server.with_key, b"")).close_reason
        assert metric(server.url, "connections_rejected_total", "team", reason="frozen") == 1
    finally:
        engine.resume()
    until(lambda: all(status(server.url, "/ready") == 200 for _ in range(4)))


async def test_a_killed_front_end_is_replaced_and_its_client_loses_no_word(server):
    admitted = metric(server.url, "connections_total", "team")
    async with sessions(server.with_key, 1) as [bystander]:
        ours = bystander.local_address[1]
        [victim] = [each for each in children(server, "front-end") if ours not in clients_of(each)]
        await asyncio.sleep(1.1)  # Until only open sessions count in choosing a front end.

        async def kill():
            victim.kill()

        assert await disturbed(server.with_key, kill) == ["the connection was lost"]
        await bystander.send(SENTENCE.audio.tobytes())
        await bystander.send(b"END_OF_AUDIO")
        assert (await Talk().hear(bystander)).close_code == 1000
    until(lambda: len(children(server, "front-end")) == 2)
    assert metric(server.url, "connections_total", "team") > admitted
    async with sessions(server.with_key, 4):  # The dead one's place is free again.
        pass


async def test_sigterm_to_every_process_drains_all_front_ends(server):
    processes = psutil.Process(server.process.pid).children()
    async with sessions(server.with_key, 2) as connections:
        heard = []
        for connection in connections:
            await connection.send(np.concatenate([silence(8), SENTENCE.audio[:-2500]]).tobytes())
            heard.append(await Talk().hear(connection, lambda talk: talk.partials))
        for process in (*processes, server.process):
            process.send_signal(signal.SIGTERM)
        until(lambda: status(server.url, "/ready") == 503)
        for each, connection in zip(heard, connections, strict=True):
            await each.hear(connection)
            assert (words(each.text)[:6], each.close_code) == (words(SENTENCE.text)[:6], 1012)
    assert server.process.wait(60) == 0
    assert all_gone(processes)
    assert "Traceback" not in server.log


async def test_when_the_engine_dies_its_sessions_are_told_and_the_server_fails():
    with process_server("--workers", "1", "--threads", "1") as server:
        processes = psutil.Process(server.process.pid).children()
        async with sessions(server.url, 1) as [connection]:
            children(server, "engine")[0].kill()
            assert (await Talk().hear(connection)).close_code in (1011, 1012)
        assert server.process.wait(60) == 1
        assert "The engine process ended with status -9" in server.log
        assert all_gone(processes)


IMPATIENT_SERVER = """
import sys
from whisper_live.cli.main import main
from whisper_live.server.hosting import supervisor
supervisor._GIVE_UP_S.update({"front-end": 3, "engine": 3})
sys.exit(main("serve --port 0 --model tiny --workers 1 --threads 1 --max_lag 600".split()))
"""


async def test_a_front_end_that_stays_frozen_is_replaced_and_such_an_engine_fails_the_server():
    with process_server(command=[sys.executable, "-c", IMPATIENT_SERVER]) as server:
        processes = psutil.Process(server.process.pid).children()
        children(server, "front-end")[0].suspend()
        assert status(server.url, "/health") == 200, "the request that waited for it goes to its successor"
        async with sessions(server.url, 1) as [connection]:
            children(server, "engine")[0].suspend()
            assert (await Talk().hear(connection)).close_code in (1011, 1012)
        assert server.process.wait(60) == 1
        assert all(f"The {name} process has not answered" in server.log for name in ("front-end", "engine"))
        assert all_gone(processes)


def test_no_process_outlives_a_killed_parent():
    with process_server("--workers", "1", "--threads", "1") as server:
        processes = psutil.Process(server.process.pid).children()
        assert len(processes) == 2
    until(lambda: all_gone(processes), timeout_s=20)
