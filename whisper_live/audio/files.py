"""Any audio or video file, or a stream's URL, as chunks of samples, in constant memory."""

import errno
import os
import re
import shutil
import ssl
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, Self

import av
from av.container import InputContainer

from whisper_live.audio import Samples, headers, to_samples, to_seconds
from whisper_live.audio.frames import CHUNK_SAMPLES, in_chunks, levelled, mono_samples
from whisper_live.audio.track import Track
from whisper_live.errors import AudioError

_NETWORK_TIMEOUT_SECONDS = 20.0
_NETWORK_PROTOCOLS = "http,https,httpproxy,tcp,tls,udp,rtp,srtp,rtmp,rtmps,srt,crypto,data"
_LEVEL_AHEAD_CHUNKS = to_samples(30) // CHUNK_SAMPLES
_REPLAYED_SEGMENTS = 10
_STATED_DURATIONS = frozenset({"flac", "mov", "matroska", "avi", "aiff", "caf", "asf", "flv", "wv", "ape"})


def is_url(source: object) -> bool:
    return isinstance(source, str) and re.match(r"[A-Za-z][A-Za-z0-9+]+://", source) is not None


def without_secrets(url: str) -> str:
    """A URL for messages: a camera's password and a signed query stay out of them."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", url)


class AudioFile:
    """An open source. Iterate over it once, for chunks of 0.1 s, and close it. Raises AudioError.

    A string is a path or a URL, and may be a playlist. **Pass what is not trusted as a file object**: then only its own
    bytes are read, and a playlist or script in it opens no file and no URL. A file object is left open.
    """

    def __init__(
        self, source: str | os.PathLike[str] | BinaryIO, name: str | None = None, *, after: float | None = None
    ) -> None:
        """`after` reopens a live playlist where an earlier `heard_until` left off."""
        named = isinstance(source, str | os.PathLike)
        self.name = name or (without_secrets(str(source)) if is_url(source) else str(source) if named else "the input")
        self.warnings: list[str] = []
        """Of damage, once the iteration has ended."""
        self._reader: headers.Reader | None = None
        self.closed = False
        self._reading = threading.Lock()
        with ExitStack() as self._resources:
            try:
                self._container = self._resources.enter_context(self._open(source, after is not None))
            except (av.FFmpegError, OSError) as error:
                raise AudioError(self._explain(error)) from error
            stream = self._container.streams.best("audio")
            if not isinstance(stream, av.AudioStream) or stream.codec_context is None:
                fault = "audio in a codec that cannot be decoded" if self._container.streams.audio else "no audio"
                raise AudioError(f"{self.name} has {fault}")
            self._track = Track(self._container, stream, after)
            self._resources = self._resources.pop_all()
        self.format = self._container.format.name.split(",")[0]
        self.duration_seconds = self._duration_seconds(stream.codec_context.bit_rate)
        """As the source states or suggests it: good for a progress bar, and not for more."""
        self._at_hand = self._reader.seekable() if self._reader else not is_url(source)
        self.live = self.duration_seconds is None and not self._at_hand
        """Whether it is a pipe or a URL with no end in sight."""

    @property
    def heard_until(self) -> float | None:
        """The source's own timestamp, so far."""
        return self._track.heard_until

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Any thread may call this. A read that is under way must not lose its demuxer, so then the reader closes."""
        self.closed = True
        if self._reading.acquire(blocking=False):
            try:
                self._resources.close()
            finally:
                self._reading.release()

    def __iter__(self) -> Iterator[Samples]:
        chunks = self._chunks()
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

    def _chunks(self) -> Iterator[Samples]:
        samples, frames = 0, self._track.frames(fill_gaps=self._reader is not None)
        chunks = in_chunks(mono_samples(frames, batch_seconds=0 if self.live else 1))
        for chunk in levelled(chunks, _LEVEL_AHEAD_CHUNKS if self._at_hand else 0):
            samples += len(chunk)
            yield chunk
        if not samples and self.heard_until is None:
            raise AudioError(f"{self.name} has no audio{' that can be decoded' if self._track.damaged else ''}")
        if self._ends_early():
            self.warnings.append(f"{self.name} is truncated: its audio ends after {to_seconds(samples):.1f} s")
        elif self._track.damaged:
            self.warnings.append(f"{self.name} is truncated or damaged: some of its audio could not be decoded")

    def _open(self, source: str | os.PathLike[str] | BinaryIO, again: bool) -> InputContainer:
        if is_url(source):
            options = {"protocol_whitelist": _NETWORK_PROTOCOLS, "rtsp_flags": "prefer_tcp", "seg_max_retry": "3"}
            if str(source).lower().startswith("https:"):  # FFmpeg would trust any certificate
                authorities = ssl.get_default_verify_paths().cafile
                options |= {"tls_verify": "1"} | ({"ca_file": authorities} if authorities else {})
            if again:
                options["live_start_index"] = str(-_REPLAYED_SEGMENTS)
            return _demuxer(str(source), options, _NETWORK_TIMEOUT_SECONDS)
        if not isinstance(source, str | os.PathLike):
            return self._open_content(source)
        file = self._resources.enter_context(Path(source).open("rb"))  # noqa: SIM115
        try:
            return self._open_content(file)
        except av.FFmpegError:
            # A playlist needs its folder, and a format with no header its extension.
            if Path(source).suffix.lower() not in (".m3u8", ".ffconcat", ".ul", ".al", ".gsm", ".g722", ".sln"):
                raise
            self._reader = None
            return _demuxer(f"file:{Path(source).absolute()}", {})

    def _open_content(self, file: BinaryIO) -> InputContainer:
        reader = headers.Reader(file)
        if not reader.head:
            raise AudioError(f"{self.name} is empty: it has no audio")
        if not reader.seekable() and headers.is_mp4(reader) and b"moov" not in reader.head:
            # The index comes last, and a pipe cannot go back from there.
            copy = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(reader, copy)
            copy.seek(0)
            reader = headers.Reader(copy)
        self._reader = reader
        options = {"protocol_whitelist": "none"}
        if wav := headers.wav_length(reader):
            # The header says it all, and a recorder's pipe would take seconds to give what FFmpeg likes to study.
            options |= {"ignore_length": str(int(wav.read_to_end)), "max_probe_packets": "1", "analyzeduration": "1"}
        return _demuxer(reader, options)

    def _explain(self, error: av.FFmpegError | OSError) -> str:
        if isinstance(error, av.ExitError):
            return f"cannot open {self.name}: no answer in {_NETWORK_TIMEOUT_SECONDS:.0f} s"
        if self.name.lower().startswith("https:") and error.errno == errno.EIO:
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
        duration = self._container.duration
        return duration / av.time_base if duration and duration > 0 else None

    def _ends_early(self) -> bool:
        if self._reader and headers.ends_early(self._reader):
            return True
        stated = self.format in _STATED_DURATIONS or self.format == "hls"
        if self._reader and self.format == "mp3":
            stated = headers.counts_frames(self._reader)
        return stated and self._track.reached_seconds < (self.duration_seconds or 0) - 0.5


def _demuxer(
    source: str | headers.Reader, options: dict[str, str], timeout_seconds: float | None = None
) -> InputContainer:
    return av.open(source, "r", container_options=options, metadata_errors="replace", timeout=timeout_seconds)
