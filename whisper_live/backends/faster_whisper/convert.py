"""Hugging Face checkpoints to CTranslate2's format, without torch or transformers."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from whisper_live.progress import progress_bar
from whisper_live.whisper.cache import cached_folder
from whisper_live.whisper.checkpoint import Checkpoint

FORMAT_VERSION = 1


def converted(checkpoint: Checkpoint, compute_type: str, cache_path: Path) -> Path:
    """The checkpoint's CTranslate2 folder in the cache, with weights stored as `compute_type` uses them."""
    stored = "int8" if compute_type.startswith("int8") else compute_type
    name = f"{checkpoint.files.fingerprint[:24]}-{stored}"
    return cached_folder(cache_path, "ctranslate2", FORMAT_VERSION, name, lambda to: convert(checkpoint, stored, to))


def convert(checkpoint: Checkpoint, quantization: str, folder: Path) -> None:
    from ctranslate2.specs import WhisperSpec

    shape, vocabulary = checkpoint.shape, checkpoint.vocabulary
    spec = WhisperSpec(shape.encoder_layers, shape.heads, shape.decoder_layers, shape.heads)

    def fill(target: Any, *sources: str) -> None:
        """Linear layers that share an input are stored as one. Key projections have no bias."""
        weights = [checkpoint.tensor(f"{source}.weight") for source in sources]
        biases = [
            checkpoint.tensor(f"{source}.bias") if f"{source}.bias" in checkpoint else np.zeros(len(weight), np.float32)
            for source, weight in zip(sources, weights, strict=True)
        ]
        target.weight, target.bias = np.concatenate(weights), np.concatenate(biases)

    def fill_norm(target: Any, source: str) -> None:
        target.gamma, target.beta = checkpoint.tensor(f"{source}.weight"), checkpoint.tensor(f"{source}.bias")

    with progress_bar(
        f"Converting {checkpoint.files.name}", shape.encoder_layers + shape.decoder_layers + 2
    ) as advance:
        for side, stack in (("encoder", spec.encoder), ("decoder", spec.decoder)):
            stack.position_encodings.encodings = checkpoint.tensor(f"{side}.embed_positions.weight")
            fill_norm(stack.layer_norm, f"{side}.layer_norm")
            for index, layer in enumerate(stack.layer):
                at = f"{side}.layers.{index}"
                fill_norm(layer.self_attention.layer_norm, f"{at}.self_attn_layer_norm")
                fill(layer.self_attention.linear[0], *(f"{at}.self_attn.{part}_proj" for part in "qkv"))
                fill(layer.self_attention.linear[1], f"{at}.self_attn.out_proj")
                if side == "decoder":
                    fill_norm(layer.attention.layer_norm, f"{at}.encoder_attn_layer_norm")
                    fill(layer.attention.linear[0], f"{at}.encoder_attn.q_proj")
                    fill(layer.attention.linear[1], f"{at}.encoder_attn.k_proj", f"{at}.encoder_attn.v_proj")
                    fill(layer.attention.linear[2], f"{at}.encoder_attn.out_proj")
                fill_norm(layer.ffn.layer_norm, f"{at}.final_layer_norm")
                fill(layer.ffn.linear_0, f"{at}.fc1")
                fill(layer.ffn.linear_1, f"{at}.fc2")
                advance()
        fill(spec.encoder.conv1, "encoder.conv1")
        fill(spec.encoder.conv2, "encoder.conv2")
        spec.decoder.embeddings.weight = checkpoint.tensor("decoder.embed_tokens.weight")
        spec.decoder.projection.weight = checkpoint.tensor("proj_out.weight")

        spec.register_vocabulary(vocabulary.names(shape.vocabulary_size))
        spec.config.suppress_ids = [
            token for token in vocabulary.suppressed(shape.vocabulary_size) if token < vocabulary.no_timestamps
        ]
        spec.config.suppress_ids_begin = list(vocabulary.suppressed_first)
        spec.config.lang_ids = sorted(vocabulary.language_codes)
        spec.config.alignment_heads = list(shape.alignment_heads)
        spec.validate()
        spec.optimize(quantization)
        advance()
        spec.save(str(folder))
        shutil.copyfile(vocabulary.file, folder / "tokenizer.json")
        advance()
