"""The fuzzer: damaged recordings and damaged messages, for the decoders and for a server in this process.

    python -m tests.fuzz --minutes 30
    python -m tests.fuzz --first_seed 1234 --count 1    # repeat one input

Any input must end in audio, text, a warning or a clear error, within limits of time and memory. A session that runs
beside it must get its usual result. In the end the memory and the threads must have come back. The server's model is
a stand-in that hears one word in any speech, so that the time goes into parsing. It needs Linux.
"""

import argparse
import asyncio
import faulthandler
import gc
import itertools
import random
import resource
import threading
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import websockets

from tests.audio.fuzzing import cut_anywhere, damaged, decode, long_originals, originals
from tests.protocols.fuzzing import play
from tests.server.faults import FaultyBackend
from tests.servers import Talk, free_port, hello, http_url, metric, talk, thread_server, until
from tests.support import sample
from whisper_live.server.service.admission import IDLE_S

MAX_CPU_S = 10
"""For one input. The watchdog ends a run that is stuck, with every thread's stack."""
WATCHDOG_S = 300
MAX_EXTRA_MB = 400
"""For one input, above what the process held before it. The operating system enforces HARD_LIMIT_MB."""
HARD_LIMIT_MB = 4096
MAX_GROWTH_MB = 150
"""Between the end of the first WARM_UP_INPUTS and the end of the run."""
WARM_UP_INPUTS = 500


async def send_recording(seed, url):
    """Send a damaged recording as an upload or on a WebSocket. Return the status or the close code."""
    rng = random.Random(seed)
    data = damaged(rng)
    if rng.random() < 0.5:
        async with httpx.AsyncClient(timeout=None, verify=False) as client:
            outcome = (await client.post(http_url(url, "/v1/audio/transcriptions"), files={"file": data})).status_code
    else:
        async with websockets.connect(url, ping_interval=None, max_queue=None) as connection:
            with suppress(websockets.ConnectionClosed):
                for message in hello(), *cut_anywhere(rng, data), b"END_OF_AUDIO":
                    await connection.send(message)
            outcome = (await Talk().hear(connection)).close_code
    assert outcome in (200, 400, 413, 1000, 1003, 1007, 1008), f"it ended with {outcome}"
    return outcome


async def bystander(url):
    return [(final["start"], final["end"], final["text"]) for final in (await talk(url, sample("yes").audio)).finals]


async def try_input(seed, url, wyoming_port, usual):
    if seed % 4 < 2:
        return f"decoder: {decode(seed)}"
    trial = send_recording(seed, url) if seed % 4 == 2 else play(seed, url, wyoming_port)
    outcome, heard = await asyncio.gather(trial, bystander(url))
    assert heard == usual, f"another session got {heard}"
    return f"{'recording' if seed % 4 == 2 else 'messages'}: {outcome}"


def memory_mb(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) // 1024


async def fuzz(seeds, minutes, backend, url, wyoming_port):
    """Return the outcomes, counted. Each failure is printed with its seed."""
    outcomes, end_s, warm_mb = Counter(), time.monotonic() + 60 * minutes, None
    originals(), long_originals()
    usual = await bystander(url)
    assert usual
    for done, seed in enumerate(itertools.takewhile(lambda _: time.monotonic() < end_s, seeds), 1):
        faulthandler.dump_traceback_later(WATCHDOG_S, exit=True)
        Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
        start_cpu_s, start_mb = time.process_time(), memory_mb("VmRSS")
        try:
            outcome = await try_input(seed, url, wyoming_port, usual)
            assert (cpu_s := time.process_time() - start_cpu_s) < MAX_CPU_S, f"it took {cpu_s:.0f} s"
            assert (extra_mb := memory_mb("VmHWM") - start_mb) < MAX_EXTRA_MB, f"it took {extra_mb} MB"
        except Exception:
            outcome = "FAILED"
            print(f"Seed {seed} failed: {traceback.format_exc()}", flush=True)
        outcomes[outcome] += 1
        backend.jobs.clear()
        if done % WARM_UP_INPUTS == 0:
            gc.collect()
            warm_mb = warm_mb or memory_mb("VmRSS")
            print(f"Up to seed {seed}: {memory_mb('VmRSS')} MB, {time.process_time():.0f} s of CPU", flush=True)
    print(dict(sorted(outcomes.items())))
    until(lambda: metric(url, "connections_active") == 0)
    until(lambda: not any(thread.name == "container" for thread in threading.enumerate()))
    assert metric(url, "errors_total", type="internal") == 0
    await asyncio.sleep(IDLE_S + 1 if warm_mb else 0)
    print(f"When idle: {memory_mb('VmRSS')} MB")
    assert warm_mb is None or memory_mb("VmRSS") - warm_mb < MAX_GROWTH_MB, "the memory did not come back"
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--first_seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=10**9)
    arguments = parser.parse_args()
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_DATA, (HARD_LIMIT_MB * 2**20,) * 2)
    seeds, backend = (
        range(arguments.first_seed, arguments.first_seed + arguments.count),
        FaultyBackend(pytest.MonkeyPatch()),
    )
    with thread_server(wyoming_port=(port := free_port())) as url:
        outcomes = asyncio.run(fuzz(seeds, arguments.minutes, backend, url, port))
    raise SystemExit("FAILED" in outcomes)


if __name__ == "__main__":
    main()
