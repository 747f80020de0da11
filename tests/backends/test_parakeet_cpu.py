import numpy as np
import pytest

from tests.models.parakeet.random_checkpoint import BLANK, write_checkpoint
from tests.support import sample
from whisper_live.backends.parakeet_cpu.loader import load
from whisper_live.engine.scheduler import Scheduler
from whisper_live.engine.settings import BackendSettings
from whisper_live.errors import ModelError
from whisper_live.models.files import locate
from whisper_live.models.parakeet.features import log_mel
from whisper_live.models.parakeet.job import FRAME_SAMPLES, MAX_FRAMES, MIN_SAMPLES, Job
from whisper_live.recognition.requests import Priority


def loaded(folder, compute_type=None, **settings):
    cache = folder / "cache"
    return load(locate(str(folder), cache), BackendSettings(compute_type=compute_type, cache_path=cache, **settings))


def graphs(model):
    return model.contexts[0]._model


def speech(length):
    return np.resize(sample("unbroken").audio, length)


@pytest.fixture(scope="module", params=[False, True], ids=["v3", "with biases"])
def folder(request, tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("parakeet"), biases=request.param)


@pytest.fixture(scope="module")
def reference(folder):
    return pytest.importorskip("transformers").ParakeetForTDT.from_pretrained(folder).requires_grad_(False)


def features(audio):
    import torch

    mel = torch.tensor(log_mel(audio, 128))[None]
    return {"input_features": mel, "attention_mask": torch.ones(mel.shape[:2], dtype=torch.long)}


@pytest.mark.parametrize(("compute_type", "tolerance"), [("float32", 1e-4), ("int8", 0.06)])
def test_the_encoder_is_that_of_transformers_however_its_window_is_divided(folder, reference, compute_type, tolerance):
    model = graphs(loaded(folder, compute_type, threads=3))
    for length in (MIN_SAMPLES, 20001, 52345, MAX_FRAMES * FRAME_SAMPLES):
        expected = reference.get_audio_features(**features(speech(length))).pooler_output[0].numpy()
        encoded = model.encode(speech(length), lambda: True)
        assert encoded.shape == expected.shape
        assert np.linalg.norm(encoded - expected) < tolerance * np.linalg.norm(expected)


def test_the_tokens_and_their_frames_are_those_of_transformers(folder, reference):
    audio, model = sample("story").audio, graphs(loaded(folder, "float32"))
    generated = reference.generate(**features(audio), max_new_tokens=400)
    tokens, durations = generated.sequences[0, 1:].numpy(), generated.durations[0].numpy()
    output = model.search(model.encode(audio, lambda: True))
    assert len(set(output.tokens)) > 3
    expected = list(zip(tokens[tokens != BLANK], durations.cumsum()[:-1][tokens != BLANK], strict=True))
    # transformers has no limit on the tokens of a frame, and stays on one for ever where we move on.
    count = next((at for at in range(10, len(expected)) if expected[at][1] == expected[at - 10][1]), None)
    assert list(zip(output.tokens, output.frames, strict=True))[:count] == expected[:count]
    assert max(map(output.frames.count, output.frames)) <= 10


@pytest.fixture
def small(tmp_path):
    return loaded(write_checkpoint(tmp_path), threads=1)


@pytest.fixture
def scheduler(small):
    scheduler = Scheduler(small)
    yield scheduler
    scheduler.close()


def test_a_job_that_gives_no_numbers_fails_alone(scheduler):
    bad, good = (scheduler.run(Job(audio)) for audio in (np.full(16000, np.nan, np.float32), speech(48000)))
    with pytest.raises(ModelError, match="not a number"):
        bad.result()
    assert good.result().tokens


def test_a_live_job_runs_between_the_stages_of_a_files_window(small, scheduler, monkeypatch):
    model, order, live = graphs(small), [], []
    run_stage = model._run_stage

    def interrupted(*arguments):
        if not live:
            live.append(scheduler.run(Job(speech(16000)), Priority.PARTIAL))
            live[0].add_done_callback(lambda _: order.append("live"))
        return run_stage(*arguments)

    alone = scheduler.run(Job(speech(160000)), Priority.FILE).result()
    monkeypatch.setattr(model, "_run_stage", interrupted)
    assert scheduler.run(Job(speech(160000)), Priority.FILE).result() == alone
    assert order == ["live"]


def test_a_damaged_cache_is_named(tmp_path):
    loaded(write_checkpoint(tmp_path))
    (graph,) = tmp_path.glob("cache/parakeet-onnxruntime-v1/*/joint.onnx")
    graph.write_bytes(b"half")
    with pytest.raises(ModelError, match="If it is damaged, delete it"):
        loaded(tmp_path)
