"""What FFmpeg does not tell about a file: where it begins, whether a stated length is true, and whether it is whole."""

import io
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, islice
from tempfile import SpooledTemporaryFile
from typing import IO, BinaryIO, Literal, NamedTuple

PIPE_PEEK_BYTES = 4096
SIGNATURE_BYTES = 16
"""This many bytes are enough to tell whether they begin a container."""
MAX_TRAILER_BYTES = 2**22
"""How far a pipe is searched for another file, after FFmpeg has found the end of one."""

_FIRST_OGG_PAGE = re.compile(rb"OggS\0\x02\0{8}")
_SIGNATURES = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        rb"(?:RIFF|RIFX|RF64)....WAVE",
        rb"RIFF....AVI ",
        rb"\x1a\x45\xdf\xa3(?:[\x80-\xff]|\x01\0{6}.)\x42[\x82\x86]",
        _FIRST_OGG_PAGE.pattern,
        rb"fLaC[\0\x80]\0\0\x22",
        rb"\0\0\0.ftyp",
    )
]
_LATER_OGG_PAGE = re.compile(rb"OggS\0[\0\1\4\5]")
_ANY_BYTE = re.compile(rb".", re.DOTALL)
_MATROSKA_SEGMENT = re.compile(rb"\x1a\x45\xdf\xa3.*?\x18\x53\x80\x67\x01(.{7})", re.DOTALL)
_SEARCHED_BYTES = 2**20
"""A file is searched for a joint in pieces of this size."""
_FLAC_SYNC = re.compile(rb"\xff[\xf8\xf9]")
_MAX_FLAC_SYNCS = 2000
"""A packet with this many sync codes is not worth examining."""
_ID3 = re.compile(rb"ID3[\2-\4]\0.([\0-\x7f]{4})", re.DOTALL)
_MAX_OGG_PAGE_BYTES = 65_307
_PLACEHOLDER_BYTES = 0x7FFF_0000
"""Programs that write WAV or AVI to a pipe claim a length of zero, or of about 2 or 4 GiB."""
_MAX_CHUNKS = 100
_MAX_SIZE_QUERIES = 1000
_ID3V1_BYTES = 128


class Reader:
    """A file from its present position on. It hides the file's name, so FFmpeg goes by the content alone.

    Where several files were joined, as in a chained Ogg stream, it ends with the first, and `following` has the rest.
    """

    def __init__(self, file: BinaryIO, peeked: bytes = b"") -> None:
        """`peeked` is what has already been taken from the start of a pipe."""
        self._file = file
        self._read = getattr(file, "read1", file.read)  # A pipe then gives what it has, without waiting for more.
        self.size_bytes: int | None = None
        """None for a pipe."""
        self.read_bytes = 0
        self.is_followed = False
        """Whether another file is joined to this one. A pipe knows that only once it has been read."""
        self._origin = self._size_queries = 0
        self._padding_byte: int | None = None
        self._peeked = peeked
        """What has been taken from a pipe, and `read` has yet to give."""
        if not peeked and _is_seekable(file):
            with suppress(OSError):  # A wrapper may pass on a pipe's false claim. Its seek fails, or finds no length.
                self._origin = file.tell()
                self.size_bytes = file.seek(0, io.SEEK_END) - self._origin or None
                file.seek(self._origin)
        self._start = b""
        """The first bytes of a pipe."""
        self.head = self.peek(0, SIGNATURE_BYTES)
        self._joints = _JointFinder(self.head)
        if self.seekable() and (end := _first_joint(self)):
            self.size_bytes, self.is_followed = end, True

    def read(self, size: int = io.DEFAULT_BUFFER_SIZE) -> bytes:
        if self.size_bytes is None:
            data = self._read_pipe(size)
        else:
            if self._size_queries > _MAX_SIZE_QUERIES:
                self._padding_byte = self.tell()
            if self._padding_byte is not None and self.tell() == self._padding_byte:
                # FFmpeg is walking through padding as if it were millions of empty chunks, and asks for the file's
                # size at each. An end of file stops that, and it then goes back to the audio.
                self._size_queries = 0
                return b""
            self._size_queries, self._padding_byte = 0, None
            data = self._read(max(0, min(size, self.size_bytes - self.tell())) if self.is_followed else size)
        self.read_bytes += len(data)
        return data

    def _read_pipe(self, size: int) -> bytes:
        if self.is_followed:
            return b""
        data, self._peeked = self._peeked[:size] or self._read(size), self._peeked[size:]
        if (rest := self._joints.push(data)) is None:
            return data
        self.is_followed, self._peeked = True, rest + self._peeked
        return data[: max(0, len(data) - len(rest))]

    def seekable(self) -> bool:
        return self.size_bytes is not None

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._size_queries += whence == io.SEEK_END
        if whence == io.SEEK_END:
            offset, whence = offset + (self.size_bytes or 0), io.SEEK_SET
        try:
            return self._file.seek(offset + (self._origin if whence == io.SEEK_SET else 0), whence) - self._origin
        except (OSError, ValueError, OverflowError):
            return -1  # A damaged header can point anywhere. FFmpeg takes this for a failed seek.

    def tell(self) -> int:
        return self._file.tell() - self._origin

    def peek(self, offset: int, size: int) -> bytes:
        """Read without moving. Only the start of a pipe can be seen, and only what was asked for before any `read`."""
        if self.size_bytes is None:
            missing = 0 if self.read_bytes else min(offset + size, PIPE_PEEK_BYTES) - len(self._peeked)
            while missing > 0 and (data := self._read(missing)):
                self._peeked, missing = self._peeked + data, missing - len(data)
            self._start = self._start if self.read_bytes else self._peeked
            return self._start[offset : offset + size]
        position = self._file.tell()
        self._file.seek(self._origin + min(offset, self.size_bytes))
        data = self._file.read(max(0, min(size, self.size_bytes - offset)))
        self._file.seek(position)
        return data

    def copy_to(self, target: IO[bytes]) -> None:
        """Copy a pipe that has not been read, with all the files that are joined in it."""
        target.write(self._peeked)
        shutil.copyfileobj(self._file, target)

    def following(self) -> "Reader | None":
        """A reader for the files that are joined to this one, if any. This one must not be read any more."""
        if self.size_bytes is None:
            skipped_bytes = 0
            while skipped_bytes < MAX_TRAILER_BYTES and (data := self.read()):
                skipped_bytes += len(data)
        elif self.is_followed:
            self._file.seek(self._origin + self.size_bytes)
        return Reader(self._file, self._peeked) if self.is_followed else None


def next_ogg_stream(pipe: BinaryIO) -> Reader | None:
    """A reader that begins with the next first page in a pipe of Ogg pages, or None if there is none nearby."""
    data = b""
    while len(data) < MAX_TRAILER_BYTES and (more := pipe.read(_MAX_OGG_PAGE_BYTES)):
        if found := _FIRST_OGG_PAGE.search(data := data + more):
            return Reader(pipe, data[found.start() :])
    return None


def _is_seekable(file: BinaryIO) -> bool:
    """On Windows a pipe claims that it is, and its seeks succeed without moving. So the system is asked what it is."""
    with suppress(AttributeError, OSError, ValueError):  # It has no descriptor.
        # Asking a spooled file for its descriptor would write it to the disk.
        if not isinstance(file, SpooledTemporaryFile) and not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            return False
    return file.seekable()


class _JointFinder:
    """Finds, in consecutive pieces of a file, where another of the same kind begins."""

    def __init__(self, head: bytes) -> None:
        self._signature = signature(head)
        # An Ogg file begins with one first page for each of its tracks.
        self._awaited: re.Pattern[bytes] | None = _LATER_OGG_PAGE if head.startswith(b"OggS") else _ANY_BYTE
        self._tail = b""

    def push(self, data: bytes) -> bytes | None:
        """The start of the next file, if it has come. That may include a few bytes of earlier pieces."""
        if self._signature is None:
            return None
        data, start = self._tail + data, 0
        if self._awaited and (found := self._awaited.search(data)):
            self._awaited, start = None, found.end()
        if not self._awaited and (found := self._signature.search(data, start)):
            return data[found.start() :]
        self._tail = data[start:][-SIGNATURE_BYTES:]
        return None


def _first_joint(reader: Reader) -> int | None:
    """Where a second file begins, if a seekable file was joined from several. FFmpeg reads through MP3's joints."""
    size_bytes = reader.size_bytes or 0
    if wav := wav_length(reader):
        return wav.next_file_byte
    if is_mp4(reader):
        return next((position for position, kind in _boxes(reader) if position and kind == b"ftyp"), None)
    if (end := _matroska_end(reader)) is not None:
        return end if signature(reader.peek(end, SIGNATURE_BYTES)) else None
    if not reader.head.startswith((b"OggS", b"fLaC", b"\x1a\x45\xdf\xa3")):
        return None
    finder = _JointFinder(reader.head)  # These state no length, so they are searched.
    for position in range(0, size_bytes, _SEARCHED_BYTES):
        if (rest := finder.push(reader.peek(position, _SEARCHED_BYTES))) is not None:
            return min(position + _SEARCHED_BYTES, size_bytes) - len(rest)
    return None


def _matroska_end(reader: Reader) -> int | None:
    """Where a Matroska or WebM file says that it ends. A browser's recorder leaves that open."""
    segment = _MATROSKA_SEGMENT.match(reader.peek(0, 128))
    size = int.from_bytes(segment[1], "big") if segment else 0
    return segment.end() + size if segment and 0 < size < 2**56 - 1 else None


def _boxes(reader: Reader) -> Iterator[tuple[int, bytes]]:
    """The position and the type of each outermost box of an MP4 file, as far as they can be seen."""
    position, size = 0, 8
    while size >= 8 and len(header := reader.peek(position, 8)) == 8:
        yield position, header[4:]
        if (size := int.from_bytes(header[:4], "big")) == 1:
            size = int.from_bytes(reader.peek(position + 8, 8), "big")
        position += size


def signature(head: bytes) -> re.Pattern[bytes] | None:
    """If these bytes begin a WAV, AVI, WebM, Ogg, FLAC or MP4 file, the pattern with which every such file begins."""
    return next((pattern for pattern in _SIGNATURES if pattern.match(head)), None)


def begins_container(head: bytes) -> bool:
    return bool(signature(head) or _ID3.match(head))


def id3_end(data: bytes) -> int:
    """Where the first ID3v2 tag that starts in `data` ends, which may be far beyond `data`. 0 if there is none."""
    tag = _ID3.search(data)
    return tag.end() + sum(byte << shift for byte, shift in zip(tag[1], (21, 14, 7, 0), strict=True)) if tag else 0


class WavLength(NamedTuple):
    start_byte: int
    claimed_end_byte: int | None
    """None if the header's length is a placeholder."""
    read_to_end: bool
    """Whether all that follows the header is audio, whatever it claims."""
    next_file_byte: int | None
    """Where another WAV file begins, if several were joined."""


def wav_length(reader: Reader) -> WavLength | None:
    """What a WAV file's header says about the end of its audio, or None for any other kind of file."""
    if reader.head[:4] not in (b"RIFF", b"RIFX") or reader.head[8:12] != b"WAVE":
        return None
    position, file_end = 12, _chunk_end(reader, 0)
    for _ in range(_MAX_CHUNKS):
        if len(header := reader.peek(position, 8)) < 8:
            break
        start, end = position + 8, _chunk_end(reader, position)
        position = end + (end - start) % 2
        if header.startswith(b"data"):
            claimed_end = end if 0 < end - start < _PLACEHOLDER_BYTES else None
            if not reader.seekable():
                return WavLength(start, claimed_end, not claimed_end or position >= file_end - 8, None)
            joined = file_end >= end and signature(reader.peek(file_end, SIGNATURE_BYTES)) is not None
            tags_follow = joined or _is_chunk(reader, position) or _is_chunk(reader, end)
            return WavLength(start, claimed_end, not tags_follow, file_end if joined else None)
    return None


def _chunk_end(reader: Reader, position: int) -> int:
    order: Literal["big", "little"] = "big" if reader.head.startswith(b"RIFX") else "little"
    return position + 8 + int.from_bytes(reader.peek(position + 4, 4), order)


def _is_chunk(reader: Reader, position: int) -> bool:
    fits = _chunk_end(reader, position) <= (reader.size_bytes or 0)
    return fits and reader.peek(position, 4).replace(b" ", b"").replace(b"_", b"").isalnum()


def content_end(reader: Reader) -> int:
    """The size of a seekable file without an ID3v1 tag or zeros at its end."""
    end = reader.size_bytes or 0
    if end > _ID3V1_BYTES and reader.peek(end - _ID3V1_BYTES, 3) == b"TAG":
        return end - _ID3V1_BYTES
    while end:
        start = max(0, end - 2**16)
        if content := reader.peek(start, end - start).rstrip(b"\0"):
            return start + len(content)
        end = start
    return 0


def is_in_padding(reader: Reader) -> bool:
    """Whether a seekable file ends with a tag or zeros, and all that comes before them has been read."""
    return reader.seekable() and content_end(reader) < reader.tell()


def is_cut(reader: Reader) -> bool | None:
    """Whether a file that has been read to its end lacks bytes that its headers promise. None if they do not tell."""
    size_bytes = reader.size_bytes or reader.read_bytes
    if wav := wav_length(reader):
        return size_bytes < (wav.claimed_end_byte or 0)
    if reader.head[8:12] == b"AVI " and not 8 < _chunk_end(reader, 0) < _PLACEHOLDER_BYTES:
        return False  # It was written to a pipe, and its duration is a placeholder too.
    if reader.head.startswith(b"OggS") and reader.size_bytes:
        end = content_end(reader)
        start = max(end - _MAX_OGG_PAGE_BYTES, 0)
        start += max(reader.peek(start, end - start).rfind(b"OggS\0"), 0)
        page = reader.peek(start, _MAX_OGG_PAGE_BYTES)
        if len(page) < 27 or len(page) < (page_bytes := 27 + page[26] + sum(page[27 : 27 + page[26]])):
            return True
        is_last = page[5] & 4
        return not is_last and end < start + page_bytes < size_bytes  # A download that left its end as zeros.
    return None


def is_cut_mp3(reader: Reader) -> bool:
    """Whether an MP3 file is shorter than its Xing or VBRI header says. Without one, its length is unknown."""
    start = id3_end(reader.head)
    header = re.search(rb"(?:(?:Xing|Info)\0\0\0[\3\7\x0b\x0f]....|VBRI.{6})(....)", reader.peek(start, 64), re.DOTALL)
    # Some encoders count the tags as audio.
    return header is not None and (reader.size_bytes or reader.read_bytes) < int.from_bytes(header[1], "big") - 1024


def has_more_flac_frames(packet: bytes, limit: int) -> bool:
    """Whether more than `limit` frames may begin in a packet. A steady tone has many sync codes that begin none."""
    starts = [found.start() for found in islice(_FLAC_SYNC.finditer(packet), _MAX_FLAC_SYNCS)]
    if len(starts) <= limit or len(starts) == _MAX_FLAC_SYNCS:
        return len(starts) > limit
    # A frame's header has 6 to 16 bytes, and ends with a checksum that brings its CRC to zero.
    return sum(0 in list(accumulate(packet[at : at + 16], _crc8, initial=0))[6:] for at in starts) > limit


def _crc8(crc: int, byte: int) -> int:
    crc ^= byte
    for _ in range(8):
        crc = (crc << 1 ^ (7 if crc & 0x80 else 0)) & 0xFF
    return crc


def is_mp4(reader: Reader) -> bool:
    return reader.head[4:8] == b"ftyp"


def needs_seeking(reader: Reader) -> bool:
    """Whether this is an MP4 file that does not begin with its index, and so cannot be decoded from a pipe."""
    kinds = (kind for _, kind in _boxes(reader) if kind in (b"moov", b"mdat"))
    return is_mp4(reader) and next(kinds, None) != b"moov"
