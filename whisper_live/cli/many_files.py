"""`whisper-live transcribe --output_dir`: transcribes files and folders, several files at a time, with one model."""

import argparse
import asyncio
import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from whisper_live.audio import Samples, headerless
from whisper_live.audio.activity import Activity
from whisper_live.audio.files import is_url
from whisper_live.cli.client_common import Server, choose_server, open_source
from whisper_live.cli.client_flags import local_flags, stream_options, subtitle_style
from whisper_live.cli.output_folder import OutputFolder, Recording
from whisper_live.client import AsyncTranscriber, AudioFile, Notice, Progress, Ready, Reconnecting, Segment
from whisper_live.client.display import Display
from whisper_live.client.events import ServerError
from whisper_live.client.options import Options
from whisper_live.client.outcome import Outcome, heading_of
from whisper_live.client.redacted_audio import (
    AUDIO_FORMATS,
    check_redacted_audio,
    check_redaction,
    find_silences,
    write_redacted_audio,
)
from whisper_live.client.sources import read_file
from whisper_live.errors import AudioError, OptionError, WhisperLiveError
from whisper_live.transcripts import FORMATS

DEFAULT_JOBS = 8
_MEDIA_EXTENSIONS = (
    "3g2 3gp aac ac3 aif aifc aiff al amr ape asf au avi caf dts dv eac3 f4v flac flv g722 gsm m2ts m4a m4b m4v mka "
    "mkv mov mp2 mp3 mp4 mpeg mpg mpga mts mxf oga ogg ogv opus ra rm sln sph spx ts tta ul vob w64 wav weba webm wma "
    "wmv wv"
)


def run(sources: Sequence[str], arguments: argparse.Namespace) -> int:
    """Return 1 if any file failed. A failure of the server itself is raised, since it would fail every file."""
    for source in sources:
        if source == "-" or is_url(source):
            raise OptionError("--output_dir takes files and folders: use -o for a URL or standard input")
    display, options = Display(), stream_options(arguments, live=False)
    if arguments.redacted_audio:
        check_redaction(options, "--redacted_audio")
        _check_audio_folder(arguments.redacted_audio, sources)
    formats = list(arguments.formats or ["txt"])
    formats += [f"{language}.{form}" for language in arguments.translate_to for form in formats]
    choices, style = _affecting_text(options, arguments), subtitle_style(arguments)
    folder = OutputFolder(arguments.output_dir, formats, choices, display.warn, style)
    batch = _Batch(arguments, options, folder, display)
    names = folder.assign_names(batch.find_recordings([Path(source) for source in sources]))
    if not names and not batch.failed:
        raise AudioError(f"there are no audio or video files in {', '.join(sources)}")
    missing = {recording: folder.missing_formats(recording, name) for recording, name in names.items()}
    lacks_audio = {each for each, name in names.items() if (path := batch.audio_path(each, name)) and not path.exists()}
    if todo := {each: name for each, name in names.items() if missing[each] or each in lacks_audio}:
        if earlier := sorted(set().union(*missing.values()).difference(formats)):
            display.note(f"Earlier outputs are written again with the redaction: {', '.join(earlier)}.")
            options = replace(options, word_timestamps=True)
        with choose_server(arguments, options, display) as server, display:
            asyncio.run(batch.transcribe_all(todo, server))
    if leftovers := folder.leftovers(names):
        fault = "may hold text that is not redacted" if options.redact else "were made with other flags"
        display.warn(f"these earlier files {fault}: {', '.join(map(str, leftovers))}")
    display.note(f"{batch.done} transcribed, {len(names) - len(todo)} already done, {batch.failed} failed.")
    return int(batch.failed > 0)


def _check_audio_folder(folder: Path, sources: Sequence[str]) -> None:
    """Raise OptionError if the copies could replace recordings, or be taken for recordings by the next run."""
    place = folder.resolve()
    for source in map(Path, sources):
        path = source.resolve()
        if path.is_relative_to(place) or (path.is_dir() and place.is_relative_to(path)):
            raise OptionError(
                f"--redacted_audio needs a folder apart from the recordings, but {folder} overlaps {source}"
            )


def _affecting_text(options: Options, arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the choices whose change makes an output stale. The journal holds their hash."""
    values = asdict(options) | {"audio_track": arguments.audio_track} | local_flags(arguments)
    values["known_speakers"] = {name: hashlib.sha256(clip).hexdigest() for name, clip in arguments.known_speakers}
    values["redacted_audio"] = arguments.redacted_audio and str(arguments.redacted_audio.resolve())
    # Only options that are set count, so that one added in a later version does not make all outputs stale.
    defaults = asdict(Options(live=False, word_timestamps=options.word_timestamps))
    return {name: value for name, value in values.items() if value != defaults.get(name)}


def media_files(top: Path, fail: Callable[[str], None], note: Callable[[str], None]) -> Iterator[Path]:
    """Yield the media files under `top`, leaving out hidden ones, and say which other kinds were passed over."""
    media = {*_MEDIA_EXTENSIONS.split(), *(each[1:] for each in headerless.EXTENSIONS)}
    ignored, visited = Counter[str](), set[Path]()
    for folder, subfolders, names in os.walk(
        top, onerror=lambda error: fail(f"cannot open {error.filename}: {error.strerror}"), followlinks=True
    ):
        if (real := Path(folder).resolve()) in visited:  # A link has led back to a folder that was already read.
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            if (extension := path.suffix[1:].lower()) in media:
                yield path
            elif extension not in (*FORMATS, "bak"):
                ignored[path.suffix.lower() or "with no extension"] += 1
    if ignored:
        kinds = ", ".join(f"{count} {kind}" for kind, count in ignored.most_common())
        note(f"Other files in {top} are left out unless you name them: {kinds}.")


class _Batch:
    def __init__(self, arguments: argparse.Namespace, options: Options, folder: OutputFolder, display: Display) -> None:
        self._arguments, self._options, self._folder, self._display = arguments, options, folder, display
        self.done = self.failed = 0
        self._finished_count = self._total_count = 0
        self._finished_bytes = 0.0
        self._open_streams = 0
        self._stream_ended = asyncio.Event()

    def find_recordings(self, paths: Sequence[Path]) -> list[Recording]:
        """Return each file once, with its place under the deepest folder that holds all of `paths`."""
        absolute = {Path(os.path.abspath(path)): path for path in paths}  # noqa: PTH100  Links keep their own names.
        folders = [each if each.is_dir() else each.parent for each in absolute if each.exists()]
        root, files = None, {}
        with suppress(ValueError):  # The paths are on different drives, or none exists.
            root = Path(os.path.commonpath(folders))
        for whole, path in absolute.items():
            for file in media_files(path, self._fail, self._display.note) if path.is_dir() else [path]:
                files[whole / file.relative_to(path)] = file
        recordings = []
        for whole, file in files.items():
            try:
                if file.exists() and not file.is_file():
                    self._fail(f"{file} is not a regular file")
                    continue
                base = root if root and whole.is_relative_to(root) else whole.anchor
                recordings.append(Recording.read(file, whole.relative_to(base)))
            except OSError as error:
                self._fail(f"cannot open {file}: {error.strerror}")
        return recordings

    def audio_path(self, recording: Recording, name: str) -> Path | None:
        """Return where the redacted copy goes, if one is asked for. It keeps its format if we can write that."""
        if (folder := self._arguments.redacted_audio) is None:
            return None
        extension = recording.path.suffix[1:].lower()
        return Path(folder, f"{name}.{extension if extension in AUDIO_FORMATS else 'wav'}")

    async def transcribe_all(self, names: dict[Recording, str], server: Server) -> None:
        # The largest go first, so that the run does not end with one long file that cannot fill the hardware.
        queue = iter(sorted(names, key=lambda recording: -recording.size_bytes))
        self._total_count = len(names)
        self._display.show_progress_bar(f"{len(names)} files", sum(recording.size_bytes for recording in names))

        async def work() -> None:
            for recording in queue:
                await self._transcribe_and_save(recording, names[recording], server)

        await asyncio.gather(*(work() for _ in range(min(self._arguments.jobs or DEFAULT_JOBS, len(names)))))

    async def _transcribe_and_save(self, recording: Recording, name: str, server: Server) -> None:
        accepted, counted_share = False, 0.0

        def advance(share: float) -> None:
            nonlocal accepted, counted_share
            share = min(max(share, counted_share), 1)
            self._finished_bytes += (share - counted_share) * recording.size_bytes
            accepted, counted_share = True, share
            self._display.set_progress(self._finished_bytes)

        async def hear(chunks: Iterator[Samples], options: Options) -> Outcome:
            """While the server is full, wait for one of this run's other files to end."""
            while not (outcome := await self._transcribe(file, chunks, server.connect_async(file, options), advance)):
                if self._open_streams:
                    self._stream_ended.clear()
                    await self._stream_ended.wait()
            return outcome

        async def hear_again(chunks: Iterator[Samples], options: Options) -> list[Segment]:
            return (await hear(chunks, options)).finals

        try:
            await asyncio.to_thread(self._folder.prepare, recording, name)
            with await asyncio.to_thread(open_source, recording.path, self._arguments, self._display) as file:
                chunks, activity = read_file(file, self._options.separate_channels), Activity()
                if audio_path := self.audio_path(recording, name):
                    with suppress(OSError):  # The check names the fault.
                        audio_path.parent.mkdir(parents=True, exist_ok=True)
                    check_redacted_audio(audio_path, file)
                    chunks = activity.hear(chunks)
                outcome = await hear(chunks, server.options)
            for warning in file.warnings:
                self._display.warn(warning)
            if audio_path:  # It comes first, since the transcripts mark the recording as done.
                silenced = await find_silences(file, outcome, activity, hear_again)
                await asyncio.to_thread(write_redacted_audio, audio_path, file, silenced, self._display.warn)
            for report in await asyncio.to_thread(self._folder.save, recording, name, outcome):
                self._display.note(report)
            if faults := list(filter(None, [outcome.stand_in_fault, *outcome.faults])):
                raise WhisperLiveError(f"{'; '.join(faults)}, so the next run will do it again")
        except WhisperLiveError as error:
            if isinstance(error, ServerError) and not accepted:
                raise
            self._fail(str(error) if str(recording.path) in str(error) else f"{recording.path}: {error}")
            self._finished_count += 1
        else:
            self.done, self._finished_count = self.done + 1, self._finished_count + 1
            remark = "" if outcome.finals else " (no speech was heard)"
            self._display.note(f"[{self._finished_count}/{self._total_count}] {recording.path}{remark}")
        advance(1)

    async def _transcribe(
        self,
        file: AudioFile,
        chunks: Iterator[Samples],
        transcriber: AsyncTranscriber,
        advance: Callable[[float], None],
    ) -> Outcome | None:
        """Return None, with the file unread, if the server is full and this run's other files may be the reason."""
        outcome, refused = Outcome(self._options, heading_of(file.name, live=False)), False
        self._open_streams += 1
        try:
            async with transcriber:
                if isinstance(first := await anext(transcriber), Ready):
                    advance(0)
                elif refused := self._open_streams > 1:
                    return None
                self._display.show(first)
                outcome.add(first)
                async for event in transcriber.stream(chunks):
                    outcome.add(event)
                    match event:
                        case Ready():
                            advance(0)
                        case Progress(final_until, transcribed_until) if file.duration_seconds:
                            advance((transcribed_until or final_until) / file.duration_seconds)
                        case Notice(message) | Reconnecting(message):
                            self._display.warn(f"{file.name}: {message}")
        finally:
            self._open_streams -= 1
            if not refused:
                self._stream_ended.set()
        return outcome

    def _fail(self, message: str) -> None:
        self.failed += 1
        self._display.note(f"Failed: {message}", "red")
