"""The stock models."""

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
    "parakeet": "nvidia/parakeet-tdt-0.6b-v3",
}
"""Each name's repository on the Hugging Face Hub."""


def default_model(on_gpu: bool) -> str:
    return "turbo" if on_gpu else "base"
