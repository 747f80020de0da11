"""How many words go to the wrong speaker, through a real server.

    python -m benchmarks.speakers SPEECH_FOLDER [--real_time] [--speaker_model campplus.onnx]

It sends the `calls` and `speakers` rows of the folder's conversations.jsonl, mixed to mono, and ten minutes of
four `read` speakers who take turns. Each goes once as an upload and once as a live stream, which is sent as fast as
the server takes it unless `--real_time`. A live label uses no later audio either way. A word's right speaker is the
one whose turn it overlaps most, or any of several who talk at its middle. Labels are matched one to one with speakers
in the way that makes the fewest errors, and a word without a label is wrong.

Flags that are not listed here go to the server.
"""

import argparse
import asyncio
import itertools
import json
from collections import Counter
from pathlib import Path

import httpx
import numpy as np
import soundfile
import soxr

from benchmarks.listening import at_speed, stream
from tests.harness import http_url, process_server, silence
from whisper_live.audio import SAMPLE_RATE, to_samples, to_seconds


def conversations(folder, name):
    """Each one's mono audio, and its turns as (start, end, speaker)."""
    if name == "read":
        yield taking_turns(folder)
    for row in map(json.loads, (folder / "conversations.jsonl").read_text().splitlines()):
        if row["set"] == name:
            audio, rate = soundfile.read(folder / row["path"], dtype="float32", always_2d=True)
            yield soxr.resample(audio.mean(axis=1), rate, SAMPLE_RATE), [turn[:3] for turn in row["turns"]]


def taking_turns(folder, readers=range(4), seconds=600):
    """Readers take turns of 3 to 15 s at changing levels. Each has only a minute, so their passages come again."""
    rows = [
        row for row in map(json.loads, (folder / "manifest.jsonl").read_text().splitlines()) if row["set"] == "read"
    ]
    audios = {index: soundfile.read(folder / rows[index]["path"], dtype="float32")[0] for index in readers}
    rng, pieces, turns, at_s, reader = np.random.default_rng(0), [], [], 0, None
    while at_s < seconds:
        reader = rng.choice([index for index in readers if index != reader])
        words = rows[reader]["words"]
        cuts = np.array([0, *((a[2] + b[1]) / 2 for a, b in itertools.pairwise(words) if b[1] - a[2] > 0.2)])
        start = rng.choice(cuts[cuts < cuts[-1] - 3])
        end = cuts[min(np.searchsorted(cuts, start + rng.uniform(3, 15)), len(cuts) - 1)]
        speech = audios[reader][to_samples(start) : to_samples(end)] * np.float32(rng.uniform(0.2, 1))
        pieces += [speech, silence(rng.uniform(0.1, 1))]
        turns.append((at_s, at_s + end - start, int(reader)))
        at_s += to_seconds(len(pieces[-2]) + len(pieces[-1]))
    return np.concatenate(pieces), turns


def wrong_words(words, turns):
    """How many of the (start, end, label) words are wrong."""
    counts = Counter()
    for start, end, label in words:
        nearest = max(turns, key=lambda turn: min(end, turn[1]) - max(start, turn[0]))[2]
        for speaker in {nearest, *(turn[2] for turn in turns if turn[0] <= (start + end) / 2 <= turn[1])}:
            counts[speaker, label] += label is not None
    speakers = list({turn[2] for turn in turns})
    labels = [*{label for *_, label in words}, *[None] * len(speakers)]
    matchings = itertools.permutations(labels, len(speakers))
    return len(words) - max(sum(counts[pair] for pair in zip(speakers, chosen, strict=True)) for chosen in matchings)


def uploaded(url, audio, speed):
    query = {"diarize": True, "language": "en", "encoding": "linear32", "sample_rate": SAMPLE_RATE}
    reply = httpx.post(http_url(url, "/v1/listen"), params=query, content=audio.tobytes(), timeout=None)
    return reply.raise_for_status().json()["results"]["channels"][0]["alternatives"][0]["words"]


def live(url, audio, speed):
    heard = asyncio.run(stream(url, at_speed(audio, speed), speakers=True, word_timestamps=True))
    return [word for segment in heard.finals.values() for word in segment.get("words", ())]


def measure(url, arguments):
    for name, route in itertools.product(arguments.sets, arguments.routes):
        results = []
        for audio, turns in conversations(arguments.folder, name):
            heard = {"file": uploaded, "live": live}[route](url, audio, 1 if arguments.real_time else None)
            words = [(float(word["start"]), float(word["end"]), word.get("speaker")) for word in heard]
            labels = f"{len({word[2] for word in words} - {None})} of {len({turn[2] for turn in turns})}"
            results.append((wrong_words(words, turns), len(words), labels))
        wrong, total, _ = zip(*results, strict=True)
        each = ", ".join(f"{wrong}/{total} ({labels})" for wrong, total, labels in results)
        percent = 100 * sum(wrong) / sum(total)
        print(f"{name:9}{route:5}{percent:5.1f}% wrong. Words (labels of speakers): {each}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="base")
    parser.add_argument("--sets", nargs="+", default=["calls", "speakers", "read"])
    parser.add_argument("--routes", nargs="+", choices=["file", "live"], default=["file", "live"])
    parser.add_argument("--real_time", action="store_true")
    arguments, flags = parser.parse_known_args()
    with process_server("--model", arguments.model, *flags) as server:
        measure(server.url, arguments)


if __name__ == "__main__":
    main()
