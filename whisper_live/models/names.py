"""The stock models, and what their names say about them."""

import re
from collections.abc import Mapping

ENGLISH_VOCABULARY_SIZE = 51864
_SIZES = "tiny", "base", "small", "medium"

STOCK_MODELS = {
    **{name: f"openai/whisper-{name}" for size in _SIZES for name in (size, f"{size}.en")},
    "large-v1": "openai/whisper-large",
    "large-v2": "openai/whisper-large-v2",
    "large-v3": "openai/whisper-large-v3",
    "large": "openai/whisper-large-v3",
    "large-v3-turbo": "openai/whisper-large-v3-turbo",
    "turbo": "openai/whisper-large-v3-turbo",
    **{
        f"distil-{size}": f"distil-whisper/distil-{size}"
        for size in ("small.en", "medium.en", "large-v2", "large-v3", "large-v3.5")
    },
}
"""Each name's repository on the Hugging Face Hub."""


def default_model(on_gpu: bool) -> str:
    return "turbo" if on_gpu else "base"


def is_distilled_english(name: str) -> bool:
    """Whether this names a distil-large model or a conversion of one, which know only English.

    They have the multilingual tokenizer, so their files look like those of models distilled for other languages.
    """
    return bool(re.search(r"(^|[/\\]|--)(faster-)?distil-(whisper-)?large-v[\d.]+(-ct2)?([/\\]|\.?pt$|$)", name))


def stock_model_like(config: Mapping[str, int], file_stem: str) -> str | None:
    """The repository of the stock model that has the sizes in a config.json, if there is one."""
    layers = config["encoder_layers"], config["decoder_layers"]
    if size := dict(zip([(4, 4), (6, 6), (12, 12), (24, 24)], _SIZES, strict=True)).get(layers):
        return STOCK_MODELS[size if config["vocab_size"] > ENGLISH_VOCABULARY_SIZE else f"{size}.en"]
    if config["num_mel_bins"] == 128:
        return {(32, 32): STOCK_MODELS["large-v3"], (32, 4): STOCK_MODELS["turbo"]}.get(layers)
    return STOCK_MODELS["large-v1" if file_stem == "large-v1" else "large-v2"] if layers == (32, 32) else None
