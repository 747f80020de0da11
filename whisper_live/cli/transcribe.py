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
from whisper_live.cli.client_common import add_shared_arguments, connected, transcribe_and_show
from whisper_live.client.display import Display
from whisper_live.client.sources import paced, read_with_reconnects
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
        chunks = read_with_reconnects(file, source, arguments.retry_seconds, display.warn)
        with connected(arguments, display, live) as transcriber:
            if file.duration_seconds:
                display.show_progress_bar(Path(file.name).name, file.duration_seconds)
            return transcribe_and_show(
                transcriber,
                paced(chunks) if arguments.realtime else chunks,
                display,
                arguments.output,
                transcriber.end if live else None,  # A file may have minutes of audio queued, so it stops at once.
                f"Listening to {file.name}. Ctrl-C stops." if file.live else None,
            )


def _standard_input() -> BinaryIO:
    if os.isatty(0):
        raise OptionError("name a file or a URL, or pipe audio in (see --help)")
    # Python cannot close sys.stdin at exit while a thread is reading it, so the descriptor is opened again.
    return open(0, "rb", closefd=False)
