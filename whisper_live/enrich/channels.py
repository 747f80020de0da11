"""What separate channels need beyond a session each: removing crosstalk, and merging their events in time order."""

import math
from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from whisper_live.audio import Channels, to_samples
from whisper_live.enrich.leak_filter import BLOCK_SAMPLES, HOP_SAMPLES, LeakFilter
from whisper_live.session.events import Event, Final, Flushed, Partial, Progress, TurnEnded, TurnStarted

_BINS = slice(3, 110)
"""The speech band, from 100 to 3,400 Hz, in a spectrum of two hops."""
_COMPARED_HOPS = 16
_MAX_DELAY_HOPS = 20
_MIN_SIMILARITY = 0.75
_MAX_POWER_RATIO = 0.25
_MAX_RESEND_SAMPLES = to_samples(60)
"""A client keeps the audio after the resume point, so it must advance even if the channels never pause together."""


class CrosstalkGate:
    """Mutes a channel while it carries only a quieter copy of the others.

    Level alone would also mute a quiet speaker who talks over a loud one. So the last 0.25 s of the channel's
    spectrogram must also resemble that of the others, at some delay of up to 0.3 s. The gate adds no latency, and its
    result does not depend on how the audio is divided into messages. Of two channels, each also has the other's
    leak subtracted, which matters where both people talk.
    """

    def __init__(self, channel_count: int) -> None:
        self._window = np.hanning(2 * HOP_SAMPLES).astype(np.float32)
        self._emphasis = np.sqrt(np.arange(_BINS.start, _BINS.stop, dtype=np.float32))
        """Raises the higher frequencies, because all voices are much alike in the lowest, where most energy is."""
        self._tail = np.zeros((channel_count, HOP_SAMPLES), np.float32)
        """The last whole hop, and the samples since."""
        self._others = np.zeros((channel_count, _MAX_DELAY_HOPS, _BINS.stop - _BINS.start), np.float32)
        """For each channel, the latest magnitude spectra of the other channels."""
        self._products = np.zeros((3, channel_count, _COMPARED_HOPS - 1, _MAX_DELAY_HOPS + 1), np.float32)
        """The latest inner products own x own, own x others and others x others, for each delay."""
        self._open = np.ones((channel_count, 1), bool)
        self._filters = [LeakFilter(), LeakFilter()] if channel_count == 2 else []
        self._sample_count = 0

    def apply(self, audio: Channels) -> Channels:
        block_ends = range(BLOCK_SAMPLES - self._sample_count % BLOCK_SAMPLES, audio.shape[1], BLOCK_SAMPLES)
        self._sample_count += audio.shape[1]
        return np.concatenate([self._apply(piece) for piece in np.split(audio, block_ends, axis=1)], axis=1)

    def _apply(self, audio: Channels) -> Channels:
        offset = self._tail.shape[1] - HOP_SAMPLES
        samples = np.concatenate([self._tail, audio], axis=1)
        hops = samples.shape[1] // HOP_SAMPLES - 1
        if self._filters:
            audio = np.stack([each.subtract(audio[at], audio[1 - at]) for at, each in enumerate(self._filters)])
        is_open = self._open
        if hops:
            passes = self._judge(samples)
            for at, each in enumerate(self._filters):
                passes[at] |= each.judge(~passes[at])
            is_open = np.concatenate([is_open, passes], axis=1)
        self._tail, self._open = samples[:, hops * HOP_SAMPLES :], is_open[:, -1:]
        return np.asarray(audio * is_open.repeat(HOP_SAMPLES, axis=1)[:, offset : offset + audio.shape[1]])

    def _judge(self, samples: Channels) -> np.typing.NDArray[np.bool_]:
        """For each channel and each new hop, whether the hop after it may pass."""
        frames = sliding_window_view(samples, 2 * HOP_SAMPLES, axis=1)[:, ::HOP_SAMPLES]
        own = np.abs(np.fft.rfft(frames * self._window)[..., _BINS]) * self._emphasis  # [channel, hop, bin]
        others = np.concatenate([self._others, own.sum(axis=0) - own], axis=1)
        self._others = others[:, -_MAX_DELAY_HOPS:]

        cross = np.einsum("chb,chbd->chd", own, sliding_window_view(others, _MAX_DELAY_HOPS + 1, axis=1))
        own_power = np.broadcast_to((own**2).sum(axis=2, keepdims=True), cross.shape)
        other_power = sliding_window_view((others**2).sum(axis=2), _MAX_DELAY_HOPS + 1, axis=1)
        products = np.concatenate([self._products, np.stack([own_power, cross, other_power])], axis=2)
        self._products = products[:, :, 1 - _COMPARED_HOPS :]

        own_power, cross, other_power = sliding_window_view(products, _COMPARED_HOPS, axis=2).sum(axis=-1)
        similar = cross > _MIN_SIMILARITY * np.sqrt(own_power * other_power)
        return np.asarray(~(similar & (own_power < _MAX_POWER_RATIO * other_power)).any(axis=2))


@dataclass(slots=True)
class _Channel:
    until_sample: int
    """All of its audio before this is silent, or its text has been passed on."""
    earliest_sample: float
    """No segment that has yet to arrive starts before this."""
    in_turn: bool = False
    waiting: deque[Event] = field(default_factory=deque)


class TimeOrder:
    """Holds a channel's completed segment until no other channel can still complete one that starts earlier.

    It also rewrites `until_sample` to a position from which all channels can be resumed.
    """

    def __init__(self, start_sample: int, live: bool) -> None:
        self._live = live
        self._until_sample = start_sample
        self._channels: list[_Channel] = []
        self._spans: list[tuple[int, int]] = []
        """The start and end of each segment that was passed on and ends after `_until_sample`."""

    def add_channel(self) -> None:
        self._channels.append(_Channel(self._until_sample, self._until_sample))

    def push(self, index: int, events: list[Event], last: bool = False) -> list[tuple[int, list[Event]]]:
        """Take one channel's events. Return runs of events to send, each with its channel."""
        channel = self._channels[index]
        for event in events:
            match event:
                case Final(_, sample) | Progress(sample) | Flushed(sample):
                    channel.earliest_sample = max(channel.earliest_sample, sample)
                case Partial(segment):
                    channel.earliest_sample = max(channel.earliest_sample, segment.start_sample)
                    if channel.waiting and isinstance(channel.waiting[-1], Partial):
                        channel.waiting.pop()
                case TurnStarted() | TurnEnded():
                    channel.in_turn = isinstance(event, TurnStarted)
            channel.waiting.append(event)
        if last:
            channel.earliest_sample = math.inf
        runs = []
        while more := [(at, run) for at, some in enumerate(self._channels) if (run := self._take(some))]:
            runs += more
        return runs

    def _take(self, channel: _Channel) -> list[Event]:
        run: list[Event] = []
        while channel.waiting:
            event = channel.waiting[0]
            if isinstance(event, Final):
                span = event.segment.start_sample, event.segment.end_sample
                if any(self._next_start(other) < span[0] for other in self._channels if other is not channel):
                    break
                self._spans.append(span)
            channel.waiting.popleft()
            if isinstance(event, Final | Progress):
                channel.until_sample = event.until_sample
                event = replace(event, until_sample=self._resume_point())
            run.append(event)
        return run

    def _next_start(self, channel: _Channel) -> float:
        for event in channel.waiting:
            if isinstance(event, Final):
                return event.segment.start_sample
        # Live channels advance together, so one that is silent now has nothing earlier to report.
        return math.inf if self._live and not channel.in_turn else channel.earliest_sample

    def _resume_point(self) -> int:
        """The latest position that every channel has passed and that, if possible, lies inside no segment."""
        point = passed = min(channel.until_sample for channel in self._channels)
        for start, end in sorted(self._spans, reverse=True):
            point = start if start < point < end else point
        self._until_sample = max(self._until_sample, point, passed - _MAX_RESEND_SAMPLES)
        self._spans = [span for span in self._spans if span[1] > self._until_sample]
        return self._until_sample
