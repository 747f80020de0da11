"""Writes transcripts to disk, so that a crash or a power cut leaves either the old content or the new."""

import errno
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

from whisper_live.client.events import Final, Translation
from whisper_live.errors import OptionError, WhisperLiveError
from whisper_live.protocols.transcripts import FORMATS, Renderer


def format_of(path: Path) -> str:
    if (form := path.suffix[1:].lower()) not in FORMATS:
        raise OptionError(f"{path} must end in {', '.join(f'.{each}' for each in FORMATS)}")
    return form


def check_writable(path: Path) -> None:
    """Raise OptionError unless `path` can be written. This changes no file."""
    try:
        if not path.parent.is_dir():
            raise OptionError(f"there is no folder {path.parent}")
        try:
            mode = path.stat().st_mode  # From Python 3.14 on, `exists` hides errors such as a name that is too long.
        except FileNotFoundError:
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
        else:
            if not stat.S_ISFIFO(mode):
                path.open("ab").close()
    except OSError as error:
        raise OptionError(f"cannot write {path}: {error.strerror}") from error


def write_file(path: Path, content: str) -> None:
    """Replace the file's content in one step, where the file system allows that. Raises WhisperLiveError."""
    try:
        if (path.exists() and not path.is_file()) or not _replace(path.resolve(), content):
            path.write_text(content, encoding="utf-8", errors="replace")
    except OSError as error:
        raise WhisperLiveError(f"cannot write {path}: {error.strerror}") from error


def _replace(path: Path, content: str) -> bool:
    """Return False if the file cannot be replaced: its folder is read-only, it is mounted, or Windows has it open."""
    temporary = path.with_name(f".whisper-live-{secrets.token_hex(4)}.tmp")
    try:
        with temporary.open("x", encoding="utf-8", errors="replace") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EROFS):
            return False
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()
    return True


class OutputFiles:
    """The `-o` files of one stream, which `save` brings up to date. A translation of talk.srt goes to talk.de.srt."""

    def __init__(self, paths: Sequence[Path], warn: Callable[[str], None], translate_to: Sequence[str] = ()) -> None:
        """Raises OptionError if a file cannot be written."""
        self._languages: dict[Path, str | None] = dict.fromkeys(paths)
        for path, language in product(paths, translate_to):
            if (translated := path.with_suffix(f".{language}{path.suffix}")) in paths:
                raise OptionError(f"{translated} is named with -o, and is also where the translation of {path} goes")
            check_writable(translated)
            self._languages[translated] = language
        self._renderers = {path: Renderer(format_of(path)) for path in self._languages}
        self._warn = warn
        self._warned: set[Path] = set()
        self.segment_count = 0

    def add(self, event: Final | Translation) -> None:
        self.segment_count += 1
        for path, language in self._languages.items():
            if language == (event.segment.language if isinstance(event, Translation) else None):
                self._renderers[path].add(event.segment)

    def save(self, last: bool = False) -> None:
        """Write every file. Only the last save raises: a disk that is full for a while must not end a lecture."""
        failures = []
        for path, renderer in self._renderers.items():
            try:
                if last or not path.is_fifo():  # A named pipe's reader expects the content once.
                    write_file(path, renderer.content())
            except WhisperLiveError as error:
                failures.append(str(error))
                if not last and path not in self._warned:
                    self._warned.add(path)
                    self._warn(f"{error}; trying again with the next text")
        if failures and last:
            raise WhisperLiveError("; ".join(failures))
