"""All of `whisper-live dictate` but --toggle."""

import argparse
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from whisper_live.audio import to_samples
from whisper_live.audio.vad import Vad
from whisper_live.cli.client_common import Server, choose_server, list_devices, stop_on_signals
from whisper_live.cli.client_flags import add_microphone_arguments, add_recognition_arguments, stream_options
from whisper_live.client import AudioFile, Event, Options, Progress
from whisper_live.client.display import Display
from whisper_live.client.events import ServerError
from whisper_live.client.recording import rescue_audio
from whisper_live.client.sources import to_pcm
from whisper_live.dictation.commands import commands_for
from whisper_live.dictation.keyboard import DesktopError, on_wayland, open_keyboard, watch_key
from whisper_live.dictation.pauses import SERVER_VAD
from whisper_live.dictation.recorder import Recorder, Recording
from whisper_live.dictation.toggle import serve_toggles
from whisper_live.dictation.typist import Typist
from whisper_live.errors import OptionError

_DEFAULT_KEY = "F9"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--key", help=f"the key to hold or tap, such as Pause or ctrl+alt+d (default: {_DEFAULT_KEY})")
    add("--print", action="store_true", help="write each dictation to standard output, and type nothing")
    add("--input", metavar="FILE", help="take this recording as the only dictation, in place of the microphone")
    add("--no_sound", action="store_true", help="play no tone when the microphone opens and closes")
    add_microphone_arguments(parser)
    add_recognition_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.list_devices:
        list_devices()
        return 0
    if arguments.input and (arguments.key or arguments.no_sound or arguments.input_device is not None):
        raise OptionError("--key, --no_sound and --input_device go with the microphone, not with --input")
    display = Display()
    options = stream_options(arguments, live=not arguments.input)
    # Only a given language gets its commands as hotwords, since "comma" could replace the French "comme".
    hotwords = [str(options.hotwords or ""), *commands_for(options.language).hotwords]
    options = replace(
        options,
        hotwords=", ".join(filter(None, hotwords)) or None,
        word_timestamps=True,  # They show where the pauses lie, back to which "scratch that" erases.
        extra={"vad_parameters": SERVER_VAD} if arguments.use_vad else {},
    )
    vad = Vad() if arguments.use_vad else None
    return (_dictate_file if arguments.input else _dictate_live)(arguments, options, vad, display)


def _dictate_file(arguments: argparse.Namespace, options: Options, vad: Vad | None, display: Display) -> int:
    typist, recording = _typist(arguments, options, None, display), Recording(vad)
    with (
        AudioFile(arguments.input) as file,
        choose_server(arguments, options, display) as server,
        server.connect(file) as transcriber,
    ):
        typist.take(transcriber.stream(recording.shortened(file)), recording)
    for warning in file.warnings:
        display.warn(warning)
    return int(typist.failed or not (typist.types or arguments.print))


def _dictate_live(arguments: argparse.Namespace, options: Options, vad: Vad | None, display: Display) -> int:
    recorder = Recorder(arguments.input_device, vad, display, sounds=not arguments.no_sound)
    key = arguments.key or (None if on_wayland() else _DEFAULT_KEY)
    with ExitStack() as stack:
        stack.callback(recorder.close)
        stack.enter_context(serve_toggles(recorder.toggle))
        try:
            if key:
                stack.enter_context(watch_key(key, recorder.on_key))
        except DesktopError as error:
            if arguments.key:
                raise
            display.warn(f"{error}, so {key} does nothing")
            key = None
        typist = _typist(arguments, options, key, display)
        server = stack.enter_context(choose_server(arguments, options, display))
        with server.connect():  # A wrong address, key or option should show now, and not after the first dictation.
            pass
        stack.enter_context(stop_on_signals(recorder.close, display))
        how = f"Hold {key} and speak, or tap it" if key else "Run `whisper-live dictate --toggle`"
        display.note(f"Ready. {how} to start and to stop. Ctrl-C quits.")
        for recording in recorder:
            try:
                typist.take(_events(server, recording, recorder, display), recording)
            except ServerError as error:
                display.warn(str(error))
    return 0


def _typist(arguments: argparse.Namespace, options: Options, key: str | None, display: Display) -> Typist:
    keyboard = None
    if not arguments.print:
        try:
            keyboard = open_keyboard(key, display.warn)
        except DesktopError as error:
            display.warn(f"{error}, so the text is printed")
    spellings = " ".join([str(options.hotwords or ""), *options.replace.values()])
    return Typist(keyboard, display, names=set(re.findall(r"[\w'-]+", spellings)))


def _events(server: Server, recording: Recording, recorder: Recorder, display: Display) -> Iterator[Event]:
    """Transcribe a recording. If the server fails for good, the audio that got no text is saved."""
    final_s = 0.0
    try:
        with server.connect() as transcriber:
            for event in transcriber.stream(recording):
                if isinstance(event, Progress):
                    final_s = event.final_until
                yield event
    except (ServerError, KeyboardInterrupt) as failure:
        recorder.stop(only=recording)
        if isinstance(failure, ServerError) or display.reconnecting:
            audio = np.frombuffer(b"".join(map(to_pcm, recording.kept)), "<i2")
            rescue_audio(audio[to_samples(final_s) :], Path(tempfile.gettempdir()), server.options, display.warn)
        raise
