"""What tests and benchmarks share: a server process, a bare client of the native protocol, and word scoring."""

import asyncio
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import websockets
from prometheus_client.parser import text_string_to_metric_families

from whisper_live.audio import SAMPLE_RATE, to_samples

ROOT = Path(__file__).parent.parent
PATIENT_LAG_S = 600
"""A value of `--max_lag` so high that even a busy machine turns nobody away."""


def silence(seconds):
    return np.zeros(to_samples(seconds), np.float32)


@cache
def _normalizer():
    from whisper_normalizer.english import EnglishTextNormalizer

    return EnglishTextNormalizer()


def words(text):
    """The words of a text, after Whisper's English normalisation."""
    return _normalizer()(text).split()


def wer(reference, text):
    """The word error rate, as a fraction."""
    import jiwer

    return jiwer.wer(" ".join(words(reference)), " ".join(words(text)))


@dataclass
class ServerProcess:
    process: subprocess.Popen
    log_file: Path
    url: str = ""

    @property
    def log(self):
        return self.log_file.read_text()


@contextmanager
def process_server(*flags, port=0, env=None, command=None):
    """`run_server.py` with whisper-tiny in a process of its own, once it is ready."""
    model = [] if {"--model", "-fw", "-trt"} & set(flags) else ["--model", "tiny"]
    arguments = [str(ROOT / "run_server.py"), "--port", str(port), "--max_lag", str(PATIENT_LAG_S), *model, *flags]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        process = subprocess.Popen(command or [sys.executable, *arguments], stdout=log, stderr=log, env=env)
        server = ServerProcess(process, Path(log.name))
        try:
            until(lambda: "Ready on" in server.log or process.poll() is not None, timeout_s=240)
            assert process.poll() is None, server.log
            server.url = re.search(r"Ready on ([\w:/.]+)", server.log)[1]
            yield server
        finally:
            process.kill()
            process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def http_url(url, path=""):
    return url.replace("ws", "http", 1) + path


def metric(url, name, api_key="", /, **labels):
    """The sum of the samples of whisperlive_NAME that have these labels."""
    with urllib.request.urlopen(http_url(url, f"/metrics?token={api_key}" if api_key else "/metrics")) as reply:
        samples = [s for family in text_string_to_metric_families(reply.read().decode()) for s in family.samples]
    return sum(s.value for s in samples if s.name == f"whisperlive_{name}" and labels.items() <= s.labels.items())


def until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


@dataclass
class Talk:
    """All that a server said on one connection."""

    messages: list = field(default_factory=list)
    close_code: int | None = None
    close_reason: str = ""

    @property
    def finals(self):
        return list({s["start"]: s for m in self.messages for s in m.get("segments", ()) if s["completed"]}.values())

    @property
    def partials(self):
        return [s for m in self.messages for s in m.get("segments", ()) if not s["completed"]]

    @property
    def text(self):
        return "".join(segment["text"] for segment in self.finals)

    def statuses(self, kind):
        return [m["message"] for m in self.messages if m.get("status") == kind]

    async def hear(self, connection, enough=lambda talk: False):
        """Collect messages until `enough` says so, or the server closes."""
        with suppress(websockets.ConnectionClosed):
            while not enough(self):
                self.messages.append(json.loads(await connection.recv()))
        self.close_code, self.close_reason = connection.close_code, connection.close_reason
        return self


def hello(**options):
    return json.dumps({"uid": "test", "language": "en"} | options)


async def send_audio(connection, data, frame_bytes=6400, speed=None):
    """Send float32 samples or bytes. With `speed`, at that multiple of real time (of float32 at 16 kHz)."""
    data = data if isinstance(data, bytes) else data.tobytes()
    for at in range(0, len(data), frame_bytes):
        await connection.send(data[at : at + frame_bytes])
        await asyncio.sleep(frame_bytes / 4 / SAMPLE_RATE / speed if speed else 0)


async def talk(url, audio, frame_bytes=6400, speed=None, connect=None, **options):
    """Send a handshake, the audio and the end marker, and listen until the close."""
    async with websockets.connect(url, ping_interval=None, **connect or {}) as connection:

        async def send():
            with suppress(websockets.ConnectionClosed):
                await connection.send(hello(**options))
                await send_audio(connection, audio, frame_bytes, speed)
                await connection.send(b"END_OF_AUDIO")

        return (await asyncio.gather(Talk().hear(connection), send()))[0]
