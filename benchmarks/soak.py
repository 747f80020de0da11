"""Memory over many sessions and over a very long stream, and the cost of idle connections. Prints a JSON line for each.

python -m benchmarks.soak FOLDER --model tiny [--parts sessions hours idle]
"""

import argparse
import asyncio
import json
import resource
import statistics
from contextlib import AsyncExitStack

import numpy as np
import psutil
import websockets

from benchmarks import corpus
from benchmarks.compare import our_server
from benchmarks.listening import hear, score
from tests.harness import PATIENT_LAG_S, Talk, hello, paced_talk, send_audio, silence, talk
from whisper_live.audio import to_samples, to_seconds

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
            return bool((await talk(url, audio)).text)
        async with websockets.connect(url) as connection:
            await connection.send(hello())
            await send_audio(connection, audio)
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
    expected_s = 60 * (count - 1) + float((await talk(url, minutes[(count - 1) % len(minutes)])).finals[-1]["end"])
    readings = []

    async def frames(_):
        for minute in range(count):
            for second in np.array_split(minutes[minute % len(minutes)], 60):
                yield second.tobytes()
                await asyncio.sleep(0)
            readings.append(megabytes(process))

    heard = await paced_talk(url, frames)
    drift_s = round(float(heard.finals[-1]["end"]) - expected_s, 3)
    largest = max(len(json.dumps(message)) for message in heard.messages)
    return {"hours": arguments.hours, **growth(readings), "last_time_off_s": drift_s, "largest_message_bytes": largest}


async def idle(url, process, speech, arguments):
    """A speaker alone, and then beside connections that have sent a second of silence and then nothing."""
    alone = score([await hear(url, speech[0])])
    before = megabytes(process)
    async with AsyncExitStack() as stack:
        for _ in range(arguments.idle):
            connection = await stack.enter_async_context(websockets.connect(url, ping_interval=None))
            await connection.send(hello())
            assert (await Talk().hear(connection, lambda heard: heard.messages)).messages[0][
                "message"
            ] == "SERVER_READY"
            await connection.send(silence(1).tobytes())
        crowded = score([await hear(url, speech[0])])
        each_mb = (megabytes(process) - before) / arguments.idle
    lags = {key: [alone[key], crowded[key]] for key in ("shown_p50_s", "shown_p95_s", "turn_p50_s")}
    return {"idle": arguments.idle, "each_mb": round(each_mb, 3), "alone_and_crowded": lags}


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
        with our_server(arguments.model, f"--max_lag {PATIENT_LAG_S}") as (url, pid):
            print(json.dumps(asyncio.run(parts[name](url, psutil.Process(pid), speech, arguments))), flush=True)


if __name__ == "__main__":
    main()
