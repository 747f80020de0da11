"""Reading any audio or video file, pipe or URL as 16 kHz samples, in constant memory."""

import errno
import math
import os
import re
import shutil
import ssl
import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Self

import av
import numpy as np

from whisper_live.audio import Channels, Samples, headers, to_samples, to_seconds
from whisper_live.audio.convert import Block, Converter
from whisper_live.audio.level import gains
from whisper_live.audio.parts import IrregularFileError, decode_parts
from whisper_live.audio.track import NETWORK_TIMEOUT_S, Track
from whisper_live.audio.workers import Workers
from whisper_live.errors import AudioError

_NETWORK_PROTOCOLS = "http,https,httpproxy,tcp,tls,udp,rtp,srtp,rtmp,rtmps,srt,crypto,data"
_LEVEL_AHEAD_S = 30
_MAX_GAIN = 300.0
_REPLAYED_SEGMENTS = 10
_STATED_DURATIONS = frozenset({"flac", "mov", "matroska", "avi", "aiff", "caf", "asf", "flv", "wv", "ape", "hls"})


def is_url(source: object) -> bool:
    return isinstance(source, str) and re.match(r"[A-Za-z][A-Za-z0-9+]+://", source) is not None


def without_secrets(url: str) -> str:
    """The URL without its password and query, so that it is safe to show in messages."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", url)


class AudioFile:
    """An open source. Iterate over it once, for chunks of 0.1 s, and close it. Raises AudioError.

    A string is a path or a URL, and may be a playlist. **Pass what is not trusted as a file object**: then only its own
    bytes are read, and a playlist or script in it opens no file and no URL. A file object is left open.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | BinaryIO,
        name: str | None = None,
        *,
        after: float | None = None,
        track: int | None = None,
        verify_tls: bool = False,
    ) -> None:
        """`track` counts the audio tracks from 1, and by default the source's default track is read.

        `verify_tls` checks the certificate of an rtsps or rtmps source. That of an https source is always checked.
        `after` reopens a live playlist where an earlier `heard_until` left off.
        """
        named = isinstance(source, str | os.PathLike)
        self.name = name or (without_secrets(str(source)) if is_url(source) else str(source) if named else "the input")
        self.warnings: list[str] = []
        """Messages about damage in the source. They are complete when the iteration has ended."""
        self._reader: headers.Reader | None = None
        self.closed = False
        self._reading = threading.Lock()
        self._verify_tls = is_url(source) and (verify_tls or str(source).lower().startswith("https:"))
        with ExitStack() as self._resources:
            try:
                self._track = self._open(source, track, resuming=after is not None)
            except (av.FFmpegError, OSError) as error:
                raise AudioError(self._explain(error)) from error
            self._resources.callback(lambda: self._track.container.close())
            self._resources = self._resources.pop_all()
        self._track.heard_until = after
        self.tracks = self._track.descriptions
        """A line about each audio track, which starts with its number."""
        self.track = self._track.number
        self.channel_count = self._track.stream.channels
        self.format = self._track.format
        self.duration_seconds = self._duration_seconds(self._track.stream.codec_context.bit_rate)
        """The duration that the source states or suggests. It can be wrong, so use it only for progress."""
        self._local = self._reader.seekable() if self._reader else not is_url(source)
        self.live = self.duration_seconds is None and not self._local
        """Whether the source is a pipe or a URL of unknown length."""

    @property
    def heard_until(self) -> float | None:
        """The source's own timestamp at the end of the audio that has been decoded."""
        return self._track.heard_until

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Any thread may call this. If another is in the middle of a read, that thread closes the source after it."""
        self.closed = True
        if self._reading.acquire(blocking=False):
            try:
                self._resources.close()
            finally:
                self._reading.release()

    def __iter__(self) -> Iterator[Samples]:
        return (samples for (samples,) in self.read_channels(chunk_s=0.1))

    def read_channels(
        self, separate: bool = False, chunk_s: float = 1.0, workers: Workers | None = None
    ) -> Iterator[Channels]:
        """Read the audio in chunks with a row for each channel if `separate`, and otherwise one row.

        With `workers`, a long FLAC or MP3 file is decoded ahead on their threads.
        """
        chunks = self._chunks(separate, chunk_s, workers)
        try:
            while True:
                with self._reading:
                    chunk = None if self.closed else next(chunks, None)
                if chunk is None or self.closed:
                    return
                yield chunk
        finally:
            if self.closed:
                self.close()

    def _chunks(self, separate: bool, chunk_s: float, workers: Workers | None) -> Iterator[Channels]:
        chunks, count = _in_chunks(self._pieces(separate, workers), to_samples(chunk_s)), 0
        for chunk in _in_16_bit_range(chunks, math.ceil(_LEVEL_AHEAD_S / chunk_s) if self._local else 0):
            count += chunk.shape[1]
            yield chunk
        if not count and self.heard_until is None:
            raise AudioError(f"{self.name} has no audio{' that can be decoded' if self._track.damaged else ''}")
        if self._ends_early():
            self.warnings.append(f"{self.name} is truncated: its audio ends after {to_seconds(count):.1f} s")
        elif self._track.damaged:
            self.warnings.append(f"{self.name} is truncated or damaged: some of its audio could not be decoded")

    def _pieces(self, separate: bool, workers: Workers | None) -> Iterator[Channels]:
        given = 0
        if workers and self._reader:
            with suppress(IrregularFileError):
                for piece in decode_parts(self._reader, self._track, separate, workers):
                    given += piece.shape[1]
                    yield piece
                return
        converter = Converter(separate)
        for piece in chain(chain.from_iterable(map(converter.push, self._blocks())), converter.flush()):
            if piece.shape[1] > given:
                yield piece[:, given:]
            given = max(0, given - piece.shape[1])

    def _blocks(self) -> Iterator[Block]:
        """The track's audio, and that of any WAV files that were appended to this one."""
        while True:
            yield from self._track.blocks(min_block_s=0 if self.live else 1)
            if not (self._reader and (wav := headers.wav_length(self._reader)) and wav.next_file_byte):
                return
            previous, self._reader = self._track, self._reader.after(wav.next_file_byte)
            try:
                self._track = Track(self._reader, self.name, {})
            except (av.FFmpegError, AudioError):
                previous.damaged = True
                return
            self._track.damaged = previous.damaged
            previous.container.close()

    def _open(self, source: str | os.PathLike[str] | BinaryIO, number: int | None, resuming: bool) -> Track:
        if is_url(source):
            options = {"protocol_whitelist": _NETWORK_PROTOCOLS, "rtsp_flags": "prefer_tcp", "seg_max_retry": "3"}
            options["tls_verify"] = str(int(self._verify_tls))
            if self._verify_tls and (authorities := ssl.get_default_verify_paths().cafile):
                options["ca_file"] = authorities
            if resuming:
                options["live_start_index"] = str(-_REPLAYED_SEGMENTS)
            return Track(str(source), self.name, options, number)
        if not isinstance(source, str | os.PathLike):
            return self._open_content(source, number)
        file = self._resources.enter_context(Path(source).open("rb"))  # noqa: SIM115
        try:
            return self._open_content(file, number)
        except av.FFmpegError:
            # FFmpeg needs the path of a playlist, and the extension of a format that has no header.
            if Path(source).suffix.lower() not in (".m3u8", ".ffconcat", ".ul", ".al", ".gsm", ".g722", ".sln"):
                raise
            self._reader = None
            return Track(f"file:{Path(source).absolute()}", self.name, {}, number)

    def _open_content(self, file: BinaryIO, number: int | None) -> Track:
        reader = headers.Reader(file)
        if not reader.head:
            raise AudioError(f"{self.name} is empty: it has no audio")
        if not reader.seekable() and headers.needs_seeking(reader):
            copy = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(reader, copy)
            copy.seek(0)
            reader = headers.Reader(copy)
        self._reader = reader
        return Track(reader, self.name, {}, number)

    def _explain(self, error: av.FFmpegError | OSError) -> str:
        if isinstance(error, av.ExitError):
            return f"cannot open {self.name}: no answer in {NETWORK_TIMEOUT_S:.0f} s"
        if self._verify_tls and error.errno == errno.EIO:
            return (
                f"cannot open {self.name}: the host is unknown, or its certificate is not trusted (see SSL_CERT_FILE)"
            )
        if self._reader is None or not isinstance(error, av.FFmpegError):
            return f"cannot open {self.name}: {error.strerror or error}"
        if headers.is_mp4(self._reader):
            return f"{self.name} is truncated or damaged: an MP4 file cannot be decoded without its index"
        return f"{self.name} has no audio: it is not in an audio or video format that can be read"

    def _duration_seconds(self, bit_rate: int | None) -> float | None:
        reader = self._reader
        if reader and (wav := headers.wav_length(reader)) and wav.read_to_end:
            size_bytes = reader.size_bytes or wav.claimed_end_byte
            return size_bytes * 8 / bit_rate if size_bytes and bit_rate else None
        duration = self._track.container.duration
        return duration / av.time_base if duration and duration > 0 else None

    def _ends_early(self) -> bool:
        if self._reader and self.format == "mp3":
            return headers.is_cut_mp3(self._reader)
        if self._reader and (cut := headers.is_cut(self._reader)) is not None:
            return cut
        return self.format in _STATED_DURATIONS and self._track.reached_s < (self.duration_seconds or 0) - 0.5


def _in_chunks(pieces: Iterable[Channels], size: int) -> Iterator[Channels]:
    held: list[Channels] = []
    count = 0
    for piece in pieces:
        while count + piece.shape[1] >= size:
            yield np.concatenate([*held, piece[:, : size - count]], axis=1)
            held, count, piece = [], 0, piece[:, size - count :]
        held.append(piece)
        count += piece.shape[1]
    if count:
        yield np.concatenate(held, axis=1)


def _in_16_bit_range(chunks: Iterable[Channels], ahead_chunks: int) -> Iterator[Channels]:
    """Scale, in place, a recording that the client's 16-bit samples would round away or clip.

    The gain follows the highest peak so far and in the chunks ahead, so it never rises in a pause.
    """
    waiting: deque[Channels] = deque()
    peak = 0.0

    def oldest() -> Channels:
        chunk, gain = waiting.popleft(), gains(peak, _MAX_GAIN)
        if gain != 1:
            chunk *= gain
        return chunk.clip(-1, 1, out=chunk) if peak > 1 else chunk

    for chunk in chunks:
        peak = max(peak, float(chunk.max()), -float(chunk.min()))
        waiting.append(chunk)
        if len(waiting) > ahead_chunks:
            yield oldest()
    while waiting:
        yield oldest()
