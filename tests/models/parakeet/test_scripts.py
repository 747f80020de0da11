"""The search that is held to scripts, on each backend that runs on a CPU."""

from contextlib import closing

import pytest

from tests.models.parakeet.random_checkpoint import EUROPEAN_PIECES, write_checkpoint, write_tokenizer
from tests.support import sample
from whisper_live.engine.registry import import_loader
from whisper_live.engine.scheduler import Scheduler
from whisper_live.engine.settings import BackendSettings
from whisper_live.models.files import find_files
from whisper_live.models.parakeet import scripts
from whisper_live.models.parakeet.job import Job
from whisper_live.models.parakeet.languages import scripts_of


@pytest.fixture(
    scope="module",
    params=[("onnxruntime", "cpu"), ("torch", "cpu"), pytest.param(("torch", "cuda"), marks=pytest.mark.gpu)],
    ids="-".join,
)
def scheduler(request, tmp_path_factory):
    (backend, device), folder = request.param, tmp_path_factory.mktemp("parakeet")
    files = find_files(str(write_tokenizer(write_checkpoint(folder / "model"), EUROPEAN_PIECES)))
    settings = BackendSettings(device, "float32", threads=1, cache_path=folder / "cache")
    with closing(Scheduler(import_loader(backend)(files, settings))) as loaded:
        yield loaded


def output_for(scheduler, *held):
    return scheduler.run(Job(sample("sentence").audio, scripts=held)).result(60)


def test_with_every_script_allowed_it_is_the_greedy_search(scheduler):
    free, held = output_for(scheduler), output_for(scheduler, "CYRILLIC", "GREEK", "LATIN")
    assert 3 < len(free.tokens) < 64
    assert (held.tokens, held.frames, held.durations) == (free.tokens, free.frames, free.durations)
    assert held.probabilities == pytest.approx(free.probabilities, abs=0.01)


@pytest.mark.parametrize("script", ["CYRILLIC", "GREEK"])
def test_it_writes_only_the_script_that_is_asked_for(scheduler, script):
    text_of = scheduler.family.text_of
    assert "LATIN" in scripts_of(text_of(output_for(scheduler)))
    assert scripts_of(text_of(output_for(scheduler, script))) == {script}


def test_a_search_that_runs_on_is_given_up_and_the_text_stays_whole(scheduler, monkeypatch):
    monkeypatch.setattr(scripts, "_MAX_TOKENS", 2)
    assert output_for(scheduler, "GREEK") == output_for(scheduler)
