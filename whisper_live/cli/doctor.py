"""Check this machine, and the configuration that `serve` would use on it, and say how to fix each problem.

It takes the flags and environment variables of `serve`. It downloads, converts and loads no model.
The exit status is 1 if there is a problem. What is missing or broken but would not be used does not count as one.
"""

import argparse
import errno
import importlib
import importlib.metadata
import importlib.util
import platform
import shutil
import socket
import ssl
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import Path
from typing import NamedTuple

from whisper_live.cli import serve
from whisper_live.engine.registry import backend_settings, choose_backend, cuda_device_count, family_for, import_loader
from whisper_live.engine.settings import BACKENDS, BackendSettings
from whisper_live.errors import AudioError, WhisperLiveError
from whisper_live.models.family import family_of
from whisper_live.models.files import Format, ModelFiles, NotDownloadedError, find_files
from whisper_live.models.names import STOCK_MODELS, default_model
from whisper_live.runtime.cores import usable_cores
from whisper_live.server.hosting.supervisor import worker_count
from whisper_live.server.settings import ServerSettings
from whisper_live.transcripts import printable

_GB = 10**9
_MIN_FREE_BYTES = 1 * _GB
_INSTALL = "In the source folder: pip install"
_INSTALL_FASTEST = "In the source folder: python install.py"


class Verdict(Enum):
    OK = "ok"
    ABSENT = "absent"
    WARNING = "warning"
    PROBLEM = "PROBLEM"


class Finding(NamedTuple):
    verdict: Verdict
    subject: str
    detail: str
    fix: str = ""
    """How to fix it, unless `detail` already says so."""

    def __str__(self) -> str:
        line = f"{self.verdict.value:8} {self.subject:15} {printable(self.detail)}"
        return f"{line}\n{'':24} {self.fix}" if self.fix else line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    serve.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    problems = 0
    for finding in _findings(serve.settings_from(arguments)):
        print(finding, flush=True)  # Flush, because a broken native library may crash the next check.
        problems += finding.verdict is Verdict.PROBLEM
    print(f"\n{problems or 'No'} problem{'' if problems == 1 else 's'} found")
    return int(problems > 0)


def _findings(settings: ServerSettings) -> Iterator[Finding]:
    """Each check goes through the code that the server or the client would use."""
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    yield Finding(Verdict.OK, "system", f"{_versions('whisper-live-server')}, {system}, {usable_cores()} usable cores")
    gpus = cuda_device_count()
    yield _unused(_gpu(gpus)) if settings.device == "cpu" else _gpu(gpus)
    yield _run_check("audio", _audio)
    used: set[str] = set()
    yield from _configuration(settings, used)
    for backend in BACKENDS:
        finding = _backend(backend, 0 if settings.device == "cpu" else gpus)
        if backend not in used:
            yield _unused(finding)
        else:
            yield finding._replace(verdict=Verdict.PROBLEM) if finding.verdict is Verdict.ABSENT else finding
    yield from _network(settings)
    yield _microphone()
    yield from _caches(settings.cache_path)


def _unused(finding: Finding) -> Finding:
    return finding._replace(verdict=Verdict.WARNING) if finding.verdict is Verdict.PROBLEM else finding


def _configuration(settings: ServerSettings, used: set[str]) -> Iterator[Finding]:
    """Check the device and each configured model, and add the backends that `serve` would try to `used`."""
    try:
        hardware, workers = backend_settings(settings), worker_count(settings)
    except WhisperLiveError as error:
        yield Finding(Verdict.PROBLEM, "serve", str(error))
        return
    processes = f"{workers} front-end processes" if workers else "one process"
    yield Finding(Verdict.OK, "serve", f"on {hardware.device}, with {hardware.threads} threads and {processes}")
    if hardware.device == "cuda" and not settings.backend and importlib.util.find_spec("torch"):
        used.add("torch")  # If it does not work, `serve` falls back to a much slower backend.
    default = settings.model or settings.default_model or default_model(on_gpu=hardware.device == "cuda")

    def check(name: str) -> str:
        try:
            files, remark = find_files(name, download=False), ""
        except NotDownloadedError:
            files, remark = None, ". It is not downloaded yet, so its first use needs the network"
        kind, able = (files.format, family_of(files).backends) if files else (Format.HUGGING_FACE, BACKENDS)
        used.add(backend := choose_backend(kind, hardware, settings.backend, name == default, able))
        _check_model(files, backend, hardware)
        return f"{name} runs with {backend}{remark}"

    for name in dict.fromkeys([default, *settings.allow_model]):
        yield _run_check("model" if name == default else "allow_model", partial(check, name))


def _check_model(files: ModelFiles | None, backend: str, hardware: BackendSettings) -> None:
    """Raise what the backend's loader would raise about the precision, and about the files short of loading them."""
    import_loader(backend)
    match backend:
        case "onnxruntime" | "openvino":
            from whisper_live.backends.cpu import loading

            loading.compute_type_for(backend, hardware)
        case "faster_whisper":
            from whisper_live.backends.faster_whisper import loader

            loader.compute_type_for(hardware)
        case "torch":
            from whisper_live.backends.pytorch import devices

            devices.compute_type(hardware)
        case "tensorrt":
            from whisper_live.backends.tensorrt import library, manifest

            library.cuda_device(hardware.gpus[0])
            if files and files.format is Format.ENGINES:
                manifest.checked_manifest(files.folder, manifest.Target.here(hardware.gpus[0]), hardware.cache_path)
    if files and (files.format, backend) != (Format.ENGINES, "tensorrt"):
        family_for(backend, files).check_checkpoint(files)


def _network(settings: ServerSettings) -> Iterator[Finding]:
    for port in filter(None, (settings.port, settings.rest_port, settings.metrics_port, settings.wyoming_port)):
        try:
            family, *_, address = min(socket.getaddrinfo(settings.host or "0.0.0.0", port, type=socket.SOCK_STREAM))
            socket.create_server(address, family=family).close()
            yield Finding(Verdict.OK, "port", f"{port} is free on {settings.host}")
        except (OSError, UnicodeError) as error:
            # The server that this configuration belongs to may be running.
            verdict = Verdict.WARNING if getattr(error, "errno", None) == errno.EADDRINUSE else Verdict.PROBLEM
            yield Finding(verdict, "port", f"cannot listen on {settings.host} port {port}: {error}")
    if settings.wyoming_port and not importlib.util.find_spec("wyoming"):
        yield Finding(Verdict.PROBLEM, "wyoming", "not installed", f"{_INSTALL} '.[wyoming]'")
    if settings.ssl_certfile:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile)
            yield Finding(Verdict.OK, "TLS", f"{settings.ssl_certfile} and its key load")
        except OSError as error:
            fix = "--ssl_certfile and --ssl_keyfile must name a PEM certificate and its key, readable by this user"
            yield Finding(Verdict.PROBLEM, "TLS", str(error), fix)


def _run_check(subject: str, check: Callable[[], str], extra: str | None = None) -> Finding:
    try:
        return Finding(Verdict.OK, subject, check())
    except WhisperLiveError as error:
        return Finding(Verdict.PROBLEM, subject, str(error))
    except Exception as error:  # A broken library may raise anything.
        fix = f"{_INSTALL} --force-reinstall '.{f'[{extra}]' if extra else ''}'"
        return Finding(Verdict.PROBLEM, subject, f"{type(error).__name__}: {error}", fix)


def _versions(*distributions: str) -> str:
    found = []
    for name in distributions:
        with suppress(importlib.metadata.PackageNotFoundError):
            found.append(f"{name} {importlib.metadata.version(name)}")
    return ", ".join(found)


def _gpu(gpus: int) -> Finding:
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, errors="replace", timeout=30)
        report = "; ".join((answer.stdout or answer.stderr).strip().splitlines())
    except (OSError, subprocess.TimeoutExpired):
        report = ""
    if gpus:
        return Finding(Verdict.OK, "GPU", f"{gpus} usable. {report}")
    if report:
        fix = "Check CUDA_VISIBLE_DEVICES. After an update of the driver, restart the machine"
        return Finding(Verdict.PROBLEM, "GPU", f"CUDA finds none, and nvidia-smi says: {report}", fix)
    fix = "If there is one, install NVIDIA's driver. A container needs --gpus all"
    return Finding(Verdict.ABSENT, "GPU", "no NVIDIA GPU was found", fix)


def _audio() -> str:
    from whisper_live.audio.vad import Vad

    importlib.import_module("whisper_live.audio.files")
    Vad()
    return f"decoders and voice activity model load: {_versions('av', 'soundfile', 'soxr')}"


def _backend(backend: str, gpus: int) -> Finding:
    extra = BACKENDS[backend]
    modules = ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings") if backend == "tensorrt" else (backend,)
    if extra and not any(map(importlib.util.find_spec, modules)):
        if gpus and backend == "torch":
            return Finding(Verdict.ABSENT, backend, "not installed. It is the fastest on a GPU", _INSTALL_FASTEST)
        return Finding(Verdict.ABSENT, backend, "not installed", f"{_INSTALL} '.[{extra}]'")
    finding = _run_check(backend, lambda: _load_libraries(backend, gpus), extra)
    if backend == "tensorrt" and not gpus and finding.verdict is Verdict.OK:
        return Finding(Verdict.ABSENT, backend, f"{finding.detail} is installed, but serves only on a GPU")
    return finding


def _load_libraries(backend: str, gpus: int) -> str:
    import_loader(backend)
    match backend:
        case "faster_whisper":
            from whisper_live.backends.faster_whisper.loader import compute_type_for, load_cuda_libraries

            if gpus:
                compute_type_for(BackendSettings("cuda"))
                load_cuda_libraries()
            return _versions("ctranslate2") + ", cuBLAS 12" * bool(gpus)
        case "openvino":
            from whisper_live.backends.cpu.openvino_loader import import_openvino

            import_openvino()
        case "torch" if gpus:
            return _torch_on_gpu()
        case "tensorrt":
            from whisper_live.backends.tensorrt.library import cuda_device, import_tensorrt

            library = import_tensorrt()
            if gpus:
                cuda_device(0)  # TensorRT's wheels may need a newer driver than PyTorch's.
            return f"{library.name} {library.version}"
    return _versions(backend)


def _torch_on_gpu() -> str:
    import torch

    from whisper_live.backends.pytorch.devices import can_use, triton_fault, why_no_gpu

    if not can_use(0):
        cause = "it has no code for one this old" if torch.cuda.is_available() else why_no_gpu()
        raise WhisperLiveError(f"PyTorch {torch.__version__} cannot use the GPU: {cause}. {_INSTALL_FASTEST}")
    found = f"{_versions('torch', 'triton')}, CUDA {torch.version.cuda}"
    if triton_fault(torch.device("cuda", 0)):
        found += (
            ", on PyTorch's own kernels. Triton's are faster. They need Linux, an Ampere GPU or a newer one, "
            "a C compiler and Python's headers: `sudo apt install gcc python3-dev` on Debian and Ubuntu"
        )
    return found


def _microphone() -> Finding:
    """Only `listen` needs a microphone, so a missing one is not a problem."""
    try:
        from whisper_live.client.devices import Microphone

        return Finding(Verdict.OK, "microphone", Microphone().name)
    except ImportError as error:
        return Finding(Verdict.PROBLEM, "microphone", str(error), f"{_INSTALL} --force-reinstall .")
    except AudioError as error:
        fix = "Only `listen` needs one. `whisper-live listen --list_devices` shows the inputs"
        return Finding(Verdict.ABSENT, "microphone", str(error), fix)


def _caches(cache_path: Path) -> Iterator[Finding]:
    from huggingface_hub.constants import HF_HUB_CACHE

    downloads, conversions = Path(HF_HUB_CACHE), cache_path.expanduser()
    snapshots = {name: f"models--{name.replace('/', '--')}/snapshots/*/model.*" for name in STOCK_MODELS.values()}
    models = [name for name, pattern in snapshots.items() if any(downloads.glob(pattern))]
    yield _folder("downloads", downloads, ", ".join(models), "HF_HOME")
    kinds = sorted({found.parent.name for found in conversions.glob("*-v*/[!.]*") if found.is_dir()})
    yield _folder("cache", conversions, ", ".join(kinds), "--cache_path")


def _folder(subject: str, folder: Path, content: str, setting: str) -> Finding:
    detail = f"{folder} holds {content or 'no model yet'}"
    try:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        if content:  # A read-only cache that already holds models is a valid setup.
            return Finding(Verdict.OK, subject, f"{detail}; no more can be added ({error.strerror})")
        fix = f"Make it a folder that you may write to, or choose another with {setting}"
        return Finding(Verdict.PROBLEM, subject, f"{folder} cannot be written: {error.strerror}", fix)
    free = shutil.disk_usage(existing).free
    detail += f"; {free / _GB:.1f} GB free"
    if free < _MIN_FREE_BYTES:
        return Finding(Verdict.PROBLEM, subject, detail, f"Make room, or choose another disk with {setting}")
    return Finding(Verdict.OK, subject, detail)
