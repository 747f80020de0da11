"""The systemd unit: what systemd says of it, and its commands against a real server."""

import os
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import httpx
import pytest

from tests.servers import PATIENT_LAG_S, ROOT, http_url, process_server, until
from whisper_live.server.settings import ServerSettings

UNIT = ROOT / "deploy/systemd/whisper-live.service"


@pytest.fixture(scope="module")
def settings():
    values = defaultdict(list)
    for name, _, value in (line.partition("=") for line in UNIT.read_text().splitlines()):
        values[name].append(value)
    return values


def test_systemd_finds_no_fault_and_little_exposure():
    if not shutil.which("systemd-analyze"):
        pytest.skip("no systemd-analyze is on PATH")
    verified = subprocess.run(["systemd-analyze", "verify", UNIT], capture_output=True, text=True)
    assert (verified.returncode, UNIT.name in verified.stderr) == (0, False), verified.stderr  # A typo is only logged.
    subprocess.run(["systemd-analyze", "security", "--offline=true", "--threshold=25", UNIT], check=True)


def test_nothing_hides_the_gpu_or_cuts_the_drain_short(settings):
    assert not {"PrivateDevices", "DevicePolicy", "DeviceAllow", "ProtectClock", "MemoryDenyWriteExecute"} & {*settings}
    assert int(*settings["TimeoutStopSec"]) > ServerSettings().drain_s


def test_its_commands_start_reload_and_stop_a_server(settings, tiny_files, cache_path, tmp_path):
    places = {"/opt/whisper-live/bin": str(Path(sys.executable).parent), "%C": str(tmp_path)}
    environment = {"PYTHONPATH": str(ROOT), "WHISPER_LIVE_PORT": "0", "WHISPER_LIVE_MAX_LAG": str(PATIENT_LAG_S)}
    environment |= {"WHISPER_LIVE_MODEL": str(tiny_files.folder), "WHISPER_LIVE_API_KEY_FILE": str(tmp_path / "key")}
    for pair in settings["Environment"]:
        for place, stand_in in places.items():
            pair = pair.replace(place, stand_in)
        environment.update([pair.split("=")])
    assert Path(environment["HOME"]) == tmp_path.joinpath(*settings["CacheDirectory"]), "it is all that can be written"
    Path(environment["HOME"], ".cache").mkdir(parents=True)
    Path(environment["HOME"], ".cache", cache_path.name).symlink_to(cache_path)  # Converting the model takes long.
    (tmp_path / "key").write_text("old")

    with process_server(command=shlex.split(*settings["ExecStart"]), env=environment) as server:
        assert server.url.startswith("ws://127.0.0.1:")
        (tmp_path / "key").write_text("new")
        subprocess.run(shlex.split(*settings["ExecReload"]), env=os.environ | {"MAINPID": str(server.process.pid)})
        until(lambda: httpx.get(http_url(server.url, "/v1/models?token=new")).is_success)
        server.process.terminate()
        assert server.process.wait(60) == 0
