"""Write a saved transcript or subtitles in another format, style or language. This needs no speech model or server.

whisper-live convert minutes.json -o minutes.docx --rename "Speaker 1:Ada"
whisper-live convert talk.json -o talk.srt -o talk.csv
whisper-live convert corrected.srt -o talk.srt --subtitle_style bbc
whisper-live convert corrected.srt -o talk.de.srt --translate_to de --translation_model ./m2m100
"""

import argparse
import asyncio
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from whisper_live.cli.client_common import write_outputs
from whisper_live.cli.client_flags import (
    add_output_arguments,
    channel_names_flag,
    check_title,
    languages_flag,
    list_flag,
    pair_flag,
    subtitle_style,
)
from whisper_live.cli.environment import PREFIX
from whisper_live.client.display import Display
from whisper_live.client.options import redaction_from_environment
from whisper_live.client.outcome import date_of_file
from whisper_live.client.outputs import check_writable
from whisper_live.enrich.translators import load_translator
from whisper_live.errors import OptionError, WhisperLiveError
from whisper_live.recognition.languages import language_name
from whisper_live.transcripts import Segment, render
from whisper_live.transcripts.decoding import Warn
from whisper_live.transcripts.naming import Namer, renamed
from whisper_live.transcripts.reading import read_transcript
from whisper_live.transcripts.segments import text_language
from whisper_live.transcripts.translating import translated

_NAMING_OPTIONS = "channel_names", "known_speakers", "me"
"""A transcript loses these options when it gets new names, because they would give away the old ones."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="TRANSCRIPT", type=Path, help="a .json file that -o has written, or any .srt or .vtt")
    add_output_arguments(add, "in place of printing the text, write this file")
    add("--rename", **pair_flag("OLD:NEW", lambda _, new: new.strip()),
        help="give a speaker or a channel another name; may be repeated")  # fmt: skip
    add("--channel_names", **channel_names_flag(), help="the names of the channels, in their order")
    add("-l", "--language", dest="languages", metavar="LANGUAGE", **list_flag(languages_flag),
        help="the language of the text (default: what a .json file says, or else a guess)")  # fmt: skip
    add("--translate_to", metavar="LANGUAGE", **list_flag(languages_flag),
        help="-o talk.srt then writes talk.de.srt too, and -o talk.de.srt only the translation")  # fmt: skip
    add("--translation_model", metavar="MODEL", help="the translator for --translate_to")
    add("--translation_url", metavar="URL", help=f"or a chat endpoint, with its key in {PREFIX}TRANSLATION_API_KEY")


def run(arguments: argparse.Namespace) -> int:
    source, display, style = arguments.source, Display(), subtitle_style(arguments)
    if (arguments.translation_model or arguments.translation_url) and not arguments.translate_to:
        raise OptionError("--translation_model and --translation_url go with --translate_to")
    check_title(arguments)
    outputs = _languages_of_outputs(arguments.output, arguments.translate_to)
    segments, origin = read_transcript(source, display.warn)
    _check_redacted(source, origin)
    segments = _with_language(_with_names(segments, arguments), arguments, display)
    if (arguments.rename or arguments.channel_names) and (made_with := origin.get("options")):
        origin["options"] = {name: value for name, value in made_with.items() if name not in _NAMING_OPTIONS}
    origin["title"] = arguments.title or origin.get("title") or source.stem
    origin["date"] = origin.get("date") or date_of_file(source)
    translations, faults = {}, list[str]()
    if arguments.translate_to:
        sources = [replace(segment, language=text_language(segment, origin)) for segment in segments]
        translations = asyncio.run(_translations(sources, arguments, faults.append))
    for path, language in outputs.items():
        if language:
            options = (origin.get("options") or {}) | {"translate_to": [language]}
            write_outputs([path], translations[language], origin | {"options": options}, style, display)
        else:
            write_outputs([path], segments, origin, style, display)
    if not outputs:
        texts = translations.values() or [segments]
        print(*(render(text, "txt") for text in texts), sep="\n", end="")
    if faults:
        raise WhisperLiveError("; ".join(faults))
    return 0


def _check_redacted(source: Path, origin: dict[str, Any]) -> None:
    """Raise OptionError if the environment asks for a redaction that the saved transcript has not had."""
    done = (origin.get("options") or {}).get("redact") or ()
    if missing := [kind for kind in redaction_from_environment() if kind not in done]:
        raise OptionError(
            f"{PREFIX}REDACT asks for {', '.join(missing)}, but convert redacts nothing, and {source} does not say "
            "that it was redacted so. Unset the variable to convert the text as it is"
        )


def _languages_of_outputs(paths: Sequence[Path], translate_to: Sequence[str]) -> dict[Path, str | None]:
    """Return each file to write, with the language of its translation, or None for the original."""
    outputs: dict[Path, str | None] = {}
    for path in paths:
        if named := [tag for tag in translate_to if path.stem.lower().endswith(f".{tag.lower()}")]:
            plain = path.with_name(Path(path.stem).stem + path.suffix)
            outputs[path] = named[0]
        else:
            plain, outputs[path] = path, None
        outputs |= {plain.with_suffix(f".{tag}{path.suffix}"): tag for tag in translate_to if tag not in named}
    for path in outputs:
        check_writable(path)
    return outputs


def _with_names(segments: list[Segment], arguments: argparse.Namespace) -> list[Segment]:
    source, names = arguments.source, arguments.channel_names
    channel_count = max((each.channel + 1 for each in segments if each.channel is not None), default=0)
    if names and not 0 < channel_count <= len(names):
        raise OptionError(f"--channel_names has {len(names)} names, but {source} has {channel_count or 'no'} channels")
    if len(dict(arguments.rename)) < len(arguments.rename):
        raise OptionError("--rename gives one speaker two names")
    return renamed(list(map(Namer(names).named, segments)), dict(arguments.rename))


def _with_language(segments: list[Segment], arguments: argparse.Namespace, display: Display) -> list[Segment]:
    if len(arguments.languages) > 1:
        raise OptionError("--language takes the one language of the text")
    if arguments.languages:
        return [replace(segment, language=arguments.languages[0]) for segment in segments]
    if arguments.translate_to and segments:
        if not all(segment.language for segment in segments):
            raise OptionError(f"cannot tell the language of {arguments.source}: give it with --language")
        if arguments.source.suffix.lower() != ".json":
            display.note(f"The text seems to be {language_name(str(segments[0].language))}. If not, give --language.")
    return segments


async def _translations(segments: list[Segment], arguments: argparse.Namespace, warn: Warn) -> dict[str, list[Segment]]:
    model, url, key = (
        getattr(arguments, name, None) or os.environ.get(PREFIX + name.upper())
        for name in ("translation_model", "translation_url", "translation_api_key")
    )
    if (translator := load_translator(model, url, key)) is None:
        raise OptionError("--translate_to needs --translation_model or --translation_url")
    try:
        return {tag: await translated(translator, segments, tag, warn) for tag in arguments.translate_to}
    finally:
        await translator.close()
