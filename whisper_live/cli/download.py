"""Fetch models and prepare them, so that `serve` starts on them at once and needs no network.

Give the backend, device and compute type that the server will have: each has its own converted form.
As for `serve`, each flag can also come from an environment variable.
"""

import argparse
import asyncio
import math
from pathlib import Path

from whisper_live.cli.environment import default_to_environment
from whisper_live.engine.host import ModelHost
from whisper_live.engine.registry import BACKENDS
from whisper_live.engine.scheduler import Observer
from whisper_live.engine.settings import EngineSettings
from whisper_live.whisper.cache import DEFAULT_CACHE_PATH
from whisper_live.whisper.recognizer import Capabilities


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("models", nargs="+", metavar="MODEL", help="a stock name, Hugging Face id or folder")
    actions = [
        flag("--backend", "-b", choices=BACKENDS, help="default: the one that `serve` would choose here"),
        flag("--device", choices=["cpu", "cuda"], help="default: cuda if there is a GPU"),
        flag("--compute_type", metavar="TYPE", help="default: that of `serve`"),
        flag(
            "--cache_path", "-c", type=Path, default=DEFAULT_CACHE_PATH, metavar="FOLDER", help="for converted models"
        ),
    ]
    default_to_environment(parser, actions)


def run(arguments: argparse.Namespace) -> int:
    for model in arguments.models:
        settings = EngineSettings(
            model=model,
            backend=arguments.backend,
            device=arguments.device,
            compute_type=arguments.compute_type,
            cache_path=arguments.cache_path,
            single_model=False,  # The conversion is the same, but loading needs less memory and time.
            max_lag=math.inf,  # With no limit on the lag, the host need not measure the throughput.
        )
        capabilities = asyncio.run(_load_once(settings))
        print(f"{model} is ready for {capabilities.backend} on {capabilities.device}")

    from huggingface_hub.constants import HF_HUB_CACHE

    print(f"Checkpoints are in {HF_HUB_CACHE}, and their converted forms in {arguments.cache_path.expanduser()}")
    return 0


async def _load_once(settings: EngineSettings) -> Capabilities:
    """Load the model as the server does, so that everything it needs is fetched and converted."""
    host = ModelHost(settings, Observer())
    try:
        return await host.start()
    finally:
        await host.close()
