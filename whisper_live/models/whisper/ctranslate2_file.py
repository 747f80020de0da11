"""CTranslate2's `model.bin`: which of a checkpoint's tensors it stores where, and reading them back without it."""

import struct
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import ml_dtypes
import numpy as np

from whisper_live.errors import ModelError
from whisper_live.models.tensor_files import LazyTensors, Tensor

_NUMBER_TYPES: tuple[Any, ...] = np.float32, np.int8, np.int16, np.int32, np.float16, ml_dtypes.bfloat16
"""In the order of their ids in the file."""
_HEAD_WIDTH = 64
"""The width of an attention head in every stock model. The oldest files do not store the number of heads."""
_EMBEDDING, _PROJECTION = "decoder/embeddings/weight", "decoder/projection/weight"


def stored_tensors(encoder_layers: int, decoder_layers: int) -> dict[str, list[str]]:
    """For each of CTranslate2's variables, the tensors that are stacked in it, by the names that transformers uses."""
    variables = {_EMBEDDING: ["decoder.embed_tokens.weight"], _PROJECTION: ["proj_out.weight"]}
    linears = {f"encoder/{name}": [f"encoder.{name}"] for name in ("conv1", "conv2")}
    norms = {}
    for side, layers in ("encoder", encoder_layers), ("decoder", decoder_layers):
        variables[f"{side}/position_encodings/encodings"] = [f"{side}.embed_positions.weight"]
        norms[f"{side}/layer_norm"] = f"{side}.layer_norm"
        attentions = [("self_attention", "self_attn", ["q k v", "out"])]
        attentions += [("attention", "encoder_attn", ["q", "k v", "out"])] * (side == "decoder")
        for index in range(layers):
            scope, module = f"{side}/layer_{index}", f"{side}.layers.{index}"
            for theirs, ours, groups in attentions:
                norms[f"{scope}/{theirs}/layer_norm"] = f"{module}.{ours}_layer_norm"
                for at, group in enumerate(groups):
                    linears[f"{scope}/{theirs}/linear_{at}"] = [
                        f"{module}.{ours}.{part}_proj" for part in group.split()
                    ]
            norms[f"{scope}/ffn/layer_norm"] = f"{module}.final_layer_norm"
            linears |= {f"{scope}/ffn/linear_{at}": [f"{module}.fc{at + 1}"] for at in range(2)}
    for scope, module in norms.items():
        variables |= {f"{scope}/gamma": [f"{module}.weight"], f"{scope}/beta": [f"{module}.bias"]}
    for scope, modules in linears.items():
        variables |= {f"{scope}/{part}": [f"{module}.{part}" for module in modules] for part in ("weight", "bias")}
    return variables


def open_ctranslate2(file: Path) -> tuple[dict[str, int], LazyTensors]:
    """A Whisper model's sizes, as transformers' config.json names them, and its tensors in floating point."""
    try:
        with file.open("rb") as stream:
            kind, variables = _read_index(file, stream)
        if kind != "WhisperSpec":
            raise ModelError(f"{file} is not a Whisper model: CTranslate2 calls it a {kind!r:.80}")
        encoder_layers, decoder_layers = (
            sum(name.startswith(side) and name.endswith("/ffn/linear_0/weight") for name in variables)
            for side in ("encoder", "decoder")
        )
        tokens, width = variables[_EMBEDDING].shape
        heads = variables.get("decoder/num_heads")
        config = {
            "num_mel_bins": variables["encoder/conv1/weight"].shape[1],
            "d_model": width,
            "decoder_attention_heads": int(heads.read()) if heads else width // _HEAD_WIDTH,
            "encoder_layers": encoder_layers,
            "decoder_layers": decoder_layers,
            "vocab_size": tokens,
        }
        tensors: LazyTensors = {
            name: partial(_read_part, variables[stored], variables.get(f"{stored}_scale"), at, len(names))
            for stored, names in stored_tensors(encoder_layers, decoder_layers).items()
            for at, name in enumerate(names)
            if not name.endswith("k_proj.bias")  # Whisper has none. These zeros only fill the stack.
        }
        if variables[_PROJECTION] is variables[_EMBEDDING]:
            del tensors["proj_out.weight"]
        return config, tensors
    except (OSError, struct.error, LookupError, ValueError) as error:
        raise ModelError(f"{file} is damaged or incomplete, or is not CTranslate2's: {error!r}") from error


class _Variable(NamedTuple):
    file: Path
    offset: int
    number_type: Any
    shape: tuple[int, ...]

    def read(self, part: int = 0, parts: int = 1) -> Tensor:
        """One of so many equal runs of rows. A scalar is the same for all of them."""
        stored = np.memmap(self.file, self.number_type, "r", self.offset, self.shape or 1)
        return np.array(np.split(stored, parts)[part] if self.shape else stored[0], np.float32)


def _read_part(variable: _Variable, scale: _Variable | None, part: int, parts: int) -> Tensor:
    """Integer weights were multiplied by a scale: one for each row in int8, and one in all in int16."""
    tensor = variable.read(part, parts)
    if scale:
        np.divide(tensor.T, scale.read(part, parts), out=tensor.T)
    return tensor


def _read_index(file: Path, stream: BinaryIO) -> tuple[str, dict[str, _Variable]]:
    """The kind of model, and where each variable lies. Equal variables are stored once, and the others are aliases."""

    def read(layout: str) -> tuple[int, ...]:
        return struct.unpack(f"<{layout}", stream.read(struct.calcsize(f"<{layout}")))

    def read_name() -> str:
        return stream.read(*read("H"))[:-1].decode()

    _format_version, kind, (_revision, count) = read("I"), read_name(), read("II")
    variables = {}
    for _ in range(count):
        name, shape = read_name(), read("I" * read("B")[0])
        type_id, size_bytes = read("BI")
        variables[name] = _Variable(file, stream.tell(), _NUMBER_TYPES[type_id], shape)
        stream.seek(size_bytes, 1)
    for _ in range(*read("I")):
        alias, name = read_name(), read_name()
        variables[alias] = variables[name]
        if scale := variables.get(f"{name}_scale"):
            variables[f"{alias}_scale"] = scale
    return kind, variables
