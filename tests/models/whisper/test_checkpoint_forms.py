"""Each form of a checkpoint against its safetensors twin, and what a model's files say about its language."""

import asyncio
import json
import math
import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.backends.test_contract import job_for, run_jobs
from tests.release.stored import SMALL_CONFIG, small_checkpoint  # noqa: F401
from whisper_live.backends.faster_whisper.convert import converted
from whisper_live.engine.host import ModelHost
from whisper_live.engine.registry import import_loader
from whisper_live.engine.scheduler import Observer
from whisper_live.engine.settings import BackendSettings, EngineSettings
from whisper_live.errors import ModelError
from whisper_live.models.files import find_files, locate
from whisper_live.models.whisper.checkpoint import Checkpoint, with_languages
from whisper_live.recognition.requests import Capabilities

RANK, ALPHA = 4, 12
TO_OPENAI = [
    (r"^model\.", ""),
    (r"\.layers\.", ".blocks."),
    (r"\.fc1\.", ".mlp.0."),
    (r"\.fc2\.", ".mlp.2."),
    ("final_layer_norm", "mlp_ln"),
    ("self_attn", "attn"),
    ("encoder_attn", "cross_attn"),
    ("_layer_norm", "_ln"),
    ("encoder.layer_norm", "encoder.ln_post"),
    ("decoder.layer_norm", "decoder.ln"),
    ("embed_positions.weight", "positional_embedding"),
    ("embed_tokens", "token_embedding"),
    *((f"{short}_proj", name) for short, name in {"q": "query", "k": "key", "v": "value", "out": "out"}.items()),
]


@pytest.fixture
def twin(small_checkpoint):  # noqa: F811
    return small_checkpoint


@pytest.fixture
def tensors(twin):
    return load_file(twin / "model.safetensors")


@pytest.fixture
def folder(twin, tmp_path):
    """The twin's folder without its weights."""
    return shutil.copytree(twin, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))


def save_as_openai(tensors, file):
    state = {}
    for name, tensor in tensors.items():
        for pattern, replacement in TO_OPENAI:
            name = re.sub(pattern, replacement, name)
        state[name] = tensor
    sizes = {"n_mels": 80, "n_vocab": 51865, "n_text_state": 128, "n_text_head": 2}
    torch.save({"dims": sizes | {"n_audio_layer": 2, "n_text_layer": 2}, "model_state_dict": state}, file)
    return file


def save_adapter(folder, base, tensors, **config):
    folder.mkdir()
    settings = {"peft_type": "LORA", "base_model_name_or_path": str(base), "r": RANK, "lora_alpha": ALPHA} | config
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    save_file(
        {f"base_model.model.{name}": value for name, value in tensors.items()}, folder / "adapter_model.safetensors"
    )
    return folder


def noise(*shape):
    return 0.1 * torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def assert_same_tensors(checkpoint, expected):
    for name, tensor in expected.items():
        np.testing.assert_allclose(checkpoint.tensor(name.removeprefix("model.")), tensor.float(), atol=1e-6)


def tokens_of(path, cache):
    settings = BackendSettings(compute_type="float32", threads=1, cache_path=cache)
    model = import_loader("onnxruntime")(locate(str(path), cache), settings)
    return run_jobs(model, job_for(model, "thanks", max_tokens=8))[0].tokens


def test_every_form_gives_the_tokens_of_its_safetensors_twin(twin, tensors, folder, tmp_path):
    torch.save(tensors, folder / "pytorch_model.bin")
    expected = tokens_of(twin, tmp_path)
    assert tokens_of(folder, tmp_path) == tokens_of(save_as_openai(tensors, tmp_path / "a.pt"), tmp_path) == expected

    lora = {}
    for name in [name.removesuffix(".weight") for name in tensors if name.endswith(("v_proj.weight", "fc1.weight"))]:
        lora |= {f"{name}.lora_A.weight": noise(RANK, 128), f"{name}.lora_B.weight": noise(128, RANK) * 3}
        tensors[f"{name}.weight"] = tensors[f"{name}.weight"] + ALPHA / RANK * noise(128, RANK) * 3 @ noise(RANK, 128)
    save_file(tensors, folder / "model.safetensors")
    assert tokens_of(save_adapter(tmp_path / "lora", twin, lora), tmp_path) == tokens_of(folder, tmp_path) != expected


def test_pickled_shards_with_views_parameters_and_other_types(tensors, folder):
    name = "model.encoder.layers.0.fc1.weight"
    tensors[name] = torch.nn.Parameter(noise(200, 128).bfloat16()[50:178].T)
    shards = {name: f"part-{'encoder.' in name:d}.bin" for name in tensors}
    for shard in set(shards.values()):
        torch.save({name: value for name, value in tensors.items() if shards[name] == shard}, folder / shard)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_same_tensors(Checkpoint(find_files(str(folder))), {name: value.data for name, value in tensors.items()})


def test_a_lone_pt_file_ignores_its_neighbours_and_one_in_a_model_folder_does_not(tensors, folder):
    file = save_as_openai(tensors, folder / "a.pt")
    (folder / "generation_config.json").write_text('{"alignment_heads": [[0, 1]]}')
    in_folder, lone = (Checkpoint(find_files(str(path))) for path in (folder, file))
    assert (in_folder.shape.alignment_heads, lone.shape.alignment_heads) == (((0, 1),), ((1, 0), (1, 1)))
    assert in_folder.vocabulary.file.parent == folder != lone.vocabulary.file.parent
    assert_same_tensors(lone, tensors)


def test_code_in_a_pickle_is_refused_and_never_run(folder, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": torch.ones(1), "extra": MakesAFolder()}, folder / "pytorch_model.bin")
    with pytest.raises(ModelError, match=r"mkdir.*never code"):
        Checkpoint(find_files(str(folder)))
    assert not (tmp_path / "ran").exists()


def test_the_variants_of_lora(twin, tensors, tmp_path):
    linear, conv, embedding = "model.decoder.layers.1.fc2", "model.encoder.conv2", "model.decoder.embed_tokens"
    parts = {
        f"{linear}.lora_A.weight": noise(RANK, 128),
        f"{linear}.lora_B.weight": noise(128, RANK),
        f"{linear}.lora_magnitude_vector": noise(128),
        f"{linear}.base_layer.bias": noise(128),
        f"{conv}.lora_A.weight": noise(9, 128, 3),
        f"{conv}.lora_B.weight": noise(128, 9, 1),
        f"{embedding}.lora_embedding_A": noise(RANK, SMALL_CONFIG["vocab_size"]),
        f"{embedding}.lora_embedding_B": noise(128, RANK),
    }
    folder = save_adapter(tmp_path / "lora", twin, parts, use_rslora=True, alpha_pattern={"conv2": 6})
    down, up, magnitude, bias, conv_down, conv_up, embedding_down, embedding_up = parts.values()
    direction = torch.nn.functional.normalize(tensors[f"{linear}.weight"] + ALPHA / 2 * up @ down)
    expected = {
        f"{linear}.weight": magnitude[:, None] * direction,
        f"{linear}.bias": bias,
        f"{conv}.weight": tensors[f"{conv}.weight"] + 2 * torch.einsum("or,rik->oik", conv_up[..., 0], conv_down),
        f"{embedding}.weight": tensors[f"{embedding}.weight"] + ALPHA / 2 * (embedding_up @ embedding_down).T,
        "proj_out.weight": tensors[f"{embedding}.weight"],
    }
    assert_same_tensors(Checkpoint(find_files(str(folder))), tensors | expected)


@pytest.mark.parametrize(
    ("name", "config", "cause"),
    [
        ("model.encoder.layers.0.fc1.lora_A.weight", {"peft_type": "ADALORA"}, "ADALORA, not LoRA"),
        ("model.encoder.layers.0.fc1.lora_A.weight", {"init_lora_weights": "pissa"}, "initialised with pissa"),
        ("model.encoder.layers.0.fc1.lora_A.weight", {"init_lora_weights": "astra"}, "initialised with astra"),
        ("model.encoder.layers.0.fc1.lora_A.weight", {"init_lora_weights": "novel"}, "initialised with novel"),
        ("model.encoder.layers.0.fc1.lora_A.weight", {"alora_invocation_tokens": [5]}, "alora_invocation_tokens"),
        ("model.encoder.layers.9.fc1.lora_A.weight", {}, "fits nothing in its base model"),
        ("model.encoder.layers.0.fc1.lora_A.weight", {}, "does not fit its base model"),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_refused(twin, tmp_path, name, config, cause):
    folder = save_adapter(tmp_path / "lora", twin, {name: noise(RANK, 128)}, **config)
    with pytest.raises(ModelError, match=cause):
        Checkpoint(find_files(str(folder))).tensor("encoder.layers.0.fc1.weight")


def test_an_adapters_fingerprint_covers_its_settings(twin, tmp_path):
    folders = [save_adapter(tmp_path / str(alpha), twin, {"x": noise(1)}, lora_alpha=alpha) for alpha in (8, 16)]
    assert len({locate(str(folder), tmp_path).fingerprint for folder in (twin, *folders)}) == 3


@pytest.mark.parametrize(
    ("name", "generation", "default", "english_only"),
    [
        ("mine", {"language": "<|hi|>"}, "hi", False),
        ("mine", {"language": "German"}, "de", False),
        ("mine", {"forced_decoder_ids": [[1, 50265], [2, 50359]]}, "fr", False),
        ("mine", {"forced_decoder_ids": [[1, None], [2, 50359]]}, None, False),
        ("mine", {"language": "Klingon"}, None, False),
        ("distil-large-v3", {}, "en", True),
        ("Systran/faster-distil-whisper-large-v2", {}, "en", True),
        ("somebody/distil-large-v3-de", {"language": "de"}, "de", False),
    ],
)
def test_a_models_languages(folder, tiny_vocabulary, name, generation, default, english_only):
    (folder / "model.safetensors").touch()
    (folder / "generation_config.json").write_text(json.dumps(generation))
    plain = Capabilities("any", "cpu", frozenset(tiny_vocabulary.language_tokens), translates=False)
    capabilities = with_languages(plain, replace(find_files(str(folder)), name=name), tiny_vocabulary)
    assert (capabilities.default_language, capabilities.languages == {"en"}) == (default, english_only)


async def test_each_model_gets_the_named_backend_and_its_own_language(twin, tmp_path):
    other = converted(Checkpoint(locate(str(twin), tmp_path)), "int8", tmp_path)
    (other / "generation_config.json").write_text('{"language": "hindi"}')
    models = {"backend": "onnxruntime", "model": str(twin), "allow_model": (str(other),)}
    host = ModelHost(EngineSettings(**models, threads=1, cache_path=tmp_path, max_lag=math.inf), Observer())
    try:
        default = await host.start()
        allowed = (await asyncio.wait_for(host.acquire(str(other)), 120)).scheduler.capabilities
    finally:
        await host.close()
    assert [(each.backend, each.default_language) for each in (default, allowed)] == [
        ("onnxruntime", None),
        ("onnxruntime", "hi"),
    ]
