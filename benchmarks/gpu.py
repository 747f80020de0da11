"""The GPU figures, and the README's plot. In the source folder: python -m benchmarks.gpu FOLDER --plot gpu.png

Each stage runs one of the other benchmarks in a process of its own, and prints its JSON lines.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

ADMIT_ALL = "--max_lag", 600
TORCH_ROUNDS = "0+file", "0+file", 12, 200, "200+file", 350, 470, 600, 1400, "0+file"
"""They run at default settings, so 1,400 is about twice as many streams as are admitted."""
DEFAULT_STAGES = "torch", "tensorrt", "large", "turns"
TENSORRT_STAGES = {"tensorrt", "unshared", "passes"}


def stages(model, large_model, engines):
    """By name: the script, and its arguments after the folder."""
    streams = "gpu_streams", "--join_s", 3
    tensorrt = *streams, "-b", "tensorrt", "-trt", engines, *ADMIT_ALL
    backends = "torch,float16", "torch,fp8", f"tensorrt,,{engines}"
    among_others = "--background", 100, "--clients", 24, "--seconds", 33
    return {
        "torch": (*streams, "-b", "torch", "--model", model, "--streams", *TORCH_ROUNDS),
        "tensorrt": (*tensorrt, "--streams", 250, 12),
        "large": (*streams, "-b", "torch", "--model", large_model, *ADMIT_ALL, "--streams", 250),
        "turns": ("turns", "--live", "--device", "cuda", "--model", model, *among_others),
        "unshared": (*tensorrt, "--no_single_model", "--streams", 2),
        "tiny": (*streams, "-b", "torch", "--model", "tiny", *ADMIT_ALL, "--streams", 600),
        "passes": ("gpu_passes", "--prefix", "read", "--model", model, "--backends", *backends),
        "precision": ("gpu_precision", "--model", model),
    }


def run(script, *arguments):
    """Print the script's lines as they come. Return them, and whether it succeeded."""
    command, rows = [sys.executable, "-m", f"benchmarks.{script}", *map(str, arguments)], []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            rows.append(json.loads(line))
    return rows, not process.returncode


def plot(rows_by_backend, file):
    from matplotlib.figure import Figure

    axes = Figure(figsize=(7, 3.4), layout="constrained").subplots()
    for backend, rows in rows_by_backend.items():
        rounds = {row["streams"]: row for row in rows if "shown_p95_s" in row and "flac" not in row}
        rounds = {count - sum(row["faults"].values()): row for count, row in rounds.items()}  # Those admitted.
        counts = sorted(rounds)
        (line,) = axes.plot(counts, [rounds[n]["shown_p95_s"] for n in counts], "o-", label=f"{backend}, p95")
        medians = [rounds[n]["shown_p50_s"] for n in counts]
        axes.plot(counts, medians, "o:", color=line.get_color(), label=f"{backend}, median")
    axes.set(xlabel="Live streams", ylabel="Seconds until a word is shown", xlim=0, ylim=0)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False, ncols=2)
    axes.figure.savefig(file, dpi=130)


if __name__ == "__main__":
    names = list(stages("", "", ""))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="speech with transcripts and word times: see benchmarks/corpus.py")
    parser.add_argument("--model", default="turbo")
    parser.add_argument("--large_model", default="large-v3", help="for the stage `large`")
    parser.add_argument("--stages", nargs="+", choices=names, default=DEFAULT_STAGES)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw lag against streams for both backends")
    arguments, results, succeeded = parser.parse_args(), {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        engines = Path(scratch, "engines")
        if TENSORRT_STAGES & set(arguments.stages):
            subprocess.run([sys.executable, "-m", "whisper_live", "build-engine", arguments.model, engines], check=True)
        for name in arguments.stages:
            script, *flags = stages(arguments.model, arguments.large_model, engines)[name]
            results[name], succeeded[name] = run(script, arguments.folder, *flags)
    if arguments.plot:
        plot({name: results[name] for name in ("torch", "tensorrt") if name in results}, arguments.plot)
    if failed := [name for name in succeeded if not succeeded[name]]:
        sys.exit(f"These stages failed: {', '.join(failed)}")
