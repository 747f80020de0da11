"""A Parakeet TDT checkpoint in transformers' format, read without torch or transformers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from whisper_live.errors import ModelError
from whisper_live.models.files import Format, ModelFiles
from whisper_live.models.parakeet.vocabulary import Vocabulary
from whisper_live.models.tensor_files import Tensor, open_tensors

MODEL_TYPE = "parakeet_tdt"
"""What config.json calls this architecture."""
NORM_EPSILON = 1e-5
"""Of the layer norms and the batch norms."""

_FIXED_ENCODER_SETTINGS = {
    "hidden_act": "silu",
    "subsampler_hidden_act": "relu",
    "subsampling_conv_kernel_size": 3,
    "subsampling_conv_stride": 2,
    "subsampling_factor": 8,
}
"""Settings that every published checkpoint shares, and that the backends take for granted."""


@dataclass(frozen=True, slots=True)
class Shape:
    mel_bins: int
    subsampling_channels: int
    width: int
    heads: int
    feed_forward_width: int
    encoder_layers: int
    kernel_frames: int
    """Of each layer's depthwise convolution."""
    input_scale: float
    """What the subsampled frames are multiplied by."""
    decoder_width: int
    decoder_layers: int
    vocabulary_size: int
    """With the blank. The joint network gives a logit for each token, and then one for each of `durations`."""
    blank: int
    """It is also the token that the prediction network reads first."""
    durations: tuple[int, ...]
    """In frames."""
    max_symbols: int
    """The most tokens that may stand on one frame."""


def read_shape(config: dict[str, Any], name: str) -> Shape:
    """The shape in the config.json of the model `name`."""
    if (kind := config.get("model_type")) != MODEL_TYPE:
        raise ModelError(f"{name} is not a Parakeet TDT model: its model_type is {kind!r}")
    try:
        encoder = config["encoder_config"]
        heads = encoder["num_attention_heads"]
        fixed = [(encoder, key, value) for key, value in _FIXED_ENCODER_SETTINGS.items()]
        for settings, key, value in (*fixed, (encoder, "num_key_value_heads", heads), (config, "hidden_act", "relu")):
            if settings.get(key, value) != value:
                raise ModelError(f"{name} has the {key} {settings[key]!r}, but only {value!r} is supported")
        return Shape(
            mel_bins=encoder["num_mel_bins"],
            subsampling_channels=encoder["subsampling_conv_channels"],
            width=encoder["hidden_size"],
            heads=heads,
            feed_forward_width=encoder["intermediate_size"],
            encoder_layers=encoder["num_hidden_layers"],
            kernel_frames=encoder["conv_kernel_size"],
            input_scale=encoder["hidden_size"] ** 0.5 if encoder["scale_input"] else 1.0,
            decoder_width=config["decoder_hidden_size"],
            decoder_layers=config["num_decoder_layers"],
            vocabulary_size=config["vocab_size"],
            blank=config["blank_token_id"],
            durations=tuple(config["durations"]),
            max_symbols=config["max_symbols_per_step"],
        )
    except KeyError as error:
        raise ModelError(f"The config.json of {name} lacks {error}") from error


class Checkpoint:
    """A model's shape, vocabulary and tensors. Tensors have the names that transformers uses."""

    def __init__(self, files: ModelFiles) -> None:
        if files.format is not Format.HUGGING_FACE or files.base:
            found = "a LoRA adapter" if files.base else files.format.value
            raise ModelError(f"{files.name} is {found}, but a whole Parakeet checkpoint is needed here")
        self.files = files
        self.shape = read_shape(files.read("config.json"), files.name)
        self._tensors = {name: read for file in files.weights for name, read in open_tensors(file).items()}

    @cached_property
    def vocabulary(self) -> Vocabulary:
        if not (file := self.files.find("tokenizer.json")):
            raise ModelError(f"{self.files.name} has no tokenizer.json")
        return Vocabulary(file)

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def tensor(self, name: str) -> Tensor:
        """Read one tensor, such as `joint.head.weight`."""
        if name not in self:
            raise ModelError(f"The checkpoint {self.files.name} has no tensor {name}")
        return self._tensors[name]()

    def bias(self, module: str) -> Tensor | None:
        """The module's bias. The encoder's layers have biases in some checkpoints, and none in others."""
        return self.tensor(f"{module}.bias") if f"{module}.bias" in self else None

    def depthwise_convolution(self, layer: int) -> tuple[Tensor, Tensor]:
        """A layer's depthwise kernels, as [width, kernel_frames], and their biases, with the batch norm folded in."""
        module = f"encoder.layers.{layer}.conv"
        gain, shift, mean, variance = (
            self.tensor(f"{module}.norm.{part}") for part in ("weight", "bias", "running_mean", "running_var")
        )
        gain = gain / np.sqrt(variance + NORM_EPSILON)
        if (bias := self.bias(f"{module}.depthwise_conv")) is not None:
            mean = mean - bias
        return self.tensor(f"{module}.depthwise_conv.weight")[:, 0] * gain[:, None], shift - mean * gain
