"""A small checkpoint of Parakeet's architecture with random weights, which transformers can load too."""

import json
import string

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

PIECES = ["<unk>", "<pad>", "▁", *".,?'", *string.ascii_letters, *string.digits]
PIECES += [f"▁{letter}" for letter in string.ascii_lowercase]
_FOR_CAPITALS = dict(zip(string.ascii_uppercase, "ħωабвгдежзиклмнопрстуфхьчя", strict=True))
EUROPEAN_PIECES = [_FOR_CAPITALS.get(piece, piece) for piece in PIECES]
"""With these in place of the capitals, a model is taken to know the languages of v3."""
BLANK = len(PIECES)
DURATIONS = [0, 1, 2, 3, 4]


def write_checkpoint(folder, seed=0, width=64, heads=2, layers=2, decoder_width=32, mel_bins=128, biases=False):
    """Fill `folder` and return it. The model writes a few tokens a second, which depend on the audio.

    With `biases` it has the encoder's optional biases and scales its input, as Parakeet's older checkpoints do.
    """
    folder.mkdir(parents=True, exist_ok=True)
    encoder = {
        "model_type": "parakeet_encoder",
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_attention_heads": heads,
        "num_key_value_heads": heads,
        "num_hidden_layers": layers,
        "num_mel_bins": mel_bins,
        "conv_kernel_size": 9,
        "subsampling_conv_channels": 16,
        "attention_bias": biases,
        "convolution_bias": biases,
        "scale_input": biases,
    }
    config = {
        "architectures": ["ParakeetForTDT"],
        "model_type": "parakeet_tdt",
        "is_encoder_decoder": True,
        "encoder_config": encoder,
        "decoder_hidden_size": decoder_width,
        "num_decoder_layers": 2,
        "vocab_size": BLANK + 1,
        "blank_token_id": BLANK,
        "pad_token_id": 1,
        "durations": DURATIONS,
        "max_symbols_per_step": 10,
    }
    generation = {
        "decoder_start_token_id": BLANK,
        "pad_token_id": 1,
        "suppress_tokens": [BLANK + 1 + index for index in range(len(DURATIONS))],
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text(json.dumps(generation))
    save_file(_tensors(config, np.random.default_rng(seed)), folder / "model.safetensors")

    return write_tokenizer(folder, PIECES)


def write_tokenizer(folder, pieces):
    merges = [("▁", letter) for letter in string.ascii_lowercase]
    tokenizer = Tokenizer(models.BPE({piece: token for token, piece in enumerate(pieces)}, merges, unk_token="<unk>"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens(["<blank>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def _tensors(config, random):
    encoder, tensors = config["encoder_config"], {}
    width, heads, biases = encoder["hidden_size"], encoder["num_attention_heads"], encoder["attention_bias"]
    channels, decoder_width = encoder["subsampling_conv_channels"], config["decoder_hidden_size"]

    def add(name, *shape, mean=0.0, deviation=0.1):
        tensors[name] = random.normal(mean, deviation, shape).astype(np.float32)

    def module(name, *shape, bias=True, gain=1.0):
        add(f"{name}.weight", *shape, deviation=gain / np.sqrt(np.prod(shape[1:])))
        if bias:
            add(f"{name}.bias", shape[0])

    def norm(name):
        add(f"{name}.weight", width, mean=1.0)
        add(f"{name}.bias", width)

    for index in (0, 2, 5):
        module(f"encoder.subsampling.layers.{index}", channels, 1, 3, 3)
    for index in (3, 6):
        module(f"encoder.subsampling.layers.{index}", channels, channels, 1, 1, gain=2.0)
    module("encoder.subsampling.linear", width, channels * encoder["num_mel_bins"] // 8, gain=4.0)
    for index in range(encoder["num_hidden_layers"]):
        layer = f"encoder.layers.{index}"
        for name in ("feed_forward1", "feed_forward2"):
            module(f"{layer}.{name}.linear1", 4 * width, width, bias=biases)
            module(f"{layer}.{name}.linear2", width, 4 * width, bias=biases)
        for name in ("q", "k", "v", "o", "relative_k"):
            module(f"{layer}.self_attn.{name}_proj", width, width, bias=biases and name != "relative_k")
        for name in ("bias_u", "bias_v"):
            add(f"{layer}.self_attn.{name}", heads, width // heads, deviation=0.5)
        module(f"{layer}.conv.pointwise_conv1", 2 * width, width, 1, bias=biases)
        module(f"{layer}.conv.depthwise_conv", width, 1, encoder["conv_kernel_size"], bias=biases)
        module(f"{layer}.conv.pointwise_conv2", width, width, 1, bias=biases)
        for name in ("conv.norm", "norm_feed_forward1", "norm_self_att", "norm_conv", "norm_feed_forward2", "norm_out"):
            norm(f"{layer}.{name}")
        add(f"{layer}.conv.norm.running_mean", width)
        add(f"{layer}.conv.norm.running_var", width, mean=1.0)
        tensors[f"{layer}.conv.norm.num_batches_tracked"] = np.array(0)
    module("encoder_projector", decoder_width, width, gain=1.5)

    add("decoder.embedding.weight", BLANK + 1, decoder_width, deviation=1.0)
    for index in range(config["num_decoder_layers"]):
        for source in ("ih", "hh"):
            add(f"decoder.lstm.weight_{source}_l{index}", 4 * decoder_width, decoder_width, deviation=0.3)
            add(f"decoder.lstm.bias_{source}_l{index}", 4 * decoder_width)
    module("decoder.decoder_projector", decoder_width, decoder_width, gain=3.0)
    module("joint.head", BLANK + 1 + len(DURATIONS), decoder_width, gain=3.0)
    # The joint's inputs are positive, so without this a few outputs would win whatever the audio is.
    tensors["joint.head.weight"] -= tensors["joint.head.weight"].mean(axis=1, keepdims=True)
    tensors["joint.head.bias"][BLANK] += 6.0  # Or else it would be one token among a hundred, and hardly ever chosen.
    tensors["joint.head.weight"][BLANK + 1 :] /= 2
    tensors["joint.head.bias"][BLANK + 1] -= 1.5  # Staying on a frame is rare, as it is in the real model.
    return tensors
