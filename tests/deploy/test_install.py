"""Each way to install, into an environment that has nothing of the checkout's or the developers'."""

import asyncio
import json
import os
import re
import shlex
import subprocess
import sys
import zipfile

import httpx
import pytest

from tests.deploy.dockerfile import copy_context, instructions
from tests.deploy.support import isolated
from tests.servers import PATIENT_LAG_S, ROOT, free_port, http_url, process_server, talk
from tests.support import sample, wer

pytestmark = pytest.mark.timeout(900)

UV = sys.executable, "-m", "uv", "--quiet", "--system-certs"
SPEECH = sample("sentence")


def run(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    pytest.importorskip("uv")
    folder = tmp_path_factory.mktemp("dist")
    run(*UV, "build", ROOT, "--out-dir", folder)  # The wheel is built from the source archive, which proves both.
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    """With the wheel's dependencies, which the tests share, since they take long to install."""
    folder = tmp_path_factory.mktemp("venv")
    run(*UV, "venv", "--seed", "--python", sys.executable, folder)
    run(*UV, "pip", "install", "--python", folder, wheel)
    return folder


@pytest.fixture
def install(venv):
    run(*UV, "pip", "uninstall", "--python", venv, "whisper-live-server")

    def install(source):
        run(*UV, "pip", "install", "--python", venv, source)
        return venv / "bin/whisper-live"

    return install


def assert_serves(url):
    assert wer(SPEECH.text, asyncio.run(talk(url, SPEECH.audio)).text) < 0.2
    page = httpx.get(http_url(url, "/")).raise_for_status()
    assert page.headers["content-type"].startswith("text/html")
    for link in re.findall(r'(?:src|href)="([\w./-]+)"', page.text):
        page_part = httpx.get(http_url(url, f"/{link}"))
        assert page_part.status_code == 200, link


def serve(program, *flags):
    command = [program, "serve", "--model", "tiny", "--port", "0", "--max_lag", f"{PATIENT_LAG_S}", *flags]
    return process_server(command=command)


def test_the_wheel_has_every_file_of_the_package(wheel):
    files = (path for path in (ROOT / "whisper_live").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    assert {path.relative_to(ROOT).as_posix() for path in files} <= set(zipfile.ZipFile(wheel).namelist())


def test_from_a_wheel(install, wheel):
    program = install(wheel)
    with serve(program) as server:
        assert_serves(server.url)
    assert re.search(r"absent +torch +not installed\n.*pip install '.\[torch\]'", run(program, "doctor"))


def test_on_a_newer_python(wheel, tmp_path):
    """It gets newer releases of the dependencies. CI's is also from conda-forge, whose builds lack parts of `os`."""
    if not (python := os.environ.get("NEWER_PYTHON")):
        pytest.skip("NEWER_PYTHON names no Python")
    run(*UV, "venv", "--python", python, folder := tmp_path / "venv")
    run(*UV, "pip", "install", "--python", folder, wheel)
    program = folder / "bin/whisper-live"
    with serve(program, "--workers", "1") as server:
        assert_serves(server.url)
        assert wer(SPEECH.text, run(program, "transcribe", SPEECH.path, "--url", server.url)) < 0.2
    unfinished = f"""
import whisper_live.client
events = whisper_live.Model("tiny").stream(whisper_live.client.AudioFile({str(SPEECH.path)!r}))
next(events)
"""
    assert subprocess.run([folder / "bin/python", "-c", unfinished], capture_output=True, check=True).stderr == b""


def test_from_a_git_url(install, venv):
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    assert "--workers" in run(install(f"git+{ROOT.as_uri()}"), "serve", "--help")
    assert any(venv.glob("lib/*/site-packages/whisper_live/server/page/*.html"))


def test_download_prepares_a_machine_with_no_network(install, wheel, tmp_path):
    program, models = install(wheel), tmp_path / "models"
    cut_off = isolated(program, "transcribe", SPEECH.path, "--model", "tiny")

    def environment(folder):
        return os.environ | {"HF_HOME": f"{folder}/hub", "WHISPER_LIVE_CACHE_PATH": f"{folder}/converted"}

    assert "tiny is ready" in run(program, "download", "tiny", env=environment(models))
    moved = models.rename(tmp_path / "moved")
    converted = {*moved.glob("converted/*/*/*")}
    assert converted
    assert wer(SPEECH.text, run(*cut_off, env=environment(moved))) < 0.2
    assert {*moved.glob("converted/*/*/*")} == converted


def test_the_cpu_image_installs_starts_and_checks_its_health(install, venv, tmp_path, tiny_files):
    copy_context(source := tmp_path / "src")
    places = {"/opt/venv": venv, "/opt/healthcheck.py": source / "docker/healthcheck.py", "/src": source}
    places |= {"/cache": tmp_path / "cache", "$PATH": "/usr/bin:/bin"}
    steps = [
        (name, re.sub("|".join(map(re.escape, places)), lambda match: str(places[match[0]]), arguments))
        for name, arguments in instructions("cpu")
    ]
    image = dict(steps)
    environment = dict(pair.split("=") for name, pairs in steps if name == "ENV" for pair in pairs.split())
    run(*shlex.split(image["RUN"])[1:], env=os.environ | {"PATH": environment["PATH"]})

    assert environment["WHISPER_LIVE_HOST"] == "0.0.0.0"
    environment |= {"WHISPER_LIVE_HOST": "127.0.0.1", "WHISPER_LIVE_PORT": str(free_port())}
    environment |= {"WHISPER_LIVE_MODEL": str(tiny_files.folder), "WHISPER_LIVE_MAX_LAG": str(PATIENT_LAG_S)}
    health_check = json.loads(image["HEALTHCHECK"].partition(" CMD ")[2])
    assert subprocess.run(health_check, env=environment, capture_output=True).returncode == 1
    with process_server(command=json.loads(image["ENTRYPOINT"]) + json.loads(image["CMD"]), env=environment) as server:
        run(*health_check, env=environment)
        assert_serves(server.url)
        server.process.terminate()
        assert server.process.wait(60) == 0
    assert any((tmp_path / "cache/whisper-live").iterdir())
