"""Decoding of a container's audio track with FFmpeg, for files, URLs and sockets alike."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import av
import numpy as np
from av.stream import Discard

from whisper_live.audio import SAMPLE_RATE, headers, to_samples
from whisper_live.audio.convert import Block
from whisper_live.errors import AudioError

NETWORK_TIMEOUT_S = 20.0
_MIN_GAP_S = 0.2
_MAX_FILLED_S = 600.0
"""The most silence that gaps may add in all, so that a few bytes of timestamps cannot become days of audio."""
_MAX_REPLAY_S = 120.0
"""A live stream that comes back with timestamps further in the past has a new clock, and is replaying nothing."""
_RATES = range(1_000, 768_001)


class Track:
    """The default audio track of a reader's bytes or of a URL. A reader's content cannot open any file or URL.

    Opening raises FFmpeg's errors, or AudioError if there is no audio. Decoding skips damage and sets `damaged`.
    """

    def __init__(self, source: headers.Reader | str, name: str, options: dict[str, str]) -> None:
        self._fill_gaps = isinstance(source, headers.Reader)
        if isinstance(source, headers.Reader):
            options = options | {"protocol_whitelist": "none"}
            if wav := headers.wav_length(source):
                # The header tells all, and a recorder's pipe would take seconds to deliver FFmpeg's usual probe.
                options |= {"ignore_length": str(int(wav.read_to_end)), "max_probe_packets": "1"}
                options |= {"analyzeduration": "1"}
        timeout_s = NETWORK_TIMEOUT_S if isinstance(source, str) else None
        self.container = av.open(source, "r", container_options=options, metadata_errors="replace", timeout=timeout_s)
        stream = self.container.streams.best("audio")
        if not isinstance(stream, av.AudioStream) or stream.codec_context is None:
            fault = "audio in a codec that cannot be decoded" if self.container.streams.audio else "no audio"
            self.container.close()
            raise AudioError(f"{name} has {fault}")
        self.stream = stream
        self._start_s = (self.container.start_time or 0) / av.time_base
        self.heard_until: float | None = None
        """The source's own timestamp at the end of the last frame. If set before decoding, earlier audio is skipped."""
        self.reached_s = 0.0
        """The furthest time that a packet of any track has reached."""
        self.damaged = False

    def blocks(self, min_block_s: float = 0.0) -> Iterator[Block]:
        """The audio. A codec's frames are so short that joining them to longer blocks saves most of the work."""
        for (rate, _, _), frames in groupby(self._timed(), lambda f: (f.sample_rate, f.format.name, f.layout.name)):
            to_float = av.AudioResampler(format="flt")
            for frame in _joined(frames, round(min_block_s * rate)):
                for converted in to_float.resample(frame):
                    samples = converted.to_ndarray().reshape(converted.samples, -1).T
                    yield Block(np.nan_to_num(samples, nan=0.0, posinf=0.0, neginf=0.0), rate)

    def _timed(self) -> Iterator[av.AudioFrame]:
        """The frames, with silence for a late start and for gaps, so that subtitles match the picture."""
        replayed_until, expected = self.heard_until, self._start_s
        replay_s = float("inf") if self.container.duration else _MAX_REPLAY_S
        fill_s = _MAX_FILLED_S if self._fill_gaps else 0.0
        for frame in self._decoded():
            if not frame.samples or frame.sample_rate not in _RATES:
                self.damaged = True
                continue
            start = expected if frame.time is None else frame.time
            end = start + frame.samples / frame.sample_rate
            if replayed_until is not None and 0 < replayed_until - (start + end) / 2 < replay_s:
                continue
            if _MIN_GAP_S < (gap := start - expected) < fill_s:
                fill_s -= gap
                yield from _silent_frames(gap, frame.layout)
            replayed_until, expected, self.heard_until = None, end, end
            yield frame

    def _decoded(self) -> Iterator[av.AudioFrame]:
        if self.container.format.name == "hls":  # Otherwise FFmpeg downloads every variant.
            for stream in self.container.streams:
                stream.discard = Discard.default if stream is self.stream else Discard.all
        try:
            for packet in self.container.demux():
                if packet.pts is not None and packet.time_base:
                    end_s = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    self.reached_s = max(self.reached_s, end_s - self._start_s)
                if packet.stream is self.stream:
                    try:
                        yield from self.stream.decode(packet)
                    except av.FFmpegError:
                        self.damaged = True
        except (av.FFmpegError, OSError, IndexError):  # PyAV raises IndexError for a stream that appears midway.
            self.damaged = True


def _joined(frames: Iterable[av.AudioFrame], min_samples: int) -> Iterator[av.AudioFrame]:
    held = av.AudioFifo()
    for frame in frames:
        frame.pts = None  # The FIFO refuses timestamps that do not follow on exactly.
        held.write(frame)
        if held.samples >= min_samples and (joined := held.read()):
            yield joined
    if rest := held.read():
        yield rest


def _silent_frames(seconds: float, layout: av.AudioLayout) -> Iterator[av.AudioFrame]:
    for left in range(to_samples(seconds), 0, -SAMPLE_RATE):
        zeros = np.zeros((1, min(left, SAMPLE_RATE) * layout.nb_channels), np.float32)
        frame = av.AudioFrame.from_ndarray(zeros, "flt", layout)
        frame.sample_rate = SAMPLE_RATE
        yield frame
