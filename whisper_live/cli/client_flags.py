"""The flags that the client commands share, and the options and settings that they stand for."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from fractions import Fraction
from pathlib import Path
from typing import Any, TypeVar

from whisper_live.cli.environment import AddUp, default_to_environment
from whisper_live.cli.hotwords_file import read_hotwords
from whisper_live.client import Options
from whisper_live.client.options import (
    API_KEY_VARIABLE,
    DEFAULT_URL,
    RETRY_SECONDS,
    kinds_to_redact,
    redaction_from_environment,
)
from whisper_live.client.outputs import check_writable, format_of
from whisper_live.enrich.speakers.analyser import read_clip
from whisper_live.errors import OptionError, WhisperLiveError, file_errors
from whisper_live.recognition.languages import language_tag
from whisper_live.session.options import LATENCIES
from whisper_live.transcripts import FORMATS
from whisper_live.transcripts.formats import SUBTITLE_FORMATS
from whisper_live.transcripts.subtitle_style import DEFAULT_STYLE, STYLES, SubtitleStyle

_LOCAL_FLAGS = "translation_model", "translation_url", "speaker_model"
"""The flags of `serve` that these commands have too."""
AUDIO_FLAGS = "redacted_audio", "explain"
"""The flags of `transcribe` whose files hold the sound. They need word times."""
_FORMATS_WITH_WORD_TIMES = {"json", "srt", "vtt"}
_FORMATS_WITH_TITLE = {"md", "docx", "json"}
_DEFAULT_ME = "Me"
_T = TypeVar("_T")


def add_microphone_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--input_device", metavar="DEVICE", type=device_flag,
        help="a microphone's number, or a part of its name (default: the system's)")  # fmt: skip
    add("--list_devices", action="store_true", help="list the microphones, and exit")


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how a file or a URL is opened."""
    add = parser.add_argument
    add("--audio_track", metavar="N", type=positive, help="which audio track, from 1 (default: the file's default)")
    ca_file = add("--ca_file", metavar="FILE", help="trust this PEM file for a source: a camera's own, or a CA's")
    default_to_environment(parser, [ca_file])
    add("--verify_tls", action="store_true", default=True, help="check a source's certificate (the default)")
    add("--no_verify_tls", dest="verify_tls", action="store_false", help="do not: anyone on the way can then listen in")


def add_output_arguments(add: Callable[..., object], purpose: str) -> None:
    add("-o", "--output", metavar="FILE", **list_flag(lambda text: [_output_path(text)]),
        help=f"{purpose}, whose extension is one of {', '.join(FORMATS)}; may be repeated")  # fmt: skip
    add("--title", metavar="TEXT", help="the title of a .md or .docx document (default: the recording's name)")
    add("--subtitle_style", choices=STYLES, type=str.lower, help="whose rules .srt and .vtt files follow")
    add("--subtitle_width", metavar="N", type=int, help="the most characters in a line (default: the style's, or 42)")
    add(
        "--subtitle_speed", metavar="N", type=_number, help="the most characters a second (default: the style's, or 20)"
    )
    add("--subtitle_fps", metavar="N", type=_number,
        help="the video's frame rate, such as 25 or 30000/1001; cues then start and end on its frames")  # fmt: skip


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags of a command that makes a transcript."""
    output = parser.add_argument_group("output").add_argument
    add_output_arguments(output, "also keep the text so far in this file")
    output("--timestamps", action="store_true", help="start each printed line with its times")
    output("--broadcast", action="store_true", help="print a link and a QR code at which others read the captions")
    channels = parser.add_argument_group("channels").add_argument
    channels("--meeting", action="store_true",
        help="your microphone is one channel, and what the machine plays another; say who speaks")  # fmt: skip
    channels("--me", metavar="NAME", help=f"your name in a meeting (default: {_DEFAULT_ME})")
    channels("--channel_names", **channel_names_flag(), help="transcribe each channel on its own, under these names")
    add = add_recognition_arguments(parser)
    add("--translate_to", metavar="LANGUAGE", **list_flag(languages_flag),
        help="also give the text in these languages; -o talk.srt then writes talk.de.srt too")  # fmt: skip
    add("--redact", metavar="KINDS", **list_flag(kinds_to_redact),
        help="remove numbers, aggressive_numbers, pci (payment cards) or ssn; several go with commas")  # fmt: skip
    add("--speakers", action="store_true", help="say who speaks; a file's text then comes at its end")
    add("--max_speakers", metavar="N", type=int, help="the most people that --speakers tells apart")
    add("--diarization_threshold", metavar="X", type=float,
        help="how alike two voices must be to get one label, from 0 to 1; higher gives more speakers")  # fmt: skip
    add("--known_speaker", dest="known_speakers", **pair_flag("NAME:FILE", _known_speaker),
        help="use this name for the voice in this recording; implies --speakers")  # fmt: skip
    local = parser.add_argument_group("flags of `serve`, which make the model run in this process").add_argument
    local("--translation_model", metavar="MODEL", help="the translator for --translate_to")
    local(
        "--translation_url", metavar="URL", help="or a chat endpoint, with its key in WHISPER_LIVE_TRANSLATION_API_KEY"
    )
    local("--speaker_model", metavar="MODEL", help="the ONNX file or hub id of the embedding model for --speakers")


def add_recognition_arguments(parser: argparse.ArgumentParser) -> Callable[..., None]:
    """Add the flags of any command that turns speech into text. Return a function that adds more to their group."""
    add = _group_with_variables(
        parser,
        "transcription",
        "Lists add up when repeated. WHISPER_LIVE_LANGUAGE stands in for --language, and so on.",
    )
    add("-l", "--language", dest="languages", metavar="LANGUAGE", **list_flag(languages_flag),
        help="such as en or French, or several with commas to detect among them (default: detect)")  # fmt: skip
    add("--language_per_turn", action="store_true", help="detect the language again at each turn")
    add("-t", "--translate", action="store_true", help="translate into English, in place of the original")
    add("--prompt", metavar="TEXT", help="text in the style and on the subject of the speech")
    add("--hotwords", metavar="TEXT", **list_flag(lambda text: [text]),
        help="names and terms to expect, separated by commas")  # fmt: skip
    add("--hotwords_file", metavar="FILE", **list_flag(lambda path: [read_hotwords(path)]),
        help="more of them, one on each line or in a CSV table")  # fmt: skip
    add("--replace", **pair_flag("PHRASE:SPELLING", lambda _, spelling: spelling, may_be_empty=True),
        help="always write this phrase in this way")  # fmt: skip
    add("--no_vad", dest="use_vad", action="store_false", help="also decode what does not sound like speech")
    add("-m", "--model", help="such as small or turbo (default: the server's)")
    add("--latency", choices=LATENCIES, help="how soon text is final (default: the server's)")
    server = _group_with_variables(parser, "server")
    server("--url", help=f"default: {DEFAULT_URL} if our server runs there, or else the model in this process")
    server("--api_key", metavar="KEY", help=f"or set {API_KEY_VARIABLE}, which other users of this machine cannot see")
    server("--retry_seconds", metavar="SECONDS", type=float, help="how long to wait for a server or live source that "
        f"is gone or full (default: {RETRY_SECONDS:g}, and for as long as live audio can be kept)")  # fmt: skip
    return add


def _group_with_variables(parser: argparse.ArgumentParser, *heading: str) -> Callable[..., None]:
    group = parser.add_argument_group(*heading)
    return lambda *names, **details: default_to_environment(parser, [group.add_argument(*names, **details)])


def channel_names_flag() -> dict[str, Any]:
    """Return the details of --channel_names. It is no `list_flag`, since two channels may have one name."""
    return {"metavar": "NAME,NAME", "type": names_flag, "action": "extend", "default": []}


def names_flag(text: str) -> list[str]:
    if not all(names := [name.strip() for name in text.split(",")]):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty name")
    return names


def device_flag(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def list_flag(parse: Callable[[str], _T]) -> dict[str, Any]:
    """Return the details of a flag whose values add up. `parse` gives a list of them, or raises WhisperLiveError."""

    def checked(text: str) -> _T:
        try:
            return parse(text)
        except WhisperLiveError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return {"type": checked, "action": AddUp, "default": ()}


def pair_flag(form: str, value_of: Callable[[str, str], object], may_be_empty: bool = False) -> dict[str, Any]:
    """Return the details of a list flag such as NAME:FILE. `value_of` gets both parts, and reads the second."""

    def parse(text: str) -> list[tuple[str, object]]:
        key, colon, value = text.partition(":")
        if not (key.strip() and colon and (value.strip() or may_be_empty)):
            raise OptionError(f"{text!r} is not of the form {form}")
        return [(key, value_of(key, value))]

    return {"metavar": form, **list_flag(parse)}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _number(text: str) -> float:
    try:
        return float(Fraction(text))
    except (ValueError, ArithmeticError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number") from None


def languages_flag(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(language_tag, text.split(",")))))


def _known_speaker(name: str, path: str) -> bytes:
    with file_errors(f"cannot read {path}"):
        content = Path(path).expanduser().read_bytes()
    read_clip(name, content)
    return content


def _output_path(text: str) -> Path:
    """Check an output path at the start, so that a mistake does not show only after an hour of speech."""
    format_of(path := Path(text))
    check_writable(path)
    return path


def stream_options(arguments: argparse.Namespace, live: bool) -> Options:
    """Build the options from the flags. A flag sets the option of the same name."""
    values = {each.name: getattr(arguments, each.name) for each in fields(Options) if hasattr(arguments, each.name)}
    values |= {"replace": dict(arguments.replace), "known_speakers": {}}
    for name, clip in getattr(arguments, "known_speakers", ()):
        if values["known_speakers"].setdefault(name, clip) != clip:
            raise OptionError(f"--known_speaker names two recordings of {name}: join them, or give one")
    if len(arguments.languages) == 1:
        values |= {"language": arguments.languages[0], "languages": ()}
    values.setdefault("redact", redaction_from_environment())  # The variable also binds a command without --redact.
    values["channel_names"] = tuple(values.get("channel_names", ()))
    values["loopback"] = is_meeting = getattr(arguments, "meeting", False)
    if is_meeting and not arguments.channel_names:
        values |= {"me": _DEFAULT_ME if arguments.me is None else arguments.me, "speakers": True}
    elif not is_meeting and values.get("me") is not None:
        raise OptionError("--me goes with --meeting")
    from_files = [entry for file in arguments.hotwords_file for entry in file.entries]
    values["hotwords"] = ", ".join(filter(None, [*arguments.hotwords, *from_files])) or None
    check_title(arguments)
    has_word_times = _formats(arguments) & _FORMATS_WITH_WORD_TIMES
    needs_word_times = has_word_times or any(getattr(arguments, flag, None) for flag in AUDIO_FLAGS)
    return Options(**values, word_timestamps=bool(needs_word_times), live=live)


def check_title(arguments: argparse.Namespace) -> None:
    if getattr(arguments, "title", None) and not _formats(arguments) & _FORMATS_WITH_TITLE:
        raise OptionError("--title goes with a .md, .docx or .json output")


def subtitle_style(arguments: argparse.Namespace) -> SubtitleStyle:
    """Build the style from the flags. Raises OptionError."""
    flags = {name: getattr(arguments, f"subtitle_{name}") for name in ("style", "width", "speed", "fps")}
    given = {name: value for name, value in flags.items() if value is not None}
    if given and _formats(arguments).isdisjoint(SUBTITLE_FORMATS):
        raise OptionError(f"--subtitle_{next(iter(given))} goes with a .srt or .vtt output")
    return SubtitleStyle(given.pop("style", DEFAULT_STYLE.name), **given)


def _formats(arguments: argparse.Namespace) -> set[str]:
    return {*map(format_of, getattr(arguments, "output", ())), *getattr(arguments, "formats", ())}


def local_flags(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the flags that configure a model in this process."""
    settings = {name: getattr(arguments, name) for name in _LOCAL_FLAGS if getattr(arguments, name, None)}
    if settings and arguments.url is not None:
        raise OptionError(f"--{next(iter(settings))} does not go with --url: give it to the server")
    return settings
