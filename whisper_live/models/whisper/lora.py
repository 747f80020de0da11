"""Merging a LoRA adapter, as PEFT saves it, into its base model's weights."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from whisper_live.errors import ModelError
from whisper_live.models.tensor_files import LazyTensors, Tensor, open_tensors

_LORA_TENSOR = re.compile(r"(?P<layer>.+)\.lora_(?P<part>A|B|embedding_A|embedding_B|magnitude_vector)(\.weight)?")
_SAFE_INITIALISATIONS = "true", "false", "gaussian", "eva", "orthogonal", "mica", "nora"
"""The values of `init_lora_weights` that leave the base model as it is. PiSSA, Astra and others rewrite its weights."""
_UNMERGEABLE_SETTINGS = (
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "layer_replication",
    "use_bdlora",
    "use_qalora",
)
"""With any of these, the tuned model is not the base model plus the product of the adapter's two matrices."""
_MERGE_IT = "Merge it with PEFT's merge_and_unload, and serve the result"


def merge_adapter(base: LazyTensors, config: dict[str, Any], file: Path) -> LazyTensors:
    """The tensors that the adapter in `file` changes, by their names in `base`. Each is merged when it is read.

    Rank-stabilised LoRA, DoRA, ranks and alphas for single layers, and wholly retrained layers are covered.
    """
    if config.get("peft_type") != "LORA":
        raise ModelError(f"{file} is an adapter of type {config.get('peft_type')}, not LoRA. {_MERGE_IT}")
    if (initialisation := str(config.get("init_lora_weights", True))).lower() not in _SAFE_INITIALISATIONS:
        raise ModelError(f"{file} was initialised with {initialisation}, which may change the base model. {_MERGE_IT}")
    if setting := next(filter(config.get, _UNMERGEABLE_SETTINGS), None):
        raise ModelError(f"{file} was trained with {setting}, so it is not plain LoRA. {_MERGE_IT}")

    changed: LazyTensors = {}
    layers: dict[str, LazyTensors] = defaultdict(dict)
    for key, read in open_tensors(file).items():
        key = key.removeprefix("base_model.model.").replace(".base_layer.", ".")
        lora = _LORA_TENSOR.fullmatch(key)
        name = (f"{lora['layer']}.weight" if lora else key).removeprefix("model.")
        if name not in base:
            raise ModelError(f"{file} has a tensor {key} that fits nothing in its base model. {_MERGE_IT}")
        if lora:
            layers[lora["layer"]][lora["part"]] = read
        else:
            changed[name] = read
    for layer, parts in layers.items():
        name = f"{layer.removeprefix('model.')}.weight"
        changed[name] = partial(_merged, changed.get(name, base[name]), layer, parts, config, file)
    return changed


def _merged(read: Callable[[], Tensor], layer: str, parts: LazyTensors, config: dict[str, Any], file: Path) -> Tensor:
    # An embedding is stored as the transpose of the linear layer that it stands for.
    kind = "embedding_" if "embedding_A" in parts else ""
    weight = read().T if kind else read()
    try:
        down, up = parts[f"{kind}A"](), parts[f"{kind}B"]()
        rank, patterns = len(down), (config.get("alpha_pattern") or {}).items()
        alpha = next(
            (value for key, value in patterns if re.fullmatch(rf"(.*\.)?({key})", layer)), config["lora_alpha"]
        )
        scale = alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
        merged = weight.reshape(len(weight), -1) + scale * (up.reshape(len(weight), rank) @ down.reshape(rank, -1))
        if "magnitude_vector" in parts:
            merged *= parts["magnitude_vector"]().reshape(-1, 1) / np.linalg.norm(merged, axis=1, keepdims=True)
    except (KeyError, TypeError, ValueError, re.error) as error:
        raise ModelError(f"{file} does not fit its base model or its settings in {layer}: {error!r}") from error
    return np.ascontiguousarray(merged.T if kind else merged.reshape(weight.shape), np.float32)
