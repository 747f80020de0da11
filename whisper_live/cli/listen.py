"""Transcribe the microphone, or a whole online meeting, until Ctrl-C, which waits for the last words.

whisper-live listen
whisper-live listen --input_device USB --language de -o notes.txt
whisper-live listen --meeting -o minutes.md --save_audio meeting.wav
"""

import argparse
from dataclasses import replace
from pathlib import Path

from whisper_live.cli.client_common import choose_server, list_devices, transcribe_and_show
from whisper_live.cli.client_flags import (
    add_microphone_arguments,
    add_shared_arguments,
    device_flag,
    stream_options,
    subtitle_style,
)
from whisper_live.client.devices import Microphone
from whisper_live.client.display import Display
from whisper_live.client.meeting import CHANNELS, Meeting
from whisper_live.client.outcome import Outcome, heading_of
from whisper_live.client.outputs import check_writable
from whisper_live.client.recording import recorded
from whisper_live.errors import OptionError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_microphone_arguments(parser)
    parser.add_argument("--loopback_device", metavar="DEVICE", type=device_flag,
        help="with --meeting: where the others are heard, from --list_devices (default: the speakers)")  # fmt: skip
    parser.add_argument("--save_audio", metavar="FILE", type=Path, help="also keep the recording in this .wav file")
    add_shared_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.list_devices:
        list_devices()
        return 0
    display, options = Display(arguments.timestamps), stream_options(arguments, live=True)
    style = subtitle_style(arguments)
    _check_flags(arguments)
    if arguments.meeting:
        options = replace(options, channels=len(CHANNELS))
        options.check_channel_count()
    display.note("Starting. Nothing is recorded yet.")
    # The devices are looked up first, so that a wrong name fails before the model is loaded.
    source = (
        Meeting(arguments.input_device, arguments.loopback_device, display.warn)
        if arguments.meeting
        else Microphone(arguments.input_device, display.warn)
    )
    if arguments.save_audio and options.redact:
        display.warn(f"only the text is redacted, not the recording in {arguments.save_audio}")
    with choose_server(arguments, options, display) as server, server.connect() as transcriber, source:
        path, title = arguments.save_audio, arguments.title or ("Meeting" if arguments.meeting else None)
        chunks = recorded(source, path, display.warn, options.channels) if path else source
        outcome = Outcome(options, heading_of(None, live=True, title=title))
        return transcribe_and_show(
            transcriber, chunks, display, arguments.output, outcome, source.stop, source.name, style
        )


def _check_flags(arguments: argparse.Namespace) -> None:
    if not arguments.meeting and (arguments.channel_names or arguments.loopback_device is not None):
        raise OptionError("--channel_names and --loopback_device go with --meeting: a microphone is one channel")
    if path := arguments.save_audio:
        if path.suffix.lower() != ".wav":
            raise OptionError(f"--save_audio writes WAV, so {path} must end in .wav")
        check_writable(path)
