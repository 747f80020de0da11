"""Writes transcripts to disk. What was there is kept, and a crash or a power cut leaves the old content or the new."""

import errno
import filecmp
import itertools
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from whisper_live.client.events import Final, Translation
from whisper_live.errors import OptionError, WhisperLiveError, file_errors
from whisper_live.transcripts import FORMATS
from whisper_live.transcripts.formats import limit_report, renderer_for
from whisper_live.transcripts.subtitle_style import DEFAULT_STYLE, SubtitleStyle

_BLOCK_BYTES = 4096
"""A large file is saved by writing only the blocks of this size that have changed."""
_LARGE_BYTES = 1 << 17
"""A smaller file is written whole."""


def format_of(path: Path) -> str:
    if (form := path.suffix[1:].lower()) not in FORMATS:
        raise OptionError(f"{path} must end in {', '.join(f'.{each}' for each in FORMATS)}")
    return form


def check_writable(path: Path) -> None:
    """Raise OptionError unless `path` can be written, and what it holds can be kept. This changes no file."""
    with file_errors(f"cannot write {path}"):
        if not path.parent.is_dir():
            raise OptionError(f"there is no folder {path.parent}")
        try:
            status = path.stat()  # From Python 3.14 on, `exists` hides errors such as a name that is too long.
        except FileNotFoundError:
            status = None
        if status and not stat.S_ISFIFO(status.st_mode):
            path.open("ab").close()
        if not status or (stat.S_ISREG(status.st_mode) and status.st_size):
            tempfile.TemporaryFile(dir=path.resolve().parent).close()


def back_up(path: Path, warn: Callable[[str], None], redacts: bool = False) -> Path | None:
    """Copy a file that has content to NAME.bak, or else NAME.1.bak and so on, and tell `warn`. Raises OSError.

    `redacts` says that the new content is redacted, which the copy may not be.
    """
    if not path.is_file() or not path.stat().st_size:
        return None
    target = path.resolve() if path.is_symlink() else path
    for number in itertools.count():
        backup = Path(f"{target}.{number}.bak" if number else f"{target}.bak")
        with suppress(FileExistsError), target.open("rb") as source, _new_file(backup, like=target) as copy:
            shutil.copyfileobj(source, copy)
            break
    warn(f"the earlier {path} is kept as {backup}" + ", which this run has not redacted" * redacts)
    return backup


def write_file(path: Path, content: str | bytes) -> None:
    """Replace the file's content in one step, where the file system allows that. Raises OSError."""
    data = encoded(content)
    if not path.exists() or path.is_file():
        try:
            with replacing(path) as temporary:
                temporary.write_bytes(data)
        except OSError as error:
            # These say that its folder is read-only, that it is mounted, or that Windows has it open.
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EROFS):
                raise
        else:
            return
    path.write_bytes(data)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield an empty file, which takes the place of `path` if the block succeeds. Raises OSError."""
    temporary = _temporary_beside(target := path.resolve())
    try:
        with _new_file(temporary, like=target):
            yield temporary
        temporary.replace(target)
    finally:
        _remove(temporary)


def encoded(content: str | bytes) -> bytes:
    """Return the bytes that `write_file` writes."""
    return content if isinstance(content, bytes) else content.replace("\n", os.linesep).encode(errors="replace")


@contextmanager
def _new_file(path: Path, like: Path) -> Iterator[BinaryIO]:
    """Create a file that nobody can read who cannot read `like`. It is on the disk at the end, or else is removed."""
    model = like.stat() if like.exists() else None
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if model else 0o666)) as file:
        try:
            if model:
                _share_like(path, model)
            yield file
            file.flush()
            os.fsync(file.fileno())
        except BaseException:
            _remove(path)
            raise


def _share_like(path: Path, model: os.stat_result) -> None:
    mode = stat.S_IMODE(model.st_mode)
    try:
        if path.stat().st_gid != model.st_gid:
            shutil.chown(path, group=model.st_gid)
    except OSError:
        mode &= ~stat.S_IRWXG  # The rights were given to another group.
    with suppress(OSError):  # FAT and some network drives have no modes.
        path.chmod(mode)


def _temporary_beside(path: Path) -> Path:
    return path.with_name(f".whisper-live-{secrets.token_hex(4)}.tmp")


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


class OutputFile:
    """A file that is saved once or many times. Content that anyone else has put there is first copied to a backup."""

    def __init__(self, path: Path, warn: Callable[[str], None], redacts: bool = False) -> None:
        """`warn` and `redacts` are for `back_up`."""
        self.path = path
        self._warn = warn
        self._redacts = redacts
        self._saved = b""
        self._saved_stamp: tuple[int, ...] | None = None
        self._backup: Path | None = None
        self._spare: tuple[Path, bytes] | None = None
        """A hidden file that holds the save before the last, and its content."""

    def save(self, content: str | bytes, last: bool = True) -> None:
        """Raises WhisperLiveError. With `last=False`, a large file costs only the writing of what has changed."""
        data = encoded(content)
        with file_errors(f"cannot write {self.path}", WhisperLiveError):
            is_ours = self._saved_stamp is not None and self._saved_stamp == self._stamp()
            if not is_ours:
                self._keep_unless(data)
            if last or not is_ours or len(data) < _LARGE_BYTES or not self._swap_in(data):
                self._drop_spare()
                write_file(self.path, content)
            self._saved, self._saved_stamp = data, self._stamp()
            if last and self._backup and self._backup.exists() and filecmp.cmp(self._backup, self.path, shallow=False):
                self._backup.unlink()
                self._warn(f"{self._backup} is removed again, since the new text is the same")

    def _stamp(self) -> tuple[int, ...] | None:
        with suppress(FileNotFoundError):
            status = self.path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns
        return None

    def _keep_unless(self, data: bytes) -> None:
        is_known = self.path.is_file() and self.path.read_bytes() in (data, self._saved)
        if not is_known and (backup := back_up(self.path, self._warn, self._redacts)):
            self._backup, self._saved = backup, backup.read_bytes()  # A save that fails must not copy it again.

    def _swap_in(self, data: bytes) -> bool:
        """Bring the spare up to date, and let it and the file change places. Return False if that cannot be done.

        The file itself is never written to, so it is whole at every moment.
        """
        target = self.path.resolve()
        is_new, next_spare = self._spare is None, _temporary_beside(target)
        spare, old = self._spare = self._spare or (_temporary_beside(target), b"")
        try:
            os.link(target, next_spare)
            with _new_file(spare, like=target) if is_new else spare.open("r+b") as file:
                _share_like(spare, target.stat())
                for start in range(0, len(data), _BLOCK_BYTES):
                    if (block := data[start : start + _BLOCK_BYTES]) != old[start : start + _BLOCK_BYTES]:
                        file.seek(start)
                        file.write(block)
                file.truncate(len(data))
                os.fsync(file.fileno())
            spare.replace(target)
        except OSError:
            _remove(next_spare)
            return False
        self._spare = next_spare, self._saved
        return True

    def _drop_spare(self) -> None:
        if self._spare:
            _remove(self._spare[0])
        self._spare = None


class OutputFiles:
    """The `-o` files of one stream, which `save` brings up to date. A translation of talk.srt goes to talk.de.srt."""

    def __init__(
        self,
        paths: Sequence[Path],
        warn: Callable[[str], None],
        translate_to: Sequence[str] = (),
        redacts: bool = False,
        style: SubtitleStyle = DEFAULT_STYLE,
        origin: Mapping[str, Any] | None = None,
    ) -> None:
        """Raises OptionError if a file cannot be written."""
        self._languages: dict[Path, str | None] = dict.fromkeys(paths)
        for path, language in itertools.product(paths, translate_to):
            if (translated := path.with_suffix(f".{language}{path.suffix}")) in paths:
                raise OptionError(f"{translated} is named with -o, and is also where the translation of {path} goes")
            check_writable(translated)
            self._languages[translated] = language
        self._renderers = {path: renderer_for(format_of(path), style, origin or {}) for path in self._languages}
        self._files = [OutputFile(path, warn, redacts) for path in self._languages]
        self._warn = warn
        self._warned: set[Path] = set()

    def add(self, event: Final | Translation) -> None:
        for path, language in self._languages.items():
            if language == (event.segment.language if isinstance(event, Translation) else None):
                self._renderers[path].add(event.segment)

    def limit_reports(self) -> list[str]:
        """Return a message for each subtitle file that has cues which break a limit."""
        return [report for path, renderer in self._renderers.items() if (report := limit_report(renderer, path))]

    def save(self, origin: Mapping[str, Any] | None = None, last: bool = False) -> None:
        """Write every file. Only the last save raises: a disk that is full for a while must not end a lecture."""
        failures = []
        for file in self._files:
            try:
                if last or not file.path.is_fifo():  # A named pipe's reader expects the content once.
                    file.save(self._renderers[file.path].content(origin or {}, will_grow=not last), last)
            except WhisperLiveError as error:
                failures.append(str(error))
                if not last and file.path not in self._warned:
                    self._warned.add(file.path)
                    self._warn(f"{error}; trying again with the next text")
        if failures and last:
            raise WhisperLiveError("; ".join(failures))
