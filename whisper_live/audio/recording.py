"""Decoding and voice detection for a whole recording, ahead of its session and on several threads."""

from collections.abc import Callable, Generator, Iterator
from functools import partial

import numpy as np

from whisper_live.audio import Channels, Samples, to_seconds
from whisper_live.audio.files import AudioFile
from whisper_live.audio.vad import FRAME_SAMPLES, MEMORY_SAMPLES, Probabilities, Vad

_PIECE_SAMPLES = 12 * MEMORY_SAMPLES


def score_recording(file: AudioFile, vad: Vad) -> Generator[tuple[Samples, Probabilities], None, None]:
    """The mixed audio in pieces of about 50 s, each with its probabilities of speech. Each step may block.

    The probabilities are those of a live stream, whatever the number of threads. Memory does not grow with the file.
    """

    def tasks(pieces: Iterator[Channels]) -> Iterator[Callable[[], tuple[Samples, Probabilities]]]:
        lead = np.zeros(0, np.float32)
        for (piece,) in pieces:
            yield partial(_score, vad, lead, piece)
            lead = piece[-MEMORY_SAMPLES:].copy()

    return vad.workers.ahead(tasks(file.read_channels(chunk_s=to_seconds(_PIECE_SAMPLES), workers=vad.workers)))


def _score(vad: Vad, lead: Samples, piece: Samples) -> tuple[Samples, Probabilities]:
    return piece, vad.score_whole(lead, piece)[len(lead) // FRAME_SAMPLES :]
