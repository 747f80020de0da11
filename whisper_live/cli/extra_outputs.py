"""What `transcribe` writes beside the text, once a file is done: its redacted audio, and the page that explains it."""

import argparse
import asyncio
import os
from collections.abc import Iterable
from pathlib import Path

from whisper_live.audio import Samples
from whisper_live.audio.activity import STEP_S, Activity
from whisper_live.cli.client_common import Server
from whisper_live.cli.client_flags import AUDIO_FLAGS
from whisper_live.client import AudioFile, Final, Options, Segment
from whisper_live.client.display import Display
from whisper_live.client.explain.page import Explanation
from whisper_live.client.outcome import Outcome
from whisper_live.client.outputs import OutputFile, check_writable
from whisper_live.client.redacted_audio import (
    check_redacted_audio,
    check_redaction,
    find_silences,
    silenced_audio,
    silenced_steps,
    write_redacted_audio,
)
from whisper_live.errors import OptionError
from whisper_live.recognition.trace import Trace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--redacted_audio", metavar="FILE", type=Path,
        help="also write the recording, silent where --redact removes text: .wav, .flac, .mp3 or .ogg; "
        "with --output_dir, name a folder")  # fmt: skip
    add("--explain", metavar="FILE.html", type=Path,
        help="also write a page that shows how the sound became text; the model then runs in this process")  # fmt: skip


class ExtraOutputs:
    def __init__(self, arguments: argparse.Namespace, file: AudioFile, options: Options) -> None:
        """Raises OptionError if the flags ask for what cannot be written."""
        self._file, self._activity = file, Activity()
        self._audio_path, self._page_path = arguments.redacted_audio, arguments.explain
        self.traces: list[Trace] | None = [] if self._page_path else None
        """With --explain: where the model's process must record each channel."""
        for flag in AUDIO_FLAGS:
            if path := getattr(arguments, flag):
                _check_source(arguments, path, f"--{flag}")
                if options.redact or flag == "redacted_audio":
                    check_redaction(options, f"--{flag}")
        if self._audio_path:
            check_redacted_audio(self._audio_path, file)
        if self._page_path:
            if arguments.url is not None or options.broadcast:
                raise OptionError("--explain watches a model in this process, so it goes without --url and --broadcast")
            if self._page_path.suffix.lower() not in (".html", ".htm"):
                raise OptionError(f"--explain writes a page, so {self._page_path} must end in .html")
            check_writable(self._page_path)

    def hear(self, chunks: Iterable[Samples]) -> Iterable[Samples]:
        return self._activity.hear(chunks) if self._audio_path or self._page_path else chunks

    def write(self, outcome: Outcome, display: Display, server: Server) -> None:
        """Raises WhisperLiveError."""
        if not (self._audio_path or self._page_path):
            return

        async def transcribe(chunks: Iterable[Samples], options: Options) -> list[Segment]:
            async with server.connect_async(self._file, options) as transcriber:
                return [event.segment async for event in transcriber.stream(chunks) if isinstance(event, Final)]

        traces = self.traces and list(self.traces)  # A second hearing adds its own.
        if outcome.options.redact:
            silenced = asyncio.run(find_silences(self._file, outcome, self._activity, transcribe))
        else:
            silenced = silenced_steps(outcome.finals, self._activity)
        if self._audio_path:
            write_redacted_audio(self._audio_path, self._file, silenced, display.warn)
            display.note(f"{silenced.any(axis=0).sum() * STEP_S:.1f} s are silenced in {self._audio_path}.")
        if traces is not None:
            self._activity.levels[silenced] = self._activity.probabilities[silenced] = 0
            warnings = [*outcome.notices, *self._file.warnings]
            explanation = Explanation(outcome.origin, outcome.finals, traces, self._activity, warnings)
            with self._file.reopened(None) as file:
                page = explanation.page(silenced_audio(file, silenced, outcome.options.separate_channels))
            # As bytes, because another line ending would change the hash by which the page's script may run.
            OutputFile(self._page_path, display.warn, bool(outcome.options.redact)).save(page.encode())


def _check_source(arguments: argparse.Namespace, output: Path, flag: str) -> None:
    [source] = arguments.sources
    if source == "-" or not os.path.isfile(source):  # noqa: PTH113  Path.is_file raises for a very long URL.
        raise OptionError(f"{flag} reads the recording twice, so it needs a file: save the stream first")
    if arguments.realtime:
        raise OptionError(f"{flag} does not go with --realtime")
    if output.exists() and output.samefile(source):
        raise OptionError(f"{flag} would overwrite the recording: give another name")
