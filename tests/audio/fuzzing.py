"""Damaged recordings for the fuzzer. Each is made from a seed, and must give audio or an AudioError."""

import io
import random
from contextlib import closing
from functools import cache
from unittest.mock import patch

import numpy as np

from tests.audio.recordings import Pipe, arecord_s24, piped, wav
from tests.client.media import encode
from tests.support import sample
from whisper_live.audio import parts
from whisper_live.audio.files import AudioFile
from whisper_live.audio.format import CONTAINER, MAX_CHANNELS, PCM_WIDTHS, AudioFormat
from whisper_live.audio.stream import StreamDecoder
from whisper_live.audio.workers import Workers
from whisper_live.errors import AudioError

ODD_NUMBERS = 0, 1, 3, 24, 100, 255, 4000, 65_535, 768_000, 2**24, 2**31 - 1, 2**31, 2**32 - 1
MARKS = b"RIFF", b"RIFX", b"WAVE", b"fmt ", b"data", b"OggS\0\2", b"fLaC", b"ID3\4\0\0", b"TAG", b"Xing", b"moov"


@cache
def originals():
    speech = sample("thanks").audio
    fragmented = {"movflags": "empty_moov+default_base_moof", "frag_duration": "300000"}
    return [
        wav(speech),
        wav(np.c_[speech, -speech], "FLOAT", form="WAVEX"),
        wav(speech, "PCM_24", endian="BIG"),
        wav(speech, "IMA_ADPCM"),
        wav(speech, form="RF64"),
        wav(speech, form="AIFF"),
        wav(speech, form="FLAC"),
        arecord_s24(speech, "sign"),
        encode(speech, "mp3", "libmp3lame", 16_000, "mono"),
        encode(speech, "adts", "aac", 16_000, "mono"),
        encode(speech, "mp4", "aac", 16_000, "mono", video_seconds=1),
        encode(speech, "matroska", "ac3", layout="5.1"),
        encode(speech, "mpegts", "mp2"),
        piped([speech], "avi", "libmp3lame"),
        piped([speech], "mp4", "aac", options=fragmented),
        piped([speech], "webm", "libopus"),
        piped([speech], "ogg", "libopus"),
        piped([speech, speech], "matroska", "flac", 16_000),
    ]


@cache
def long_originals():
    """Long enough to be decoded in parts."""
    speech = sample("story").audio
    return [wav(speech, form="FLAC"), encode(speech, "mp3", "libmp3lame", 16_000)]


def damaged(rng, files=None):
    """A recording with up to six faults, most of them in its headers."""
    data = bytearray(rng.choice(files or originals()))
    for _ in range(rng.choice([0, 1, 1, 2, 3, 6])):
        at = rng.randrange(min(rng.choice([48, 128, 1024, 2**30]), len(data)) + 1)
        match rng.randrange(10):
            case 0 | 1:
                data[at : at + 1] = rng.randbytes(1)
            case 2 | 3:
                width = rng.choice([2, 4])
                number = rng.choice(ODD_NUMBERS) % 256**width
                data[at - at % 2 : at - at % 2 + width] = number.to_bytes(width, rng.choice(["little", "big"]))
            case 4:
                del data[at:]
            case 5:
                del data[at : at + rng.choice([1, 4, 500])]
            case 6:
                data[at:at] = rng.choice([rng.choice(MARKS), bytes(5000), rng.randbytes(300)])
            case 7:
                data[at : at + 4] = rng.choice(MARKS)
            case 8:
                data += rng.choice([bytes(200_000), rng.choice(originals()), bytes(data)])
            case 9:
                data[at : at + 2000] = rng.randbytes(2000)
    return bytes(data)


def cut_anywhere(rng, data):
    edges = sorted(rng.randrange(min(rng.choice([40, 2**30]), len(data)) + 1) for _ in range(rng.choice([0, 3, 30])))
    return [data[start:end] for start, end in zip([0, *edges], [*edges, len(data)], strict=True)]


def _from_file(rng):
    with AudioFile(rng.choice([io.BytesIO, io.BytesIO, Pipe])(damaged(rng))) as file:
        yield from file.read_channels(separate=rng.random() < 0.2)


def _from_parts(rng):
    short_parts = patch.object(parts, "_PART_BYTES", range(20_000, 20_000))
    with short_parts, Workers(2) as workers, AudioFile(io.BytesIO(damaged(rng, long_originals()))) as file:
        yield from file.read_channels(workers=workers)


def _from_messages(rng):
    raw = AudioFormat(rng.choice(sorted(PCM_WIDTHS)), rng.choice([8000, 44_101, 192_000]), rng.randint(1, MAX_CHANNELS))
    audio = rng.choice([AudioFormat(CONTAINER), AudioFormat(), AudioFormat(), raw])
    with closing(StreamDecoder(audio, declared=rng.random() < 0.2, separate=rng.random() < 0.2)) as decoder:
        for message in cut_anywhere(rng, damaged(rng)):
            yield from decoder.push(message)
            if rng.random() < 0.1:
                yield from decoder.flush()
        yield from decoder.finish()


def decode(seed):
    """Decode one damaged recording by one of the routes. Return "audio" or "error"."""
    rng = random.Random(seed)
    [route] = rng.choices([_from_file, _from_messages, _from_parts], [10, 10, 1])
    try:
        for piece in route(rng):
            assert piece.dtype == np.float32
            assert 0 < piece.size < 2**25, "a piece is empty, or is not bounded"
            assert np.isfinite(piece).all()
    except AudioError as error:
        # The thread that decodes a stream reports any exception in this way, even one that shows a fault of ours.
        cause = error.__cause__
        assert cause is None or type(cause).__module__.startswith("av."), repr(cause)
        return "error"
    return "audio"
