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

from whisper_live.cli import extra_outputs, many_files
from whisper_live.cli.client_common import choose_server, open_source, source_named, transcribe_and_show
from whisper_live.cli.client_flags import (
    add_shared_arguments,
    add_source_arguments,
    list_flag,
    positive,
    stream_options,
    subtitle_style,
)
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
    add("--separate_channels", action="store_true", help="transcribe each channel on its own, as for a call")
    add_source_arguments(parser)
    extra_outputs.add_arguments(parser)
    add = parser.add_argument_group("many files").add_argument
    add("--output_dir", metavar="FOLDER", type=Path, help="write each transcript here, and skip those that are done")
    add("--format", dest="formats", metavar="FORMAT", **list_flag(_formats),
        help=f"any of {', '.join(FORMATS)}; may be repeated (default: txt)")  # fmt: skip
    add("--jobs", metavar="N", type=positive, help=f"files at a time (default: {many_files.DEFAULT_JOBS})")
    add_shared_arguments(parser)


def _formats(text: str) -> list[str]:
    if not set(formats := [each.strip() for each in text.lower().split(",")]) <= set(FORMATS):
        raise OptionError(f"{text!r} is not one of {', '.join(FORMATS)}")
    return formats


def run(arguments: argparse.Namespace) -> int:
    sources = arguments.sources
    if arguments.output_dir:
        for flag in "output", "title", "timestamps", "realtime", "broadcast", "explain":
            if getattr(arguments, flag):
                raise OptionError(f"--{flag} is for one source, not for --output_dir")
        return many_files.run(sources, arguments)
    if len(sources) > 1 or os.path.isdir(sources[0]):  # noqa: PTH112  Path.is_dir raises for a very long URL.
        raise OptionError("a folder or several files need --output_dir")
    if arguments.formats or arguments.jobs:
        raise OptionError("--format and --jobs go with --output_dir; for one file, use -o FILE")
    source = source_named(sources[0])
    display, style = Display(arguments.timestamps), subtitle_style(arguments)
    with open_source(source, arguments, display) as file:
        options = stream_options(arguments, live=file.live or arguments.realtime)
        replace(options, channels=file.channel_count).check_channel_count()  # Fail before the model is loaded.
        extras = extra_outputs.ExtraOutputs(arguments, file, options)
        outcome = Outcome(options, heading_of(source, file.live, arguments.title))
        retry_seconds = RETRY_SECONDS if arguments.retry_seconds is None else arguments.retry_seconds
        chunks = read_with_reconnects(
            file, source, retry_seconds, display.warn, separate_channels=options.separate_channels
        )
        with choose_server(arguments, options, display, extras.traces) as server, server.connect(file) as transcriber:
            display.show_progress_of(file)
            status = transcribe_and_show(
                transcriber,
                extras.hear(paced(chunks) if arguments.realtime else chunks),
                display,
                arguments.output,
                outcome,
                transcriber.end if options.live else None,  # A file may have minutes queued, so it stops at once.
                file.name if file.live else None,
                style,
            )
            if not status:
                extras.write(outcome, display, server)
    return status
