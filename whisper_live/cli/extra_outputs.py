"""What `transcribe` writes beside the text, once a file is done: its redacted audio."""

import argparse
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from whisper_live.audio import Samples
from whisper_live.audio.activity import STEP_S, Activity
from whisper_live.client import AudioFile, Options
from whisper_live.client.display import Display
from whisper_live.client.outcome import Outcome
from whisper_live.client.redacted_audio import (
    check_redacted_audio,
    check_redaction,
    silenced_steps,
    write_redacted_audio,
)
from whisper_live.errors import OptionError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--redacted_audio", metavar="FILE", type=Path,
        help="also write the recording, silent where --redact removes text: .wav, .flac, .mp3 or .ogg")  # fmt: skip


class ExtraOutputs:
    def __init__(self, arguments: argparse.Namespace, file: AudioFile, options: Options) -> None:
        """Raises OptionError if the flags ask for what cannot be written."""
        self._file, self._audio_path, self._activity = file, arguments.redacted_audio, Activity()
        if self._audio_path:
            if not options.redact:
                raise OptionError("--redacted_audio needs --redact, which says what to silence")
            _check_source(Path(arguments.sources[0]), self._audio_path, "--redacted_audio")
            check_redaction(options, "--redacted_audio")
            check_redacted_audio(self._audio_path, file)

    def hear(self, chunks: Iterable[Samples]) -> Iterable[Samples]:
        return self._activity.hear(chunks) if self._audio_path else chunks

    def write(self, outcome: Outcome, display: Display) -> None:
        """Raises WhisperLiveError."""
        if not self._audio_path:
            return
        silenced = silenced_steps(outcome.finals, self._activity)
        with self._file.reopened(None) as file:
            write_redacted_audio(self._audio_path, file, silenced, display.warn)
        display.note(f"{silenced.any(axis=0).sum() * STEP_S:.1f} s are silenced in {self._audio_path}.")


def _check_source(source: Path, output: Path, flag: str) -> None:
    with suppress(OSError):  # A URL may be too long for a path.
        if source.is_file() and str(source) != "-":
            if output.exists() and output.samefile(source):
                raise OptionError(f"{flag} would overwrite the recording: give another name")
            return
    raise OptionError(f"{flag} reads the recording twice, so it needs a file: save the stream first")
