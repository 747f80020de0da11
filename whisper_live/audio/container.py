"""Audio in a container, such as a browser's WebM, decoded while its bytes arrive."""

import queue
import threading

import numpy as np

from whisper_live.audio import SAMPLE_RATE, Samples
from whisper_live.errors import AudioError

_FORMATS = "matroska,webm,ogg,wav,flac,mp3,aac,mov"
"""Formats that hold their own audio. Others, such as playlists, would open the files and URLs that they name."""
_PROBE_BYTES = 2048


class ContainerDecoder:
    """FFmpeg pulls its input, so it runs in a thread that `push` hands the bytes to. Both calls block."""

    def __init__(self) -> None:
        self._input: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._output: queue.SimpleQueue[Samples | AudioError | None] = queue.SimpleQueue()
        """None says that all input is used up."""
        self._unread = b""
        self._begun = self._exhausted = self._stopped = False

    def push(self, data: bytes) -> Samples:
        """The samples that these bytes complete."""
        if not data:
            return np.zeros(0, np.float32)
        if not self._begun:
            self._begun = True
            self._unread = data
            threading.Thread(target=self._decode, name="container", daemon=True).start()
        else:
            self._input.put(data)
        return self._collect()

    def finish(self) -> Samples:
        """The rest, at the end of the input."""
        self.close()
        return self._collect() if self._begun else np.zeros(0, np.float32)

    def close(self) -> None:
        """Let the thread end. This does not block."""
        self._input.put(b"")

    def read(self, size: int) -> bytes:
        """For FFmpeg."""
        if not self._unread and not self._exhausted:
            self._output.put(None)
            self._unread = self._input.get()
            self._exhausted = not self._unread
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def _collect(self) -> Samples:
        pieces = [np.zeros(0, np.float32)]
        while not self._stopped and (piece := self._output.get()) is not None:
            if isinstance(piece, AudioError):
                self._stopped = True
                raise piece
            pieces.append(piece)
        return np.concatenate(pieces)

    def _decode(self) -> None:
        import av

        heard = False
        try:
            options = {"format_whitelist": _FORMATS, "probesize": str(_PROBE_BYTES), "analyzeduration": "1"}
            with av.open(self, "r", container_options=options) as container:
                if not container.streams.audio:
                    raise AudioError("The stream has no audio track")
                resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
                for frame in container.decode(container.streams.audio[0]):
                    heard = True
                    for resampled in resampler.resample(frame):
                        self._output.put(resampled.to_ndarray()[0].astype(np.float32))
                for resampled in resampler.resample(None):
                    self._output.put(resampled.to_ndarray()[0].astype(np.float32))
            if not self._exhausted:
                raise AudioError("The audio's container ended, but more bytes came. Send one recording on a connection")
        except Exception as error:
            if not (heard and self._exhausted):  # A recorder may stop in the middle of a packet.
                hint = "Send the recording from its first byte, since that is where its header is"
                self._output.put(
                    error
                    if isinstance(error, AudioError)
                    else AudioError(f"The audio cannot be decoded: {getattr(error, 'strerror', error)}. {hint}")
                )
        self._output.put(None)
