"""The journal of an output folder, which several commands may share. The last line with a name holds its state.

An output is listed as done only after it is complete, so the `-o` file of a killed run is never taken for done.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock

from whisper_live.client.outputs import check_writable
from whisper_live.errors import WhisperLiveError, file_errors
from whisper_live.recognition.text import file_name_key

JOURNAL_NAME = ".whisper-live.jsonl"
JOURNAL_VERSION = 2


@dataclass(frozen=True, slots=True)
class WrittenFile:
    """One file as it was written. With the defaults, its name is only reserved."""

    size_bytes: int = 0
    digest: str | None = None
    """A hash of its content, which shows whether it has been edited. Version 1 has none."""
    options: str | None = None
    """A hash of the options that affect the text, or None if the output is not done."""


@dataclass(frozen=True, slots=True)
class Entry:
    """One line of the journal. `source`, `fingerprint`, `stamp` and `digest` are those of the Recording."""

    name: str
    """The outputs' path within the folder, without the format's extension."""
    source: str
    fingerprint: str
    outputs: dict[str, WrittenFile]
    """By format."""
    stamp: tuple[int, int] | None = None
    digest: str | None = None
    version: int = JOURNAL_VERSION


class Journal:
    def __init__(self, folder: Path) -> None:
        """Create the folder. Raises OptionError if the journal cannot be written."""
        self.entries: dict[str, Entry] = {}
        """By `file_name_key`, as they stood when the journal was last locked."""
        self._path = folder / JOURNAL_NAME
        self._read_bytes = 0
        with file_errors(f"cannot write to {folder}"):
            folder.mkdir(parents=True, exist_ok=True)
        check_writable(self._path)

    def get(self, name: str) -> Entry | None:
        return self.entries.get(file_name_key(name))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other threads and commands out, and read what they have added. Raises WhisperLiveError."""
        with file_errors(f"cannot write {self._path}", WhisperLiveError), FileLock(self._path.with_suffix(".lock")):
            with self._path.open("a+b") as file:
                file.seek(self._read_bytes)
                for line in file:
                    with suppress(ValueError, TypeError, KeyError, AttributeError):  # A crash has cut it short.
                        self._take(json.loads(line))
                self._read_bytes = file.tell()
            yield

    def add(self, entry: Entry) -> None:
        """Call this while the journal is locked."""
        with self._path.open("a", encoding="ascii") as file:
            # The newline comes first, so that a line that was cut short does not swallow this one.
            file.write("\n" + json.dumps(msgspec.to_builtins(entry)))
        self.entries[file_name_key(entry.name)] = entry

    def _take(self, fields: dict[str, Any]) -> None:
        if fields["version"] > JOURNAL_VERSION:
            raise WhisperLiveError(f"{self._path.parent} was written by a newer version of whisper-live")
        entry = msgspec.convert(self._upgraded(fields) if fields["version"] == 1 else fields, Entry)
        self.entries[file_name_key(entry.name)] = entry

    def _upgraded(self, fields: dict[str, Any]) -> dict[str, Any]:
        """A line of version 1 has only the sizes of the outputs that its own options made."""
        earlier = self.get(fields["name"])
        outputs = (
            msgspec.to_builtins(earlier.outputs) if earlier and earlier.fingerprint == fields["fingerprint"] else {}
        )
        outputs |= {form: {"size_bytes": size, "options": fields["options"]} for form, size in fields["sizes"].items()}
        return fields | {"outputs": outputs, "version": JOURNAL_VERSION}
