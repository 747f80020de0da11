"""A Whisper checkpoint in Hugging Face form, read without torch or transformers."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import ml_dtypes  # noqa: F401 (It adds bfloat16, which some fine-tunes use, to numpy.)
import numpy as np
import numpy.typing as npt
from safetensors import SafetensorError, safe_open

from whisper_live.errors import ModelError
from whisper_live.whisper.files import Format, ModelFiles, read_json, tokenizer_file
from whisper_live.whisper.vocabulary import Vocabulary


@dataclass(frozen=True, slots=True)
class Shape:
    mel_bins: int
    width: int
    heads: int
    encoder_layers: int
    decoder_layers: int
    vocabulary_size: int
    alignment_heads: tuple[tuple[int, int], ...]
    """The (decoder layer, head) pairs whose cross-attention follows the speech."""


def can_translate(multilingual: bool, mel_bins: int, decoder_layers: int) -> bool:
    """Whether a model can translate. Turbo and distilled models, which have few decoder layers, only transcribe."""
    return multilingual and decoder_layers > (4 if mel_bins == 128 else 2)


class Checkpoint:
    def __init__(self, files: ModelFiles) -> None:
        if files.format is not Format.HUGGING_FACE:
            raise ModelError(f"{files.name} is {files.format.value}, but {Format.HUGGING_FACE.value} is needed here")
        self.files = files
        self.shape = _read_shape(files.folder)
        self._locations: dict[str, tuple[Path, str]] = {}
        for file in files.weights:
            try:
                with safe_open(file, "np") as weights:
                    self._locations |= {key.removeprefix("model."): (file, key) for key in list(weights.keys())}
            except (SafetensorError, OSError) as error:
                raise ModelError(f"{file} is damaged or incomplete: {error}") from error

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(tokenizer_file(self.files.folder, self.shape.vocabulary_size))

    @property
    def languages(self) -> frozenset[str]:
        return frozenset(self.vocabulary.language_tokens or ["en"])

    @property
    def translates(self) -> bool:
        return can_translate(self.vocabulary.multilingual, self.shape.mel_bins, self.shape.decoder_layers)

    def __contains__(self, name: str) -> bool:
        return name in self._locations

    def tensor(self, name: str) -> npt.NDArray[np.float32]:
        """Read one tensor, named as in transformers but without `model.`, such as `encoder.conv1.weight`.

        `proj_out.weight`, which stock models do not store, is the token embedding unless the checkpoint has its own.
        """
        if name == "proj_out.weight" and name not in self:
            name = "decoder.embed_tokens.weight"
        if name not in self:
            raise ModelError(f"The checkpoint {self.files.name} has no tensor {name}")
        file, key = self._locations[name]
        with safe_open(file, "np") as weights:
            return np.asarray(weights.get_tensor(key), np.float32)


def _read_shape(folder: Path) -> Shape:
    config = read_json(folder / "config.json")
    if config.get("model_type") != "whisper":
        raise ModelError(f"{folder} is not a Whisper model: its model_type is {config.get('model_type')!r}")
    generation = read_json(file) if (file := folder / "generation_config.json").is_file() else {}
    try:
        layers, heads = config["decoder_layers"], config["decoder_attention_heads"]
        # Distilled models inherit their teacher's list, which names layers that they do not have.
        listed = [(layer, head) for layer, head in generation.get("alignment_heads") or [] if layer < layers]
        upper_half = [(layer, head) for layer in range(layers // 2, layers) for head in range(heads)]
        return Shape(
            mel_bins=config["num_mel_bins"],
            width=config["d_model"],
            heads=heads,
            encoder_layers=config["encoder_layers"],
            decoder_layers=layers,
            vocabulary_size=config["vocab_size"],
            alignment_heads=tuple(listed or upper_half),
        )
    except KeyError as error:
        raise ModelError(f"{folder / 'config.json'} lacks {error}") from error
