"""Transcribe audio or video files, an RTSP or HLS stream, or standard input.

whisper-live transcribe talk.mp4 -o talk.srt
whisper-live transcribe recordings --output_dir transcripts --format srt --format txt
whisper-live transcribe rtsp://camera/stream --timestamps
arecord -f cd | whisper-live transcribe -
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from whisper_live.audio.files import is_url
from whisper_live.cli import many_files
from whisper_live.cli.client_common import choose_server, open_source, transcribe_and_show
from whisper_live.cli.client_flags import add_shared_arguments, list_flag, stream_options, subtitle_style
from whisper_live.cli.environment import default_to_environment
from whisper_live.client import Transcriber
from whisper_live.client.display import Display
from whisper_live.client.options import RETRY_SECONDS
from whisper_live.client.outcome import Outcome, heading_of
from whisper_live.client.sources import paced, read_with_reconnects
from whisper_live.errors import OptionError
from whisper_live.transcripts import FORMATS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", metavar="SOURCE", nargs="*", default=["-"],
        help="a file, a URL, or - for standard input; with --output_dir, any files and folders")  # fmt: skip
    add("--realtime", action="store_true", help="send a file at its own pace, as if it were live")
    add("--audio_track", metavar="N", type=_positive, help="which audio track, from 1 (default: the file's default)")
    add("--separate_channels", action="store_true", help="transcribe each channel on its own, as for a call")
    ca_file = add(
        "--ca_file", metavar="FILE", help="trust this PEM file for a source: a camera's certificate, or a CA's"
    )
    default_to_environment(parser, [ca_file])
    add("--verify_tls", action="store_true", default=True, help="check a source's certificate (the default)")
    add("--no_verify_tls", dest="verify_tls", action="store_false", help="do not: anyone on the way can then listen in")
    add = parser.add_argument_group("many files").add_argument
    add("--output_dir", metavar="FOLDER", type=Path, help="write each transcript here, and skip those that are done")
    add("--format", dest="formats", metavar="FORMAT", **list_flag(_formats),
        help=f"any of {', '.join(FORMATS)}; may be repeated (default: txt)")  # fmt: skip
    add("--jobs", metavar="N", type=_positive, help=f"files at a time (default: {many_files.DEFAULT_JOBS})")
    add_shared_arguments(parser)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _formats(text: str) -> list[str]:
    if not set(formats := [each.strip() for each in text.lower().split(",")]) <= set(FORMATS):
        raise OptionError(f"{text!r} is not one of {', '.join(FORMATS)}")
    return formats


def run(arguments: argparse.Namespace) -> int:
    sources = arguments.sources
    if arguments.output_dir:
        for flag in "output", "title", "timestamps", "realtime", "broadcast":
            if getattr(arguments, flag):
                raise OptionError(f"--{flag} is for one source, not for --output_dir")
        return many_files.run(sources, arguments)
    if len(sources) > 1 or os.path.isdir(sources[0]):  # noqa: PTH112  Path.is_dir raises for a very long URL.
        raise OptionError("a folder or several files need --output_dir")
    if arguments.formats or arguments.jobs:
        raise OptionError("--format and --jobs go with --output_dir; for one file, use -o FILE")
    source = _standard_input() if sources[0] == "-" else sources[0]
    display, style = Display(arguments.timestamps), subtitle_style(arguments)
    with open_source(source, arguments, display) as file:
        options = stream_options(arguments, live=file.live or arguments.realtime)
        replace(options, channels=file.channel_count).check_channel_count()  # Fail before the model is loaded.
        retry_seconds = RETRY_SECONDS if arguments.retry_seconds is None else arguments.retry_seconds
        chunks = read_with_reconnects(
            file, source, retry_seconds, display.warn, separate_channels=options.separate_channels
        )
        with choose_server(arguments, options, display, Transcriber) as connect, connect(file) as transcriber:
            if file.duration_seconds:
                display.show_progress_bar(file.name if is_url(source) else Path(file.name).name, file.duration_seconds)
            return transcribe_and_show(
                transcriber,
                paced(chunks) if arguments.realtime else chunks,
                display,
                arguments.output,
                Outcome(options, heading_of(source, file.live, arguments.title)),
                transcriber.end if options.live else None,  # A file may have minutes queued, so it stops at once.
                file.name if file.live else None,
                style,
            )


def _standard_input() -> BinaryIO:
    if os.isatty(0):
        raise OptionError("name a file or a URL, or pipe audio in (see --help)")
    # Python cannot close sys.stdin at exit while a thread is reading it, so the descriptor is opened again.
    return open(0, "rb", closefd=False)
