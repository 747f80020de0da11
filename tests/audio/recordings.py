"""Files as recorders and editors write them, and the two ways of reading them."""

import io
import random
import struct
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import soundfile
import soxr

from whisper_live.audio.files import AudioFile
from whisper_live.audio.format import CONTAINER, AudioFormat
from whisper_live.audio.stream import StreamDecoder


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def read(source, **options):
    with AudioFile(source, **options) as file:
        return np.concatenate(list(file)), file


def in_pieces(data, seed=0):
    chance, at = random.Random(seed), 0
    while at < len(data):
        size = chance.choice([0, 1, 3, 160, 511, 4097])
        yield data[at : at + size]
        at += size


def pushed(decoder, messages):
    return [piece for message in messages for piece in decoder.push(message)]


def decoded(messages, encoding=CONTAINER, rate=16_000, channels=1, **options):
    decoder = StreamDecoder(AudioFormat(encoding, rate, channels), **options)
    return np.concatenate([*pushed(decoder, messages), *decoder.finish()], axis=1)


def as_file(data):
    audio, file = read(io.BytesIO(data))
    assert file.warnings == []
    return audio


def as_messages(data):
    """With no format declared, and cut anywhere."""
    return decoded(in_pieces(data), "float32", declared=False)[0]


def wav(audio, subtype="PCM_16", rate=16_000, form="WAV", endian="FILE"):
    file = io.BytesIO()
    soundfile.write(file, audio, rate, subtype, endian, form)
    return file.getvalue()


def arecord_s24(audio, top_byte):
    """24-bit samples in the low three bytes of four, under a header that says 24 bits."""
    data = ((audio * 2**23).astype("<i4") & (-1 if top_byte == "sign" else 0xFFFFFF)).astype("<i4").tobytes()
    form = struct.pack("<IHHIIHH", 16, 1, 1, 16_000, 64_000, 4, 24)
    return b"RIFF%bWAVEfmt %bdata%b%b" % (struct.pack("<I", 36 + len(data)), form, struct.pack("<I", len(data)), data)


def piped(tracks, container, codec, rate=48_000, layout="mono", options=None, default=None, keep=lambda index: True):
    """A file written without seeking back. Each track is 16 kHz audio, and `keep` says which packets are not lost."""
    data = bytearray()
    pipe = SimpleNamespace(write=lambda piece: data.extend(piece) or len(piece))
    with av.open(pipe, "w", format=container, container_options=options or {}) as output:
        streams = [output.add_stream(codec, rate=rate, layout=layout) for _ in tracks]
        if default is not None:
            streams[default].disposition = av.stream.Disposition.default
        for stream, audio in zip(streams, tracks, strict=True):
            samples = soxr.resample(audio.astype(np.float32), 16_000, rate)
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", layout)
            frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), 0
            output.mux([one for index, one in enumerate([*stream.encode(frame), *stream.encode()]) if keep(index)])
    return bytes(data)


def with_gap(audio, gap_s, container, codec, seekable=True):
    """The audio twice. No packets are written for `gap_s` between the two, and the later keep their timestamps."""
    file = io.BytesIO()
    with av.open(file if seekable else SimpleNamespace(write=file.write), "w", format=container) as output:
        stream = output.add_stream(codec, rate=16_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.tile(audio, 2)[None], "flt", "mono")
        frame.sample_rate, frame.time_base, frame.pts = 16_000, Fraction(1, 16_000), 0
        for packet in [*stream.encode(frame), *stream.encode()]:
            if packet.pts >= len(audio):
                packet.pts = packet.dts = packet.pts + gap_s * 16_000
            output.mux(packet)
    return file.getvalue()


def chained_ogg(audio):
    """The audio three times, in Ogg streams that differ in their rates and their numbers of channels."""
    formats = (44_100, 1), (22_050, 2), (16_000, 1)
    return b"".join(
        wav(np.tile(soxr.resample(audio, 16_000, rate)[:, None], count), "VORBIS", rate, "OGG")
        for rate, count in formats
    )
