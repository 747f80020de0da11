import json
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.backends.test_contract import job_for, serve
from tests.release.stored import SMALL_CONFIG, small_checkpoint  # noqa: F401
from tests.support import sample, wer
from whisper_live.backends.faster_whisper import loader
from whisper_live.backends.faster_whisper.context import GeneratingContext
from whisper_live.backends.faster_whisper.convert import converted
from whisper_live.engine.registry import cuda_device_count, import_loader
from whisper_live.engine.scheduler import Scheduler
from whisper_live.engine.settings import BackendSettings
from whisper_live.errors import ModelError
from whisper_live.models.files import file_digest, locate
from whisper_live.models.whisper.checkpoint import Checkpoint
from whisper_live.models.whisper.job import Job
from whisper_live.recognition.requests import Request


@pytest.fixture(scope="module")
def their_conversion(tiny_files, tmp_path_factory):
    from ctranslate2.converters import TransformersConverter

    folder = tmp_path_factory.mktemp("theirs") / "tiny"
    TransformersConverter("openai/whisper-tiny").convert(str(folder), quantization="int8")
    return folder


def test_our_conversion_needs_no_torch_and_equals_ctranslate2s_own(their_conversion, tmp_path):
    program = """
import pathlib, sys
sys.modules.update(torch=None, transformers=None)
from whisper_live.backends.faster_whisper.convert import converted
from whisper_live.models.whisper.checkpoint import Checkpoint
from whisper_live.models.files import locate
cache = pathlib.Path(sys.argv[1])
converted(Checkpoint(locate("tiny", cache)), "int8", cache)
"""
    result = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True, check=False)
    assert "100%" in result.stderr, result.stderr
    [ours] = tmp_path.glob("ctranslate2-v1/*-int8")
    assert file_digest(ours / "model.bin") == file_digest(their_conversion / "model.bin")
    our_vocabulary, our_config, vocabulary, config = (
        json.loads((folder / name).read_bytes())
        for folder in (ours, their_conversion)
        for name in ("vocabulary.json", "config.json")
    )
    assert our_vocabulary == vocabulary
    for key in ("lang_ids", "alignment_heads", "suppress_ids_begin"):
        assert our_config[key] == config[key]
    assert set(config["suppress_ids"]) <= set(our_config["suppress_ids"])


def test_a_ctranslate2_folder_is_used_as_it_is(their_conversion, cache_path):
    with closing(Scheduler(loader.load(locate(str(their_conversion), cache_path), BackendSettings()))) as model:
        assert (model.capabilities.translates, model.capabilities.device) == (True, "cpu (int8)")
        assert wer(sample("sentence").text, model.submit(Request(sample("sentence").audio)).result().text) == 0


@pytest.mark.parametrize("backend", ["onnxruntime", "torch"])
def test_a_ctranslate2_folder_runs_on_the_other_backends(their_conversion, tmp_path, backend):
    loaded = import_loader(backend)(locate(str(their_conversion), tmp_path), BackendSettings(cache_path=tmp_path))
    with closing(Scheduler(loaded)) as model:
        heard = model.submit(Request(sample("sentence").audio, word_times=True)).result()
    assert wer(sample("sentence").text, heard.text) == 0
    assert len({word.start_sample for word in heard.words}) > 3


def test_faster_whisper_itself_reads_our_conversion_of_a_model_with_128_bins(small_checkpoint, tmp_path):  # noqa: F811
    from faster_whisper import WhisperModel

    folder = shutil.copytree(small_checkpoint, tmp_path / "model")
    weights = load_file(folder / "model.safetensors") | {"model.encoder.conv1.weight": np.ones((128, 128, 3), "f2")}
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(SMALL_CONFIG | {"num_mel_bins": 128}))
    for _ in "converted anew", "left by an earlier release":
        ours = converted(Checkpoint(locate(str(folder), tmp_path)), "int8", tmp_path)
        assert WhisperModel(str(ours), "cpu").detect_language(sample("yes").audio)[1] > 0
        (ours / "preprocessor_config.json").unlink()


def test_a_special_token_is_suppressed_once_the_model_chooses_one(tiny_files, cache_path):
    model = loader.load(tiny_files, BackendSettings(threads=1, cache_path=cache_path))
    job = job_for(model, "sentence")
    calls, generate = [], model.contexts[0]._generate

    def choosing_a_timestamp(*arguments):
        calls.append(set(arguments[-1]))
        timestamp = (model.vocabulary.no_timestamps + 1,)
        return [replace(one, tokens=one.tokens + timestamp * (len(calls) == 1)) for one in generate(*arguments)]

    model.contexts[0]._generate = choosing_a_timestamp
    assert max(serve(model, job).results[0].tokens) < model.vocabulary.end
    assert len(calls[0]) < 100
    assert calls[1] == set(model.vocabulary.suppressed(51865))


def test_a_beam_behind_a_long_prefix_keeps_the_text_whose_own_tokens_are_likeliest(tiny_vocabulary):
    prefix, short, whole = [7] * 40, [1], [1, 2, 3, 4, 5, 6, 7]
    # CTranslate2 divides by the length with the prefix, and so puts the short text first.
    result = SimpleNamespace(
        sequences_ids=[prefix + short, prefix + whole], scores=[-2 / 41, -2.4 / 47], no_speech_prob=0
    )
    model = SimpleNamespace(device="cpu", generate=lambda *_, **__: [result])
    job = Job(None, 300, (0,), (), (), max_tokens=20, prefix=tuple(prefix), beam_size=2)
    (output,) = GeneratingContext(model, tiny_vocabulary, 51865, None)._generate([job], None, [(None, 1)], [])
    assert (output.tokens, output.mean_logprob) == (tuple(whole), pytest.approx(-0.3))


def test_a_build_without_cuda_is_named(tiny_files):
    """So are the wheels for Arm. Here, it is the driver that is missing."""
    if cuda_device_count():
        pytest.skip("there is a GPU")
    with pytest.raises(ModelError, match=r"CTranslate2 cannot use the GPU on this .*install\.py"):
        loader.load(tiny_files, BackendSettings("cuda"))


def test_a_job_that_makes_its_batch_raise_fails_alone(tiny_files, cache_path):
    model = loader.load(tiny_files, BackendSettings(threads=1, cache_path=cache_path))
    good = job_for(model, "thanks")
    assert serve(model, good, replace(good)).batch_sizes == [2]
    results = serve(model, good, replace(good, samples=None), replace(good)).results
    assert isinstance(results[1], Exception)
    assert [wer("thank you", model.vocabulary.decode(results[at].tokens)) for at in (0, 2)] == [0, 0]


@pytest.mark.parametrize("heads", [[[20, 1], [25, 6]], [[3, 0], [3, 19], [-1, 0]]])
def test_alignment_heads_that_the_model_lacks_are_replaced(tiny_files, cache_path, tmp_path, caplog, heads):
    """Unchecked, they crash the process."""
    folder = shutil.copytree(converted(Checkpoint(tiny_files), "int8", cache_path), tmp_path / "distilled")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"alignment_heads": heads}))
    model = loader.load(locate(str(folder), tmp_path), BackendSettings(threads=1))
    output = serve(model, job_for(model, "sentence", align=True)).results[0]
    assert len(set(output.token_starts)) > 3
    assert "heads that the model lacks" in caplog.text


def test_a_damaged_folder_and_a_wrong_compute_type_are_named(tiny_files, cache_path, tmp_path):
    (tmp_path / "model.bin").write_bytes(b"\x06\0\0\0")
    with pytest.raises(ModelError, match=r"model\.bin is damaged or incomplete"):
        loader.load(locate(str(tmp_path), cache_path), BackendSettings())
    with pytest.raises(ModelError, match=r"--compute_type int3 .*int8"):
        loader.load(tiny_files, BackendSettings(compute_type="int3"))


@pytest.mark.skipif(sys.platform != "linux", reason="the libraries' names are Linux's")
def test_cublas_is_taken_from_pips_folder_or_named_with_its_fix(tmp_path, monkeypatch):
    opened = []

    def open_library(path, mode):
        if not path.startswith(str(tmp_path)):
            raise OSError("not found")
        opened.append(path)

    monkeypatch.setattr(loader.ctypes, "CDLL", open_library)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    with pytest.raises(ModelError, match=r"libcublasLt.so.12.*pip install '.\[cuda\]'"):
        loader.load_cuda_libraries()
    libraries = [tmp_path / "nvidia/cublas/lib" / name for name in ("libcublasLt.so.12", "libcublas.so.12")]
    libraries[0].parent.mkdir(parents=True)
    for library in libraries:
        library.touch()
    loader.load_cuda_libraries()
    assert opened == list(map(str, libraries))
