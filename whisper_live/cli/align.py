"""Time a text that you already have, and keep its words exactly.

whisper-live align talk.mp4 script.txt -o talk.srt

Lines that were not spoken are left out. They are reported, and so is speech that is not in the script.
"""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

from whisper_live.audio.activity import Activity
from whisper_live.cli.client_common import choose_server, open_source, source_named, write_outputs
from whisper_live.cli.client_flags import (
    add_output_arguments,
    add_recognition_arguments,
    add_source_arguments,
    stream_options,
    subtitle_style,
)
from whisper_live.client import Final, Ready
from whisper_live.client.display import Display
from whisper_live.client.outcome import Outcome, heading_of
from whisper_live.errors import OptionError
from whisper_live.transcripts.alignment import align_script, check_alignable
from whisper_live.transcripts.script import read_script


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="RECORDING", help="a file, a URL, or - for standard input")
    add("script", metavar="SCRIPT", type=Path, help="plain text or a .docx document, or subtitles to time anew")
    add_source_arguments(parser)
    add_output_arguments(add, "in place of printing the timed text, write this file")
    add_recognition_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    display, style, source = Display(timestamps=True), subtitle_style(arguments), source_named(arguments.source)
    options = replace(stream_options(arguments, live=False), word_timestamps=True)
    check_alignable(script := read_script(arguments.script, display.warn), options.described())
    outcome, activity = Outcome(options, heading_of(source, live=False, title=arguments.title)), Activity()
    with open_source(source, arguments, display) as file:
        if file.live and isinstance(source, str):
            raise OptionError(f"{file.name} is a live stream, and a script needs a whole recording")
        with choose_server(arguments, options, display) as server, server.connect(file) as transcriber, display:
            display.show_progress_of(file)
            for event in transcriber.stream(activity.hear(file)):
                outcome.add(event)
                if isinstance(event, Ready):  # The server may redact for every client.
                    check_alignable(script, outcome.origin["options"])
                if not isinstance(event, Final):
                    display.show(event)
    for warning in file.warnings:
        display.warn(warning)
    segments, differences = align_script(script, outcome.finals, activity)
    origin = outcome.origin | {"differences": list(map(asdict, differences))}
    write_outputs(arguments.output, segments, origin, style, display)
    for segment in () if arguments.output else segments:
        display.show(Final(segment))
    for difference in differences:
        display.note(str(difference), "yellow")
    if not differences:
        display.note("The recording follows the script.")
    return 0
