"""Checks of a file's headers that FFmpeg does not make: whether a stated length is true, and the file is whole."""

import io
import struct
from typing import BinaryIO, NamedTuple

PIPE_PEEK_BYTES = 4096
_LONGEST_OGG_PAGE_BYTES = 65_307
_PLACEHOLDER_BYTES = 0x7FFF_0000
"""Programs that write WAV to a pipe claim a length of zero, or of about 2 or 4 GiB."""
_MOST_WAV_CHUNKS = 100


class Reader:
    """A file from its present position on. It hides the file's name, so FFmpeg goes by the content alone."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._read = getattr(file, "read1", file.read)  # A pipe then gives what it has, without waiting for more.
        self.size_bytes: int | None = None
        """None for a pipe."""
        self.read_bytes = 0
        self._origin = 0
        self._peeked = b""
        """The start of a pipe, which `read` has to give again."""
        if file.seekable():
            self._origin = file.tell()
            self.size_bytes = file.seek(0, io.SEEK_END) - self._origin
            file.seek(self._origin)
        self.head = self.peek(0, 12)

    def read(self, size: int = io.DEFAULT_BUFFER_SIZE) -> bytes:
        data = self._peeked[self.read_bytes : self.read_bytes + size] or self._read(size)
        self.read_bytes += len(data)
        return data

    def seekable(self) -> bool:
        return self.size_bytes is not None

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        try:
            return self._file.seek(offset + (self._origin if whence == io.SEEK_SET else 0), whence) - self._origin
        except (OSError, ValueError, OverflowError):
            return -1  # A damaged header points anywhere. FFmpeg takes this for a failed seek.

    def tell(self) -> int:
        return self._file.tell() - self._origin

    def peek(self, offset: int, size: int) -> bytes:
        """Read without moving. Only the start of a pipe can be seen, and only what was asked for before any `read`."""
        if not self.seekable():
            missing = 0 if self.read_bytes else min(offset + size, PIPE_PEEK_BYTES) - len(self._peeked)
            while missing > 0 and (data := self._read(missing)):
                self._peeked, missing = self._peeked + data, missing - len(data)
            return self._peeked[offset : offset + size]
        position = self._file.tell()
        self._file.seek(self._origin + offset)
        data = self._file.read(size)
        self._file.seek(position)
        return data


class WavLength(NamedTuple):
    claimed_end_byte: int | None
    """None if the header's length is a placeholder."""
    read_to_end: bool
    """Whether all that follows the header is audio, whatever it claims."""


def wav_length(reader: Reader) -> WavLength | None:
    """What a WAV file's header says about the end of its audio, or None for any other kind of file."""
    if reader.head[:4] != b"RIFF" or reader.head[8:12] != b"WAVE":
        return None
    position = 12
    for _ in range(_MOST_WAV_CHUNKS):
        if len(header := reader.peek(position, 8)) < 8:
            break
        name, size = struct.unpack("<4sI", header)
        end = position + 8 + size
        position = end + size % 2
        if name == b"data":
            if reader.seekable():
                tags_follow = _is_chunk(reader, position) or _is_chunk(reader, end)
            else:
                tags_follow = 0 < size < _PLACEHOLDER_BYTES and position < int.from_bytes(reader.head[4:8], "little")
            return WavLength(end if 0 < size < _PLACEHOLDER_BYTES else None, not tags_follow)
    return None


def _is_chunk(reader: Reader, position: int) -> bool:
    header = reader.peek(position, 8)
    fits = position + 8 + int.from_bytes(header[4:], "little") <= (reader.size_bytes or 0)
    return fits and header[:4].replace(b" ", b"").replace(b"_", b"").isalnum()


def ends_early(reader: Reader) -> bool:
    """Whether a WAV or Ogg file, read to its end, was cut off. FFmpeg does not notice that in these."""
    if (wav := wav_length(reader)) and wav.claimed_end_byte:
        return (reader.size_bytes or reader.read_bytes) < wav.claimed_end_byte
    if reader.head.startswith(b"OggS") and reader.size_bytes:
        tail = reader.peek(max(reader.size_bytes - _LONGEST_OGG_PAGE_BYTES, 0), _LONGEST_OGG_PAGE_BYTES)
        page = tail[tail.rfind(b"OggS\0") :]
        return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    return False


def counts_frames(reader: Reader) -> bool:
    """Whether an MP3 file states its length. Otherwise its duration is a guess from the first bit rate."""
    start = 0
    if reader.head.startswith(b"ID3"):
        start = 10 + sum((byte & 0x7F) << shift for byte, shift in zip(reader.head[6:10], (21, 14, 7, 0), strict=False))
    return any(mark in reader.peek(start, 48) for mark in (b"Xing", b"Info", b"VBRI"))


def begins_container(data: bytes) -> bool:
    """Whether these are the first bytes of a WebM, Ogg, WAV or FLAC file."""
    return data.startswith((b"\x1a\x45\xdf\xa3", b"OggS", b"RIFF", b"fLaC"))


def is_mp4(reader: Reader) -> bool:
    return reader.head[4:8] == b"ftyp"
