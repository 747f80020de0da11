"""Media files for the tests."""

import io
from fractions import Fraction

import av
import numpy as np
import soxr


def encode(audio, container, codec, rate=48_000, layout="stereo", video_seconds=0, delay_seconds=0, options=None):
    """The bytes of a file. With no codec it has no audio stream."""
    file = io.BytesIO()
    write(file, audio, container, codec, rate, layout, video_seconds, delay_seconds, options)
    return file.getvalue()


def write(file, audio, container, codec, rate=48_000, layout="stereo", video_seconds=0, delay_seconds=0, options=None):
    with av.open(file, "w", format=container, container_options=options or {}) as output:
        sound = codec and output.add_stream(codec, rate=rate, layout=layout)
        if video_seconds:
            video = output.add_stream("mpeg4", rate=5, width=32, height=32)
            for index in range(round(video_seconds * 5)):
                picture = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), format="rgb24")
                picture.pts = index
                output.mux(video.encode(picture))
            output.mux(video.encode())
        if sound:
            samples = np.repeat(soxr.resample(audio, 16_000, rate), av.AudioLayout(layout).nb_channels)
            frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout=layout)
            frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), round(delay_seconds * rate)
            output.mux([*sound.encode(frame), *sound.encode()])


def likeness(audio, original):
    """The correlation at the best alignment, which codecs shift."""
    size = 2 ** (len(audio) + len(original)).bit_length()  # At most other sizes the transform is far slower.
    products = np.fft.irfft(np.fft.rfft(audio, size) * np.fft.rfft(original, size).conj(), size)
    return products.max() / np.linalg.norm(audio) / np.linalg.norm(original)
