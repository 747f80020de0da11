"""The repository on real engines."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.nn import functional

from whisper_live.backends.graphs.builder import Graph
from whisper_live.backends.tensorrt import TensorRTModelRepository
from whisper_live.backends.tensorrt.build import build_engine
from whisper_live.backends.tensorrt.export import Range
from whisper_live.backends.tensorrt.library import import_tensorrt
from whisper_live.errors import ModelError

pytestmark = pytest.mark.gpu

KERNEL = np.random.default_rng(0).normal(size=(8, 3, 3, 3)).astype(np.float32)
BUSY_CYCLES = 10**8


def built(folder, describe):
    graph = Graph(folder / "model.onnx")
    describe(graph)
    graph.save()
    build_engine(folder / "model.onnx", folder / "model.engine", {"batch": Range(1, 2, 8)})
    return folder / "model.engine"


@pytest.fixture(scope="module")
def vision_engine(tmp_path_factory):
    def describe(graph):
        images = graph.input("images", np.float32, ["batch", 3, 32, 32])
        features = graph.op(
            "Add", graph.op("Conv", images, KERNEL), graph.input("bias", np.float32, ["batch", 8, 1, 1])
        )
        graph.output(graph.op("Relu", features), "features", np.float32, ["batch", 8, 30, 30])

    return built(tmp_path_factory.mktemp("vision"), describe)


@pytest.fixture
def repository(vision_engine, cache_path):
    repository = TensorRTModelRepository(cache_path=cache_path)
    repository.load_model("vision", vision_engine)
    yield repository
    repository.unload_model("vision")


def batch(size=2):
    return {"images": torch.randn(size, 3, 32, 32, device="cuda"), "bias": torch.randn(size, 8, 1, 1, device="cuda")}


def assert_right(outputs, inputs):
    expected = functional.conv2d(inputs["images"].cpu(), torch.from_numpy(KERNEL)) + inputs["bias"].cpu()
    assert outputs["features"].is_cuda
    torch.testing.assert_close(outputs["features"].cpu(), expected.relu(), atol=0.05, rtol=0.01)


def test_metadata_describes_the_engine(repository):
    metadata = repository.get_metadata("vision")
    assert (metadata.input_names, metadata.output_names) == (("images", "bias"), ("features",))
    assert (metadata.shapes["features"], metadata.dtypes["images"]) == ((-1, 8, 30, 30), torch.float32)
    assert metadata.profiles[0]["images"] == ((1, 3, 32, 32), (8, 3, 32, 32))


@pytest.mark.parametrize("synchronize", [True, False])
def test_ten_threads_on_four_contexts_wait_for_their_own_streams(repository, synchronize):
    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            calls = []
            for turn in range(20):
                inputs = batch(1 + (number + turn) % 8)
                torch.cuda._sleep(BUSY_CYCLES // 100)
                inputs["images"] += 1
                calls.append((repository.infer("vision", inputs, synchronize, timeout=60), inputs))
            for outputs, inputs in calls:
                assert_right(outputs, inputs)

    with ThreadPoolExecutor(10) as threads:
        list(threads.map(work, range(10)))
    assert repository.get_stats()["total_contexts"] == 4


def test_without_synchronize_the_call_returns_first_and_the_inputs_may_be_overwritten(repository):
    inputs = batch()
    for _ in range(4):
        repository.infer("vision", inputs)
    kept = {name: tensor.clone() for name, tensor in inputs.items()}
    inputs["images"].zero_()
    torch.cuda._sleep(10 * BUSY_CYCLES)
    inputs["images"].copy_(kept["images"])
    outputs = repository.infer("vision", inputs, synchronize=False)
    assert not torch.cuda.current_stream().query()
    inputs["images"].zero_()
    assert_right(outputs, kept)


def test_dlpack_strided_and_unaligned_inputs(repository):
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    inputs = {"images": batch()["images"].mT, "bias": batch(3)["bias"][1:]}
    assert_right(repository.infer("vision", {name: Foreign(tensor) for name, tensor in inputs.items()}), inputs)


def test_errors_lose_no_context(repository):
    for _ in range(5):
        with pytest.raises(ValueError, match="is on cpu"):
            repository.infer("vision", batch() | {"bias": torch.zeros(2, 8, 1, 1)})
        with pytest.raises(ValueError, match="do not go together"):
            repository.infer("vision", batch() | {"bias": batch(3)["bias"]})
    for inputs in [batch() for _ in range(5)]:
        assert_right(repository.infer("vision", inputs, timeout=0), inputs)


def test_outputs_whose_shape_depends_on_the_data(repository, tmp_path):
    def describe(graph):
        graph.output(graph.op("NonZero", graph.input("x", np.float32, ["batch", 5])), "where", np.int64, [2, "found"])

    if import_tensorrt().rtx:
        pytest.skip("TensorRT-RTX builds no such engine")
    repository.load_model("finder", built(tmp_path, describe), num_contexts=1)
    for x in torch.eye(3, 5, device="cuda"), torch.ones(8, 5, device="cuda"), torch.zeros(1, 5, device="cuda"):
        assert torch.equal(repository.infer("finder", {"x": x})["where"], x.nonzero().T)
    repository.unload_model("finder")


@pytest.mark.parametrize("kept_bytes", [0, 10, 2000])
def test_a_truncated_engine_is_refused(repository, vision_engine, tmp_path, kept_bytes):
    (tmp_path / "cut.engine").write_bytes(vision_engine.read_bytes()[:kept_bytes])
    with pytest.raises(ModelError, match=r"cannot load .*cut\.engine: it "):
        repository.load_model("cut", tmp_path / "cut.engine")
    assert repository.get_stats()["unique_engines"] == 1
