"""`build-engine` with the real builder, and what start-up says of a folder that it cannot use."""

import json
import shutil
from contextlib import nullcontext
from types import SimpleNamespace

import onnx
import pytest
import torch

from tests.release.stored import small_checkpoint  # noqa: F401
from whisper_live.backends.faster_whisper.convert import converted
from whisper_live.backends.tensorrt import build, export, manifest
from whisper_live.backends.tensorrt.export import export_stem
from whisper_live.backends.tensorrt.library import Library, import_tensorrt
from whisper_live.backends.tensorrt.manifest import MANIFEST, Target, checked_manifest
from whisper_live.cli.main import main
from whisper_live.engine.registry import cuda_device_count, import_loader
from whisper_live.engine.settings import BackendSettings
from whisper_live.errors import ModelError
from whisper_live.models.files import locate
from whisper_live.models.whisper.checkpoint import Checkpoint, trained_language


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    if not import_tensorrt().rtx and not cuda_device_count():
        pytest.skip("this TensorRT builds only on a GPU")
    folder = tmp_path_factory.mktemp("built") / "engines" / "tiny"
    assert main(["build-engine", "openai/whisper-tiny", str(folder)]) == 0
    return folder


@pytest.fixture
def folder(built, tmp_path):
    return shutil.copytree(built, tmp_path / "my engines")


@pytest.fixture
def quick_builder(monkeypatch, small_checkpoint):  # noqa: F811
    """Builds no real engine. Returns the folder of a checkpoint that is quick to export."""
    monkeypatch.setattr(export, "export_stem", lambda *_: None)
    monkeypatch.setattr(build, "build_engine", lambda graph, engine, ranges: engine.write_text("new"))
    return small_checkpoint


def start(folder, **settings):
    cache = folder.parent / "cache"
    return import_loader("tensorrt")(locate(str(folder), cache), BackendSettings("cuda", cache_path=cache, **settings))


def edit(folder, change):
    content = json.loads((folder / MANIFEST).read_text())
    change(content)
    (folder / MANIFEST).write_text(json.dumps(content))


def overwrite(file):
    with file.open("rb+") as stream:
        stream.write(b"noise")


def test_the_folder_is_self_contained_and_holds_the_weights_once(built, tiny_files):
    found = checked_manifest(built, Target.here(0), None)
    assert {path.name for path in built.iterdir()} == {MANIFEST, *found.files}
    assert (found.model, found.precision) == ("openai/whisper-tiny", "float16")
    assert found.shape == Checkpoint(tiny_files).shape
    assert 1 < sum(path.stat().st_size for path in built.iterdir()) / (tiny_files.weights[0].stat().st_size / 2) < 1.3


def test_weights_lie_outside_the_graph_and_so_escape_the_limit_of_2_gb(tiny_files, tmp_path):
    export_stem(Checkpoint(tiny_files), "float16", tmp_path / "graph.onnx")
    onnx.checker.check_model(tmp_path / "graph.onnx", full_check=True)
    assert (tmp_path / "graph.onnx").stat().st_size < (tmp_path / "graph.onnx.data").stat().st_size / 100


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (
            lambda f: (f / "layer.engine").write_bytes(b"x" * 9),
            r"layer\.engine is truncated: it has 9 of \d+ bytes",
        ),
        (lambda f: overwrite(f / "decoder.safetensors"), r"decoder\.safetensors is damaged"),
        (lambda f: (f / "tokenizer.json").unlink(), r"tokenizer\.json is missing"),
        (lambda f: edit(f, lambda m: m["target"].update(version="10.0.1")), r"built with \w+ 10\.0\.1; this is"),
        (lambda f: edit(f, lambda m: m["target"].update(compute_capability="6.1")), r"GPU of compute capability 6\.1"),
        (lambda f: edit(f, lambda m: m["target"].update(platform="windows-arm64")), "built on windows-arm64"),
        (lambda f: edit(f, lambda m: m.update(format_version=99)), "format is version 99"),
        (lambda f: edit(f, lambda m: m.pop("shape")), r"manifest\.json is damaged"),
    ],
)
def test_start_up_names_the_cause_and_the_command(folder, spoil, cause):
    spoil(folder)
    with pytest.raises(ModelError, match=cause) as raised:
        start(folder)
    assert str(raised.value).endswith(f"whisper-live build-engine openai/whisper-tiny '{folder}'")


def test_another_precision_is_not_passed_off_as_the_wanted_one(folder):
    with pytest.raises(ModelError, match=r"compute in float16.*build-engine .* --compute_type float32"):
        start(folder, compute_type="float32")


def test_a_tensorrt_llm_folder_is_named_and_left_alone(tmp_path, capsys):
    for part in "encoder", "decoder":
        (tmp_path / "llm" / part).mkdir(parents=True)
        (tmp_path / "llm" / part / "rank0.engine").write_text("theirs")
    with pytest.raises(ModelError, match=r"TensorRT-LLM.*whisper-live build-engine MODEL NEW_FOLDER"):
        start(tmp_path / "llm")
    assert main(["build-engine", "tiny", str(tmp_path / "llm")]) == 1
    assert "Name a new one" in capsys.readouterr().err
    assert (tmp_path / "llm/encoder/rank0.engine").read_text() == "theirs"


@pytest.mark.skipif(cuda_device_count() > 0, reason="there is a GPU")
def test_there_is_no_fallback_to_the_cpu(folder):
    with pytest.raises(ModelError, match="needs an NVIDIA GPU"):
        start(folder)


def test_an_earlier_build_stays_until_the_new_one_is_whole(folder, quick_builder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(export, "export_stem", interrupt)
        assert main(["build-engine", str(quick_builder), str(folder)]) == 130
    assert checked_manifest(folder, Target.here(0), None).model == "openai/whisper-tiny"

    assert main(["build-engine", str(quick_builder), str(folder)]) == 0
    assert checked_manifest(folder, Target.here(0), None).model == str(quick_builder)
    assert [path for path in folder.parent.iterdir() if path.is_dir()] == [folder]


def test_engines_of_tensorrt_10_belong_to_one_model_of_gpu(quick_builder, tmp_path, monkeypatch):
    def use(name):
        gpu = SimpleNamespace(name=name, major=8, minor=9)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: gpu)
        return build.cached_engines(Checkpoint(locate(str(quick_builder), tmp_path)), None, 0, tmp_path)

    monkeypatch.setattr(manifest, "import_tensorrt", lambda: Library("tensorrt", "10.13", None, None))
    monkeypatch.setattr(manifest, "cuda_device", int)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    large, small = use("NVIDIA L40S"), use("NVIDIA L4")
    assert checked_manifest(small, Target.here(0), None).target.gpu == "NVIDIA L4"
    with pytest.raises(ModelError, match="another model of GPU, NVIDIA L40S; this one is NVIDIA L4"):
        checked_manifest(large, Target.here(0), None)

    edit(large, lambda content: content["target"].pop("gpu"))  # As an earlier release stored it.
    (tmp_path / "tensorrt-v2").mkdir()
    earlier = large.rename(tmp_path / "tensorrt-v2" / large.name.removesuffix("-NVIDIA-L40S"))
    assert use("NVIDIA L40S") == earlier
    assert checked_manifest(earlier, Target.here(0), None).target.gpu is None


def test_tensorrts_warnings_are_shown(capfd):
    library = import_tensorrt()
    library.logger.log(library.api.Logger.WARNING, "Using an engine plan file across different models of devices")
    assert "different models of devices" in "".join(capfd.readouterr())


def test_a_ctranslate2_folder_is_built(quick_builder, tmp_path):
    original = Checkpoint(locate(str(quick_builder), tmp_path))
    assert main(["build-engine", str(converted(original, "int8", tmp_path)), str(tmp_path / "engines")]) == 0
    assert checked_manifest(tmp_path / "engines", Target.here(0), None).shape == original.shape


@pytest.mark.parametrize(
    ("cuda", "driver", "needed"),
    [("13.0", "570.86.15", 580), ("13.0", "580.65.06", None), ("12.8", "570.86.15", None), ("12.8", "470.1", 525)],
)
def test_a_driver_that_is_too_old_is_named(folder, tmp_path, monkeypatch, cuda, driver, needed):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {driver}; echo {driver}")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    cause = f"needs NVIDIA driver {needed} or later, and this machine has {driver}" if needed else "it finds no GPU"
    with pytest.raises(ModelError, match=cause):
        start(folder)


def test_a_fine_tune_keeps_its_language(tiny_files, tmp_path, quick_builder):
    (tuned := tmp_path / "tuned").mkdir()
    for name in "config.json", "model.safetensors", "tokenizer.json":
        (tuned / name).symlink_to(quick_builder / name)
    (tuned / "generation_config.json").write_text(json.dumps({"language": "german"}))
    assert main(["build-engine", str(tuned), str(tmp_path / "engines")]) == 0
    assert trained_language(locate(str(tmp_path / "engines"), tmp_path), Checkpoint(tiny_files).vocabulary) == "de"


def test_a_checkpoint_is_built_once_for_each_precision(built, tmp_path, quick_builder):
    checkpoint = Checkpoint(locate(str(quick_builder), tmp_path))

    def cached(precision):
        folder = build.cached_engines(checkpoint, precision, 0, tmp_path)
        return folder, (folder / MANIFEST).stat().st_mtime_ns

    assert cached(None) == cached("float16")
    assert checked_manifest(cached("float32")[0], Target.here(0), None).precision == "float32"
    with pytest.raises(ValueError, match="int8 does not run on TensorRT"):
        cached("int8")
