"""The `--output_dir` of a run over many files: which output belongs to which recording, and which are done."""

import hashlib
import itertools
import json
import os
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from whisper_live.cli.journal import Entry, Journal, WrittenFile
from whisper_live.client.outcome import Outcome
from whisper_live.client.outputs import back_up, check_writable, encoded, write_file
from whisper_live.errors import AudioError, WhisperLiveError, file_errors
from whisper_live.recognition.text import file_name_key
from whisper_live.transcripts import FORMATS
from whisper_live.transcripts.formats import SUBTITLE_FORMATS, limit_report, renderer_for
from whisper_live.transcripts.subtitle_style import DEFAULT_STYLE, SubtitleStyle

_SAMPLED_BYTES = 1 << 16
"""How much of a recording's start, middle and end goes into its fingerprint."""


@dataclass(frozen=True)
class Recording:
    path: Path
    relative_path: Path
    """Its place in the tree that the output folder mirrors."""
    size_bytes: int
    fingerprint: str
    """A hash of a few parts, which quickly tells most recordings apart."""
    stamp: tuple[int, int]
    """When its content and its metadata last changed, in nanoseconds."""

    @classmethod
    def read(cls, path: Path, relative_path: Path) -> "Recording":
        """Raises OSError."""
        status = path.stat()
        size = status.st_size
        digest = hashlib.sha256(str(size).encode())
        with path.open("rb") as file:
            for offset in 0, size // 2, max(size - _SAMPLED_BYTES, 0):
                file.seek(offset)
                digest.update(file.read(_SAMPLED_BYTES))
        return cls(path, relative_path, size, digest.hexdigest()[:32], (status.st_mtime_ns, status.st_ctime_ns))

    @cached_property
    def digest(self) -> str:
        """A hash of all the content, by which it is recognised after it has been moved or copied. Raises AudioError."""
        with file_errors(f"cannot read {self.path}", AudioError), self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]

    @property
    def source(self) -> str:
        return os.path.abspath(self.path)  # noqa: PTH100  Two links to one file are two recordings.


class OutputFolder:
    def __init__(
        self,
        folder: Path,
        formats: Sequence[str],
        options: Mapping[str, Any],
        warn: Callable[[str], None],
        style: SubtitleStyle,
    ) -> None:
        """Create the folder, or raise OptionError. A translation's format has its language in front: "de.srt"."""
        self._folder, self._formats, self._warn = folder, formats, warn
        self._journal = Journal(folder)
        self._options, self._style = options, style
        self._redacts = bool(options.get("redact"))
        self._languages = {form.rpartition(".")[0] for form in formats}

    def assign_names(self, recordings: Sequence[Recording]) -> dict[Recording, str]:
        """Give each recording a name for its outputs that no other has, in any run, and reserve it in the journal.

        The name is the recording's own without its extension. Where that would clash, it keeps the extension.
        """
        with self._journal.locked():
            names = self._free_names(recordings)
            for recording, name in names.items():
                if (entry := self._journal.get(name)) is None:
                    reserved = dict.fromkeys(self._formats, WrittenFile())
                    self._journal.add(Entry(name, recording.source, recording.fingerprint, reserved, recording.stamp))
                elif entry.stamp != recording.stamp and self._is_of(entry, recording):
                    # With the new stamp, the next run need not read the whole recording again.
                    same = replace(entry, source=recording.source, stamp=recording.stamp, digest=recording.digest)
                    self._journal.add(same)
        return names

    def _free_names(self, recordings: Sequence[Recording]) -> dict[Recording, str]:
        entries = self._journal.entries
        stems = Counter(file_name_key(each.relative_path.with_suffix("").as_posix()) for each in recordings)
        by_source = {entry.source: entry.name for entry in entries.values()}
        names = {each: by_source[each.source] for each in recordings if each.source in by_source}
        owners = {self._file_key(entry.name, form): key for key, entry in entries.items() for form in entry.outputs}
        taken = {self._file_key(name, form) for name in names.values() for form in self._formats}
        for recording in (each for each in recordings if each not in names):
            stem, full = recording.relative_path.with_suffix("").as_posix(), recording.relative_path.as_posix()
            for name in itertools.chain([stem, full], (f"{full}.{number}" for number in itertools.count(2))):
                entry = entries.get(key := file_name_key(name))
                free = self._is_of(entry, recording) if entry else name != stem or stems[key] == 1
                # The translation of talk.mp3 and the transcript of talk.de.mp3 would also be one file.
                files = {self._file_key(name, form) for form in self._formats}
                if free and not files & taken and all(owners.get(file, key) == key for file in files):
                    names[recording] = name
                    taken |= files
                    break
        return names

    def missing_formats(self, recording: Recording, name: str) -> list[str]:
        """Return the formats that are still to be written. An output that the user has corrected counts as done.

        With redaction, the formats that earlier runs wrote are written again too, since they show what is now removed.
        """
        outputs = self._outputs_of(recording, name)
        earlier = [
            form
            for form in outputs
            if self._redacts and form.rpartition(".")[0] in self._languages and self.path(name, form).exists()
        ]
        return [
            form
            for form in dict.fromkeys([*self._formats, *earlier])
            if form not in outputs
            or outputs[form].options != self._options_digest(form)
            or _is_cut_off(self.path(name, form), outputs[form].size_bytes)
        ]

    def path(self, name: str, form: str) -> Path:
        return self._folder / f"{name}.{form}"

    def prepare(self, recording: Recording, name: str) -> None:
        """Make the recording's subfolder, and raise OptionError if its outputs cannot be written."""
        _ = recording.digest  # It is taken first, so that a recording that is still growing does not count as done.
        for form in self.missing_formats(recording, name):
            path = self.path(name, form)
            with file_errors(f"cannot write {path}"):
                path.parent.mkdir(parents=True, exist_ok=True)
            check_writable(path)

    def save(self, recording: Recording, name: str, outcome: Outcome) -> list[str]:
        """Write the missing outputs, but no incomplete translation. Those with another fault do not count as done.

        Only an unedited output of the same recording is replaced without a backup, and only by one that has no fault.
        Return a message for each subtitle file with cues that break a limit.
        """
        whole = {tag: some for tag, some in outcome.translations.items() if not outcome.translation_fault(tag)}
        segments = {"": outcome.finals, **whole}
        has_fault = outcome.stand_in_fault or outcome.speaker_fault
        with self._journal.locked():
            outputs = dict(self._outputs_of(recording, name))
            renderers = {
                form: renderer_for(extension, self._style, outcome.origin, segments[language])
                for form in self.missing_formats(recording, name)
                for language, _, extension in [form.rpartition(".")]
                if language in segments
            }
            try:
                if (entry := self._journal.get(name)) and not outputs:
                    self._clear_away(entry, but=renderers)
                for form, renderer in renderers.items():
                    content = renderer.content(outcome.origin, will_grow=False)
                    options = None if has_fault else self._options_digest(form)
                    path, data, earlier = self.path(name, form), encoded(content), outputs.get(form, WrittenFile())
                    expendable = _digest(data), earlier.digest if options or not earlier.options else None
                    if path.is_file() and _digest(path.read_bytes()) not in expendable:
                        back_up(path, self._warn)
                    write_file(path, content)
                    outputs[form] = WrittenFile(len(data), _digest(data), options)
            except OSError as error:
                raise WhisperLiveError(f"cannot write {error.filename or name}: {error.strerror}") from error
            self._journal.add(
                Entry(name, recording.source, recording.fingerprint, outputs, recording.stamp, recording.digest)
            )
        return list(filter(None, (limit_report(each, self.path(name, form)) for form, each in renderers.items())))

    def leftovers(self, names: Mapping[Recording, str]) -> list[Path]:
        """Return the outputs that come from other options. With redaction, add all else that may hold the old text."""
        found = list(self._folder.rglob("*.bak")) if self._redacts else []
        for recording, name in names.items():
            outputs = self._outputs_of(recording, name)
            stale = [form for form, each in outputs.items() if each.options not in (None, self._options_digest(form))]
            current = [form for form, each in outputs.items() if each.options == self._options_digest(form)]
            forms = {*FORMATS, *outputs}.difference(current) if self._redacts else stale
            found += [path for form in forms if (path := self.path(name, form)).exists()]
        return sorted(found)

    def _options_digest(self, form: str) -> str:
        """Return a hash of the choices that an output depends on. A change of style leaves all but subtitles done."""
        is_styled = self._style != DEFAULT_STYLE and form.endswith(SUBTITLE_FORMATS)
        options = {**self._options, "subtitle_style": astuple(self._style)} if is_styled else self._options
        return _digest(json.dumps(options, sort_keys=True).encode())[:16]

    def _clear_away(self, entry: Entry, but: Mapping[str, object]) -> None:
        """Move the outputs of a recording that another has replaced to backups, apart from the formats in `but`."""
        for form, output in entry.outputs.items():
            if form not in but and output.size_bytes:
                back_up(path := self.path(entry.name, form), self._warn)
                path.unlink(missing_ok=True)

    def _file_key(self, name: str, form: str) -> str:
        return file_name_key(str(self.path(name, form)))

    def _outputs_of(self, recording: Recording, name: str) -> Mapping[str, WrittenFile]:
        """Return the outputs under this name, unless they were made from other content."""
        entry = self._journal.get(name)
        return entry.outputs if entry and self._is_of(entry, recording) else {}

    def _is_of(self, entry: Entry, recording: Recording) -> bool:
        if entry.fingerprint != recording.fingerprint:
            return False
        if (entry.source, entry.stamp) == (recording.source, recording.stamp):
            return True
        if entry.digest:
            return entry.digest == recording.digest
        # Version 1 has no digest. A recording that was changed in its place is newer than its outputs.
        paths = [path for form in entry.outputs if (path := self.path(entry.name, form)).exists()]
        return entry.source != recording.source or all(path.stat().st_mtime_ns >= recording.stamp[0] for path in paths)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _is_cut_off(path: Path, written_bytes: int) -> bool:
    """Whether the file is gone, or has lost its end, as by a copy that was interrupted."""
    try:
        if path.stat().st_size >= written_bytes:
            return False
        return not (zipfile.is_zipfile(path) if path.suffix == ".docx" else path.read_bytes().endswith(b"\n"))
    except OSError:
        return True
