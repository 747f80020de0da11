"""The `--output_dir` of a run over many files: which output belongs to which recording, and which are done.

The folder holds a journal with a line for each finished recording. A line is added only after the outputs are complete,
so a file that the journal does not list, such as the `-o` file of a killed run, is never taken for done.
"""

import hashlib
import itertools
import json
import os
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from whisper_live.client.outputs import check_writable, write_file
from whisper_live.errors import OptionError, WhisperLiveError
from whisper_live.protocols.transcripts import Segment, render

JOURNAL_NAME = ".whisper-live.jsonl"
JOURNAL_VERSION = 1
_SAMPLED_BYTES = 1 << 16


@dataclass(frozen=True, slots=True)
class Recording:
    path: Path
    relative_path: Path
    """Its place in the tree that the output folder mirrors."""
    size_bytes: int
    fingerprint: str
    """Identifies the content, so that a recording is recognised after it has been moved or copied."""

    @classmethod
    def read(cls, path: Path, relative_path: Path) -> "Recording":
        """Raises OSError. Only the start, middle and end are hashed, so a second run over large videos is quick."""
        size = path.stat().st_size
        digest = hashlib.sha256(str(size).encode())
        with path.open("rb") as file:
            for offset in 0, size // 2, max(size - _SAMPLED_BYTES, 0):
                file.seek(offset)
                digest.update(file.read(_SAMPLED_BYTES))
        return cls(path, relative_path, size, digest.hexdigest()[:32])


@dataclass(frozen=True, slots=True)
class _Entry:
    """One line of the journal."""

    name: str
    """The outputs' path within the folder, without the format's extension."""
    source: str
    fingerprint: str
    options: str
    """A hash of the options that affect the text."""
    sizes: dict[str, int]
    """The size in bytes of each format as it was written."""
    version: int = JOURNAL_VERSION


class OutputFolder:
    def __init__(self, folder: Path, formats: Sequence[str], options: Mapping[str, Any]) -> None:
        """Create the folder and read its journal. Raises OptionError if it cannot be written.

        The format of a translation has its language in front, as in "de.srt".
        """
        self._folder, self._formats, self._journal = folder, formats, folder / JOURNAL_NAME
        self._options = hashlib.sha256(json.dumps(options, sort_keys=True).encode()).hexdigest()[:16]
        self._entries: dict[str, _Entry] = {}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lines = self._journal.read_bytes().splitlines() if self._journal.exists() else []
        except OSError as error:
            raise OptionError(f"cannot write to {folder}: {error.strerror}") from error
        check_writable(self._journal)
        for line in lines:
            with suppress(ValueError, TypeError, KeyError):  # A crash may have cut the line short.
                if (fields := json.loads(line))["version"] > JOURNAL_VERSION:
                    raise WhisperLiveError(f"{folder} was written by a newer version of whisper-live")
                entry = msgspec.convert(fields, _Entry)
                self._entries[_key(entry.name)] = entry

    def assign_names(self, recordings: Sequence[Recording]) -> dict[Recording, str]:
        """Give each recording a name for its outputs that no other has, in this run or in an earlier one.

        The name is the recording's own without its extension. Where that would clash, it keeps the extension.
        """
        stems = Counter(_key(each.relative_path.with_suffix("").as_posix()) for each in recordings)
        by_source = {entry.source: entry.name for entry in self._entries.values()}
        names = {each: by_source[source] for each in recordings if (source := _source(each)) in by_source}
        owners = {self._file_key(entry.name, form): key for key, entry in self._entries.items() for form in entry.sizes}
        taken = {self._file_key(name, form) for name in names.values() for form in self._formats}
        for recording in (each for each in recordings if each not in names):
            stem, full = recording.relative_path.with_suffix("").as_posix(), recording.relative_path.as_posix()
            for name in itertools.chain([stem, full], (f"{full}.{number}" for number in itertools.count(2))):
                entry = self._entries.get(_key(name))
                free = entry.fingerprint == recording.fingerprint if entry else name != stem or stems[_key(stem)] == 1
                # The translation of talk.mp3 and the transcript of talk.de.mp3 would also be one file.
                files = {self._file_key(name, form) for form in self._formats}
                if free and not files & taken and all(owners.get(file, _key(name)) == _key(name) for file in files):
                    names[recording] = name
                    taken |= files
                    break
        return names

    def missing_formats(self, recording: Recording, name: str) -> list[str]:
        """Return the formats that are still to be written. An output that the user has corrected counts as done."""
        sizes = self._current_sizes(recording, name)
        return [form for form in self._formats if form not in sizes or _is_cut_off(self.path(name, form), sizes[form])]

    def path(self, name: str, form: str) -> Path:
        return self._folder / f"{name}.{form}"

    def prepare(self, recording: Recording, name: str) -> None:
        """Make the recording's subfolder, and raise OptionError if its outputs cannot be written."""
        paths = [self.path(name, form) for form in self.missing_formats(recording, name)]
        for path in paths:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise OptionError(f"cannot write {path}: {error.strerror}") from error
            check_writable(path)

    def save(self, recording: Recording, name: str, segments: Mapping[str, Sequence[Segment]]) -> list[Path]:
        """Write the missing outputs. An edited or foreign file in their place is renamed: return the new paths.

        `segments` has the transcript under "", and each complete translation under its language.
        """
        earlier = self._entries.get(_key(name))
        sizes, backups = dict(self._current_sizes(recording, name)), []
        try:
            for form in self.missing_formats(recording, name):
                path, (language, _, extension) = self.path(name, form), form.rpartition(".")
                if language not in segments:
                    continue
                if path.exists() and path.stat().st_size != (earlier.sizes.get(form) if earlier else None):
                    suffixes = (f".{number}.bak" if number else ".bak" for number in itertools.count())
                    unused = next(each for suffix in suffixes if not (each := Path(f"{path}{suffix}")).exists())
                    backups.append(path.rename(unused))
                write_file(path, render(segments[language], extension))
                sizes[form] = path.stat().st_size
            entry = _Entry(name, _source(recording), recording.fingerprint, self._options, sizes)
            with self._journal.open("a", encoding="ascii") as journal:
                # The newline comes first, so that a line that was cut short does not swallow this one.
                journal.write("\n" + json.dumps(msgspec.to_builtins(entry)))
        except OSError as error:
            raise WhisperLiveError(f"cannot write {error.filename or self._journal}: {error.strerror}") from error
        self._entries[_key(name)] = entry
        return backups

    def _file_key(self, name: str, form: str) -> str:
        return _key(str(self.path(name, form)))

    def _current_sizes(self, recording: Recording, name: str) -> Mapping[str, int]:
        """Return the sizes of the outputs that were made from the same content with the same options."""
        entry = self._entries.get(_key(name))
        current = entry and (entry.fingerprint, entry.options) == (recording.fingerprint, self._options)
        return entry.sizes if entry and current else {}


def _source(recording: Recording) -> str:
    return os.path.abspath(recording.path)  # noqa: PTH100  Two links to one file are two recordings.


def _key(name: str) -> str:
    """Names with the same key are one file on macOS or Windows."""
    return unicodedata.normalize("NFC", name).casefold()


def _is_cut_off(path: Path, written_bytes: int) -> bool:
    """Whether the file is gone, or has been shortened to the middle of a line, as by a copy that was interrupted."""
    try:
        return path.stat().st_size < written_bytes and not path.read_bytes().endswith(b"\n")
    except OSError:
        return True
