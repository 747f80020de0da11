"""The engine through its client, both in this process and over a socket with shared audio."""

import asyncio
import os
import socket
import time
from contextlib import AsyncExitStack
from types import SimpleNamespace

import numpy as np
import pytest

from tests.server.faults import FaultyBackend
from whisper_live.engine.client import EngineClient
from whisper_live.engine.context import CacheCounts
from whisper_live.engine.core import EngineCore
from whisper_live.engine.messages import FromEngine, ToEngine
from whisper_live.engine.metrics import PassMetrics
from whisper_live.engine.settings import EngineSettings
from whisper_live.errors import BusyError, DeviceLostError, ModelError
from whisper_live.recognition.requests import Kind, Request
from whisper_live.runtime.link import LocalLink, SocketLink
from whisper_live.runtime.shared_memory import SharedAudio


def speech(seconds, **options):
    """A request whose job the backend can tell from others by its length."""
    return Request(np.full(seconds * 16000, 0.5, np.float32), languages=("en",), **options)


def submit(reservation, request, waited_s=0):
    result = asyncio.get_running_loop().create_future()
    return reservation.submit(request, time.monotonic() - waited_s, result.set_result), result


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


@pytest.fixture(params=["local", "socket"])
async def start(request, monkeypatch):
    """Starts an engine on the faulty backend, and returns a function that connects a front end to it."""
    backend = FaultyBackend(monkeypatch)
    monkeypatch.setattr("whisper_live.engine.host.return_freed_memory", lambda: None)
    monkeypatch.setattr("whisper_live.engine.scheduler.return_freed_memory", lambda: None)

    async def start(**settings):
        engine = EngineCore(EngineSettings(**{"model": "tiny"} | settings))
        await engine.start()
        stack.push_async_callback(engine.close)
        stack.callback(backend.running.set)
        backend.jobs.clear()

        async def connect():
            audio = None
            if request.param == "local":
                near = LocalLink.to(engine.attach)
            else:
                memory = SharedAudio.create()
                far = SocketLink(ToEngine, SharedAudio(os.dup(memory)))
                near = SocketLink(FromEngine, audio := SharedAudio(memory))
                engine.attach(far)  # Before it is connected, as in the engine's process.
                for link, end in zip((near, far), socket.socketpair(), strict=True):
                    await link.connect(end)
            stack.callback(near.close)
            return EngineClient(near, engine.host.vocabularies, False, PassMetrics(), audio)

        return SimpleNamespace(connect=connect, backend=backend, host=engine.host, metrics=engine.metrics)

    async with AsyncExitStack() as stack:
        yield start


@pytest.mark.parametrize("slots", [1, 1024])
async def test_every_job_brings_its_own_audio_even_if_the_shared_memory_is_full(start, monkeypatch, slots):
    monkeypatch.setattr("whisper_live.runtime.shared_memory._SLOT_COUNT", slots)
    engine = await start()
    reservation = await (await engine.connect()).open(None, 1)
    noises = np.random.default_rng(0).uniform(-0.5, 0.5, (20, 8000)).astype(np.float32)
    for _ in range(2):  # The second round reuses the slots.
        engine.backend.jobs.clear()
        results = [submit(reservation, Request(noise, languages=("en",)))[1] for noise in noises]
        assert [hypothesis.text for hypothesis in await asyncio.gather(*results)] == [" word"] * 20
        assert np.array_equal([job.samples for job in engine.backend.jobs], noises)
        noises = -noises


async def test_a_cancelled_job_never_runs_or_is_dropped_by_its_context(start):
    engine = await start()
    client = await engine.connect()
    reservation = await client.open(None, 1)
    engine.backend.running.clear()
    (running, running_result), (waiting, waiting_result), (_, kept) = (
        submit(reservation, speech(n)) for n in (1, 2, 3)
    )
    await until(lambda: running.started)
    assert not waiting.started
    running.cancel()
    waiting.cancel()
    await client.collect()  # The engine has then read both messages.
    assert engine.backend.ticket.cancelled
    engine.backend.running.set()
    assert (await kept).text == " word"
    assert [len(job.samples) // 16000 for job in engine.backend.jobs] == [1, 3]
    assert (running_result.done(), waiting_result.done()) == (False, False)


async def test_an_error_reaches_only_its_own_request(start):
    reservation = await (await (await start()).connect()).open(None, 1)
    failed, fine = await asyncio.gather(
        submit(reservation, speech(1, prompt="fail"))[1], submit(reservation, speech(1))[1]
    )
    assert (type(failed), "injected" in str(failed), fine.text) == (ModelError, True, " word")


async def test_a_burst_is_admitted_up_to_the_capacity_and_a_lost_front_end_frees_its_share(start, monkeypatch):
    monkeypatch.setattr("whisper_live.engine.host.measure_throughput", lambda *_: 5 * 12)
    engine = await start(max_lag=2)
    first, second = await engine.connect(), await engine.connect()
    reservations = await asyncio.gather(*(first.open(None, 1) for _ in range(40)), return_exceptions=True)
    assert [isinstance(reservation, BusyError) for reservation in reservations] == [False] * 5 + [True] * 35

    engine.backend.running.clear()
    (running, result), _ = (submit(reservations[0], speech(n)) for n in (1, 2))
    await until(lambda: running.started)
    first.link.close()
    assert isinstance(await result, DeviceLostError)
    await until(lambda: engine.backend.ticket.cancelled)
    engine.backend.running.set()
    await submit(await second.open(None, 5), speech(3))[1]
    assert [len(job.samples) // 16000 for job in engine.backend.jobs] == [1, 3]


async def test_the_time_that_a_job_waits_behind_a_busy_context_shows_in_the_metrics(start):
    engine = await start()
    reservation = await (await engine.connect()).open(None, 2)
    engine.backend.running.clear()
    running, first = submit(reservation, speech(1))
    await until(lambda: running.started)
    _, second = submit(reservation, speech(2), waited_s=600)  # Dating it back is no wait for a context.
    await reservation.client.collect()  # The engine has queued the job once it answers this.
    await asyncio.sleep(0.2)
    engine.backend.running.set()
    await asyncio.gather(first, second)
    assert 0.2 <= engine.metrics.registry.get_sample_value("whisperlive_context_wait_seconds") < 600


async def test_a_front_end_that_starts_while_the_model_hangs_learns_of_it(start, monkeypatch):
    monkeypatch.setattr("whisper_live.engine.core.STALL_S", 0.1)
    engine = await start()
    first = await engine.connect()
    engine.backend.running.clear()
    submit(await first.open(None, 1), speech(1))
    await until(lambda: first.model_is_stalled)
    late = await engine.connect()
    await late.describe()
    assert late.model_is_stalled


async def test_a_cache_expires_and_its_counts_show_once_in_the_metrics(start, monkeypatch):
    class Cache:
        expiries = 0

        def expire(self):
            self.expiries += 1

        def counts(self):
            return CacheCounts(hits=min(self.expiries, 3) * 10, misses=4, evictions=2, used=5, size=8)

    monkeypatch.setattr("whisper_live.engine.core.CACHE_INTERVAL_S", 0.01)
    engine = await start()
    engine.host.models()[0].caches = caches = [Cache(), Cache()]
    await until(lambda: caches[1].expiries > 4)
    names = "hits_total", "misses_total", "evictions_total", "used_pages", "size_pages"
    value = engine.metrics.registry.get_sample_value
    assert [value(f"whisperlive_cache_{name}", {"model": "tiny"}) for name in names] == [60, 8, 4, 10, 16]


async def test_a_model_that_lags_lowers_the_accuracy_of_its_own_clients_only(start, variants):
    engine = await start(allow_model=(variants["a"],))
    client = await engine.connect()
    default, other = await client.open(None, 1), await client.open(variants["a"], 1)
    engine.backend.running.clear()
    _, result = submit(other, speech(1, kind=Kind.FINAL), waited_s=600)
    await until(lambda: any(monitor.level for monitor in engine.host.monitors.values()))
    with pytest.raises(BusyError):
        await client.open(variants["a"], 1)
    await client.open(None, 1)
    engine.backend.running.set()
    await asyncio.gather(result, submit(default, speech(1))[1])
    assert default.load_level <= 0 < other.load_level


async def test_only_as_many_copies_load_as_fit_in_memory(start, monkeypatch):
    engine = await start(single_model=False)
    monkeypatch.setattr(
        "whisper_live.engine.host.available_memory_bytes", lambda: 0 if engine.host.pools()[1:] else 1e12
    )
    client = await engine.connect()
    reservations = await asyncio.gather(*(client.open(None, 1) for _ in range(4)), return_exceptions=True)
    assert [reservation.reason for reservation in reservations if isinstance(reservation, BusyError)] == ["memory"] * 2
    assert len(engine.host.pools()) == 2


async def test_with_many_connections_messages_travel_in_batches_and_none_is_left_behind(start):
    client = await (await start(max_lag=600)).connect()
    reservations = await asyncio.gather(*(client.open(None, 1) for _ in range(60)))
    assert client.link.batch_interval_s > 0
    for some in (reservations, reservations[:1], reservations[:1]):
        async with asyncio.timeout(10):
            results = await asyncio.gather(*(submit(reservation, speech(1))[1] for reservation in some))
        assert {hypothesis.text for hypothesis in results} == {" word"}
        await asyncio.sleep(0.03)  # The engine's timer finds no news, and leaves the next wake to the model's thread.
