"""The caches that each release wrote still serve, stay as they were, and compute what they computed then."""

import hashlib
import json
import shutil

import pytest

from tests.backends.test_contract import run_jobs
from tests.support import sample
from whisper_live.engine.registry import import_loader
from whisper_live.engine.settings import BackendSettings
from whisper_live.models.files import locate
from whisper_live.models.whisper.job import Job

BACKENDS = {"faster_whisper": "ctranslate2-v1", "onnxruntime": "onnxruntime-v1", "openvino": "openvino-v1"}
JOB = {"window_frames": 400, "head": (50258,), "languages": (50259,), "tail": (50359, 50363), "max_tokens": 6}

IMPORTS = {
    "0.1.0": """
from whisper_live.backends.registry import import_loader
from whisper_live.backends.settings import BackendSettings
from whisper_live.decoding.job import Job
from whisper_live.decoding.recognizer import Pending, Priority
from whisper_live.models.files import locate
from whisper_live.models.queue import Ticket
from whisper_live.models.scheduler import Scheduler

def output_of(scheduler, job):
    def one_pass():
        return (yield job)
    plan, pending = one_pass(), Pending(0)
    scheduler.queue.put(Ticket(next(plan), Priority.FINAL, pending, plan))
    return pending.result()
""",
    "0.2.0": """
from concurrent.futures import Future
from whisper_live.engine.queue import Ticket
from whisper_live.engine.registry import import_loader
from whisper_live.engine.scheduler import Scheduler
from whisper_live.engine.settings import BackendSettings
from whisper_live.whisper.files import locate
from whisper_live.whisper.job import Job
from whisper_live.whisper.recognizer import Priority

def output_of(scheduler, job):
    result = Future()
    scheduler.put(Ticket(job, Priority.FINAL, 0, lambda _, output: result.set_result(output)))
    return result.result()
""",
}
FILL_CACHE = f"""
import dataclasses, json, pathlib, sys
import soundfile

checkpoint, cache, speech = sys.argv[1:]
settings = BackendSettings(threads=1, cache_path=pathlib.Path(cache))
files = locate(checkpoint, settings.cache_path)

job = Job(soundfile.read(speech, dtype="float32")[0], align=True, **{JOB})

outputs = dict()
for backend in {list(BACKENDS)}:
    scheduler = Scheduler(import_loader(backend)(files, settings))
    outputs[backend] = dataclasses.asdict(output_of(scheduler, job))
    scheduler.close()
print(json.dumps(outputs))
"""


@pytest.fixture(scope="module")
def released(release, small_checkpoint, tmp_path_factory):
    """The checkpoint, the cache that the release filled from it, and each backend's output there."""
    cache = tmp_path_factory.mktemp("cache")
    outputs = json.loads(
        release.run("-c", IMPORTS[release.version] + FILL_CACHE, small_checkpoint, cache, sample("thanks").path)
    )
    silence = {"silence-v1"} if release.version != "0.1.0" else set()
    assert {folder.name for folder in cache.iterdir()} == {"digests-v1", *BACKENDS.values(), *silence}
    return small_checkpoint, cache, outputs


def modification_times(folder):
    """Of all that the release wrote. A load adds the present versions of the CPU's graphs and silence."""
    added = {"onnxruntime-v3", "openvino-v3", "silence-v2"}
    paths = (path for path in folder.rglob("*") if path.relative_to(folder).parts[0] not in added)
    return {path: path.stat().st_mtime_ns for path in paths}


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_converted_model_opens_and_gives_the_same_output(released, backend):
    checkpoint, cache, outputs = released
    before = modification_times(cache)
    model = import_loader(backend)(locate(str(checkpoint), cache), BackendSettings(threads=1, cache_path=cache))
    (output,) = run_jobs(model, Job(sample("thanks").audio, align=True, **JOB))
    assert modification_times(cache) == before
    assert list(output.tokens) == outputs[backend]["tokens"]
    assert list(output.token_starts) == pytest.approx(outputs[backend]["token_starts"], abs=320)
    # The releases made CTranslate2 suppress all special tokens, which with random weights hold 3% of the probability.
    tolerance = 0.04 if backend == "faster_whisper" else 0.01
    assert output.mean_logprob == pytest.approx(outputs[backend]["mean_logprob"], abs=tolerance)


def test_a_cache_that_cannot_be_added_to_still_serves(released, tmp_path, caplog):
    checkpoint, filled, outputs = released
    cache = shutil.copytree(filled, tmp_path / "cache", ignore=shutil.ignore_patterns("silence-*", "*-v3"))
    for kind in "silence-v2", "onnxruntime-v3":
        (cache / kind).touch()  # Root could write to a read-only folder, but cannot make a folder of this.
    model = import_loader("onnxruntime")(locate(str(checkpoint), cache), BackendSettings(threads=1, cache_path=cache))
    assert "must be prepared again at every start" in caplog.text
    assert list(run_jobs(model, Job(sample("thanks").audio, **JOB))[0].tokens) == outputs["onnxruntime"]["tokens"]


def test_remembered_digests_save_reading_the_files_again(released, monkeypatch):
    checkpoint, cache, _ = released
    monkeypatch.setattr(hashlib, "file_digest", lambda *_: pytest.fail("a file was hashed again"))
    fingerprint = locate(str(checkpoint), cache).fingerprint
    assert (cache / "onnxruntime-v1" / f"{fingerprint[:32]}-int8").is_dir()
