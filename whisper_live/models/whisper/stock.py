"""What a model's name or sizes say about the stock Whisper model that it comes from."""

import re
from collections.abc import Mapping
from pathlib import Path

from whisper_live.errors import ModelError
from whisper_live.models import hub
from whisper_live.models.files import ModelFiles
from whisper_live.models.names import STOCK_MODELS

_ENGLISH_VOCABULARY_SIZE = 51864
"""That of the models whose names end in `.en`."""
_SIZES = {(4, 4): "tiny", (6, 6): "base", (12, 12): "small", (24, 24): "medium"}
"""By the layers of the encoder and of the decoder."""


def is_distilled_english(name: str) -> bool:
    """Whether this names a distil-large model or a conversion of one, which know only English.

    They have the multilingual tokenizer, so their files look like those of models distilled for other languages.
    """
    return bool(re.search(r"(^|[/\\]|--)(faster-)?distil-(whisper-)?large-v[\d.]+(-ct2)?([/\\]|\.?pt$|$)", name))


def stock_model_like(config: Mapping[str, int], file_stem: str) -> str | None:
    """The repository of the stock model that has the sizes in a config.json, if there is one."""
    layers = config["encoder_layers"], config["decoder_layers"]
    if size := _SIZES.get(layers):
        return STOCK_MODELS[size if config["vocab_size"] > _ENGLISH_VOCABULARY_SIZE else f"{size}.en"]
    if config["num_mel_bins"] == 128:
        return {(32, 32): STOCK_MODELS["large-v3"], (32, 4): STOCK_MODELS["turbo"]}.get(layers)
    return STOCK_MODELS["large-v1" if file_stem == "large-v1" else "large-v2"] if layers == (32, 32) else None


def tokenizer_file(files: ModelFiles, vocabulary_size: int) -> Path:
    """The model's tokenizer. Many fine-tunes come without one, and get that of the stock model."""
    if file := files.find("tokenizer.json"):
        return file
    stock = {_ENGLISH_VOCABULARY_SIZE: "tiny.en", 51865: "tiny", 51866: "large-v3"}.get(vocabulary_size)
    if stock is None:
        raise ModelError(f"{files.name} has no tokenizer.json, and its {vocabulary_size} tokens are no stock model's")
    try:
        return hub.download_file(STOCK_MODELS[stock], "tokenizer.json")
    except ModelError as error:
        raise ModelError(f"{files.name} has no tokenizer.json, so the stock one is needed. {error}") from error
