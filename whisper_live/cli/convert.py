"""Write a saved transcript in other formats, or with other names. This needs no model and no server.

whisper-live convert minutes.json -o minutes.docx --rename "Speaker 1:Ada"
whisper-live convert talk.json -o talk.srt -o talk.csv
"""

import argparse
from pathlib import Path

from whisper_live.cli.client_flags import add_output_arguments, channel_names_flag, list_flag
from whisper_live.client.display import Display
from whisper_live.client.outcome import date_of_file
from whisper_live.client.outputs import OutputFile, format_of
from whisper_live.errors import OptionError
from whisper_live.transcripts import render, render_file
from whisper_live.transcripts.naming import Namer, renamed
from whisper_live.transcripts.reading import read_transcript


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="TRANSCRIPT", type=Path, help="a .json file that -o has written")
    add_output_arguments(add, "in place of printing the text, write this file")
    add("--rename", metavar="OLD:NEW", **list_flag(lambda text: [_renaming(text)]),
        help="give a speaker or a channel another name; may be repeated")  # fmt: skip
    add("--channel_names", **channel_names_flag(), help="the names of the channels, in their order")


def _renaming(text: str) -> tuple[str, str]:
    old, _, new = text.partition(":")
    if not old.strip() or not new.strip():
        raise OptionError(f"{text!r} is not of the form OLD:NEW")
    return old, new.strip()


def run(arguments: argparse.Namespace) -> int:
    source, names = arguments.source, arguments.channel_names
    segments, origin = read_transcript(source)
    channel_count = max((each.channel + 1 for each in segments if each.channel is not None), default=0)
    if names and not 0 < channel_count <= len(names):
        raise OptionError(f"--channel_names has {len(names)} names, but {source} has {channel_count or 'no'} channels")
    if len(dict(arguments.rename)) < len(arguments.rename):
        raise OptionError("--rename gives one speaker two names")
    segments = renamed(list(map(Namer(names).named, segments)), dict(arguments.rename))
    origin["title"] = arguments.title or origin.get("title") or source.stem
    origin["date"] = origin.get("date") or date_of_file(source)
    for path in arguments.output:
        OutputFile(path, Display().warn).save(render_file(segments, format_of(path), origin))
    if not arguments.output:
        print(render(segments, "txt"), end="")
    return 0
