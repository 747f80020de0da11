"""The GPU figures, and the README's plot. In the source folder: python -m benchmarks.gpu FOLDER --plot gpu.png

Each stage runs one of the other benchmarks in a process of its own, and prints its JSON lines.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import corpus

PLOTTED = {
    "default": "torch (the default)",
    "tensorrt": "tensorrt",
    "parakeet": "torch, Parakeet",
    "faster_whisper": "faster_whisper",
    "whisperlive": "WhisperLive 0.10.0",
}
"""The stages in the plot, and their labels."""


def stages(model, ctranslate2, engines, peer_python, earlier):
    """By name: the script, and its arguments after the folder. The servers run at default settings."""

    def live(*flags, rounds):
        return "gpu_streams", "--join_s", 3, "--seconds", 20, *flags, "--streams", *rounds

    among_others = "--background", 100, "--clients", 24, "--seconds", 33
    return {
        "default": live("--model", model, rounds=["12+others", 100, "240+agents", 550, 1000, "1100+others", "0+file"]),
        "float16": live("--model", model, "--compute_type", "float16", rounds=[400, 800, "0+file"]),
        "small_cache": live("--model", model, "--gpu_memory", 11, rounds=[600]),
        "parakeet": live("--model", "parakeet", rounds=[1300, "0+file"]),
        "faster_whisper": live("-fw", ctranslate2, rounds=[12, 64]),
        "no_triton": live("--model", model, rounds=[380]),
        "whisperlive": live("--peer_python", peer_python, "--peer_model", ctranslate2, rounds=[8, 16]),
        "tensorrt": live("-trt", engines, rounds=[300, 600]),
        "earlier_fp8": live("--source", earlier, "--model", model, "--compute_type", "fp8", rounds=[600]),
        "earlier_float16": live("--source", earlier, "--model", model, "--compute_type", "float16", rounds=[470]),
        "earlier_tensorrt": live("--source", earlier, "-trt", model, rounds=[250]),
        "turns": ("turns", "--live", "--device", "cuda", "--model", model, *among_others),
        "precision": ("accuracy", "--model", model, "--device", "cuda", "--runs", "float16", "fp8", "transformers"),
    }


def run(stage, script, *arguments, environment, results):
    """Print the script's lines as they come, and add them to the file `results`. Return whether it succeeded."""
    command = [sys.executable, "-m", f"benchmarks.{script}", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment) as process:
        for line in process.stdout:
            print(row := json.dumps({"stage": stage} | json.loads(line)), flush=True)
            with results.open("a") as file:
                print(row, file=file)
    return not process.returncode


def plot(rows, file):
    from matplotlib.figure import Figure

    axes = Figure(figsize=(7, 3.4), layout="constrained").subplots()
    for stage, label in PLOTTED.items():
        rounds = [row for row in rows if row["stage"] == stage and "shown_p95_s" in row]
        admitted = sorted((row["streams"] - sum(row["faults"].values()), row["shown_p95_s"]) for row in rounds)
        if admitted:
            axes.plot(*zip(*admitted, strict=True), "o-", label=label)
    ticks = 4, 10, 30, 100, 300, 1000
    axes.set(xlabel="Live streams", ylabel="Seconds until a word is shown, p95", xscale="log", ylim=0)
    axes.set_xticks(ticks, map(str, ticks))
    axes.grid(alpha=0.3)
    axes.figure.legend(loc="outside upper center", frameon=False, ncols=3)
    axes.figure.savefig(file, dpi=130)


if __name__ == "__main__":
    names = list(stages("", "", "", "", ""))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="speech with transcripts and word times: see benchmarks/corpus.py")
    parser.add_argument("--model", default="turbo")
    parser.add_argument("--engines", help="the model's TensorRT engines, if they are built already")
    parser.add_argument("--peer_python", help="a Python that has whisper-live==0.10.0, for the stage `whisperlive`")
    parser.add_argument("--earlier", help="a checkout of version 0.2.0, for the stages `earlier_*`")
    parser.add_argument("--stages", nargs="*", choices=names, default=names)
    parser.add_argument("--results", type=Path, default=Path("gpu.jsonl"), help="each run adds its lines to this file")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw lag against streams, from all the results")
    arguments, failed = parser.parse_args(), []
    if "whisperlive" in arguments.stages and not arguments.peer_python:
        parser.error("the stage `whisperlive` needs --peer_python")
    if "earlier" in "".join(arguments.stages) and not arguments.earlier:
        parser.error("the stages `earlier_*` need --earlier")
    for name in arguments.stages:
        ctranslate2, model = corpus.ctranslate2_folder(arguments.model, "float16"), arguments.model
        table = stages(model, ctranslate2, arguments.engines or model, arguments.peer_python, arguments.earlier)
        script, *flags = table[name]
        with tempfile.TemporaryDirectory() as empty:
            # This is a machine with no C compiler, on which Triton has compiled nothing yet.
            environment = {"CC": f"{empty}/cc", "TRITON_CACHE_DIR": empty} if name == "no_triton" else {}
            if not run(name, script, arguments.folder, *flags, environment=environment, results=arguments.results):
                failed.append(name)
    if arguments.plot:
        plot(list(map(json.loads, arguments.results.read_text().splitlines())), arguments.plot)
    if failed:
        sys.exit(f"These stages failed: {', '.join(failed)}")
