"""Transcribe the microphone until Ctrl-C, which waits for the last words.

whisper-live listen
whisper-live listen --input_device USB --language de -o notes.txt
"""

import argparse

from whisper_live.cli.client_common import choose_server, transcribe_and_show
from whisper_live.cli.client_flags import add_microphone_arguments, add_shared_arguments, stream_options
from whisper_live.client import Transcriber
from whisper_live.client.devices import Microphone, input_devices
from whisper_live.client.display import Display
from whisper_live.errors import AudioError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_microphone_arguments(parser)
    add_shared_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.list_devices:
        if not (devices := input_devices()):
            raise AudioError("there is no microphone")
        print(*devices, sep="\n")
        return 0
    display = Display(arguments.timestamps)
    microphone = Microphone(arguments.input_device, display.warn)  # Fail before the model is loaded.
    options = stream_options(arguments, live=True)
    with choose_server(arguments, options, display, Transcriber) as connect, connect(None) as transcriber, microphone:
        return transcribe_and_show(
            transcriber, microphone, display, arguments.output, options, microphone.stop, microphone.name
        )
