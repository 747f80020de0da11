"""Reads the flags from every command's `--help`. As a script, it prints them for the tree that it is run in."""

import contextlib
import io
import json
import os
import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import whisper_live

COMMANDS = (
    "serve", "listen", "dictate", "transcribe", "convert", "evaluate", "bench", "build-engine", "download", "doctor",
    "ray",
)  # fmt: skip
SCRIPTS = "run_server.py", "run_client.py"


def flags_of(program):
    """Each flag's `choices` and `default`, where the help shows them, and whether it `takes_value`."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WHISPER_LIVE_")}
    with (
        mock.patch.dict(os.environ, environment | {"COLUMNS": "1000", "NO_COLOR": "1"}, clear=True),
        mock.patch.object(sys, "argv", ["whisper-live", *[program] * (program in COMMANDS), "--help"]),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.suppress(SystemExit),
    ):
        if program in COMMANDS:
            runpy.run_module("whisper_live", run_name="__main__")
        else:
            runpy.run_path(str(Path(whisper_live.__file__).parents[1] / program), run_name="__main__")
    flags = {}
    for usage, text in re.findall(r"^  (-\S+(?: \S+)*)(?:\n? {2,}(?!-)(\S.*))?", printed.getvalue(), re.MULTILINE):
        choices, default = re.search(r"\{(.*?)\}", usage), re.search(r"\(default: ([^\s)]+)\)", text)
        for flag in re.findall(r"(?<!\S)-[\w-]+", usage):
            flags[flag] = {
                "takes_value": not usage.split()[-1].startswith("-"),
                "choices": choices and choices[1].split(","),
                "default": default and default[1],
            }
    return flags


def all_flags():
    return {program: flags_of(program) for program in (*COMMANDS, *SCRIPTS)}


if __name__ == "__main__":
    print(json.dumps(all_flags()))
