"""The audio track of an open container, decoded past any damage."""

from collections.abc import Iterator

import av
from av.container import InputContainer
from av.stream import Discard

from whisper_live.audio.frames import silent_frames

_SHORTEST_GAP_SECONDS = 0.2
_MOST_FILLED_SECONDS = 600.0
"""Of silence for gaps, in all: a few bytes of timestamps must not become days of audio."""
_LONGEST_REPLAY_SECONDS = 120.0
"""A live stream that comes back from further in the past has a new clock, and replays nothing."""
_RATES = range(1_000, 768_001)


class Track:
    def __init__(self, container: InputContainer, stream: av.AudioStream, heard_until: float | None) -> None:
        self._container = container
        self._stream = stream
        self._start_seconds = (container.start_time or 0) / av.time_base
        self.heard_until = heard_until
        """The source's own timestamp at the end of the last frame. Audio before its first value is skipped."""
        self.reached_seconds = 0.0
        """How far any of the container's tracks has come."""
        self.damaged = False

    def frames(self, fill_gaps: bool) -> Iterator[av.AudioFrame]:
        """With `fill_gaps`, a late start and gaps become silence, so that subtitles fit the picture."""
        replayed_until, expected = self.heard_until, self._start_seconds
        replay_seconds = float("inf") if self._container.duration else _LONGEST_REPLAY_SECONDS
        fill_seconds = _MOST_FILLED_SECONDS if fill_gaps else 0.0
        for frame in self._decoded():
            if not frame.samples or frame.sample_rate not in _RATES:
                self.damaged = True
                continue
            start = expected if frame.time is None else frame.time
            end = start + frame.samples / frame.sample_rate
            if replayed_until is not None and 0 < replayed_until - (start + end) / 2 < replay_seconds:
                continue
            if _SHORTEST_GAP_SECONDS < (gap := start - expected) < fill_seconds:
                fill_seconds -= gap
                yield from silent_frames(gap)
            replayed_until, expected, self.heard_until = None, end, end
            yield frame

    def _decoded(self) -> Iterator[av.AudioFrame]:
        if self._container.format.name == "hls":  # or every variant is downloaded
            for stream in self._container.streams:
                stream.discard = Discard.default if stream is self._stream else Discard.all
        try:
            for packet in self._container.demux():
                if packet.pts is not None and packet.time_base:
                    end_seconds = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    self.reached_seconds = max(self.reached_seconds, end_seconds - self._start_seconds)
                if packet.stream is self._stream:
                    try:
                        yield from self._stream.decode(packet)
                    except av.FFmpegError:
                        self.damaged = True
        except (av.FFmpegError, OSError, IndexError):  # PyAV raises the last for a stream that appears midway
            self.damaged = True
