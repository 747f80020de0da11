"""Runs WhisperLive 0.10.0 on loopback, for benchmarks/gpu_streams.py to measure."""

import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from benchmarks import corpus
from tests.harness import ServerProcess, free_port, until
from whisper_live.runtime.cores import usable_cores

PEER_PROGRAM = """
import sys
from whisper_live.server import TranscriptionServer
TranscriptionServer().run(
    "127.0.0.1", int(sys.argv[1]), "faster_whisper", sys.argv[2], single_model=True,
    batch_enabled=sys.argv[3] == "True",
    max_clients=1000, max_connection_time=36000, batch_max_queue_wait_s=3600,
)
"""


@contextmanager
def peer_server(python, model, batching):
    """WhisperLive on a CTranslate2 folder or a converted model, with every core, and with nobody turned away."""
    folder = model if Path(model, "model.bin").exists() else corpus.ctranslate2_folder(model)
    port = free_port()
    quiet = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
    command = [python, "-I", "-c", PEER_PROGRAM, str(port), folder, str(batching)]
    environment = os.environ | quiet | {"OMP_NUM_THREADS": str(usable_cores())}
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def listening():
        assert process.poll() is None, f"WhisperLive did not start in {python}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        until(listening, timeout_s=120)
        yield ServerProcess(process, None, f"ws://127.0.0.1:{port}")
    finally:
        process.kill()
        process.wait()
