"""A desktop of a test's own: Xvfb, with a text field that has the focus."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

from tests.servers import ROOT, until

LETTER = Path(__file__).with_name("letter.flac")
SPOKEN_PHRASES = [
    "Good morning, comma. New paragraph. Thank you for the report",
    "that you sent on Monday, period. It is short and it should",
    "include the sales figures, period. New paragraph. Can you send them",
    "before the meeting, question mark.",
]
"""What is said in LETTER. There is a pause of 1.5 s between two phrases."""
LETTER_TEXT = (
    "Good morning,\n\nThank you for the report that you sent on Monday. It is short and it should include the sales "
    "figures.\n\nCan you send them before the meeting?"
)


class Desktop:
    """`environment` leads a child process to this desktop, and to no other."""

    def __init__(self, display, folder):
        self.environment = {"DISPLAY": display, "WAYLAND_DISPLAY": "", "XDG_RUNTIME_DIR": folder, "LC_ALL": "C.UTF-8"}
        self.changes = []
        """The time and the field's text after each change."""

    @property
    def text(self):
        return self.changes[-1][1]

    def run(self, *command, **options):
        return subprocess.run(command, env=os.environ | self.environment, check=True, **options)

    def clear(self):
        self.run("xdotool", "key", "Escape")
        until(lambda: not self.text)


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def x11_desktop():
    pytest.importorskip("tkinter", exc_type=ImportError)
    if not shutil.which("Xvfb") or not shutil.which("xdotool"):
        pytest.skip("no Xvfb or xdotool")
    xvfb = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset"]
    with tempfile.TemporaryDirectory() as folder, running(xvfb, stdout=subprocess.PIPE) as server:
        desktop = Desktop(f":{server.stdout.readline().strip()}", folder)
        program = [sys.executable, Path(__file__).with_name("text_field.py")]
        with running(program, env=os.environ | desktop.environment, stdout=subprocess.PIPE) as field:
            desktop.changes.append(json.loads(field.stdout.readline()))
            threading.Thread(target=desktop.changes.extend, args=[map(json.loads, field.stdout)], daemon=True).start()
            yield desktop


@contextmanager
def dictating(environment, *flags):
    """Yield a `whisper-live dictate` that is ready. Its `notes` are the lines of its standard error."""
    command = [sys.executable, "-m", "whisper_live", "dictate", *flags]
    # A shell's background job ignores SIGINT, and so would the command.
    as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with running(command, env=environment, cwd=ROOT, preexec_fn=as_in_a_terminal, **pipes) as process:
        process.notes = []
        threading.Thread(target=process.notes.extend, args=[process.stderr], daemon=True).start()
        until(lambda: "Ready" in "".join(process.notes) or process.poll() is not None, 120)
        assert process.poll() is None, process.notes
        yield process
