"""Build the TensorRT engines of a checkpoint, for `serve -b tensorrt -trt FOLDER`."""

import argparse
import shlex
from pathlib import Path

from whisper_live.engine.registry import import_loader
from whisper_live.models.cache import DEFAULT_CACHE_PATH
from whisper_live.models.files import locate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a stock name, Hugging Face id, or a model's folder or .pt file")
    parser.add_argument("folder", type=Path, help="where the engines go; an earlier build there is replaced")
    parser.add_argument("--compute_type", help="float16 (the default) or float32")
    parser.add_argument("--gpu", type=int, default=0, help="the GPU to build for (default: %(default)s)")


def run(arguments: argparse.Namespace) -> int:
    import_loader("tensorrt")  # It says what to install, if anything is missing.
    from whisper_live.backends.tensorrt.build import build_folder, open_checkpoint
    from whisper_live.backends.tensorrt.manifest import Target

    Target.here(arguments.gpu)  # A missing library or GPU should not wait for the download.
    checkpoint = open_checkpoint(locate(arguments.model, Path(DEFAULT_CACHE_PATH)))
    build_folder(checkpoint, arguments.compute_type, arguments.gpu, arguments.folder)
    print(f"Serve them with: whisper-live serve -b tensorrt -trt {shlex.quote(str(arguments.folder))}")
    return 0
