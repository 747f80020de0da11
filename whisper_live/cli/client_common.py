"""The parts that `listen` and `transcribe` share: flags, the choice of a server, signals and output files."""

import argparse
import json
import os
import re
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from websockets.uri import parse_uri

from whisper_live.audio import Samples
from whisper_live.client import AsyncTranscriber, AudioFile, Event, Final, Options, Transcriber, Translation
from whisper_live.client.display import Display
from whisper_live.client.options import API_KEY_VARIABLE, DEFAULT_URL, RETRY_SECONDS, api_key_from_environment
from whisper_live.client.outputs import OutputFiles, check_writable, format_of
from whisper_live.enrich.speakers.analyser import read_clip
from whisper_live.errors import AudioError, OptionError, WhisperLiveError
from whisper_live.session.options import LATENCIES
from whisper_live.whisper.languages import language_code

_SAVE_PAUSE_FACTOR = 10
"""Saving takes at most about a tenth of the time that a recording is being transcribed."""
_LOCAL_SETTINGS = "translation_model", "translation_url", "speaker_model"
_TRANSLATION_KEY_VARIABLE = "WHISPER_LIVE_TRANSLATION_API_KEY"
_Transcriber = TypeVar("_Transcriber", Transcriber, AsyncTranscriber)


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="FILE", type=_output_path, action="append", default=[],
        help="also keep the text so far in a .txt, .json, .srt or .vtt file; may be repeated")  # fmt: skip
    add("--timestamps", action="store_true", help="start each printed line with its times")
    add("--broadcast", action="store_true", help="print a link and a QR code at which others read the captions")
    add = parser.add_argument_group("transcription").add_argument
    add("-l", "--language", dest="languages", metavar="LANGUAGE", type=_languages, default=(),
        help="such as en or French, or several with commas to detect among them (default: detect)")  # fmt: skip
    add("--language_per_turn", action="store_true", help="detect the language again at each turn")
    add("-t", "--translate", action="store_true", help="translate into English, in place of the original")
    add("--translate_to", metavar="LANGUAGE", type=_languages, action="extend", default=[],
        help="also give the text in these languages; -o talk.srt then writes talk.de.srt too")  # fmt: skip
    add("--prompt", metavar="TEXT", help="text in the style and on the subject of the speech")
    add("--hotwords", metavar="TEXT", help="names and terms to expect, separated by commas")
    add("--hotwords_file", metavar="FILE", type=_hotwords_in_file, help="more of them, one on each line")
    add("--replace", metavar="PHRASE:SPELLING", type=_replacement, action="append", default=[],
        help="always write this phrase in this way; may be repeated")  # fmt: skip
    add("--redact", metavar="KINDS", type=lambda text: text.split(","), action="extend", default=[],
        help="remove numbers, pci (payment cards) or ssn from the text; several go with commas")  # fmt: skip
    add("--speakers", action="store_true", help="say who speaks; a file's text then comes at its end")
    add("--max_speakers", metavar="N", type=int, help="the most people that --speakers tells apart")
    add("--known_speaker", dest="known_speakers", metavar="NAME:FILE", type=_known_speaker, action="append", default=[],
        help="use this name for the voice in this recording; may be repeated, and implies --speakers")  # fmt: skip
    add("--no_vad", dest="use_vad", action="store_false", help="also decode what does not sound like speech")
    add("-m", "--model", help="such as small or turbo (default: the server's)")
    add("--latency", choices=LATENCIES, help="how soon text is final (default: the server's)")
    add = parser.add_argument_group("server").add_argument
    add("--url", help=f"default: {DEFAULT_URL} if a server runs there, or else the model in this process")
    add("--api_key", metavar="KEY", help=f"or set {API_KEY_VARIABLE}, which other users of this machine cannot see")
    add("--retry_seconds", metavar="SECONDS", type=float, default=RETRY_SECONDS,
        help="how long to wait for a server or live source that is gone or full (default: %(default)g)")  # fmt: skip
    add = parser.add_argument_group("flags of `serve`, which make the model run in this process").add_argument
    add("--translation_model", metavar="MODEL", help="the translator for --translate_to")
    add("--translation_url", metavar="URL", help=f"or a chat endpoint, with its key in {_TRANSLATION_KEY_VARIABLE}")
    add("--speaker_model", metavar="MODEL", help="the ONNX file or hub id of the embedding model for --speakers")


def _languages(text: str) -> tuple[str, ...]:
    try:
        return tuple(filter(None, map(language_code, text.split(","))))
    except OptionError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _replacement(text: str) -> tuple[str, str]:
    phrase, colon, spelling = text.partition(":")
    if not colon or not phrase.strip():
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form PHRASE:SPELLING")
    return phrase, spelling


def _known_speaker(text: str) -> tuple[str, bytes]:
    name, _, path = text.partition(":")
    if not name.strip() or not path:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME:FILE")
    try:
        content = Path(path).expanduser().read_bytes()
        read_clip(name, content)
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot read {path}: {error.strerror}") from error
    except AudioError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return name, content


def _output_path(text: str) -> Path:
    """Check an output path at the start, so that a mistake does not show only after an hour of speech."""
    try:
        format_of(path := Path(text))
        check_writable(path)
    except OptionError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return path


def _hotwords_in_file(path: str) -> list[str]:
    try:
        content = Path(path).read_bytes()
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise argparse.ArgumentTypeError(f"{path} is not Unicode text: save it as UTF-8") from error
    terms = [" ".join(term.replace('"', "").split()) for term in re.split(r"[\r\n\t,;]", text)]
    if not any(terms):
        raise argparse.ArgumentTypeError(f"{path} has no terms")
    return list(dict.fromkeys(filter(None, terms)))


def stream_options(arguments: argparse.Namespace, live: bool) -> Options:
    """Build the options from the flags. A flag sets the option of the same name."""
    values = {each.name: getattr(arguments, each.name) for each in fields(Options) if hasattr(arguments, each.name)}
    values |= {"redact": tuple(arguments.redact), "replace": dict(arguments.replace)}
    values["known_speakers"] = dict(arguments.known_speakers)
    values["translate_to"] = tuple(dict.fromkeys(arguments.translate_to))
    if len(arguments.languages) == 1:
        values |= {"language": arguments.languages[0], "languages": ()}
    if arguments.hotwords_file:
        values["hotwords"] = ", ".join(filter(None, [arguments.hotwords, *arguments.hotwords_file]))
    formats = {*map(format_of, arguments.output), *getattr(arguments, "formats", ())}
    return Options(**values, word_timestamps=bool(formats - {"txt"}), live=live)


def local_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the flags that configure a model in this process."""
    settings = {name: getattr(arguments, name) for name in _LOCAL_SETTINGS if getattr(arguments, name)}
    if settings and arguments.url is not None:
        raise OptionError(f"--{next(iter(settings))} does not go with --url: give it to the server")
    return settings


@contextmanager
def choose_server(
    arguments: argparse.Namespace, display: Display, kind: type[_Transcriber], live: bool
) -> Iterator[Callable[[AudioFile | None], _Transcriber]]:
    """Use `--url`, a server on this machine, or else a model in this process.

    Yield a function that makes a transcriber for a file, or for the microphone if it is given None.
    """
    options = stream_options(arguments, live)

    def options_for(file: AudioFile | None) -> Options:
        return replace(options, channels=file.channel_count) if file and options.separate_channels else options

    settings = local_settings(arguments)
    if arguments.url is not None or (not settings and _is_listening(DEFAULT_URL)):
        url = DEFAULT_URL if arguments.url is None else arguments.url
        api_key = arguments.api_key or api_key_from_environment()
        yield lambda file: kind(url, options_for(file), api_key=api_key, retry_seconds=arguments.retry_seconds)
    elif options.broadcast:
        raise OptionError("--broadcast needs a server for the audience to reach: start `whisper-live serve` first")
    else:
        if not settings:
            display.note(f"No server at {DEFAULT_URL}, so the model runs in this process.")
        if arguments.translation_url:
            settings["translation_api_key"] = os.environ.get(_TRANSLATION_KEY_VARIABLE)
        from whisper_live.api import local_endpoint  # The server takes long to import.

        with local_endpoint(options.model, **settings) as endpoint:
            options = replace(options, model=None)  # The local server has only this model.
            yield lambda file: kind(endpoint, options_for(file), retry_seconds=arguments.retry_seconds)


def open_source(source: str | Path | BinaryIO, arguments: argparse.Namespace, display: Display) -> AudioFile:
    """Open what `transcribe` was given, and tell the user about other audio tracks and unchecked certificates."""
    if str(source).lower().startswith("rtsps://") and not arguments.verify_tls:
        display.warn("the camera's certificate is not checked, since most sign their own; --verify_tls checks it")
    name = None if isinstance(source, str | Path) else "standard input"
    file = AudioFile(source, name, track=arguments.audio_track, verify_tls=arguments.verify_tls)
    # An HLS playlist has a track for each quality of the same sound.
    if len(file.tracks) > 1 and arguments.audio_track is None and file.format != "hls":
        tracks = "; ".join(file.tracks)
        display.note(f"Reading audio track {file.track} of {file.name}. --audio_track chooses among: {tracks}.")
    if arguments.separate_channels and file.channel_count == 1:
        display.warn(f"{file.name} has only one channel, so there are none to separate")
    return file


def _is_listening(url: str) -> bool:
    address = parse_uri(url)
    with suppress(OSError), socket.create_connection((address.host, address.port), timeout=2):
        return True
    return False


def transcribe_and_show(
    transcriber: Transcriber,
    chunks: Iterable[Samples],
    display: Display,
    arguments: argparse.Namespace,
    finish: Callable[[], None] | None,
    greeting: str | None,
) -> int:
    """Print the text as it comes, each final after it is saved. The first Ctrl-C calls `finish`, if one is given."""
    outputs, unprinted, completed = arguments.output, list[Event](), False
    files = OutputFiles(outputs, display.warn, arguments.translate_to)

    def save_and_print() -> bool:
        """Return False if there is nowhere left to put the text."""
        saving_started = time.monotonic()
        if outputs and any(isinstance(event, Final | Translation) for event in unprinted):
            files.save()
        saving_seconds = time.monotonic() - saving_started
        while unprinted:
            try:
                display.show(unprinted.pop(0))
            except OSError:  # The reader of the pipe has exited, or the terminal is closed.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                if not outputs:
                    return False
        if outputs and finish is None:
            # A recording gives finals faster than a long transcript can be rewritten, so let some gather.
            time.sleep(min(saving_seconds * _SAVE_PAUSE_FACTOR, 1))
        return True

    try:
        with display, _stop_on_signals(finish, display):
            if greeting:
                display.note(greeting)
            try:
                for event in transcriber.stream(chunks):
                    unprinted.append(event)
                    if isinstance(event, Final | Translation):
                        files.add(event)
                    if not transcriber.has_unread_events and not save_and_print():
                        return 1
            finally:
                save_and_print()
        completed = True
    finally:
        if files.segment_count or completed:  # A failure with no text must not overwrite an earlier transcript.
            files.save(last=True)
    if link := display.broadcast:
        revoke = f'curl -X DELETE -H "Authorization: Bearer {link.broadcast_key}" {link.watch_url}'
        display.note(f"The link shows the last captions for an hour. To revoke it now: {revoke}")
    if not files.segment_count:
        display.note("No speech was heard.")
    return 0


@contextmanager
def _stop_on_signals(finish: Callable[[], None] | None, display: Display) -> Iterator[None]:
    def finish_and_say(finish: Callable[[], None]) -> None:
        with suppress(WhisperLiveError, OSError):
            finish()
            if not over.wait(2):
                display.note("Waiting for the last words. Ctrl-C again gives them up.")

    def handle(*_: object) -> None:
        nonlocal finish
        if finish is None:
            raise KeyboardInterrupt
        # `finish` runs in a thread, because the code that this signal interrupted may hold locks that it needs.
        threading.Thread(target=finish_and_say, args=[finish], daemon=True).start()
        finish = None

    over = threading.Event()
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # A signal that is ignored, as SIGHUP is under nohup, stays ignored.
    earlier = {number: signal.getsignal(number) for number in numbers if signal.getsignal(number) != signal.SIG_IGN}
    for number in earlier:
        signal.signal(number, handle)
    try:
        yield
    finally:
        over.set()
        for number, handler in earlier.items():
            signal.signal(number, handler)
