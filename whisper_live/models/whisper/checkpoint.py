"""A Whisper checkpoint in any of its forms, read without torch or transformers."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from whisper_live.errors import ModelError, OptionError
from whisper_live.models import hub
from whisper_live.models.files import Format, ModelFiles, read_json
from whisper_live.models.tensor_files import LazyTensors, Tensor, load_pickle, open_tensors, state_dict
from whisper_live.models.whisper.ctranslate2_file import open_ctranslate2
from whisper_live.models.whisper.lora import merge_adapter
from whisper_live.models.whisper.stock import is_distilled_english, stock_model_like, tokenizer_file
from whisper_live.models.whisper.vocabulary import Vocabulary
from whisper_live.recognition.languages import language_code
from whisper_live.recognition.requests import Capabilities

logger = logging.getLogger(__name__)

_PROJECTION, _EMBEDDING = "proj_out.weight", "decoder.embed_tokens.weight"

_OPENAI_SIZES = {
    "num_mel_bins": "n_mels",
    "d_model": "n_text_state",
    "decoder_attention_heads": "n_text_head",
    "encoder_layers": "n_audio_layer",
    "decoder_layers": "n_text_layer",
    "vocab_size": "n_vocab",
}
_OPENAI_NAMES = {
    "blocks": "layers",
    "attn": "self_attn",
    "attn_ln": "self_attn_layer_norm",
    "cross_attn": "encoder_attn",
    "cross_attn_ln": "encoder_attn_layer_norm",
    "query": "q_proj",
    "key": "k_proj",
    "value": "v_proj",
    "out": "out_proj",
    "mlp.0": "fc1",
    "mlp.2": "fc2",
    "mlp_ln": "final_layer_norm",
    "ln": "layer_norm",
    "ln_post": "layer_norm",
    "token_embedding": "embed_tokens",
    "positional_embedding": "embed_positions.weight",
}
"""From the parts of a tensor's name in OpenAI's code to those in transformers."""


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

    @property
    def is_turbo(self) -> bool:
        """Whether this is large-v3-turbo's shape. A beam does not make that model more accurate."""
        return (self.encoder_layers, self.decoder_layers) == (32, 4)


def can_translate(multilingual: bool, mel_bins: int, decoder_layers: int) -> bool:
    """Whether a model can translate. Turbo and distilled models, which have few decoder layers, only transcribe."""
    return multilingual and decoder_layers > (4 if mel_bins == 128 else 2)


def usable_alignment_heads(listed: Sequence[Sequence[int]], layers: int, heads: int) -> tuple[tuple[int, int], ...]:
    """Those of the listed heads that the decoder has, or else all heads of its upper half.

    Distilled models inherit their teacher's list, which names layers that they do not have.
    """
    existing = [(layer, head) for layer in range(layers) for head in range(heads)]
    usable = [(pair[0], pair[1]) for pair in listed if tuple(pair) in existing]
    return tuple(usable or existing[layers // 2 * heads :])


def trained_language(files: ModelFiles, vocabulary: Vocabulary) -> str | None:
    """The language that a fine-tune's generation_config.json names. An engine folder's manifest keeps it."""
    if not vocabulary.multilingual:
        return None
    settings = files.read("manifest.json" if files.format is Format.ENGINES else "generation_config.json")
    try:
        if name := settings.get("language"):
            return language_code(name.strip("<|>"))
        # Older fine-tunes force the language's token. Stock models do so in config.json, which is why that is not read.
        return vocabulary.language_codes.get(dict(settings.get("forced_decoder_ids") or ()).get(1, -1))
    except (OptionError, AttributeError, TypeError, ValueError) as error:
        logger.warning("%s gets no default language, because that of its files cannot be used: %s", files.name, error)
        return None


def with_languages(capabilities: Capabilities, files: ModelFiles, vocabulary: Vocabulary) -> Capabilities:
    """A backend's capabilities, completed with what the model's name and files say about its languages."""
    origin = files.read("manifest.json").get("model") if files.format is Format.ENGINES else files.name
    if not files.base and is_distilled_english(str(origin)):
        return replace(capabilities, languages=frozenset(["en"]), default_language="en")
    return replace(capabilities, default_language=trained_language(files, vocabulary))


class Checkpoint:
    """A model's shape, vocabulary and tensors. Tensors have the names that transformers uses, without `model.`."""

    def __init__(self, files: ModelFiles) -> None:
        if files.format is Format.ENGINES:
            raise ModelError(f"{files.name} is {files.format.value}, but a checkpoint is needed here")
        self.files = files
        self.shape: Shape
        self._tensors: LazyTensors
        if files.base:
            base = Checkpoint(files.base)
            config = files.read(hub.ADAPTER_CONFIG)
            tied = {_PROJECTION: base._tensors[_EMBEDDING]} if _EMBEDDING in base else {}
            changed = merge_adapter(tied | base._tensors, config, files.weights[-1])
            # An adapter on the embedding does not change the output projection, though they share their weights.
            self.shape, self._tensors = base.shape, (tied if _EMBEDDING in changed else {}) | base._tensors | changed
        elif files.format is Format.CTRANSLATE2:
            sizes, self._tensors = open_ctranslate2(files.weights[0])
            self.shape = _shape(sizes, read_json(files.folder / "config.json"), files.weights[0])
        elif files.weights[0].suffix == ".pt":
            self.shape, self._tensors = _open_openai_checkpoint(files)
        else:
            config = read_json(files.folder / "config.json")
            if (kind := config.get("model_type")) != "whisper":
                raise ModelError(f"{files.folder} is not a Whisper model: its model_type is {kind!r}")
            self.shape = _shape(config, files.read("generation_config.json"), files.folder / "config.json")
            tensors = (item for file in files.weights for item in open_tensors(file).items())
            self._tensors = {name.removeprefix("model."): read for name, read in tensors}

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(tokenizer_file(self.files, self.shape.vocabulary_size))

    @property
    def languages(self) -> frozenset[str]:
        return frozenset(self.vocabulary.language_tokens or ["en"])

    @property
    def translates(self) -> bool:
        return can_translate(self.vocabulary.multilingual, self.shape.mel_bins, self.shape.decoder_layers)

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def tensor(self, name: str) -> Tensor:
        """Read one tensor, such as `encoder.conv1.weight`.

        `proj_out.weight`, which stock models do not store, is the token embedding unless the checkpoint has its own.
        """
        if name == _PROJECTION and name not in self:
            name = _EMBEDDING
        if name not in self:
            raise ModelError(f"The checkpoint {self.files.name} has no tensor {name}")
        return self._tensors[name]()


def _open_openai_checkpoint(files: ModelFiles) -> tuple[Shape, LazyTensors]:
    (file,) = files.weights
    content = load_pickle(file)
    try:
        config = {name: int(content["dims"][size]) for name, size in _OPENAI_SIZES.items()}
        tensors = state_dict(content["model_state_dict"], file)
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(f"{file} is not in OpenAI's format, which has `dims` and `model_state_dict`") from error
    generation = files.read("generation_config.json")
    if not generation and (stock := stock_model_like(config, file.stem)):
        # The file does not say which heads follow the speech. Without the stock model's list, word times are rougher.
        with suppress(ModelError):
            generation = read_json(hub.download_file(stock, "generation_config.json"))

    def renamed(name: str) -> str:
        return re.sub(r"mlp\.\d|\w+", lambda part: _OPENAI_NAMES.get(part[0], part[0]), name)

    return _shape(config, generation, file), {renamed(name): read for name, read in tensors.items()}


def _shape(config: dict[str, Any], generation: dict[str, Any], source: Path) -> Shape:
    try:
        layers, heads = config["decoder_layers"], config["decoder_attention_heads"]
        return Shape(
            mel_bins=config["num_mel_bins"],
            width=config["d_model"],
            heads=heads,
            encoder_layers=config["encoder_layers"],
            decoder_layers=layers,
            vocabulary_size=config["vocab_size"],
            alignment_heads=usable_alignment_heads(generation.get("alignment_heads") or [], layers, heads),
        )
    except KeyError as error:
        raise ModelError(f"{source} lacks {error}") from error
