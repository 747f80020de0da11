import asyncio

from tests.protocols.fuzzing import play
from tests.server.faults import FaultyBackend
from tests.servers import free_port, metric, thread_server, until


async def test_damaged_messages_end_in_text_or_a_clear_error(monkeypatch):
    FaultyBackend(monkeypatch)
    with thread_server(wyoming_port=(port := free_port())) as url:
        outcomes = await asyncio.gather(*(play(seed, url, port) for seed in range(60)))
        until(lambda: metric(url, "connections_active") == 0)
        assert metric(url, "errors_total", type="internal") == 0
    assert set(outcomes) == {200, 400, 1000, 1008}
