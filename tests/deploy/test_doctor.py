import os
import sys
from types import SimpleNamespace

import pytest

from whisper_live.cli import doctor_checks
from whisper_live.cli.main import main


@pytest.fixture
def doctor(capsys, tmp_path):
    def run(cache=tmp_path / "cache"):
        """The exit status, and each subject's lines."""
        status = main(["doctor", "--cache_path", str(cache)])
        report = capsys.readouterr().out.replace(f"\n{'':25}", " -> ").splitlines()[:-2]
        return status, {line.split()[1]: line for line in report}

    return run


def test_a_sound_machine_has_no_problem(doctor, tiny_files, tmp_path):
    status, report = doctor()
    assert status == 0, report
    assert {"GPU", "microphone", *doctor_checks.BACKENDS} <= set(report)
    assert "openai/whisper-tiny" in report["downloads"]
    assert not (tmp_path / "cache").exists()


def test_a_cache_that_cannot_be_written(doctor, tmp_path):
    (tmp_path / "file").touch()
    status, report = doctor(tmp_path / "file/cache")
    assert status == 1
    assert report["cache"].startswith("PROBLEM")
    assert "--cache_path" in report["cache"]


def test_a_full_disk(doctor, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**8))
    status, report = doctor()
    assert status == 1
    assert "0.1 GB free -> Make room" in report["cache"]


def test_a_broken_library_is_named_and_the_rest_is_still_checked(doctor, monkeypatch):
    monkeypatch.setitem(sys.modules, "whisper_live.backends.faster_whisper.loader", None)
    status, report = doctor()
    assert status == 1
    assert report["faster_whisper"].startswith("PROBLEM")
    assert "pip install" in report["faster_whisper"]
    assert report["onnxruntime"].startswith("ok")


def test_a_driver_that_does_not_answer(doctor, monkeypatch, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Driver/library version mismatch'; exit 18")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), os.pathsep)
    monkeypatch.setattr(doctor_checks, "cuda_device_count", lambda: 0)
    status, report = doctor()
    assert status == 1
    assert "version mismatch -> Check CUDA_VISIBLE_DEVICES" in report["GPU"]


def test_a_gpu_without_its_libraries(doctor, monkeypatch):
    torch = pytest.importorskip("torch")
    if torch.version.cuda:
        pytest.skip("PyTorch was built with CUDA")
    monkeypatch.setattr(doctor_checks, "cuda_device_count", lambda: 1)
    status, report = doctor()
    assert status == 1
    assert "was built without CUDA" in report["torch"]
