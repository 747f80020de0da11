"""Decoding of audio while its bytes arrive, as raw PCM or in a container such as a browser's WebM."""

import queue
import tempfile
import threading
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO, cast

from whisper_live.audio import Channels, headers, to_samples
from whisper_live.audio.convert import Block, Converter, in_chunks
from whisper_live.audio.format import CONTAINER, PCM_WIDTHS, AudioFormat, Int16Detector, to_floats
from whisper_live.audio.track import Track, gap_warning
from whisper_live.errors import AudioError

_PCM_PIECE_BYTES = 2**20
_JOINED_SAMPLES = to_samples(2)
"""A container's frames are joined up to this length, since each piece costs its reader a call in a thread."""
_MAX_WAITING_BLOCKS = 8
_MAX_TRAILER_BYTES = 2**16
"""More than this after the end of a recording is taken for audio that cannot be decoded."""
_MAX_HELD_BYTES = 2**27
"""How much of an MP4 file is kept on the disk while its index has yet to come."""
_CONTAINER_OPTIONS = {
    "format_whitelist": "matroska,webm,ogg,wav,flac,mp3,aac,mov,avi",
    "probesize": "2048",
    "analyzeduration": "1",
}
_INT16_WARNING = "The audio is ignored: it should be float32, but looks like int16. Set audio_format to 'int16'"


class StreamDecoder:
    """Turns messages, which may be cut anywhere, into 16 kHz audio. Close it when the connection ends.

    Each call returns an iterator that must be exhausted before the next call. Iterating raises AudioError.
    """

    def __init__(
        self, audio: AudioFormat, declared: bool = True, separate: bool = False, track: int | None = None
    ) -> None:
        """A format that was not `declared` gives way to a container's header. `separate` keeps channels apart.

        `track` chooses among a container's audio tracks, from 1.
        """
        self.warnings: list[str] = []
        """For the sender. The caller removes those that it has passed on."""
        self.muted = False
        """Whether any audio has been replaced by silence, because it was not in its declared format."""
        self._format = audio
        self._track = track
        self._container = _ContainerThread(track, self.warnings) if audio.encoding == CONTAINER else None
        self._sniffing = not declared or self._container is not None
        self._converter = Converter(separate)
        self._int16 = Int16Detector() if audio.encoding == "float32" else None
        self._held = b""
        """The first bytes while they are too few to recognise a header, and later a part of a sample."""

    @property
    def blocking(self) -> bool:
        """Whether the iterators wait for a thread, and so must not be advanced on an event loop."""
        return self._container is not None

    def push(self, data: bytes) -> Iterator[Channels]:
        """The audio that these bytes complete."""
        if self._sniffing:
            self._held += data
            if len(self._held) < headers.SIGNATURE_BYTES:
                return iter(())
            if not self._container and headers.begins_container(self._held):
                self._container = _ContainerThread(self._track, self.warnings)
            data, self._held, self._sniffing = self._held, b"", False
        if self._container:
            return in_chunks(self._converted(self._container.push(data)), _JOINED_SAMPLES)
        if data and (self._track or 1) != 1:
            raise AudioError(f"Raw audio has only one track, so there is no audio track {self._track}")
        return self._converted(self._pcm_blocks(data))

    def flush(self) -> Iterator[Channels]:
        """The audio that the resampler holds back. More may be pushed afterwards."""
        return self._converter.flush()

    def finish(self) -> Iterator[Channels]:
        """The rest of the audio, at the end of the input."""
        rest, self._held, self._sniffing = self._held, b"", False
        yield from self.push(rest)
        if self._container:
            yield from self._converted(self._container.finish())
            if self._container.damaged:
                self.warnings.append("The audio is damaged: some of it could not be decoded")
        yield from self.flush()

    def close(self) -> None:
        """Let a container's thread end. This never blocks."""
        if self._container:
            self._container.close()

    def _converted(self, blocks: Iterable[Block]) -> Iterator[Channels]:
        return chain.from_iterable(map(self._converter.push, blocks))

    def _pcm_blocks(self, data: bytes) -> Iterator[Block]:
        encoding, channels = self._format.encoding, self._format.channels
        for at in range(0, len(data), _PCM_PIECE_BYTES):
            piece = self._held + data[at : at + _PCM_PIECE_BYTES]
            whole = len(piece) - len(piece) % (PCM_WIDTHS[encoding] * channels)
            piece, self._held = piece[:whole], piece[whole:]
            if self._int16:
                piece = self._int16.silenced(piece)
                if self._int16.detected and not self.muted:
                    self.muted = True
                    self.warnings.append(_INT16_WARNING)
            yield Block(to_floats(piece, encoding).reshape(-1, channels).T, self._format.rate)


class _ContainerThread:
    """Runs FFmpeg, which pulls its input, in a thread that pushed bytes are handed to.

    One recording may follow another, as when each message is a whole WAV file.
    """

    def __init__(self, track: int | None, warnings: list[str]) -> None:
        """`warnings` is a list to append to."""
        self._track, self._warnings = track, warnings
        self.damaged = False
        """Whether audio was lost in the middle. A recorder may well stop within its last packet."""
        self._input: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._output: queue.SimpleQueue[Block | AudioError | None] = queue.SimpleQueue()
        """None says that the thread has used all its input."""
        self._room = threading.Semaphore(_MAX_WAITING_BLOCKS)
        self._unread = memoryview(b"")
        self._running = self._input_ended = self._closed = False

    def push(self, data: bytes) -> Iterator[Block]:
        if data and not self._closed:
            if self._running:
                self._input.put(data)
            else:
                self._running, self._unread = True, memoryview(data)
                threading.Thread(target=self._decode, name="container", daemon=True).start()
            yield from self._collect()

    def finish(self) -> Iterator[Block]:
        if self._running:
            self._input.put(b"")
            yield from self._collect()
            self.close()

    def close(self) -> None:
        self._closed = True
        self._input.put(b"")
        self._room.release()
        self._output.put(None)

    def seekable(self) -> bool:
        return False

    def read(self, size: int) -> bytes:
        """Called by FFmpeg. Waits for the next push when all input is used."""
        if not self._unread and not self._input_ended:
            self._output.put(None)
            self._unread = memoryview(b"" if self._closed else self._input.get())
            self._input_ended = not self._unread
        data, self._unread = self._unread[:size], self._unread[size:]
        return bytes(data)

    def _collect(self) -> Iterator[Block]:
        while not self._closed and (block := self._output.get()) is not None:
            if isinstance(block, AudioError):
                self._closed = True
                raise block
            self._room.release()
            yield block

    def _decode(self) -> None:
        try:
            reader: headers.Reader | None = headers.Reader(cast(BinaryIO, self))
            is_first = True
            while reader and not self._closed:
                self._decode_recording(reader, is_first)
                reader, is_first = reader.following(), False
        except AudioError as error:
            self._output.put(error)
        except Exception as error:
            hint = "Send the recording from its first byte, since that is where its header is"
            failure = AudioError(f"The audio cannot be decoded: {getattr(error, 'strerror', error)}. {hint}")
            failure.__cause__ = error
            self._output.put(failure)
        self._output.put(None)

    def _decode_recording(self, reader: headers.Reader, is_first: bool) -> None:
        """Decode up to the next recording. An MP4 file with its index at the end must arrive whole first."""
        if not headers.needs_seeking(reader):
            self._decode_track(reader, is_first)
            return
        with tempfile.TemporaryFile() as copy:
            while data := reader.read():
                if copy.tell() > _MAX_HELD_BYTES:
                    raise AudioError(
                        f"This MP4 file has its index at the end, and is over {_MAX_HELD_BYTES // 2**20} MiB. "
                        "Upload it, or stream fragmented MP4"
                    )
                copy.write(data)
            copy.seek(0)
            if not self._closed:
                self._decode_track(headers.Reader(copy), is_first)

    def _decode_track(self, reader: headers.Reader, is_first: bool) -> None:
        track, has_audio = Track(reader, "The stream", _CONTAINER_OPTIONS, self._track), False
        if is_first and track.other_tracks_warning:
            self._warnings.append(track.other_tracks_warning)
        with track.container:
            for block in track.blocks():
                self._room.acquire()  # A few bytes can hold hours, so the thread waits for its reader.
                if self._closed:
                    return
                has_audio = True
                self.damaged = self.damaged or (track.damaged and not (self._input_ended or reader.is_followed))
                if track.closed_gap_s:
                    self._warnings.append(gap_warning("The stream", track.closed_gap_s))
                    track.closed_gap_s = 0.0
                self._output.put(block)
        if track.damaged and not has_audio:
            raise AudioError("The audio cannot be decoded: it has no valid packet")
        trailer_bytes = 0
        while not reader.seekable() and (data := reader.read(_MAX_TRAILER_BYTES)) and not reader.is_followed:
            trailer_bytes += len(data)
            if track.damaged or trailer_bytes > _MAX_TRAILER_BYTES:
                raise AudioError("The audio's container ended, but more bytes came, and they begin no new recording")
