"""Fetch models and prepare them, so that `serve` starts on them at once and needs no network.

Give the backend, device and compute type that the server will have: each has its own converted form.
As for `serve`, each flag can also come from an environment variable.
"""

import argparse
import asyncio
import math

from whisper_live.cli.flags import add_flags, from_flags
from whisper_live.engine.host import ModelHost
from whisper_live.engine.scheduler import Observer
from whisper_live.engine.settings import EngineSettings
from whisper_live.enrich.speakers.models import SpeakerModels
from whisper_live.recognition.requests import Capabilities
from whisper_live.server.settings import ServerSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="a stock name, Hugging Face id, folder or .pt file")
    parser.add_argument("--speakers", action="store_true", help="also fetch the models for speaker labels")
    add_flags(
        parser,
        ServerSettings,
        only=("backend", "device", "compute_type", "cache_path", "speaker_model", "segmentation_model"),
    )


def run(arguments: argparse.Namespace) -> int:
    for model in arguments.models:
        # A private copy needs less memory and time to load, and with no limit on the lag its speed is not measured.
        settings = from_flags(EngineSettings, arguments, model=model, single_model=False, max_lag=math.inf)
        capabilities = asyncio.run(_load_once(settings))
        print(f"{model} is ready for {capabilities.backend} on {capabilities.device}")
    if arguments.speakers or arguments.speaker_model or arguments.segmentation_model:
        SpeakerModels(arguments.speaker_model, arguments.segmentation_model)
        print("The models for speaker labels are ready")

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
