"""A client's bytes into its stream."""

import asyncio
from dataclasses import replace

import numpy as np

from whisper_live.audio.container import ContainerDecoder
from whisper_live.audio.format import CONTAINER, AudioFormat, begins_container, is_int16
from whisper_live.audio.pcm import PcmDecoder
from whisper_live.server.driver import Stream
from whisper_live.session.events import Notice

_CONTAINER_PIECE_BYTES = 4096
"""Compressed audio is unpacked a little at a time, since a large frame of it can hold hours."""
_PCM_PIECE_BYTES = 2**20


class AudioInput:
    """Raises AudioError for a container that cannot be decoded. Close it when the connection ends."""

    def __init__(self, stream: Stream, audio: AudioFormat, declared: bool = True) -> None:
        """A format that was not `declared` gives way to a container's header."""
        self._stream = stream
        self._format = audio
        self._declared = declared
        self._decoder: PcmDecoder | ContainerDecoder | None = None
        self._byte_count = 0
        self._misread = False

    async def push(self, data: bytes) -> None:
        if not data:
            return
        if self._decoder is None:
            if not self._declared and begins_container(data):
                self._format = replace(self._format, encoding=CONTAINER)
            encoding, rate, channels = self._format.encoding, self._format.rate, self._format.channels
            self._decoder = ContainerDecoder() if encoding == CONTAINER else PcmDecoder(encoding, rate, channels)
        if isinstance(self._decoder, ContainerDecoder):
            for at in range(0, len(data), _CONTAINER_PIECE_BYTES):
                await self._stream.feed(
                    await asyncio.to_thread(self._decoder.push, data[at : at + _CONTAINER_PIECE_BYTES])
                )
            return
        for at in range(0, len(data), _PCM_PIECE_BYTES):
            piece = data[at : at + _PCM_PIECE_BYTES]
            self._check_floats(piece)
            samples = self._decoder.push(piece)
            await self._stream.feed(np.zeros_like(samples) if self._misread else samples)

    async def flush(self) -> None:
        """Complete the text so far. A Flushed event follows it."""
        if isinstance(self._decoder, PcmDecoder):
            await self._stream.feed(self._decoder.flush())
        await self._stream.flush()

    async def end(self) -> None:
        if isinstance(self._decoder, ContainerDecoder):
            await self._stream.feed(await asyncio.to_thread(self._decoder.finish))
        elif self._decoder:
            await self._stream.feed(self._decoder.flush())
        self._stream.end()

    def close(self) -> None:
        if isinstance(self._decoder, ContainerDecoder):
            self._decoder.close()

    def _check_floats(self, data: bytes) -> None:
        aligned = data[-self._byte_count % 4 :]
        self._byte_count += len(data)
        if self._format.encoding == "float32" and not self._misread and is_int16(aligned):
            self._misread = True
            warning = "The audio is ignored: it should be float32, but looks like int16. Set audio_format to 'int16'"
            self._stream.notify(Notice(warning, blocks_text=True))
