import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from whisper_live.errors import ModelError
from whisper_live.models.cache import cached_folder
from whisper_live.models.files import locate
from whisper_live.models.whisper.checkpoint import Checkpoint, can_translate
from whisper_live.runtime.cores import usable_cores


def linked(files, folder, *names):
    for name in names or ("config.json", "generation_config.json", "tokenizer.json", "model.safetensors"):
        (folder / name).symlink_to((files.folder / name).resolve())
    return folder


def test_identical_files_have_one_fingerprint_under_any_name(tiny_files, cache_path, tmp_path):
    copy = locate(str(linked(tiny_files, tmp_path)), cache_path)
    assert copy.fingerprint == tiny_files.fingerprint == locate("openai/whisper-tiny", cache_path).fingerprint
    (tmp_path / "generation_config.json").unlink()
    (tmp_path / "generation_config.json").write_text("{}")
    assert locate(str(tmp_path), cache_path).fingerprint != tiny_files.fingerprint


def test_a_sharded_bfloat16_fine_tune_without_a_tokenizer_opens(tiny_files, cache_path, tmp_path):
    tensors = {name: value.astype(ml_dtypes.bfloat16) for name, value in load_file(tiny_files.weights[0]).items()}
    shards = {name: f"part-{'encoder.' in name:d}.safetensors" for name in tensors}
    for shard in set(shards.values()):
        save_file({name: value for name, value in tensors.items() if shards[name] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    checkpoint = Checkpoint(locate(str(linked(tiny_files, tmp_path, "config.json")), cache_path))
    for name in ("encoder.conv1.weight", "proj_out.weight"):
        np.testing.assert_allclose(checkpoint.tensor(name), Checkpoint(tiny_files).tensor(name), rtol=0.01, atol=1e-6)
    assert "fr" in checkpoint.languages


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "holds no model"),
        ({"tiny.pt": ""}, "damaged or incomplete"),
        ({"tiny.pt": "", "base.pt": ""}, "a single .pt file"),
        ({"adapter_model.bin": "", "adapter_config.json": "{}"}, "base_model_name_or_path .* is empty"),
        ({"adapter_model.bin": "", "adapter_config.json": '{"base_model_name_or_path": "/a/b"}'}, "'/a/b' is no"),
        ({"model.safetensors": ""}, "config.json cannot be read"),
        ({"model.safetensors": "", "config.json": '{"model_type": "bert"}'}, "not a Whisper model"),
        ({"model.safetensors": "", "config.json": '{"model_type": "whisper"}'}, "lacks 'decoder_layers'"),
    ],
)
def test_a_bad_folder_is_an_error_that_names_the_cause(files, cause, cache_path, tmp_path):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(ModelError, match=cause):
        Checkpoint(locate(str(tmp_path), cache_path))


def test_truncated_weights_are_an_error(tiny_files, cache_path, tmp_path):
    with tiny_files.weights[0].open("rb") as weights:
        (tmp_path / "model.safetensors").write_bytes(weights.read(100_000))
    with pytest.raises(ModelError, match="damaged or incomplete"):
        Checkpoint(locate(str(linked(tiny_files, tmp_path, "config.json")), cache_path))


def test_which_models_translate():
    assert can_translate(multilingual=True, mel_bins=80, decoder_layers=4)  # tiny
    assert can_translate(multilingual=True, mel_bins=128, decoder_layers=32)  # large-v3
    assert not can_translate(multilingual=True, mel_bins=128, decoder_layers=4)  # turbo
    assert not can_translate(multilingual=True, mel_bins=80, decoder_layers=2)  # distil-large-v2
    assert not can_translate(multilingual=False, mel_bins=80, decoder_layers=12)  # small.en


def test_of_two_processes_one_builds_and_both_see_the_whole(tmp_path):
    program = """
import pathlib, sys, time
from whisper_live.models.cache import cached_folder
def build(folder):
    print("built")
    for name in "ab":
        (folder / name).write_text(name)
        time.sleep(0.5)
print(*sorted(file.name for file in cached_folder(pathlib.Path(sys.argv[1]), "kind", 1, "x", build).iterdir()))
"""
    processes = [
        subprocess.Popen([sys.executable, "-c", program, tmp_path], stdout=subprocess.PIPE, text=True) for _ in "12"
    ]
    assert sorted(process.communicate()[0] for process in processes) == ["a b\n", "built\na b\n"]


def test_a_build_that_fails_or_was_killed_leaves_nothing_that_counts(tmp_path):
    def fail(folder):
        (folder / "half").touch()
        raise OSError("disk full")

    with pytest.raises(ModelError, match=r"disk full.*--cache_path"):
        cached_folder(tmp_path, "kind", 1, "x", fail)
    (tmp_path / "kind-v1/.x.partial").mkdir()
    (tmp_path / "kind-v1/.x.partial/stale").touch()
    folder = cached_folder(tmp_path, "kind", 1, "x", lambda to: (to / "whole").touch())
    assert [path.relative_to(tmp_path).as_posix() for path in folder.iterdir()] == ["kind-v1/x/whole"]


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"sys/fs/cgroup/cpu.max": "max 100000"}, 16),
        ({"sys/fs/cgroup/cpu.max": "250000 100000"}, 2),
        ({"sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        ({"proc/self/cgroup": "0::/pod/app\n", "sys/fs/cgroup/pod/cpu.max": "400000 100000"}, 4),
        ({"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "300000", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"}, 3),
        ({f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": str(n % 8) for n in range(16)}, 8),
    ],
)
def test_container_limits_and_shared_cores_are_respected(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: set(range(16)), raising=False)
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert usable_cores(tmp_path) == cores
