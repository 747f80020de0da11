import os
import socket
import sys
from types import SimpleNamespace

import pytest

from whisper_live.cli.main import main
from whisper_live.engine.settings import BACKENDS


@pytest.fixture
def doctor(capsys, tmp_path):
    def run(*flags, cache=tmp_path / "cache"):
        """The exit status, and each subject's lines."""
        status = main(["doctor", "--cache_path", str(cache), "--port", "0", *map(str, flags)])
        report = capsys.readouterr().out.replace(f"\n{'':25}", " -> ").splitlines()[:-2]
        return status, {line.split()[1]: line for line in report}

    return run


def test_a_sound_machine_has_no_problem(doctor, tiny_files, tmp_path):
    status, report = doctor()
    assert status == 0, report
    assert {"GPU", "microphone", *BACKENDS} <= set(report)
    assert "openai/whisper-tiny" in report["downloads"]
    assert not (tmp_path / "cache").exists()


def test_a_cache_that_cannot_be_written(doctor, tmp_path):
    (tmp_path / "file").touch()
    status, report = doctor(cache=tmp_path / "file/cache")
    assert status == 1
    assert report["cache"].startswith("PROBLEM")
    assert "--cache_path" in report["cache"]


def test_a_full_disk(doctor, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**8))
    status, report = doctor()
    assert status == 1
    assert "0.1 GB free -> Make room" in report["cache"]


@pytest.mark.parametrize(
    ("flags", "subject", "cause"),
    [
        (["--device", "cuda"], "serve", "no CUDA device"),
        (["--model", "no such model"], "model", "is no folder"),
        (["--model", "tiny", "--allow_model", "."], "allow_model", "holds no model"),
        (["-b", "onnxruntime", "--compute_type", "float16"], "model", "int8, float32"),
        (["--ssl_certfile", __file__], "TLS", "PEM certificate"),
        (["--host", "not a host", "--port", "9090"], "port", "cannot listen"),
    ],
)
def test_a_configuration_that_serve_would_refuse(doctor, monkeypatch, flags, subject, cause):
    def resolve(*_, **__):
        raise socket.gaierror("no such name")

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr("whisper_live.engine.registry.cuda_device_count", lambda: 0)
    status, report = doctor(*flags)
    assert (status, report[subject].split()[0]) == (1, "PROBLEM")
    assert cause in report[subject]


def test_the_environment_counts_and_nothing_is_downloaded(doctor, monkeypatch):
    monkeypatch.setenv("WHISPER_LIVE_MODEL", "somebody/whisper-fine-tune")
    monkeypatch.setenv("WHISPER_LIVE_BACKEND", "faster_whisper")
    monkeypatch.setattr("whisper_live.models.hub.download_model", pytest.fail)
    with socket.create_server(("127.0.0.1", 0)) as running:
        status, report = doctor("--device", "cpu", "--port", running.getsockname()[1])
    assert (status, report["port"].split()[0]) == (0, "warning")
    assert "whisper-fine-tune runs with faster_whisper. It is not downloaded yet" in report["model"]


def test_a_broken_library_is_a_problem_only_if_it_would_be_used(doctor, monkeypatch):
    monkeypatch.setitem(sys.modules, "whisper_live.backends.faster_whisper.loader", None)
    status, report = doctor("--device", "cpu")
    assert (status, report["faster_whisper"].split()[0]) == (0, "warning")
    status, report = doctor("-b", "faster_whisper")
    assert status == 1
    assert report["faster_whisper"].startswith("PROBLEM")
    assert "pip install" in report["faster_whisper"]
    assert report["onnxruntime"].startswith("ok")


def test_a_driver_that_does_not_answer(doctor, monkeypatch, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Driver/library version mismatch'; exit 18")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), os.pathsep)
    monkeypatch.setattr("whisper_live.cli.doctor.cuda_device_count", lambda: 0)
    status, report = doctor()
    assert status == 1
    assert "version mismatch -> Check CUDA_VISIBLE_DEVICES" in report["GPU"]


@pytest.mark.parametrize(
    ("cuda", "cause"), [(None, "built without CUDA"), ("13.0", "driver 580 or later, and this machine has 550.54.15")]
)
def test_a_gpu_that_pytorch_cannot_use(doctor, monkeypatch, cuda, cause):
    monkeypatch.setattr("torch.version.cuda", cuda)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("whisper_live.runtime.nvidia_driver.installed_driver", lambda: "550.54.15")
    for module in "cli.doctor", "engine.registry":
        monkeypatch.setattr(f"whisper_live.{module}.cuda_device_count", lambda: 1)
    status, report = doctor()
    assert (status, report["torch"].split()[0]) == (1, "PROBLEM")
    assert cause in report["torch"]
