"""Decoding of audio while its bytes arrive, as raw PCM or in a container such as a browser's WebM."""

import queue
import threading
from collections.abc import Iterator
from typing import BinaryIO, cast

from whisper_live.audio import Channels, headers
from whisper_live.audio.convert import Block, Converter
from whisper_live.audio.format import CONTAINER, PCM_WIDTHS, AudioFormat, is_int16, to_floats
from whisper_live.audio.track import Track
from whisper_live.errors import AudioError

_PCM_PIECE_BYTES = 2**20
_CONTAINER_PIECE_BYTES = 4096
"""Compressed audio is decoded a little at a time, since a large message of it can hold hours."""
_CONTAINER_OPTIONS = {
    "format_whitelist": "matroska,webm,ogg,wav,flac,mp3,aac,mov",
    "probesize": "2048",
    "analyzeduration": "1",
}


class StreamDecoder:
    """Turns messages, which may be cut anywhere, into 16 kHz audio. Close it when the connection ends.

    Each call returns an iterator that must be exhausted before the next call. Iterating raises AudioError.
    """

    def __init__(self, audio: AudioFormat, declared: bool = True, separate: bool = False) -> None:
        """A format that was not `declared` gives way to a container's header. `separate` keeps channels apart."""
        self.warnings: list[str] = []
        """For the sender. The caller removes those that it has passed on."""
        self.muted = False
        """Whether the audio is being replaced by silence, because it is not in its declared format."""
        self._format = audio
        self._sniffing = not declared
        self._container = _ContainerThread() if audio.encoding == CONTAINER else None
        self._converter = Converter(separate)
        self._partial_sample = b""

    @property
    def blocking(self) -> bool:
        """Whether the iterators wait for a thread, and so must not be advanced on an event loop."""
        return self._container is not None

    def push(self, data: bytes) -> Iterator[Channels]:
        """The audio that these bytes complete."""
        if self._sniffing and data:
            self._sniffing = False
            if headers.begins_container(data):
                self._container = _ContainerThread()
        return self._converted(self._container.push(data) if self._container else self._pcm_blocks(data))

    def flush(self) -> Iterator[Channels]:
        """The audio that the resampler holds back. More may be pushed afterwards."""
        return self._converter.flush()

    def finish(self) -> Iterator[Channels]:
        """The rest of the audio, at the end of the input."""
        if self._container:
            yield from self._converted(self._container.finish())
        yield from self.flush()

    def close(self) -> None:
        """Let a container's thread end. This never blocks."""
        if self._container:
            self._container.close()

    def _converted(self, blocks: Iterator[Block]) -> Iterator[Channels]:
        for block in blocks:
            yield from self._converter.push(block)

    def _pcm_blocks(self, data: bytes) -> Iterator[Block]:
        encoding, channels = self._format.encoding, self._format.channels
        for at in range(0, len(data), _PCM_PIECE_BYTES):
            piece = self._partial_sample + data[at : at + _PCM_PIECE_BYTES]
            whole = len(piece) - len(piece) % (PCM_WIDTHS[encoding] * channels)
            piece, self._partial_sample = piece[:whole], piece[whole:]
            if encoding == "float32" and not self.muted and is_int16(piece):
                self.muted = True
                self.warnings.append(
                    "The audio is ignored: it should be float32, but looks like int16. Set audio_format to 'int16'"
                )
            samples = to_floats(bytes(whole) if self.muted else piece, encoding)
            yield Block(samples.reshape(-1, channels).T, self._format.rate)


class _ContainerThread:
    """Runs FFmpeg, which pulls its input, in a thread that pushed bytes are handed to."""

    def __init__(self) -> None:
        self._input: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._output: queue.SimpleQueue[Block | AudioError | None] = queue.SimpleQueue()
        """None says that the thread has used all its input."""
        self._unread = b""
        self._started = self._input_ended = self._failed = False

    def push(self, data: bytes) -> Iterator[Block]:
        for at in range(0, len(data), _CONTAINER_PIECE_BYTES):
            piece = data[at : at + _CONTAINER_PIECE_BYTES]
            if self._started:
                self._input.put(piece)
            else:
                self._started, self._unread = True, piece
                threading.Thread(target=self._decode, name="container", daemon=True).start()
            yield from self._collect()

    def finish(self) -> Iterator[Block]:
        self.close()
        if self._started:
            yield from self._collect()

    def close(self) -> None:
        self._input.put(b"")

    def seekable(self) -> bool:
        return False

    def read(self, size: int) -> bytes:
        """Called by FFmpeg. Waits for the next push when all input is used."""
        if not self._unread and not self._input_ended:
            self._output.put(None)
            self._unread = self._input.get()
            self._input_ended = not self._unread
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def _collect(self) -> Iterator[Block]:
        while not self._failed and (block := self._output.get()) is not None:
            if isinstance(block, AudioError):
                self._failed = True
                raise block
            yield block

    def _decode(self) -> None:
        try:
            track = Track(headers.Reader(cast(BinaryIO, self)), "The stream", _CONTAINER_OPTIONS)
            with track.container:
                for block in track.blocks():
                    self._output.put(block)
            if not self._input_ended:
                raise AudioError("The audio's container ended, but more bytes came. Send one recording on a connection")
            if track.damaged and track.heard_until is None:
                raise ValueError("no packet is valid")
        except AudioError as error:
            self._output.put(error)
        except Exception as error:
            hint = "Send the recording from its first byte, since that is where its header is"
            self._output.put(AudioError(f"The audio cannot be decoded: {getattr(error, 'strerror', error)}. {hint}"))
        self._output.put(None)
