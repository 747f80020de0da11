"""Reading any audio or video file, pipe or URL as 16 kHz samples, in constant memory."""

import math
import os
import re
import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, Self

import av
import numpy as np

from whisper_live.audio import SAMPLE_RATE, Channels, Samples, headerless, headers, to_samples
from whisper_live.audio.convert import Block, Converter, in_chunks
from whisper_live.audio.level import gains
from whisper_live.audio.network import Remote
from whisper_live.audio.parts import IrregularFileError, decode_parts
from whisper_live.audio.tls import Trust
from whisper_live.audio.track import Track, gap_warning
from whisper_live.audio.workers import Workers
from whisper_live.errors import AudioError

_CHUNK_S = 0.1
_LEVEL_AHEAD_S = 30
_MAX_GAIN = 300.0
_STATED_DURATIONS = frozenset({"flac", "mov", "matroska", "avi", "aiff", "caf", "asf", "flv", "wv", "ape", "hls"})


def is_url(source: object) -> bool:
    return isinstance(source, str) and re.match(r"[A-Za-z][A-Za-z0-9+]+://", source) is not None


def without_secrets(url: str) -> str:
    """The scheme, host and port of a URL, for messages. A password, key or token may be in any other part."""
    scheme, authority, rest = re.split(r"(^.*?:/+|^)([^/?#]*)", url, maxsplit=1, flags=re.DOTALL)[1:]
    if "@" in rest:  # A password may have a "/", "?" or "#" in it, and its beginning would pass for the host.
        return f"{scheme}..."
    return scheme + authority.rpartition("@")[2] + (rest if rest in ("", "/") else "/...")


def _name_of(source: object) -> str:
    if not isinstance(source, str | os.PathLike):
        return "the input"
    # A URL that was mistyped, or made into a path, has its secrets too.
    return without_secrets(str(source)) if re.search(r"[A-Za-z]{3}:/", str(source)) else str(source)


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
        verify_tls: bool = True,
        ca_file: str | os.PathLike[str] | None = None,
        file_name: str = "",
    ) -> None:
        """`track` counts the audio tracks from 1, and by default the source's default track is read.

        The certificate of every connection is checked, unless `verify_tls` is off. `ca_file` is a PEM file with the
        certificate of a private authority, or a camera's own, and takes the place of the system's authorities.
        `after` reopens a live playlist where an earlier `heard_until` left off.
        `file_name` is that of a file object. Its extension tells the encoding of a recording that has no header.
        """
        self.name = name or _name_of(source)
        self.warnings: list[str] = []
        """Messages about damage in the source. They are complete when the iteration has ended."""
        self._reader: headers.Reader | None = None
        self.closed = False
        self._reading = threading.Lock()
        self._source, self._verify_tls, self._ca_file, self._chosen_track = source, verify_tls, ca_file, track
        self._remote = Remote(str(source), self.name, Trust(verify_tls, ca_file)) if is_url(source) else None
        with ExitStack() as self._resources:
            try:
                self._track = self._open(file_name, resuming=after is not None)
            except (av.FFmpegError, OSError) as error:
                raise AudioError(self._explain(error)) from (error if self._reader else None)
            self._resources.callback(lambda: self._track.container.close())
            self._resources = self._resources.pop_all()
        self._track.heard_until = after
        self.tracks = self._track.descriptions
        """A line about each audio track, which starts with its number."""
        self.track = self._track.number
        self.other_tracks_warning = self._track.other_tracks_warning
        """Says which of several tracks is read, if none was chosen."""
        self.channel_count = self._track.stream.channels
        self.sample_rate = self._track.stream.sample_rate or SAMPLE_RATE
        """The source's own rate, at its start."""
        self.format = self._track.format
        self.duration_seconds = None if self._reader and self._reader.is_followed else self._duration_seconds()
        """The duration that the source states or suggests. It can be wrong, so use it only for progress."""
        self._local = self._reader.seekable() if self._reader else not is_url(source)
        self.live = self.duration_seconds is None and not self._local
        """Whether the source is a pipe or a URL of unknown length."""

    @property
    def heard_until(self) -> float | None:
        """The source's own timestamp at the end of the audio that has been decoded."""
        return self._track.heard_until

    def reopened(self, after: float | None) -> "AudioFile":
        """The same path or URL, opened anew with the same settings."""
        return AudioFile(
            self._source, self.name, after=after, track=self.track, verify_tls=self._verify_tls, ca_file=self._ca_file
        )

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
        return (samples for (samples,) in self.read_channels(chunk_s=_CHUNK_S))

    def beginning(self, seconds: float) -> Samples:
        """Read the first seconds of the audio, or all of it if it is shorter."""
        chunks = islice(self, math.ceil(seconds / _CHUNK_S))
        return np.concatenate([np.zeros(0, np.float32), *chunks])[: to_samples(seconds)]

    def read_channels(
        self, separate: bool = False, chunk_s: float = 1.0, workers: Workers | None = None, rate: int = SAMPLE_RATE
    ) -> Iterator[Channels]:
        """Read the audio in chunks with a row for each channel if `separate`, and otherwise one row.

        With `workers`, a long FLAC or MP3 file is decoded ahead on their threads, if `rate` is SAMPLE_RATE.
        """
        chunks = self._chunks(separate, chunk_s, workers, rate)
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

    def _chunks(self, separate: bool, chunk_s: float, workers: Workers | None, rate: int) -> Iterator[Channels]:
        chunks, count = in_chunks(self._pieces(separate, workers, rate), round(chunk_s * rate)), 0
        for chunk in _in_16_bit_range(chunks, math.ceil(_LEVEL_AHEAD_S / chunk_s) if self._local else 0):
            count += chunk.shape[1]
            yield chunk
        if self._remote:
            self._remote.check()
        if not count and self.heard_until is None:
            raise AudioError(f"{self.name} has no audio{' that can be decoded' if self._track.damaged else ''}")
        if self._ends_early():
            self.warnings.append(f"{self.name} is truncated: its audio ends after {count / rate:.1f} s")
        elif self._track.damaged:
            self.warnings.append(f"{self.name} is truncated or damaged: some of its audio could not be decoded")
        elif self._remote and self._remote.lost_audio:
            self.warnings.append(f"{self.name} is incomplete: some of its audio could not be fetched")
        if self._track.closed_gap_s:
            self.warnings.append(gap_warning(self.name, self._track.closed_gap_s))

    def _pieces(self, separate: bool, workers: Workers | None, rate: int) -> Iterator[Channels]:
        given = 0
        if workers and rate == SAMPLE_RATE and self._reader and not self._reader.is_followed:
            with suppress(IrregularFileError):
                for piece in decode_parts(self._reader, self._track, separate, workers):
                    given += piece.shape[1]
                    yield piece
                return
        converter = Converter(separate, rate)
        for piece in chain(chain.from_iterable(map(converter.push, self._blocks())), converter.flush()):
            if piece.shape[1] > given:
                yield piece[:, given:]
            given = max(0, given - piece.shape[1])

    def _blocks(self) -> Iterator[Block]:
        """The track's audio, and that of any files that were joined to this one."""
        while True:
            yield from self._track.blocks(min_block_s=0 if self.live else 1)
            previous = self._track
            try:
                if self._reader:
                    previous.damaged = previous.damaged or (self._ends_early() and self._reader.is_followed)
                    following = self._reader.following()
                elif self._remote and self.format == "ogg" and previous.damaged:
                    # A radio station starts each listener at the present, with the headers of its current stream.
                    following = self._remote.next_ogg_stream(0 if self.live else previous.last_byte + 1)
                    previous.damaged = following is None
                else:
                    return
                if following is None:
                    return
                self._track = self._open_content(following, "")
            except (av.FFmpegError, OSError, AudioError):
                previous.damaged = True
                return
            self._track.damaged, self._track.closed_gap_s = previous.damaged, previous.closed_gap_s
            previous.container.close()

    def _open(self, file_name: str, resuming: bool) -> Track:
        if self._remote:
            self._resources.callback(self._remote.close)
            return self._remote.open(self._chosen_track, resuming)
        if not isinstance(source := self._source, str | os.PathLike):
            return self._open_content(headers.Reader(source), file_name or str(getattr(source, "name", "")))
        path = Path(source)
        file = self._resources.enter_context(path.open("rb"))
        try:
            return self._open_content(headers.Reader(file), path.name)
        except av.FFmpegError:
            if path.suffix.lower() not in (".m3u8", ".ffconcat"):
                raise
            self._reader = None  # FFmpeg needs the path of a playlist.
            return Track(f"file:{path.absolute()}", self.name, {}, self._chosen_track)

    def _open_content(self, reader: headers.Reader, file_name: str) -> Track:
        if not reader.head:
            raise AudioError(f"{self.name} is empty: it has no audio")
        if not reader.seekable() and headers.needs_seeking(reader):
            copy = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            reader.copy_to(copy)
            copy.seek(0)
            reader = headers.Reader(copy)
        self._reader = reader
        demuxer, options = headerless.settings(file_name, reader.head)
        return Track(reader, self.name, options, self._chosen_track, demuxer)

    def _explain(self, error: av.FFmpegError | OSError) -> str:
        if self._reader is None or not isinstance(error, av.FFmpegError):
            return f"cannot open {self.name}: {error.strerror or error}"
        if headers.is_mp4(self._reader):
            return f"{self.name} is truncated or damaged: an MP4 file cannot be decoded without its index"
        return f"{self.name} has no audio: it is not in an audio or video format that can be read"

    def _duration_seconds(self) -> float | None:
        """That of the file that is being read, if several were joined."""
        reader = self._reader
        if reader and (wav := headers.wav_length(reader)) and wav.read_to_end:
            size_bytes, bit_rate = reader.size_bytes or wav.claimed_end_byte, self._track.stream.codec_context.bit_rate
            return size_bytes * 8 / bit_rate if size_bytes and bit_rate else None
        duration = self._track.container.duration
        return duration / av.time_base if duration and duration > 0 else None

    def _ends_early(self) -> bool:
        if self._reader and self.format == "mp3":
            return headers.is_cut_mp3(self._reader)
        if self._reader and (cut := headers.is_cut(self._reader)) is not None:
            return cut
        return self.format in _STATED_DURATIONS and self._track.reached_s < (self._duration_seconds() or 0) - 0.5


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
