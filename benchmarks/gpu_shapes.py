"""Write a checkpoint of a large model's shape, with random weights. It is good for timing, and for nothing else.

Whatever it hears, it says the same 25 tokens and ends: each position's embedding points at the token to follow.
"""

import argparse
import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import save_file

from whisper_live.whisper.vocabulary import MAX_POSITIONS, Vocabulary

SHAPES = {"turbo": (1280, 32, 4), "large-v3": (1280, 32, 32), "toy": (128, 2, 2)}
"""Width, encoder layers, decoder layers."""
TOKENS = 25
MEL_BINS, VOCABULARY_SIZE = 128, 51866


def write_checkpoint(shape, folder, tokenizer):
    width, encoder_layers, decoder_layers = SHAPES[shape]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    weights = {}

    def noise(*size):
        return (0.02 * torch.randn(size, device=device)).half().cpu()

    def linear(name, *size):
        weights[f"{name}.weight"] = noise(*size) + (len(size) == 1)
        if not name.endswith("k_proj"):
            weights[f"{name}.bias"] = noise(size[0])

    linear("encoder.conv1", width, MEL_BINS, 3)
    linear("encoder.conv2", width, width, 3)
    for side, layers in ("encoder", encoder_layers), ("decoder", decoder_layers):
        linear(f"{side}.layer_norm", width)
        for layer in (f"{side}.layers.{at}" for at in range(layers)):
            for attention in ["self_attn", "encoder_attn"][: 1 + (side == "decoder")]:
                linear(f"{layer}.{attention}_layer_norm", width)
                for part in "q", "k", "v", "out":
                    linear(f"{layer}.{attention}.{part}_proj", width, width)
            linear(f"{layer}.final_layer_norm", width)
            linear(f"{layer}.fc1", 4 * width, width)
            linear(f"{layer}.fc2", width, 4 * width)

    vocabulary, embedding = Vocabulary(tokenizer), noise(VOCABULARY_SIZE, width)
    allowed = sorted(set(range(1000, 2000)) - set(vocabulary.suppressed(VOCABULARY_SIZE)))
    # The first choice is made at the fourth position, after the start, language, task and no-timestamps tokens.
    script = allowed[: 3 + TOKENS] + [vocabulary.end] * (MAX_POSITIONS - 3 - TOKENS)
    weights["decoder.embed_tokens.weight"] = embedding
    weights["decoder.embed_positions.weight"] = 1000 * embedding[script]
    weights["encoder.embed_positions.weight"] = noise(1500, width)

    folder.mkdir(parents=True, exist_ok=True)
    save_file(weights, folder / "model.safetensors")
    shutil.copyfile(tokenizer, folder / "tokenizer.json")
    config = {"model_type": "whisper", "d_model": width, "num_mel_bins": MEL_BINS, "vocab_size": VOCABULARY_SIZE}
    config |= {"encoder_layers": encoder_layers, "decoder_layers": decoder_layers}
    config |= {"encoder_attention_heads": width // 64, "decoder_attention_heads": width // 64}
    (folder / "config.json").write_text(json.dumps(config))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tokenizer", type=Path, help="the tokenizer.json of any multilingual Whisper")
    write_checkpoint(**vars(parser.parse_args()))
