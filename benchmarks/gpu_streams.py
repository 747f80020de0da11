"""Live streams of real speech on a real server: word error rate and lags, at each number of streams.

The recordings are joined in a loop, and the streams of a round start at evenly spaced places in it. Each round prints
a JSON line. `200+file` also uploads an hour of that speech during the round, and `0+file` does so on an idle server.
`200+agents` adds AGENTS voice agents, and times their `Finalize`. `200+others` adds a stream for each recording outside
--prefix that is no longer than the round, and gives their errors.
Flags that are not listed here go to the server, which may run on a GPU or a CPU. With --peer_python, WhisperLive is
measured in its place.
"""

import argparse
import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import urllib.request
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import av
import httpx
import numpy as np
import psutil
import uvloop
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import corpus
from benchmarks.finalize import finalize_waits
from benchmarks.peer import peer_server
from benchmarks.support import errors, forking_context, percent
from tests.harness import ROOT, http_url, process_server, silence
from whisper_live.audio import SAMPLE_RATE, to_samples, to_seconds
from whisper_live.client.bench import FRAME_S, as_frames, play
from whisper_live.client.connection import Endpoint
from whisper_live.client.lag import score, summary
from whisper_live.client.options import Options
from whisper_live.evaluation import diff_of

PAUSE_S = 0.3
"""A stream begins and ends in a pause this long, so that no word is cut."""
LATE_S = 0.1
"""If the load generator sends a frame this much too late, the lags are partly its own."""
STALL_S = 60
"""A round that takes this much longer than its speech has stalled."""
AGENTS = 60
OTHERS_S = 56
"""A round with other recordings lasts at least this long, so that a whole call fits in it."""
PEER_TAIL_S = 3
"""The silence after a stream to WhisperLive, which drops what it has not read at the end."""
GOLDEN_RATIO = (1 + 5**0.5) / 2
"""Streams join in steps of this, so that those which a full server admits still speak from all over the loop."""


@dataclass
class Loop:
    """Recordings end to end, twice over, so that a clip may run past the end of the last."""

    audio: np.ndarray
    words: list

    @classmethod
    def of(cls, recordings):
        starts_s = np.cumsum([0, *(to_seconds(len(one.audio)) for one in recordings * 2)])
        pairs = zip(recordings * 2, starts_s, strict=False)
        timed = [(text, at + start, at + end) for one, at in pairs for text, start, end in one.words]
        return cls(np.concatenate([one.audio for one in recordings * 2]), timed)

    def clip(self, share, seconds):
        """The samples and timed words of at least `seconds` of speech, from this share of the way round."""
        pauses = [(one[2] + later[1]) / 2 for one, later in pairwise(self.words) if later[1] - one[2] >= PAUSE_S]
        start_s = next(at for at in pauses if at >= share * to_seconds(len(self.audio)) / 2)
        end_s = next(at for at in pauses if at >= start_s + seconds)
        timed = [(text, start - start_s, end - start_s) for text, start, end in self.words if start_s < start < end_s]
        return self.audio[to_samples(start_s) : to_samples(end_s)], timed


def messages(audio, arguments):
    """A stream's handshake and frames. WhisperLive takes only float32, and needs a `uid` of its own for each stream."""
    if not arguments.peer_python:
        return Options(language="en").handshake() | arguments.options, as_frames(np.concatenate([audio, silence(1)]))
    audio, size = np.concatenate([audio, silence(PEER_TAIL_S)]), to_samples(FRAME_S)
    handshake = {"uid": uuid.uuid4().hex, "language": "en", "task": "transcribe", "use_vad": True, "model": "turbo"}
    return handshake | arguments.options, [audio[at : at + size].tobytes() for at in range(0, len(audio), size)]


def play_share(url, streams, count, arguments, everybody):
    """Play this process's streams of a round, and score them."""
    clips = [LOOP.clip(stream / count, arguments.seconds) for stream in streams]
    sent = [messages(audio, arguments) for audio, _ in clips]

    async def together():
        delays_s = [arguments.join_s * (stream * GOLDEN_RATIO % 1) for stream in streams]
        return await asyncio.gather(*(play(Endpoint(url), *one, at) for one, at in zip(sent, delays_s, strict=True)))

    everybody.wait()
    try:
        playbacks = uvloop.run(together())
    except Exception:
        traceback.print_exc()
        everybody.abort()
        raise
    everybody.wait()  # Scoring would take the cores from the streams that are still playing.
    return [
        (
            score(one.views, timed),
            edit_counts(timed, one.text),
            to_seconds(len(audio)),
            one.fault,
            one.late_s,
            one.ready_s,
        )
        for one, (audio, timed) in zip(playbacks, clips, strict=True)
    ]


def edit_counts(timed, text):
    """The errors and the words of one stream."""
    diff = diff_of(" ".join(word[0] for word in timed), text)
    return diff.errors, len(diff.reference)


def play_extras(url, extras, seconds, join_s, everybody):
    """Play a round's voice agents and its other recordings, and return their figures."""
    agents = [LOOP.clip(at / AGENTS, seconds) for at in range(AGENTS * ("agents" in extras))]
    others = [one for one in OTHERS if "others" in extras and to_seconds(len(one.audio)) <= seconds + 1]

    async def together():
        asking = [finalize_waits(url, *clip, join_s * at / AGENTS) for at, clip in enumerate(agents)]
        handshakes = [Options(language=one.language).handshake() for one in others]
        frames = [as_frames(np.concatenate([one.audio, silence(1)])) for one in others]
        # These join last, so that they meet the whole load.
        delays_s = [join_s + at * GOLDEN_RATIO % 1 for at in range(len(others))]
        playing = [play(Endpoint(url), *each) for each in zip(handshakes, frames, delays_s, strict=True)]
        return await asyncio.gather(asyncio.gather(*asking), asyncio.gather(*playing))

    everybody.wait()
    try:
        waits_s, playbacks = uvloop.run(together())
    finally:
        everybody.wait()
    figures = {}
    if waits_s := [wait_s for some in waits_s for wait_s in some]:
        figures |= {f"finalize_p{p}_s": round(np.percentile(waits_s, p), 3) for p in (50, 99)}
        figures["finalizes"] = len(waits_s)
    if others:
        figures["others"] = errors(others, [one.text for one in playbacks])
        figures["others_faults"] = Counter(one.fault for one in playbacks if one.fault)
    return figures


def write_hour(recordings, file):
    """Write the recordings over and over until they fill an hour, and return the text."""
    samples, texts = 0, []
    with av.open(file, "w") as container:
        stream = container.add_stream(file.suffix[1:], rate=SAMPLE_RATE, layout="mono")
        while samples < to_samples(3600):
            one = recordings[len(texts) % len(recordings)]
            frame = av.AudioFrame.from_ndarray((one.audio[None] * 32767).astype(np.int16), "s16", "mono")
            frame.sample_rate = SAMPLE_RATE
            container.mux(stream.encode(frame))
            samples, texts = samples + len(one.audio), [*texts, one.text]
        container.mux(stream.encode(None))
    return file, to_seconds(samples), " ".join(texts)


def upload(url, file, seconds, reference):
    request = httpx.Request(
        "POST", http_url(url, "/v1/audio/transcriptions"), data={"language": "en"}, files={"file": file.read_bytes()}
    )
    request.read()
    with httpx.Client(timeout=600) as client:
        began = time.perf_counter()
        reply = client.send(request)
        took_s = time.perf_counter() - began
    if reply.is_error:
        return {"error": reply.text}
    wer = percent([diff_of(reference, reply.json()["text"])])
    return {"seconds": round(took_s, 2), "times_real_time": round(seconds / took_s), "wer": wer}


def counters(server):
    """The server's own counts, and the CPU seconds of each of its processes."""
    with urllib.request.urlopen(http_url(server.url, "/metrics"), timeout=10) as reply:
        families = list(text_string_to_metric_families(reply.read().decode()))
    totals = Counter()
    for sample in (sample for family in families for sample in family.samples):
        totals[sample.name.removeprefix("whisperlive_")] += sample.value
    return totals, cpu_by_process(server)


def server_processes(server):
    parent = psutil.Process(server.process.pid)
    return parent, *parent.children(recursive=True)


def cpu_by_process(server):
    return {one.pid: sum(one.cpu_times()[:2]) for one in server_processes(server)}


def peak_memory_mb(server, over):
    """The most that the server's processes hold together, until `over` is set."""
    peak = 0
    while not over.wait(1):
        with suppress(psutil.NoSuchProcess):  # A child, such as a compiler, has just ended.
            peak = max(peak, sum(one.memory_info().rss for one in server_processes(server)))
    return round(peak / 2**20)


def gpu_state():
    query = "nvidia-smi", "--id=0", "--query-gpu=memory.used,utilization.gpu", "--format=csv,noheader,nounits"
    used_mib, busy = map(int, subprocess.check_output(query, text=True).split(","))
    return {"gpu_gb": round(used_mib * 2**20 / 1e9, 1), "gpu_busy_percent": busy}


def sample_steady_state(server, start_s, seconds, arguments):
    """What the server does while all streams are speaking."""
    time.sleep(start_s)
    if arguments.peer_python:  # WhisperLive has none of these counts.
        return {}
    before, cpu_before = counters(server)
    time.sleep(seconds / 2)
    figures, (middle, _) = gpu_state() if arguments.on_gpu else {}, counters(server)
    time.sleep(seconds / 2)
    after, cpu_after = counters(server)
    rates = {"window_seconds_total": "window_s", "passes_total": "passes", "batch_size_count": "steps"}
    figures |= {f"{short}_per_s": round((after[name] - before[name]) / seconds) for name, short in rates.items()}
    waited_s, waits = (after[name] - before[name] for name in ("queue_wait_seconds_sum", "queue_wait_seconds_count"))
    figures["queue_wait_s"] = round(waited_s / max(1, waits), 3)
    figures["loop_delay_s"] = round(middle["event_loop_delay_seconds"], 3)
    cores = sorted(round((used - cpu_before.get(pid, 0)) / seconds, 2) for pid, used in cpu_after.items())
    if after["cache_size_pages"]:
        hits, misses = (after[name] - before[name] for name in ("cache_hits_total", "cache_misses_total"))
        figures |= {"cache_hit_share": round(hits / max(1, hits + misses), 2), "cache_pages": after["cache_size_pages"]}
        figures["cache_used_pages"] = middle["cache_used_pages"]
    return figures | {
        "load_level": after["load_level"],
        "stream_capacity": round(after["stream_capacity"]),
        "cores_by_process": cores[::-1],
    }


def measure(server, pool, manager, count, extras, hours, arguments):
    figures, processes = {"streams": count}, min(count, arguments.processes)
    everybody, join_s = manager.Barrier(processes + 2, timeout=arguments.seconds + STALL_S), arguments.join_s
    shares = [(server.url, range(at, count, processes), count, arguments, everybody) for at in range(processes)]
    playing = pool.starmap_async(play_share, shares, chunksize=1)
    extra = pool.apply_async(play_extras, (server.url, extras, arguments.seconds, join_s, everybody))
    everybody.wait()
    cpu_before_s, over = sum(cpu_by_process(server).values()), threading.Event()
    with ThreadPoolExecutor() as threads, ExitStack() as ending:
        ending.callback(over.set)
        peak_mb = threads.submit(peak_memory_mb, server, over)
        if count:
            steady_s = arguments.seconds - join_s - 1
            steady = threads.submit(sample_steady_state, server, join_s + 1, steady_s, arguments)
            time.sleep((join_s + steady_s / 4) * bool(hours))
        figures |= {hour[0].suffix[1:]: upload(server.url, *hour) for hour in hours}
        everybody.wait()
    cpu_s = sum(cpu_by_process(server).values()) - cpu_before_s
    figures |= extra.get() | {"peak_mb": peak_mb.result()}
    if not count:
        return figures
    rows = [row for share in playing.get() for row in share]
    figures["faults"] = Counter(row[3] for row in rows if row[3])
    if admitted := [row for row in rows if row[5] is not None]:
        scores, counts, lengths_s, _, late_s, ready_s = zip(*admitted, strict=True)
        wrong, words = map(sum, zip(*counts, strict=True))
        figures |= {"wer": round(100 * wrong / words, 2), "words": words, **summary(scores)}
        figures |= {} if extras else {"cpu_per_audio": round(cpu_s / sum(lengths_s), 3)}
        figures |= {"slowest_ready_s": round(max(ready_s), 2), "client_late_s": round(max(late_s), 2)}
        if max(late_s) > LATE_S:
            figures["warning"] = "the load generator was late: give it more --processes, or more cores"
    return figures | steady.result()


async def warm_up(url, arguments, streams, seconds):
    clips = [LOOP.clip(at / streams, seconds)[0] for at in range(streams)]
    await asyncio.gather(*(play(Endpoint(url), *messages(audio, arguments)) for audio in clips))


@contextmanager
def started_server(arguments, flags):
    if not arguments.peer_python:
        command = [sys.executable, arguments.source / "run_server.py", "--port", "0", *flags]
        path = os.pathsep.join([str(arguments.source), os.environ.get("PYTHONPATH", "")])
        with process_server(command=command, env=os.environ | {"PYTHONPATH": path}) as server:
            try:
                yield server
            finally:
                lines = [line for line in server.log.splitlines() if "ended" not in line]
                print(*lines[-40:], sep="\n", file=sys.stderr)
        return
    with peer_server(arguments.peer_python, arguments.peer_model, batching=not arguments.peer_unbatched) as server:
        asyncio.run(warm_up(server.url, arguments, streams=1, seconds=1))  # The first client makes it load the model.
        if arguments.on_gpu:  # Its first batches are slow there.
            asyncio.run(warm_up(server.url, arguments, streams=8, seconds=5))
        yield server


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path, help="English speech: see benchmarks/corpus.py")
    parser.add_argument("--prefix", default="read", help="only the recordings whose path starts with this")
    parser.add_argument("--streams", nargs="+", default=["12", "80"], help="the rounds")
    parser.add_argument("--seconds", type=float, default=60, help="of speech in each stream, at least")
    parser.add_argument("--join_s", type=float, default=5, help="the streams of a round start spread over this time")
    parser.add_argument("--processes", type=int, default=max(1, os.cpu_count() // 4), help="of the load generator")
    parser.add_argument("--source", type=Path, default=ROOT, help="another checkout, whose server is then measured")
    parser.add_argument("--peer_python", help="a Python that has whisper-live==0.10.0")
    parser.add_argument("--peer_model", help="its CTranslate2 folder, or a model to convert to one in int8")
    parser.add_argument("--peer_unbatched", action="store_true", help="leave its batching off, as it is by default")
    parser.add_argument("--options", type=json.loads, default={}, help="further keys of each handshake, as JSON")
    arguments, flags = parser.parse_known_args()
    arguments.on_gpu = "cpu" not in flags and bool(shutil.which("nvidia-smi"))
    recordings = corpus.with_word_times(corpus.recordings(arguments.folder, arguments.prefix), "base")
    LOOP = Loop.of(recordings)
    everything = corpus.recordings(arguments.folder) if "+others" in "".join(arguments.streams) else []
    OTHERS = [one for one in everything if not one.name.startswith(arguments.prefix)]
    diff_of("", "")  # The clients inherit the loaded normaliser, and the loop.
    forking = forking_context()
    with tempfile.TemporaryDirectory() as scratch, forking.Pool(arguments.processes + 1) as pool:
        files = [Path(scratch, f"hour.{kind}") for kind in ("flac", "mp3") if "+file" in "".join(arguments.streams)]
        writing = pool.starmap_async(write_hour, [(recordings, file) for file in files])
        began = time.monotonic()
        with forking.Manager() as manager, started_server(arguments, flags) as server:
            print(json.dumps({"server": " ".join(flags), "start_s": round(time.monotonic() - began)}), flush=True)
            hours = writing.get()
            for count, *extras in (text.split("+") for text in arguments.streams):
                own = copy(arguments)
                own.seconds = max(arguments.seconds, OTHERS_S * ("others" in extras))
                figures = measure(server, pool, manager, int(count), extras, hours * ("file" in extras), own)
                print(json.dumps(figures), flush=True)
