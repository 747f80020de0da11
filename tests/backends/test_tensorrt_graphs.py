"""The exported graphs, run by ONNX Runtime through the backend's own runner and the step loop, beside PyTorch."""

import json
from itertools import pairwise

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.backends.test_contract import Contract, request_for
from tests.support import recordings, sample, wer, words
from whisper_live.audio import to_samples
from whisper_live.audio.onnx_runtime import import_onnxruntime
from whisper_live.backends.pytorch.encoding import GAP_POSITIONS, call_sizes
from whisper_live.backends.pytorch.loader import replicas
from whisper_live.backends.pytorch.memory import limits_for
from whisper_live.backends.pytorch.model import TextDecoder, WeightLoader
from whisper_live.backends.pytorch.operations import Operations
from whisper_live.backends.pytorch.pages import Window
from whisper_live.backends.steps.loop import step_contexts
from whisper_live.backends.steps.runner import Limits
from whisper_live.backends.tensorrt import export
from whisper_live.backends.tensorrt.encoder import ChainedEncoder
from whisper_live.backends.tensorrt.format1.runner import EngineRunner, Model
from whisper_live.backends.tensorrt.format2 import EngineEncoder, call_shapes
from whisper_live.backends.tensorrt.loader import _StoredWeights
from whisper_live.engine.context import LoadedModel
from whisper_live.engine.registry import import_loader
from whisper_live.engine.scheduler import Scheduler
from whisper_live.engine.settings import BackendSettings
from whisper_live.models.whisper.checkpoint import Checkpoint
from whisper_live.models.whisper.family import Whisper
from whisper_live.recognition.requests import Kind, Request

LIMITS = Limits(8, encode_frames=6000, decode_tokens=1024)


def session(file, ranges=None):
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    loaded = runtime.InferenceSession(file, options)

    def run(inputs):
        for wanted in loaded.get_inputs() if ranges else ():  # What an engine would refuse.
            for dimension, size in zip(wanted.shape, inputs[wanted.name].shape, strict=True):
                assert isinstance(dimension, int) or ranges[dimension].smallest <= size <= ranges[dimension].largest
        arrays = loaded.run(None, {name: tensor.contiguous().numpy() for name, tensor in inputs.items()})
        return {out.name: torch.from_numpy(array) for out, array in zip(loaded.get_outputs(), arrays, strict=True)}

    return run


class OnnxContext:
    """Stands in for an execution context, and like one keeps the tensors that it was bound to."""

    def __init__(self, run):
        self.run, self.tensors = run, None

    def bind(self, tensors):
        assert self.tensors is None, "changing a context can invalidate its CUDA graph"
        self.tensors = tensors
        return 1

    def start(self, activations):
        inputs = {name: tensor for name, tensor in self.tensors.items() if name != "encoded"}
        self.tensors["encoded"].copy_(self.run(inputs)["encoded"])


@pytest.fixture(scope="module")
def reference(tiny_files, cache_path):
    scheduler = Scheduler(import_loader("torch")(tiny_files, BackendSettings(threads=1, cache_path=cache_path)))
    yield scheduler
    scheduler.close()


def packed_encoder(checkpoint, run=None, shared=True):
    contexts = {shape: OnnxContext(run) for shape in call_shapes(shared)}
    return EngineEncoder(contexts, checkpoint.shape, torch.device("cpu"), torch.float32, bool)


def stored_decoder(checkpoint, file):
    weights = WeightLoader(_StoredWeights(load_file(file)), checkpoint.shape, torch.device("cpu"), torch.float32)
    return TextDecoder(weights, Operations())


def format_1_runner(checkpoint, folder):
    """On the graphs that lie in the folder, within the sizes that its engines were built for."""
    built = json.loads((folder / "engines/manifest.json").read_text())["ranges"]
    ranges = {name: export.Range(smallest, smallest, largest) for name, (smallest, largest) in built.items()}
    sessions = (session(folder / name, ranges) for name in ("encoder", "decoder"))
    model = Model(*sessions, load_file(folder / "table"), checkpoint.shape, bool)
    return EngineRunner(model, checkpoint.vocabulary, LIMITS, 8000)


def loaded(runner, checkpoint, capabilities):
    runner._cache.fill_(torch.nan)  # Whatever an earlier job left must not matter.
    runner.warm_up()
    return LoadedModel(Whisper, capabilities, checkpoint.vocabulary, step_contexts([runner], checkpoint.vocabulary))


def hear_all(scheduler, requests):
    return [pending.result() for pending in [scheduler.submit(request) for request in requests]]


def assert_same(scheduler, reference, requests, tolerance=1e-3):
    tolerance, plain = (0.05, words) if "float16" in scheduler.capabilities.device else (tolerance, str)
    for ours, theirs in zip(hear_all(scheduler, requests), hear_all(reference, requests), strict=True):
        assert ours.text
        assert (plain(ours.text), ours.language) == (plain(theirs.text), theirs.language)
        assert ours.mean_logprob == pytest.approx(theirs.mean_logprob, abs=tolerance)
        assert ours.no_speech_probability == pytest.approx(theirs.no_speech_probability, abs=tolerance)
        starts = [[word.start_sample for word in hypothesis.words] for hypothesis in (ours, theirs)]
        np.testing.assert_allclose(*starts, atol=to_samples(0.061))


def mixed_requests():
    return [
        request_for("thanks", history="That was all for today. " * 12),
        request_for("sentence", beam_size=5, word_times=True),
        request_for("yes", languages=()),
    ]


@pytest.mark.parametrize("shared", [True, False])
def test_every_window_is_encoded_once_in_a_shape_that_was_prepared(tiny_files, shared):
    encoder, used, encoded = packed_encoder(Checkpoint(tiny_files), shared=shared), 0, 0
    for seed in range(200):
        random = np.random.default_rng(seed)
        lengths = (50 * random.integers(1, random.integers(2, 32), random.integers(1, 25))).tolist()
        calls = encoder.pack([Window(None, length, 0) for length in lengths])
        assert sorted(index for call in calls for index, _ in call.places) == list(range(len(lengths)))
        for shape, places in calls:
            assert shape in encoder.shapes
            spans = sorted((first, first + lengths[index] + GAP_POSITIONS - 1) for index, first in places)
            assert all(one[1] < other[0] for one, other in pairwise([*spans, (shape.positions, None)]))
            assert all(first // shape.row_positions == last // shape.row_positions for first, last in spans)
        used, encoded = used + sum(lengths), encoded + sum(call.shape.positions for call in calls)
    assert used / encoded > 0.75


@pytest.fixture(scope="module")
def chained(reference, tiny_files, tmp_path_factory):
    checkpoint, folder = Checkpoint(tiny_files), tmp_path_factory.mktemp("graphs")
    export.export_stem(checkpoint, "float32", folder / "stem")
    export.export_layer(checkpoint, "float32", folder / "layer")
    export.export_layer_weights(checkpoint, "float32", folder / "layers")
    engines = (session(folder / name, export.RANGES) for name in ("stem", "layer"))
    export.export_decoder_weights(checkpoint, "float32", folder / "decoder")
    decoder = stored_decoder(checkpoint, folder / "decoder")
    encoder = ChainedEncoder(*engines, load_file(folder / "layers"), checkpoint.shape, decoder.operations, bool)
    (runner,) = replicas([encoder], decoder, checkpoint.vocabulary, 0, BackendSettings(threads=1))
    contexts = step_contexts([runner], checkpoint.vocabulary)
    scheduler = Scheduler(LoadedModel(Whisper, reference.capabilities, checkpoint.vocabulary, contexts, [runner.past]))
    yield scheduler, runner.past
    scheduler.close()


def growing_windows():
    story = sample("story").audio
    for seconds, kind in (4, Kind.PARTIAL), (5, Kind.PARTIAL), (6, Kind.FINAL):
        yield [
            Request(story[to_samples(start) : to_samples(start + seconds)], kind, ("en",), stream=1 + start)
            for start in (0, 6)
        ]


def test_format_3_is_heard_as_by_pytorch(chained, reference):
    assert_same(chained[0], reference, mixed_requests())


def test_format_3_keeps_the_past_as_pytorch_does(chained, reference):
    scheduler, past = chained
    for requests in growing_windows():
        assert_same(scheduler, reference, requests, tolerance=0.01)
    assert past.counts().hits > 20


def test_the_engines_take_every_size_of_call():
    sizes = list(call_sizes(limits_for(BackendSettings("cuda")).encode_frames, few=True))
    assert export.RANGES["positions"].smallest <= min(sizes) < max(sizes) <= export.RANGES["positions"].largest


@pytest.mark.gpu
class TestTensorRT(Contract):
    @pytest.fixture(scope="class")
    @classmethod
    def weights(cls, tiny_files, cache_path):
        return import_loader("tensorrt")(tiny_files, BackendSettings("cuda", gpu_memory_gb=6, cache_path=cache_path))

    def test_a_mixed_batch_is_heard_as_by_pytorch(self, scheduler, reference):
        assert_same(scheduler, reference, mixed_requests())

    def test_growing_windows_are_encoded_from_their_past(self, scheduler, reference, weights):
        for requests in growing_windows():
            ours, theirs = hear_all(scheduler, requests), hear_all(reference, requests)
        assert all(wer(one.text, other.text) <= 0.1 for one, other in zip(theirs, ours, strict=True))
        assert weights.caches[0].counts().hits > 20

    def test_real_speech_is_heard_as_by_pytorch(self, scheduler, reference):
        clips = [speech.audio[: to_samples(6 + at)] for at, speech in enumerate(recordings("read")[:3])]
        assert_same(scheduler, reference, [Request(clip, languages=("en",), word_times=True) for clip in clips])
