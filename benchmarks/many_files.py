"""Compare the time of many short files with that of the same audio in one file.

    python -m benchmarks.many_files --model base SPEECH.flac ...

The recordings are joined, repeated if they are too short, and cut into files of equal length. Each run is a whole
`whisper-live transcribe` command, with its start-up and the loading of the model. Other flags go to that command.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from tests.harness import ROOT
from whisper_live.audio import SAMPLE_RATE, to_samples
from whisper_live.client import AudioFile


def timed(*flags):
    """The seconds that the command took, on the clock and of CPU time."""
    started, cpu_before_s = time.monotonic(), sum(os.times()[2:4])
    command = [sys.executable, "-m", "whisper_live", "transcribe", *map(str, flags)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    if "runs in this process" not in result.stderr and "--url" not in flags:
        sys.exit("A server on this machine took the files. Stop it, or name it with --url.")
    return time.monotonic() - started, sum(os.times()[2:4]) - cpu_before_s


def word_count(paths):
    return sum(len(path.read_text(encoding="utf-8").split()) for path in paths)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", nargs="+")
    parser.add_argument("--model", default="base")
    parser.add_argument("--language", default="en")
    parser.add_argument("--files", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=60, help="the length of each file")
    parser.add_argument("--rounds", type=int, default=1)
    arguments, flags = parser.parse_known_args()
    flags += ["--model", arguments.model, "--language", arguments.language]

    chunks = []
    for path in arguments.recordings:
        with AudioFile(path) as file:
            chunks += file
    audio = np.resize(np.concatenate(chunks), (arguments.files, to_samples(arguments.seconds)))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "many").mkdir()
        for number, part in enumerate(audio):
            soundfile.write(folder / f"many/{number}.flac", part, SAMPLE_RATE)
        soundfile.write(folder / "one.flac", audio.ravel(), SAMPLE_RATE)
        soundfile.write(folder / "warm_up.flac", audio[0, :SAMPLE_RATE], SAMPLE_RATE)
        timed(folder / "warm_up.flac", *flags)

        ratios = []
        for number in range(arguments.rounds):
            out = folder / f"out{number}"
            one_s, cpu_s = timed(folder / "one.flac", "-o", folder / "one.srt", "-o", folder / "one.txt", *flags)
            print(f"one file: {one_s:.1f} s, {cpu_s:.1f} s of CPU, {word_count([folder / 'one.txt'])} words")
            many_s, cpu_s = timed(folder / "many", "--output_dir", out, "--format", "srt", "--format", "txt", *flags)
            words = word_count(out.glob("*.txt"))
            print(f"{arguments.files} files: {many_s:.1f} s, {cpu_s:.1f} s of CPU, {words} words", flush=True)
            ratios.append(many_s / one_s)
    print(f"Many files take {statistics.median(ratios):.2f} times as long as one.")


if __name__ == "__main__":
    main()
