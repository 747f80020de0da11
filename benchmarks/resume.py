"""Kill the server at random moments of a stream, and count the words lost or doubled at the joins.

    python -m benchmarks.resume --model tiny SPEECH.flac ...

The recordings are joined into one live stream, which is sent twice: undisturbed, and with a `kill -9` and a restart at
each moment. The two transcripts are aligned word by word. Within a second of a join, a word that only the first has
counts as lost, and one that only the second has as extra (a doubled word is one).
The exit status is 1 if there is either.
"""

import argparse
import random
import re
import sys
import threading
import time
from contextlib import ExitStack

import jiwer

from tests.harness import free_port, process_server
from whisper_live.audio import to_seconds
from whisper_live.client import AudioFile, Final, Options, Progress, Ready, Reconnecting, Transcriber

NEAR_SECONDS = 1.0


def run(chunks, moments, arguments):
    """Returns the words, as (text, start, end), and the seconds of the stream at each kill and at each join."""
    port, ready, final_until = free_port(), threading.Event(), 0.0
    words, kills, joins = [], [], []

    def feed(server, left):
        seconds = 0.0
        for chunk in chunks:
            time.sleep(to_seconds(len(chunk)) / arguments.speed)
            yield chunk
            seconds += to_seconds(len(chunk))
            # Two kills with no final between them would make only one join.
            if left and seconds >= left[0] and final_until > max(joins, default=-1):
                del left[0]
                kills.append(seconds)
                print(f"kill at {seconds:.1f} s", flush=True)
                ready.clear()
                server.process.kill()
                server.process.wait()
                server = start()
                ready.wait()  # or the next kill might find no stream to cut

    def start():
        server = servers.enter_context(process_server("--model", arguments.model, port=port))
        servers.callback(lambda: "Traceback" in server.log and print(server.log, file=sys.stderr))
        return server

    with ExitStack() as servers:
        first = start()
        options = Options(language="en", word_timestamps=True, live=not arguments.as_file)
        with Transcriber(first.url, options) as transcriber:
            for event in transcriber.stream(feed(first, sorted(moments))):
                match event:
                    case Ready():
                        ready.set()
                    case Progress():
                        final_until = event.final_until
                    case Reconnecting():
                        joins.append(final_until)
                        print(f"{event.reason}: resuming from {final_until:.1f} s", flush=True)
                    case Final(segment):
                        for word in segment.words:
                            words += [(text, word.start, word.end) for text in re.findall(r"[\w']+", word.text.lower())]
    return words, kills, joins


def differences(calm, disturbed):
    """Each word that differs, with the way in which it does."""
    texts = (" ".join(text for text, _, _ in words) for words in (calm, disturbed))
    for part in jiwer.process_words(*texts).alignments[0]:
        if part.type != "equal":
            before, after = (
                calm[part.ref_start_idx : part.ref_end_idx],
                disturbed[part.hyp_start_idx : part.hyp_end_idx],
            )
            for word in before or after:
                yield {"delete": "lost", "insert": "extra", "substitute": "changed"}[part.type], word


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", nargs="+", help="English speech")
    parser.add_argument("--model", default="tiny")
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--speed", type=float, default=3, help="times real time")
    parser.add_argument("--as_file", action="store_true", help="send with live: false")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    chunks = []
    for path in arguments.recordings:
        with AudioFile(path) as file:
            chunks += file
    seconds, generator = to_seconds(sum(map(len, chunks))), random.Random(arguments.seed)
    moments = [generator.uniform(1, seconds * 0.9) for _ in range(arguments.kills)]
    calm, _, _ = run(chunks, [], arguments)
    disturbed, kills, joins = run(chunks, moments, arguments)

    counts = {(near, kind): 0 for near in (True, False) for kind in ("lost", "extra", "changed")}
    for kind, (text, start, end) in differences(calm, disturbed):
        near = any(start - NEAR_SECONDS <= join <= end + NEAR_SECONDS for join in joins)
        counts[near, kind] += 1
        if near:
            sides = (" ".join(w for w, at, _ in words if abs(at - start) < 2) for words in (calm, disturbed))
            print(f"{kind} {text!r} at {start:.1f} s:", *sides, sep="\n    ")
    print(f"{seconds:.0f} s, {len(calm)} words undisturbed and {len(disturbed)} with {len(kills)} kills")
    for near, place in (True, "at the joins"), (False, "elsewhere"):
        print(f"{place}:", ", ".join(f"{count} {kind}" for (at, kind), count in counts.items() if at == near))
    return int(len(kills) != arguments.kills or counts[True, "lost"] + counts[True, "extra"] > 0)


if __name__ == "__main__":
    sys.exit(main())
