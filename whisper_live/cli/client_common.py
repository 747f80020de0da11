"""The parts that `listen` and `transcribe` share: flags, the choice of a server, signals and output files."""

import argparse
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path

from websockets.uri import parse_uri

from whisper_live.audio import Samples
from whisper_live.client import Final, Options, Segment, Transcriber, render
from whisper_live.client.display import Display
from whisper_live.client.options import API_KEY_VARIABLE, DEFAULT_URL, RETRY_SECONDS, api_key_from_environment
from whisper_live.errors import OptionError, WhisperLiveError
from whisper_live.protocols.transcripts import FORMATS
from whisper_live.session.options import LATENCIES
from whisper_live.whisper.languages import language_code


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="FILE", type=_output_path, action="append", default=[],
        help="also write a .txt, .json, .srt or .vtt file; may be given more than once")  # fmt: skip
    add("--timestamps", action="store_true", help="start each printed line with its times")
    add = parser.add_argument_group("transcription").add_argument
    add("-l", "--language", dest="languages", metavar="LANGUAGE", type=_languages, default=(),
        help="such as en or French, or several with commas to detect among them (default: detect)")  # fmt: skip
    add("--language_per_turn", action="store_true", help="detect the language anew at each turn")
    add("-t", "--translate", action="store_true", help="translate into English")
    add("--prompt", metavar="TEXT", help="text in the style and on the subject of the speech")
    add("--hotwords", metavar="TEXT", help="names and terms to expect")
    add("-m", "--model", help="such as small or turbo (default: the server's)")
    add("--latency", choices=LATENCIES, help="how soon text is final (default: the server's)")
    add = parser.add_argument_group("server").add_argument
    add("--url", help=f"default: {DEFAULT_URL} if a server runs there, or else the model in this process")
    add("--api_key", metavar="KEY", help=f"or set {API_KEY_VARIABLE}, which other users of this machine cannot see")
    add("--retry_seconds", metavar="SECONDS", type=float, default=RETRY_SECONDS,
        help="how long to wait for a server or live source that is gone or full (default: %(default)g)")  # fmt: skip


def _languages(text: str) -> tuple[str, ...]:
    try:
        return tuple(filter(None, map(language_code, text.split(","))))
    except OptionError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _output_path(text: str) -> Path:
    """Check an output path at the start, so that a mistake does not show only after an hour of speech."""
    path = Path(text)
    if path.suffix[1:].lower() not in FORMATS:
        raise argparse.ArgumentTypeError(f"{text} must end in {', '.join(f'.{form}' for form in FORMATS)}")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {path.parent}")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write {text}")
    return path


def stream_options(arguments: argparse.Namespace, live: bool) -> Options:
    """Build the options from the flags. A flag sets the option of the same name."""
    values = {each.name: getattr(arguments, each.name) for each in fields(Options) if hasattr(arguments, each.name)}
    if len(arguments.languages) == 1:
        values |= {"language": arguments.languages[0], "languages": ()}
    word_timestamps = any(path.suffix.lower() != ".txt" for path in arguments.output)
    return Options(**values, word_timestamps=word_timestamps, live=live)


@contextmanager
def connected(arguments: argparse.Namespace, display: Display, live: bool) -> Iterator[Transcriber]:
    with ExitStack() as resources:
        url, model = arguments.url, arguments.model
        if url is None and _is_listening(DEFAULT_URL):
            url = DEFAULT_URL
        elif url is None:
            display.note(f"No server at {DEFAULT_URL}, so the model runs in this process.")
            from whisper_live.server.embedded import embedded_server  # The server takes long to import.

            url, model = resources.enter_context(embedded_server(model)), None
        options = replace(stream_options(arguments, live), model=model)
        api_key = arguments.api_key or api_key_from_environment()
        yield resources.enter_context(Transcriber(url, options, api_key=api_key, retry_seconds=arguments.retry_seconds))


def _is_listening(url: str) -> bool:
    address = parse_uri(url)
    with suppress(OSError), socket.create_connection((address.host, address.port), timeout=2):
        return True
    return False


def transcribe_and_show(
    transcriber: Transcriber,
    chunks: Iterable[Samples],
    display: Display,
    outputs: Sequence[Path],
    finish: Callable[[], None] | None,
    greeting: str | None,
) -> int:
    """Print the text as it comes, and write the files even after an error. The first Ctrl-C calls `finish`, if any."""
    segments: list[Segment] = []
    completed = False
    try:
        with display, _stop_on_signals(finish, display):
            if greeting:
                display.note(greeting)
            for event in transcriber.stream(chunks):
                if isinstance(event, Final):
                    segments.append(event.segment)
                try:
                    display.show(event)
                except OSError:  # The reader of the pipe has exited, or the terminal is closed.
                    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                    if not outputs:
                        return 1
        completed = True
    finally:
        if segments or completed:  # A failure with no text must not overwrite an earlier transcript.
            _write(segments, outputs)
    if not segments:
        display.note("No speech was heard.")
    return 0


def _write(segments: Sequence[Segment], outputs: Sequence[Path]) -> None:
    faults = []
    for path in outputs:
        try:
            path.write_text(render(segments, path.suffix[1:].lower()), encoding="utf-8", errors="replace")
        except OSError as error:
            faults.append(f"cannot write {path}: {error.strerror}")
    if faults:
        raise WhisperLiveError("; ".join(faults))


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
