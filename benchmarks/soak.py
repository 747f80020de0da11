"""Memory over many sessions and over a very long stream, and the cost of idle connections. Prints a JSON line for each.

python -m benchmarks.soak FOLDER --model tiny [--parts sessions hours idle]
"""

import argparse
import asyncio
import json
import resource
import statistics

import numpy as np
import psutil

from benchmarks import corpus
from benchmarks.listening import at_speed, hear, lags, stream
from tests.harness import process_server, silence
from whisper_live.audio import to_samples, to_seconds
from whisper_live.client.bench import as_frames
from whisper_live.client.connection import Endpoint
from whisper_live.client.options import Options

WARM_UP_SHARE = 0.2


def megabytes(process):
    return process.memory_info().rss / 2**20


def growth(readings):
    """From the tenth of the run after the warm-up to its last tenth, by their medians."""
    tenth, warm = max(1, len(readings) // 10), int(len(readings) * WARM_UP_SHARE)
    before, after = statistics.median(readings[warm : warm + tenth]), statistics.median(readings[-tenth:])
    return {"warm_mb": round(before), "last_mb": round(after), "growth_percent": round(100 * (after / before - 1), 1)}


async def sessions(url, process, speech, arguments):
    """Four at a time, each with 1.5 s of speech. Every second one is cut off without a close."""
    readings, threads, texts = [], [], 0

    async def visit(number):
        audio = speech[number % len(speech)].audio[to_samples(1 + number % 20) :][: to_samples(1.5)]
        if number % 2:
            return bool((await stream(url, at_speed(audio))).text)
        async with await Endpoint(url).open() as connection:
            for message in json.dumps(Options(language="en").handshake()), *as_frames(audio):
                await connection.send(message)
            await connection.recv()
            await asyncio.sleep(number % 7 / 100)
            connection.transport.abort()
        return False

    for first in range(0, arguments.sessions, 4):
        texts += sum(await asyncio.gather(*map(visit, range(first, first + 4))))
        readings.append(megabytes(process))
        threads.append(process.num_threads())
    counts = {"warm_threads": threads[int(len(threads) * WARM_UP_SHARE)], "last_threads": threads[-1]}
    return {"sessions": arguments.sessions, "with_text": texts, **growth(readings), **counts}


async def hours(url, process, speech, arguments):
    """One connection, as fast as it is taken: a minute is some seconds of speech and then silence, again and again."""
    clips = [one.audio[: to_samples(arguments.speech_s)] for one in speech]
    minutes = [np.concatenate([clip, silence(60 - to_seconds(len(clip)))]) for clip in clips]
    count = round(arguments.hours * 60)
    last_minute = await stream(url, at_speed(minutes[(count - 1) % len(minutes)]))
    readings, sizes = [], []

    async def frames():
        for minute in range(count):
            async for frame in at_speed(minutes[minute % len(minutes)]):
                yield frame
            readings.append(megabytes(process))

    heard = await stream(url, frames(), lambda message: sizes.append(len(json.dumps(message))))
    ends_s = [max(float(end) for _, end in each.finals) for each in (heard, last_minute)]
    drift_s = round(ends_s[0] - ends_s[1] - 60 * (count - 1), 3)
    return {
        "hours": arguments.hours,
        **growth(readings),
        "last_time_off_s": drift_s,
        "largest_bytes": max(sizes),
    }


async def idle(url, process, speech, arguments):
    """A speaker alone, and then beside connections that have sent a second of silence and then nothing."""
    joined, over = asyncio.Semaphore(0), asyncio.Event()

    async def fall_silent():
        yield b"".join(as_frames(silence(1)))
        joined.release()
        await over.wait()

    alone, before = lags(speech[:1], [await hear(url, speech[0])]), megabytes(process)
    async with asyncio.TaskGroup() as connections:
        for _ in range(arguments.idle):
            connections.create_task(stream(url, fall_silent()))
            await joined.acquire()
        crowded = lags(speech[:1], [await hear(url, speech[0])])
        each_mb = (megabytes(process) - before) / arguments.idle
        over.set()
    pairs = {key: [alone[key], crowded[key]] for key in ("shown_p50_s", "shown_p95_s", "turn_p50_s")}
    return {"idle": arguments.idle, "each_mb": round(each_mb, 3), "alone_and_crowded": pairs}


def main():
    parts = {part.__name__: part for part in (sessions, hours, idle)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    corpus.add_arguments(parser)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--sessions", type=int, default=1000)
    parser.add_argument("--hours", type=float, default=10)
    parser.add_argument("--speech_s", type=float, default=10, help="in each minute of the long stream")
    parser.add_argument("--idle", type=int, default=1000)
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    speech = corpus.with_word_times(corpus.recordings(arguments.folder, arguments.prefix), arguments.model)
    for name in arguments.parts:
        with process_server("--model", arguments.model) as server:
            part = parts[name](server.url, psutil.Process(server.process.pid), speech, arguments)
            print(json.dumps(asyncio.run(part)), flush=True)


if __name__ == "__main__":
    main()
