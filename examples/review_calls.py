"""Print each stereo call with its card numbers removed, and say how long each side talked. This needs no server.

python examples/review_calls.py calls/*.wav
"""

import argparse
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import whisper_live

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("calls", nargs="+", help="recordings with the agent on the left and the caller on the right")
parser.add_argument("--model", default="base")
arguments = parser.parse_args()

with whisper_live.Model(arguments.model) as model, ThreadPoolExecutor(8) as threads:
    transcripts = threads.map(
        lambda path: model.transcribe(path, separate_channels=True, redact=["pci"]), arguments.calls
    )
    for path, transcript in zip(arguments.calls, transcripts, strict=True):
        print(f"== {path}")
        seconds = Counter()
        for segment in transcript.segments:
            side = "Agent" if segment.channel == 0 else "Caller"
            seconds[side] += segment.end - segment.start
            print(f"{segment.start:6.1f} {side}:{segment.text}")
        print(f"The agent talked for {seconds['Agent']:.0f} s, and the caller for {seconds['Caller']:.0f} s.")
