"""What FFmpeg does not tell about a file: where it begins, whether a stated length is true, and whether it is whole."""

import io
import re
from typing import BinaryIO, Literal, NamedTuple

PIPE_PEEK_BYTES = 4096
SIGNATURE_BYTES = 16
"""This many bytes are enough to tell whether they begin a container."""

_SIGNATURES = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        rb"(?:RIFF|RIFX|RF64)....WAVE",
        rb"RIFF....AVI ",
        rb"\x1a\x45\xdf\xa3(?:[\x80-\xff]|\x01\0{6}.)\x42[\x82\x86]",
        rb"OggS\0\x02\0{8}",
        rb"fLaC[\0\x80]\0\0\x22",
        rb"\0\0\0.ftyp",
    )
]
_ID3 = re.compile(rb"ID3[\2-\4]\0.([\0-\x7f]{4})", re.DOTALL)
_MAX_OGG_PAGE_BYTES = 65_307
_PLACEHOLDER_BYTES = 0x7FFF_0000
"""Programs that write WAV or AVI to a pipe claim a length of zero, or of about 2 or 4 GiB."""
_MAX_CHUNKS = 100
_MAX_SIZE_QUERIES = 1000
_ID3V1_BYTES = 128


class Reader:
    """A file from its present position on. It hides the file's name, so FFmpeg goes by the content alone."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._read = getattr(file, "read1", file.read)  # A pipe then gives what it has, without waiting for more.
        self.size_bytes: int | None = None
        """None for a pipe."""
        self.read_bytes = 0
        self._origin = self._size_queries = 0
        self._padding_byte: int | None = None
        self._peeked = b""
        """The start of a pipe, which `read` has to give again."""
        if file.seekable():
            self._origin = file.tell()
            self.size_bytes = file.seek(0, io.SEEK_END) - self._origin
            file.seek(self._origin)
        self.head = self.peek(0, SIGNATURE_BYTES)

    def read(self, size: int = io.DEFAULT_BUFFER_SIZE) -> bytes:
        if self._size_queries > _MAX_SIZE_QUERIES:
            self._padding_byte = self.tell()
        if self._padding_byte is not None and self.tell() == self._padding_byte:
            # FFmpeg is walking through padding as if it were millions of empty chunks, and asks for the file's size
            # at each. An end of file stops that, and it then goes back to the audio.
            self._size_queries = 0
            return b""
        self._size_queries, self._padding_byte = 0, None
        data = self._peeked[self.read_bytes : self.read_bytes + size] or self._read(size)
        self.read_bytes += len(data)
        return data

    def seekable(self) -> bool:
        return self.size_bytes is not None

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._size_queries += whence == io.SEEK_END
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
            return self._peeked[offset : offset + size]
        position = self._file.tell()
        self._file.seek(self._origin + min(offset, self.size_bytes))
        data = self._file.read(size)
        self._file.seek(position)
        return data

    def after(self, offset: int) -> "Reader":
        """A reader for the rest of a seekable file. This one must not be read any more."""
        self._file.seek(self._origin + offset)
        return Reader(self._file)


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


def is_mp4(reader: Reader) -> bool:
    return reader.head[4:8] == b"ftyp"


def needs_seeking(reader: Reader) -> bool:
    """Whether this is an MP4 file that does not begin with its index, and so cannot be decoded from a pipe."""
    position = 0
    for _ in range(_MAX_CHUNKS if is_mp4(reader) else 0):
        box = reader.peek(position, 8)
        if box[4:] in (b"moov", b"mdat") or len(box) < 8:
            break
        position += int.from_bytes(box[:4], "big")
    return is_mp4(reader) and box[4:] != b"moov"
