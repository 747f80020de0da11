"""The repository's sharing, counting and leasing, on engines that need no GPU."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from whisper_live.backends.tensorrt import ModelMetadata, TensorRTModelRepository
from whisper_live.backends.tensorrt.metadata import checked_inputs
from whisper_live.engine.pool import Pool
from whisper_live.errors import ModelError

ONES = {"x": torch.ones(2, 3)}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture
def fake(monkeypatch):
    """An engine's file holds the factor by which it multiplies. Loads and calls wait while `open` is clear."""
    state = SimpleNamespace(loads=[], closed=[], calls=[], open=threading.Event())
    state.open.set()

    class Execution:
        def __init__(self, factor):
            self.factor, self.user = factor, threading.Lock()

        def infer(self, inputs, profile, synchronize):
            assert self.user.acquire(blocking=False), "two threads use one context"
            try:
                state.calls.append(float(inputs["x"][0, 0]))
                state.open.wait()
                time.sleep(0)
                if inputs["x"].isnan().any():
                    raise ModelError("the engine failed")
                return {"y": inputs["x"] * self.factor}
            finally:
                self.user.release()

    class Engine:
        device, memory_bytes = torch.device("cpu"), 1000

        def __init__(self, file, digest, gpu_id, num_contexts, cache_path):
            state.loads.append(file.name)
            state.open.wait()
            if not file.read_text().isdigit():
                raise ModelError("no engine")
            shapes, dtypes = dict.fromkeys("xy", (-1, 3)), dict.fromkeys("xy", torch.float32)
            self.metadata = ModelMetadata(file, digest, ("x",), ("y",), shapes, dtypes, ({"x": ((1, 3), (8, 3))},))
            self.pool = Pool(Execution(int(file.read_text())) for _ in range(num_contexts))

        def close(self):
            self.pool.close()
            state.closed.append(self.metadata.file_path.name)

    monkeypatch.setattr("whisper_live.backends.tensorrt.repository.Engine", Engine)
    yield state
    state.open.set()


@pytest.fixture
def threads(fake):
    with ThreadPoolExecutor(10) as executor:
        yield executor
        fake.open.set()


@pytest.fixture
def files(tmp_path):
    for name, content in {"double": "2", "copy": "2", "triple": "3", "broken": "?"}.items():
        (tmp_path / name).write_text(content)
    return tmp_path


def test_ids_with_the_same_content_share_an_engine_until_the_last_leaves(fake, files):
    repository = TensorRTModelRepository()
    for at in range(100):
        repository.load_model(f"camera {at}", files / ("copy" if at % 2 else "double"))
    repository.load_model("other", str(files / "triple"), num_contexts=2)

    assert fake.loads == ["double", "triple"]
    stats = repository.get_stats()
    assert (stats["total_model_ids"], stats["unique_engines"], stats["total_contexts"]) == (101, 2, 6)
    assert (stats["memory_used_bytes"], stats["memory_saved_bytes"]) == (2000, 99_000)
    info = repository.get_model_info("camera 0")
    assert (info["engine_references"], info["context_pool_size"]) == (100, 4)
    assert info["shared_with_model_ids"] == [f"camera {at}" for at in range(1, 100)]
    first, second = repository.get_metadata("camera 0"), repository.get_metadata("camera 1")
    assert (first.file_path.name, second.file_path.name, first.file_hash) == ("double", "copy", second.file_hash)

    for at in range(100):
        assert not fake.closed
        repository.unload_model(f"camera {at}")
    assert fake.closed == ["double"]
    assert repository.get_metadata("camera 0") is None
    assert repository.get_model_info("camera 0") is None
    with pytest.raises(ValueError, match="No model is loaded as 'camera 0'"):
        repository.infer("camera 0", ONES)


def test_concurrent_loads_deserialise_once(fake, files, threads):
    repository = TensorRTModelRepository()
    fake.open.clear()
    loads = [threads.submit(repository.load_model, f"id {at % 8}", files / "double") for at in range(10)]
    wait_until(lambda: fake.loads and all(load.running() for load in loads))
    fake.open.set()
    assert len({load.result().file_hash for load in loads}) == 1
    assert (fake.loads, repository.get_stats()["total_model_ids"]) == (["double"], 8)


def test_an_id_changes_its_engine_only_by_force_and_only_if_the_new_one_loads(fake, files):
    repository = TensorRTModelRepository()
    repository.load_model("id", files / "double")
    with pytest.raises(ValueError, match="force_reload=True"):
        repository.load_model("id", files / "triple")
    with pytest.raises(ModelError, match="no engine"):
        repository.load_model("id", files / "broken", force_reload=True)
    with pytest.raises(FileNotFoundError):
        repository.load_model("id", files / "missing", force_reload=True)
    with pytest.raises(ValueError, match="at least 1"):
        repository.load_model("id", files / "triple", num_contexts=0, force_reload=True)
    assert repository.infer("id", ONES)["y"][0, 0] == 2

    repository.load_model("id", files / "triple", force_reload=True)
    assert (repository.infer("id", ONES)["y"][0, 0], fake.closed) == (3, ["double"])
    repository.load_model("id", files / "triple", num_contexts=7, force_reload=True)
    assert repository.get_model_info("id")["context_pool_size"] == 7


def test_ten_threads_share_four_contexts_through_errors_and_reloads(fake, files, threads):
    repository = TensorRTModelRepository()
    repository.load_model("id", files / "double")

    def work(number):
        for turn in range(50):
            x = torch.full((1 + turn % 8, 3), 100.0 * number + turn)
            assert torch.equal(repository.infer("id", {"x": x}, timeout=None)["y"], 2 * x)
            with pytest.raises(ModelError):
                repository.infer("id", {"x": x * torch.nan}, timeout=None)
            if turn == 5 * number:
                repository.load_model("id", files / "copy", force_reload=True)

    list(threads.map(work, range(10)))
    stats = repository.get_stats()
    assert (stats["total_contexts"], stats["contexts_in_use"], len(fake.loads) - len(fake.closed)) == (4, 0, 1)


def test_waiters_are_served_in_order_and_a_timeout_says_what_to_do(fake, files, threads):
    repository = TensorRTModelRepository(default_num_contexts=1)
    repository.load_model("id", files / "double")
    fake.open.clear()
    calls = []
    for at in range(5):
        calls.append(threads.submit(repository.infer, "id", {"x": torch.full((1, 3), float(at))}, timeout=None))
        wait_until(lambda: fake.calls and repository.get_stats()["calls_waiting"] == len(calls) - 1)
    with pytest.raises(RuntimeError, match=r"longer timeout.*num_contexts"):
        repository.infer("id", ONES, timeout=0.01)
    assert repository.get_model_info("id")["contexts_in_use"] == 1
    fake.open.set()
    assert [call.result()["y"][0, 0] for call in calls] == [0, 2, 4, 6, 8]
    assert fake.calls == [0, 1, 2, 3, 4]
    assert repository.get_stats()["waited_s"] >= 0.01


def test_unloading_waits_for_running_calls(fake, files, threads):
    repository = TensorRTModelRepository()
    repository.load_model("id", files / "double")
    fake.open.clear()
    call = threads.submit(repository.infer, "id", ONES)
    wait_until(lambda: fake.calls)
    unloading = threads.submit(repository.unload_model, "id")
    wait_until(lambda: repository.get_metadata("id") is None)
    assert not fake.closed
    fake.open.set()
    unloading.result()
    assert (call.result()["y"][0, 0], fake.closed) == (2, ["double"])


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({}, r"takes the inputs \['x'\]"),
        ({**ONES, "z": ONES["x"]}, r"was given \['x', 'z'\]"),
        (ONES["x"], "must be a dict"),
        ({"x": [[1.0, 2.0, 3.0]]}, "is a list"),
        ({"x": torch.ones(2, 3, dtype=torch.float16)}, r"is torch\.float16, but the engine takes torch\.float32"),
        ({"x": torch.ones(9, 3)}, r"shape \(9, 3\); the engine takes \(1, 3\) to \(8, 3\)"),
        ({"x": torch.ones(3)}, r"shape \(3,\)"),
    ],
)
def test_wrong_inputs_are_named(fake, files, inputs, cause):
    repository = TensorRTModelRepository()
    repository.load_model("id", files / "double")
    with pytest.raises(ValueError, match=cause):
        repository.infer("id", inputs)
    assert not fake.calls


@pytest.mark.parametrize("tensor", [ONES["x"], np.ones((2, 3), np.float32)])
def test_a_cpu_tensor_is_refused(fake, files, tensor):
    metadata = TensorRTModelRepository().load_model("id", files / "double")
    with pytest.raises(ValueError, match="is on cpu, but the engine takes tensors on cuda:0"):
        checked_inputs(metadata, {"x": tensor}, torch.device("cuda", 0))
