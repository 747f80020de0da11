"""Decoding of a container's audio track with FFmpeg, for files, URLs and sockets alike."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby
from typing import Any, cast

import av
import numpy as np
import soundfile
from av.stream import Discard, Disposition

from whisper_live.audio import headers
from whisper_live.audio.convert import Block
from whisper_live.errors import AudioError

NETWORK_TIMEOUT_S = 20.0
_RATES = range(4_000, 768_001)
_MAX_CHANNELS = 64
_MAX_BLOCK_SAMPLES = 2**19
"""Of all channels together. Frames are joined up to this size, and silence for a gap is made in such pieces."""
_DECODER_LIMITS = {"max_samples": str(2**24), "max_pixels": str(2**24)}
"""For one frame. FFmpeg also decodes a picture or two while it studies a file."""
_MAX_LOSSY_PACKET_BYTES = 2**18
_MAX_FLAC_FRAMES_IN_PACKET = 32
_MAX_WAV_HEADER_BYTES = 2**20
_WAV_PACKET_BYTES = 2**18
_BIG_ENDIAN_DEMUXERS = {
    "PCM_U8": "u8",
    "PCM_16": "s16be",
    "PCM_24": "s24be",
    "PCM_32": "s32be",
    "FLOAT": "f32be",
    "DOUBLE": "f64be",
    "ULAW": "mulaw",
    "ALAW": "alaw",
}
"""By libsndfile's name for the encoding."""

_MAX_DRIFT_S = 0.03
"""How far the audio may fall behind its timestamps before silence is added. A recorder's jitter stays below this."""
_MAX_STEP_BACK_S = 0.5
"""Timestamps that go back further have started a new clock."""
_MAX_UNSTATED_GAPS_S = 3600.0
"""Where no duration is stated, silence for gaps may exceed the audio by this much. A few bytes must not become days."""
_MAX_STATED_GAPS_S = 24 * 3600.0
"""Where a duration is stated, silence for gaps may fill it, up to this length."""
_MAX_CLOCK_GAPS_S = 600.0
"""The same limit for MPEG's broadcast formats, where a longer jump is a new clock. Any file may have this much."""
_MAX_REPLAY_S = 120.0
"""A live stream that comes back with timestamps further in the past has a new clock, and is replaying nothing."""


class Track:
    """An audio track of a reader's bytes or of a URL. A reader's content cannot open any file or URL.

    Opening raises FFmpeg's errors, or AudioError if there is no such track. Decoding skips damage and sets `damaged`.
    """

    def __init__(
        self,
        source: headers.Reader | str,
        name: str,
        options: dict[str, str],
        number: int | None = None,
        demuxer: str | None = None,
        fetch: Callable[[str, int, dict[str, str]], Any] | None = None,
    ) -> None:
        """`number` counts the audio tracks from 1. Without it, the container's default track is read.

        Without a `demuxer`, the content decides. `fetch` opens the URL, and those that it names, in FFmpeg's place.
        """
        self._reader = source if isinstance(source, headers.Reader) else None
        if self._reader:
            demuxer, wav_options = (demuxer, {}) if demuxer else _wav_settings(self._reader)
            options = options | {"protocol_whitelist": "none"} | wav_options
        self.container = av.open(
            source,
            "r",
            format=demuxer,
            options=_DECODER_LIMITS,
            container_options=options,
            metadata_errors="replace",
            timeout=None if self._reader else NETWORK_TIMEOUT_S,
            io_open=fetch,
        )
        self.format = self.container.format.name.split(",")[0]
        self.descriptions = [f"{at}: {_describe(one)}" for at, one in enumerate(self.container.streams.audio, 1)]
        try:
            self.stream = self._choose(name, number)
        except AudioError:
            self.container.close()
            raise
        self.number = self.container.streams.audio.index(self.stream) + 1
        self.other_tracks_warning: str | None = None
        """Says which of several tracks is read, if none was chosen. Those of HLS are one sound in several qualities."""
        if number is None and len(self.descriptions) > 1 and self.format != "hls":
            self.other_tracks_warning = (
                f"{name} has {len(self.descriptions)} audio tracks, and only track {self.number} is transcribed. "
                f"The option audio_track chooses among: {'; '.join(self.descriptions)}"
            )
        self.heard_until: float | None = None
        """The source's own timestamp at the end of the last frame. If set before decoding, earlier audio is skipped."""
        self.reached_s = 0.0
        """The furthest time that a packet of any track has reached."""
        self.last_byte = 0
        """Where the latest packet lies in the file."""
        self.damaged = False
        self.closed_gap_s = 0.0
        """The length of the gaps that were too long to fill with silence. All later audio is early by this much."""
        self._start_s = (self.container.start_time or 0) / av.time_base
        self._packets = self._demuxed()
        self._tag_end_byte = 0
        self._skipped_tag = False

    def first_byte(self) -> int | None:
        """Where the first packet lies in the file. Call this before decoding."""
        packet = next(self._packets, None)
        self._packets = chain([packet] if packet is not None else [], self._packets)
        return None if packet is None else packet.pos

    def blocks(self, min_block_s: float = 0.0) -> Iterator[Block]:
        """The audio. A codec's frames are so short that joining them to longer blocks saves most of the work."""
        for (rate, _, _), frames in groupby(self._timed(), lambda f: (f.sample_rate, f.format.name, f.layout.name)):
            to_float = av.AudioResampler(format="flt")
            for frame in _joined(frames, round(min_block_s * rate)):
                yield from (to_block(converted, frame.layout) for converted in to_float.resample(frame))

    def _choose(self, name: str, number: int | None) -> av.AudioStream:
        streams = self.container.streams.audio
        if not streams:
            raise AudioError(f"{name} has no audio")
        if number is not None:
            if not 1 <= number <= len(streams):
                raise AudioError(f"{name} has no audio track {number}. It has {'; '.join(self.descriptions)}")
            stream = streams[number - 1]
        else:
            # FFmpeg's own choice depends on how much of the file it has studied, which differs for a socket.
            stream = max(streams, key=lambda one: (bool(one.codec_context and one.sample_rate), _is_default(one)))
        if stream.codec_context is None:
            raise AudioError(f"{name} has audio in a codec that cannot be decoded")
        if stream.sample_rate and stream.sample_rate not in _RATES:
            limits = f"{_RATES[0]:,} to {_RATES[-1]:,} Hz"
            raise AudioError(f"{name} has a sample rate of {stream.sample_rate:,} Hz, outside the limits of {limits}")
        if stream.channels > _MAX_CHANNELS:
            raise AudioError(f"{name} has {stream.channels} channels, more than the limit of {_MAX_CHANNELS}")
        stream.codec_context.options = {"max_samples": _DECODER_LIMITS["max_samples"]}
        if self.format == "flac":  # Otherwise a damaged frame is decoded as noise, with no error.
            stream.codec_context.options["err_detect"] = "crccheck+explode"
        return stream

    def _timed(self) -> Iterator[av.AudioFrame]:
        """The frames, with silence for a late start and for gaps, so that times follow the container's timestamps."""
        replayed_until, expected, behind_s = self.heard_until, self._start_s, 0.0
        replay_s = float("inf") if self.container.duration else _MAX_REPLAY_S
        # A broadcast's clock jumps between its programmes, and there is no picture to keep in step with.
        fills_gaps = self._reader is not None or (self.container.duration and self.format != "hls")
        fill_s = self._max_gaps_s()
        for frame in self._decoded():
            if not frame.samples or frame.sample_rate not in _RATES or frame.layout.nb_channels > _MAX_CHANNELS:
                self.damaged = True
                continue
            start = expected if frame.time is None else frame.time
            end = start + frame.samples / frame.sample_rate
            if replayed_until is not None and 0 < replayed_until - (start + end) / 2 < replay_s:
                continue
            if fills_gaps and start - expected >= fill_s:
                self.closed_gap_s += start - expected
            elif fills_gaps and not self._skipped_tag and start - expected > -_MAX_STEP_BACK_S:
                behind_s = max(behind_s + start - expected, -_MAX_STEP_BACK_S)
                if behind_s > _MAX_DRIFT_S:
                    # FLAC numbers its frames without gaps, so one that is missing was lost.
                    self.damaged = self.damaged or (self.format == "flac" and self.heard_until is not None)
                    yield from _silent_frames(behind_s, frame)
                    fill_s, behind_s = fill_s - behind_s, 0.0
            fill_s += end - start
            replayed_until, expected, self.heard_until, self._skipped_tag = None, end, end, False
            yield frame

    def _max_gaps_s(self) -> float:
        if self.format in ("mpegts", "mpeg"):
            return _MAX_CLOCK_GAPS_S
        # A pipe's duration may be only that of its first fragment.
        stated_s = min((self.container.duration or 0) / av.time_base, _MAX_STATED_GAPS_S)
        is_whole = stated_s > 0 and (self._reader is None or self._reader.seekable())
        return max(stated_s, _MAX_CLOCK_GAPS_S if is_whole else _MAX_UNSTATED_GAPS_S)

    def _demuxed(self) -> Iterator["av.Packet[av.AudioStream]"]:
        if self.format == "hls":  # Otherwise FFmpeg downloads every variant.
            for stream in self.container.streams:
                stream.discard = Discard.default if stream is self.stream else Discard.all
        try:
            for packet in self.container.demux():
                if packet.pts is not None and (unit := packet.time_base):
                    end_s = (packet.pts + (packet.duration or 0)) * unit.numerator / unit.denominator
                    self.reached_s = max(self.reached_s, end_s - self._start_s)
                self.last_byte = packet.pos or self.last_byte
                if packet.stream is self.stream:
                    yield cast("av.Packet[av.AudioStream]", packet)
        except (av.FFmpegError, OSError, IndexError):  # PyAV raises IndexError for a stream that appears midway.
            self.damaged = self.damaged or not (self._reader and headers.is_in_padding(self._reader))

    def _decoded(self) -> Iterator[av.AudioFrame]:
        codec = self.stream.codec_context.codec
        name, lossy = codec.name, codec.lossy and not codec.lossless
        for packet in self._packets:
            data = bytes(packet)
            if self.format in ("mp3", "aac", "ac3") and self._is_in_tag(packet.pos, data):
                self._skipped_tag = True
                continue
            if _may_expand_too_far(data, name, lossy) and self.format != "flac":
                self.damaged = self.damaged or not _is_padding(data)
                continue
            if name == "pcm_f24le" and data:
                _correct_24_bits(packet)
            try:
                yield from self.stream.decode(packet)
            except av.FFmpegError:
                self.damaged = self.damaged or not _is_padding(data)

    def _is_in_tag(self, position: int | None, data: bytes) -> bool:
        """Whether a packet is part of an ID3 tag in the middle of the file, as joined MP3 files have."""
        if position is None:
            return False
        if position >= self._tag_end_byte and not data.startswith((b"\xff", b"\x0b\x77")):
            self._tag_end_byte = position + headers.id3_end(data)
        return position < self._tag_end_byte


def gap_warning(name: str, gap_s: float) -> str:
    return f"{name} has a gap of {gap_s:.0f} s in its timestamps, too long to keep: later times are early by that much"


def to_block(frame: av.AudioFrame, layout: av.AudioLayout) -> Block:
    """The samples of a frame of interleaved floats, without a copy."""
    names = tuple(channel.name for channel in layout.channels) if layout.nb_channels > 2 else ()
    count = frame.samples * frame.layout.nb_channels
    samples = np.frombuffer(memoryview(frame.planes[0]), np.float32, count).reshape(frame.samples, -1)
    return Block(samples.T, frame.sample_rate, names if "FL" in names else ())


def _wav_settings(reader: headers.Reader) -> tuple[str | None, dict[str, str]]:
    """The demuxer, if FFmpeg must not choose it, and the options for a WAV file."""
    if (wav := headers.wav_length(reader)) is None:
        return None, {}
    # The header tells all, and a recorder's pipe would take seconds to deliver FFmpeg's usual probe.
    options = {"max_probe_packets": "1", "analyzeduration": "1"}
    if reader.head.startswith(b"RIFX"):
        # FFmpeg refuses a big-endian WAV file or reads it as little-endian, so it gets the samples as raw PCM.
        with suppress(soundfile.SoundFileError, KeyError):
            header = soundfile.info(io.BytesIO(reader.peek(0, min(wav.start_byte, _MAX_WAV_HEADER_BYTES))))
            demuxer = _BIG_ENDIAN_DEMUXERS[header.subtype]
            options |= {"sample_rate": str(header.samplerate), "ch_layout": f"{header.channels}C"}
            return demuxer, options | {"skip_initial_bytes": str(wav.start_byte), "format_whitelist": demuxer}
    options["ignore_length"] = str(int(wav.read_to_end))
    return None, options | ({"max_size": str(_WAV_PACKET_BYTES)} if reader.seekable() else {})


def _is_default(stream: av.AudioStream) -> bool:
    return bool(stream.disposition & Disposition.default)


def _describe(stream: av.AudioStream) -> str:
    codec = stream.codec_context
    sound = [codec.codec.canonical_name, codec.layout.name] if codec else ["unknown codec"]
    facts = [stream.language, stream.metadata.get("title"), *sound, "default" if _is_default(stream) else None]
    return ", ".join("".join(filter(str.isprintable, fact[:60])) for fact in facts if fact and fact != "und")


def _is_padding(data: bytes) -> bool:
    """Whether a packet that cannot be decoded holds only zeros, or a tag of the kinds that are appended to files."""
    content = data.lstrip(b"\0")
    return not content or content.startswith((b"TAG", b"ID3", b"APETAGEX", b"LYRICSBEGIN"))


def _may_expand_too_far(data: bytes, codec: str, lossy: bool) -> bool:
    """Whether a packet may hold very many frames. They would all be decoded at once, and could fill the memory."""
    if codec == "flac":
        return headers.has_more_flac_frames(data, _MAX_FLAC_FRAMES_IN_PACKET)
    return lossy and len(data) > _MAX_LOSSY_PACKET_BYTES and not codec.startswith(("pcm_", "adpcm_"))


def _correct_24_bits(packet: "av.Packet[av.AudioStream]") -> None:
    """FFmpeg takes 24 bits in four bytes for floats. From arecord they are integers in the low three bytes."""
    samples = np.frombuffer(bytes(packet), "<i4", packet.size // 4)
    if np.isin(samples >> 24, (0, -1)).all():
        packet.update((samples << 8 >> 8).astype("<f4").tobytes().ljust(packet.size, b"\0"))


def _joined(frames: Iterable[av.AudioFrame], min_samples: int) -> Iterator[av.AudioFrame]:
    held = av.AudioFifo()
    for index, frame in enumerate(frames):
        if not index:
            min_samples = min(min_samples, _MAX_BLOCK_SAMPLES // frame.layout.nb_channels)
        frame.pts = None  # The FIFO refuses timestamps that do not follow on exactly.
        held.write(frame)
        if held.samples >= min_samples and (joined := held.read()):
            yield joined
    if rest := held.read():
        yield rest


def _silent_frames(seconds: float, like: av.AudioFrame) -> Iterator[av.AudioFrame]:
    step = min(like.sample_rate, _MAX_BLOCK_SAMPLES // like.layout.nb_channels)
    for left in range(round(seconds * like.sample_rate), 0, -step):
        zeros = np.zeros((1, min(left, step) * like.layout.nb_channels), np.float32)
        frame = av.AudioFrame.from_ndarray(zeros, "flt", like.layout)
        frame.sample_rate = like.sample_rate
        yield frame
