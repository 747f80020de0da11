"""The steps that `listen` and `transcribe` share: the choice of a server, signals, and showing and saving the text."""

import argparse
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, BinaryIO

from whisper_live.audio import Samples
from whisper_live.cli.client_flags import local_flags
from whisper_live.client import AsyncTranscriber, AudioFile, Event, Final, Options, Transcriber, Translation
from whisper_live.client.connection import Endpoint
from whisper_live.client.devices import input_devices
from whisper_live.client.discovery import find_server
from whisper_live.client.display import Display
from whisper_live.client.events import ServerError
from whisper_live.client.options import DEFAULT_URL
from whisper_live.client.outcome import Outcome
from whisper_live.client.outputs import OutputFiles
from whisper_live.client.recording import rescue_audio
from whisper_live.client.signals import handling_stop_signals
from whisper_live.errors import AudioError, OptionError, WhisperLiveError
from whisper_live.recognition.trace import Trace
from whisper_live.transcripts import Segment, SubtitleStyle, printable

_SAVE_PAUSE_FACTOR = 10
"""Saving takes at most about a tenth of the time that a recording is being transcribed."""


@dataclass(frozen=True, slots=True)
class Server:
    """Makes a command's transcribers, each for a file or else for the microphone."""

    endpoint: Endpoint
    options: Options
    retry_seconds: float | None

    def connect(self, file: AudioFile | None = None) -> Transcriber:
        return Transcriber(self.endpoint, _fitted(self.options, file), retry_seconds=self.retry_seconds)

    def connect_async(self, file: AudioFile, options: Options) -> AsyncTranscriber:
        return AsyncTranscriber(self.endpoint, _fitted(options, file), retry_seconds=self.retry_seconds)


def _fitted(options: Options, file: AudioFile | None) -> Options:
    return replace(options, channels=file.channel_count) if file and options.separate_channels else options


@contextmanager
def choose_server(
    arguments: argparse.Namespace, options: Options, display: Display, traces: list[Trace] | None = None
) -> Iterator[Server]:
    """Use `--url`, our server on this machine, or else a model in this process.

    With `traces`, the model runs in this process, and adds a Trace for each channel.
    """
    for hotwords in arguments.hotwords_file:
        display.note(hotwords.summary)
    settings = local_flags(arguments) | ({} if traces is None else {"traces": traces})
    if arguments.url is not None:
        yield Server(Endpoint(arguments.url, arguments.api_key), options, arguments.retry_seconds)
    elif not settings and (found := find_server(DEFAULT_URL, arguments.api_key)):
        display.note(f"Using the server at {found.name} (whisper-live {printable(found.version)}).")
        yield Server(found, options, arguments.retry_seconds)
    elif options.broadcast:
        raise OptionError("--broadcast needs a server for the audience to reach: start `whisper-live serve` first")
    else:
        if not settings:
            display.note(f"No whisper-live server answers at {DEFAULT_URL}, so the model runs in this process.")
        from whisper_live.api import local_endpoint  # The server takes long to import.

        with local_endpoint(options.model, **settings_from_environment() | settings) as endpoint:
            yield Server(endpoint, options, arguments.retry_seconds)


def settings_from_environment() -> dict[str, Any]:
    """Return what `serve` would take from WHISPER_LIVE_* variables for its models and its hardware."""
    from whisper_live.cli.flags import add_flags
    from whisper_live.server.settings import ServerSettings

    topics = {each.name: each.metadata["option"].topic for each in fields(ServerSettings) if "option" in each.metadata}
    names = {name for name, topic in topics.items() if topic in ("models", "hardware")} - {"model", "workers"}
    add_flags(parser := argparse.ArgumentParser(), ServerSettings, only=names | {"full_window"})
    return vars(parser.parse_args([]))


def list_devices() -> None:
    if not (devices := input_devices(Display().note)):
        raise AudioError("there is no microphone")
    print(*devices, sep="\n")


def source_named(name: str) -> str | BinaryIO:
    """Return a path or a URL as it is, and standard input for "-"."""
    if name != "-":
        return name
    if os.isatty(0):
        raise OptionError("name a file or a URL, or pipe audio in (see --help)")
    # Python cannot close sys.stdin at exit while a thread is reading it, so the descriptor is opened again.
    return open(0, "rb", closefd=False)


def open_source(source: str | Path | BinaryIO, arguments: argparse.Namespace, display: Display) -> AudioFile:
    """Open what the command was given, and tell the user about other audio tracks."""
    name = None if isinstance(source, str | Path) else "standard input"
    trust = {"verify_tls": arguments.verify_tls, "ca_file": arguments.ca_file}
    file = AudioFile(source, name, track=arguments.audio_track, **trust)
    if file.other_tracks_warning:
        display.note(
            f"Reading audio track {file.track} of {file.name}. --audio_track chooses among: {'; '.join(file.tracks)}."
        )
    if getattr(arguments, "separate_channels", False) and file.channel_count == 1:
        display.warn(f"{file.name} has only one channel, so there are none to separate")
    return file


def write_outputs(
    paths: Sequence[Path], segments: Sequence[Segment], origin: dict[str, Any], style: SubtitleStyle, display: Display
) -> None:
    """Save a finished text, and say which cues break a limit."""
    files = OutputFiles(paths, display.warn, style=style, origin=origin)
    for segment in segments:
        files.add(Final(segment))
    files.save(origin, last=True)
    for report in files.limit_reports():
        display.note(report)


def transcribe_and_show(
    transcriber: Transcriber,
    chunks: Iterable[Samples],
    display: Display,
    outputs: tuple[Path, ...],
    outcome: Outcome,
    finish: Callable[[], None] | None,
    live_source: str | None,
    style: SubtitleStyle,
) -> int:
    """Print the text as it comes, each final after it is saved. The first Ctrl-C calls `finish`, if one is given.

    `live_source` names a source that cannot be read again. Raises WhisperLiveError if any of the result is missing.
    """
    options, unprinted, completed = outcome.options, list[Event](), False
    files = OutputFiles(outputs, display.warn, options.translate_to, bool(options.redact), style, outcome.origin)

    def save_and_print() -> bool:
        """Return False if there is nowhere left to put the text."""
        saving_started = time.monotonic()
        if outputs and any(isinstance(event, Final | Translation) for event in unprinted):
            files.save(outcome.origin)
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
        with display, stop_on_signals(finish, display):
            if live_source:
                display.note(f"Listening to {live_source}. Ctrl-C stops.")
            try:
                for event in transcriber.stream(chunks):
                    unprinted.append(event)
                    outcome.add(event)
                    if isinstance(event, Final | Translation):
                        files.add(event)
                    if not transcriber.has_unread_events and not save_and_print():
                        return 1
            finally:
                save_and_print()
        completed = True
    except (ServerError, KeyboardInterrupt) as failure:
        if live_source and (isinstance(failure, ServerError) or display.reconnecting):
            folder = outputs[0].parent if outputs else Path()
            rescue_audio(transcriber.untranscribed_audio, folder, options, display.warn)
        raise
    finally:
        if outcome.finals or completed:  # A failure with no text leaves an earlier transcript in its place.
            files.save(outcome.origin, last=True)
        display.show_how_to_revoke()
    for report in files.limit_reports():
        display.note(report)
    if not outcome.finals:
        display.note("No speech was heard.")
    if faults := outcome.faults:
        raise WhisperLiveError("; ".join(faults))
    return 0


@contextmanager
def stop_on_signals(finish: Callable[[], None] | None, display: Display) -> Iterator[None]:
    def finish_and_say(finish: Callable[[], None]) -> None:
        with suppress(WhisperLiveError, OSError):
            finish()
            if not over.wait(2):
                display.note("Waiting for the last words. Ctrl-C again stops at once.")

    def handle(number: int, _: object) -> None:
        nonlocal finish
        # Whoever sends SIGTERM will soon kill us, so in an outage the audio is saved at once.
        if finish is None or (number != signal.SIGINT and display.reconnecting):
            raise KeyboardInterrupt
        # `finish` runs in a thread, because the code that this signal interrupted may hold locks that it needs.
        threading.Thread(target=finish_and_say, args=[finish], daemon=True).start()
        finish = None

    over = threading.Event()
    try:
        with handling_stop_signals(handle):
            yield
    finally:
        over.set()
