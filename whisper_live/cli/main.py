"""`whisper-live COMMAND`. A command's module has `add_arguments(parser)` and `run(arguments) -> exit status`."""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from whisper_live import __version__
from whisper_live.errors import WhisperLiveError

_COMMANDS = {
    "serve": "run the server",
    "listen": "transcribe the microphone",
    "dictate": "type what you say, in any application",
    "transcribe": "transcribe files, folders, a stream's URL or standard input",
    "align": "time a text that you already have",
    "convert": "write a saved transcript in another format, or with other names",
    "evaluate": "measure the errors and the speed of models on your own recordings",
    "bench": "find how many live streams a server holds",
    "build-engine": "build TensorRT engines from a checkpoint",
    "download": "fetch and prepare models, for a machine that will have no network",
    "doctor": "check the backends, GPU, microphone and cache",
    "ray": "run the server on Ray Serve",
}


class Parser(argparse.ArgumentParser):
    """Reports a bad flag in one line, without the usage text that would hide it."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    parser = Parser(prog="whisper-live", description="Live speech-to-text with Whisper.")
    parser.add_argument(
        "--version", action="version", version=f"whisper-live {__version__}", help="print the version, and exit"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    # `run_server.py --version` arrives as `serve --version`.
    name = parser.parse_args(argv[1:] if argv[1:] == ["--version"] else argv[:1]).command
    # Only the chosen command is imported: a client should not wait for the server's libraries.
    module = importlib.import_module(f"whisper_live.cli.{name.replace('-', '_')}")
    return run_command(module, f"whisper-live {name}", argv[1:])


def run_command(module: ModuleType, program: str, argv: Sequence[str]) -> int:
    parser = Parser(prog=program, description=module.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for stream in sys.stdout, sys.stderr:
        # Windows gives pipes and files a code page that lacks most of the world's characters.
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        module.add_arguments(parser)
        return int(module.run(parser.parse_args(argv)))
    except WhisperLiveError as error:
        print(f"{program}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
