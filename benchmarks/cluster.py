"""What HAProxy and Ray Serve cost, and what a lost replica does to a transcript. Prints a JSON line for each route.

    python -m benchmarks.cluster lag              a round trip, and CPU for each stream: direct and by each route
    python -m benchmarks.cluster faults FOLDER    two streams while one replica is killed and one drained

FOLDER holds English speech at 16 kHz, and a manifest.jsonl with a `path` and a `text` in each line. It needs Linux,
haproxy and whisper-tiny in the cache, and moves itself into a network namespace that has only loopback.
"""

import argparse
import asyncio
import itertools
import json
import os
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import websockets

from benchmarks.corpus import recordings
from tests.deploy.replicas import faults
from tests.deploy.replicas.isolation import is_isolated, isolated, obstacle
from tests.deploy.replicas.proxy import haproxy
from tests.deploy.replicas.ray_cluster import ray_cluster, ray_server
from tests.deploy.replicas.speakers import speaking
from tests.harness import hello, process_server
from whisper_live.audio import to_samples, to_seconds

FRAME_S = 0.1
TRIPS = 200
CROWD = 20


async def open_session(url, trust):
    connection = await websockets.connect(url, compression=None, ssl=trust)
    await connection.send(hello(audio_format="int16", progress=True))
    await connection.recv()
    return connection


def silence(seconds):
    return bytes(2 * to_samples(seconds))


async def round_trips_ms(url, trust):
    """From sending silence to the report of progress that it causes. No model is called, so the route stands out."""
    times = []
    async with await open_session(url, trust) as connection:
        await connection.send(silence(5))
        await asyncio.sleep(0.5)
        for _ in range(TRIPS):
            await drop_unread(connection)
            began = time.perf_counter()
            await connection.send(silence(1.1))  # Progress is reported once for each second.
            await connection.recv()
            times.append(1000 * (time.perf_counter() - began))
    return [round(float(ms), 2) for ms in np.percentile(times, [50, 95])]


async def drop_unread(connection):
    try:
        while True:
            await asyncio.wait_for(connection.recv(), 0.01)
    except TimeoutError:
        return


async def bystander(url, trust, delay_s):
    await asyncio.sleep(delay_s)
    async with await open_session(url, trust) as connection:
        for due_s in itertools.count(time.monotonic(), FRAME_S):
            await asyncio.sleep(due_s - time.monotonic())
            await connection.send(silence(FRAME_S))
            await drop_unread(connection)


async def cores_used(parts, seconds):
    def spent():
        return np.array([sum(sum(process.cpu_times()[:2]) for process in part) for part in parts.values()])

    before = spent()
    await asyncio.sleep(seconds)
    return (spent() - before) / seconds


async def lag(url, trust, parts):
    alone, idle = await round_trips_ms(url, trust), await cores_used(parts, 2)
    crowd = [asyncio.create_task(bystander(url, trust, FRAME_S * n / CROWD)) for n in range(CROWD)]
    await asyncio.sleep(1)
    busy, among = await cores_used(parts, 5), await round_trips_ms(url, trust)
    assert not any(task.done() for task in crowd), "a stream of the crowd has failed"
    for task in crowd:
        task.cancel()
    await asyncio.gather(*crowd, return_exceptions=True)
    return {
        "round_trip_ms_p50_p95": alone,
        f"among_{CROWD}_streams": among,
        "percent_of_a_core_a_stream": dict(zip(parts, np.round(100 * (busy - idle) / CROWD, 3).tolist(), strict=True)),
    }


@contextmanager
def route(name, folder):
    """Yield the URL, the TLS context that trusts it, and the processes that carry a stream."""
    if name == "ray":
        with ray_cluster() as cluster, ray_server("--address", cluster.address, "--max_replicas", 1) as server:
            parts = {"server": cluster.replicas(), "proxy": cluster.processes("ray::ProxyActor")}
            yield server.url, None, {part: list(itertools.chain(*nodes)) for part, nodes in parts.items()}
        return
    with process_server("--threads", "1") as server:
        parts = {"server": [psutil.Process(server.process.pid)]}
        if name == "direct":
            yield server.url, None, parts
            return
        with haproxy(folder, ["127.0.0.1"], server.url.rpartition(":")[2]) as proxy:
            proxy.wait_for_replicas(1)
            yield proxy.url, proxy.trust, parts | {"proxy": [psutil.Process(proxy.process.pid)]}


async def disturbed(name, folder, scripts):
    if name == "haproxy":
        return await faults.behind_haproxy(folder, scripts)
    with ray_cluster() as cluster, ray_server("--address", cluster.address, *faults.RAY_FLAGS) as server:
        return await faults.on_ray(cluster, server, scripts)


async def undisturbed(scripts):
    with process_server() as server:
        async with speaking(server.url, scripts) as speakers:
            while any(len(speaker.said) < len(script) for speaker, script in zip(speakers, scripts, strict=True)):
                await asyncio.sleep(0.1)
    return speakers


def score(speakers):
    errors = [speaker.errors() for speaker in speakers]
    counts = {kind: sum(getattr(e, kind) for e in errors) for kind in ("substitutions", "deletions", "insertions")}
    words = sum(len(e.references[0]) for e in errors)
    return {"words": words, "wer_percent": round(100 * sum(counts.values()) / words, 1), **counts}


async def measure(arguments, name, folder):
    if arguments.what == "lag":
        with route(name, folder) as way:
            return await lag(*way)
    speech = recordings(arguments.folder, arguments.prefix)
    speakers = await disturbed(name, folder, [speech[0::2], speech[1::2]])
    return {
        "seconds": [round(to_seconds(sum(len(passage.audio) for passage in s.said))) for s in speakers],
        "moves": [[(why, round(away_s, 2)) for why, away_s in zip(s.moves, s.away_s, strict=True)] for s in speakers],
        "with_faults": score(speakers),
        "undisturbed": score(await undisturbed([speaker.said for speaker in speakers])),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="what", required=True)
    for what, routes in (("lag", ["direct", "haproxy", "ray"]), ("faults", ["haproxy", "ray"])):
        command = commands.add_parser(what)
        command.add_argument("--routes", nargs="+", choices=routes, default=routes)
    command.add_argument("folder", type=Path)
    command.add_argument("--prefix", default="read", help="of the recordings' paths")
    arguments = parser.parse_args()
    if not is_isolated():
        if reason := obstacle():
            raise SystemExit(f"No network namespace can be made here: {reason}")
        os.execvp("unshare", isolated(*sys.orig_argv))
    for name in arguments.routes:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps({"route": name} | asyncio.run(measure(arguments, name, Path(folder)))), flush=True)


if __name__ == "__main__":
    main()
