"""The TensorRT engine folders that the released version built still load and serve."""

import logging
import shutil
from dataclasses import replace

import pytest

from tests.backends.test_contract import job_for, outputs
from tests.backends.test_tensorrt_graphs import format_1_runner, loaded
from tests.release.stored import run_release, small_checkpoint  # noqa: F401
from whisper_live.backends.tensorrt import build, loader
from whisper_live.backends.tensorrt.library import import_tensorrt
from whisper_live.engine.registry import cuda_device_count, import_loader
from whisper_live.engine.scheduler import Scheduler
from whisper_live.engine.settings import BackendSettings
from whisper_live.whisper.checkpoint import Checkpoint
from whisper_live.whisper.files import locate

# ruff: noqa: F811
RELEASE_SCRIPT = """
import sys
from pathlib import Path
from whisper_live.backends.tensorrt import build, export
from whisper_live.models.checkpoint import Checkpoint
from whisper_live.models.files import locate

folder = Path(sys.argv[2])
checkpoint = Checkpoint(locate(sys.argv[1], folder / "cache"))
build.cached_engines(checkpoint, "float32", 0, folder / "cache")
export.export_encoder(checkpoint, "float32", folder / "encoder", bool)
export.export_decoder(checkpoint, "float32", folder / "decoder", bool)
export.export_embeddings(checkpoint, "float32", folder / "table")
"""


@pytest.fixture(scope="module")
def released(run_release, small_checkpoint, tmp_path_factory):
    """The release's cache, a copy of its engine folder, and the graphs that it built those engines from."""
    if not import_tensorrt().rtx and not cuda_device_count():
        pytest.skip("this TensorRT builds only on a GPU")
    folder = tmp_path_factory.mktemp("released")
    run_release("-c", RELEASE_SCRIPT, small_checkpoint, folder)
    (built,) = filter(lambda path: path.is_dir(), (folder / "cache/tensorrt-v1").iterdir())
    shutil.copytree(built, folder / "engines")
    return folder


def assert_decodes_as_pytorch(model, files):
    results = []
    for one in model, import_loader("torch")(files, BackendSettings(threads=1)):
        job = replace(job_for(one, "yes"), max_tokens=6)
        scheduler = Scheduler(one)
        results.append(outputs(scheduler, job, replace(job, beam_size=3, window_frames=600)))
        scheduler.close()
    for ours, theirs in zip(*results, strict=True):
        assert ours.tokens == theirs.tokens != ()
        assert ours.mean_logprob == pytest.approx(theirs.mean_logprob, abs=0.01)


def test_the_folder_is_accepted_and_a_rebuild_is_advised_once(released, caplog):
    settings = BackendSettings("cuda", cache_path=released / "cache")
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            _, manifest = loader._engine_folder(locate(str(released / "engines"), settings.cache_path), settings, 0)
    assert (manifest.format_version, manifest.shape.width) == (1, 128)
    (advice,) = caplog.messages
    assert f"whisper-live build-engine {manifest.model} {released / 'engines'} --compute_type float32" in advice


def test_cached_engines_are_not_built_again(released, small_checkpoint):
    checkpoint = Checkpoint(locate(str(small_checkpoint), released / "cache"))
    assert build.cached_engines(checkpoint, "float32", 0, released / "cache").parent.name == "tensorrt-v1"
    assert not (released / "cache/tensorrt-v2").exists()


def test_the_runner_still_fits_the_released_graphs(released, small_checkpoint):
    checkpoint = Checkpoint(files := locate(str(small_checkpoint), released / "cache"))
    assert_decodes_as_pytorch(loaded(format_1_runner(checkpoint, released), checkpoint, None), files)


@pytest.mark.gpu
def test_the_released_engines_serve(released, small_checkpoint):
    settings = BackendSettings("cuda", shared=False, cache_path=released / "cache")
    model = import_loader("tensorrt")(locate(str(released / "engines"), settings.cache_path), settings)
    assert_decodes_as_pytorch(model, locate(str(small_checkpoint), settings.cache_path))
