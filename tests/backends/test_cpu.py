"""The CPU runners, beyond the contract that all backends meet."""

import ctypes
import gc
import mmap
import os
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.backends.test_contract import job_for, request_for, run_jobs, serve
from tests.release.stored import small_checkpoint  # noqa: F401
from tests.support import sample, words
from whisper_live.backends.cpu import runner
from whisper_live.backends.cpu.core_pool import CorePool
from whisper_live.backends.cpu.model import CpuModel
from whisper_live.backends.cpu.onnxruntime_loader import load
from whisper_live.backends.graphs.cpu_layers import WINDOW_BIAS, position_axis
from whisper_live.backends.steps.past import silence_job
from whisper_live.engine.registry import import_loader
from whisper_live.engine.scheduler import Scheduler
from whisper_live.engine.settings import BackendSettings
from whisper_live.errors import ModelError
from whisper_live.models.files import locate
from whisper_live.models.whisper.family import Whisper
from whisper_live.recognition.requests import Kind


@pytest.fixture
def pool():
    with closing(CorePool(3)) as pool:
        pool.occupy(1)
        yield pool


def threads_used(pool):
    threads = set()
    assert pool.share(lambda _: threads.add(threading.current_thread()), range(50), bool) == []
    return threads


def test_a_lone_job_works_on_all_cores(pool):
    together = threading.Barrier(3, timeout=60)
    assert pool.share(lambda _: together.wait(), range(3), bool) == []


def test_busy_cores_are_left_alone(pool):
    pool.occupy(2)
    assert threads_used(pool) == {threading.current_thread()}
    with pool.borrowing(1) as granted:
        assert not granted


def test_helpers_make_way_for_the_owners_of_their_cores(pool):
    together, late = threading.Barrier(3, lambda: pool.occupy(3), timeout=60), set()
    pool.share(lambda item: together.wait() if item < 3 else late.add(threading.current_thread()), range(50), bool)
    assert late == {threading.current_thread()}


def test_a_stop_leaves_what_was_not_done(pool):
    done = []
    left = pool.share(done.append, range(50), lambda: len(done) >= 5)
    assert left
    assert sorted(done + left) == list(range(50))


def test_a_helpers_error_is_raised_and_its_core_is_freed(pool):
    together, owner = threading.Barrier(3, timeout=60), threading.current_thread()

    def work(_):
        together.wait()
        if threading.current_thread() is not owner:
            raise MemoryError

    with pytest.raises(MemoryError):
        pool.share(work, range(3), bool)
    with pool.borrowing(2) as granted:
        assert granted


def test_one_thread_borrows_at_a_time(pool):
    with pool.borrowing(1) as first, pool.borrowing(1) as second:
        assert (first, second) == (True, False)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_contexts_share_a_model_and_end_with_it(backend, tiny_files, cache_path):
    before = set(threading.enumerate())
    scheduler = Scheduler(import_loader(backend)(tiny_files, BackendSettings(threads=2, cache_path=cache_path)))
    with closing(scheduler):
        assert scheduler.pool.size == 2
        asked = [("sentence", Kind.PARTIAL), ("yes", Kind.FILE), ("thanks", Kind.FINAL)]
        pending = {name: scheduler.submit(request_for(name, kind=kind)) for name, kind in asked}
        for name, answer in pending.items():
            assert words(answer.result(120).text) == words(sample(name).text)
    assert set(threading.enumerate()) <= before


@pytest.mark.skipif(sys.platform != "linux", reason="OpenVINO makes a signal stack only there")
def test_a_signal_after_unloading_openvino_finds_its_stack(tiny_files, cache_path):
    import_loader("openvino")(tiny_files, BackendSettings(threads=1, cache_path=cache_path)).contexts[0].close()
    gc.collect()
    libc, stack = ctypes.CDLL(None), (ctypes.c_size_t * 3)()
    assert libc.sigaltstack(None, stack) == 0
    page = ctypes.c_void_p(stack[0] - stack[0] % mmap.PAGESIZE)
    assert not stack[0] or libc.msync(page, 1, 0) == 0, "the signal stack is not mapped"


@pytest.mark.parametrize("search", [{"beam_size": 5}, {"draft": (440, 9656, 3847, 5510, 9656)}])
def test_word_times_come_from_the_search_and_equal_those_of_a_second_pass(tiny_files, cache_path, monkeypatch, search):
    model = load(tiny_files, BackendSettings(threads=1, cache_path=cache_path))
    job = job_for(model, "sentence", align=True, languages=tuple(model.vocabulary.language_codes), **search)
    calls, decode = [], CpuModel.decode
    monkeypatch.setattr(CpuModel, "decode", lambda *arguments: calls.append(1) or decode(*arguments))
    feed = serve(model, job)
    assert len(calls) == len(feed.batch_sizes)
    monkeypatch.setattr(runner, "_MAX_REMEMBERED_HEADS", 0)
    assert feed.results[0].token_starts == pytest.approx(serve(model, job).results[0].token_starts, abs=320)
    assert len(calls) == 2 * len(feed.batch_sizes) + 1


@pytest.mark.parametrize(("backend", "thinned"), [("onnxruntime", True), ("openvino", False)])
def test_stored_silence_continues_the_window_that_it_was_taken_from(backend, thinned, tiny_files, cache_path):
    context = import_loader(backend)(tiny_files, BackendSettings(threads=1, cache_path=cache_path)).contexts[0]
    with closing(context):
        model, whole = context.runner._model, silence_job()
        if not thinned:
            model.silence._samples = {}
        expected = model.encode(whole, bool)
        joined = model.encode(replace(whole, window_frames=400, stored_frames=800), bool)
    positions = [*range(200, 221), *range(227, 1500, 13)] if thinned else range(200, 600)
    assert np.exp(joined.pop(WINDOW_BIAS)).sum() == pytest.approx(1500 if thinned else 600, abs=13)
    for name, value in joined.items():
        stored, exact = (np.moveaxis(each, position_axis(name), 0) for each in (value, expected[name]))
        np.testing.assert_array_equal(stored[200:], exact[positions], err_msg=name)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_stored_silence_stops_a_model_that_would_run_on(backend, tiny_files, cache_path):
    model = import_loader(backend)(tiny_files, BackendSettings(threads=1, cache_path=cache_path))
    names = "yes", "thanks", "sentence"
    jobs = [next(Whisper(model.vocabulary, model.capabilities).attempts(request_for(name))) for name in names]
    outputs = run_jobs(model, *jobs, *(replace(job, stored_frames=0) for job in jobs))
    heard = [words(model.vocabulary.decode(output.tokens)) for output in outputs]
    assert heard[:3] == [words(sample(name).text) for name in names] != heard[3:]


def test_a_private_model_has_one_context(tiny_files, cache_path):
    scheduler = Scheduler(load(tiny_files, BackendSettings(threads=2, shared=False, cache_path=cache_path)))
    with closing(scheduler):
        assert scheduler.pool.size == 1
        assert words(scheduler.submit(request_for("thanks")).result(120).text) == ["thank", "you"]


@pytest.mark.parametrize(
    ("settings", "message"), [({"device": "cuda"}, "CPU only"), ({"compute_type": "float16"}, "int8, float32")]
)
def test_names_what_it_cannot_do(tiny_files, settings, message):
    with pytest.raises(ModelError, match=message):
        load(tiny_files, BackendSettings(**settings))


@pytest.mark.parametrize("name", ["decoder.onnx.data", "silence.npy"])
def test_names_a_damaged_cache(small_checkpoint, tmp_path, name):  # noqa: F811
    files, settings = locate(str(small_checkpoint), tmp_path), BackendSettings(threads=1, cache_path=tmp_path)
    load(files, settings).contexts[0].close()
    (file,) = tmp_path.rglob(name)
    file.write_bytes(b"short")
    with pytest.raises(ModelError, match="damaged, delete it") as caught:
        load(files, settings)
    assert str(file.parent) in str(caught.value)


def test_openvino_is_imported_without_its_telemetry(tmp_path):
    script = """
import sys
from whisper_live.backends.cpu.openvino_loader import import_openvino
assert "CPU" in import_openvino().Core().available_devices
assert not [name for name in sys.modules if name.startswith(("openvino_telemetry", "openvino.tools.ovc"))]
"""
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"HOME": str(tmp_path)})
    assert not list(tmp_path.iterdir())


def test_two_threads_may_make_the_first_call_to_openvino(tmp_path):
    values = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [None])] for name in "xy"]
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "negate", *values)
    (tmp_path / "negate.onnx").write_bytes(helper.make_model(graph, ir_version=9).SerializeToString())
    script = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from whisper_live.backends.cpu.openvino_loader import compile_graph
graph, together = compile_graph(sys.argv[1], 1, 8), threading.Barrier(8)
sys.setswitchinterval(1e-6)
def call(_):
    together.wait()
    return graph({"x": np.ones(1, np.float32)})["y"][0]
assert list(ThreadPoolExecutor(8).map(call, range(8))) == [-1] * 8
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "negate.onnx"], check=True, timeout=60)
