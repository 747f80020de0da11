"""Runs the commands and the code of each how-to in order, and through them the examples.

Every model becomes whisper-tiny, every address a test server, and the microphone a recording.
"""

import importlib
import re
import runpy
import shlex
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.client.media import encode
from tests.enrich.conftest import speaker_model as speaker_model
from tests.servers import ROOT, process_server, thread_server
from tests.support import sample, silence
from whisper_live.cli.main import Parser, main

PAGES = sorted(set((ROOT / "docs/how-to").glob("*.md")) - {ROOT / "docs/how-to/README.md"})
SPEECH = np.concatenate([sample("thanks").audio, silence(1)])
FILES_OF_BLOCKS = {"text": "terms.txt", "toml": "keys.toml"}


class RecordedMicrophone(ExitStack):
    name = "USB"

    def __init__(self, *_):
        super().__init__()

    def __iter__(self):
        yield SPEECH

    def stop(self):
        pass


class RecordedMeeting(RecordedMicrophone):
    def __iter__(self):
        yield np.stack([np.zeros_like(SPEECH), SPEECH], axis=1)


@pytest.fixture(autouse=True)
def _the_files_and_devices_that_the_pages_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("whisper_live.client.Microphone", RecordedMicrophone)
    monkeypatch.setattr("whisper_live.cli.listen.Microphone", RecordedMicrophone)
    monkeypatch.setattr("whisper_live.cli.listen.Meeting", RecordedMeeting)
    monkeypatch.setattr("whisper_live.cli.client_common.input_devices", lambda _: ["0 USB"])
    for folder in "recordings/2026", "calls":
        Path(folder).mkdir(parents=True)
    Path("api.key").write_text("YOUR_KEY\n")
    Path("script.txt").write_text("Thank you.\n")
    Path("talk.mp4").write_bytes(encode(SPEECH, "mp4", "aac", video_seconds=1))
    soundfile.write("recordings/2026/monday.mp3", SPEECH, 16_000)
    soundfile.write("calls/order.wav", np.stack([np.zeros_like(SPEECH), SPEECH], axis=1), 16_000)


def steps(page):
    """Yield the language and the text of each block of code, and of each line in a shell block."""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL):
        text = re.sub(r'(model[ =]"?|Model\("|download )(base|small|\./my-whisper)', r"\1tiny", textwrap.dedent(block))
        yield from ((language, part) for part in (text.strip().splitlines() if language == "sh" else [text]))


def check_flags(command, *flags):
    importlib.import_module(f"whisper_live.cli.{command.replace('-', '_')}").add_arguments(parser := Parser())
    parser.parse_args(flags)


def transcripts():
    suffixes = ".srt", ".txt", ".json", ".md", ".csv"
    return {path: path.stat().st_mtime_ns for path in Path().rglob("*") if path.suffix in suffixes}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_how_to_works(page, server_url, monkeypatch, capsys, request):
    with ExitStack() as servers:
        url = server_url
        if "--meeting" in page.read_text():
            url = servers.enter_context(thread_server(speaker_model=request.getfixturevalue("speaker_model")))
        monkeypatch.setattr("whisper_live.cli.client_common.DEFAULT_URL", url)
        for language, text in steps(page):
            if language in FILES_OF_BLOCKS:
                Path(FILES_OF_BLOCKS[language]).write_text(text)
                continue
            before, expected = transcripts(), "thank you"
            match shlex.split(re.sub(r"wss?://\S+", url, text)) if language == "sh" else language:
                case "python":
                    exec(text, {})
                case ["python", script, *flags]:
                    monkeypatch.setattr(sys, "argv", [script, *flags])
                    runpy.run_path(str(ROOT / script), run_name="__main__")
                case ["whisper-live", "serve", *flags] if "--keys_file" in flags:
                    url = servers.enter_context(process_server(*flags, "--host", "127.0.0.1")).url
                    continue
                case ["whisper-live", "serve" | "bench" | "build-engine" | "doctor" as command, *flags]:
                    # The shared server stands in. The other three are slow, and are run by tests of their own.
                    check_flags(command, *flags)
                    continue
                case ["whisper-live", "dictate", *flags] if "--input" not in flags:  # tests/dictation has a desktop.
                    check_flags("dictate", *flags)
                    continue
                case ["pip", "install", _]:
                    continue
                case ["(umask", *_]:
                    subprocess.run(text, shell=True, check=True)
                    continue
                case ["export", "WHISPER_LIVE_API_KEY=$(cat api.key)"]:
                    monkeypatch.setenv("WHISPER_LIVE_API_KEY", Path("api.key").read_text())
                    continue
                case ["whisper-live", *words]:
                    assert main(words) == 0, text
                    expected = "usb" if "--list_devices" in words else "ready" if "download" in words else expected
                case _:
                    pytest.fail(f"this test cannot run: {text}")
            written = [path.read_text() for path, time in transcripts().items() if before.get(path) != time]
            assert all(expected in result.lower() for result in written or [capsys.readouterr().out]), text
            capsys.readouterr()


def test_the_how_tos_run_every_example_and_name_only_flags_that_exist():
    flags = set()
    for command in "serve", "listen", "dictate", "transcribe", "convert", "bench":
        importlib.import_module(f"whisper_live.cli.{command}").add_arguments(parser := Parser())
        flags |= set(re.findall(r"--\w+", parser.format_help()))
    text = "".join(page.read_text() for page in (ROOT / "docs/how-to").iterdir())
    assert set(re.findall(r"--[a-z_]+", text)) <= flags
    assert not re.search(r"--(translation_)?api_key[ =]", text), "a key on a command line is in the list of processes"
    assert set(re.findall(r"^python examples/(\S+)", text, re.MULTILINE)) == {
        path.name for path in (ROOT / "examples").glob("*.py")
    }
