"""Two streams on two replicas, of which one is killed and one drained in mid-speech. Each returns the speakers."""

import asyncio
from contextlib import AsyncExitStack, ExitStack

import websockets

from tests.deploy.replicas.proxy import haproxy
from tests.deploy.replicas.speakers import speaking, wait_for
from tests.harness import free_port, hello, metric, process_server

KEY = "sesame"
RAY_FLAGS = "--api_key", KEY, "--sessions_per_replica", 2, "--scale_down_s", 1
"""What `on_ray` expects of its server."""

_LOST, _DRAINED = "the connection was lost", "the server is shutting down"


async def behind_haproxy(folder, scripts):
    hosts, port = ("127.0.0.2", "127.0.0.3"), free_port()

    def start(host):
        return asyncio.to_thread(stack.enter_context, process_server("--host", host, "--threads", "1", port=port))

    def sessions(server):
        return metric(server.url, "connections_active")

    with ExitStack() as stack:
        proxy = stack.enter_context(haproxy(folder, hosts, port))
        first, second = await asyncio.gather(*map(start, hosts))
        proxy.wait_for_replicas(2)
        async with speaking(proxy.url, scripts, ssl=proxy.trust) as speakers:
            assert (sessions(first), sessions(second)) == (1, 1)

            await wait_for(lambda: all(speaker.in_mid_speech for speaker in speakers))
            first.process.kill()
            await wait_for(lambda: sessions(second) == 2)
            assert sorted(speaker.moves for speaker in speakers) == [[], [_LOST]]

            third = await start(hosts[0])
            await wait_for(lambda: any(speaker.in_mid_speech for speaker in speakers))
            second.process.terminate()
            await wait_for(lambda: sessions(third) == 2)
            assert all(_DRAINED in speaker.moves for speaker in speakers)
        assert second.process.wait(60) == 0
    return speakers


async def on_ray(cluster, server, scripts):
    """Idle sessions make Ray add the second replica, and when they leave it scales down by itself."""

    async def add_idle_sessions(count):
        for _ in range(count):
            connection = await idle.enter_async_context(websockets.connect(f"{server.url}?token={KEY}"))
            await connection.send(hello())
            await connection.recv()
        return connection

    async def wait_for_sessions(counts):
        await wait_for(lambda: sorted(cluster.exported("connections_active")) == counts, every_s=0.3)

    async with AsyncExitStack() as idle:
        await add_idle_sessions(3)
        await wait_for_sessions([0, 3])
        assert [len(replicas) for replicas in cluster.replicas()] == [1, 1]
        # A replica reports a moment before the proxy knows of it, and until then newcomers go to the other.
        async with asyncio.timeout(90):
            while True:
                newcomer = await add_idle_sessions(1)
                await wait_for(lambda: sum(cluster.exported("connections_active")) == 4, every_s=0.3)
                if min(cluster.exported("connections_active")):
                    break
                await newcomer.close()
                await wait_for_sessions([0, 3])
        await add_idle_sessions(2)

        async with speaking(server.url, scripts, api_key=KEY) as speakers:
            await wait_for_sessions([4, 4])
            await idle.aclose()
            await wait_for(lambda: any(speaker.away_s for speaker in speakers))  # Until then a kill is the same outage.
            assert sorted(speaker.moves for speaker in speakers) == [[], [_DRAINED]]

            await wait_for(lambda: sum(map(len, cluster.replicas())) == 1, every_s=0.3)
            (last,) = (replica for node in cluster.replicas() for replica in node)
            witness = await add_idle_sessions(1)
            last.kill()
            await witness.wait_closed()
            assert witness.close_code != 1000, "after its end marker, a client would take that for a whole transcript"
            await wait_for(lambda: all(_LOST in speaker.moves for speaker in speakers))
    return speakers
