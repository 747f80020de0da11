"""The figures of the torch backend. In the source folder: python -m benchmarks.gpu MANIFEST

Each stage is a script of its own, in a process of its own, and prints JSON lines.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from whisper_live.whisper.cache import DEFAULT_CACHE_PATH
from whisper_live.whisper.files import locate

STAGES = "passes", "drafts", "streams"


def stage(name, *arguments):
    return subprocess.run([sys.executable, "-m", f"benchmarks.gpu_{name}", *map(str, arguments)]).returncode


def run(arguments, scratch):
    """Yield each stage's exit status."""
    if "passes" in arguments.stages:
        tokenizer = locate(arguments.model, Path(DEFAULT_CACHE_PATH)).folder / "tokenizer.json"
        for shape in "turbo", "large-v3":
            if not (scratch / shape / "config.json").is_file():
                yield stage("shapes", shape, scratch / shape, tokenizer)
        yield stage("passes", scratch / "turbo", "--backends", "torch", *["tensorrt"] * arguments.tensorrt)
        yield stage("passes", scratch / "turbo", "--backends", "ctranslate2", "--windows", 10, 30)
        yield stage("passes", scratch / "turbo", "--backends", "torch", "--gpu_memory", 8)
        yield stage("passes", scratch / "large-v3", "--backends", "torch")
    if "drafts" in arguments.stages:
        rows = map(json.loads, arguments.manifest.read_text().splitlines())
        yield stage(
            "drafts", arguments.model, *(arguments.manifest.parent / r["path"] for r in rows if r["set"] == "read")
        )
    if "streams" in arguments.stages:
        flags = "--model", arguments.model, "--backend", "torch", "--device", "cuda"
        yield stage(
            "streams", arguments.manifest, *flags, "--seconds", arguments.seconds, "--streams", *arguments.streams
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="of real speech: see gpu_streams.py")
    parser.add_argument("--model", default="tiny", help="the real weights")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--streams", nargs="+", type=int, default=[16, 200, 300, 400])
    parser.add_argument("--seconds", type=float, default=20, help="of speech in each stream")
    parser.add_argument("--tensorrt", action="store_true", help="time that backend too, on turbo's shape")
    parser.add_argument("--scratch", type=Path, help="keep the 5 GB of random checkpoints here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(any(list(run(arguments, arguments.scratch or Path(temporary)))))
