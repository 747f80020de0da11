"""The TensorRT engine folders that each release built still load and serve."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.backends.test_contract import job_for, outputs
from tests.backends.test_tensorrt_graphs import LIMITS, format_1_runner, loaded, packed_encoder, session, stored_decoder
from whisper_live.backends.pytorch.runner import TorchRunner
from whisper_live.backends.tensorrt import build, loader
from whisper_live.backends.tensorrt.library import import_tensorrt
from whisper_live.backends.tensorrt.manifest import DECODER_WEIGHTS
from whisper_live.engine.registry import cuda_device_count, import_loader
from whisper_live.engine.scheduler import Scheduler
from whisper_live.engine.settings import BackendSettings
from whisper_live.models.files import locate
from whisper_live.models.whisper.checkpoint import Checkpoint

FORMATS = {"0.1.0": 1, "0.2.0": 2}
"""The format of the folders that each release builds."""
BUILD = """
import sys
from pathlib import Path
from whisper_live.backends.tensorrt import build, export
from whisper_live.{package}.checkpoint import Checkpoint
from whisper_live.{package}.files import locate

folder = Path(sys.argv[2])
checkpoint = Checkpoint(locate(sys.argv[1], folder / "cache"))
build.cached_engines(checkpoint, "float32", 0, folder / "cache")
export.export_encoder(checkpoint, "float32", folder / "encoder", bool)
"""
SCRIPTS = {
    "0.1.0": BUILD.format(package="models")
    + """
export.export_decoder(checkpoint, "float32", folder / "decoder", bool)
export.export_embeddings(checkpoint, "float32", folder / "table")
""",
    "0.2.0": BUILD.format(package="whisper"),
}


@pytest.fixture(scope="module")
def released(release, small_checkpoint, tmp_path_factory):
    """The release's cache, a copy of its engine folder, and the graphs that it built those engines from."""
    if not import_tensorrt().rtx and not cuda_device_count():
        pytest.skip("this TensorRT builds only on a GPU")
    folder = tmp_path_factory.mktemp("released")
    release.run("-c", SCRIPTS[release.version], small_checkpoint, folder)
    (built,) = filter(Path.is_dir, (folder / f"cache/tensorrt-v{FORMATS[release.version]}").iterdir())
    shutil.copytree(built, folder / "engines")
    return folder


def format_2_runner(checkpoint, folder):
    """On the released graph of the encoder, and the decoder's weights in the released folder."""
    decoder = stored_decoder(checkpoint, folder / "engines" / DECODER_WEIGHTS)
    encoder = packed_encoder(checkpoint, session(folder / "encoder"))
    return TorchRunner(encoder, decoder, checkpoint.vocabulary, LIMITS, 8000)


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


def test_the_folder_is_accepted_and_a_rebuild_is_advised_once(release, released, caplog):
    settings = BackendSettings("cuda", cache_path=released / "cache")
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            files = locate(str(released / "engines"), settings.cache_path)
            manifest = loader._engine_folder(files, settings, 0).manifest
    assert (manifest.format_version, manifest.shape.width) == (FORMATS[release.version], 128)
    command = f"whisper-live build-engine {manifest.model} {released / 'engines'} --compute_type float32"
    assert [command in advice for advice in caplog.messages] == [True]


def test_cached_engines_are_not_built_again(released, small_checkpoint):
    checkpoint = Checkpoint(locate(str(small_checkpoint), released / "cache"))
    before = {*released.glob("cache/tensorrt-v*/*")}
    assert build.cached_engines(checkpoint, "float32", 0, released / "cache") in before
    assert {*released.glob("cache/tensorrt-v*/*")} == before


def test_the_runner_still_fits_the_released_graphs(release, released, small_checkpoint):
    checkpoint = Checkpoint(files := locate(str(small_checkpoint), released / "cache"))
    runner = {1: format_1_runner, 2: format_2_runner}[FORMATS[release.version]](checkpoint, released)
    assert_decodes_as_pytorch(loaded(runner, checkpoint, None), files)


@pytest.mark.gpu
def test_the_released_engines_serve(released, small_checkpoint):
    settings = BackendSettings("cuda", shared=False, cache_path=released / "cache")
    model = import_loader("tensorrt")(locate(str(released / "engines"), settings.cache_path), settings)
    assert_decodes_as_pytorch(model, locate(str(small_checkpoint), settings.cache_path))
