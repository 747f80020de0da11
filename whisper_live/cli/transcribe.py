"""Transcribe an audio or video file, an RTSP or HLS stream, or standard input.

whisper-live transcribe talk.mp4 -o talk.srt
whisper-live transcribe rtsp://camera/stream --timestamps
arecord -f cd | whisper-live transcribe -
"""

import argparse
import os
from pathlib import Path
from typing import BinaryIO

from whisper_live.audio.files import AudioFile
from whisper_live.cli.transcribing import add_shared_arguments, connected, follow
from whisper_live.client.display import Display
from whisper_live.client.sources import paced, read_on
from whisper_live.errors import OptionError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="SOURCE", nargs="?", default="-", help="a file, a URL, or - for standard input"
    )
    parser.add_argument("--realtime", action="store_true", help="send a file at its own pace, as if it were live")
    add_shared_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    source = _standard_input() if arguments.source == "-" else arguments.source
    display = Display(arguments.timestamps)
    with AudioFile(source, "standard input" if arguments.source == "-" else None) as file:
        live = file.live or arguments.realtime
        chunks = read_on(file, source, arguments.retry_seconds, display.warn)
        with connected(arguments, display, live) as transcriber:
            if file.duration_seconds:
                display.track(Path(file.name).name, file.duration_seconds)
            return follow(
                transcriber,
                paced(chunks) if arguments.realtime else chunks,
                display,
                arguments.output,
                transcriber.end if live else None,  # of a fast upload, minutes may be on their way
                f"Listening to {file.name}. Ctrl-C stops." if file.live else None,
            )


def _standard_input() -> BinaryIO:
    if os.isatty(0):
        raise OptionError("name a file or a URL, or pipe audio in (see --help)")
    # Not sys.stdin, which Python cannot close at exit while a thread waits on it.
    return open(0, "rb", closefd=False)
