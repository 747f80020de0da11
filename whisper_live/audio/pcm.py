"""The old name of StreamDecoder's raw PCM half, until its users have switched."""

import numpy as np

from whisper_live.audio import Samples
from whisper_live.audio.format import PCM_WIDTHS as PCM_WIDTHS
from whisper_live.audio.format import AudioFormat
from whisper_live.audio.stream import StreamDecoder


class PcmDecoder:
    def __init__(self, encoding: str, rate: int = 16_000, channels: int = 1) -> None:
        self._decoder = StreamDecoder(AudioFormat(encoding, rate, channels))

    def push(self, data: bytes) -> Samples:
        return np.concatenate([np.zeros(0, np.float32), *(piece[0] for piece in self._decoder.push(data))])

    def flush(self) -> Samples:
        return np.concatenate([np.zeros(0, np.float32), *(piece[0] for piece in self._decoder.flush())])
