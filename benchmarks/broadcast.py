"""What an audience costs: one speaker's lag without and with viewers, and how long after the speaker they have a final.

    python -m benchmarks.broadcast FOLDER --prefix read --viewers 500

The viewers run in a second process on the same machine. `--stuck` of them never read. Prints a JSON line for each run.
Flags that are not known go to the server.
"""

import argparse
import asyncio
import json
import multiprocessing
import resource
import secrets
import socket
import time
from concurrent.futures import ProcessPoolExecutor
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import numpy as np
import psutil

from benchmarks import corpus
from benchmarks.listening import hear, lags, stream
from tests.harness import process_server


class Viewer(asyncio.Protocol):
    """Notes when each piece of the stream arrives. It parses nothing yet, to leave the cores to the server."""

    def __init__(self):
        self.pieces, self.ended = [], asyncio.Event()

    def data_received(self, data):
        self.pieces.append((time.monotonic(), data))
        if b'"revoked"' in data:
            self.ended.set()

    def connection_lost(self, error):
        self.ended.set()

    def final_times(self):
        return [at for at, data in self.pieces for _ in range(data.count(b"event: final\n"))]


async def watch(link, count, stuck, joined):
    """Return the arrival times of the finals for each viewer that reads, once the link is revoked."""
    address, viewers, transports = urlsplit(link), [], []
    for number in range(count + stuck):
        transport, viewer = await asyncio.get_running_loop().create_connection(Viewer, address.hostname, address.port)
        transports.append(transport)
        if number < count:
            viewers.append(viewer)
        else:
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            transport.pause_reading()
        transport.write(f"GET {address.path}/events HTTP/1.1\r\nHost: {address.netloc}\r\n\r\n".encode())
    while not all(viewer.pieces for viewer in viewers):
        await asyncio.sleep(0.1)
    joined.set()
    for viewer in viewers:
        await viewer.ended.wait()
    for transport in transports:
        transport.abort()
    return [viewer.final_times() for viewer in viewers]


def run_viewers(*arguments):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    return asyncio.run(watch(*arguments))


def speaker_final_times(playback):
    times, final = [], ""
    for view in playback.views:
        if view.final != final:
            times.append(playback.began_s + view.at_s)
            final = view.final
    return times


def measure(server, pool, manager, speech, count, stuck):
    parent = psutil.Process(server.process.pid)
    processes = [parent, *parent.children(recursive=True)]

    def event_loop_s():
        threads = [thread for one in processes for thread in one.threads() if thread.id == one.pid]
        return sum(thread.user_time + thread.system_time for thread in threads)

    playbacks, delays_s, missed, used_before_s, began_s = [], [], 0, event_loop_s(), time.monotonic()
    for recording in speech:
        key, joined = secrets.token_urlsafe(24), manager.Event()
        asyncio.run(stream(server.url, [], (messages := []).append, broadcast=key))
        link = messages[0]["watch_url"]
        watching = pool.submit(run_viewers, link, count, stuck, joined)
        assert joined.wait(120), watching.result()
        playbacks.append(asyncio.run(hear(server.url, recording, broadcast=key)))
        time.sleep(2)
        urlopen(Request(link, method="DELETE", headers={"Authorization": f"Bearer {key}"})).close()
        spoken = speaker_final_times(playbacks[-1])
        for times in watching.result():
            missed += abs(len(spoken) - len(times))
            delays_s += [seen - said for said, seen in zip(spoken, times, strict=False)]
    figures = lags(speech, playbacks)
    return {
        "viewers": count,
        **{name: figures[name] for name in ("shown_p50_s", "shown_p95_s")},
        "viewer_delay_p50_p95_s": [round(float(value), 3) for value in np.percentile(delays_s, [50, 95])]
        if count
        else None,
        "event_loop_cores": round((event_loop_s() - used_before_s) / (time.monotonic() - began_s), 2),
        "finals_missed": missed,
        "server_mb": round(sum(one.memory_info().rss for one in processes) / 2**20),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    corpus.add_arguments(parser)
    parser.add_argument("--count", type=int, default=2, help="recordings in each run")
    parser.add_argument("--viewers", type=int, default=500)
    parser.add_argument("--stuck", type=int, default=20)
    arguments, flags = parser.parse_known_args()
    speech = corpus.recordings(arguments.folder, arguments.prefix)[: arguments.count]
    speech, processes = corpus.with_word_times(speech, arguments.model), multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, processes) as pool,
        processes.Manager() as manager,
        process_server("--model", arguments.model, *flags) as server,
    ):
        for count, stuck in (0, 0), (arguments.viewers, arguments.stuck):
            print(json.dumps(measure(server, pool, manager, speech, count, stuck)), flush=True)


if __name__ == "__main__":
    main()
