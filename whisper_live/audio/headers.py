"""What FFmpeg does not tell of a file: whether the length in its header can be believed, and whether it is whole."""

import io
import struct
from typing import BinaryIO, NamedTuple

_HEAD_BYTES = 4096
_LONGEST_OGG_PAGE_BYTES = 65_307
_PLACEHOLDER_BYTES = 0x7FFF_0000
"""Programs that write WAV to a pipe claim a length of zero, or of about 2 or 4 GiB."""
_MOST_WAV_CHUNKS = 100


class Reader:
    """A file from where it now stands, without its name, so that the content alone says what it is."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._read = getattr(file, "read1", file.read)  # a pipe gives what it has, without waiting for more
        self.size_bytes: int | None = None
        """None for a pipe."""
        self.read_bytes = 0
        self._origin = 0
        self._unread = b""
        if file.seekable():
            self._origin = file.tell()
            self.size_bytes = file.seek(0, io.SEEK_END) - self._origin
            file.seek(self._origin)
        self.head = file.read(_HEAD_BYTES)
        if self.seekable():
            file.seek(self._origin)
        else:
            self._unread = self.head

    def read(self, size: int = -1) -> bytes:
        if self._unread:
            data, self._unread = self._unread[:size], self._unread[size:]
        else:
            data = self._read(size)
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
        """Of a pipe, only the head can be seen."""
        if not self.seekable():
            return self.head[offset : offset + size]
        position = self._file.tell()
        self._file.seek(self._origin + offset)
        data = self._file.read(size)
        self._file.seek(position)
        return data


class WavLength(NamedTuple):
    claimed_end_byte: int | None
    """None where the header makes no real claim."""
    read_to_end: bool
    """Whether all that follows the header is audio, whatever it claims."""


def wav_length(reader: Reader) -> WavLength | None:
    """None for any other kind of file."""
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
    """Whether a WAV or Ogg file, read to its end, was cut off. FFmpeg fits their durations to what is there."""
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


def is_mp4(reader: Reader) -> bool:
    return reader.head[4:8] == b"ftyp"
