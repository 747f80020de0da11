"""Transcribe files or the microphone, with the flags of WhisperLive's run_client.py.

`whisper-live listen` and `whisper-live transcribe` do more, and send files faster than real time.
"""

import argparse
import signal

from whisper_live.audio.files import AudioFile
from whisper_live.client import ServerError
from whisper_live.client.discovery import find_server
from whisper_live.client.display import Display
from whisper_live.client.options import DEFAULT_PORT, DEFAULT_URL
from whisper_live.client.signals import handling_stop_signals
from whisper_live.compat.client import Terminated, TranscriptionClient


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--port", "-p", type=int, help=f"default: {DEFAULT_PORT}")
    add("--server", "-s", help="default: localhost")
    add("--files", "-f", nargs="+", action="extend", default=[],
        help="to output.srt, output_2.srt and so on (default: the microphone)")  # fmt: skip
    add("--output_file", "-o", default="./output_recording.wav", help="where -r saves (default: %(default)s)")
    add("--model", "-m", default="small", help="default: %(default)s")
    add("--lang", "-l", default="en", help="default: %(default)s")
    add("--translate", "-t", action="store_true", help="translate into English")
    add("--mute_audio_playback", "-a", action="store_true", help="do not play the files")
    add("--save_output_recording", "-r", action="store_true", help="save what the microphone hears")
    add("--enable_translation", action="store_true", help="into --target_language, if the server can")
    add("--target_language", "-tl", default="fr", help="default: %(default)s")
    add("--enable_timestamps", action="store_true", help="start each line with its times")
    add("--n_display_segments", type=int, default=4, help="has no effect: the text scrolls")


def _interrupt(number: int, _: object) -> None:
    raise KeyboardInterrupt if number == signal.SIGINT else Terminated


@handling_stop_signals(_interrupt)
def run(arguments: argparse.Namespace) -> int:
    Display().note("Starting. The server may have to load the model first.")
    for path in arguments.files:
        AudioFile(path).close()  # Report a wrong name now, not after the files before it.
    untranslated = []
    for number, path in enumerate(arguments.files or [None], 1):
        suffix = f"_{number}" if number > 1 else ""
        client = TranscriptionClient(
            *_address(arguments),
            lang=arguments.lang,
            translate=arguments.translate,
            model=arguments.model,
            save_output_recording=arguments.save_output_recording,
            output_recording_filename=arguments.output_file,
            output_transcription_path=f"output{suffix}.srt",
            mute_audio_playback=arguments.mute_audio_playback,
            enable_translation=arguments.enable_translation,
            target_language=arguments.target_language,
            translation_srt_file_path=f"output_translated{suffix}.srt",
            enable_timestamps=arguments.enable_timestamps,
        )
        if path:
            Display().note(f"Listening to {path}, at its own pace. Ctrl-C stops.")
        client(path)
        translated, transcript = client.client.translated_transcript, client.client.transcript
        # A server with no translator gives English in place of the original, and so has no translation beside it.
        in_place = not translated and arguments.target_language.lower().partition("-")[0] in ("en", "english")
        if arguments.enable_translation and len(translated) < len(transcript) and not in_place:
            untranslated.append(f"output{suffix}.srt")
        if client.interrupted:
            break
    if untranslated:
        raise ServerError(f"some text of {', '.join(untranslated)} was not translated into {arguments.target_language}")
    return 0


def _address(arguments: argparse.Namespace) -> tuple[str, int]:
    """Return the host and the port. If neither is given, whatever holds the default port must be our server."""
    if arguments.server is not None or arguments.port is not None:
        return arguments.server or "localhost", arguments.port or DEFAULT_PORT
    if server := find_server(DEFAULT_URL, None):
        return server.address
    raise ServerError(f"no whisper-live server answers at {DEFAULT_URL}: start one, or give --server and --port")
