"""Live streams of real speech on a real server: word error rate and lag, at each number of streams.

A word's shown lag runs from the moment its last sample was due to be sent until it first stood correctly in any
segment, after a correct word; its final lag, until it stood in a final one. Flags that are not known go to the server.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import re
import subprocess
import time
from itertools import pairwise
from pathlib import Path

import jiwer
import numpy as np
import psutil
import soundfile

from tests.servers import process_server
from tests.support import silence, words
from whisper_live.audio import to_samples
from whisper_live.client.bench import JOINING_S, as_frames, play
from whisper_live.client.connection import Endpoint
from whisper_live.client.options import Options

PAUSE_S = 0.3


def read_clips(manifest, name, seconds):
    """Each recording's frames and timed words, up to its last pause within `seconds`."""
    clips = []
    for row in map(json.loads, manifest.read_text().splitlines()):
        if row["set"] == name:
            audio, timed = soundfile.read(manifest.parent / row["path"], dtype="float32")[0], row["words"]
            pauses = [(one[2] + next_[1]) / 2 for one, next_ in pairwise(timed) if next_[1] - one[2] >= PAUSE_S]
            end_s = max((at for at in [*pauses, row["seconds"]] if at <= seconds), default=seconds)
            audio = np.concatenate([audio[: to_samples(end_s)], silence(seconds + 1 - end_s)])
            clips.append((as_frames(audio), [word for word in timed if word[2] <= end_s]))
    return clips


def plain(text):
    return re.findall(r"[a-z0-9']+", text.lower())


def correct(reference, text):
    """The places in `reference` of the words that `text` has right."""
    if not reference or not plain(text):
        return set()
    (chunks,) = jiwer.process_words(" ".join(reference), " ".join(plain(text))).alignments
    return {at for chunk in chunks if chunk.type == "equal" for at in range(chunk.ref_start_idx, chunk.ref_end_idx)}


def score(take, timed):
    reference = ["".join(plain(word)) or "?" for word, *_ in timed]
    whole = "".join(segment.text for segment in take.shown if segment.final)
    right, done, shown, final = correct(reference, whole), "", {}, {}
    for segment in take.shown:
        begun = sum(start_s <= segment.at_s for _, start_s, _ in timed)
        hits = correct(reference[:begun], done + segment.text)
        for at in hits & right:
            if at - 1 in hits or at - 1 not in right:
                for lags in (shown, final) if segment.final else (shown,):
                    lags.setdefault(at, max(0, segment.at_s - timed[at][2]))
        done += segment.text * segment.final
    texts = " ".join(words(" ".join(word for word, *_ in timed))), " ".join(words(whole))
    return *texts, list(shown.values()), list(final.values()), take.fault, take.late_s, len(take.shown)


def client(url, clips, streams, count, begin_at):
    """One process's share of the streams."""

    async def together():
        wait_s, options = begin_at - time.time(), Options(language="en")
        delayed = [(clips[at % len(clips)][0], wait_s + JOINING_S * at / count) for at in streams]
        return await asyncio.gather(*(play(Endpoint(url), options, *one) for one in delayed))

    return [score(take, clips[at % len(clips)][1]) for at, take in zip(streams, asyncio.run(together()), strict=True)]


def measure(server, pool, clips, count, processes):
    def thread_seconds():
        return {thread.id: thread.user_time + thread.system_time for thread in process.threads()}

    def percentiles(lists):
        values = [value for some in lists for value in some]
        return [round(float(value), 2) for value in np.percentile(values, [50, 95])] if values else None

    process = psutil.Process(server.process.pid)
    before, began = thread_seconds(), time.time()
    shares = [(server.url, clips, range(at, count, processes), count, began + 1) for at in range(min(count, processes))]
    rows = [row for share in pool.starmap(client, shares, chunksize=1) for row in share]
    references, texts, shown, final, faults, late_s, segments = zip(*rows, strict=True)
    used = {thread: seconds - before.get(thread, 0) for thread, seconds in thread_seconds().items()}
    audio_s = len(clips[0][0]) / 10
    return {
        "streams": count,
        "wer": round(100 * jiwer.wer(list(references), list(texts)), 2),
        "shown_lag_s": percentiles(shown),
        "final_lag_s": percentiles(final),
        "failed": sum(map(bool, faults)),
        "first_fault": next(filter(None, faults), None),
        "client_late_s": round(max(late_s), 2),
        "segments_per_s": round(sum(segments) / audio_s),
        "event_loop_cores": round(used.pop(process.pid) / audio_s, 2),
        "other_threads_cores": [round(seconds / audio_s, 2) for seconds in sorted(used.values(), reverse=True)[:3]],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("manifest", type=Path, help="JSON lines of path, set, seconds and words: [word, start, end]")
    parser.add_argument("--set", default="read")
    parser.add_argument("--streams", nargs="+", type=int, default=[16, 200])
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--profile", type=Path, metavar="FOLDER", help="have py-spy record who holds the GIL")
    arguments, flags = parser.parse_known_args()
    clips, processes = read_clips(arguments.manifest, arguments.set, arguments.seconds), max(1, os.cpu_count() // 2)
    words("")  # The clients inherit the loaded normaliser.
    with multiprocessing.get_context("fork").Pool(processes) as pool, process_server(*flags) as server:
        print(started := server.log, end="")
        for count in arguments.streams:
            if arguments.profile:
                options = f"record --gil --threads --nonblocking -f raw -d {int(arguments.seconds)}".split()
                target = ["-p", str(server.process.pid), "-o", arguments.profile / f"gil-{count}.txt"]
                subprocess.Popen(["py-spy", *options, *target], stdout=subprocess.DEVNULL)
            print(json.dumps(measure(server, pool, clips, count, processes)), flush=True)
        print(*[line for line in server.log[len(started) :].splitlines() if "session" not in line][-20:], sep="\n")
