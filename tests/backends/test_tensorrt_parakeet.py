"""Parakeet's folder of engines: its graph on ONNX Runtime against transformers, the real builder, and a GPU."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from tests.backends.test_parakeet_torch import checkpoint, clips, encode, expected_frames, reference  # noqa: F401
from tests.backends.test_tensorrt_graphs import OnnxContext, session
from whisper_live.backends.parakeet_torch.decoder import DecoderWeights
from whisper_live.backends.parakeet_torch.packing import ROW_FRAMES, CallShape
from whisper_live.backends.tensorrt.library import import_tensorrt
from whisper_live.backends.tensorrt.manifest import DECODER_WEIGHTS, Target, checked_manifest
from whisper_live.backends.tensorrt.parakeet import export
from whisper_live.backends.tensorrt.parakeet.encoder import EngineEncoder
from whisper_live.cli.main import main
from whisper_live.engine.registry import cuda_device_count, import_loader
from whisper_live.engine.scheduler import Scheduler
from whisper_live.engine.settings import BackendSettings
from whisper_live.models.family import family_of
from whisper_live.models.files import find_files
from whisper_live.models.parakeet.job import Job

# ruff: noqa: F811 (The fixtures are imported.)


@pytest.fixture(scope="module")
def built(checkpoint, tmp_path_factory):
    if not import_tensorrt().rtx and not cuda_device_count():
        pytest.skip("this TensorRT builds only on a GPU")
    folder = tmp_path_factory.mktemp("built") / "engines"
    assert main(["build-engine", str(checkpoint.files.folder), str(folder)]) == 0
    return folder


@pytest.mark.skipif(torch.cuda.is_available(), reason="ONNX Runtime stands in for a GPU")
def test_the_graph_encodes_packed_windows_as_transformers_does(checkpoint, reference, tmp_path):
    export.export_encoder(checkpoint, "float32", tmp_path / "graph")
    calls = [CallShape(rows, ROW_FRAMES) for rows in (3, 2, 1)]
    contexts = {call: OnnxContext(session(tmp_path / "graph", export.RANGES)) for call in calls}
    encoder = EngineEncoder(contexts, checkpoint.shape, torch.device("cpu"), torch.float32)
    windows = clips(2560, 32 * 16_000, 50_100, 3333, 12_800)
    for window, encoded in zip(windows, encode(encoder, checkpoint, windows, calls), strict=True):
        torch.testing.assert_close(encoded, expected_frames(reference, window), atol=0.01, rtol=0)


def test_the_folder_is_self_contained_and_known_as_parakeets(built, checkpoint):
    manifest = checked_manifest(built, Target.here(0), None)
    assert {path.name for path in built.iterdir()} == {"manifest.json", *manifest.files}
    assert (manifest.shape, family_of(find_files(str(built))).name) == (checkpoint.shape, "parakeet")
    stored, original = (
        DecoderWeights.load(read, manifest.shape, torch.device("cpu"), torch.float32)
        for read in (load_file(built / DECODER_WEIGHTS).get, checkpoint.tensor)
    )
    assert torch.equal(stored.head.weight, original.head.weight)


@pytest.mark.gpu
@pytest.mark.parametrize("shared", [True, False])
def test_the_engine_writes_what_pytorch_does(checkpoint, tmp_path, shared):
    jobs, results = [Job(clip) for clip in clips(30_000, 32 * 16_000, 2560, 50_000)], []
    for backend in "torch", "tensorrt":
        settings = BackendSettings("cuda", "float32", gpu_memory_gb=3, shared=shared, cache_path=tmp_path)
        scheduler = Scheduler(import_loader(backend)(checkpoint.files, settings))
        results.append([pending.result() for pending in list(map(scheduler.run, jobs))])
        scheduler.close()
    for theirs, ours in zip(*results, strict=True):
        assert ours.tokens[:10] == theirs.tokens[:10]
        np.testing.assert_allclose(ours.probabilities[:10], theirs.probabilities[:10], atol=0.05)
