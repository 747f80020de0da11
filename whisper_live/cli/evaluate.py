"""Measure the errors and the speed of models on your own recordings.

whisper-live evaluate recordings --model base,small
whisper-live evaluate recordings --language en --live --missed_terms terms.txt

Each recording needs a transcript beside it: talk.txt, talk.srt or talk.vtt for talk.mp4.
"""

import argparse
import asyncio
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from whisper_live.api import local_endpoint
from whisper_live.audio import Samples, to_seconds
from whisper_live.cli.client_common import settings_from_environment
from whisper_live.cli.client_flags import add_recognition_arguments, list_flag, names_flag, stream_options
from whisper_live.cli.many_files import DEFAULT_JOBS, media_files
from whisper_live.client import AsyncTranscriber, AudioFile, Final, Notice, Options, Reconnecting
from whisper_live.client.connection import Endpoint
from whisper_live.client.display import Display
from whisper_live.client.outcome import Outcome
from whisper_live.client.outputs import OutputFile, check_writable
from whisper_live.client.sources import paced
from whisper_live.errors import AudioError, ModelError, OptionError, WhisperLiveError
from whisper_live.evaluation import UNITS
from whisper_live.evaluation.references import pair, read_reference
from whisper_live.evaluation.report import Hearing, Report, Trial, build_report
from whisper_live.recognition.hotwords import quoted
from whisper_live.recognition.languages import language_code
from whisper_live.transcripts import full_text
from whisper_live.transcripts.segments import main_language


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.conflict_handler = "resolve"  # --model and --url are declared again below, since they differ here.
    add = parser.add_argument
    add("folders", metavar="FOLDER", type=Path, nargs="+", help="folders of recordings, or single recordings")
    add(
        "--live", dest="is_live", action="store_true", help="play each recording at its own pace, as a microphone would"
    )
    add("--jobs", metavar="N", type=int, help=f"recordings at a time (default: {DEFAULT_JOBS}, or 1 with --live)")
    add("--unit", choices=UNITS, help="what to count (default: characters in scripts without spaces, or else words)")
    add("--worst", metavar="N", type=int, default=3, help="how many recordings to show (default: %(default)s)")
    add("--missed_terms", metavar="FILE", type=Path, help="write the most-missed terms here, for --hotwords_file")
    add("--json", action="store_true", help="print JSON, with every recording's text and differences")
    replace_flag = add_recognition_arguments(parser)
    replace_flag("-m", "--model", dest="models", metavar="MODEL", **list_flag(names_flag),
        help="the models to compare, such as base,small (default: the one that `serve` takes)")  # fmt: skip
    replace_flag("--url", help="use this server's models (default: load each model in this process)")


def run(arguments: argparse.Namespace) -> int:
    """Return 1 if a model, a recording or a transcript failed. The others are still reported."""
    for flag, least in ("jobs", 1), ("worst", 0):
        if getattr(arguments, flag) is not None and getattr(arguments, flag) < least:
            raise OptionError(f"--{flag} must be {least} or more")
    if arguments.missed_terms:
        check_writable(arguments.missed_terms)
    evaluation = _Evaluation(arguments)
    trials: list[Trial] = []
    try:
        for model in arguments.models or [None]:
            try:
                trials.append(evaluation.try_model(model))
            except WhisperLiveError as error:
                if len(arguments.models) < 2:
                    raise
                evaluation.fail(f"{model}: {error}")
    finally:
        if trials:  # The models that have finished are also reported after Ctrl-C.
            _show(evaluation.report(trials), evaluation, arguments)
    return int(bool(evaluation.failures))


def _show(report: Report, evaluation: "_Evaluation", arguments: argparse.Namespace) -> None:
    if arguments.json:
        print(report.as_json(warnings=evaluation.warnings, failures=evaluation.failures))
    else:
        print(*report.lines(arguments.worst), sep="\n")
    if not arguments.missed_terms:
        return
    if not report.missed_terms:
        evaluation.display.note(f"No term was missed, so {arguments.missed_terms} is not written.")
        return
    # The comment also keeps a first term such as "Glossary" from being read as a table's header.
    lines = ["# Most-missed terms. Delete those that are ordinary words."]
    lines += [f"{quoted(each.term)}  # missed {each.missed} of {each.spoken}" for each in report.missed_terms]
    OutputFile(arguments.missed_terms, evaluation.display.warn).save("\n".join(lines) + "\n")


class _Evaluation:
    """The recordings with their transcripts, and whatever has gone wrong with them so far."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._options = stream_options(arguments, arguments.is_live)
        self._language = "en" if self._options.translate else language_code(self._options.language)
        """That of the transcripts, if the flags say."""
        self.display = Display()
        self.warnings: list[str] = []
        self.failures: list[str] = []
        self._references: dict[str, tuple[str, str]] = {}
        for recording, transcript in pair(self._find_recordings(), self._language, self._warn).items():
            try:
                self._references[str(recording)] = str(transcript), read_reference(transcript, self.display.note)
            except OptionError as error:
                self.fail(str(error))
        if not self._references:
            folders = ", ".join(map(str, arguments.folders))
            raise OptionError(f"no recording in {folders} has a readable .txt, .srt or .vtt file of the same name")
        for hotwords in arguments.hotwords_file:
            self.display.note(hotwords.summary)

    def _find_recordings(self) -> list[Path]:
        found: dict[Path, Path] = {}
        for path in self._arguments.folders:
            if not path.exists():
                raise OptionError(f"there is no folder or file {path}")
            for file in media_files(path, self.fail, self.display.note) if path.is_dir() else [path]:
                found.setdefault(file.resolve(), file)
        return list(found.values())

    def try_model(self, model: str | None) -> Trial:
        """Transcribe every recording. Raises WhisperLiveError if the model or the server fails."""
        with self._endpoint(model) as endpoint:
            return asyncio.run(self._hear_all(endpoint, replace(self._options, model=model)))

    def _endpoint(self, model: str | None) -> AbstractContextManager[Endpoint]:
        """A server that happens to run here is not used, since it may have other models and other work."""
        if self._arguments.url is not None:
            return nullcontext(Endpoint(self._arguments.url, self._arguments.api_key))
        return local_endpoint(model, **settings_from_environment())

    async def _hear_all(self, endpoint: Endpoint, options: Options) -> Trial:
        # An empty stream makes a server load the model, which must not count towards the time.
        outcome, _ = await self._transcribe(endpoint, options, iter(()))
        trial = Trial(options.model or outcome.origin["model"])
        if outcome.origin["options"].get("redact"):
            self._warn("only the model's text is redacted, not your transcripts, and what it loses counts as errors")
        waiting, display = iter(list(self._references)), Display()
        display.show_progress_bar(trial.model, len(self._references))

        async def work() -> None:
            for name in waiting:
                try:
                    trial.hearings[name] = await self._hear(endpoint, options, name)
                except AudioError as error:
                    del self._references[name]  # No other model can read it either.
                    self.fail(str(error))
                display.set_progress(len(trial.hearings))

        self.display, began = display, time.monotonic()
        display.note(f"Transcribing with {trial.model}.")
        with display:
            await asyncio.gather(
                *(work() for _ in range(self._arguments.jobs or (1 if options.live else DEFAULT_JOBS)))
            )
        trial.took_s = time.monotonic() - began
        if not trial.hearings:
            raise AudioError("no recording could be read")
        return trial

    async def _hear(self, endpoint: Endpoint, options: Options, name: str) -> Hearing:
        length = 0

        def counted(file: AudioFile) -> Iterator[Samples]:
            nonlocal length
            for chunk in paced(file) if options.live else file:
                length += len(chunk)
                yield chunk

        with await asyncio.to_thread(AudioFile, name) as file:
            outcome, lags_s = await self._transcribe(endpoint, options, counted(file))
        for warning in filter(None, [file.other_tracks_warning, *file.warnings]):
            self._warn(warning)
        return Hearing(full_text(outcome.finals), main_language(outcome.finals), to_seconds(length), lags_s)

    async def _transcribe(
        self, endpoint: Endpoint, options: Options, chunks: Iterator[Samples]
    ) -> tuple[Outcome, list[float]]:
        """Return the result, and how long after its speech each final came if the chunks are paced."""
        outcome, lags_s = Outcome(options, {}), []
        async with AsyncTranscriber(endpoint, options, retry_seconds=self._arguments.retry_seconds) as transcriber:
            began = time.monotonic()
            async for event in transcriber.stream(chunks):
                outcome.add(event)
                match event:
                    case Final(segment):
                        lags_s.append(max(time.monotonic() - began - segment.end, 0))
                    case Notice(message) | Reconnecting(message):
                        self._warn(message)
        if fault := outcome.stand_in_fault:
            raise ModelError(fault)
        return outcome, lags_s

    def report(self, trials: list[Trial]) -> Report:
        return build_report(self._references, trials, self._options.live, self._language, self._arguments.unit)

    def _warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            self.display.warn(message)

    def fail(self, message: str) -> None:
        self.failures.append(message)
        self.display.note(f"Failed: {message}", "red")
