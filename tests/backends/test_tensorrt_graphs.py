"""The exported graphs, run by ONNX Runtime through the backend's own runner and the step loop, beside PyTorch."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.backends.test_contract import Contract, request_for
from tests.support import recordings, words
from whisper_live.audio import to_samples
from whisper_live.audio.onnx_runtime import import_onnxruntime
from whisper_live.backends.steps.loop import step_contexts
from whisper_live.backends.steps.runner import Limits
from whisper_live.backends.tensorrt.export import RANGES, export_decoder, export_embeddings, export_encoder
from whisper_live.backends.tensorrt.runner import EngineRunner, Model
from whisper_live.backends.tensorrt.slots import ENCODER_SHAPES, Slot, encoder_batches
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.registry import import_loader
from whisper_live.engine.scheduler import Scheduler
from whisper_live.engine.settings import BackendSettings
from whisper_live.whisper.checkpoint import Checkpoint
from whisper_live.whisper.job import Job
from whisper_live.whisper.recognizer import Request


def session(file):
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    loaded = runtime.InferenceSession(file, options)

    def run(inputs):
        for wanted in loaded.get_inputs():  # What an engine would refuse.
            for dimension, size in zip(wanted.shape, inputs[wanted.name].shape, strict=True):
                assert isinstance(dimension, int) or RANGES[dimension].smallest <= size <= RANGES[dimension].largest
        arrays = loaded.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        return {out.name: torch.from_numpy(array) for out, array in zip(loaded.get_outputs(), arrays, strict=True)}

    return run


@pytest.fixture(scope="module")
def reference(tiny_files, cache_path):
    scheduler = Scheduler(import_loader("torch")(tiny_files, BackendSettings(threads=1, cache_path=cache_path)))
    yield scheduler
    scheduler.close()


def graph_weights(checkpoint, capabilities, folder):
    export_encoder(checkpoint, "float32", folder / "encoder", bool)
    export_decoder(checkpoint, "float32", folder / "decoder", bool)
    export_embeddings(checkpoint, "float32", folder / "table")
    sessions = session(folder / "encoder"), session(folder / "decoder")
    model = Model(*sessions, load_file(folder / "table"), checkpoint.shape, bool)
    runner = EngineRunner(model, checkpoint.vocabulary, Limits(8, encode_frames=6000, decode_tokens=1024), 8000)
    runner._cache.fill_(torch.nan)  # Whatever an earlier job left must not matter.
    runner.warm_up()
    return LoadedModel(capabilities, checkpoint.vocabulary, step_contexts([runner], checkpoint.vocabulary))


def hear_all(scheduler, requests):
    return [pending.result() for pending in [scheduler.submit(request) for request in requests]]


def assert_same(scheduler, reference, requests):
    tolerance, plain = (0.05, words) if "float16" in scheduler.capabilities.device else (1e-3, str)
    for ours, theirs in zip(hear_all(scheduler, requests), hear_all(reference, requests), strict=True):
        assert ours.text
        assert (plain(ours.text), ours.language) == (plain(theirs.text), theirs.language)
        assert ours.mean_logprob == pytest.approx(theirs.mean_logprob, abs=tolerance)
        assert ours.no_speech_probability == pytest.approx(theirs.no_speech_probability, abs=tolerance)
        starts = [[word.start_sample for word in hypothesis.words] for hypothesis in (ours, theirs)]
        np.testing.assert_allclose(*starts, atol=to_samples(0.061))


@pytest.mark.parametrize("seed", range(20))
def test_every_window_is_encoded_once_in_a_shape_that_was_warmed_up(seed):
    random = np.random.default_rng(seed)
    seconds = random.integers(1, random.integers(2, 32), random.integers(1, 60))
    slots = [Slot(Job(np.zeros(0, np.float32), 100 * int(s), (0,), (), (), max_tokens=1)) for s in seconds]
    batches = list(encoder_batches(slots))
    assert sorted(id(slot) for _, batch in batches for slot in batch) == sorted(map(id, slots))
    for heard, batch in batches:
        assert (len(batch), heard) in ENCODER_SHAPES
        assert heard >= max(slot.heard for slot in batch)


class TestTensorRT(Contract):
    @pytest.fixture(scope="class", params=["graphs", pytest.param("engines", marks=pytest.mark.gpu)])
    @classmethod
    def weights(cls, request, reference, tiny_files, cache_path, tmp_path_factory):
        if request.param == "graphs":
            return graph_weights(Checkpoint(tiny_files), reference.capabilities, tmp_path_factory.mktemp("graphs"))
        return import_loader("tensorrt")(tiny_files, BackendSettings("cuda", gpu_memory_gb=4, cache_path=cache_path))

    def test_a_mixed_batch_is_heard_as_by_pytorch(self, scheduler, reference):
        requests = [
            request_for("thanks", history="That was all for today. " * 12),
            request_for("sentence", beam_size=5, word_times=True),
            request_for("repeats", languages=()),
        ]
        assert_same(scheduler, reference, requests)

    def test_real_speech_is_heard_as_by_pytorch(self, scheduler, reference):
        clips = [speech.audio[: to_samples(6 + at)] for at, speech in enumerate(recordings("read")[:3])]
        assert_same(scheduler, reference, [Request(clip, languages=("en",), word_times=True) for clip in clips])
